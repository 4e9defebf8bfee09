/*
 * A prefix tree as an array of nodes. A new stack appends a run of nodes, each the child of the one
 * before. Such a child is found by position, so only the nodes where stacks branch are indexed.
 */
#pragma once

#include "common/index.h"
#include "common/profile.h"

struct tree_index {
	struct index index;
	size_t branches;
};

/* The child of `parent` that has that frame, or INDEX_NONE. */
uint32_t tree_find(const struct tree_index *tree, const struct profile_node *nodes, size_t count,
		   struct profile_node node);

/* Notes the last of the nodes, which was just appended. */
void tree_appended(struct tree_index *tree, const struct profile_node *nodes, size_t count);

/* As tree_find(), but a child that is missing is appended to the ARRAY. */
#define TREE_ADD(tree, array, node)                                                                \
	({                                                                                         \
		uint32_t found_ = tree_find(&(tree), (array).items, (array).count, node);          \
		if (found_ == INDEX_NONE) {                                                        \
			found_ = (array).count;                                                    \
			ARRAY_PUSH(array, node);                                                   \
			tree_appended(&(tree), (array).items, (array).count);                      \
		}                                                                                  \
		found_;                                                                            \
	})
