#include "client/change.h"

#include <math.h>

#define CLEAR_SIGMAS 3
#define LEAST_GAIN 0.1 /* of the caller's time */

double change_rate(const struct calltree *tree, const struct amount *amounts, enum side side)
{
	return amounts[side].weight / tree->seconds[side];
}

double change_of(const struct calltree *tree, const struct amount *amounts)
{
	return change_rate(tree, amounts, SIDE_MAIN) - change_rate(tree, amounts, SIDE_BASE);
}

/* Counts are taken as Poisson, with the variance that they would have if nothing had changed. */
bool change_is_clear(const struct calltree *tree, const struct amount *amounts)
{
	double count = (double)amounts[SIDE_MAIN].count + amounts[SIDE_BASE].count;
	double weight = (double)amounts[SIDE_MAIN].weight + amounts[SIDE_BASE].weight;
	double sigma =
		weight / sqrt(MAX(count, 1) * tree->seconds[SIDE_MAIN] * tree->seconds[SIDE_BASE]);

	/* Waits are measured and not sampled, and one long one is news. */
	if (tree->coverage[SIDE_MAIN].unit == UNIT_BLOCKED)
		sigma = change_rate(tree, amounts, SIDE_BASE) / 100;
	return fabs(change_of(tree, amounts)) > CLEAR_SIGMAS * sigma;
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

/* 0 unless sampling alone would rarely move a share this far. */
static double share_gain(const struct calltree *tree, const struct amount *part,
			 const struct amount *whole)
{
	double shares[SIDES], pooled = 0, samples = 0, spread = 0;

	for (int side = 0; side < SIDES; side++) {
		if (!whole[side].weight || !whole[side].count)
			return 0;
		shares[side] = (double)part[side].weight / whole[side].weight;
		pooled += shares[side] * whole[side].count;
		samples += whole[side].count;
		spread += 1.0 / whole[side].count;
	}
	pooled /= samples;

	double gain = shares[SIDE_MAIN] - shares[SIDE_BASE];

	if (tree->coverage[SIDE_MAIN].unit == UNIT_BLOCKED)
		return gain;
	return gain * gain > 4 * pooled * (1 - pooled) * spread ? gain : 0;
}

struct culprit change_culprit(const struct calltree *tree)
{
	const struct tree_node *nodes = tree->nodes.items;
	AUTO_FREE double *growth = growth_below(tree);
	uint32_t group = child_grown_most(tree, growth, TREE_TOP);
	struct culprit culprit = { TREE_NONE, TREE_NONE };
	double best = LEAST_GAIN;

	if (group != TREE_NONE && change_of(tree, nodes[group].total) > 0 &&
	    change_is_clear(tree, nodes[group].total))
		culprit.node = group;
	for (uint32_t node = group, next; node != TREE_NONE; node = next) {
		next = child_grown_most(tree, growth, node);
		culprit.leaf = node;

		const struct amount *part =
			next == TREE_NONE ? nodes[node].self : nodes[next].total;
		double gain = share_gain(tree, part, nodes[node].total);

		/* A side branch that doubled does not explain the whole. */
		if (gain > best && change_is_clear(tree, part) &&
		    change_of(tree, part) > growth[group] / 4) {
			best = gain;
			culprit.node = next == TREE_NONE ? node : next;
			culprit.own_time = next == TREE_NONE;
		}
	}
	return culprit;
}
