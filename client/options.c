#include "client/options.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "client/output.h"
#include "common/log.h"
#include "common/quantity.h"

const char *const format_names[] = { "report",	   "folded", "pprof",	   "html",
				     "speedscope", "json",   "prometheus", NULL };
const char *const group_names[] = {
	"comm", "process", "thread", "unit", "container", "binary", NULL
};

int usage_error(const struct options *options, const char *format, ...)
{
	char problem[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(problem, sizeof(problem), format, arguments);
	va_end(arguments);
	log_error("%s", problem);
	fprintf(stderr, "See 'profctl %s%s--help'.\n",
		options->command ? options->command->name : "", options->command ? " " : "");
	return EXIT_USAGE;
}

void *options_own(struct options *options, void *memory)
{
	ARRAY_PUSH(options->owned, memory);
	return memory;
}

void options_deinit(struct options *options)
{
	ARRAY_FOREACH (memory, options->owned)
		free(*memory);
	free(options->owned.items);
	free(options->given.items);
}

const char *options_value(const struct options *options, const char *name)
{
	const char *value = NULL;

	ARRAY_FOREACH (given, options->given)
		if (!strcmp(given->name, name))
			value = given->value;
	return value;
}

struct selector options_values(struct options *options, const char *name)
{
	struct selector all = { options_own(options,
					    xcalloc(options->given.count, sizeof(char *))) };

	ARRAY_FOREACH (given, options->given)
		if (!strcmp(given->name, name))
			all.values[all.count++] = given->value;
	return all;
}

int options_integer(const struct options *options, const char *name, int64_t low, int64_t high,
		    int64_t *value)
{
	const char *text = options_value(options, name);
	char *end;

	if (!text)
		return 0;
	errno = 0;
	long long number = strtoll(text, &end, 10);
	if (errno || end == text || end[strspn(end, " \t\r\n")] || number < low || number > high)
		return usage_error(options, "--%s takes a whole number from %lld to %lld, not '%s'",
				   name, (long long)low, (long long)high, text);
	*value = number;
	return 0;
}

int options_span(const struct options *options, const char *name, int64_t *span_ns)
{
	const char *text = options_value(options, name);
	int64_t parsed_ns;

	if (!text)
		return 0;
	if (span_parse(text, &parsed_ns) < 0 || parsed_ns <= 0)
		return usage_error(options,
				   "--%s takes a span of time such as 10s, 5m or 1h30m, not '%s'",
				   name, text);
	*span_ns = parsed_ns;
	return 0;
}

int options_choice(const struct options *options, const char *name, const char *const *choices,
		   int *value)
{
	const char *text = options_value(options, name);
	char list[256] = "";

	if (!text)
		return 0;
	for (int i = 0; choices[i]; i++) {
		size_t used = strlen(list);

		if (!strcasecmp(text, choices[i])) {
			*value = i;
			return 0;
		}
		snprintf(list + used, sizeof(list) - used, "%s%s",
			 !i ? "" : (choices[i + 1] ? ", " : " or "), choices[i]);
	}
	return usage_error(options, "--%s takes %s, not '%s'", name, list, text);
}

/* Edits that turn one word into the other, where swapping two neighbours is one edit. */
static size_t edit_distance(const char *a, const char *b)
{
	enum {
		LONGEST = 31
	};
	size_t rows = strlen(a), columns = strlen(b);
	uint8_t cost[LONGEST + 1][LONGEST + 1];

	if (rows > LONGEST || columns > LONGEST)
		return SIZE_MAX;
	for (size_t i = 0; i <= rows; i++) {
		for (size_t j = 0; j <= columns; j++) {
			int best = i + j;

			if (i && j)
				best = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1,
					   cost[i - 1][j - 1] +
						   !!strncasecmp(a + i - 1, b + j - 1, 1));
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				best = MIN(best, cost[i - 2][j - 2] + 1);
			cost[i][j] = best;
		}
	}
	return cost[rows][columns];
}

void suggestion_offer(struct suggestion *suggestion, const char *candidate)
{
	size_t length = strlen(suggestion->typed);
	bool abbreviated = length > 1 && !strncasecmp(suggestion->typed, candidate, length);
	size_t distance = abbreviated ? 1 : edit_distance(suggestion->typed, candidate);

	if (distance <= (length > 4 ? 2 : 1) &&
	    (!suggestion->best || distance < suggestion->distance)) {
		suggestion->best = candidate;
		suggestion->distance = distance;
	}
}

static const struct command_option *option_find(const struct command *command,
						struct suggestion *near)
{
	for (const struct command_option *own = command->options; own && own->name; own++) {
		if (!strcmp(own->name, near->typed))
			return own;
		suggestion_offer(near, own->name);
	}
	for (const struct shared_option *shared = shared_options; shared->option.name; shared++) {
		if (!command_shares(command, shared))
			continue;
		if (!strcmp(shared->option.name, near->typed))
			return &shared->option;
		suggestion_offer(near, shared->option.name);
	}
	return NULL;
}

