#include "daemon/server/call.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "daemon/server/methods.h"
#include "daemon/server/quota.h"

/* json-c takes 100 bytes for a value and 800 for an object, so a short text can be costly. */
static bool request_is_small(const char *text)
{
	unsigned values = 0, containers = 0;

	for (bool quoted = false; *text; text++) {
		if (quoted && *text == '\\' && text[1])
			text++;
		else if (*text == '"')
			quoted = !quoted;
		else if (quoted)
			continue;
		else if (*text == '\'') /* not JSON, but json-c takes it for a quote */
			return false;
		else if (*text == ',')
			values++;
		else if (*text == '{' || *text == '[')
			containers++;
	}
	return values < MAX_REQUEST_VALUES && containers <= MAX_REQUEST_CONTAINERS;
}

char *call_parse(struct call *call, const char *text, size_t bytes)
{
	struct wire_reader reader = { 0 };
	const char *problem;

	if (!request_is_small(text))
		return xasprintf("a request must be JSON with at most %d values and %d objects "
				 "and arrays",
				 MAX_REQUEST_VALUES, MAX_REQUEST_CONTAINERS);
	call->request = wire_parse(text, bytes, &problem);
	if (!call->request)
		return xasprintf("the request is not a JSON object: %s", problem);
	call->name = wire_string(&reader, call->request, "method");
	call->more = wire_bool(&reader, call->request, "more");
	call->oneway = wire_bool(&reader, call->request, "oneway");
	wire_member(&reader, call->request, "parameters", json_type_object);
	if (!call->name)
		wire_refuse(&reader, "method", "is missing");
	if (*reader.invalid)
		return xasprintf("the request's %s", reader.reason);
	call->parameters = json_section(call->request, "parameters");
	call->method = method_find(call->name);
	return NULL;
}

void call_run(struct call *call)
{
	call->method->run(call);
	if (!call->answered)
		call_error(call, WIRE_FAILED, "%s ended without an answer", call->name);
}

void call_deinit(struct call *call)
{
	json_object_put(call->request);
	call->request = NULL;
}

/* A client that does not read holds a thread and an answer's memory, so it gets little time. */
static bool call_has_stalled(struct call *call, int64_t started_ns)
{
	bool others_wait = call->counters->waiting[call->method->lane];

	return clock_ns(CLOCK_MONOTONIC) - started_ns >
	       (others_wait ? STALL_WHEN_BUSY_S : STALL_S) * NS_PER_S;
}

static bool call_write(struct call *call, const char *text, size_t bytes)
{
	int64_t started_ns = clock_ns(CLOCK_MONOTONIC);

	while (bytes && !call->cancelled) {
		ssize_t sent = send(call->fd, text, bytes, MSG_NOSIGNAL | MSG_DONTWAIT);

		if (sent >= 0) {
			text += sent;
			bytes -= sent;
		} else if (errno != EAGAIN && errno != EINTR) {
			call->cancelled = true;
		} else if (call_has_stalled(call, started_ns)) {
			call->counters->stalled++;
			call->cancelled = true;
		} else {
			poll(&(struct pollfd){ .fd = call->fd, .events = POLLOUT }, 1, 250);
		}
	}
	return !bytes;
}

/* Names from profiled programs need not be UTF-8, but JSON must be. */
static char *message_format(json_object *message)
{
	size_t bytes;
	const char *text = wire_format(message, &bytes);
	char *copy = utf8_valid_bytes(text) == bytes ? xmemdup(text, bytes + 1) : utf8_mend(text);

	json_object_put(message);
	return copy;
}

static int call_send(struct call *call, json_object *message, bool last)
{
	AUTO_FREE char *text = message_format(message);

	if (call->answered ||
	    (call->oneway ? call->cancelled : !call_write(call, text, strlen(text) + 1)))
		return -ECANCELED;
	call->answered = last;
	return 0;
}

int call_reply(struct call *call, json_object *reply, bool continues)
{
	json_object *message = json_object_new_object();

	json_object_object_add(message, "parameters", reply);
	if (continues && !call->more) {
		json_object_put(message);
		call_error(call, VARLINK_EXPECTED_MORE,
			   "the answer takes several replies; call with \"more\": true");
		return -ECANCELED;
	}
	if (continues)
		json_set_bool(message, "continues", true);
	return call_send(call, message, !continues);
}

static json_object *error_new(const char *name, const char *message)
{
	json_object *error = json_object_new_object();

	json_set_string(error, "error", name);
	json_set_string(json_section(error, "parameters"), "message", message);
	return error;
}

void call_error_about(struct call *call, const char *name, const char *key, const char *value,
		      const char *message)
{
	json_object *error = error_new(name, message);

	if (key)
		json_set_string(json_section(error, "parameters"), key, value);
	call_send(call, error, true);
}

void call_error(struct call *call, const char *name, const char *format, ...)
{
	va_list arguments;
	char message[700];

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	call_error_about(call, name, NULL, NULL, message);
}

bool call_check(struct call *call, const struct wire_reader *reader)
{
	if (*reader->invalid)
		call_error_about(call, VARLINK_INVALID_PARAMETER, "parameter", reader->invalid,
				 reader->reason);
	return !*reader->invalid;
}

int call_sleep(struct call *call, int64_t span_ns)
{
	struct pollfd watched = { .fd = call->fd, .events = POLLRDHUP };
	int64_t end_ns = clock_ns(CLOCK_MONOTONIC) + span_ns;
	struct timespec left;

	do
		left = timespec_from_ns(MAX(span_ns, 0));
	while (ppoll(&watched, 1, &left, NULL) < 0 &&
	       (span_ns = end_ns - clock_ns(CLOCK_MONOTONIC)) > 0);
	if (watched.revents & (POLLHUP | POLLERR))
		call->cancelled = true;
	if (call->cancelled)
		return -ECANCELED;
	return watched.revents ? -ESHUTDOWN : 0;
}

void socket_refuse(int fd, const char *name, const char *message)
{
	AUTO_FREE char *text = message_format(error_new(name, message));

	send(fd, text, strlen(text) + 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}
