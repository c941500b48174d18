#include "onnx/cells.h"

/* Parts of RE2 patterns. */
#define NUMBER "[-+]?(\\d{1,30}\\.?\\d*|\\.\\d+)([eE][-+]?\\d\\d?)?"
#define DATE "\\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\\d|3[01])"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d(:\\d\\d(\\.\\d+)?)?(Z|\\+00(:?00)?)?"
#define EPOCH_COUNT "[1-8]?\\d{1,18}(\\.\\d*)?" /* It fits in an int64. */
/* Digits that timestamp_read() takes for no count, since they look like a date. */
#define DIGITS_DATE                                                                                \
    "(19[7-9]|20\\d)\\d(0[1-9]|1[0-2])(0[1-9]|[12]\\d|3[01])(\\d{4}|\\d{6})?(\\.\\d*)?"
/* What list_open() takes for a list in brackets. */
#define ANY_BRACKETED_LIST                                                                         \
    "(?s)\\s*(\\[[^\\]]*\\]|\\[['\"].*['\"]\\]|\\{[^}]*\\}|\\(([^)]*,[^)]*)?\\)|"                  \
    "(?i:c|list|array|wrappedarray|arrayseq|set|seq|arraybuffer|vector)\\([^)]*\\))\\s*"
/* A value of a list in square brackets that the graph can take out of it. */
#define QUOTED_VALUE(quote) quote "[^" quote ",\\\\\\[\\]]*" quote
#define BARE_VALUE "[^'\",\\s\\[\\]]*[^'\",.\\s\\[\\]]"
#define LISTED_VALUE "(" QUOTED_VALUE("'") "|" QUOTED_VALUE("\"") "|" BARE_VALUE ")"

#define MOST_SCALED_VALUE 16 /* As in features/vector.c. */

onnx_value onnx_read_values(onnx_builder *b, onnx_value texts, const column_vocabulary *of,
                            int64_t first_row)
{
    const size_t count = of->spellings.count;
    ProtobufCBinaryData *keys = onnx_allocate(b, count, sizeof *keys);
    int64_t *rows = onnx_allocate(b, count, sizeof *rows);
    for (size_t i = 0; keys != NULL && rows != NULL && i < count; i++) {
        const span text = spelling_text(of, &of->spellings.at[i]);
        keys[i] = (ProtobufCBinaryData){.len = text.size, .data = (uint8_t *)text.data};
        rows[i] = first_row + of->spellings.at[i].entry;
    }
    return onnx_map(
        b, texts,
        &(onnx_mapping){
            .count = count, .texts = keys, .values = rows, .otherwise = first_row + ENTRY_UNKNOWN});
}

/* [N]: whether each cell of a time or a vector is missing. */
static onnx_value is_missing(onnx_builder *b, const onnx_column *column)
{
    return onnx_with(b, "Equal", onnx_read_values(b, column->input, column->of, 0), ONNX_INT64,
                     ENTRY_MISSING);
}

/* Each string with `suffix` after it. */
static onnx_value append(onnx_builder *b, onnx_value texts, const char *suffix)
{
    return ONNX_OP(b, "StringConcat", texts, onnx_text(b, suffix));
}

/* [N]: one column of a matrix. Unlike Gather, it works where there are no rows. */
static onnx_value column_at(onnx_builder *b, onnx_value matrix, int64_t index)
{
    return onnx_with_list(b, "Reshape", onnx_slice(b, matrix, 1, index, index + 1), ONNX_LIST(-1));
}

/* The two parts of strings that hold a mark at most once. Both are [N]. */
typedef struct {
    onnx_value before;
    onnx_value after; /* "" where the string lacks the mark. */
} halves;

static halves cut_at(onnx_builder *b, onnx_value texts, const char *mark)
{
    onnx_value pieces = onnx_split(b, append(b, texts, mark), mark, NULL);
    halves out = {.before = column_at(b, pieces, 0)};
    out.after = column_at(b, pieces, 1);
    return out;
}

