/* Batches of a profile, a line each. Whatever is accepted must be safe to walk and to send on. */
#include <assert.h>
#include <string.h>

#include "common/wire.h"

static int batch_decode(void *decoder, json_object *batch, bool last)
{
	int result = profile_decode(decoder, batch);

	json_object_put(batch);
	return result;
}

static void profile_check(const struct profile *profile)
{
	CLEANUP(profile_decoder) struct profile_decoder copy = { 0 };
	int result = profile_encode(profile, batch_decode, &copy);

	assert(!result && copy.profile->samples.count == profile->samples.count);
	ARRAY_FOREACH (sample, profile->samples) {
		assert(sample->task < profile->tasks.count && sample->node < profile->nodes.count);
		for (uint32_t i = sample->node; i != PROFILE_NONE;
		     i = profile->nodes.items[i].parent) {
			const char *name =
				profile->frames.items[profile->nodes.items[i].frame].name;

			assert(utf8_valid_bytes(name) == strlen(name));
		}
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	CLEANUP(profile_decoder) struct profile_decoder decoder = { 0 };
	AUTO_FREE char *text = strndup((const char *)data, size);
	const char *problem;

	for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
		json_object *batch = wire_parse(line, strlen(line), &problem);

		if (!batch || batch_decode(&decoder, batch, !rest))
			break;
	}
	if (decoder.profile)
		profile_check(decoder.profile);
	return 0;
}
