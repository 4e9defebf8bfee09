#include <errno.h>

#include "common/quantity.h"
#include "common/util.h"
#include "tests/unit/unit.h"

struct example {
	const char *text;
	int64_t value; /* or a negative errno */
};

static void check(int (*parse)(const char *, int64_t *), const struct example *example)
{
	for (; example->text; example++) {
		int64_t value = 0;
		int error = parse(example->text, &value);

		if ((error ?: value) != example->value)
			fail_msg("'%s' gave %lld", example->text, (long long)(error ?: value));
	}
}

static void spans_parse(void **state)
{
	static const struct example examples[] = {
		{ "14d", 14 * 86400 * NS_PER_S },
		{ "5min", 300 * NS_PER_S },
		{ "5M", 300 * NS_PER_S },
		{ " 5 Minutes\r\n", 300 * NS_PER_S },
		{ "1h30m", 5400 * NS_PER_S },
		{ "1 hour 30 min", 5400 * NS_PER_S },
		{ "1.5s", 1500 * NS_PER_MS },
		{ ".1s", 100 * NS_PER_MS },
		{ "0.999999999999999999999999s", NS_PER_S - 1 },
		{ "250\u00b5s", 250 * NS_PER_US },
		{ "0", 0 },
		{ "9223372036854775807ns", INT64_MAX },
		{ "9223372036854775808ns", -ERANGE },
		{ "300y", -ERANGE },
		{ "200y 200y", -ERANGE },
		{ "", -EINVAL },
		{ "5", -EINVAL },
		{ "1h30", -EINVAL },
		{ "-5m", -EINVAL },
		{ "m", -EINVAL },
		{ ".s", -EINVAL },
		{ "1.2.3s", -EINVAL },
		{ "1,5h", -EINVAL },
		{ "1e3s", -EINVAL },
		{ "5 minutes ago", -EINVAL },
		{ NULL },
	};

	check(span_parse, examples);
}

static void sizes_parse(void **state)
{
	static const struct example examples[] = {
		{ "1G", GIB },	      { "512MiB", 512 * MIB },	{ "1.5 gb", 1536 * MIB },
		{ "4096", 4096 },     { "64Ki", 64 * KIB },	{ "9000000T", -ERANGE },
		{ "", -EINVAL },      { "-1G", -EINVAL },	{ "1G1M", -EINVAL },
		{ "1 000", -EINVAL }, { "1 gigabit", -EINVAL }, { NULL },
	};

	check(size_parse, examples);
}

static void formats(void **state)
{
	assert_string_equal(span_format(0).text, "0s");
	assert_string_equal(span_format(5400 * NS_PER_S).text, "1h 30m");
	assert_string_equal(span_format(300 * NS_PER_S + 1).text, "5m");
	assert_string_equal(span_format(-1500 * NS_PER_MS).text, "-1.5s");
	assert_string_equal(span_format(20 * NS_PER_MS).text, "20ms");
	assert_string_equal(span_format(INT64_MIN).text, "-106751d 23h");
	assert_string_equal(size_format(0).text, "0 B");
	assert_string_equal(size_format(1023).text, "1023 B");
	assert_string_equal(size_format(MIB - 1).text, "1 MiB");
	assert_string_equal(size_format(1536 * KIB).text, "1.5 MiB");
	assert_string_equal(size_format(INT64_MIN).text, "-8 EiB");
}

static void what_is_shown_parses_back(void **state)
{
	for (int64_t value = 1, back; value < 1000 * GIB * 1000; value += value / 7 + 1) {
		assert_int_equal(span_parse(span_format(value).text, &back), 0);
		assert_in_range(back, value - value / 10, value);
		assert_int_equal(size_parse(size_format(value).text, &back), 0);
		assert_in_range(back, value - value / 19, value + value / 19);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(spans_parse),
		cmocka_unit_test(sizes_parse),
		cmocka_unit_test(formats),
		cmocka_unit_test(what_is_shown_parses_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
