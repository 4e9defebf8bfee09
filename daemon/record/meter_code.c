/*
 * Threads are known by the address of their task, which is never followed. So the programs need
 * no kernel headers or type information, and read no memory but their own maps.
 */
#include "daemon/record/meter_code.h"

#define CONTEXT R6
#define THREAD R7
#define NOW R8
#define SPARE R9

#define AT(member) ((int)offsetof(struct meter_thread, member))
#define KEY_SLOT (-8)
#define SCRATCH_SLOT (-16)
#define BLANK_SLOT (SCRATCH_SLOT - (int)sizeof(struct meter_thread))

/* A sample's chance halves for each 2^3 samples that a thread is over its burst. */
#define LEVEL_SHIFT 3
#define MAX_LEVEL 16
#define AVERAGE_SHIFT 4

static void slot_address(struct program *program, int to, int slot)
{
	emit_alu(program, BPF_MOV, to, FP);
	emit_alu_number(program, BPF_ADD, to, slot);
}

static void read_clock(struct program *program)
{
	emit_call(program, BPF_FUNC_ktime_get_ns);
	emit_alu(program, BPF_MOV, NOW, R0);
}

static void add_number(struct program *program, int offset, int32_t number)
{
	emit_load(program, R1, THREAD, offset);
	emit_alu_number(program, BPF_ADD, R1, number);
	emit_store(program, THREAD, offset, R1);
}

static void if_field(struct program *program, int offset, int test, int label)
{
	emit_load(program, R1, THREAD, offset);
	emit_if_number(program, R1, test, 0, label);
}

static void key_from_argument(struct program *program, int index)
{
	emit_load(program, R0, CONTEXT, 8 * index);
	emit_store(program, FP, KEY_SLOT, R0);
}

static void key_from_current(struct program *program)
{
	emit_call(program, BPF_FUNC_get_current_task);
	/* A 32-bit kernel extends the sign here, but not in a tracepoint's arguments. */
	if (sizeof(long) == 4) {
		emit_alu_number(program, BPF_LSH, R0, 32);
		emit_alu_number(program, BPF_RSH, R0, 32);
	}
	emit_store(program, FP, KEY_SLOT, R0);
}

static void call_on_key(struct program *program, const struct meter_links *links,
			enum bpf_func_id helper)
{
	emit_map(program, R1, links->threads_fd);
	slot_address(program, R2, KEY_SLOT);
	emit_call(program, helper);
}

static void find(struct program *program, const struct meter_links *links, int missing)
{
	call_on_key(program, links, BPF_FUNC_map_lookup_elem);
	emit_if_number(program, R0, BPF_JEQ, 0, missing);
	emit_alu(program, BPF_MOV, THREAD, R0);
}

static void create(struct program *program, const struct meter_links *links, bool is_unseen,
		   int flags, int full)
{
	emit_call(program, BPF_FUNC_ktime_get_ns);
	for (int slot = BLANK_SLOT; slot < SCRATCH_SLOT; slot += 8)
		emit_store_number(program, FP, slot, 0);
	emit_store(program, FP, BLANK_SLOT + AT(born_ns), R0);
	emit_load(program, R0, FP, KEY_SLOT);
	emit_store(program, FP, BLANK_SLOT + AT(task), R0);
	emit_call(program, BPF_FUNC_get_prandom_u32);
	emit_store(program, FP, BLANK_SLOT + AT(random), R0);
	emit_store_number(program, FP, BLANK_SLOT + AT(is_unseen), is_unseen);
	slot_address(program, R3, BLANK_SLOT);
	emit_alu_number(program, BPF_MOV, R4, flags);
	call_on_key(program, links, BPF_FUNC_map_update_elem);
	find(program, links, full);
}

/* A command's threads are those that have an entry, which they get as they are forked. */
static void find_or_create(struct program *program, const struct meter_links *links, int failed)
{
	if (links->parent) {
		find(program, links, failed);
		return;
	}
	int missing = label_new(program), found = label_new(program);

	find(program, links, missing);
	emit_jump(program, found);
	label_place(program, missing);
	create(program, links, links->counts_waits, BPF_NOEXIST, failed);
	label_place(program, found);
}

static void unless_in_cgroup(struct program *program, const struct meter_links *links, int label)
{
	if (links->cgroup_fd < 0)
		return;
	emit_map(program, R1, links->cgroup_fd);
	emit_alu_number(program, BPF_MOV, R2, 0);
	emit_call(program, BPF_FUNC_current_task_under_cgroup);
	emit_if_number(program, R0, BPF_JNE, 1, label);
}

