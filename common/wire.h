/* The JSON forms of requests and replies, which docs/protocol.md describes. */
#pragma once

#include "common/json.h"
#include "common/profile.h"
#include "common/request.h"

#define WIRE_INTERFACE "io.profd"
#define WIRE_DEFAULT_SOCKET "/run/profd/profd.sock"
#define WIRE_GROUP "profd"

/*
 * Reads members of objects. A member that is absent or null gives the fallback. One of the wrong
 * type or out of range does too, and is noted: check `invalid` once after a run of reads.
 */
struct wire_reader {
	char invalid[64];	/* the first bad member's name; "" if all is well */
	char reason[192];	/* and a sentence about it */
	ARRAY(void *) borrowed; /* the selectors' arrays */
};
void wire_reader_deinit(struct wire_reader *reader);
#define wire_reader_cleanup wire_reader_deinit /* for CLEANUP(wire_reader) */

void wire_refuse(struct wire_reader *reader, const char *key, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
int64_t wire_int(struct wire_reader *reader, json_object *object, const char *key, int64_t least,
		 int64_t most, int64_t fallback);
bool wire_bool(struct wire_reader *reader, json_object *object, const char *key);
/* The fallback of these two is NULL. */
const char *wire_string(struct wire_reader *reader, json_object *object, const char *key);
json_object *wire_member(struct wire_reader *reader, json_object *object, const char *key,
			 json_type type);
/* The lists end with NULL. */
int wire_enum(struct wire_reader *reader, json_object *object, const char *key,
	      const char *const *names, int fallback);
void wire_known_keys(struct wire_reader *reader, json_object *object, const char *const *keys);

/* What is read borrows from the object and from the reader. */
json_object *selection_to_json(const struct selection *selection);
void selection_from_json(struct wire_reader *reader, json_object *object,
			 struct selection *selection);
json_object *profile_request_to_json(const struct profile_request *request);
void profile_request_from_json(struct wire_reader *reader, json_object *object,
			       struct profile_request *request);
json_object *timeline_request_to_json(const struct timeline_request *request);
void timeline_request_from_json(struct wire_reader *reader, json_object *object,
				struct timeline_request *request);

/* The `coverage` of a reply. Reading returns 0 or -EBADMSG. */
json_object *coverage_to_json(const struct coverage *coverage);
int coverage_from_json(json_object *object, struct coverage *coverage);
