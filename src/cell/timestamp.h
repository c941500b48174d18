/* The time of an event. */
#ifndef MUSTER_CELL_TIMESTAMP_H
#define MUSTER_CELL_TIMESTAMP_H

#include "base/text.h"

/* How a column writes its times. Dates that begin with the year or name their month have only one
 * reading, so every format takes them but TIME_ORDINAL and TIME_CLOCK. */
typedef enum {
    TIME_ISO,         /* It has only such dates, or counts since 1970. */
    TIME_DAY_FIRST,   /* 31/01/2030 */
    TIME_MONTH_FIRST, /* 1/31/2030 */
    TIME_DIGITS,      /* 20300131, perhaps followed by the hour, the minute and the second. */
    TIME_ORDINAL,     /* Numbers that only put events in order, such as the number of a day. */
    TIME_CLOCK,       /* A time of day without a date. */
    TIME_FORMAT_COUNT,
} time_format;

/* Reads trimmed text as microseconds since 1970. It is ISO 8601 (2030-01-31 or 2030/01/31, or that
 * with a time and perhaps a zone; UTC without one), or a count since 1970. A count's size tells its
 * unit: seconds up to 11 digits, then milliseconds, microseconds and nanoseconds. One that could be
 * a date without its hyphens is refused. */
bool timestamp_read(span text, int64_t *microseconds);

/* A spreadsheet counts days from 1900. These are 1982 to 2119, when read as seconds. */
static inline bool timestamp_is_like_day_number(int64_t microseconds)
{
    return microseconds >= INT64_C(30000000000) && microseconds <= INT64_C(80000000000);
}

#endif
