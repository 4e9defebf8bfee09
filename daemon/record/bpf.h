/* Just enough of bpf(2), and an assembler for a few short programs. */
#pragma once

#include <linux/bpf.h>

#include "common/util.h"

struct program {
	ARRAY(struct bpf_insn) code;
	ARRAY(int) labels; /* where each was placed */
};

/* R0 holds results, R1 to R5 arguments, R6 to R9 outlive calls, and FP is the stack's top. */
enum {
	R0,
	R1,
	R2,
	R3,
	R4,
	R5,
	R6,
	R7,
	R8,
	R9,
	FP
};

int label_new(struct program *program);
void label_place(struct program *program, int label);

/* All are on 64 bits. `operation` is BPF_MOV, BPF_ADD and so on; `test` is BPF_JEQ and so on. */
void emit_alu(struct program *program, int operation, int to, int from);
void emit_alu_number(struct program *program, int operation, int to, int32_t number);
void emit_number(struct program *program, int to, uint64_t number);
void emit_map(struct program *program, int to, int map_fd);
void emit_map_value(struct program *program, int to, int array_fd); /* the first one's address */
void emit_load(struct program *program, int to, int base, int offset);
void emit_store(struct program *program, int base, int offset, int from);
void emit_store_number(struct program *program, int base, int offset, int32_t number);
void emit_jump(struct program *program, int label);
void emit_if(struct program *program, int left, int test, int right, int label);
void emit_if_number(struct program *program, int left, int test, int32_t number, int label);
void emit_call(struct program *program, enum bpf_func_id helper);
void emit_return(struct program *program, int32_t number);

/* These return a descriptor, or else 0, or -errno. program_load() empties the program. */
int program_load(struct program *program, enum bpf_prog_type type, const char *name);
int program_attach_raw(int program_fd, const char *tracepoint);
int map_new(enum bpf_map_type type, const char *name, size_t key_bytes, size_t value_bytes,
	    size_t entries);
int map_set(int map_fd, uint32_t key, const void *value);
int map_get(int map_fd, uint64_t key, void *value);

/* Calls `take` for each value of a hash map with 8-byte keys. */
int map_walk(int map_fd, size_t value_bytes, void (*take)(void *context, const void *value),
	     void *context);
