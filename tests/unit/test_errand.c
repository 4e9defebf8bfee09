#include <semaphore.h>
#include <stdatomic.h>

#include "daemon/errand.h"
#include "tests/unit/unit.h"

static sem_t gate;
static atomic_int released;

static void block(void *context)
{
	sem_wait(&gate);
}

static void mark(void *context)
{
	*(bool *)context = true;
}

static void count_release(void *context)
{
	released++;
}

static void a_hung_lane_holds_up_no_other(void **state)
{
	bool ran = false;

	sem_init(&gate, 0, 0);
	struct errand *hung = errand_start(1, block, count_release, NULL);
	struct errand *other = errand_start(2, mark, NULL, &ran);

	assert_true(errand_wait(other, 10 * NS_PER_S));
	assert_true(ran);
	assert_false(errand_wait(hung, NS_PER_MS));
	errand_put(other);
	errand_put(hung);
	assert_int_equal(released, 0);

	sem_post(&gate);
	assert_true(errands_drain(10 * NS_PER_S));
	assert_int_equal(released, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(a_hung_lane_holds_up_no_other) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
