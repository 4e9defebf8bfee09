/* main -> f -> g1 -> g3 -> g4 -> g2, which never returns. */
#include "subject.h"

static volatile int sink;

FRAME static void g2(void)
{
	while (sink >= 0)
		sink = (sink + 1) % 1000;
}

#define CALLS(caller, callee)                                                                      \
	FRAME static void caller(void)                                                             \
	{                                                                                          \
		callee();                                                                          \
		KEEP_FRAME();                                                                      \
	}

CALLS(g4, g2)
CALLS(g3, g4)
CALLS(g1, g3)
CALLS(f, g1)

int main(void)
{
	f();
	return 0;
}
