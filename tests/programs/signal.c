/* Spins in a signal handler; -DALTERNATE runs it on a stack of its own. */
#include <signal.h>
#include <stdlib.h>

#include "subject.h"

FRAME static void handler(int number)
{
	outer();
	KEEP_FRAME();
}

FRAME static void interrupted(void)
{
	raise(SIGUSR1);
	KEEP_FRAME();
}

int main(void)
{
#ifdef ALTERNATE
	sigaltstack(&(stack_t){ .ss_sp = malloc(1 << 16), .ss_size = 1 << 16 }, NULL);
#endif
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_ONSTACK },
		  NULL);
	interrupted();
	return 0;
}
