#include "input/arrow_column.h"

#include "cell/cell.h"
#include "input/csv.h"
#include "input/digits.h"

#include <inttypes.h>
#include <math.h>
#include <sodium.h>
#include <stdio.h>
#include <time.h>

#define SECONDS_PER_DAY 86400
#define USUAL_ELEMENT_BYTES 12
#define UUID_BYTES 16
#define EXTENSION_KEY "ARROW:extension:name"

#define FAULT(self, ...) snprintf((self)->fault, sizeof(self)->fault, __VA_ARGS__)

/* Each format with its kind, width and scale. One that ends in a colon goes on with parameters.
 * Binary is text too, since Impala, older Hive and others store strings so. Like any text, it is
 * checked to be UTF-8 when it is read. */
static const struct {
    const char *format;
    arrow_type type;
} TYPES[] = {
    {"n", {ARROW_NULL, 0, 0}},         {"b", {ARROW_BOOLEAN, 0, 0}},
    {"c", {ARROW_SIGNED, 1, 0}},       {"C", {ARROW_UNSIGNED, 1, 0}},
    {"s", {ARROW_SIGNED, 2, 0}},       {"S", {ARROW_UNSIGNED, 2, 0}},
    {"i", {ARROW_SIGNED, 4, 0}},       {"I", {ARROW_UNSIGNED, 4, 0}},
    {"l", {ARROW_SIGNED, 8, 0}},       {"L", {ARROW_UNSIGNED, 8, 0}},
    {"e", {ARROW_REAL, 2, 0}},         {"f", {ARROW_REAL, 4, 0}},
    {"g", {ARROW_REAL, 8, 0}},         {"d:", {ARROW_DECIMAL, 16, 0}},
    {"u", {ARROW_TEXT, 4, 0}},         {"U", {ARROW_TEXT, 8, 0}},
    {"vu", {ARROW_TEXT_VIEW, 0, 0}},   {"tdD", {ARROW_DAYS, 4, 0}},
    {"tdm", {ARROW_TIMESTAMP, 8, 3}},  {"tss:", {ARROW_TIMESTAMP, 8, 0}},
    {"tsm:", {ARROW_TIMESTAMP, 8, 3}}, {"tsu:", {ARROW_TIMESTAMP, 8, 6}},
    {"tsn:", {ARROW_TIMESTAMP, 8, 9}}, {"tts", {ARROW_TIME, 4, 0}},
    {"ttm", {ARROW_TIME, 4, 3}},       {"ttu", {ARROW_TIME, 8, 6}},
    {"ttn", {ARROW_TIME, 8, 9}},       {"+l", {ARROW_LIST, 4, 0}},
    {"+L", {ARROW_LIST, 8, 0}},        {"+vl", {ARROW_LIST_VIEW, 4, 0}},
    {"+vL", {ARROW_LIST_VIEW, 8, 0}},  {"+w:", {ARROW_FIXED_LIST, 0, 0}},
    {"z", {ARROW_TEXT, 4, 0}},         {"Z", {ARROW_TEXT, 8, 0}},
    {"vz", {ARROW_TEXT_VIEW, 0, 0}},
};

/* The parameters are "PRECISION,SCALE" and perhaps ",BITS". */
static arrow_type decimal_type(const char *parameters)
{
    char *rest = strchr(parameters, ',');
    const long scale = rest != NULL ? strtol(rest + 1, &rest, 10) : 0;
    const long bits = rest != NULL && *rest == ',' ? strtol(rest + 1, NULL, 10) : 128;
    const bool is_known = scale >= -DIGITS_MAX_SCALE && scale <= DIGITS_MAX_SCALE && bits > 0 &&
                          bits % 32 == 0 && bits / 8 <= DIGITS_MAX_WIDTH;
    return is_known
               ? (arrow_type){.kind = ARROW_DECIMAL, .width = (size_t)bits / 8, .scale = (int)scale}
               : (arrow_type){0};
}

static arrow_type type_of(const char *format)
{
    for (size_t i = 0; i < COUNT_OF(TYPES); i++) {
        const size_t size = strlen(TYPES[i].format);
        if (!cell_starts_with(span_of(format), TYPES[i].format) ||
            (format[size] != '\0' && format[size - 1] != ':')) {
            continue;
        }
        arrow_type type = TYPES[i].type;
        if (type.kind == ARROW_FIXED_LIST) {
            type.width = strtoul(format + size, NULL, 10);
        }
        return type.kind == ARROW_DECIMAL ? decimal_type(format + size) : type;
    }
    return (arrow_type){0};
}

