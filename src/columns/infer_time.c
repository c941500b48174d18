#include "columns/infer_time.h"

#include "base/sort.h"

/* The search for times in a column ends once so many cells, and most of those seen, are none. */
#define PLAINLY_NO_TIMES 32
#define LEAST_EPOCH 1e8 /* In seconds this is 1973. Smaller numbers only order the events. */
/* A day gets a key of its own if there are at most so many, with so many rows each on average. */
#define FEW_DAYS 1024
#define ROWS_PER_DAY 8
/* More days are divided into periods, each with at least so many rows of the sample. */
#define ROWS_PER_PERIOD 64
#define DAY_BIAS ((int64_t)1 << 40) /* Makes days before 1970 sort first. */
/* Without --time, numbers are taken for times only from 1990 to 2099. These are days since 1970. */
#define FIRST_LIKELY_DAY 7305
#define LAST_LIKELY_DAY 47481

#define ORDER_IN_DOUBT                                                                             \
    "dates such as \"%s\" may have the day or the month first, since neither is ever above 12; "   \
    "write them as 2030-01-31"

/* How many of a column's cells each reading fits. */
typedef struct {
    size_t filled;
    size_t fitting[TIME_FORMAT_COUNT];
    size_t epochs;      /* Numbers that are large enough to count from 1970. */
    size_t day_numbers; /* Numbers in the range of a spreadsheet's days. */
    size_t with_clock;  /* Cells that no format fits, and that have something like 10:00 in them. */
    span in_doubt;      /* A date that reads with the day first and with the month first. */
    span unreadable;    /* The first cell that no format fits. */
} time_counts;

static bool has_clock(span text)
{
    for (size_t i = 1; i + 2 < text.size; i++) {
        if (text.data[i] == ':' && cell_is_digit(text.data[i - 1]) &&
            cell_is_digit(text.data[i + 1]) && cell_is_digit(text.data[i + 2])) {
            /* An IPv6 or a hardware address has more colons than a time and its zone. */
            return csv_count(text, ':') <= 3;
        }
    }
    return false;
}

/* Returns whether any format fits. */
static bool count_cell(time_counts *self, span text, number_style style, bool takes_numbers)
{
    bool fits[TIME_FORMAT_COUNT] = {0};
    int64_t time;
    fits[TIME_ISO] = timestamp_read_as(text, (time_rules){.format = TIME_ISO}, &time);
    bool fits_any = false;
    for (time_format format = 0; format < TIME_FORMAT_COUNT; format++) {
        const bool is_numeric = format == TIME_DIGITS || format == TIME_ORDINAL;
        if (fits[TIME_ISO]) {
            fits[format] = format != TIME_ORDINAL && format != TIME_CLOCK;
        } else if (format != TIME_ISO && (takes_numbers || !is_numeric)) {
            const time_rules rules = {.format = format, .style = style};
            fits[format] = timestamp_read_as(text, rules, &time);
        }
        self->fitting[format] += fits[format];
        fits_any |= fits[format];
    }
    if (takes_numbers && !fits[TIME_ISO]) {
        const numeral read = number_read(text, style);
        self->epochs += read.kind == NUMBER_VALID && read.value >= LEAST_EPOCH;
        self->day_numbers +=
            fits[TIME_ORDINAL] && timestamp_is_like_day_number(llround(read.value * 1e6));
    }
    if (!fits[TIME_ISO] && fits[TIME_DAY_FIRST] && fits[TIME_MONTH_FIRST]) {
        self->in_doubt = text;
    }
    return fits_any;
}

static time_counts count_times(const sample *from, size_t column, cell_rules rules,
                               bool takes_numbers)
{
    time_counts counts = {0};
    size_t unreadable = 0;
    for (size_t row = 0; row < from->rows.count; row++) {
        const span text = sample_cell(from, column, row);
        if (timestamp_is_missing(rules, text)) {
            continue;
        }
        counts.filled++;
        if (count_cell(&counts, text, from->rows.at[row].style, takes_numbers)) {
            continue;
        }
        counts.with_clock += has_clock(text);
        counts.unreadable = unreadable++ == 0 ? text : counts.unreadable;
        if (!takes_numbers && unreadable >= PLAINLY_NO_TIMES && 2 * unreadable > counts.filled) {
            break;
        }
    }
    return counts;
}

/* The format that fits the most cells, and of several the first. */
static time_format best_format(const time_counts *counts)
{
    time_format best = TIME_ISO;
    for (time_format format = 0; format < TIME_FORMAT_COUNT; format++) {
        best = counts->fitting[format] > counts->fitting[best] ? format : best;
    }
    return best;
}

static bool is_order_in_doubt(const time_counts *counts)
{
    return best_format(counts) == TIME_DAY_FIRST && counts->in_doubt.size > 0 &&
           counts->fitting[TIME_DAY_FIRST] == counts->fitting[TIME_MONTH_FIRST];
}

static bool are_few(size_t values, size_t rows)
{
    return values <= FEW_DAYS && values * ROWS_PER_DAY <= rows;
}

