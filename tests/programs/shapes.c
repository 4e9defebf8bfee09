/* Short functions with every kind of prologue. Each but leaf() has one caller, so any false frame
 * shows. */
#include <alloca.h>
#include <stdarg.h>

#include "subject.h"

static volatile int sink, one = 1;

FRAME static int leaf(int value)
{
	return value + one;
}

FRAME static int variadic(int count, ...)
{
	va_list list;
	int total = 0;

	va_start(list, count);
	while (count--)
		total += leaf(va_arg(list, int));
	va_end(list);
	return total;
}

FRAME static int grows(int bytes)
{
	volatile char *memory = alloca(bytes);

	memory[0] = leaf(bytes);
	return memory[0] + leaf(1);
}

FRAME static int aligned(int value)
{
	volatile int slot __attribute__((aligned(64))) = leaf(value);

	__asm__ volatile("" ::"r"(&slot) : "memory");
	return slot + leaf(2);
}

FRAME static double floats(double a, double b)
{
	double sum = a * leaf(1);

	return sum + b * leaf(2) + a;
}

FRAME static int returns_early(int value)
{
	if (value & 1)
		return 0;
	return leaf(value) + leaf(3) + value;
}

FRAME static int chooses(int value)
{
	switch (value & 7) {
	case 0:
		return leaf(5) * 3;
	case 1:
		return leaf(value) + one;
	case 2:
		sink = 4;
		return 9;
	case 3:
		return leaf(one) - leaf(8);
	case 4:
		return one << 3;
	case 5:
		return leaf(9) ^ value;
	default:
		return -one;
	}
}

FRAME static int interprets(int steps)
{
	static void *const labels[] = { &&add, &&call, &&flip, &&done };
	int total = leaf(0);

#define NEXT() goto *labels[steps-- ? steps % 3 : 3]
	NEXT();
add:
	total += one;
	NEXT();
call:
	total = leaf(total);
	NEXT();
flip:
	total ^= one;
	NEXT();
done:
	return total;
}

FRAME static int spills(int value)
{
	int a = one, b = one, c = one, d = one, e = one, f = one, g = one, h = one, i = one,
	    j = one;

	for (int round = 0; round < (value & 3); round++)
		a += b * c, b += d * e, c += f * g, d += h * i, e += j, f ^= a, g ^= b, h ^= c,
			i ^= d;
	return a + b + c + d + e + f + g + h + i + j;
}

FRAME static void each(int value)
{
	sink = variadic(2, value, 1) + grows(8 + (value & 63)) + aligned(value) + floats(value, 2) +
	       returns_early(value) + chooses(value) + interprets(9) + spills(value);
}

int main(void)
{
	while (running()) {
		for (int i = 0; i < 10000; i++)
			each(i);
	}
	return 0;
}