static void send(struct program *program, const struct meter_links *links)
{
	emit_alu(program, BPF_MOV, R1, CONTEXT);
	emit_map(program, R2, links->output_fd);
	emit_number(program, R3, BPF_F_CURRENT_CPU);
	emit_alu(program, BPF_MOV, R4, THREAD);
	emit_alu_number(program, BPF_MOV, R5, sizeof(struct meter_thread));
	emit_call(program, BPF_FUNC_perf_event_output);
}

/* Leaves in SPARE how far the thread is over its allowance. */
static void compute_level(struct program *program, const struct meter_links *links)
{
	int owing = label_new(program), done = label_new(program);

	emit_alu_number(program, BPF_MOV, SPARE, 0);
	emit_load(program, R1, THREAD, AT(due_ns));
	emit_if(program, R1, BPF_JGT, NOW, owing);
	emit_store(program, THREAD, AT(due_ns), NOW);
	emit_jump(program, done);

	label_place(program, owing);
	emit_alu(program, BPF_SUB, R1, NOW);
	emit_map_value(program, R2, links->allowance_fd);
	emit_load(program, R3, R2, offsetof(struct meter_allowance, shift));
	emit_alu(program, BPF_RSH, R1, R3);
	emit_load(program, R3, R2, offsetof(struct meter_allowance, burst));
	emit_if(program, R1, BPF_JLE, R3, done);
	emit_alu(program, BPF_SUB, R1, R3);
	emit_alu_number(program, BPF_RSH, R1, LEVEL_SHIFT);
	emit_alu(program, BPF_MOV, SPARE, R1);
	emit_if_number(program, SPARE, BPF_JLE, MAX_LEVEL, done);
	emit_alu_number(program, BPF_MOV, SPARE, MAX_LEVEL);
	label_place(program, done);
}

/* Into R0, by Knuth's MMIX generator. The kernel's helper would be a sixth of the whole cost. */
static void draw_random(struct program *program)
{
	emit_load(program, R0, THREAD, AT(random));
	emit_number(program, R1, UINT64_C(6364136223846793005));
	emit_alu(program, BPF_MUL, R0, R1);
	emit_alu_number(program, BPF_ADD, R0, 1);
	emit_store(program, THREAD, AT(random), R0);
	emit_alu_number(program, BPF_RSH, R0, 64 - MAX_LEVEL);
}

/* The choice is by chance, so it cannot fall in step with the program. A full ring skips too. */
static void sample_or(struct program *program, const struct meter_links *links, int skipped)
{
	int sent = label_new(program);

	compute_level(program, links);
	draw_random(program);
	emit_alu_number(program, BPF_MOV, R1, 1);
	emit_alu(program, BPF_LSH, R1, SPARE);
	emit_alu_number(program, BPF_SUB, R1, 1);
	emit_if(program, R0, BPF_JSET, R1, skipped);

	emit_store(program, THREAD, AT(level), SPARE);
	emit_map_value(program, R2, links->allowance_fd);
	emit_load(program, R2, R2, offsetof(struct meter_allowance, shift));
	emit_alu_number(program, BPF_MOV, R1, 1);
	emit_alu(program, BPF_LSH, R1, R2);
	emit_load(program, R2, THREAD, AT(due_ns));
	emit_alu(program, BPF_ADD, R2, R1);
	emit_store(program, THREAD, AT(due_ns), R2);
	add_number(program, AT(serial), 1);
	send(program, links);
	emit_if_number(program, R0, BPF_JEQ, 0, sent);
	add_number(program, AT(serial), -1);
	emit_jump(program, skipped);
	label_place(program, sent);
}

static void begin_wait(struct program *program, const struct meter_links *links)
{
	int known = label_new(program), done = label_new(program);

	unless_in_cgroup(program, links, done);
	key_from_argument(program, 1);
	find_or_create(program, links, done);
	if_field(program, AT(serial), BPF_JNE, known);
	emit_call(program, BPF_FUNC_get_current_pid_tgid);
	emit_if_number(program, R0, BPF_JEQ, 0, done); /* the idle task */
	label_place(program, known);
	if_field(program, AT(muted), BPF_JNE, done);
	if_field(program, AT(exited), BPF_JNE, done);
	emit_store_number(program, THREAD, AT(is_unseen), 0);
	emit_store_number(program, THREAD, AT(woke_ns), 0);
	emit_store_number(program, THREAD, AT(is_sampled), 0);
	emit_store(program, THREAD, AT(out_ns), NOW);
	/* It sleeps if its state is not "running" and it was not preempted. */
	emit_load(program, R1, CONTEXT, 0);
	emit_alu_number(program, BPF_SUB, R1, 1);
	emit_load(program, R2, CONTEXT, 8 * 3);
	emit_alu(program, BPF_AND, R1, R2);
	emit_store(program, THREAD, AT(is_sleep), R1);
	sample_or(program, links, done);
	emit_store_number(program, THREAD, AT(is_sampled), 1);
	label_place(program, done);
}

