#include "daemon/capture/sample.h"

#include "common/cursor.h"

/* Steps over an array and returns its start. */
static const void *take_array(struct cursor *cursor, uint64_t count, size_t item_bytes)
{
	return cursor_take(cursor, MIN(count, UINT16_MAX) * item_bytes);
}

/* The chain is a marker and kernel addresses, then a marker and user addresses. */
static void split_chain(struct sample *sample, const record_word *chain, size_t count)
{
	for (size_t i = 0; chain && i < count;) {
		uint64_t marker = chain[i++];
		size_t first = i;

		while (i < count && chain[i] < PERF_CONTEXT_MAX)
			i++;
		if (marker == PERF_CONTEXT_KERNEL) {
			sample->kernel_chain = chain + first;
			sample->kernel_depth = i - first;
			sample->user.is_in_kernel = true;
		} else if (marker == PERF_CONTEXT_USER) {
			sample->user.chain = chain + first;
			sample->user.chain_depth = i - first;
		}
	}
}

static void read_user_side(struct user_capture *user, const struct perf_event_attr *attr,
			   struct cursor *cursor)
{
	if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK) {
		user->branch_count = cursor_u64(cursor);
		if (attr->branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX)
			cursor_take(cursor, 8);
		user->branches = take_array(cursor, user->branch_count, sizeof(*user->branches));
	}
	if ((attr->sample_type & PERF_SAMPLE_REGS_USER) && (user->abi = cursor_u64(cursor))) {
		user->register_count = __builtin_popcountll(attr->sample_regs_user);
		user->registers = take_array(cursor, user->register_count, sizeof(uint64_t));
	}
	uint64_t room = attr->sample_type & PERF_SAMPLE_STACK_USER ? cursor_u64(cursor) : 0;
	if (room) {
		user->stack = cursor_take(cursor, room);
		uint64_t filled = cursor_u64(cursor);
		user->stack_bytes = MIN(filled, room);
	}
}

static uint64_t optional_u64(struct cursor *cursor, bool is_present)
{
	return is_present ? cursor_u64(cursor) : 0;
}

bool sample_decode(struct sample *sample, const struct perf_event_attr *attr,
		   const struct record_header *record)
{
	struct cursor cursor = cursor_at(record, record->size, sizeof(*record));
	uint64_t type = attr->sample_type;

	*sample = (struct sample){ .count = 1 };
	optional_u64(&cursor, type & PERF_SAMPLE_IP);
	sample->pid = cursor_u32(&cursor);
	sample->tid = cursor_u32(&cursor);
	sample->time_ns = cursor_u64(&cursor);
	optional_u64(&cursor, type & PERF_SAMPLE_ADDR);
	sample->cpu = optional_u64(&cursor, type & PERF_SAMPLE_CPU);
	sample->period = type & PERF_SAMPLE_PERIOD ? cursor_u64(&cursor) : attr->sample_period;
	sample->weight = sample->period;
	if (type & PERF_SAMPLE_CALLCHAIN) {
		uint64_t count = cursor_u64(&cursor);

		split_chain(sample, take_array(&cursor, count, sizeof(uint64_t)), count);
	}
	if (type & PERF_SAMPLE_RAW) {
		sample->raw_bytes = cursor_u32(&cursor);
		sample->raw = cursor_take(&cursor, sample->raw_bytes);
		if (cursor.position % 8)
			return false;
	}
	read_user_side(&sample->user, attr, &cursor);
	sample->cgroup_id = optional_u64(&cursor, type & PERF_SAMPLE_CGROUP);
	return !cursor.failed;
}

size_t sample_payload_bytes(const struct sample *sample)
{
	const struct user_capture *user = &sample->user;

	return (sample->kernel_depth + user->chain_depth + user->register_count) *
		       sizeof(uint64_t) +
	       user->branch_count * sizeof(*user->branches) + roundup(user->stack_bytes, 8);
}

static const void *append(void **end, const void *data, size_t bytes)
{
	void *start = *end;

	if (!data)
		return NULL;
	*end = mempcpy(start, data, bytes);
	return start;
}

void sample_copy(struct sample *to, const struct sample *from, void *payload)
{
	const struct user_capture *user = &from->user;

	*to = *from;
	to->raw = NULL;
	to->raw_bytes = 0;
	to->kernel_chain =
		append(&payload, from->kernel_chain, from->kernel_depth * sizeof(uint64_t));
	to->user.chain = append(&payload, user->chain, user->chain_depth * sizeof(uint64_t));
	to->user.registers =
		append(&payload, user->registers, user->register_count * sizeof(uint64_t));
	to->user.branches =
		append(&payload, user->branches, user->branch_count * sizeof(*user->branches));
	to->user.stack = append(&payload, user->stack, user->stack_bytes);
}
