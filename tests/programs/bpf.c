/* Loads a BPF program called ARGV[1], and spends a third of a second in it. */
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define STEPS 2000

int main(int argc, char **argv)
{
	static struct bpf_insn code[STEPS];
	static union bpf_attr load, run;
	static char packet[64];

	code[0] = (struct bpf_insn){ BPF_LDX | BPF_MEM | BPF_W, .src_reg = 1 };
	for (int i = 1; i < STEPS - 1; i++)
		code[i] = (struct bpf_insn){ BPF_ALU64 | BPF_MUL, .imm = 3 };
	code[STEPS - 1].code = BPF_JMP | BPF_EXIT;
	load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
	load.insns = (uintptr_t)code;
	load.insn_cnt = STEPS;
	load.license = (uintptr_t) "";
	snprintf(load.prog_name, sizeof(load.prog_name), "%s", argv[argc - 1]);
	run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
	run.test.data_in = (uintptr_t)packet;
	run.test.repeat = 10000;
	run.test.data_size_in = sizeof(packet);
	while (clock() < CLOCKS_PER_SEC / 3)
		if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run))) {
			perror("bpf");
			return 1;
		}
	return 0;
}
