#include "daemon/unwind/jitcode.h"

#include <string.h>
#include <sys/uio.h>

#include "daemon/errand.h"

#define WINDOWS 128
#define PIECE_BYTES 4096
#define PIECES 2
#define STALE_NS (2 * FETCH_PATIENCE_NS)

struct window {
	struct code code;
	pid_t pid, tid;
	uint64_t image, start;
	int64_t started_ns;
	size_t bytes;
	uint8_t data[PIECES * PIECE_BYTES];
};

struct jit_windows {
	struct slot {
		struct errand *errand; /* owns the window */
		struct window *window;
	} slots[WINDOWS];
	unsigned next;
};

struct jit_windows *jit_windows_new(void)
{
	return NEW(struct jit_windows);
}

void jit_windows_free(struct jit_windows *windows)
{
	for (size_t i = 0; i < WINDOWS; i++)
		errand_put(windows->slots[i].errand);
	free(windows);
}

static size_t read_window(struct code *code, uint64_t address, void *buffer, size_t bytes)
{
	const struct window *window = (const struct window *)code;
	uint64_t offset = address - window->start;

	code->effort++;
	if (offset >= window->bytes)
		return 0;
	bytes = MIN(bytes, window->bytes - offset);
	memcpy(buffer, window->data + offset, bytes);
	return bytes;
}

/* Piece by piece, so that an unmapped second page does not fail the first. */
static void fetch(void *context)
{
	struct window *window = context;
	struct iovec local = { window->data, sizeof(window->data) }, remote[PIECES];

	for (size_t i = 0; i < PIECES; i++)
		remote[i] = (struct iovec){ (char *)(uintptr_t)window->start + i * PIECE_BYTES,
					    PIECE_BYTES };
	ssize_t bytes = process_vm_readv(window->tid, &local, 1, remote, PIECES, 0);
	/* Either may have exited. */
	if (bytes < 0)
		bytes = process_vm_readv(window->pid, &local, 1, remote, PIECES, 0);
	window->bytes = MAX(bytes, 0);
}

static struct slot *find_slot(struct jit_windows *windows, uint64_t image, uint64_t start,
			      int64_t now_ns)
{
	for (struct slot *slot = windows->slots; slot < windows->slots + WINDOWS; slot++) {
		if (slot->errand && slot->window->start == start && slot->window->image == image &&
		    now_ns - slot->window->started_ns < STALE_NS)
			return slot;
	}
	return NULL;
}

struct code *jit_windows_find(struct jit_windows *windows, uint64_t image, uint64_t address,
			      struct asker *asker)
{
	uint64_t start = address - address % PIECE_BYTES;
	struct slot *slot = find_slot(windows, image, start, asker->now_ns);

	if (!slot) {
		slot = &windows->slots[windows->next++ % WINDOWS];
		errand_put(slot->errand);
		slot->window = NEW(struct window);
		slot->window->code.read = read_window;
		slot->window->pid = asker->pid;
		slot->window->tid = asker->tid;
		slot->window->image = image;
		slot->window->start = start;
		slot->window->started_ns = asker->now_ns;
		slot->errand =
			errand_start(ERRAND_LANE_PROCESS(asker->pid), fetch, free, slot->window);
	}
	bool is_done = slot->errand && errand_wait(slot->errand, 0);
	if (is_done && slot->window->bytes) {
		slot->window->code.effort = 0;
		return &slot->window->code;
	}
	if (slot->errand && !is_done &&
	    asker->now_ns - slot->window->started_ns < FETCH_PATIENCE_NS)
		asker->should_wait = true;
	else
		asker->went_without = true;
	return NULL;
}
