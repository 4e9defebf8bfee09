#include "client/change.h"

#include <math.h>
#include <string.h>

#define CLEAR_SIGMAS 3
#define FEW_SAMPLES 10
#define LEAST_GAIN 0.1 /* of the caller's time */

double change_rate(const struct calltree *tree, const struct amount *amounts, enum side side)
{
	return amounts[side].weight / tree->seconds[side];
}

double change_of(const struct calltree *tree, const struct amount *amounts)
{
	return change_rate(tree, amounts, SIDE_MAIN) - change_rate(tree, amounts, SIDE_BASE);
}

/* A likelihood-ratio test: had nothing changed, the samples would split as the seconds do. */
bool change_is_clear(const struct calltree *tree, const struct amount *amounts)
{
	double count = (double)amounts[SIDE_MAIN].count + amounts[SIDE_BASE].count;
	double weight = (double)amounts[SIDE_MAIN].weight + amounts[SIDE_BASE].weight;
	double seconds = tree->seconds[SIDE_MAIN] + tree->seconds[SIDE_BASE], statistic = 0;

	/* Waits are measured and not sampled, and one long one is news. */
	if (tree->coverage[SIDE_MAIN].unit == UNIT_BLOCKED)
		return fabs(change_of(tree, amounts)) > change_rate(tree, amounts, SIDE_BASE) / 20;
	for (int side = 0; side < SIDES; side++) {
		double share = amounts[side].weight / MAX(weight, 1);

		if (share > 0)
			statistic += 2 * count * share * log(share * seconds / tree->seconds[side]);
	}
	return count >= FEW_SAMPLES / 2.0 && statistic > CLEAR_SIGMAS * CLEAR_SIGMAS;
}

/*
 * For each node, the most that any one call at or below it grew. A saturated service takes no
 * more time than before and only spends it differently, so its outer frames show no growth.
 */
static double *growth_below(const struct calltree *tree)
{
	double *growth = xcalloc(tree->nodes.count, sizeof(*growth));

	for (size_t i = tree->nodes.count; --i;) {
		const struct tree_node *node = &tree->nodes.items[i];

		growth[i] = MAX(growth[i], change_of(tree, node->total));
		growth[i] = MAX(growth[i], change_of(tree, node->self));
		growth[node->parent] = MAX(growth[node->parent], growth[i]);
	}
	return growth;
}

/* TREE_NONE if the parent's own time grew more. */
static uint32_t child_grown_most(const struct calltree *tree, const double *growth, uint32_t parent)
{
	const struct tree_node *nodes = tree->nodes.items;
	double most = MAX(change_of(tree, nodes[parent].self), 0);
	uint32_t best = TREE_NONE;

	for (uint32_t child = nodes[parent].first_child; child != TREE_NONE;
	     child = nodes[child].next_sibling) {
		if (growth[child] > most) {
			most = growth[child];
			best = child;
		}
	}
	return best;
}

/* The shares that a part has of its whole. False if sampling alone often moves one this far. */
static bool share_moved(const struct calltree *tree, const struct amount *part,
			const struct amount *whole, double sigmas, double *shares)
{
	double pooled = 0, samples = 0, spread = 0;

	for (int side = 0; side < SIDES; side++) {
		if (!whole[side].weight || !whole[side].count)
			return false;
		shares[side] = (double)part[side].weight / whole[side].weight;
		pooled += shares[side] * whole[side].count;
		samples += whole[side].count;
		spread += 1.0 / whole[side].count;
	}
	pooled /= samples;
	return tree->coverage[SIDE_MAIN].unit == UNIT_BLOCKED ||
	       fabs(shares[SIDE_MAIN] - shares[SIDE_BASE]) >
		       sigmas * sqrt(pooled * (1 - pooled) * spread);
}

/* How much of the share that a part has of its whole is new, up to 1. */
static double share_novelty(const struct calltree *tree, const struct amount *part,
			    const struct amount *whole)
{
	double shares[SIDES];

	if (!share_moved(tree, part, whole, 2, shares))
		return 0;

	double gain = shares[SIDE_MAIN] - shares[SIDE_BASE];

	return gain > LEAST_GAIN ? gain / shares[SIDE_MAIN] : 0;
}

static bool is_own_code(const struct tree_function *function)
{
	return function->named && function->kind != FRAME_MARKER &&
	       function->kind != FRAME_KERNEL && strncmp(function->binary, "libc.", 5) != 0;
}

/*
 * A call that filled most of its caller already has little share left to gain, and outer frames
 * gain more through it. It is to blame if it holds their growth and crowds out its siblings.
 */