/* Of a sleep that took R0 in all, leaves in R4 the part after the wake-up. */
static void measure_latency(struct program *program)
{
	int estimate = label_new(program), first = label_new(program), done = label_new(program);

	emit_load(program, R2, THREAD, AT(latency_ns));
	if_field(program, AT(woke_ns), BPF_JEQ, estimate);
	emit_alu(program, BPF_MOV, R4, NOW);
	emit_alu(program, BPF_SUB, R4, R1);
	emit_alu(program, BPF_MOV, R1, R4);
	emit_if_number(program, R2, BPF_JEQ, 0, first);
	emit_alu(program, BPF_SUB, R1, R2);
	emit_alu_number(program, BPF_ARSH, R1, AVERAGE_SHIFT);
	emit_alu(program, BPF_ADD, R1, R2);
	label_place(program, first);
	emit_store(program, THREAD, AT(latency_ns), R1);
	emit_jump(program, done);

	label_place(program, estimate);
	emit_alu(program, BPF_MOV, R4, R2);
	emit_if(program, R4, BPF_JLE, R0, done);
	emit_alu(program, BPF_MOV, R4, R0);
	label_place(program, done);
}

/* Leaves the time asleep in R3, the time runnable in R4 and the class in R5. */
static void measure_wait(struct program *program)
{
	int preempted = label_new(program), classed = label_new(program);

	emit_load(program, R2, THREAD, AT(out_ns));
	emit_alu(program, BPF_MOV, R0, NOW);
	emit_alu(program, BPF_SUB, R0, R2);
	emit_alu(program, BPF_MOV, R4, R0);
	emit_alu_number(program, BPF_MOV, R3, 0);
	emit_alu_number(program, BPF_MOV, R5, METER_LENGTHS);
	if_field(program, AT(is_sleep), BPF_JEQ, preempted);
	measure_latency(program);
	emit_alu(program, BPF_MOV, R3, R0);
	emit_alu(program, BPF_SUB, R3, R4);
	emit_alu_number(program, BPF_MOV, R5, 0);
	label_place(program, preempted);
	for (int length = 0; length < METER_LENGTHS - 1; length++) {
		emit_if_number(program, R0, BPF_JSLT, METER_LENGTH_BOUND_NS(length), classed);
		emit_alu_number(program, BPF_ADD, R5, 1);
	}
	label_place(program, classed);
}

static void end_wait(struct program *program, const struct meter_links *links)
{
	int seen = label_new(program), skipped = label_new(program), add = label_new(program);
	int done = label_new(program);

	key_from_argument(program, 2);
	find_or_create(program, links, done);
	if_field(program, AT(is_unseen), BPF_JEQ, seen);
	emit_store_number(program, THREAD, AT(is_unseen), 0);
	emit_load(program, R1, THREAD, AT(woke_ns));
	emit_store(program, THREAD, AT(first_woke_ns), R1);
	emit_store(program, THREAD, AT(first_in_ns), NOW);

	label_place(program, seen);
	if_field(program, AT(out_ns), BPF_JEQ, done);
	measure_wait(program);
	emit_store_number(program, THREAD, AT(out_ns), 0);
	if_field(program, AT(is_sampled), BPF_JEQ, skipped);
	emit_store(program, THREAD, AT(sampled_class), R5);
	emit_alu_number(program, BPF_ADD, THREAD, AT(sampled));
	emit_jump(program, add);

	label_place(program, skipped);
	emit_alu_number(program, BPF_MUL, R5, sizeof(struct tally));
	emit_alu_number(program, BPF_ADD, THREAD, AT(skipped));
	emit_alu(program, BPF_ADD, THREAD, R5);

	label_place(program, add);
	emit_load(program, R1, THREAD, offsetof(struct tally, sleeping_ns));
	emit_alu(program, BPF_ADD, R1, R3);
	emit_store(program, THREAD, offsetof(struct tally, sleeping_ns), R1);
	emit_load(program, R1, THREAD, offsetof(struct tally, runnable_ns));
	emit_alu(program, BPF_ADD, R1, R4);
	emit_store(program, THREAD, offsetof(struct tally, runnable_ns), R1);
	add_number(program, offsetof(struct tally, count), 1);
	label_place(program, done);
}

