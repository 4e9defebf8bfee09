/* Clocks and hardware counters are sampled as always-on sampling is. The rest is metering.c's. */
#include "daemon/record/recording.h"

#include <errno.h>

#include "common/cursor.h"
#include "daemon/record/metering.h"

#define ALL_RINGS_BYTES (32 * MIB)

struct recording {
	const struct recording_spec *spec;
	struct metering *metering;
	struct source *source, *follower;
	struct recording_totals totals;
};

static atomic_uint places_taken, running;

struct source_spec recording_source(const struct recording_spec *spec, bool of_command)
{
	struct source_spec source = { .series = spec->event.series, .ring_bytes = 4 * MIB };

	while (source.ring_bytes > 512 * KIB &&
	       (int64_t)source.ring_bytes * sysconf(_SC_NPROCESSORS_ONLN) > ALL_RINGS_BYTES)
		source.ring_bytes /= 2;
	source_attr_init(&source.attr);
	if (of_command) {
		/* The parent itself does not exec, so only its commands are ever counted. */
		source.pid = spec->parent;
		source.attr.inherit = source.attr.disabled = source.attr.enable_on_exec = true;
	}
	return source;
}

bool recording_wants(const struct recording_spec *spec, pid_t pid)
{
	for (size_t i = 0; i < spec->pid_count; i++)
		if (spec->pids[i] == pid)
			return true;
	return !spec->pid_count;
}

static bool take_sample(void *context, struct sample *sample)
{
	struct recording *recording = context;
	bool wanted = sample->pid && recording_wants(recording->spec, sample->pid);

	recording->totals.samples += wanted;
	return wanted;
}

static void take_record(void *context, const struct record_header *record, unsigned cpu,
			int64_t time_ns)
{
	struct recording *recording = context;
	struct cursor fields = cursor_at(record, record->size, sizeof(*record) + 8);

	if (record->type == PERF_RECORD_LOST)
		recording->totals.lost += cursor_u64(&fields);
}

static int start_sampling(struct recording *recording)
{
	const struct recording_spec *spec = recording->spec;
	struct source_spec source = recording_source(spec, spec->parent);

	event_attr(&spec->event, spec->frequency_hz ? spec->frequency_hz : RECORD_DEFAULT_HZ,
		   &source.attr);
	source.hooks = (struct source_hooks){ take_sample, take_record, .context = recording };
	return sampler_add(spec->sampler, &source, &recording->source);
}

static int start(struct recording *recording)
{
	const struct recording_spec *spec = recording->spec;
	int error = spec->parent ? sampler_follow(spec->sampler, spec->parent, &recording->follower)
				 : 0;

	if (!error)
		error = spec->event.method == EVENT_SAMPLED
				? start_sampling(recording)
				: metering_start(spec, &recording->metering);
	if (error)
		sampler_remove(spec->sampler, recording->follower);
	return error;
}

int recording_start(const struct recording_spec *spec, struct recording **result)
{
	AUTO_FREE struct recording *recording = NEW(struct recording);
	int error = -EUSERS;

	recording->spec = spec;
	if (atomic_fetch_add(&places_taken, 1) < MAX_RECORDINGS)
		error = start(recording);
	if (error) {
		places_taken--;
		return error;
	}
	running++;
	*result = TAKE(recording);
	return 0;
}

void recording_tick(struct recording *recording)
{
	if (recording->metering)
		metering_tick(recording->metering);
}

struct recording_totals recording_finish(struct recording *recording)
{
	AUTO_FREE struct recording *owned = recording;

	if (owned->metering)
		owned->totals = metering_finish(owned->metering);
	sampler_remove(owned->spec->sampler, owned->source);
	sampler_remove(owned->spec->sampler, owned->follower);
	places_taken--;
	running--;
	return owned->totals;
}

void record_status(json_object *status)
{
	json_object *section = json_section(status, "available");

	events_status(status);
	json_set_int(section, "recordings", running);
	json_set_int(section, "max_recordings", MAX_RECORDINGS);
}
