#include "daemon/record/bpf.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#define BATCH_ENTRIES 256

static int bpf(enum bpf_cmd command, union bpf_attr *attr)
{
	int result = syscall(SYS_bpf, command, attr, sizeof(*attr));

	return result < 0 ? -errno : result;
}

int label_new(struct program *program)
{
	ARRAY_PUSH(program->labels, 0);
	return program->labels.count - 1;
}

void label_place(struct program *program, int label)
{
	program->labels.items[label] = program->code.count;
}

static void emit(struct program *program, int code, int to, int from, int offset, int32_t number)
{
	ARRAY_PUSH(program->code, (struct bpf_insn){ code, to, from, offset, number });
}

void emit_alu(struct program *program, int operation, int to, int from)
{
	emit(program, BPF_ALU64 | operation | BPF_X, to, from, 0, 0);
}

void emit_alu_number(struct program *program, int operation, int to, int32_t number)
{
	emit(program, BPF_ALU64 | operation, to, 0, 0, number);
}

static void emit_wide(struct program *program, int to, int kind, uint64_t number)
{
	emit(program, BPF_LD | BPF_DW, to, kind, 0, (int32_t)number);
	emit(program, 0, 0, 0, 0, (int32_t)(number >> 32));
}

void emit_number(struct program *program, int to, uint64_t number)
{
	emit_wide(program, to, 0, number);
}

void emit_map(struct program *program, int to, int map_fd)
{
	emit_wide(program, to, BPF_PSEUDO_MAP_FD, map_fd);
}

void emit_map_value(struct program *program, int to, int array_fd)
{
	emit_wide(program, to, BPF_PSEUDO_MAP_VALUE, array_fd);
}

void emit_load(struct program *program, int to, int base, int offset)
{
	emit(program, BPF_LDX | BPF_MEM | BPF_DW, to, base, offset, 0);
}

void emit_store(struct program *program, int base, int offset, int from)
{
	emit(program, BPF_STX | BPF_MEM | BPF_DW, base, from, offset, 0);
}

void emit_store_number(struct program *program, int base, int offset, int32_t number)
{
	emit(program, BPF_ST | BPF_MEM | BPF_DW, base, 0, offset, number);
}

/* Until the program is loaded, a jump's offset is its label. */
void emit_jump(struct program *program, int label)
{
	emit(program, BPF_JMP | BPF_JA, 0, 0, label, 0);
}

void emit_if(struct program *program, int left, int test, int right, int label)
{
	emit(program, BPF_JMP | test | BPF_X, left, right, label, 0);
}

void emit_if_number(struct program *program, int left, int test, int32_t number, int label)
{
	emit(program, BPF_JMP | test, left, 0, label, number);
}

void emit_call(struct program *program, enum bpf_func_id helper)
{
	emit(program, BPF_JMP | BPF_CALL, 0, 0, 0, helper);
}

void emit_return(struct program *program, int32_t number)
{
	emit_alu_number(program, BPF_MOV, R0, number);
	emit(program, BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
}

int program_load(struct program *program, enum bpf_prog_type type, const char *name)
{
	union bpf_attr attr;

	ARRAY_FOREACH (step, program->code) {
		int operation = BPF_OP(step->code);

		if (BPF_CLASS(step->code) == BPF_JMP && operation != BPF_CALL &&
		    operation != BPF_EXIT)
			step->off =
				program->labels.items[step->off] - (step - program->code.items) - 1;
	}
	memset(&attr, 0, sizeof(attr));
	attr.prog_type = type;
	attr.insns = (uintptr_t)program->code.items;
	attr.insn_cnt = program->code.count;
	/* The kernel lets only programs that the GPL can cover write samples. */
	attr.license = (uintptr_t) "Dual MIT/GPL";
	snprintf(attr.prog_name, sizeof(attr.prog_name), "%s", name);
	int fd = bpf(BPF_PROG_LOAD, &attr);

	free(program->code.items);
	free(program->labels.items);
	*program = (struct program){ 0 };
	return fd;
}

int program_attach_raw(int program_fd, const char *tracepoint)
{
	union bpf_attr attr;

	memset(&attr, 0, sizeof(attr));
	attr.raw_tracepoint.name = (uintptr_t)tracepoint;
	attr.raw_tracepoint.prog_fd = program_fd;
	return bpf(BPF_RAW_TRACEPOINT_OPEN, &attr);
}

int map_new(enum bpf_map_type type, const char *name, size_t key_bytes, size_t value_bytes,
	    size_t entries)
{
	union bpf_attr attr;

	memset(&attr, 0, sizeof(attr));
	attr.map_type = type;
	attr.key_size = key_bytes;
	attr.value_size = value_bytes;
	attr.max_entries = entries;
	snprintf(attr.map_name, sizeof(attr.map_name), "%s", name);
	return bpf(BPF_MAP_CREATE, &attr);
}

int map_set(int map_fd, uint32_t key, const void *value)
{
	union bpf_attr attr;

	memset(&attr, 0, sizeof(attr));
	attr.map_fd = map_fd;
	attr.key = (uintptr_t)&key;
	attr.value = (uintptr_t)value;
	return bpf(BPF_MAP_UPDATE_ELEM, &attr);
}

int map_get(int map_fd, uint64_t key, void *value)
{
	union bpf_attr attr;

	memset(&attr, 0, sizeof(attr));
	attr.map_fd = map_fd;
	attr.key = (uintptr_t)&key;
	attr.value = (uintptr_t)value;
	return bpf(BPF_MAP_LOOKUP_ELEM, &attr);
}

int map_walk(int map_fd, size_t value_bytes, void (*take)(void *context, const void *value),
	     void *context)
{
	AUTO_FREE char *values = xcalloc(BATCH_ENTRIES, value_bytes);
	uint64_t keys[BATCH_ENTRIES], position = 0;
	union bpf_attr attr;

	memset(&attr, 0, sizeof(attr));
	attr.batch.map_fd = map_fd;
	attr.batch.out_batch = (uintptr_t)&position;
	attr.batch.keys = (uintptr_t)keys;
	attr.batch.values = (uintptr_t)values;
	for (;; attr.batch.in_batch = attr.batch.out_batch) {
		attr.batch.count = BATCH_ENTRIES;
		int result = bpf(BPF_MAP_LOOKUP_BATCH, &attr);

		if (result && result != -ENOENT)
			return result;
		for (size_t i = 0; i < attr.batch.count; i++)
			take(context, values + i * value_bytes);
		if (result)
			return 0;
	}
}
