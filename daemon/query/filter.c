#include "daemon/query/filter.h"

#include <strings.h>

#include "daemon/query/cgroup.h"

/* The kernel keeps this much of a thread's name. */
#define COMM_BYTES 15

const char *filter_bad_number(const struct selection *selection)
{
	const struct selector *numeric[] = { &selection->pid, &selection->tid, &selection->uid };

	for (size_t i = 0; i < ARRAY_SIZE(numeric); i++) {
		for (size_t j = 0; j < numeric[i]->count; j++) {
			const char *value = numeric[i]->values[j];

			if (!*value || value[strspn(value, "0123456789")] ||
			    strtoull(value, NULL, 10) >= UINT32_MAX)
				return value;
		}
	}
	return NULL;
}

static bool has_number(const struct selector *selector, uint32_t number)
{
	for (size_t i = 0; i < selector->count; i++)
		if (strtoull(selector->values[i], NULL, 10) == number)
			return true;
	return !selector->count;
}

static bool passes(const struct selector *selector, const char *text,
		   bool (*matches)(const char *text, const char *value))
{
	for (size_t i = 0; i < selector->count; i++)
		if (matches(text, selector->values[i]))
			return true;
	return !selector->count;
}

/* People type a program's whole name, and see names that were mended into UTF-8. */
static bool is_comm(const char *comm, const char *value)
{
	AUTO_FREE char *mended = comm[utf8_valid_bytes(comm)] ? utf8_mend(comm) : NULL;

	return !strncmp(comm, value, COMM_BYTES) || (mended && !strcmp(mended, value));
}

static bool in_container(const char *cgroup, const char *value)
{
	/* kubectl prints IDs as containerd://ID. */
	const char *scheme_end = strstr(value, "://"), *id = scheme_end ? scheme_end + 3 : value;
	struct cgroup_owner owner;

	cgroup_parse(cgroup, &owner);
	return *id && !strncasecmp(owner.container, id, strlen(id));
}

static bool in_cgroup(const char *cgroup, const char *value)
{
	return *cgroup && cgroup_below(cgroup, value);
}

bool filter_task(const struct selection *selection, const struct dictionary *dictionary,
		 const struct stored_task *task)
{
	const char *cgroup = dictionary_text(dictionary, task->cgroup);

	return has_number(&selection->pid, task->pid) && has_number(&selection->tid, task->tid) &&
	       has_number(&selection->uid, task->uid) &&
	       (passes(&selection->comm, dictionary_text(dictionary, task->comm), is_comm) ||
		passes(&selection->comm, dictionary_text(dictionary, task->process_comm),
		       is_comm)) &&
	       passes(&selection->unit, cgroup, cgroup_in_unit) &&
	       passes(&selection->container, cgroup, in_container) &&
	       passes(&selection->cgroup, cgroup, in_cgroup);
}
