/* Spans of time and sizes as people type them. Parsers return 0, -EINVAL or -ERANGE. */
#pragma once

#include <stdint.h>

/* 14d, 5min, 1h30m, "5 minutes", 1.5s; in any letter case. */
int span_parse(const char *text, int64_t *span_ns);

/* 1G, 512MiB, "1.5 gb", 4096; units are powers of 1024. */
int size_parse(const char *text, int64_t *bytes);

/* For people: "1h 30m", "1.5 MiB". Returned by value, for use inside a printf call. */
struct quantity_text {
	char text[32];
};
struct quantity_text span_format(int64_t span_ns);
struct quantity_text size_format(int64_t bytes);