/* The strings where `keeps` is true, and `otherwise` in place of the others. Cast fails on a text
 * that is no number, so only checked texts may reach it. */
static onnx_value keep_if(onnx_builder *b, onnx_value keeps, onnx_value texts,
                          const char *otherwise)
{
    return ONNX_OP(b, "Where", keeps, texts, onnx_text(b, otherwise));
}

/* The text between the square brackets that each string has at most one pair of. */
static onnx_value inside_brackets(onnx_builder *b, onnx_value texts)
{
    return cut_at(b, cut_at(b, texts, "[").after, "]").before;
}

/* [N][L]: the values of lists such as ['a', 'b'] or [1,2], padded with "". */
static onnx_value split_bracketed(onnx_builder *b, onnx_value lists)
{
    static const struct {
        const char *mark;
        const char *pattern;
    } quotes[] = {{.mark = "'", .pattern = "(?s) ?'.*"}, {.mark = "\"", .pattern = "(?s) ?\".*"}};
    onnx_value matrix = onnx_split(b, inside_brackets(b, lists), ",", NULL);
    onnx_value pieces = onnx_with_list(b, "Reshape", matrix, ONNX_LIST(-1));
    const halves bare = cut_at(b, pieces, " ");
    onnx_value values = ONNX_OP(b, "StringConcat", bare.before, bare.after);
    for (size_t i = 0; i < COUNT_OF(quotes); i++) {
        onnx_value is_quoted = onnx_matches(b, pieces, quotes[i].pattern);
        values = ONNX_OP(b, "Where", is_quoted, cut_at(b, pieces, quotes[i].mark).after, values);
    }
    values = ONNX_OP(b, "Reshape", values, ONNX_OP(b, "Shape", matrix));
    onnx_set_integer(b, "allowzero", 1);
    return values;
}

/* [N]: whether each cell is a list that split_bracketed() reads as the encoder does. */
static onnx_value is_simply_bracketed(onnx_builder *b, const onnx_column *column)
{
    onnx_value fits =
        onnx_matches(b, column->input, "\\[(" LISTED_VALUE "(, ?" LISTED_VALUE ")*)?\\]");
    /* In brackets that hold no comma, the usual separator parts the values. */
    const path parted =
        path_format("\\[[^,'\"]*\\Q%s\\E[^,]*\\]", column->of->hasher.rules.list_separator);
    if (strcmp(column->of->hasher.rules.list_separator, ",") == 0) {
        return fits;
    }
    return ONNX_OP(b, "And", fits, ONNX_OP(b, "Not", onnx_matches(b, column->input, parted.text)));
}

onnx_cells onnx_read_lists(onnx_builder *b, const onnx_column *column)
{
    const cell_rules rules = column->of->hasher.rules;
    onnx_cells out = {0};
    if (rules.version >= RULES_2) {
        out.unreadable = onnx_matches(b, column->input, ANY_BRACKETED_LIST);
    }
    onnx_value plain = column->input;
    onnx_value values[2];
    size_t count = 0;
    if (column->of->has_brackets) { /* That takes many nodes, so other columns go without. */
        onnx_value fits = is_simply_bracketed(b, column);
        onnx_value misfits = ONNX_OP(b, "Not", fits);
        values[count++] = split_bracketed(b, keep_if(b, fits, column->input, ""));
        plain = keep_if(b, misfits, plain, "");
        out.unreadable = ONNX_OP(b, "And", out.unreadable, misfits);
    }
    values[count++] = onnx_split(b, plain, rules.list_separator, NULL);
    onnx_value rows = onnx_read_values(b, onnx_concat(b, values, count, 1), column->of->space, 0);
    out.rows = onnx_pad(b, rows, 1, onnx_number(b, ONNX_INT64, ENTRY_MISSING));
    return out;
}

/* The functions on times work in doubles, which hold such whole numbers exactly. */

static onnx_value divide_down(onnx_builder *b, onnx_value x, double divisor)
{
    return ONNX_OP(b, "Floor", onnx_with(b, "Div", x, ONNX_DOUBLE, divisor));
}

