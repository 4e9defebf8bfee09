/* Reduces the opcodes of the ARM exception-handling ABI to a rule. */
#pragma once

#include "daemon/binary/exidx.h"
#include "daemon/unwind/rule.h"

/* It holds where the function makes calls, and need not elsewhere. RULE_NONE if there is none. */
struct rule arm_exidx_rule(const struct exidx_entry *entry);
