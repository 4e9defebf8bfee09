/* Prints the ranges that the helper finds in a file, for tests of binaries that cannot run here. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "daemon/symbols/private.h"

static int print_chunk(void *context, uint64_t address, const void *data, size_t bytes)
{
	struct chunk_reader *reader = context;

	if (!chunk_reader_load(reader, data, bytes))
		return -1;
	while (reader->left) {
		chunk_reader_find(reader, reader->range.end);
		printf("%" PRIx64 " %" PRIx64 " %s\n", reader->range.start, reader->range.end,
		       reader->range.name);
	}
	return 0;
}

int main(int argc, char **argv)
{
	symbols_helper_main(argc, argv);
	AUTO_CLOSE int fd = argc == 2 ? open(argv[1], O_RDONLY | O_CLOEXEC) : -1;
	struct helper *helper = helper_new();
	struct chunk_reader reader = { 0 };
	struct file_facts facts;

	file_facts_read(&facts, fd);
	struct helper_call call = {
		.request = { TASK_SYMBOLS, .fd_count = 1, .file_bytes = facts.bytes,
			     .file_written_ns = facts.written_ns },
		.fds = { fd },
		.deadline_ns = clock_ns(CLOCK_MONOTONIC) + 60 * NS_PER_S,
		.record = print_chunk,
		.context = &reader,
	};
	int result = helper_run(helper, &call);

	fprintf(stderr, "%s", call.problem);
	chunk_reader_deinit(&reader);
	helper_free(helper);
	return result != 0;
}
