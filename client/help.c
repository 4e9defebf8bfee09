#include <string.h>

#include "client/options.h"

const struct shared_option shared_options[] = {
	{ OPTIONS_WINDOW,
	  { "since", "TIME",
	    "start of the window: 5m, '2 hours ago', 14:05,\n"
	    "yesterday, '2026-03-01 14:05', RFC 3339, @SECONDS" } },
	{ OPTIONS_WINDOW, { "until", "TIME", "end of the window (now)" } },
	{ OPTIONS_SELECTORS, { "pid", "PID", "only these processes; takes a list: 812,813" } },
	{ OPTIONS_SELECTORS, { "tid", "TID", "only these threads" } },
	{ OPTIONS_SELECTORS, { "comm", "NAME", "only processes or threads of this name" } },
	{ OPTIONS_SELECTORS, { "user", "USER", "only this user, by name or number" } },
	{ OPTIONS_SELECTORS, { "unit", "UNIT", "only this systemd unit" } },
	{ OPTIONS_SELECTORS, { "container", "ID", "only the container whose ID starts so" } },
	{ OPTIONS_SELECTORS, { "cgroup", "PATH", "only this cgroup and those below it" } },
	{ OPTIONS_SELECTORS, { "grep", "REGEX", "only stacks where some frame's name matches" } },
	{ OPTIONS_EVENT, { "event", "NAME", "a recorded event, such as off-cpu (cpu)" } },
	{ OPTIONS_GROUP,
	  { "group-by", "comm|process|thread|unit|container|binary", "what to add up by (comm)" } },
	{ OPTIONS_FRAMES, { "inline", NULL, "add inlined functions, from debug information" } },
	{ OPTIONS_FRAMES, { "lines", NULL, "add source lines, from debug information" } },
	{ OPTIONS_OUTPUT, { "format", "FORMAT", "how to write it (by FILE's ending, or report)" } },
	{ OPTIONS_OUTPUT, { "output", "FILE", "write to FILE; -o for short" } },
	{ OPTIONS_OUTPUT, { "limit", "N", "rows in each table of a report; -n for short" } },
	{ 0, { "socket", "PATH", "profd's socket ($PROFD_SOCKET, or\n/run/profd/profd.sock)" } },
	{ 0, { "help", NULL, "show this help" } },
	{ 0 },
};

bool command_shares(const struct command *command, const struct shared_option *shared)
{
	for (const struct command_option *own = command->options; own && own->name; own++)
		if (!strcmp(own->name, shared->option.name))
			return false;
	/* A command that selects no samples has no tables to cut short. */
	if (!strcmp(shared->option.name, "limit") && !(command->shared & ~OPTIONS_OUTPUT))
		return false;
	return !shared->group || (command->shared & shared->group);
}

bool command_has_format(const struct command *command, enum format format)
{
	return (command->formats ?: FORMATS_PROFILE) & (1U << format);
}

static void option_help(const struct command *command, const struct command_option *option,
			FILE *out)
{
	enum {
		HELP_COLUMN = 26
	};
	int column = fprintf(out, "  --%s", option->name);

	if (!strcmp(option->name, "format")) {
		for (int i = 0; format_names[i]; i++)
			if (command_has_format(command, i))
				column += fprintf(out, "%c%s", i ? '|' : ' ', format_names[i]);
	} else if (option->value) {
		column += fprintf(out, " %s", option->value);
	}
	if (column > HELP_COLUMN - 2) {
		fputc('\n', out);
		column = 0;
	}
	for (const char *line = option->help; *line; column = 0) {
		int length = strcspn(line, "\n");

		fprintf(out, "%*s%.*s\n", HELP_COLUMN - column, "", length, line);
		line += length + !!line[length];
	}
}

void command_help(const struct command *command, FILE *out)
{
	fprintf(out, "Usage: profctl %s [OPTION]...%s%s\n\n%s\nOptions:\n", command->name,
		command->arguments ? " " : "", command->arguments ?: "",
		command->description ?: "");
	for (const struct command_option *own = command->options; own && own->name; own++)
		option_help(command, own, out);
	for (const struct shared_option *shared = shared_options; shared->option.name; shared++)
		if (command_shares(command, shared))
			option_help(command, &shared->option, out);
	if (command->examples)
		fprintf(out, "\nExamples:\n%s", command->examples);
}
