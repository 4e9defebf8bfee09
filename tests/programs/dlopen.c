/* Two libraries take turns at the same address. */
#include <dlfcn.h>

#include "subject.h"

#define USE(name, path)                                                                            \
	FRAME static void name(void)                                                               \
	{                                                                                          \
		void *library = dlopen(path, RTLD_NOW);                                            \
		void (*entry)(void) = dlsym(library, "entry");                                     \
		for (int i = 0; i < 10; i++)                                                       \
			entry();                                                                   \
		dlclose(library);                                                                  \
	}

USE(use_red, "./red.so")
USE(use_blue, "./blue.so")

int main(void)
{
	while (running()) {
		use_red();
		use_blue();
	}
	return 0;
}
