#include "cell/timestamp.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define DIGITS "0123456789"
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define MILLION INT64_C(1000000)
#define LONGEST_TEXT 96
#define MOST_ORDINAL 9e12 /* In millionths it still fits in 64 bits. */

/* A time that is being read. */
typedef struct {
    struct tm parts;
    int64_t fraction; /* Of a second, in millionths. */
} calendar_time;

/* Takes a fraction, if `*text` begins one, as a count of millionths. */
static int64_t take_fraction(const char **text)
{
    if ((**text != '.' && **text != ',') || strspn(*text + 1, DIGITS) == 0) {
        return 0;
    }
    const size_t count = strspn(++*text, DIGITS);
    int64_t millionths = 0;
    for (size_t i = 0; i < 6; i++) {
        millionths = millionths * 10 + (i < count ? (*text)[i] - '0' : 0);
    }
    *text += count;
    return millionths;
}

/* 20300131, 203001311200 or 20300131120000, which as a count would be a very different time. */
static bool may_be_date(uint64_t count, size_t digits)
{
    const uint64_t date = count / (digits == 14 ? 1000000 : digits == 12 ? 10000 : 1);
    const uint64_t month = date / 100 % 100;
    const uint64_t day = date % 100;
    return date >= 19700101 && date <= 20991231 && month >= 1 && month <= 12 && day >= 1 &&
           day <= 31;
}

static bool read_count(const char *text, size_t digits, int64_t *out)
{
    const uint64_t count = strtoull(text, NULL, 10);
    text += digits;
    const int64_t fraction = take_fraction(&text);
    if (digits <= 11) {
        *out = (int64_t)count * MILLION + fraction;
    } else if (digits <= 14) {
        *out = (int64_t)count * 1000 + fraction / 1000;
    } else {
        *out = (int64_t)(digits <= 17 ? count : count / 1000);
    }
    return *text == '\0' && digits <= 19 && !may_be_date(count, digits);
}

/* False if the month has no such day. timegm() would do, but every call takes one global lock. */
static bool count_microseconds(const calendar_time *time, int64_t *out)
{
    static const int days_before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    const struct tm *parts = &time->parts;
    const int month = parts->tm_mon;
    const int64_t year = parts->tm_year + 1900;
    const bool is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    /* The calendar repeats every 400 years, so this shift only keeps the year positive. */
    const int64_t earlier = year + 399;
    const int64_t leap_days = earlier / 4 - earlier / 100 + earlier / 400 - 574;
    const int64_t days = (year - 1970) * 365 + leap_days + days_before[month] +
                         (is_leap && month > 1) + parts->tm_mday - 1;
    /* A leap second must not change the day. */
    const int64_t seconds = ((days * 24 + parts->tm_hour) * 60 + parts->tm_min) * 60 +
                            MIN(parts->tm_sec, 59) - parts->tm_gmtoff;
    *out = seconds * MILLION + time->fraction;
    return parts->tm_mday <= days_before[month + 1] - days_before[month] + (is_leap && month == 1);
}

/* Each function named take_ gives the text that follows what it has read, or NULL if that is not
 * there. Each passes NULL on. */

static const char *take(const char *text, const char *pattern, calendar_time *out)
{
    return text != NULL ? strptime(text, pattern, &out->parts) : NULL;
}

/* Takes 10:00, and then the seconds, their fraction and AM or PM if they are there. */
static const char *take_clock(const char *text, calendar_time *out)
{
    text = take(text, "%H:%M", out);
    if (text != NULL && *text == ':') {
        text = take(text + 1, "%S", out);
        out->fraction = text != NULL ? take_fraction(&text) : 0;
    }
    if (text == NULL) {
        return NULL;
    }
    /* Java and browsers put a narrow no-break space here. */
    const char *half = text + (strncmp(text, "\u202f", 3) == 0 ? 3 : *text == ' ');
    const bool is_after_noon = strncasecmp(half, "pm", 2) == 0;
    if (!is_after_noon && strncasecmp(half, "am", 2) != 0) {
        return text;
    }
    const int hour = out->parts.tm_hour;
    out->parts.tm_hour = hour % 12 + 12 * is_after_noon;
    return hour >= 1 && hour <= 12 ? half + 2 : NULL;
}

/* Takes the abbreviation of a zone: those of RFC 5322, and central Europe's. */
static const char *take_zone_abbreviation(const char *text, calendar_time *out)
{
    static const struct {
        const char *name;
        long hours;
    } zones[] = {{"EST", -5}, {"EDT", -4}, {"CST", -6}, {"CDT", -5}, {"MST", -7},
                 {"MDT", -6}, {"PST", -8}, {"PDT", -7}, {"CET", 1},  {"CEST", 2}};
    for (size_t i = 0; i < COUNT_OF(zones); i++) {
        if (strncmp(text, zones[i].name, strlen(zones[i].name)) == 0) {
            out->parts.tm_gmtoff = zones[i].hours * 3600;
            return text + strlen(zones[i].name);
        }
    }
    return NULL;
}