static bool call_explains(const struct calltree *tree, uint32_t call, uint32_t outer)
{
	const struct tree_node *nodes = tree->nodes.items;
	double shares[SIDES];

	return is_own_code(node_function(tree, call)) &&
	       change_of(tree, nodes[call].total) > 0.9 * change_of(tree, nodes[outer].total) &&
	       share_moved(tree, nodes[call].total, nodes[nodes[call].parent].total, CLEAR_SIGMAS,
			   shares) &&
	       1 - shares[SIDE_MAIN] < (1 - shares[SIDE_BASE]) / 2;
}

static bool base_is_thin(const struct calltree *tree, uint32_t node)
{
	bool measured = tree->coverage[SIDE_MAIN].unit == UNIT_BLOCKED;

	return tree->nodes.items[node].total[SIDE_BASE].count < (measured ? 1 : FEW_SAMPLES);
}

/* Goes from a helper out to the caller that the base never saw, if that adds growth of its own. */
static uint32_t new_code_entry(const struct calltree *tree, uint32_t top, uint32_t node)
{
	const struct tree_node *nodes = tree->nodes.items;

	for (; node != top; node = nodes[node].parent) {
		const struct tree_node *caller = &nodes[nodes[node].parent];

		if (!is_own_code(node_function(tree, nodes[node].parent)) ||
		    caller->total[SIDE_BASE].count ||
		    change_of(tree, nodes[node].total) > 0.9 * change_of(tree, caller->total))
			break;
	}
	return node;
}

/* The innermost named function on the way up to `top` that holds most of its growth. */
static uint32_t growth_holder(const struct calltree *tree, uint32_t top, uint32_t leaf)
{
	const struct tree_node *nodes = tree->nodes.items;
	uint32_t in_library = TREE_NONE;

	for (uint32_t node = leaf; node != nodes[top].parent; node = nodes[node].parent) {
		const struct tree_function *function = node_function(tree, node);

		if (function->kind == FRAME_MARKER || !function->named ||
		    change_of(tree, nodes[node].total) < 0.7 * change_of(tree, nodes[top].total))
			continue;
		if (is_own_code(function))
			return new_code_entry(tree, top, node);
		in_library = MIN(in_library, node);
	}
	return in_library;
}

struct culprit change_culprit(const struct calltree *tree)
{
	const struct tree_node *nodes = tree->nodes.items;
	AUTO_FREE double *growth = growth_below(tree);
	uint32_t group = child_grown_most(tree, growth, TREE_TOP), thin = TREE_NONE;
	struct culprit culprit = { TREE_NONE, TREE_NONE, CAUSE_LOAD };
	double best = 0;

	if (group != TREE_NONE && change_of(tree, nodes[group].total) > 0 &&
	    change_is_clear(tree, nodes[group].total))
		culprit.node = group;
	for (uint32_t node = group, next; node != TREE_NONE; node = next) {
		next = child_grown_most(tree, growth, node);
		culprit.leaf = node;
		if (thin == TREE_NONE && base_is_thin(tree, node))
			thin = node;

		const struct amount *part =
			next == TREE_NONE ? nodes[node].self : nodes[next].total;
		double novelty = share_novelty(tree, part, nodes[node].total);

		/* A side branch that doubled does not explain the whole. */
		if (thin == TREE_NONE && novelty > best && change_is_clear(tree, part) &&
		    change_of(tree, part) > growth[group] / 4) {
			best = novelty;
			culprit.node = next == TREE_NONE ? node : next;
			culprit.cause = next == TREE_NONE ? CAUSE_ITSELF : CAUSE_CALL;
		} else if (thin == TREE_NONE && culprit.cause == CAUSE_CALL && next != TREE_NONE &&
			   call_explains(tree, next, culprit.node)) {
			culprit.node = next;
		}
	}
	/* A new outermost frame is a new kind of thread, and all of those start alike. */
	if (culprit.cause == CAUSE_CALL && nodes[culprit.node].parent == group) {
		thin = culprit.node;
		best = 0;
	}
	/* Below here the base cannot show which call is new, and none above has proved to be. */
	if (thin != TREE_NONE && best < 1 && change_is_clear(tree, nodes[thin].total) &&
	    change_of(tree, nodes[thin].total) > growth[group] / 2) {
		uint32_t holder = growth_holder(tree, thin, culprit.leaf);

		if (holder != TREE_NONE)
			culprit = (struct culprit){ holder, culprit.leaf, CAUSE_UNSURE };
	}
	return culprit;
}
