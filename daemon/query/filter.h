/* The selectors that are about tasks. */
#pragma once

#include "common/request.h"
#include "daemon/store/dictionary.h"

/* The first value of a numeric selector that is no number, or NULL. */
const char *filter_bad_number(const struct selection *selection);

bool filter_task(const struct selection *selection, const struct dictionary *dictionary,
		 const struct stored_task *task);