/* The days on which a column's times fall. */
typedef struct {
    size_t times;         /* The cells that could be read. */
    size_t distinct;      /* Their days. */
    size_t likely;        /* The cells whose day is from FIRST_LIKELY_DAY to LAST_LIKELY_DAY. */
    time_periods periods; /* With about equally many of the cells in each. */
} day_counts;

/* `days` ascend, and have DAY_BIAS added. */
static time_periods choose_periods(const sort_pair *days, size_t count)
{
    const size_t wanted = MIN(SCHEMA_MAX_PERIODS, count / ROWS_PER_PERIOD);
    time_periods out = {0};
    size_t starts = 0;
    for (size_t i = 1; i < wanted; i++) {
        const uint64_t day = days[count * i / wanted].key;
        if (day != days[count * (i - 1) / wanted].key) {
            out.starts[starts++] = (float)((int64_t)day - DAY_BIAS);
        }
    }
    out.count = starts > 0 ? starts + 1 : 0;
    return out;
}

static muster_status count_days(const sample *from, size_t column, time_format format,
                                day_counts *out, muster_error *error)
{
    sort_pair *days;
    TRY(ALLOCATE(&days, from->rows.count, error));
    *out = (day_counts){0};
    for (size_t row = 0; row < from->rows.count; row++) {
        const time_rules rules = {.format = format,
                                  .takes_counts = format == TIME_EPOCH,
                                  .style = from->rows.at[row].style};
        int64_t time;
        if (timestamp_read_as(sample_cell(from, column, row), rules, &time)) {
            const int64_t day = timestamp_day(time);
            days[out->times++].key = (uint64_t)(day + DAY_BIAS);
            out->likely += day >= FIRST_LIKELY_DAY && day <= LAST_LIKELY_DAY;
        }
    }
    const muster_status status = sort_pairs(days, out->times, error);
    for (size_t i = 0; i < out->times; i++) {
        out->distinct += i == 0 || days[i].key != days[i - 1].key;
    }
    out->periods = choose_periods(days, out->times);
    free(days);
    return status;
}

/* Adds what a time field gives the model to `notes`. */
static void describe(const field *of, column_notes *notes)
{
    static const char *const orders[TIME_FORMAT_COUNT] = {
        [TIME_DAY_FIRST] = "the day comes first", [TIME_MONTH_FIRST] = "the month comes first"};
    if (of->time_format == TIME_ORDINAL) {
        NOTES_ADD(notes, "small numbers, which order the events and give no hour or weekday");
    } else if (of->time_format == TIME_CLOCK) {
        NOTES_ADD(notes, "times of day, which give the hour");
    } else if (of->periods.count > 0) {
        NOTES_ADD(notes, "hour, weekday and one of %zu periods", of->periods.count);
    } else {
        NOTES_ADD(notes, of->keeps_day ? "hour, weekday and day" : "hour and weekday");
    }
    if (orders[of->time_format] != NULL) {
        NOTES_ADD(notes, "%s", orders[of->time_format]);
    }
}

/* Makes `out` a time of that format, which gives its day if it has few, and else its period. */
static void make_time(inference *out, time_format format, const day_counts *days)
{
    out->field = (field){.name = out->field.name, .kind = FIELD_TIME, .time_format = format};
    if (format != TIME_CLOCK) {
        out->field.keeps_day = are_few(days->distinct, days->times);
        out->field.periods = out->field.keeps_day ? (time_periods){0} : days->periods;
    }
    describe(&out->field, &out->notes);
}

/* Says why a column that seems to hold times is read as a category. */
static void advise(const time_counts *counts, column_notes *notes)
{
    const size_t fitting = counts->fitting[best_format(counts)];
    const column_notes before = *notes;
    *notes = (column_notes){0};
    if (2 * fitting > counts->filled && is_order_in_doubt(counts)) {
        ADVISE(notes, ORDER_IN_DOUBT " to get the hour and the weekday",
               text_excerpt(counts->in_doubt).text);
    } else if (2 * fitting > counts->filled && counts->unreadable.size > 0) {
        ADVISE(notes,
               "mostly dates or times, but %zu cells are not, such as \"%s\"; if that means "
               "missing, list it in --missing to get the hour and the weekday",
               counts->filled - fitting, text_excerpt(counts->unreadable).text);
    } else if (2 * fitting > counts->filled) {
        ADVISE(notes, "dates or times in several formats; write them all as 2030-01-31 10:00 to "
                      "get the hour and the weekday");
    } else if (2 * counts->with_clock > counts->filled) {
        ADVISE(notes,
               "if cells such as \"%s\" are times, write them as 2030-01-31 10:00 to get the hour "
               "and the weekday",
               text_excerpt(counts->unreadable).text);
    } else {
        *notes = before;
    }
}

