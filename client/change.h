/* What differs between the two sides of a call tree. Rates are weight a second. */
#pragma once

#include "client/calltree.h"

double change_rate(const struct calltree *tree, const struct amount *amounts, enum side side);

/* Of the main side over the base. */
double change_of(const struct calltree *tree, const struct amount *amounts);

/* Whether sampling alone would rarely give a change this large. */
bool change_is_clear(const struct calltree *tree, const struct amount *amounts);

/*
 * The function to blame for growth. Its own time may be nil: the cost of a new call shows up in
 * memcpy() or the kernel. So this follows the growth down from the busiest group, and takes the
 * call that gained the most of its caller's time.
 */
struct culprit {
	uint32_t node; /* TREE_NONE if nothing grew; a group if no one call stands out */
	uint32_t leaf; /* where most of the growth below it ends */
	bool own_time; /* it is the function itself that slowed, rather than its share of calls */
};
struct culprit change_culprit(const struct calltree *tree);
