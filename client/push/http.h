/* Posts to the receiver, and says what is to be done about its answer. */
#pragma once

#include "client/push/settings.h"

enum verdict {
	VERDICT_TAKEN,
	VERDICT_REJECTED,  /* this request will never be taken, or a part of it was not */
	VERDICT_TOO_LARGE, /* a smaller one may be */
	VERDICT_LATER,	   /* an outage, overload, or something that an operator must mend */
};

struct outcome {
	enum verdict verdict;
	int64_t retry_after_s;
	char text[768]; /* for the log, without secrets; "" if there is nothing to say */
};

struct http;

/* `abandon` is asked now and then during a request. Logs why when it returns NULL. */
struct http *http_new(const struct settings *settings, bool (*abandon)(void));
void http_free(struct http *http);

struct outcome http_post(struct http *http, struct body body);
