/*
 * regcomp() writes counted repeats out in full, takes exponential time on runs of anchors and
 * things that may match nothing, and cannot be interrupted. So both are counted beforehand.
 */
#include "common/pattern.h"

#include <string.h>

#include "common/util.h"

#define MAX_DEPTH 16
#define MAX_ATOMS 2000
#define MAX_CHOICES 32 /* in each outermost alternative */
#define ANCHOR_CHOICES 3
#define TOO_COMPLEX "is too complex; use fewer repeats, anchors and nested groups"

struct cost {
	int64_t atoms, choices;
};

/* A group so far, and its last item, to which a repeat would apply. */
struct level {
	struct cost before, last;
};

static void level_add(struct level *level, struct cost item)
{
	level->before.atoms += level->last.atoms;
	level->before.choices += level->last.choices;
	level->last = item;
}

/* These take the first character of a thing, and return its last. */
static const char *bracket_skip(const char *text)
{
	text += 1 + (text[1] == '^');
	for (text += *text == ']'; *text && *text != ']'; text++) {
		if (*text == '[' && text[1] && strchr(":.=", text[1]))
			text = (strstr(text + 2, (char[]){ text[1], ']', 0 }) ?: text - 1) + 1;
	}
	return *text ? text : text - 1;
}

static const char *repeat_apply(const char *text, struct cost *cost)
{
	int64_t copies = *text == '+' ? 2 : 1;

	if (*text == '{') {
		char *end;
		uint64_t least = strtoull(text + 1, &end, 10);
		uint64_t most = *end == ',' ? strtoull(end + 1, &end, 10) ?: least + 1 : least;

		copies = CLAMP(MAX(least, most), 1, MAX_ATOMS + 1);
		text = *end == '}' ? end : text;
	}
	cost->atoms *= copies;
	/* A loop around choices multiplies them. */
	cost->choices = cost->choices * (*text == '?' ? 1 : MAX(copies, 2)) + 1;
	return text;
}

const char *pattern_problem(const char *pattern)
{
	struct level levels[MAX_DEPTH] = { 0 }, *level = levels;

	for (const char *text = pattern; *text; text++) {
		if (*text == '(') {
			if (++level == levels + MAX_DEPTH)
				return TOO_COMPLEX;
			*level = (struct level){ .before.atoms = 1 };
		} else if (*text == '|' || (*text == ')' && level > levels)) {
			level->before.choices += !level->last.atoms;
			level_add(level, (struct cost){ 0 });
			if (*text == ')') {
				level--;
				level_add(level, level[1].before);
			} else if (level == levels) {
				level->before.choices = 0;
			}
		} else if (strchr("*+?{", *text)) {
			text = repeat_apply(text, &level->last);
		} else if (*text == '\\' && text[1]) {
			if (*++text >= '1' && *text <= '9')
				return "takes no back-references";
			level_add(level,
				  (struct cost){ 1, strchr("bB<>`'", *text) ? ANCHOR_CHOICES : 0 });
		} else {
			level_add(level,
				  (struct cost){ 1, strchr("^$", *text) ? ANCHOR_CHOICES : 0 });
			if (*text == '[')
				text = bracket_skip(text);
		}
		if (level->before.atoms + level->last.atoms > MAX_ATOMS ||
		    level->before.choices + level->last.choices > MAX_CHOICES)
			return TOO_COMPLEX;
	}
	return NULL;
}
