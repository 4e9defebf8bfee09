/* Shorthand for building json-c objects. */
#pragma once

#include <json-c/json.h>

#include "common/util.h"

DEFINE_CLEANUP(json_object *, json_object_put)

static inline void json_set_int(json_object *object, const char *key, int64_t value)
{
	json_object_object_add(object, key, json_object_new_int64(value));
}

static inline void json_set_double(json_object *object, const char *key, double value)
{
	json_object_object_add(object, key, json_object_new_double(value));
}

static inline void json_set_bool(json_object *object, const char *key, bool value)
{
	json_object_object_add(object, key, json_object_new_boolean(value));
}

/* NULL becomes null. */
static inline void json_set_string(json_object *object, const char *key, const char *value)
{
	json_object_object_add(object, key, value ? json_object_new_string(value) : NULL);
}

/* The object under that key, added if it is missing. */
static inline json_object *json_section(json_object *object, const char *key)
{
	json_object *section = json_object_object_get(object, key);

	if (!section) {
		section = json_object_new_object();
		json_object_object_add(object, key, section);
	}
	return section;
}