static span take_counted(const char **at)
{
    const span text = {*at + 4, (size_t)arrow_signed_at(*at, 4, 0)};
    *at = text.data + text.size;
    return text;
}

/* Metadata is a count of pairs, and then each key and value after its length. */
span arrow_metadata(const arrow_schema *schema, const char *key)
{
    const int64_t pairs = schema->metadata != NULL ? arrow_signed_at(schema->metadata, 4, 0) : 0;
    const char *at = pairs > 0 ? schema->metadata + 4 : NULL;
    for (int64_t i = 0; i < pairs; i++) {
        const span name = take_counted(&at);
        const span value = take_counted(&at);
        if (span_is(name, key)) {
            return value;
        }
    }
    return span_of("");
}

static const char *name_of_format(const char *format)
{
    static const char *const names[][2] = {
        {"w:", "fixed-size binary"},
        {"tD", "duration"},
        {"ti", "interval"},
        {"+s", "struct"},
        {"+m", "map"},
        {"+r", "run-end encoded"},
        {"+u", "union"},
        {"+", "nested list"},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (cell_starts_with(span_of(format), names[i][0])) {
            return names[i][1];
        }
    }
    return format;
}

/* What another extension stores, such as the number of a pandas period, is not what it shows. */
static arrow_type type_of_extension(span name, const char *format)
{
    if (span_is(name, "arrow.uuid") && strcmp(format, "w:16") == 0) {
        return (arrow_type){.kind = ARROW_UUID, .width = UUID_BYTES};
    }
    return span_is(name, "arrow.json") ? type_of(format) : (arrow_type){0};
}

void arrow_column_describe(arrow_column *self, const arrow_schema *schema)
{
    *self = (arrow_column){0};
    span extension = arrow_metadata(schema, EXTENSION_KEY);
    if (extension.size == 0 && type_of(schema->format).kind >= ARROW_LIST &&
        schema->n_children == 1) {
        self->list = type_of(schema->format);
        schema = schema->children[0];
        extension = arrow_metadata(schema, EXTENSION_KEY);
    }
    const arrow_type outer = type_of(schema->format);
    if (extension.size == 0 && schema->dictionary != NULL &&
        (outer.kind == ARROW_SIGNED || outer.kind == ARROW_UNSIGNED)) {
        self->index = outer;
        schema = schema->dictionary;
        extension = arrow_metadata(schema, EXTENSION_KEY);
    }
    self->value =
        extension.size > 0 ? type_of_extension(extension, schema->format) : type_of(schema->format);
    if (self->value.kind == ARROW_ABSENT || self->value.kind >= ARROW_LIST ||
        schema->dictionary != NULL) {
        *self = (arrow_column){.value = {.kind = ARROW_NULL}};
        FAULT(self, "its type (%s) cannot be read; cast it to text or numbers",
              text_excerpt(extension.size > 0 ? extension : span_of(name_of_format(schema->format)))
                  .text);
    }
}

static bool has_buffers(const arrow_array *array, arrow_kind kind)
{
    const bool has_three = kind == ARROW_TEXT || kind == ARROW_TEXT_VIEW || kind == ARROW_LIST_VIEW;
    const int64_t least = kind == ARROW_NULL ? 0 : kind == ARROW_FIXED_LIST ? 1 : 2 + has_three;
    return array != NULL && array->offset >= 0 && array->n_buffers >= least;
}

bool arrow_column_fits(const arrow_column *self, const arrow_array *array, int64_t length)
{
    if (array == NULL || array->length < length) {
        return false;
    }
    if (self->list.kind != ARROW_ABSENT) {
        const bool fits = has_buffers(array, self->list.kind) && array->n_children == 1;
        array = fits ? array->children[0] : NULL;
    }
    if (self->index.kind != ARROW_ABSENT) {
        array = has_buffers(array, self->index.kind) ? array->dictionary : NULL;
    }
    return has_buffers(array, self->value.kind);
}

arrow_declaration arrow_column_declare(const arrow_column *self)
{
    if (arrow_column_is_list(self)) {
        return DECLARED_LIST;
    }
    return self->index.kind != ARROW_ABSENT ? DECLARED_CATEGORY : DECLARED_NOTHING;
}

bool arrow_column_is_filled(const arrow_column *self, const arrow_array *array)
{
    const arrow_kind kind = self->value.kind;
    return !arrow_column_is_list(self) && !arrow_column_is_text(self) && kind != ARROW_NULL &&
           kind != ARROW_REAL && array->null_count == 0 &&
           (self->index.kind == ARROW_ABSENT || array->dictionary->null_count == 0);
}

