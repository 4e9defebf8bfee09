/* The daemon's side of the unprivileged helper. Any thread may call. */
#pragma once

#include "common/json.h"
#include "daemon/symbols/helper/wire.h"

struct helper;

/* Starts the fork server. */
struct helper *helper_new(void);

/* Makes running and later calls return at once. */
void helper_stop(struct helper *helper);
void helper_free(struct helper *helper);

struct helper_call {
	struct helper_request request; /* `seconds` is set from the deadline */
	int fds[HELPER_MAX_FDS];
	uint64_t device; /* of the first file */
	const void *payload;
	int64_t deadline_ns; /* CLOCK_MONOTONIC */
	/* What it gets is as untrusted as the file. An error that it returns ends the call. */
	int (*record)(void *context, uint64_t address, const void *data, size_t bytes);
	void *context;

	uint64_t result;
	char problem[160]; /* why it failed */
};

/*
 * Returns 0; -EBADMSG if the helper crashed or gave up on its input, which would happen again; or
 * another -errno.
 */
int helper_run(struct helper *helper, struct helper_call *call);

int64_t helper_cpu_ns(struct helper *helper);

/* Returns why no helper can run, or NULL. */
const char *helper_status(struct helper *helper, json_object *section);
