#include "support.h"

#include "cell/timestamp.h"

#include <inttypes.h>

#define SECOND INT64_C(1000000)
#define NOON (INT64_C(1896091200) * SECOND) /* Of 31 January 2030. */

static void every_spelling_of_a_time_gives_its_microseconds(void **state)
{
    static const struct {
        const char *text;
        int64_t wanted;
    } cases[] = {
        {"0", 0},
        {"86400", 86400 * SECOND},
        {"20309999", 20309999 * SECOND},
        {"1896091200", NOON},
        {"1896091200.25", NOON + 250000},
        {"1896091200,25", NOON + 250000},
        {"1896091200123", NOON + 123000},
        {"1896091200123.5", NOON + 123500},
        {"1896091200123456", NOON + 123456},
        {"1896091200123456789", NOON + 123456},
        {"2030-01-31", NOON - 12 * 3600 * SECOND},
        {"2030-01-31T12:00", NOON},
        {"2030/01/31 12:00", NOON},
        {"2030-01-31 12:00:00", NOON},
        {"2030-01-31 13:00:00 CET", NOON},
        {"2030-01-31 1:00 PM", NOON + 3600 * SECOND},
        {"2030-01-31T12:00:00Z", NOON},
        {"2030-01-31 12:00:00 UTC", NOON},
        {"2030-01-31T12:00:00.123456789Z", NOON + 123456},
        {"2030-01-31T17:30:00+05:30", NOON},
        {"2030-01-31 04:00:00 -0800", NOON},
        {"2030-02-01T01:00:00+13", NOON},
        {"2030-01-31T23:59:60Z", NOON + (12 * 3600 - 1) * SECOND},
        {"2000-02-29", 951782400 * SECOND},
        {"1969-12-31T23:59:59.5Z", -500000},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int64_t got = 0;
        EXPECT(timestamp_read(span_of(cases[i].text), &got) && got == cases[i].wanted,
               "%s gave %" PRId64, cases[i].text, got);
    }
}

static void what_is_not_clearly_a_time_is_refused(void **state)
{
    static const char *const cases[] = {
        "",
        "soon",
        "-5",
        "1.9e9",
        "1,896,091,200",
        "18960912001234567890",
        "01/02/2030",
        "31.01.2030",
        "2030-02-29",
        "2030-13-01",
        "2030-01",
        "2030-01-31T",
        "2030-01-31T24:00",
        "2030-01-31T12:30.5",
        "2030-01-31 13:00 PM",
        "2030-01-31 12:00:00 CST",
        "20300131",
        "203001311200",
        "20300131120000",
        ("2030-01-31T12:00:00.000000000000000000000000000000000000000000000000"
         "00000000000000000000000000000000000000000000000000000000000000000000Z"),
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int64_t got;
        EXPECT(!timestamp_read(span_of(cases[i]), &got), "\"%s\" was read", cases[i]);
    }
}

static void nothing_after_the_cell_is_read(void **state)
{
    int64_t got = 0;
    assert_true(timestamp_read((span){"12345", 2}, &got));
    assert_int_equal(got, 12 * SECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_a_time_gives_its_microseconds),
        cmocka_unit_test(what_is_not_clearly_a_time_is_refused),
        cmocka_unit_test(nothing_after_the_cell_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
