/*
 * Walks the user stack of one sample. A frame is reported only if the step to it is described by a
 * table, or was inferred and then checked; otherwise the walk ends, and says why.
 */
#pragma once

#include "daemon/process/space.h"
#include "daemon/unwind/rules.h"

#define WALK_MAX_FRAMES 2048

enum walk_end {
	END_ROOT,
	END_COPY_LIMIT,	 /* deeper than the kernel copies */
	END_COPY_SHORT,	 /* the kernel met a page that was not in memory, or made no copy */
	END_OTHER_STACK, /* the callers are on another stack */
	END_NO_RULE,
	END_BAD_RULE,
	END_NO_MAPPING,
	END_UNREADABLE,
	END_FOREIGN,
	END_TOO_DEEP,
	END_TOO_SLOW,
	END_RECORDS_LOST,
	END_BRANCHES, /* the hardware's call stack was too shallow */
	END_COUNT,
};

/* As `profctl status` shows it. */
const char *walk_end_name(enum walk_end end);

struct place {
	struct mapping *mapping;
	enum mapping_state state;
	/* The binary's own address; a file offset if it is unread; the process's for generated
	 * code. */
	uint64_t address;
};

struct walk_result {
	enum walk_end end;
	size_t depth;
	uint64_t stack_top;		      /* if the root is a program's entry point; else 0 */
	struct place places[WALK_MAX_FRAMES]; /* innermost first */
};

/* If it sets asker->should_wait, a later walk will get further. */
void walk_user(struct rules *rules, const struct user_capture *capture, const struct space *space,
	       struct asker *asker, struct walk_result *result);

/* The sampled instruction and stack pointer, or zeros. */
struct walk_start {
	uint64_t pc, sp;
} walk_start(const struct user_capture *capture);