muster_status infer_time_from_text(const sample *from, size_t column, cell_rules rules,
                                   inference *out, muster_error *error)
{
    const time_counts counts = count_times(from, column, rules, false);
    const time_format format = best_format(&counts);
    const size_t fitting = counts.fitting[format];
    /* A few times of day, such as the starts of shifts, say more as they are than as hours. */
    if (format == TIME_CLOCK && are_few(out->distinct, counts.filled)) {
        return MUSTER_OK;
    }
    if (fitting == 0 || counts.filled - fitting > infer_tolerated_mistakes(fitting) ||
        is_order_in_doubt(&counts)) {
        advise(&counts, &out->notes);
        return MUSTER_OK;
    }
    out->notes = (column_notes){0};
    if (out->keeps_place) {
        ADVISE(&out->notes, "dates or times, but only a new model can read them as such");
        return MUSTER_OK;
    }
    day_counts days;
    TRY(count_days(from, column, format, &days, error));
    make_time(out, format, &days);
    return MUSTER_OK;
}

/* Whether a name, as cell_add_name() spells it, is like created_at, event_ts or timestamp_ms. */
static bool is_named_like_time(const char *name)
{
    static const char *const words[] = {"ts", "dt", "ds", "day", "epoch"};
    const char *gap = strrchr(name, '_');
    return !infer_is_named_like_id(name) &&
           (strstr(name, "time") != NULL || strstr(name, "date") != NULL ||
            (gap != NULL && strcmp(gap, "_at") == 0) ||
            cell_is_any(span_of(gap != NULL ? gap + 1 : name), words, COUNT_OF(words)));
}

muster_status infer_time_from_numbers(const sample *from, size_t column, inference *out,
                                      muster_error *error)
{
    static const time_format formats[] = {TIME_DIGITS, TIME_EPOCH};
    const size_t filled = from->rows.count - out->missing;
    if (filled == 0 || out->keeps_place || !is_named_like_time(out->field.name)) {
        return MUSTER_OK;
    }
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        day_counts days;
        TRY(count_days(from, column, formats[i], &days, error));
        if (days.likely < filled) {
            continue;
        }
        out->notes = (column_notes){0};
        /* A number shows a trend more finely than periods do. */
        if (!are_few(days.distinct, filled) && out->field.kind == FIELD_NUMBER) {
            NOTES_ADD(&out->notes, "times of many days, read as numbers to keep their trend; "
                                   "--time gives the hour and the weekday instead");
            return MUSTER_OK;
        }
        make_time(out, formats[i], &days);
        NOTES_ADD(&out->notes, "--numeric reads them as amounts");
        return MUSTER_OK;
    }
    return MUSTER_OK;
}

/* Each count's size tells its unit, so that files in seconds and in milliseconds can be mixed. A
 * counter that merely grows past 11 digits would thus jump back from the year 5138 to 1973, and
 * histories would hold later events. This refuses counts of several units unless all are dates. */
static muster_status check_units(const sample *from, size_t column, const char *name,
                                 muster_error *error)
{
    double least_unit = INFINITY; /* In microseconds. */
    double most_unit = 0;
    span too_late = {0};
    for (size_t row = 0; row < from->rows.count; row++) {
        const span text = sample_cell(from, column, row);
        const time_rules rules = {
            .format = TIME_ISO, .takes_counts = true, .style = from->rows.at[row].style};
        const numeral read = number_read(text, rules.style);
        int64_t time;
        if (read.kind == NUMBER_VALID && read.value >= 1 && timestamp_read_as(text, rules, &time)) {
            least_unit = MIN(least_unit, (double)time / read.value);
            most_unit = MAX(most_unit, (double)time / read.value);
            too_late = timestamp_day(time) > LAST_LIKELY_DAY ? text : too_late;
        }
    }
    return too_late.size == 0 || most_unit < 10 * least_unit
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "--time %s: by their sizes, its numbers count from 1970 in several units, "
                      "and %s is after 2099, so their order is in doubt; if they count from "
                      "another start, divide them so that all are under 100,000,000",
                      name, text_excerpt(too_late).text);
}

muster_status infer_event_time(const sample *from, size_t column, cell_rules rules, inference *out,
                               muster_error *error)
{
    time_counts counts = count_times(from, column, rules, true);
    counts.fitting[TIME_CLOCK] = 0; /* A time of day does not order the events of several days. */
    const size_t dates = counts.fitting[TIME_DIGITS] - counts.fitting[TIME_ISO];
    const size_t numbers = MAX(counts.fitting[TIME_ORDINAL], counts.epochs);
    if (dates > 0 && numbers <= dates + infer_tolerated_mistakes(dates)) {
        out->field.time_format = TIME_DIGITS;
    } else if (2 * counts.epochs > numbers && counts.epochs >= counts.fitting[TIME_DAY_FIRST] &&
               counts.epochs >= counts.fitting[TIME_MONTH_FIRST]) {
        TRY(check_units(from, column, out->field.name, error));
        out->field.time_format = TIME_ISO;
    } else if (is_order_in_doubt(&counts)) {
        return FAIL(error, MUSTER_INVALID, "--time %s: " ORDER_IN_DOUBT, out->field.name,
                    text_excerpt(counts.in_doubt).text);
    } else {
        out->field.time_format = best_format(&counts);
    }
    describe(&out->field, &out->notes);
    if (out->field.time_format == TIME_ORDINAL && counts.day_numbers == numbers) {
        ADVISE(&out->notes, "if they are a spreadsheet's days, save them as 2030-01-31 10:00");
    }
    return MUSTER_OK;
}
