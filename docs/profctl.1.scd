profctl(1)

# NAME

profctl - show what a machine is doing and what it did, from profd's samples

# SYNOPSIS

*profctl* [*--socket* _PATH_] _COMMAND_ [_OPTION_]...

# DESCRIPTION

*profctl* asks *profd*(8) for its history of stack samples. Root, the daemon's own
user and members of group *profd* may use it. An answer includes every sample
taken before the question. Data goes to standard output, and notes and errors to
standard error.

To find out why a machine was slow, run *timeline*, and then the *diff* command
that it prints. *profctl* _COMMAND_ *--help* has examples.

# COMMANDS

## status

What is sampled, the span of history, the daemon's cost, samples lost, the share
of whole stacks and why the others ended, the share of named frames, and what
*record* can use. Formats: report, json, prometheus.

*--json*
	The same as *--format json*.

## top

Processes, functions, stacks and a flame graph of the last 10 seconds, full
screen and live; see *KEYS*. 100% is one CPU. With *--since* or *--until* it starts
paused on that window. With *--event* the window is 5 minutes. Off a terminal it
prints one report and ends.

*--window* _SPAN_
	How much time to show at once.

## dump

The profile of a window, the last 5 minutes unless told. Formats: report, folded,
pprof, html, speedscope, json. In the report, SELF is the share of time in a
function itself and TOTAL includes what it calls. For waits and tracepoints, SELF
goes to the innermost named function of the program. In a stack, "…" stands for
kernel callers and unnamed frames; the other formats have them all.

## timeline

A window step by step, the last hour unless told, with the three top consumers
of each step. A bar is solid up to the step's average and shaded up to its
busiest second. Up to three spikes follow, narrowed to the second, each with the
consumer that rose most and the *diff* command that explains it. Its base ends a
moment early, since a spike seldom starts on a whole second. A spike is a
peak well clear of the other steps' peaks, by a tenth of a CPU at least. Where
the total has none, as on a saturated host, the clearest spike of any one
consumer is listed.
Formats: report, json.

*--step* _SPAN_
	The length of a step. By default the steps fill a screen.

## diff

Compares a window, the last 5 minutes unless told, with a base: by default the
window of the same length just before it. If history is shorter than 5 minutes
and there is no *--since*, its two halves are compared. Formats: report, folded,
html, json.

Figures are per second, so the lengths may differ. Functions are matched by name.
Unnamed code in a binary that was rebuilt is compared as a whole.

The report leaves out changes that sampling noise could explain. "Grew most"
follows the growth down the stack and names the call whose share of its
caller's time is newest, or a call further in that holds that growth and crowds
out the rest of its caller. That takes ten samples of the caller in the base;
with fewer, it names the innermost function that holds most of the growth, or
that function's caller if it is new and adds growth of its own.

In the table of functions, SELF and TOTAL are changes, and BASE and
NOW are the function's own time.

*--base* _SPAN_
	The base's length, instead of the main window's.

*--base-since* _TIME_, *--base-until* _TIME_
	Where the base starts or ends, instead of ending where the window starts.
	With both, leave out *--base*.

*--base-pid*, *--base-tid*, *--base-comm*, *--base-user*, *--base-unit*,
*--base-container*, *--base-cgroup*
	The base is these tasks instead of the selected ones, in the same window
	unless told.

*--base-grep* _REGEX_
	The same for *--grep*.

## binaries

The binaries sampled in a window, the last 5 minutes unless told, ranked by
samples that are unnamed or truncated in them. It gives each one's build ID,
where its names and unwind data came from, and what to install for better.
Formats: report, json.

## record

*profctl record* [_OPTION_]... [*--* _COMMAND_...]

An extra recording of limited length, while normal sampling goes on. With a
_COMMAND_, it covers that command and its children from start to exit. It takes
the selectors and formats of *dump*. The samples stay in history, where *--event*
finds them.

*--off-cpu*
	Time spent sleeping or waiting for a CPU.

*-e*, *--event* _NAME_
	A tracepoint, or a software or hardware event. Default: cpu-clock. *status*
	lists what works on this machine.

*-F*, *--frequency* _HZ_
	Samples a second on each CPU; for waits and counted events, stacks a second
	of each thread. Default: 999.