/* x * factor + y */
static onnx_value add_scaled(onnx_builder *b, onnx_value x, double factor, onnx_value y)
{
    return ONNX_OP(b, "Add", onnx_with(b, "Mul", x, ONNX_DOUBLE, factor), y);
}

/* The hour of each CLOCK, and 0 for "". */
static onnx_value hour_of_clock(onnx_builder *b, onnx_value clocks)
{
    onnx_value digits = cut_at(b, clocks, ":").before;
    return onnx_cast(b, ONNX_OP(b, "StringConcat", onnx_text(b, "0"), digits), ONNX_DOUBLE);
}

/* The days from 1970 to each DATE. Years are counted from March, so a leap day comes last. */
static onnx_value day_of_date(onnx_builder *b, onnx_value dates)
{
    onnx_value parts = onnx_cast(b, onnx_split(b, dates, "-", NULL), ONNX_DOUBLE);
    onnx_value months = onnx_with(b, "Sub", column_at(b, parts, 1), ONNX_DOUBLE, 3);
    months = add_scaled(b, column_at(b, parts, 0), 12, months);
    onnx_value year = divide_down(b, months, 12);
    onnx_value month = add_scaled(b, year, -12, months);
    /* From March on, every five months have 153 days. */
    onnx_value days = divide_down(b, add_scaled(b, month, 153, onnx_number(b, ONNX_DOUBLE, 2)), 5);
    days = add_scaled(b, year, 365, ONNX_OP(b, "Add", days, column_at(b, parts, 2)));
    days = ONNX_OP(b, "Add", days, divide_down(b, year, 4));
    days = ONNX_OP(b, "Sub", days, divide_down(b, year, 100));
    days = ONNX_OP(b, "Add", days, divide_down(b, year, 400));
    return onnx_with(b, "Sub", days, ONNX_DOUBLE, 719469); /* What 1970-01-01 has come to. */
}

/* The hours from 1970 to each DATE, which a CLOCK may follow. */
static onnx_value hours_of_iso(onnx_builder *b, onnx_value times)
{
    const halves at_letter = cut_at(b, times, "T");
    const halves at_space = cut_at(b, at_letter.before, " ");
    onnx_value hour = hour_of_clock(b, ONNX_OP(b, "StringConcat", at_letter.after, at_space.after));
    return add_scaled(b, day_of_date(b, at_space.before), HOURS, hour);
}

/* The hours in each EPOCH_COUNT, whose size tells its unit as in timestamp_read(). It divides
 * integers, since a double would round a count of nanoseconds. */
static onnx_value hours_of_count(onnx_builder *b, onnx_value texts)
{
    static const struct {
        double least_count;
        double per_hour;
    } units[] = {{.least_count = 1e11, .per_hour = 3600e3},
                 {.least_count = 1e14, .per_hour = 3600e6},
                 {.least_count = 1e17, .per_hour = 3600e9}};
    onnx_value counts = onnx_cast(b, cut_at(b, texts, ".").before, ONNX_INT64);
    onnx_value per_hour = onnx_number(b, ONNX_INT64, 3600);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        onnx_value is_finer =
            onnx_with(b, "GreaterOrEqual", counts, ONNX_INT64, units[i].least_count);
        per_hour =
            ONNX_OP(b, "Where", is_finer, onnx_number(b, ONNX_INT64, units[i].per_hour), per_hour);
    }
    return onnx_cast(b, ONNX_OP(b, "Div", counts, per_hour), ONNX_DOUBLE);
}

