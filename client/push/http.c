#include "client/push/http.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "common/log.h"

#define MAX_REPLY_BYTES (64 * KIB)
#define MAX_SECRET_FILE_BYTES (64 * KIB)
#define MAX_RETRY_AFTER_S 3600
#define BLANKS " \t\r\n"

struct http {
	const struct settings *settings;
	bool (*abandon)(void);
	CURL *curl;
	struct curl_slist *headers;
	ARRAY(char *) secrets;
	char error[CURL_ERROR_SIZE];
	size_t reply_bytes;
	char reply[MAX_REPLY_BYTES + 1];
};

__attribute__((format(printf, 2, 3))) static struct outcome outcome_make(enum verdict verdict,
									 const char *format, ...)
{
	struct outcome outcome = { verdict };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(outcome.text, sizeof(outcome.text), format, arguments);
	va_end(arguments);
	return outcome;
}

static char *trim(char *text)
{
	text += strspn(text, BLANKS);
	for (size_t length = strlen(text); length && strchr(BLANKS, text[length - 1]);)
		text[--length] = '\0';
	return text;
}

static void header_add(struct http *http, const char *line)
{
	http->headers = curl_slist_append(http->headers, line);
}

static const char *token_use(struct http *http, char *text)
{
	if (!strncasecmp(text, "Bearer ", 7))
		text = trim(text + 7);
	AUTO_FREE char *header = xasprintf("Authorization: Bearer %s", text);

	if (!header_is_valid(header))
		return "must hold one token on one line";
	header_add(http, header);
	ARRAY_PUSH(http->secrets, xstrdup(text));
	return NULL;
}

static const char *basic_auth_use(struct http *http, char *text)
{
	char *password = strchr(text, ':');

	if (!password || strpbrk(text, "\r\n"))
		return "must hold USER:PASSWORD on one line";
	AUTO_FREE char *encoded = base64_encode((struct body){ (uint8_t *)text, strlen(text) });
	AUTO_FREE char *header = xasprintf("Authorization: Basic %s", encoded);

	header_add(http, header);
	ARRAY_PUSH(http->secrets, TAKE(encoded));
	ARRAY_PUSH(http->secrets, xstrdup(password + 1));
	return NULL;
}

static const char *headers_use(struct http *http, char *text)
{
	for (char *line; (line = strsep(&text, "\n"));) {
		line = trim(line);
		if (!*line || *line == '#')
			continue;
		if (!header_is_valid(line))
			return "must hold lines of NAME: VALUE";
		header_add(http, line);
		char *value = trim(strchr(line, ':') + 1), *last_word = strrchr(value, ' ');

		ARRAY_PUSH(http->secrets, xstrdup(last_word ? last_word + 1 : value));
	}
	return NULL;
}

static void headers_clear(struct http *http)
{
	curl_slist_free_all(TAKE(http->headers));
	while (http->secrets.count)
		free(http->secrets.items[--http->secrets.count]);
}

/* The files are read for each request, so a new token needs no restart. */
static struct outcome headers_load(struct http *http)
{
	const struct settings *settings = http->settings;
	const struct {
		const char *path;
		const char *(*use)(struct http *http, char *text);
	} files[] = {
		{ settings->token_file, token_use },
		{ settings->basic_auth_file, basic_auth_use },
		{ settings->header_file, headers_use },
	};
	AUTO_FREE char *type = xasprintf("Content-Type: %s", settings->target->content_type);

	headers_clear(http);
	header_add(http, type);
	header_add(http, "Expect:");
	if (settings->target->gzip)
		header_add(http, "Content-Encoding: gzip");
	for (size_t i = 0; i < settings->headers.count; i++)
		header_add(http, settings->headers.values[i]);
	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		const char *path = files[i].path;

		if (!path)
			continue;
		AUTO_FREE char *whole = read_file(path, MAX_SECRET_FILE_BYTES, NULL);

		if (!whole)
			return outcome_make(VERDICT_LATER, "cannot read %s: %s", path,
					    strerror(errno));
		char *text = trim(whole + (strncmp(whole, "\xef\xbb\xbf", 3) ? 0 : 3));
		const char *problem = *text ? files[i].use(http, text) : "is empty";

		if (problem)
			return outcome_make(VERDICT_LATER, "%s %s", path, problem);
	}
	return (struct outcome){ VERDICT_TAKEN };
}

/* Taking less than was offered ends the transfer. */
static size_t on_data(char *data, size_t size, size_t count, void *context)
{
	struct http *http = context;
	size_t bytes = MIN(size * count, MAX_REPLY_BYTES - http->reply_bytes);

	memcpy(http->reply + http->reply_bytes, data, bytes);
	http->reply_bytes += bytes;
	return bytes;
}

static int on_progress(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
	return ((struct http *)context)->abandon();
}

static bool files_check(struct http *http)
{
	const struct settings *settings = http->settings;
	const char *paths[] = { settings->ca_file, settings->cert_file, settings->key_file };
	struct outcome outcome = headers_load(http);

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
		if (paths[i] && access(paths[i], R_OK))
			outcome = outcome_make(VERDICT_LATER, "cannot read %s: %s", paths[i],
					       strerror(errno));
	if (*outcome.text)
		log_error("%s", outcome.text);
	else if (http->secrets.count && settings->exposed)
		log_warning("credentials will go to %s unencrypted; use https",
			    settings->shown_url);
	return !*outcome.text;
}

