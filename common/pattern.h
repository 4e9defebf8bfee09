/* A check of POSIX extended regular expressions, for before regcomp() sees them. */
#pragma once

/* NULL, or why the pattern could take too much time or memory. It may still be invalid. */
const char *pattern_problem(const char *pattern);
