/*
 * A site is a sample whose stack is kept, so that time or events can be charged to it afterwards.
 * Charges may come before the stack, which is unwound on another thread. The caller locks.
 */
#pragma once

#include "daemon/record/meter.h"
#include "daemon/stack.h"

#define MARKER_SLEEPING "[sleeping]"
#define MARKER_RUNNABLE "[waiting for CPU]"

struct sites;
struct site;

typedef void stack_sink(void *context, const struct stack *stack);

struct sites *sites_new(const struct series *series, stack_sink *sink, void *context);
void sites_free(struct sites *sites);

struct site *site_new(struct sites *sites);
struct site *site_get(struct site *site);
void site_put(struct site *site); /* takes NULL */
uint64_t site_cookie(const struct site *site);

/* Kernel frames that are known only by name: a line each, innermost first. */
void site_set_kernel_names(struct site *site, const char *names, bool reach_root);

/* The stack of the site with that cookie. */
void sites_unwound(struct sites *sites, const struct stack *stack, uint64_t cookie);

/* With `stackless`, it goes to the site's thread with a stack that is only [truncated]. */
void site_charge(struct site *site, struct tally tally, bool stackless);

/* Says that these stacks will not come. sites_lost() counts what is charged to such sites. */
void sites_give_up(struct sites *sites, uint64_t before_cookie);
uint64_t sites_lost(const struct sites *sites);
uint64_t sites_next_cookie(const struct sites *sites);
