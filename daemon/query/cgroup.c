/*
 * The forms that are recognised, with the systemd driver and with cgroupfs:
 *
 *   /system.slice/docker-ID.scope                           /docker/ID
 *   /machine.slice/libpod-ID.scope/container                /libpod_parent/libpod-ID
 *   /kubepods.slice/.../kubepods-burstable-podUID.slice/    /kubepods/burstable/podUID/ID
 *       cri-containerd-ID.scope or crio-ID.scope            /kubepods/podUID/crio-ID
 *   /system.slice/containerd.service/kubepods-podUID.slice:cri-containerd:ID
 *   /lxc.payload.NAME   /machine.slice/systemd-nspawn@NAME.service
 */
#include "daemon/query/cgroup.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define CONTAINER_DIGITS 64
#define NAME_BYTES 256

/* Copies the path's next part and steps over it. */
static bool next_part(const char **path, char part[NAME_BYTES])
{
	*path += strspn(*path, "/");

	size_t length = strcspn(*path, "/");

	snprintf(part, NAME_BYTES, "%.*s", (int)length, *path);
	*path += length;
	return length;
}

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* The length without that ending, or 0 if it ends otherwise. */
static size_t stem_bytes(const char *text, const char *ending)
{
	size_t length = strlen(text), tail = strlen(ending);

	return length > tail && !strcmp(text + length - tail, ending) ? length - tail : 0;
}

static bool is_unit(const char *part)
{
	return stem_bytes(part, ".service") || stem_bytes(part, ".scope") ||
	       stem_bytes(part, ".socket") || stem_bytes(part, ".mount") ||
	       stem_bytes(part, ".swap");
}

/* systemd puts "_" before a name that could be taken for a controller's file. */
static const char *unit_name(const char *part)
{
	return part + (*part == '_');
}

static void parse_container(const char *part, struct cgroup_owner *owner)
{
	size_t end = stem_bytes(part, ".scope") ?: strlen(part), start = end;

	while (start && isxdigit((unsigned char)part[start - 1]))
		start--;
	/* conmon watches a container from outside it. */
	if (end - start == CONTAINER_DIGITS && (!start || strchr("-:", part[start - 1])) &&
	    !strstr(part, "conmon-"))
		snprintf(owner->container, sizeof(owner->container), "%.*s", CONTAINER_DIGITS,
			 part + start);
	else if (starts_with(part, "lxc.payload."))
		snprintf(owner->container, sizeof(owner->container), "%s",
			 strchr(part + 4, '.') + 1);
	else if (starts_with(part, "systemd-nspawn@") && (end = stem_bytes(part, ".service")))
		snprintf(owner->container, sizeof(owner->container), "%.*s",
			 (int)(part + end - strchr(part, '@') - 1), strchr(part, '@') + 1);
}

static void parse_pod(const char *part, struct cgroup_owner *owner)
{
	const char *pod = starts_with(part, "pod") ? part : strstr(part, "-pod");

	if (!pod)
		return;

	const char *uid = strchr(pod, 'd') + 1;
	size_t length = strspn(uid, "0123456789abcdef-_");

	/* A static pod has a hash of 32 digits in place of a UID. */
	if ((length != 36 && length != 32) || (uid[length] && uid[length] != '.'))
		return;
	for (size_t i = 0; i < length; i++)
		owner->pod[i] = uid[i] == '_' ? '-' : uid[i];
	owner->pod[length] = '\0';
}

void cgroup_parse(const char *path, struct cgroup_owner *owner)
{
	char part[NAME_BYTES];

	*owner->unit = *owner->container = *owner->pod = '\0';
	while (next_part(&path, part)) {
		/* Below a unit are its own affairs, unless it is a user's service manager. */
		if (is_unit(unit_name(part)) &&
		    (!*owner->unit || starts_with(owner->unit, "user@")))
			snprintf(owner->unit, sizeof(owner->unit), "%s", unit_name(part));
		parse_container(part, owner);
		parse_pod(part, owner);
	}
}

bool cgroup_in_unit(const char *path, const char *unit)
{
	char part[NAME_BYTES];

	while (next_part(&path, part)) {
		const char *name = unit_name(part);

		if ((is_unit(name) || stem_bytes(name, ".slice")) && starts_with(name, unit) &&
		    (!name[strlen(unit)] || !strcmp(name + strlen(unit), ".service")))
			return true;
	}
	return false;
}

bool cgroup_below(const char *path, const char *ancestor)
{
	char part[NAME_BYTES], wanted[NAME_BYTES];

	while (next_part(&ancestor, wanted))
		if (!next_part(&path, part) || strcmp(part, wanted) != 0)
			return false;
	return true;
}
