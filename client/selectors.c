/* From the options that select samples to a struct selection, and back to words. */
#include <ctype.h>
#include <errno.h>
#include <pwd.h>
#include <regex.h>
#include <string.h>

#include "client/moment.h"
#include "client/options.h"

/* Each returns the value as the daemon takes it, to be freed, or NULL for a bad one. */
static char *clean_number(const char *text)
{
	char *end;
	unsigned long long number = strtoull(text, &end, 10);

	return isdigit((uint8_t)*text) && !*end && number < UINT32_MAX ? xasprintf("%llu", number)
								       : NULL;
}

static char *clean_user(const char *text)
{
	const struct passwd *user = getpwnam(text);

	return user ? xasprintf("%u", user->pw_uid) : clean_number(text);
}

static char *clean_name(const char *text)
{
	return *text ? xstrdup(text) : NULL;
}

/* kubectl prints an ID as containerd://3f4e... */
static char *clean_container(const char *text)
{
	const char *id = strstr(text, "://") ? strstr(text, "://") + 3 : text;

	return strpbrk(id, "/:") ? NULL : clean_name(id);
}

/* Takes the folder under the mount, and the path that /proc/PID/cgroup shows. */
static char *clean_cgroup(const char *text)
{
	static const char *const prefixes[] = { "/sys/fs/cgroup/unified", "/sys/fs/cgroup", "0::" };

	if (!*text)
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		size_t length = strlen(prefixes[i]);

		if (!strncmp(text, prefixes[i], length) && strchr("/", text[length])) {
			text += length;
			break;
		}
	}
	text += strspn(text, "/");

	int length = strlen(text);

	while (length && text[length - 1] == '/')
		length--;
	return xasprintf("/%.*s", length, text);
}

static const struct selector_kind {
	const char *name;
	size_t offset;
	char *(*clean)(const char *text);
	bool lists; /* as pgrep and pidof print them */
	const char *expected;
} kinds[] = {
#define FIELD(name) offsetof(struct selection, name)
	{ "pid", FIELD(pid), clean_number, true, "process IDs such as 812 or 812,813" },
	{ "tid", FIELD(tid), clean_number, true, "thread IDs such as 815 or 815,816" },
	{ "user", FIELD(uid), clean_user, true, "a known user's name, or a number such as 1000" },
	{ "comm", FIELD(comm), clean_name, false, "a name such as redis-server" },
	{ "unit", FIELD(unit), clean_name, false, "a unit such as nginx.service" },
	{ "container", FIELD(container), clean_container, true,
	  "a container's ID or its start, such as 3f4e8a1c" },
	{ "cgroup", FIELD(cgroup), clean_cgroup, false, "a path such as /system.slice" },
#undef FIELD
};

static int selector_parse(struct options *options, const char *name,
			  const struct selector_kind *kind, struct selector *selector)
{
	const char *separators = kind->lists ? ", \t\r\n" : "";
	struct selector given = options_values(options, name);
	ARRAY(const char *) values = { 0 };

	for (size_t i = 0; i < given.count; i++) {
		const char *rest = given.values[i] + strspn(given.values[i], separators);

		do {
			size_t length = strcspn(rest, separators);
			AUTO_FREE char *word = xasprintf("%.*s", (int)length, rest);
			char *value = kind->clean(word);

			if (!value) {
				free(values.items);
				return usage_error(options, "--%s takes %s, not '%s'", name,
						   kind->expected, word);
			}
			ARRAY_PUSH(values, options_own(options, value));
			rest += length + strspn(rest + length, separators);
		} while (*rest);
	}
	if (values.count)
		*selector = (struct selector){ options_own(options, values.items), values.count };
	return 0;
}

