/*
 * Threads that wait in known ways. Each kind of wait is timed, and printed as "NAME MICROSECONDS".
 * waits MODE SECONDS, where MODE is "known", "storm", "crowd", "stuck" or "faults".
 */
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define NO_TAIL_CALL __asm__ volatile("")
#define TIMED(total, call)                                                                         \
	do {                                                                                       \
		double before = off_cpu_us();                                                      \
		call;                                                                              \
		(total) += off_cpu_us() - before;                                                  \
	} while (0)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int there[2], back[2], task_clock;
static double until_us;

static double now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

/*
 * Grows while the main thread is switched out. The thread's CPU-time clock would not do: it leaves
 * out what a hypervisor steals, which would then pass for a wait.
 */
static double off_cpu_us(void)
{
	double before_us;
	uint64_t ran_ns;

	do {
		before_us = now_us();
		if (read(task_clock, &ran_ns, sizeof(ran_ns)) != sizeof(ran_ns))
			abort();
	} while (now_us() - before_us > 1000);
	return before_us - ran_ns / 1e3;
}

static int goes_on(void)
{
	return now_us() < until_us;
}

KEPT static void in_sleep(int span_us)
{
	usleep(span_us);
	NO_TAIL_CALL;
}

KEPT static void in_lock(void)
{
	pthread_mutex_lock(&lock);
	pthread_mutex_unlock(&lock);
	NO_TAIL_CALL;
}

KEPT static int in_pipe(int fd)
{
	char byte;

	return read(fd, &byte, 1) == 1;
}

static void poke(int fd)
{
	if (write(fd, "", 1) != 1)
		abort();
}

static void *hold_up(void *unused)
{
	while (in_pipe(there[0])) {
		pthread_mutex_lock(&lock);
		usleep(10000);
		poke(back[1]);
		usleep(20000);
		pthread_mutex_unlock(&lock);
	}
	return NULL;
}

KEPT static void known(void)
{
	double sleep_us = 0, lock_us = 0, pipe_us = 0;
	pthread_t helper;

	pthread_create(&helper, NULL, hold_up, NULL);
	while (goes_on()) {
		TIMED(sleep_us, in_sleep(30000));
		poke(there[1]);
		TIMED(pipe_us, in_pipe(back[0]));
		TIMED(lock_us, in_lock());
	}
	printf("in_sleep %.0f\nin_lock %.0f\nin_pipe %.0f\n", sleep_us, lock_us, pipe_us);
}

static void *echo(void *unused)
{
	while (in_pipe(there[0]))
		poke(back[1]);
	return NULL;
}

static void stay_on_this_cpu(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	sched_setaffinity(0, sizeof(cpus), &cpus);
}

/* One long sleep among a great many short waits. */
KEPT static void storm(void)
{
	double sleep_us = 0;
	pthread_t helper;

	stay_on_this_cpu();
	pthread_create(&helper, NULL, echo, NULL);
	while (goes_on()) {
		for (int trip = 0; trip < 30000; trip++) {
			poke(there[1]);
			in_pipe(back[0]);
		}
		if (sleep_us == 0)
			TIMED(sleep_us, in_sleep(800000));
	}
	printf("in_sleep %.0f\n", sleep_us);
}

KEPT static void *in_spin(void *unused)
{
	while (goes_on())
		;
	return NULL;
}

/* Two threads that never sleep share a CPU. */
KEPT static void crowd(void)
{
	double spin_us = 0;
	pthread_t helper;

	stay_on_this_cpu();
	pthread_create(&helper, NULL, in_spin, NULL);
	TIMED(spin_us, in_spin(NULL));
	printf("in_spin %.0f\n", spin_us);
}

KEPT static void stuck(void)
{
	puts("ready");
	fflush(stdout);
	in_pipe(STDIN_FILENO);
	in_pipe(back[0]);
	NO_TAIL_CALL;
}

KEPT static void in_faults(int pages)
{
	size_t page_bytes = getpagesize(), bytes = pages * page_bytes;
	volatile char *memory =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise((void *)memory, bytes, MADV_NOHUGEPAGE);
	for (size_t offset = 0; offset < bytes; offset += page_bytes)
		memory[offset] = 1;
	munmap((void *)memory, bytes);
	NO_TAIL_CALL;
}

KEPT static void few_faults(void)
{
	in_faults(100);
	NO_TAIL_CALL;
}

KEPT static void many_faults(void)
{
	in_faults(300);
	NO_TAIL_CALL;
}

static void faults(void)
{
	int rounds = 0;

	for (; goes_on(); rounds++) {
		few_faults();
		many_faults();
	}
	printf("in_faults %d\n", 400 * rounds);
}

int main(int argc, char **argv)
{
	struct perf_event_attr counter = { PERF_TYPE_SOFTWARE, sizeof(counter),
					   PERF_COUNT_SW_TASK_CLOCK };

	task_clock = syscall(SYS_perf_event_open, &counter, 0, -1, -1, 0);
	if (argc != 3 || task_clock < 0 || pipe(there) || pipe(back))
		return 2;
	until_us = now_us() + strtod(argv[2], NULL) * 1e6;
	if (!strcmp(argv[1], "known"))
		known();
	if (!strcmp(argv[1], "storm"))
		storm();
	if (!strcmp(argv[1], "crowd"))
		crowd();
	if (!strcmp(argv[1], "stuck"))
		stuck();
	if (!strcmp(argv[1], "faults"))
		faults();
	return 0;
}
