/* Reading rings, and the rate of sampling. */
#include <sys/mman.h>

#include "daemon/capture/merge.h"
#include "daemon/capture/pace.h"
#include "tests/unit/unit.h"

#define RING_BYTES (256 * KIB)
#define CPUS 3

static ARRAY(uint64_t) delivered;

static void on_record(void *context, const struct record_header *header, unsigned cpu,
		      int64_t time_ns)
{
	const record_word *end = (const record_word *)((const uint8_t *)header + header->size);

	assert_int_equal(end[-1], time_ns);
	ARRAY_PUSH(delivered, *(const record_word *)(header + 1));
}

/* The number comes first, and again last as the record's time. */
static void write_record(struct ring *ring, uint64_t number, uint16_t bytes)
{
	uint8_t record[256] = { 0 };

	memcpy(record, &(struct record_header){ PERF_RECORD_SWITCH, 0, bytes }, 8);
	memcpy(record + 8, &number, 8);
	memcpy(record + bytes - 8, &number, 8);
	for (size_t at = 0; at < bytes; at++)
		*(uint8_t *)ring_at(ring, ring->page->data_head + at) = record[at];
	/* As a 32-bit kernel counts. */
	ring->page->data_head = (uint32_t)(ring->page->data_head + bytes);
}

/* A read past its end is fatal. */
static uint8_t *guarded_ring(void)
{
	uint8_t *data = mmap(NULL, 2 * RING_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_int_equal(mprotect(data, RING_BYTES, PROT_READ | PROT_WRITE), 0);
	return data;
}

static void records_of_any_size_come_in_time_order_across_cpus_and_wraps(void **state)
{
	static struct perf_event_mmap_page pages[CPUS];
	static struct merge merge;
	struct source_cpu cpus[CPUS] = { 0 };
	struct source source = { .spec.hooks.record = on_record,
				 .scope = &(struct scope){ CPUS },
				 .cpus = cpus };
	unsigned seed = 11;
	uint64_t written = 0;

	for (unsigned cpu = 0; cpu < CPUS; cpu++) {
		pages[cpu].data_head = UINT32_MAX - 1023;
		cpus[cpu].ring = (struct ring){ -1, &pages[cpu], guarded_ring(), RING_BYTES,
						pages[cpu].data_head };
	}
	for (int round = 0; round < 2000; round++) {
		for (int i = 0; i < 300; i++)
			write_record(&cpus[rand_r(&seed) % CPUS].ring, ++written,
				     32 + rand_r(&seed) % 64);
		/* The newest stay for the next round. */
		assert_false(merge_drain(&merge, &source, NULL, written - 20));
		assert_int_equal(delivered.count, written - 20);
	}
	for (size_t i = 0; i < delivered.count; i++)
		assert_int_equal(delivered.items[i], i + 1);
	free(delivered.items);
	free(merge.records.items);
}

/* Runs for a minute at that cost a sample, and returns the share of a CPU in its last part. */
static double simulate(struct pace *pace, int64_t *now_ns, int64_t *used_ns, int64_t sample_ns)
{
	int64_t halfway_ns = 0;

	for (int second = 1; second <= 60; second++) {
		*used_ns += NS_PER_S / pace->period_ns / pace->factor * sample_ns;
		*now_ns += NS_PER_S;
		pace_review(pace, *now_ns, *used_ns, 100000);
		halfway_ns = second == 30 ? *used_ns : halfway_ns;
	}
	return (*used_ns - halfway_ns) / (30.0 * NS_PER_S);
}

static void the_rate_drops_to_the_budget_and_comes_back(void **state)
{
	int64_t now_ns = 0, used_ns = 0;
	struct sample sample = { 0 };
	struct pace pace;

	pace_init(&pace, 1000, 0.01, now_ns);
	simulate(&pace, &now_ns, &used_ns, 5 * NS_PER_US);
	assert_int_equal(pace.factor, 1);

	double share = simulate(&pace, &now_ns, &used_ns, 100 * NS_PER_US);
	assert_true(share > 0.005 && share <= 0.01);
	sample.time_ns = now_ns;
	pace_weigh(&pace, &sample);
	assert_int_equal(sample.count, pace.factor);
	assert_int_equal(sample.weight, pace.factor * NS_PER_MS);

	simulate(&pace, &now_ns, &used_ns, 5 * NS_PER_US);
	assert_int_equal(pace.factor, 1);
}

static void the_kernels_limit_and_throttling_keep_the_weights(void **state)
{
	struct sample earlier = { .time_ns = 5 }, later = { .time_ns = 15 };
	struct pace pace;

	pace_init(&pace, 1000, 1, 0);
	assert_true(pace_review(&pace, 10, 0, 500));
	pace_weigh(&pace, &earlier);
	pace_throttled(&pace, 2 * NS_PER_MS);
	pace_weigh(&pace, &later);
	assert_int_equal(earlier.count, 1);
	assert_int_equal(later.count, 4 + 2);
	assert_int_equal(pace.thinned, 5);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(records_of_any_size_come_in_time_order_across_cpus_and_wraps),
		cmocka_unit_test(the_rate_drops_to_the_budget_and_comes_back),
		cmocka_unit_test(the_kernels_limit_and_throttling_keep_the_weights),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