struct http *http_new(const struct settings *settings, bool (*abandon)(void))
{
	struct http *http = NEW(struct http);
	CURL *curl = http->curl = curl_easy_init();

	http->settings = settings;
	http->abandon = abandon;
	if (!curl)
		log_error("cannot start libcurl");
	if (!curl || !files_check(http)) {
		http_free(http);
		return NULL;
	}
	curl_easy_setopt(curl, CURLOPT_URL, settings->url);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "profctl/" PROFD_VERSION);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
			 (long)CLAMP(settings->timeout_ns / NS_PER_MS, 1, INT32_MAX));
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->error);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, http);
	curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
	curl_easy_setopt(curl, CURLOPT_XFERINFODATA, http);
	curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
	curl_easy_setopt(curl, CURLOPT_SSLCERT, settings->cert_file);
	curl_easy_setopt(curl, CURLOPT_SSLKEY, settings->key_file);
	if (settings->ca_file) {
		curl_easy_setopt(curl, CURLOPT_CAINFO, settings->ca_file);
		curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
	}
	return http;
}

void http_free(struct http *http)
{
	if (!http)
		return;
	curl_easy_cleanup(http->curl);
	headers_clear(http);
	free(http->secrets.items);
	free(http);
}

/* Some servers repeat the credentials in their errors. */
static char *redact(const struct http *http, char *text)
{
	ARRAY_FOREACH (secret, http->secrets)
		for (char *found = text; **secret && (found = strstr(found, *secret));)
			found = (char *)memset(found, '*', strlen(*secret)) + strlen(*secret);
	return trim(text);
}

static bool reply_is_page(struct http *http)
{
	const char *type = NULL;

	curl_easy_getinfo(http->curl, CURLINFO_CONTENT_TYPE, &type);
	return type && !strncasecmp(type, "text/html", 9);
}

static struct outcome success_judge(struct http *http, struct body reply)
{
	const struct target *target = http->settings->target;
	bool rejected = false;

	/* A login page, or a server that answers every unknown path with its user interface. */
	if (reply_is_page(http))
		return outcome_make(VERDICT_LATER, "the answer is a web page, not the API's; "
						   "check --url and --to");
	AUTO_FREE char *text = target->objection ? target->objection(reply, &rejected) : NULL;

	return outcome_make(rejected ? VERDICT_REJECTED : VERDICT_TAKEN, "%.400s",
			    text ? redact(http, text) : "");
}

static struct outcome failure_judge(struct http *http, long status, struct body reply)
{
	AUTO_FREE char *decoded = http->settings->target->error_text(reply);
	const char *text = reply_is_page(http) ? "" : redact(http, decoded ? decoded : http->reply);
	enum verdict verdict = VERDICT_LATER;
	const char *advice = "";
	curl_off_t retry_after_s = 0;

	if (status == 401 || status == 403)
		advice = "; the credentials were refused: check --token-file, --basic-auth-file "
			 "and the tenant's header";
	else if (status == 407)
		advice = "; the proxy refused the credentials: check https_proxy and http_proxy";
	else if (status == 413)
		verdict = VERDICT_TOO_LARGE;
	else if (status == 400 && strcasestr(text, "HTTP request to an HTTPS server"))
		advice = "; start --url with https://";
	else if ((status == 400 || status == 409 || status == 422) && !reply_is_page(http))
		verdict = VERDICT_REJECTED;
	else if (status < 400)
		advice = "; redirects are not followed: give the final address as --url";
	else if ((status < 500 && status != 408 && status != 429) || status == 501)
		advice = "; check --url and --to, and that the receiver has profiles enabled";

	struct outcome outcome = outcome_make(verdict, "HTTP %ld%s%.400s%s", status,
					      *text ? ": " : "", text, advice);

	curl_easy_getinfo(http->curl, CURLINFO_RETRY_AFTER, &retry_after_s);
	outcome.retry_after_s = CLAMP(retry_after_s, 0, MAX_RETRY_AFTER_S);
	return outcome;
}

struct outcome http_post(struct http *http, struct body body)
{
	struct outcome outcome = headers_load(http);
	long status = 0;

	if (*outcome.text)
		return outcome;
	http->reply_bytes = 0;
	curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, http->headers);
	curl_easy_setopt(http->curl, CURLOPT_POSTFIELDS, body.data);
	curl_easy_setopt(http->curl, CURLOPT_POSTFIELDSIZE, (long)body.bytes);
	CURLcode code = curl_easy_perform(http->curl);
	struct body reply = { (uint8_t *)http->reply, http->reply_bytes };

	http->reply[reply.bytes] = '\0';
	/* The status is the receiver's word, even if the rest was too slow or too long. */
	curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &status);
	if (status >= 300)
		return failure_judge(http, status, reply);
	if (status >= 200)
		return success_judge(http, reply);
	return outcome_make(VERDICT_LATER, "%s%s",
			    *http->error ? trim(http->error) : curl_easy_strerror(code),
			    code == CURLE_PEER_FAILED_VERIFICATION
				    ? "; if a private authority signed it, name that with --ca-file"
				    : "");
}