/* [N]: the hours since 1970. Sets *has_time to whether each cell could be read. */
static onnx_value read_hours(onnx_builder *b, const onnx_column *column, onnx_value *has_time)
{
    const time_format format = column->of->field->time_format;
    onnx_value cells = column->input;
    if (format == TIME_CLOCK) {
        *has_time = onnx_matches(b, cells, CLOCK);
        return hour_of_clock(b, keep_if(b, *has_time, cells, ""));
    }
    *has_time = onnx_matches(b, cells, DATE "([T ]" CLOCK ")?");
    onnx_value hours = hours_of_iso(b, keep_if(b, *has_time, cells, "1970-01-01"));
    if (column->of->hasher.takes_counts) {
        onnx_value is_no_date = ONNX_OP(b, "Not", onnx_matches(b, cells, DIGITS_DATE));
        onnx_value is_count = ONNX_OP(b, "And", onnx_matches(b, cells, EPOCH_COUNT), is_no_date);
        hours = ONNX_OP(b, "Add", hours, hours_of_count(b, keep_if(b, is_count, cells, "0")));
        *has_time = ONNX_OP(b, "Or", *has_time, is_count);
    }
    return hours;
}

/* [N][1]: `first_entry` plus the remainder of x over `divisor`, which is never negative. */
static onnx_value cyclic_entry(onnx_builder *b, onnx_value x, double divisor, double first_entry)
{
    onnx_value remainder = onnx_with(b, "Mod", x, ONNX_INT64, divisor);
    return onnx_with(b, "Add", remainder, ONNX_INT64, first_entry);
}

static onnx_value day_entries(onnx_builder *b, onnx_value days, const column_vocabulary *of)
{
    /* A mapping may not be empty, so it begins with a day that cannot occur. */
    const size_t count = 1 + of->days.count;
    int64_t *keys = onnx_allocate(b, 2 * count, sizeof *keys);
    if (keys == NULL) {
        return NULL;
    }
    int64_t *entries = keys + count;
    keys[0] = INT64_MIN;
    for (size_t i = 0; i < of->days.count; i++) {
        keys[1 + i] = of->days.at[i];
        entries[1 + i] = ENTRY_FIRST + HOURS + WEEKDAYS + (int64_t)i;
    }
    return onnx_map(
        b, days,
        &(onnx_mapping){
            .count = count, .integers = keys, .values = entries, .otherwise = ENTRY_UNKNOWN});
}

static onnx_value period_entries(onnx_builder *b, onnx_value days, const time_periods *periods)
{
    onnx_value starts =
        onnx_constant(b, ONNX_FLOAT, ONNX_LIST((int64_t)periods->count - 1), periods->starts);
    onnx_value begun = ONNX_OP(b, "GreaterOrEqual", onnx_cast(b, days, ONNX_FLOAT), starts);
    onnx_value period =
        onnx_with_list(b, "ReduceSum", onnx_cast(b, begun, ONNX_FLOAT), ONNX_LIST(1));
    return onnx_with(b, "Add", onnx_cast(b, period, ONNX_INT64), ONNX_INT64,
                     ENTRY_FIRST + HOURS + WEEKDAYS);
}

onnx_cells onnx_read_times(onnx_builder *b, const onnx_column *column)
{
    const field *of = column->of->field;
    onnx_value missing = onnx_number(b, ONNX_INT64, ENTRY_MISSING);
    if (of->time_format == TIME_ORDINAL) { /* It only orders events, so every row has one key. */
        onnx_value cells = onnx_with_list(b, "Unsqueeze", column->input, ONNX_LIST(1));
        return (onnx_cells){.rows = ONNX_OP(b, "Expand", missing, ONNX_OP(b, "Shape", cells))};
    }
    onnx_value has_time;
    onnx_value hours =
        onnx_with_list(b, "Unsqueeze", read_hours(b, column, &has_time), ONNX_LIST(1));
    onnx_value entries[3] = {cyclic_entry(b, onnx_cast(b, hours, ONNX_INT64), HOURS, ENTRY_FIRST)};
    size_t count = 1;
    onnx_value days = onnx_cast(b, divide_down(b, hours, HOURS), ONNX_INT64);
    if (of->time_format != TIME_CLOCK) { /* The first day of 1970 was a Thursday. */
        entries[count++] = cyclic_entry(b, onnx_with(b, "Add", days, ONNX_INT64, 3), WEEKDAYS,
                                        ENTRY_FIRST + HOURS);
    }
    if (of->keeps_day) {
        entries[count++] = day_entries(b, days, column->of);
    } else if (of->periods.count > 0) {
        entries[count++] = period_entries(b, days, &of->periods);
    }
    onnx_value lacks_time = is_missing(b, column);
    onnx_cells out = {.unreadable = ONNX_OP(b, "Not", ONNX_OP(b, "Or", lacks_time, has_time))};
    lacks_time = onnx_with_list(b, "Unsqueeze", lacks_time, ONNX_LIST(1));
    out.rows = ONNX_OP(b, "Where", lacks_time, missing, onnx_concat(b, entries, count, 1));
    return out;
}

