/*
 * An aggregated profile, as the daemon builds it and the client presents it: tables that refer to
 * each other by index. The profile owns its strings. None is NULL ("" is unknown) and all are
 * valid UTF-8, but they come from profiled programs and may hold any control character.
 */
#pragma once

#include "common/util.h"

#define PROFILE_NONE UINT32_MAX

enum profile_unit {
	UNIT_CPU,     /* count: samples; weight: CPU nanoseconds */
	UNIT_EVENTS,  /* count: samples; weight: events */
	UNIT_BLOCKED, /* count: waits; weight: nanoseconds off the CPU */
};

enum frame_kind {
	FRAME_USER,
	FRAME_KERNEL,
	FRAME_JIT,
	FRAME_MARKER, /* not code: [truncated], [sleeping] and the like */
};

struct profile_binary {
	const char *name; /* libc.so.6, [kernel], [jit] */
	const char *path;
	const char *build_id;
	/* The executable segment, in the addresses that frames use; zeros where there is none. */
	uint64_t text_address, text_bytes, text_offset;
};

struct profile_frame {
	const char *name; /* without _[k]; "libfoo.so.1+0x1a2b0" if not `named` */
	const char *file; /* only if lines were asked for */
	uint64_t address; /* in the binary, as addr2line takes it; 0 if there is none */
	uint32_t binary;  /* or PROFILE_NONE */
	uint32_t line;
	enum frame_kind kind;
	bool named;
	bool inlined; /* into the frame of its node's parent */
};

/* Stacks form a prefix tree. A parent comes before its children. */
struct profile_node {
	uint32_t parent; /* PROFILE_NONE for an outermost frame */
	uint32_t frame;
};

struct profile_task {
	int64_t pid, tid, uid; /* -1 if unknown or grouped away */
	const char *comm;      /* the thread's */
	const char *process_comm;
	const char *cgroup, *unit, *container, *pod;
};

struct profile_sample {
	uint32_t task;
	uint32_t node; /* the innermost frame */
	uint64_t count, weight;
};

/* What an answer covers. */
struct coverage {
	char event[128];
	enum profile_unit unit;
	int64_t since_s, until_s;		  /* the window really covered */
	int64_t resolution_s;			  /* of the coarsest bucket in it */
	int64_t history_since_s, history_until_s; /* all there is of this event; zeros if none */
	uint64_t lost;				  /* samples lost in the window, of any task */
	uint64_t thinned; /* samples left out on purpose, whose weight others carry */
	uint32_t cpus;
};

struct profile {
	struct coverage coverage;
	ARRAY(struct profile_binary) binaries;
	ARRAY(struct profile_frame) frames;
	ARRAY(struct profile_node) nodes;
	ARRAY(struct profile_task) tasks;
	ARRAY(struct profile_sample) samples;
	struct interner *strings;
};

struct profile *profile_new(void);
void profile_free(struct profile *profile);
DEFINE_CLEANUP(struct profile *, profile_free)

/* The profile's own copy of a string, made valid UTF-8. Equal strings give the same pointer. */
const char *profile_string(struct profile *profile, const char *text);

/* How many bytes at the start of a string are well-formed UTF-8. */
size_t utf8_valid_bytes(const char *text);
/* A copy with U+FFFD for each byte that is not. */
RETURNS_MEMORY char *utf8_mend(const char *text);