/* The letters are those of perf and journalctl. */
static const char *letter_name(char letter)
{
	static const char *const names[] = { "hhelp", "ooutput", "nlimit", "Ssince",	 "Uuntil",
					     "ppid",  "ttid",	 "uunit",  "Ffrequency", "eevent" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (names[i][0] == letter)
			return names[i] + 1;
	return "";
}

/* Not getopt: its abbreviations would stop working whenever an option is added. */
static int words_parse(struct options *options, char **words)
{
	while (*words && (*words)[0] == '-' && (*words)[1]) {
		const char *word = *words++, *value;
		AUTO_FREE char *name = NULL;

		if (!strcmp(word, "--"))
			break;
		if (word[1] == '-') {
			name = xasprintf("%.*s", (int)strcspn(word + 2, "="), word + 2);
			value = strchr(word, '=') ? strchr(word, '=') + 1 : NULL;
		} else {
			name = xstrdup(letter_name(word[1]));
			value = word[2] ? word + 2 : NULL;
		}

		struct suggestion near = { name };
		const struct command_option *option = option_find(options->command, &near);

		if (!option && near.best)
			return usage_error(options, "unknown option '%s'; did you mean --%s?", word,
					   near.best);
		if (!option)
			return usage_error(options, "%s has no option '%s'", options->command->name,
					   word);
		if (value && !option->value)
			return usage_error(options, "--%s takes no value", name);
		if (!value && option->value) {
			if (!*words || !strncmp(*words, "--", 2))
				return usage_error(options, "--%s needs a value: --%s %s", name,
						   name, option->value);
			value = *words++;
		}
		ARRAY_PUSH(options->given, (struct given_option){ option->name, value ?: "" });
	}
	options->arguments = words;
	if (*words && !options->command->arguments)
		return usage_error(options,
				   "unexpected argument '%s'; a value with spaces needs quotes",
				   *words);
	return 0;
}

static int format_of_file(const char *path)
{
	static const struct {
		const char *ending;
		enum format format;
	} endings[] = {
		{ ".txt", FORMAT_REPORT },
		{ ".folded", FORMAT_FOLDED },
		{ ".collapsed", FORMAT_FOLDED },
		{ ".pprof", FORMAT_PPROF },
		{ ".pb.gz", FORMAT_PPROF },
		{ ".pprof.gz", FORMAT_PPROF },
		{ ".pb", FORMAT_PPROF },
		{ ".prof", FORMAT_PPROF },
		{ ".html", FORMAT_HTML },
		{ ".htm", FORMAT_HTML },
		{ ".speedscope", FORMAT_SPEEDSCOPE },
		{ ".speedscope.json", FORMAT_SPEEDSCOPE },
		{ ".json", FORMAT_JSON },
		{ ".prom", FORMAT_PROMETHEUS },
	};
	size_t length = strlen(path);

	for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
		size_t ending = strlen(endings[i].ending);

		if (length >= ending && !strcasecmp(path + length - ending, endings[i].ending))
			return endings[i].format;
	}
	const char *dot = strrchr(path, '.');
	/* Whoever asks for a picture does not want text under its name. */
	return dot && strcasestr(".svg.png.pdf.gz.", dot) && strlen(dot) > 2 ? -1 : FORMAT_REPORT;
}

static int format_choose(struct options *options)
{
	const struct command *command = options->command;
	const char *choices[ARRAY_SIZE(format_names)] = { 0 };
	int formats[ARRAY_SIZE(format_names)] = { 0 }, count = 0, choice = -1;

	for (int i = 0; format_names[i]; i++) {
		if (command_has_format(command, i)) {
			formats[count] = i;
			choices[count++] = format_names[i];
		}
	}
	if (options_choice(options, "format", choices, &choice))
		return EXIT_USAGE;

	int format = FORMAT_REPORT;

	if (choice >= 0)
		format = formats[choice];
	else if (options_value(options, "json"))
		format = FORMAT_JSON;
	else if (options->output)
		format = format_of_file(options->output);
	if (format < 0 || !command_has_format(command, format))
		return usage_error(
			options,
			"%s has no format with the ending of '%s'; choose one with --format",
			command->name, options->output);
	options->format = format;
	return 0;
}

static int output_parse(struct options *options)
{
	const char *path = options_value(options, "output");
	int64_t limit = 0;

	if (path && !*path)
		return usage_error(options, "--output needs a file name, such as flame.html");
	options->output = path && strcmp(path, "-") != 0 ? path : NULL;
	if (format_choose(options) || options_integer(options, "limit", 1, INT32_MAX, &limit))
		return EXIT_USAGE;
	options->limit = limit;
	if (options->format == FORMAT_PPROF && !options->output && isatty(STDOUT_FILENO))
		return usage_error(options,
				   "pprof is binary; write it to a file with -o cpu.pb.gz");
	return output_check(options->output) < 0 ? EXIT_FAILURE : 0;
}

int options_parse(struct options *options, char **words)
{
	const struct command *command = options->command;
	int group = TIMELINE_COMM;

	if (words_parse(options, words))
		return EXIT_USAGE;
	if (options_value(options, "help"))
		return 0;
	options->socket = options_value(options, "socket") ?: options->socket;
	options->now_s = clock_ns(CLOCK_REALTIME) / NS_PER_S;
	options->selection.until_s = options->now_s + 1;
	if (options_window(options, "", DEFAULT_WINDOW_S, &options->selection) ||
	    options_selectors(options, "", &options->selection) ||
	    options_choice(options, "group-by", group_names, &group))
		return EXIT_USAGE;
	options->group_by = group;
	options->inlined = options_value(options, "inline");
	options->lines = options_value(options, "lines");
	return command->shared & OPTIONS_OUTPUT ? output_parse(options) : 0;
}
