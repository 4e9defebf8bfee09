/* Runs ./red and ./blue in turn under one process ID. */
#define _GNU_SOURCE
#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void)
{
	pid_t pid = 0;

	for (int round = 0; round < 12; round++) {
		struct clone_args arguments = { .exit_signal = SIGCHLD,
						.set_tid = pid ? (size_t)&pid : 0,
						.set_tid_size = pid != 0 };
		const char *program = round % 2 ? "./red" : "./blue";
		pid_t child = syscall(SYS_clone3, &arguments, sizeof(arguments));

		if (child < 0)
			return 1;
		if (!child)
			execl(program, program, NULL);
		pid = wait(NULL);
	}
	printf("%d\n", pid);
	return 0;
}