static int grep_parse(struct options *options, const char *name, const char **grep)
{
	struct selector given = options_values(options, name);

	for (size_t i = 0; i < given.count; i++) {
		const char *pattern = given.values[i];
		char problem[128];
		regex_t regex;
		int error = regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB);

		if (error) {
			regerror(error, &regex, problem, sizeof(problem));
			return usage_error(options,
					   "--%s takes a regular expression such as 'malloc|free', "
					   "not '%s': %s",
					   name, pattern, problem);
		}
		regfree(&regex);
		*grep = i ? options_own(options, xasprintf("%s|%s", *grep, pattern)) : pattern;
	}
	return 0;
}

int options_selectors(struct options *options, const char *prefix, struct selection *selection)
{
	AUTO_FREE char *grep = xasprintf("%sgrep", prefix);
	AUTO_FREE char *event = xasprintf("%sevent", prefix);

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		AUTO_FREE char *name = xasprintf("%s%s", prefix, kinds[i].name);

		if (selector_parse(options, name, &kinds[i],
				   (void *)((char *)selection + kinds[i].offset)))
			return EXIT_USAGE;
	}
	selection->event = options_value(options, event) ?: selection->event;
	if (selection->event && !*selection->event)
		return usage_error(options, "--%s takes a name such as off-cpu", event);
	return grep_parse(options, grep, &selection->grep);
}

static int time_option(struct options *options, const char *name, struct moment *moment)
{
	const char *text = options_value(options, name);
	int error = text ? moment_parse(text, options->now_s, moment) : 0;

	if (error == -ENOTUNIQ)
		return usage_error(options,
				   "--%s: the clocks changed, so '%s' came twice or never; add the "
				   "zone, as in '02:30 +01:00'",
				   name, text);
	if (error)
		return usage_error(
			options,
			"--%s takes a time such as 5m, '2 hours ago', 14:05, yesterday or "
			"'2026-03-01 14:05', not '%s'",
			name, text);
	return 0;
}

int options_window(struct options *options, const char *prefix, int64_t default_span_s,
		   struct selection *selection)
{
	AUTO_FREE char *since_name = xasprintf("%ssince", prefix);
	AUTO_FREE char *until_name = xasprintf("%suntil", prefix);
	struct moment since = { 0 }, until = { selection->until_s, selection->until_s };

	if (time_option(options, since_name, &since) || time_option(options, until_name, &until))
		return EXIT_USAGE;
	/* "now" includes the second that is under way. */
	if (until.latest_s == options->now_s && until.relative)
		until.latest_s = until.literal_s = options->now_s + 1;
	if (!options_value(options, since_name))
		since.latest_s = MAX(until.latest_s - default_span_s, 0);
	/* At 14:05, "from 14:00 to 14:10" ends today. */
	selection->since_s = since.latest_s;
	selection->until_s = until.latest_s > since.latest_s ? until.latest_s : until.literal_s;
	if (selection->since_s > options->now_s)
		return usage_error(options, "the window starts in the future, at %s",
				   moment_format(selection->since_s).text);
	if (selection->since_s >= selection->until_s)
		return usage_error(options, "--%s (%s) must be before --%s (%s)", since_name,
				   moment_format(selection->since_s).text, until_name,
				   moment_format(selection->until_s).text);
	return 0;
}

void option_describe(FILE *out, const char *name, const char *value)
{
	if (!value)
		return;

	bool plain = *value;

	for (const char *c = value; *c; c++)
		plain &= isalnum((uint8_t)*c) || strchr("_-./:@+,", *c);
	fprintf(out, "%s--%s %s", ftell(out) ? " " : "", name, plain ? "" : "'");
	for (const char *c = value; *c; c++)
		fprintf(out, *c == '\'' ? "'\\%c'" : "%c", *c);
	fputs(plain ? "" : "'", out);
}

char *selection_describe(const struct selection *selection)
{
	char *text = NULL;
	size_t bytes;
	FILE *out = open_memstream(&text, &bytes);

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		const struct selector *selector =
			(const void *)((const char *)selection + kinds[i].offset);

		for (size_t j = 0; j < selector->count; j++)
			option_describe(out, kinds[i].name, selector->values[j]);
	}
	option_describe(out, "grep", selection->grep);
	fclose(out);
	return text;
}