*--call-graph* dwarf|lbr
	Where user stacks come from. Default: dwarf.

*--duration* _SPAN_
	1h at most. Default: 10s, or until _COMMAND_ exits. Ctrl-C ends it early.

## push

Sends profiles to a fleet back end. See *profctl-push*(1).

# SELECTING

These work on every command that shows samples. A selector may be repeated, and a
sample must match one value of each.

*-S*, *--since* _TIME_; *-U*, *--until* _TIME_
	The window, without _until_ itself. Reports state the window that they really
	cover, which is shorter where history is, and wider where it is coarse.

*-p*, *--pid* _PID_; *-t*, *--tid* _TID_
	Processes or threads. A list may have commas or spaces, as *pgrep*(1) prints it.

*--comm* _NAME_
	The name of a process or of a thread. The first 15 bytes count.

*--user* _USER_
	A name or a number.

*-u*, *--unit* _UNIT_
	A systemd unit or slice. ".service" may be left out.

*--container* _ID_
	A container's ID or the start of it; for LXC and systemd-nspawn, its name.
	Units and containers come from the cgroup path and outlive the process.

*--cgroup* _PATH_
	A cgroup and those below it, with or without _/sys/fs/cgroup_.

*--grep* _REGEX_
	Stacks in which some frame's name matches a POSIX extended regular
	expression.

*-e*, *--event* _NAME_
	What *record* recorded, such as *off-cpu* or *page-faults*, instead of CPU time.

# TIMES

[[ *spelling*
:[ *meaning*
|  5m, -5m, 1h30m, 5 minutes ago
:  that long before now
|  now, today, yesterday
:  a day starts at midnight
|  14:05, 14:05:30, 2:05pm
:  the last time the clock showed it
|  yesterday 14:05, 2026-03-01 14:05
:  on that day
|  Mar 01 14:05:30
:  as the journal prints it
|  2026-03-01T14:05:00+01:00
:  RFC 3339
|  @1772373900
:  Unix time

A time is local unless it ends in Z, UTC, an offset, or the local zone's own
abbreviation. One that a clock change repeated or skipped needs its zone.

# OUTPUT

*--format* report|folded|pprof|html|speedscope|json|prometheus
	By default the ending of _FILE_ decides: .folded or .collapsed; .pb.gz, .pb,
	.pprof or .prof; .html; .speedscope.json; .json; .prom. Otherwise it is
	report, whose layout is for people and may change. _docs/formats.md_ describes
	the others.

*-o*, *--output* _FILE_
	Write to _FILE_, which is replaced only once the new one is whole.

*-n*, *--limit* _N_
	Rows in each table of a report. By default a report fills a screen.

*--group-by* comm|process|thread|unit|container|binary
	What to add up by, and to put at the root of each stack. The binary is that of
	the innermost frame.

*--inline*, *--lines*
	Add inlined functions, or source lines, where there is debug information.

# KEYS

[[ *key in top*
:[ *what it does*
|  1 2 3 4, Tab
:  groups, functions, stacks, flame graph
|  Up, Down, k, j
:  move; also PgUp, PgDn, Home and End
|  Enter
:  open a group's functions, or a function's callers and callees
|  Esc, Backspace
:  go back
|  g
:  change the grouping
|  s
:  sort functions by self or by total
|  /
:  search
|  Space, p
:  pause, or return to the present
|  \[, ], Left, Right
:  step through history
|  -, +
:  shorten or lengthen the window
|  arrows, h j k l, Enter
:  in the flame graph, move and zoom
|  ?
:  help
|  q
:  quit

# OTHER OPTIONS

*--socket* _PATH_
	The daemon's socket. Default: *PROFD_SOCKET*, or _/run/profd/profd.sock_.

*-h*, *--help*; *--version*
	Show help, or the version.

# ENVIRONMENT

*NO_COLOR* turns colours off. *TZ* sets the zone of times typed and printed. Bars
are drawn in ASCII unless the locale is UTF-8.

# EXIT STATUS

0 when done, also with an empty result; 1 when it failed; 2 for wrong usage. A
closed pipe ends the program quietly, by SIGPIPE.

# SEE ALSO

*profd*(8), *profd.conf*(5), *profctl-push*(1)
