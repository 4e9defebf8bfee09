#include "common/profile.h"

#include <string.h>

#include "common/interner.h"

struct profile *profile_new(void)
{
	struct profile *profile = NEW(struct profile);

	profile->strings = interner_new();
	return profile;
}

void profile_free(struct profile *profile)
{
	if (!profile)
		return;
	free(profile->binaries.items);
	free(profile->frames.items);
	free(profile->nodes.items);
	free(profile->tasks.items);
	free(profile->samples.items);
	interner_free(profile->strings);
	free(profile);
}

/* The length of the character there; 0 at the end and for what is not well-formed UTF-8. */
static size_t character_bytes(const unsigned char *text)
{
	static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };

	if (*text < 0x80)
		return *text != '\0';
	if (*text < 0xc0 || *text > 0xf4)
		return 0;
	size_t bytes = *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
	uint32_t code = *text & (0x7f >> bytes);

	for (size_t i = 1; i < bytes; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}
	if (code < least[bytes] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
		return 0;
	return bytes;
}

size_t utf8_valid_bytes(const char *text)
{
	size_t valid = 0, bytes;

	while ((bytes = character_bytes((const unsigned char *)text + valid)))
		valid += bytes;
	return valid;
}

char *utf8_mend(const char *text)
{
	char *mended = xmalloc(3 * strlen(text) + 1), *end = mended;

	for (;; text++) {
		size_t valid = utf8_valid_bytes(text);

		end = mempcpy(end, text, valid);
		text += valid;
		if (!*text)
			break;
		end = stpcpy(end, "\xef\xbf\xbd");
	}
	*end = '\0';
	return mended;
}

const char *profile_string(struct profile *profile, const char *text)
{
	if (!text)
		text = "";
	AUTO_FREE char *mended = text[utf8_valid_bytes(text)] ? utf8_mend(text) : NULL;

	return interner_string(profile->strings, mended ? mended : text);
}