uint64_t arrow_column_extent(const arrow_column *self, const arrow_array *array, int64_t index,
                             int64_t count)
{
    const arrow_type outer = arrow_column_is_list(self)         ? self->list
                             : self->index.kind != ARROW_ABSENT ? self->index
                                                                : self->value;
    const int64_t at = array->offset + index;
    int64_t items = outer.kind == ARROW_FIXED_LIST ? count * (int64_t)outer.width : 0;
    if (outer.kind == ARROW_TEXT || outer.kind == ARROW_LIST) {
        items = arrow_signed_at(array->buffers[1], outer.width, at + count) -
                arrow_signed_at(array->buffers[1], outer.width, at);
    }
    for (int64_t i = at; outer.kind == ARROW_TEXT_VIEW && i < at + count; i++) {
        items += arrow_signed_at(array->buffers[1], 4, i * (ARROW_VIEW_BYTES / 4));
    }
    for (int64_t i = at; outer.kind == ARROW_LIST_VIEW && i < at + count; i++) {
        items += arrow_signed_at(array->buffers[2], outer.width, i);
    }
    return (uint64_t)items * (arrow_column_is_list(self) ? USUAL_ELEMENT_BYTES : 1);
}

bool arrow_is_same_array(const arrow_array *one, const arrow_array *other)
{
    return one->length == other->length && one->offset == other->offset &&
           one->n_buffers == other->n_buffers && one->n_buffers > 0 &&
           memcmp(one->buffers, other->buffers, (size_t)one->n_buffers * sizeof *one->buffers) == 0;
}

double arrow_real_at(const void *buffer, size_t width, int64_t index)
{
    const uint64_t bits = arrow_unsigned_at(buffer, width, index);
    if (width == 2) {
        const int exponent = (int)(bits >> 10 & 31);
        const double fraction = (double)(bits & 1023);
        const double size = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                            : exponent == 0 ? ldexp(fraction, -24)
                                            : ldexp(1024 + fraction, exponent - 25);
        return bits >> 15 ? -size : size;
    }
    float single;
    double whole;
    memcpy(&single, &bits, sizeof single);
    memcpy(&whole, &bits, sizeof whole);
    return width == 4 ? single : whole;
}

/* From here on, `at` includes the array's offset and `index` does not. */

/* A time with a zone is stored in UTC, which is also how cell_spell() spells it. */
static char *put_time(char *out, arrow_type type, int64_t ticks)
{
    int64_t per_second = 1;
    for (int i = 0; i < type.scale; i++) {
        per_second *= 10;
    }
    const bool is_before = ticks % per_second < 0;
    const time_t seconds =
        type.kind == ARROW_DAYS ? ticks * SECONDS_PER_DAY : ticks / per_second - is_before;
    const int64_t fraction = ticks % per_second + (is_before ? per_second : 0);
    struct tm parts;
    if (gmtime_r(&seconds, &parts) == NULL) { /* Billions of years away. */
        return out + sprintf(out, "%" PRId64, ticks);
    }
    const bool has_clock =
        type.kind == ARROW_TIME || seconds % SECONDS_PER_DAY != 0 || fraction > 0;
    if (type.kind != ARROW_TIME) {
        out += sprintf(out, "%04ld-%02d-%02d%s", parts.tm_year + 1900L, parts.tm_mon + 1,
                       parts.tm_mday, has_clock ? " " : "");
    }
    if (has_clock) {
        out += sprintf(out, "%02d:%02d:%02d", parts.tm_hour, parts.tm_min, parts.tm_sec);
    }
    return fraction > 0 ? out + sprintf(out, ".%0*" PRId64, type.scale, fraction) : out;
}

/* In lower case and with hyphens, as databases and Python write it. */
static char *put_uuid(char *out, const uint8_t *bytes)
{
    static const size_t groups[] = {4, 2, 2, 2, 6};
    for (size_t i = 0; i < COUNT_OF(groups); bytes += groups[i++]) {
        out = stpcpy(out, i > 0 ? "-" : "");
        sodium_bin2hex(out, 2 * groups[i] + 1, bytes, groups[i]);
        out += 2 * groups[i];
    }
    return out;
}

