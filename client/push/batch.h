/* Cuts the profile of a window into requests, so that a restart can go on between any two. */
#pragma once

#include "common/profile.h"

/* Samples go out in the order of their keys, which depend on nothing but what was sampled. */
struct sample_key {
	uint64_t series, stack;
};

/* Some samples of one series: equal stacks merged, and the thread's name as outermost frame. */
struct part {
	const char *service, *container, *pod;
	struct profile *profile;
	/* Receivers take two profiles of one series and time for copies, so later ones move a bit.
	 */
	int64_t offset_ns;
	uint64_t count, weight;
};

struct batch {
	ARRAY(struct part) parts;
	struct sample_key last;
	size_t bytes; /* at most, uncompressed */
	size_t keys;  /* with one, it cannot be cut smaller */
	uint64_t count;
};

/* The service names made from programs' names so far, which are limited in number. */
struct service_names {
	struct interner *seen;
	int64_t since_s;
};

struct batcher;

/* Borrows both. */
struct batcher *batcher_new(const struct profile *profile, struct service_names *names);
void batcher_free(struct batcher *batcher);
DEFINE_CLEANUP(struct batcher *, batcher_free)

/* The samples that follow a key (zeros is the start), for the request of that ordinal. */
struct batch batcher_cut(const struct batcher *batcher, struct sample_key after, unsigned ordinal,
			 size_t limit_bytes);
bool batcher_has_more(const struct batcher *batcher, struct sample_key after);
void batch_deinit(struct batch *batch);
#define batch_cleanup batch_deinit

/* A name that is the same on every host and after every restart. Free it. */
char *service_name(const struct profile_task *task, bool *from_unit);
