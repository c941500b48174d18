#include "features/hasher.h"

#include "base/sort.h"
#include "cell/boolean.h"

#include <stdio.h>

#define FIRST_WEEKDAY_BIN 24
#define FIRST_PERIOD_BIN 31

static size_t bin_of(const field *of, double value)
{
    if (of->edge_count == 0) {
        return 0;
    }
    size_t low = 0;
    for (size_t count = of->edge_count; count > 1; count -= count / 2) {
        low += (of->edges[low + count / 2 - 1] <= value) * (count / 2);
    }
    return low + (of->edges[low] <= value);
}

void hasher_prepare(field_hasher *self, const schema *layout, const field *of)
{
    self->field = of;
    self->rules = schema_cell_rules(layout);
    self->kind = of->kind;
    const field *space = of->space != NULL ? schema_find(layout, of->space) : of;
    self->seed = schema_seed(layout, space->name);
    self->is_boolean = space->is_boolean;
    self->is_event_time = layout->time != NULL && strcmp(layout->time, of->name) == 0;
    self->takes_counts =
        of->time_format == TIME_EPOCH || (self->is_event_time && of->time_format != TIME_DIGITS);
    self->space_word = of->space != NULL ? schema_key_word(layout, of->space) : 0;
    /* Two towers choose from a history themselves, and all of it counts as seen. */
    self->most_events = layout->is_retrieval ? SIZE_MAX : SEQUENCE_MAX_EVENTS;
    self->small_words = NULL;
    self->missing_key = self->bin_keys[0] = hasher_text_key(self, span_of(""));
    const size_t last_bin =
        of->kind == FIELD_TIME ? FIRST_PERIOD_BIN + of->periods.count - 1 : MAX(of->edge_count, 1);
    for (size_t bin = 0; bin <= last_bin; bin++) {
        char digits[24];
        snprintf(digits, sizeof digits, "%zu", bin);
        self->bin_keys[1 + bin] = hasher_text_key(self, span_of(digits));
    }
    self->small_bins[0] = 0;
    for (size_t count = 0; of->kind == FIELD_NUMBER && count < HASHER_SMALL_COUNTS; count++) {
        self->small_bins[1 + count] = (uint16_t)(1 + bin_of(of, (double)count));
    }
}

muster_status hasher_spell(const field_hasher *self, span *text, byte_array *scratch,
                           muster_error *error)
{
    TRY(cell_spell(self->rules, text, scratch, error));
    const boolean meaning = self->is_boolean ? boolean_read(*text) : BOOLEAN_NEITHER;
    if (meaning != BOOLEAN_NEITHER) {
        *text = span_of(meaning == BOOLEAN_TRUE ? "1" : "0"); /* As a number's bins are named. */
    }
    return MUSTER_OK;
}

muster_status hasher_category_key(const field_hasher *self, span text, cell_scratch *scratch,
                                  uint64_t *key, muster_error *error)
{
    TRY(hasher_spell(self, &text, &scratch->spelled, error));
    *key = hasher_text_key(self, text);
    return MUSTER_OK;
}

numeral hasher_read_number(const field_hasher *self, span text, number_style style)
{
    const numeral read = cell_read_number(self->rules, text, style);
    const boolean meaning =
        self->is_boolean && read.kind == NUMBER_TEXT ? boolean_read(text) : BOOLEAN_NEITHER;
    return meaning != BOOLEAN_NEITHER ? (numeral){.kind = NUMBER_VALID, .value = meaning} : read;
}

uint64_t hasher_number_key(const field_hasher *self, double value)
{
    return self->bin_keys[1 + bin_of(self->field, value)];
}

uint64_t hasher_number_word(const field_hasher *self, double value)
{
    const field *of = self->field;
    return of->knots.count > 0 ? smooth_encode(&of->knots, bin_of(of, value), value)
                               : hasher_number_key(self, value);
}

/* Ends a multi cell whose `count` keys follow the word for their count. It sorts them, so that a|b
 * and b|a are the same row. */
static void end_multi(const field_hasher *self, u64_array *row, size_t count)
{
    uint64_t *keys = row->at + row->count + 1;
    sort_u64(keys, count);
    if (count == 0) {
        keys[count++] = self->missing_key;
    }
    keys[-1] = count;
    row->count += 1 + count;
}

/* Ends a sequence in the same way. It keeps the latest keys, and leaves room for the row's own. */
static void end_sequence(const field_hasher *self, u64_array *row, size_t count)
{
    uint64_t *keys = row->at + row->count + 1;
    const size_t kept = MIN(count, self->most_events);
    memmove(keys, keys + count - kept, kept * sizeof *keys);
    keys[kept] = self->missing_key;
    keys[-1] = kept + 1;
    row->count += 2 + kept;
}

static muster_status encode_list(const field_hasher *self, span text, cell_scratch *scratch,
                                 u64_array *row, muster_error *error)
{
    TRY(ARRAY_RESERVE(row, row->count + text.size / 2 + 4, error));
    uint64_t *keys = row->at + row->count + 1;
    size_t count = 0;
    for (list_reader list = list_open(text, self->rules); list.rest.size > 0;) {
        span value;
        TRY(list_next(&list, &value, &scratch->unquoted, error));
        TRY(hasher_category_key(self, value, scratch, &keys[count], error));
        count += keys[count] != self->missing_key;
    }
    (self->kind == FIELD_SEQUENCE ? end_sequence : end_multi)(self, row, count);
    return MUSTER_OK;
}