/* Passes over the name that may follow an offset, and adds nothing to it: Go's EST, or to the end
 * of the text Java's [Europe/Paris] and JavaScript's (Eastern Standard Time). */
static const char *skip_zone_name(const char *text)
{
    const char *name = text + strspn(text, " ");
    const size_t size = *name == '[' || *name == '(' ? strlen(name) : strspn(name, CAPITALS);
    return size >= 3 ? name + size : text;
}

/* Takes a zone's abbreviation, or an offset that UTC or GMT may precede. It gives `text` if there
 * is no zone. */
static const char *take_zone(const char *text, calendar_time *out)
{
    if (text == NULL) {
        return NULL;
    }
    const char *next = text + strspn(text, " ");
    const char *after_abbreviation = take_zone_abbreviation(next, out);
    if (after_abbreviation != NULL) {
        return after_abbreviation;
    }
    if (strncmp(next, "UTC", 3) == 0 || strncmp(next, "GMT", 3) == 0) {
        text = next + 3;
        next = text + strspn(text, " ");
    }
    if (*next != 'Z' && *next != '+' && *next != '-') {
        return text;
    }
    text = take(next, "%z", out);
    return text != NULL ? skip_zone_name(text) : NULL;
}

/* Reads what follows a date: nothing, or one of `marks`, a time of day and perhaps a zone. */
static bool read_after_date(const char *rest, const char *marks, calendar_time *time, int64_t *out)
{
    if (rest != NULL && *rest != '\0' && strchr(marks, *rest) != NULL) {
        /* A time that is cut to its hour, as in 2030-01-31T10, has no minutes. */
        const bool is_hour = *rest != ':' && strspn(rest + 1, DIGITS) == 2 && rest[3] == '\0';
        rest = is_hour ? take(rest + 1, "%H", time) : take_zone(take_clock(rest + 1, time), time);
    }
    return rest != NULL && *rest == '\0' && count_microseconds(time, out);
}

/* `text` begins with four digits and a hyphen or a slash. */
static bool read_iso(const char *text, int64_t *out)
{
    calendar_time time = {0};
    const char *rest = take(text, text[4] == '/' ? "%Y/%m/%d" : "%Y-%m-%d", &time);
    return read_after_date(rest, "T ,", &time, out);
}

/* Reads a date by the first of `patterns` that fits, and what follows it. */
static bool read_by_patterns(const char *text, const char *const *patterns, size_t count,
                             int64_t *out)
{
    for (size_t i = 0; i < count; i++) {
        calendar_time time = {0};
        const char *rest = take(text, patterns[i], &time);
        /* %Y would take the 30 of 31/01/30 as a year of antiquity. */
        if (rest != NULL && time.parts.tm_year + 1900 >= 1000 &&
            read_after_date(rest, "T ,:", &time, out)) {
            return true;
        }
    }
    return false;
}

/* Reads Thu Jan 31 10:00:00 2030 without its weekday. A zone may come before the year. */
static bool read_with_year_last(const char *text, int64_t *out)
{
    calendar_time time = {0};
    const char *rest =
        take(take_zone(take_clock(take(text, "%b %d", &time), &time), &time), " %Y", &time);
    return rest != NULL && *rest == '\0' && count_microseconds(&time, out);
}

/* Reads a date that names its month in English, perhaps after the name of its weekday. */
static bool read_named(const char *text, int64_t *out)
{
    static const char *const patterns[] = {"%d %b %Y",  "%d-%b-%Y", "%d/%b/%Y", "%d-%b-%y",
                                           "%b %d, %Y", "%b %d %Y", "%Y-%b-%d"};
    const char *rest = take(text, "%a", &(calendar_time){0});
    text = rest != NULL ? rest + strspn(rest, ", ") : text;
    /* Codes such as 1dec2345 are not dates. */
    return strpbrk(text, " -/:") != NULL &&
           (read_by_patterns(text, patterns, COUNT_OF(patterns), out) ||
            read_with_year_last(text, out));
}

/* Reads 20300131, which the hour, the minute and the second may follow, or 20300131T100000Z,
 * or 20300131 10:00. */
static bool read_digits(const char *text, size_t digits, int64_t *out)
{
    static const char *const patterns[] = {"%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"};
    if (digits < 8 || digits > 14 || digits % 2 != 0) {
        return false;
    }
    calendar_time time = {0};
    const char *rest = take(text, patterns[(digits - 8) / 2], &time);
    if (rest != text + digits) {
        return false;
    }
    if (digits == 8 && *rest == ' ') {
        rest = take_clock(rest + 1, &time);
    } else if (digits == 8 && *rest == 'T' && strspn(rest + 1, DIGITS) == 6) {
        rest = take(rest + 1, "%H%M%S", &time);
    }
    time.fraction += rest != NULL ? take_fraction(&rest) : 0;
    rest = take_zone(rest, &time);
    return rest != NULL && *rest == '\0' && time.parts.tm_year >= 0 && time.parts.tm_year < 200 &&
           count_microseconds(&time, out);
}

