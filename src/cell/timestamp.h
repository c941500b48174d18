/* The time of an event. */
#ifndef MUSTER_CELL_TIMESTAMP_H
#define MUSTER_CELL_TIMESTAMP_H

#include "cell/cell.h"

#define TIMESTAMP_HOUR INT64_C(3600000000) /* In microseconds. */

/* How a column writes its times. Dates that begin with the year or name their month have only one
 * reading, so every format takes them but TIME_ORDINAL and TIME_CLOCK. */
typedef enum {
    TIME_ISO,         /* It has only such dates or, in the column of --time, counts since 1970. */
    TIME_DAY_FIRST,   /* 31/01/2030 */
    TIME_MONTH_FIRST, /* 1/31/2030 */
    TIME_DIGITS,      /* 20300131, perhaps followed by the hour, the minute and the second. */
    TIME_ORDINAL,     /* Numbers that only put events in order, such as the number of a day. */
    TIME_CLOCK,       /* A time of day without a date. */
    TIME_EPOCH,       /* Counts since 1970, in a column other than that of --time. */
    TIME_FORMAT_COUNT,
} time_format;

/* Reads trimmed text as microseconds since 1970. It is ISO 8601 (2030-01-31 or 2030/01/31, or that
 * with a time and perhaps a zone; UTC without one), or a count since 1970. A count's size tells its
 * unit: seconds up to 11 digits, then milliseconds, microseconds and nanoseconds. One that could be
 * a date without its hyphens is refused. */
bool timestamp_read(span text, int64_t *microseconds);

/* What decides how a column's cells are read as times. */
typedef struct {
    time_format format;
    bool takes_counts;  /* It may hold counts since 1970, as the column of --time may. */
    number_style style; /* Of its numbers. */
} time_rules;

/* As timestamp_read(), but it also takes the names of months, and what `rules` allow. A time of day
 * is on the first day of 1970, and an ordinal counts seconds. */
bool timestamp_read_as(span text, time_rules rules, int64_t *microseconds);

/* Whether trimmed text is missing under `rules`, or is how pandas or MySQL write "no time". */
bool timestamp_is_missing(cell_rules rules, span text);

/* The days since 1970, which are negative before it. */
static inline int64_t timestamp_day(int64_t microseconds)
{
    return microseconds / (24 * TIMESTAMP_HOUR) - (microseconds % (24 * TIMESTAMP_HOUR) < 0);
}

/* From 0 to 23. */
static inline int64_t timestamp_hour(int64_t microseconds)
{
    return (microseconds % (24 * TIMESTAMP_HOUR) + 24 * TIMESTAMP_HOUR) / TIMESTAMP_HOUR % 24;
}

/* From 0 for Monday to 6 for Sunday. */
static inline int64_t timestamp_weekday(int64_t microseconds)
{
    return (timestamp_day(microseconds) % 7 + 7 + 3) % 7;
}

/* A spreadsheet counts days from 1900. These are 1982 to 2119, when read as seconds. */
static inline bool timestamp_is_like_day_number(int64_t microseconds)
{
    return microseconds >= INT64_C(30000000000) && microseconds <= INT64_C(80000000000);
}

#endif
