/* Hand-written x86-64 functions; -DWORK=function picks which. */
#include "subject.h"

#define FUNCTION(name, body)                                                                       \
	void name(void);                                                                           \
	__asm__(".text\n.type " #name ",@function\n" #name ":\n" body ".size " #name ",.-" #name)
#define LOOP "mov $3000000, %ecx\n1: dec %ecx\njnz 1b\n"

/* No unwind information, but a frame pointer. */
FUNCTION(no_cfi, "push %rbp\nmov %rsp, %rbp\n" LOOP "pop %rbp\nret\n");

/* The caller's stack pointer is kept in a scratch register. */
FUNCTION(cfa_in_rax, ".cfi_startproc\nmov %rsp, %rax\n.cfi_def_cfa_register %rax\n"
		     "sub $200, %rsp\nand $-64, %rsp\n" LOOP
		     "mov %rax, %rsp\n.cfi_def_cfa_register %rsp\nret\n.cfi_endproc\n");

/* The caller's stack pointer is kept in memory: CFA = *(rsp + 16) + 8. */
FUNCTION(cfa_in_memory, ".cfi_startproc\nmov %rsp, %rax\n.cfi_def_cfa_register %rax\n"
			"sub $200, %rsp\nand $-64, %rsp\nmov %rax, 16(%rsp)\n"
			".cfi_escape 0x0f, 5, 0x77, 16, 0x06, 0x23, 8\nxor %eax, %eax\n" LOOP
			"mov 16(%rsp), %rsp\n.cfi_def_cfa %rsp, 8\nret\n.cfi_endproc\n");

FRAME static void caller(void)
{
	WORK();
	KEEP_FRAME();
}

int main(void)
{
	while (running())
		caller();
	return 0;
}
