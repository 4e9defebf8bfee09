/* Address spaces over time. */
#include <string.h>

#include "daemon/errand.h"
#include "daemon/process/processes.h"
#include "tests/unit/unit.h"

#define NOBODY 0x7ffffff0 /* above any real process ID */

static struct jit_names *jit;
static struct processes *processes;

static int set_up(void **state)
{
	jit = jit_names_new(MIB, NULL, NULL);
	processes = processes_new(jit, MIB);
	return 0;
}

static int tear_down(void **state)
{
	processes_free(processes);
	errands_drain(10 * NS_PER_S);
	jit_names_free(jit);
	return mappings_bytes() != 0;
}

static void map(pid_t pid, uint64_t start, uint64_t end, const char *path)
{
	CLEANUP(mapping_put)
	struct mapping *mapping =
		mapping_new(&(struct mapping){ .start = start, .end = end }, path);

	processes_map(processes, pid, pid, mapping, 1);
}

static const char *path_at(const struct space *space, uint64_t address)
{
	const struct region *region = space_find(space, address);

	return region ? region->mapping->path : "";
}

static void settle(void)
{
	while (processes_settle(processes, clock_ns(CLOCK_MONOTONIC)))
		usleep(1000);
}

static void regions_agree_with_a_model(void **state)
{
	struct mapping *model[200] = { 0 };
	struct space space = { 0 };
	unsigned seed = 7;

	for (int round = 0; round < 5000; round++) {
		unsigned start = rand_r(&seed) % 180, end = start + 1 + rand_r(&seed) % 20;
		CLEANUP(mapping_put)
		struct mapping *mapping =
			mapping_new(&(struct mapping){ .start = start, .end = end }, "/file");
		bool cuts = rand_r(&seed) % 4 == 0;

		if (cuts)
			regions_cut(&space.recorded, start, end);
		else
			regions_insert(&space.recorded, mapping);
		for (unsigned at = 0; at < ARRAY_SIZE(model); at++) {
			const struct region *region = space_find(&space, at);

			if (at >= start && at < end)
				model[at] = cuts ? NULL : mapping;
			assert_ptr_equal(region ? region->mapping : NULL, model[at]);
		}
	}
	regions_deinit(&space.recorded);
}

static void a_sample_keeps_the_space_of_its_moment(void **state)
{
	processes_exec(processes, NOBODY, 1);
	map(NOBODY, 0x1000, 0x3000, "/red");
	struct space *before = processes_space(processes, NOBODY, NOBODY, 0x1000, 1);
	processes_fork(processes, NOBODY + 1, NOBODY, 1);
	map(NOBODY, 0x2000, 0x3000, "/blue (deleted)");
	struct space *after = processes_space(processes, NOBODY, NOBODY, 0x1000, 1);
	struct space *child = processes_space(processes, NOBODY + 1, NOBODY + 1, 0x1000, 1);

	assert_string_equal(path_at(before, 0x2000), "/red");
	assert_string_equal(path_at(after, 0x1fff), "/red");
	assert_string_equal(path_at(after, 0x2000), "/blue");
	assert_string_equal(path_at(child, 0x2000), "/red");
	assert_int_equal(child->relatives[0], NOBODY);
	space_put(before);
	space_put(after);
	space_put(child);
}

static void proc_counts_only_where_no_record_overtook_it(void **state)
{
	uint64_t own = (uintptr_t)settle & ~1UL;
	struct space *space = processes_space(processes, getpid(), getpid(), own, 1);

	assert_true(space_is_pending(space));
	map(getpid(), own + 1, own + 2, "/mapped/since");
	settle();
	assert_non_null(strstr(path_at(space, own), "test_processes"));
	assert_string_equal(path_at(space, own + 1), "");
	space_put(space);
}

static void proc_is_void_after_an_exec(void **state)
{
	uint64_t own = (uintptr_t)settle;
	struct space *space = processes_space(processes, getpid(), getpid(), own, 1);

	processes_exec(processes, getpid(), 2);
	settle();
	assert_false(space_is_pending(space));
	assert_string_equal(path_at(space, own), "");
	space_put(space);
}

static void memory_is_bounded(void **state)
{
	for (pid_t pid = NOBODY - 20000; pid < NOBODY; pid++) {
		processes_exec(processes, pid, 1);
		map(pid, 0x1000, 0x2000, "/program");
	}
	assert_in_range(mappings_bytes(), 1, MIB);
	assert_in_range(processes_counters(processes).count, 100, 2000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(regions_agree_with_a_model),
		cmocka_unit_test_setup_teardown(a_sample_keeps_the_space_of_its_moment, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(proc_counts_only_where_no_record_overtook_it,
						set_up, tear_down),
		cmocka_unit_test_setup_teardown(proc_is_void_after_an_exec, set_up, tear_down),
		cmocka_unit_test_setup_teardown(memory_is_bounded, set_up, tear_down),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
