/* The methods that read history. */
#include <errno.h>
#include <string.h>

#include "daemon/query/query.h"
#include "daemon/server/methods.h"

/* Returns false if the call is over. */
static bool query_start(struct query *query, struct call *call, const struct wire_reader *reader)
{
	*query = (struct query){
		.store = call->backend->store,
		.symbols = call->backend->symbols,
		.cancelled = &call->cancelled,
	};
	if (!call_check(call, reader))
		return false;
	call->backend->sync(call->backend->context);
	return !call->cancelled;
}

static bool query_succeeded(const struct query *query, struct call *call, int result)
{
	if (result)
		call_error(call, result == -EINVAL ? WIRE_BAD_REQUEST : WIRE_FAILED, "%s",
			   *query->error ? query->error : strerror(-result));
	return !result;
}

static int batch_send(void *call, json_object *batch, bool last)
{
	return call_reply(call, batch, !last);
}

static void profile_run(struct call *call)
{
	CLEANUP(wire_reader) struct wire_reader reader = { 0 };
	CLEANUP(profile_free) struct profile *profile = NULL;
	struct profile_request request;
	struct query query;

	profile_request_from_json(&reader, call->parameters, &request);
	if (query_start(&query, call, &reader) &&
	    query_succeeded(&query, call, query_profile(&query, &request, &profile)))
		profile_encode(profile, batch_send, call);
}

const struct method method_profile = {
	WIRE_INTERFACE ".Profile", LANE_QUERY, profile_run,
	"# A sample is selected if it passes every member, and passes a list if it matches any "
	"item.\n"
	"type Selection (\n"
	"  since_s: ?int, until_s: ?int, event: ?string, recording: ?int,\n"
	"  pid: ?[]int, tid: ?[]int, uid: ?[]int,\n"
	"  comm: ?[]string, unit: ?[]string, container: ?[]string, cgroup: ?[]string,\n"
	"  grep: ?string\n"
	")\n\n"
	"# What an answer really covers.\n"
	"type Coverage (\n"
	"  event: string, unit: (cpu, events, blocked),\n"
	"  since_s: int, until_s: int, resolution_s: int,\n"
	"  history_since_s: int, history_until_s: int,\n"
	"  lost: int, thinned: int, cpus: int\n"
	")\n\n"
	"# Stacks and their weights, in batches. A table is decimal numbers, with spaces between\n"
	"# columns and commas between rows. Each batch adds to the strings and tables before it.\n"
	"method Profile(\n"
	"  selection: ?Selection, grouping: ?(thread, process, comm, unit, container),\n"
	"  inlined: ?bool, lines: ?bool\n"
	") -> (\n"
	"  coverage: ?Coverage,\n"
	"  strings: []string,\n"
	"  # name path build_id text_address text_bytes text_offset\n"
	"  binaries: ?string,\n"
	"  # name file line binary address kind named inlined\n"
	"  frames: ?string,\n"
	"  # parent frame\n"
	"  nodes: ?string,\n"
	"  # pid tid uid comm process_comm cgroup unit container pod\n"
	"  tasks: ?string,\n"
	"  # task node count weight\n"
	"  samples: ?string\n"
	")\n"
};

static void timeline_run(struct call *call)
{
	CLEANUP(wire_reader) struct wire_reader reader = { 0 };
	struct timeline_request request;
	json_object *reply = NULL;
	struct query query;

	timeline_request_from_json(&reader, call->parameters, &request);
	if (query_start(&query, call, &reader) &&
	    query_succeeded(&query, call, query_timeline(&query, &request, &reply)))
		call_reply(call, reply, false);
}

const struct method method_timeline = {
	WIRE_INTERFACE ".Timeline", LANE_QUERY, timeline_run,
	"type Consumer (name: string, pid: ?int, tid: ?int, count: int, weight: int)\n\n"
	"type Step (\n"
	"  start_s: int, count: int, weight: int, lost: int, peak_s: int, peak_weight: int,\n"
	"  consumers: []Consumer\n"
	")\n\n"
	"# Weight over time, with the heaviest consumers of each step.\n"
	"method Timeline(\n"
	"  selection: ?Selection, step_s: ?int,\n"
	"  key: ?(comm, process, thread, unit, container, binary), consumers: ?int\n"
	") -> (coverage: Coverage, step_s: int, steps: []Step)\n"
};

static void binaries_run(struct call *call)
{
	CLEANUP(wire_reader) struct wire_reader reader = { 0 };
	struct selection selection;
	json_object *reply = NULL;
	struct query query;

	wire_known_keys(&reader, call->parameters, (const char *[]){ "selection", NULL });
	selection_from_json(&reader,
			    wire_member(&reader, call->parameters, "selection", json_type_object),
			    &selection);
	if (query_start(&query, call, &reader) &&
	    query_succeeded(&query, call, query_binaries(&query, &selection, &reply)))
		call_reply(call, reply, false);
}

const struct method method_binaries = {
	WIRE_INTERFACE ".Binaries", LANE_QUERY, binaries_run,
	"type Binary (\n"
	"  name: string, path: string, build_id: string,\n"
	"  samples: int, self: int, unnamed: int, truncated: int,\n"
	"  names_source: ?string, unwind_source: ?string, advice: []string\n"
	")\n\n"
	"# The binaries that were sampled, and how well each is unwound and named.\n"
	"method Binaries(selection: ?Selection) -> (coverage: Coverage, binaries: []Binary)\n"
};
