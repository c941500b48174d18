/* How dates and times are read. */
#include "support.h"

#include "cell/timestamp.h"

#include <stdio.h>
#include <time.h>

#define MILLION INT64_C(1000000)
#define MIDNIGHT INT64_C(1896048000) /* 2030-01-31, in seconds. */
#define EVENING (MIDNIGHT + INT64_C(22) * 3600 + INT64_C(5) * 60)
#define REFUSED INT64_MIN

static void the_calendar_agrees_with_the_c_library(void **state)
{
    dice draws = {.seed = 1};
    for (size_t i = 0; i < 20000; i++) {
        const time_t seconds = (time_t)roll_below(&draws, 300000000000) - 62000000000;
        struct tm parts;
        gmtime_r(&seconds, &parts);
        char text[80];
        snprintf(text, sizeof text, "%04d-%02d-%02d %02d:%02d:%02d", parts.tm_year + 1900,
                 parts.tm_mon + 1, parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec);
        int64_t time;
        EXPECT(timestamp_read(span_of(text), &time) && time == seconds * MILLION &&
                   timestamp_hour(time) == parts.tm_hour &&
                   timestamp_weekday(time) == (parts.tm_wday + 6) % 7,
               "%s", text);
    }
}

static void each_format_takes_its_spellings_and_no_others(void **state)
{
    static const struct {
        time_format format;
        const char *text;
        int64_t seconds;
    } cases[] = {
        {TIME_ISO, "2030-01-31", MIDNIGHT},
        {TIME_ISO, "2030.01.31", MIDNIGHT},
        {TIME_ISO, "2030-01-31T23:05:00+01:00", EVENING},
        {TIME_ISO, "2030-01-31 23:05:00+01", EVENING},
        {TIME_ISO, "2030-01-31 22:05:00 +0000 UTC", EVENING},
        {TIME_ISO, "2030-01-31 17:05:00 -0500 EST", EVENING},
        {TIME_ISO, "2030-01-31 14:05:00 PST", EVENING},
        {TIME_ISO, "2030-01-31T23:05+01:00[Europe/Paris]", EVENING},
        {TIME_ISO, "Thu Jan 31 2030 23:05:00 GMT+0100 (Central European Standard Time)", EVENING},
        {TIME_ISO, "Thu Jan 31 23:05:00 CET 2030", EVENING},
        {TIME_ISO, "2030-01-31 22:05:00 Europe/Paris", REFUSED},
        {TIME_ISO, "2030-01-31 22:05:00 IST", REFUSED},
        {TIME_ISO, "2030-01-31, 22:05", EVENING},
        {TIME_ISO, "2030-01-31T22", EVENING - 300},
        {TIME_ISO, "2030-01-31 25", REFUSED},
        {TIME_ISO, "20300131 22:05:00", EVENING},
        {TIME_ISO, "20300131T220500Z", EVENING},
        {TIME_ISO, "31.01.2030 22:05", EVENING},
        {TIME_ISO, "31.01.30 22:05", EVENING},
        {TIME_ISO, "31-Jan-30", MIDNIGHT},
        {TIME_ISO, "January 31, 2030, 10:05 PM", EVENING},
        {TIME_ISO, "Thu, 31 Jan 2030 22:05:00 GMT", EVENING},
        {TIME_ISO, "Thu Jan 31 23:05:00 +0100 2030", EVENING},
        {TIME_ISO, "Thu Jan 31 22:05:00 2030", EVENING},
        {TIME_ISO, "31/Jan/2030:22:05:00 +0000", EVENING},
        {TIME_ISO, "2030-02-29", REFUSED},
        {TIME_ISO, "2030-01-31 24:00", REFUSED},
        {TIME_ISO, "2030-01", REFUSED},
        {TIME_ISO, "2030.1.2", REFUSED},
        {TIME_ISO, "1.2.10", REFUSED},
        {TIME_ISO, "1dec2345", REFUSED},
        {TIME_ISO, "31/01/2030", REFUSED},
        {TIME_ISO, "1896048000", REFUSED},
        {TIME_DAY_FIRST, "31/01/2030 22:05", EVENING},
        {TIME_DAY_FIRST, "31/1/30", MIDNIGHT},
        {TIME_DAY_FIRST, "2030-01-31", MIDNIGHT},
        {TIME_DAY_FIRST, "1/31/2030", REFUSED},
        {TIME_MONTH_FIRST, "1/31/2030 10:05:00 PM", EVENING},
        {TIME_MONTH_FIRST, "1/31/30 12:00 am", MIDNIGHT},
        {TIME_MONTH_FIRST, "1/31/2030 13:00 PM", REFUSED},
        {TIME_DIGITS, "20300131", MIDNIGHT},
        {TIME_DIGITS, "203001312205", EVENING},
        {TIME_DIGITS, "20300231", REFUSED},
        {TIME_ORDINAL, "-7", -7},
        {TIME_ORDINAL, "1e300", REFUSED},
        {TIME_CLOCK, "22:05:00", EVENING - MIDNIGHT},
        {TIME_CLOCK, "3:1", REFUSED},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int64_t time;
        const bool is_read = timestamp_read_as(span_of(cases[i].text),
                                               (time_rules){.format = cases[i].format}, &time);
        EXPECT((is_read ? time / MILLION : REFUSED) == cases[i].seconds, "%s", cases[i].text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_calendar_agrees_with_the_c_library),
        cmocka_unit_test(each_format_takes_its_spellings_and_no_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