/* One way to write a vector. */
typedef struct {
    const char *pattern;   /* What a whole cell matches. */
    const char *delimiter; /* As onnx_split() takes it. */
    bool is_bracketed;
} vector_form;

/* [N][length] floats. Sets *fits to whether each cell has that form and that length. */
static onnx_value read_form(onnx_builder *b, const onnx_column *column, vector_form form,
                            onnx_value *fits)
{
    const size_t length = column->of->field->vector.length;
    onnx_value texts = column->input;
    texts = keep_if(b, onnx_matches(b, texts, form.pattern), texts, "");
    if (form.is_bracketed) {
        texts = inside_brackets(b, texts);
    }
    onnx_value counts;
    onnx_value pieces = onnx_split(b, texts, form.delimiter, &counts);
    *fits = onnx_with(b, "Equal", counts, ONNX_INT64, (double)length);
    onnx_value has_digits = ONNX_OP(b, "Not", ONNX_OP(b, "Equal", pieces, onnx_text(b, "")));
    onnx_value values = onnx_cast(b, keep_if(b, has_digits, pieces, "0"), ONNX_FLOAT);
    values = onnx_pad(b, values, length, onnx_number(b, ONNX_FLOAT, 0));
    return onnx_slice(b, values, 1, 0, (int64_t)length);
}

onnx_cells onnx_read_vectors(onnx_builder *b, const onnx_column *column)
{
    const vector_scaling *scaling = &column->of->field->vector;
    const char *separator = column->of->hasher.rules.list_separator;
    const bool is_spaced = strcmp(separator, " ") == 0;
    const path plain = path_format(" *" NUMBER "( *\\Q%s\\E *" NUMBER ")* *", separator);
    const vector_form forms[] = {
        {.pattern = plain.text, .delimiter = is_spaced ? "" : separator},
        {.pattern = "\\s*\\[\\s*" NUMBER "(\\s*,\\s*" NUMBER ")*\\s*\\]\\s*",
         .delimiter = ",",
         .is_bracketed = true},
        {.pattern = "\\s*\\[ *" NUMBER "( +" NUMBER ")* *\\]\\s*",
         .delimiter = "",
         .is_bracketed = true},
    };
    const onnx_list shape = ONNX_LIST((int64_t)scaling->length);
    onnx_value centre = onnx_constant(b, ONNX_FLOAT, shape, scaling->centre);
    onnx_value values = centre; /* A missing vector is all zeros once it is centred. */
    onnx_value missing = is_missing(b, column);
    onnx_value is_present = ONNX_OP(b, "Not", missing);
    onnx_value is_read = missing;
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        onnx_value fits;
        onnx_value read = read_form(b, column, forms[i], &fits);
        fits = ONNX_OP(b, "And", fits, is_present);
        values =
            ONNX_OP(b, "Where", onnx_with_list(b, "Unsqueeze", fits, ONNX_LIST(1)), read, values);
        is_read = ONNX_OP(b, "Or", is_read, fits);
    }
    values = onnx_with(b, "Mul", ONNX_OP(b, "Sub", values, centre), ONNX_FLOAT, scaling->scale);
    onnx_cells out = {.unreadable = ONNX_OP(b, "Not", is_read)};
    out.weights = onnx_clip(b, values, ONNX_FLOAT, -MOST_SCALED_VALUE, MOST_SCALED_VALUE);
    return out;
}