/* Reads a date whose meaning does not depend on the column's format. `digits` begin `text`. */
static bool read_unambiguous(const char *text, size_t digits, int64_t *out)
{
    /* The month never comes first between points. Short ones are versions, such as 2030.1.2. */
    static const char *const with_points[] = {"%Y.%m.%d", "%d.%m.%Y"};
    static const char *const with_short_year[] = {"%d.%m.%y"};
    if (digits == 4 && (text[4] == '-' || text[4] == '/') && cell_is_digit(text[5])) {
        return read_iso(text, out);
    }
    if (digits == 8 && (text[8] == 'T' || text[8] == ' ')) {
        return read_digits(text, digits, out);
    }
    if (digits > 0 && text[digits] == '.') {
        return ((digits != 4 || strlen(text) >= 10) &&
                read_by_patterns(text, with_points, COUNT_OF(with_points), out)) ||
               (strchr(text, ':') != NULL && read_by_patterns(text, with_short_year, 1, out));
    }
    return text[digits] != '\0' && read_named(text, out);
}

static bool read_clock_alone(const char *text, int64_t *out)
{
    calendar_time time = {.parts = {.tm_year = 70, .tm_mday = 1}};
    const char *rest = take_zone(take_clock(text, &time), &time);
    /* A score or a ratio, such as 3:1, has no second digit for its minutes. */
    return rest != NULL && *rest == '\0' && cell_is_digit(strchr(text, ':')[2]) &&
           count_microseconds(&time, out);
}

/* Reads a count since 1970 however its number is written, such as 1.9e+09. */
static bool read_any_count(span cell, const char *text, size_t digits, number_style style,
                           int64_t *out)
{
    if (digits > 0 && read_count(text, digits, out)) {
        return true;
    }
    const numeral read = number_read(cell, style);
    if (read.kind != NUMBER_VALID || read.value < 0 || read.value >= 1e19) {
        return false;
    }
    char whole[LONGEST_TEXT];
    return read_count(whole, (size_t)snprintf(whole, sizeof whole, "%.0f", read.value), out);
}

static bool read_ordinal(span cell, number_style style, int64_t *out)
{
    const numeral read = number_read(cell, style);
    const bool fits = read.kind == NUMBER_VALID && fabs(read.value) <= MOST_ORDINAL;
    *out = fits ? llround(read.value * MILLION) : 0;
    return fits;
}

/* False if the text is empty, or too long for a time. */
static bool copy_text(span text, char out[LONGEST_TEXT])
{
    if (text.size == 0 || text.size >= LONGEST_TEXT) {
        return false;
    }
    memcpy(out, text.data, text.size);
    out[text.size] = '\0';
    return true;
}

bool timestamp_read(span text, int64_t *microseconds)
{
    char copy[LONGEST_TEXT];
    if (!copy_text(text, copy)) {
        return false;
    }
    const size_t digits = strspn(copy, DIGITS);
    if (digits == 4 && (copy[4] == '-' || copy[4] == '/')) {
        /* CST is also China's zone, and here the instant must be certain. */
        return strstr(copy, "CST") == NULL && read_iso(copy, microseconds);
    }
    return digits > 0 && read_count(copy, digits, microseconds);
}

bool timestamp_read_as(span text, time_rules rules, int64_t *microseconds)
{
    static const char *const day_first[] = {"%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y"};
    static const char *const month_first[] = {"%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y"};
    char copy[LONGEST_TEXT];
    if (!copy_text(text, copy)) {
        return false;
    }
    if (rules.format == TIME_ORDINAL) {
        return read_ordinal(text, rules.style, microseconds);
    }
    if (rules.format == TIME_CLOCK) {
        return read_clock_alone(copy, microseconds);
    }
    const size_t digits = strspn(copy, DIGITS);
    if ((rules.format == TIME_DAY_FIRST &&
         read_by_patterns(copy, day_first, COUNT_OF(day_first), microseconds)) ||
        (rules.format == TIME_MONTH_FIRST &&
         read_by_patterns(copy, month_first, COUNT_OF(month_first), microseconds)) ||
        read_unambiguous(copy, digits, microseconds)) {
        return true;
    }
    /* Among dates without hyphens, one that is wrong must not pass for a count. */
    return rules.format == TIME_DIGITS
               ? read_digits(copy, digits, microseconds)
               : rules.takes_counts &&
                     read_any_count(text, copy, digits, rules.style, microseconds);
}

bool timestamp_is_missing(cell_rules rules, span text)
{
    static const char *const words[] = {"nat", "?", "-", "0000-00-00", "0000-00-00 00:00:00"};
    return cell_is_missing_under(rules, text) ||
           (!cell_has_own_missing(rules) && cell_is_any(text, words, COUNT_OF(words)));
}