#define REFUSE(read, ...)                                                                          \
    ((read)->outcome = CELL_REFUSED,                                                               \
     snprintf((read)->fault.text, sizeof(read)->fault.text, __VA_ARGS__))

static size_t period_of(const time_periods *periods, int64_t day)
{
    size_t period = 0;
    while (period + 1 < periods->count && periods->starts[period] <= (float)day) {
        period++;
    }
    return period;
}

static muster_status encode_time(const field_hasher *self, span text, number_style style,
                                 u64_array *row, cell_reading *read, muster_error *error)
{
    static const char *const examples[TIME_FORMAT_COUNT] = {
        [TIME_ISO] = "a date or time such as 2030-01-31 10:00",
        [TIME_DAY_FIRST] = "a date or time such as 31/01/2030 10:00 or 2030-01-31 10:00",
        [TIME_MONTH_FIRST] = "a date or time such as 1/31/2030 10:00 or 2030-01-31 10:00",
        [TIME_DIGITS] = "a date such as 20300131 or 2030-01-31",
        [TIME_ORDINAL] = "a time that is a plain number, as most of this column's were",
        [TIME_CLOCK] = "a time of day such as 10:00",
        [TIME_EPOCH] = "a time that is a count since 1970"};
    const time_format format = self->field->time_format;
    const time_rules rules = {.format = format, .takes_counts = self->takes_counts, .style = style};
    if (!timestamp_is_missing(self->rules, text)) {
        read->has_time = timestamp_read_as(text, rules, &read->time);
        if (!read->has_time) {
            REFUSE(read, "expected %s%s, found \"%s\"", examples[format],
                   self->is_event_time && format == TIME_ISO ? ", or a count since 1970" : "",
                   text_excerpt(text).text);
        }
    }
    TRY(ARRAY_RESERVE(row, row->count + 4, error));
    uint64_t *keys = row->at + row->count + 1;
    size_t count = 0;
    if (read->has_time && format != TIME_ORDINAL) {
        keys[count++] = self->bin_keys[1 + timestamp_hour(read->time)];
        if (format != TIME_CLOCK) {
            keys[count++] = self->bin_keys[1 + FIRST_WEEKDAY_BIN + timestamp_weekday(read->time)];
        }
        const int64_t day = timestamp_day(read->time);
        if (self->field->keeps_day) {
            keys[count++] = XXH3_64bits_withSeed(&day, sizeof day, self->seed);
        } else if (self->field->periods.count > 0) {
            keys[count++] =
                self->bin_keys[1 + FIRST_PERIOD_BIN + period_of(&self->field->periods, day)];
        }
    }
    end_multi(self, row, count);
    return MUSTER_OK;
}

static muster_status encode_vector(const field_hasher *self, span text, cell_scratch *scratch,
                                   u64_array *row, cell_reading *read, muster_error *error)
{
    const vector_scaling *scaling = &self->field->vector;
    f32_array *values = &scratch->floats;
    TRY(vector_read(text, self->rules, &scratch->unquoted, values, &read->fault, error));
    const size_t words = row_float_words(scaling->length);
    TRY(ARRAY_RESERVE(row, row->count + words, error));
    memset(row->at + row->count, 0, words * sizeof *row->at);
    if (read->fault.text[0] != '\0') {
        read->outcome = CELL_REFUSED;
    } else if (values->count == scaling->length) {
        vector_scale(scaling, values->at);
        memcpy(row->at + row->count, values->at, values->count * sizeof *values->at);
    } else if (values->count > 0) {
        REFUSE(read, "expected a vector of length %zu, found one of length %zu", scaling->length,
               values->count);
    }
    row->count += words;
    return MUSTER_OK;
}

static uint64_t encode_number(const field_hasher *self, span text, number_style style,
                              cell_reading *read)
{
    const numeral number = hasher_read_number(self, text, style);
    if (number.kind == NUMBER_VALID) {
        return hasher_number_word(self, number.value);
    }
    if (number.kind != NUMBER_MISSING) {
        REFUSE(read, "expected a number, found \"%s\"", text_excerpt(text).text);
        read->outcome = number.kind == NUMBER_AMBIGUOUS ? CELL_AMBIGUOUS : CELL_REFUSED;
    }
    return hasher_missing_word(self);
}

muster_status hasher_encode(const field_hasher *self, span text, number_style style,
                            cell_scratch *scratch, u64_array *row, cell_reading *read,
                            muster_error *error)
{
    read->outcome = CELL_ENCODED;
    read->has_time = false;
    switch (self->kind) {
    case FIELD_CATEGORY:
        return hasher_category_key(self, text, scratch, &row->at[row->count++], error);
    case FIELD_NUMBER:
        row->at[row->count++] = encode_number(self, text, style, read);
        return MUSTER_OK;
    case FIELD_TIME:
        return encode_time(self, text, style, row, read, error);
    case FIELD_VECTOR:
        return encode_vector(self, text, scratch, row, read, error);
    default:
        return encode_list(self, text, scratch, row, error);
    }
}