/* Returns the label of the program's end, for finish(). */
static int start(struct program *program)
{
	emit_alu(program, BPF_MOV, CONTEXT, R1);
	return label_new(program);
}

static void finish(struct program *program, int end)
{
	label_place(program, end);
	emit_return(program, 0);
}

/* sched_switch(preempt, previous, next, previous_state), as of Linux 5.18 */
void code_switch(struct program *program, const struct meter_links *links)
{
	int end = start(program);

	read_clock(program);
	begin_wait(program, links);
	end_wait(program, links);
	finish(program, end);
}

/* sched_wakeup(task) */
void code_wakeup(struct program *program, const struct meter_links *links)
{
	int end = start(program), waiting = label_new(program);

	key_from_argument(program, 0);
	find_or_create(program, links, end);
	if_field(program, AT(out_ns), BPF_JNE, waiting);
	if_field(program, AT(is_unseen), BPF_JEQ, end);
	label_place(program, waiting);
	if_field(program, AT(woke_ns), BPF_JNE, end);
	read_clock(program);
	emit_store(program, THREAD, AT(woke_ns), NOW);
	finish(program, end);
}

/* sched_process_fork(parent, child) */
void code_fork(struct program *program, const struct meter_links *links)
{
	int end = start(program), stranger = label_new(program), adopt = label_new(program);

	emit_alu_number(program, BPF_MOV, SPARE, 0);
	if (links->parent) {
		key_from_argument(program, 0);
		find(program, links, stranger);
		emit_load(program, SPARE, THREAD, AT(muted));
		emit_jump(program, adopt);

		label_place(program, stranger);
		emit_number(program, R1, links->namespace_device);
		emit_number(program, R2, links->namespace_inode);
		slot_address(program, R3, SCRATCH_SLOT);
		emit_alu_number(program, BPF_MOV, R4, sizeof(struct bpf_pidns_info));
		emit_call(program, BPF_FUNC_get_ns_current_pid_tgid);
		emit_load(program, R1, FP, SCRATCH_SLOT);
		emit_alu_number(program, BPF_RSH, R1, 32);
		emit_if_number(program, R1, BPF_JNE, links->parent, end);
		emit_alu_number(program, BPF_MOV, SPARE, 1);
	}
	label_place(program, adopt);
	key_from_argument(program, 1);
	create(program, links, false, BPF_ANY, end);
	emit_store(program, THREAD, AT(muted), SPARE);
	finish(program, end);
}

/* sched_process_exec(task, ...) */
void code_exec(struct program *program, const struct meter_links *links)
{
	int end = start(program);

	key_from_argument(program, 0);
	find(program, links, end);
	emit_store_number(program, THREAD, AT(muted), 0);
	finish(program, end);
}

/* sched_process_exit(task). The last tallies are sent, since the entry may be gone in a moment. */
void code_exit(struct program *program, const struct meter_links *links)
{
	int end = start(program);

	unless_in_cgroup(program, links, end);
	key_from_argument(program, 0);
	if (links->counts_waits)
		find_or_create(program, links, end);
	else
		find(program, links, end);
	if_field(program, AT(muted), BPF_JNE, end);
	emit_store_number(program, THREAD, AT(exited), 1);
	send(program, links);
	finish(program, end);
}

/* sched_process_free(task) */
void code_free(struct program *program, const struct meter_links *links)
{
	int end = start(program);

	key_from_argument(program, 0);
	call_on_key(program, links, BPF_FUNC_map_delete_elem);
	finish(program, end);
}

static void read_clock_once_a_tick(struct program *program)
{
	int done = label_new(program);

	emit_call(program, BPF_FUNC_jiffies64);
	emit_load(program, NOW, THREAD, AT(jiffy_ns));
	emit_load(program, R1, THREAD, AT(jiffy));
	emit_if(program, R0, BPF_JEQ, R1, done);
	emit_store(program, THREAD, AT(jiffy), R0);
	read_clock(program);
	emit_store(program, THREAD, AT(jiffy_ns), NOW);
	label_place(program, done);
}

void code_event(struct program *program, const struct meter_links *links, int32_t result)
{
	int end = start(program), skipped = label_new(program);

	unless_in_cgroup(program, links, end);
	key_from_current(program);
	find_or_create(program, links, end);
	if_field(program, AT(muted), BPF_JNE, end);
	read_clock_once_a_tick(program);
	sample_or(program, links, skipped);
	emit_jump(program, end);
	label_place(program, skipped);
	add_number(program, AT(skipped[0].count), 1);
	label_place(program, end);
	emit_return(program, result);
}
