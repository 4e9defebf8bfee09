/* Inference from ARM instructions. The first byte picks the kind of site, the second its place. */
#include "daemon/unwind/step.h"
#include "tests/unit/flat_code.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size < 3)
		return 0;
	const struct arch *arch = data[0] & 1 ? &arch_arm64 : &arch_arm;
	struct flat_code flat = flat_code(data + 2, size - 2, data[0] & 128 ? 0 : 0x1000);
	struct site site = { flat.address + 2 * data[1] % flat.count / 2 * 2, data[0] & 2,
			     data[0] & 4, (data[0] & 9) == 8,
			     data[0] & 64 ? flat.address + 4 + data[2] % 2 : 0 };
	struct rule_span body = { arch->frame_rule, flat.address, flat.address + flat.count };
	struct registers registers = { .known = UINT32_MAX };

	flat.code.entry = data[0] & 16 ? flat.address + site.is_thumb : 0;
	arch->follows_call(arch, &flat.code, site.pc | site.is_thumb);
	if (arch->sets_fp)
		arch->sets_fp(&flat.code, body.start, body.end);
	struct rule rule = arch->refine(arch, &flat.code, site, data[0] & 32 ? &body : NULL);
	if (rule.kind == RULE_OFFSETS)
		rule_apply(arch, &rule, &(struct stack_copy){ data, 0, size }, &registers,
			   &flat.code.effort);
	if (flat.code.effort > 500000)
		abort();
	return 0;
}
