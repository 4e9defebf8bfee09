/* What a client asks for. docs/protocol.md has the JSON form. Strings are borrowed. */
#pragma once

#include "common/util.h"

/* Always-on CPU sampling. Every other event comes from a recording. */
#define EVENT_CPU "cpu"
#define EVENT_OFF_CPU "off-cpu"

struct selector {
	const char **values; /* a sample passes if it matches any; none means all */
	size_t count;
};

/* A sample is selected if it passes every selector. */
struct selection {
	int64_t since_s, until_s;      /* Unix time, [since, until) */
	const char *event;	       /* NULL is EVENT_CPU */
	int64_t recording;	       /* 0 is any */
	struct selector pid, tid, uid; /* decimal */
	struct selector comm;	       /* the thread's name or its process's */
	struct selector unit;	       /* ".service" may be left out */
	struct selector container;     /* an ID or its start */
	struct selector cgroup;	       /* that cgroup and those below it */
	const char *grep;	       /* POSIX extended; some frame's name matches */
};

/* What tasks are told apart by. Fields of a task that are finer than this are left empty. */
enum grouping {
	GROUP_THREAD,	 /* all fields */
	GROUP_PROCESS,	 /* all but tid */
	GROUP_COMM,	 /* comm, process_comm, cgroup, unit, container and pod */
	GROUP_UNIT,	 /* unit */
	GROUP_CONTAINER, /* container and pod */
};

struct profile_request {
	struct selection selection;
	enum grouping grouping;
	bool inlined; /* add inlined functions */
	bool lines;   /* add source lines */
};

enum timeline_key {
	TIMELINE_COMM, /* the process's name */
	TIMELINE_PROCESS,
	TIMELINE_THREAD,
	TIMELINE_UNIT,
	TIMELINE_CONTAINER,
	TIMELINE_BINARY, /* of the innermost frame */
};

struct timeline_request {
	struct selection selection;
	int64_t step_s;
	enum timeline_key key;
	unsigned consumers; /* how many to name in each step */
};
