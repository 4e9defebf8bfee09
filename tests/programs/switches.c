/* Two processes on one CPU pass a byte back and forth. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

__attribute__((noipa)) static void pong(int from, int to)
{
	char byte;

	while (read(from, &byte, 1) == 1 && write(to, &byte, 1) == 1)
		;
}

__attribute__((noipa)) static long ping(int from, int to, double until_s)
{
	long trips = 0;
	char byte = 0;

	while (trips % 256 || now_s() < until_s)
		trips += write(to, &byte, 1) == 1 && read(from, &byte, 1) == 1;
	return trips;
}

static long switches_of(int who)
{
	struct rusage usage;

	getrusage(who, &usage);
	return usage.ru_nvcsw + usage.ru_nivcsw;
}

/* switches SECONDS prints the round trips, the context switches and the seconds that they took. */
int main(int argc, char **argv)
{
	int there[2], back[2];
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	if (argc != 2 || sched_setaffinity(0, sizeof(cpus), &cpus) || pipe(there) || pipe(back))
		return 1;
	if (!fork()) {
		close(there[1]);
		pong(there[0], back[1]);
		_exit(0);
	}
	double started_s = now_s();
	long trips = ping(back[0], there[1], started_s + strtod(argv[1], NULL));
	double took_s = now_s() - started_s;

	close(there[1]);
	wait(NULL);
	printf("%ld %ld %f\n", trips, switches_of(RUSAGE_SELF) + switches_of(RUSAGE_CHILDREN),
	       took_s);
	return 0;
}