static char *put_fixed(arrow_column *self, const void *buffer, int64_t at, char *out)
{
    const arrow_type type = self->value;
    if (type.kind == ARROW_BOOLEAN) {
        return stpcpy(out, arrow_bit_at(buffer, at) ? "true" : "false");
    }
    if (type.kind == ARROW_UNSIGNED) {
        return digits_of_scaled(out, arrow_unsigned_at(buffer, type.width, at), 0, false);
    }
    if (type.kind == ARROW_REAL) {
        const double value = arrow_real_at(buffer, type.width, at);
        self->has_rounded_whole |= type.width == 8 && fabs(value) > 0x1p53 && fabs(value) <= 0x1p64;
        self->has_fraction |= arrow_column_is_list(self) && value > floor(value);
        return digits_of_real(out, value, type.width < 8);
    }
    if (type.kind == ARROW_UUID) {
        return put_uuid(out, (const uint8_t *)buffer + (size_t)at * type.width);
    }
    if (type.kind == ARROW_DECIMAL) {
        return digits_of_decimal(out, (const char *)buffer + (size_t)at * type.width, type.width,
                                 type.scale);
    }
    const int64_t value = arrow_signed_at(buffer, type.width, at);
    return type.kind == ARROW_SIGNED ? digits_of_integer(out, value) : put_time(out, type, value);
}

static muster_status spell_value(arrow_column *self, const arrow_array *array, int64_t index,
                                 byte_array *out, muster_error *error)
{
    if (self->value.kind == ARROW_NULL || arrow_is_null(array, index)) {
        return MUSTER_OK;
    }
    if (self->index.kind != ARROW_ABSENT) {
        index = arrow_integer_at(self->index, array, array->offset + index);
        array = array->dictionary;
        if (index < 0 || index >= array->length) {
            FAULT(self, "index %" PRId64 " is outside its dictionary; mend it", index);
            return MUSTER_OK;
        }
        if (arrow_is_null(array, index)) {
            return MUSTER_OK;
        }
    }
    if (arrow_column_is_text(self)) {
        const span text = arrow_text_at(self->value, array, array->offset + index);
        return ARRAY_APPEND(out, text.data, MIN(text.size, 2 * CSV_MAX_ROW), error);
    }
    TRY(ARRAY_RESERVE(out, out->count + DIGITS_ROOM, error));
    const char *end =
        put_fixed(self, array->buffers[1], array->offset + index, out->at + out->count);
    out->count = (size_t)(end - out->at);
    return MUSTER_OK;
}

/* Appends one value of a list ["a","b"] or, without brackets, of a list a|b. */
static muster_status spell_element(arrow_column *self, const arrow_array *values, int64_t index,
                                   bool has_brackets, byte_array *out, muster_error *error)
{
    const size_t start = out->count;
    TRY(spell_value(self, values, index, out, error));
    if (has_brackets) {
        return csv_quote(out, start, '\\', error);
    }
    const span text = {.data = out->at + start, .size = out->count - start};
    if (self->fault[0] == '\0' && memchr(text.data, '|', text.size) != NULL) {
        FAULT(self, "the value \"%s\" holds a bar, which would split it in two; replace that",
              text_excerpt(text).text);
    }
    return MUSTER_OK;
}

static muster_status spell_list(arrow_column *self, const arrow_array *array, int64_t at,
                                bool has_brackets, byte_array *out, muster_error *error)
{
    const arrow_type list = self->list;
    const bool is_fixed = list.kind == ARROW_FIXED_LIST;
    const int64_t first =
        is_fixed ? at * (int64_t)list.width : arrow_signed_at(array->buffers[1], list.width, at);
    const int64_t end = is_fixed ? first + (int64_t)list.width
                        : list.kind == ARROW_LIST
                            ? arrow_signed_at(array->buffers[1], list.width, at + 1)
                            : first + arrow_signed_at(array->buffers[2], list.width, at);
    const size_t limit = out->count + 2 * CSV_MAX_ROW;
    TRY(ARRAY_APPEND(out, "[", has_brackets && first < end, error));
    for (int64_t index = first; index < end && out->count < limit; index++) {
        TRY(ARRAY_APPEND(out, has_brackets ? "," : "|", index > first, error));
        TRY(spell_element(self, array->children[0], index, has_brackets, out, error));
    }
    return ARRAY_APPEND(out, "]", has_brackets && first < end, error);
}

muster_status arrow_column_spell(arrow_column *self, const arrow_array *array, int64_t index,
                                 rules_version rules, byte_array *out, muster_error *error)
{
    if (!arrow_column_is_list(self)) {
        return spell_value(self, array, index, out, error);
    }
    return arrow_is_null(array, index)
               ? MUSTER_OK
               : spell_list(self, array, array->offset + index, rules >= RULES_2, out, error);
}
