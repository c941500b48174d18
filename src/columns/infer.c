#include "columns/infer.h"

#include "base/hash.h"
#include "base/sort.h"
#include "cell/boolean.h"
#include "cell/exponent.h"
#include "columns/infer_time.h"

#define MIN_ROWS_TO_DECIDE 20
#define ID_SIGNIFICANCE 4.0 /* In standard errors. */
#define MIN_COMPANIONS 3    /* Other rows with the same value, on average. */
#define PLAINLY_TEXT 1024   /* Cells; over a hundredth of the largest sample. */
#define FEW_VALUES 256      /* A column with more values than this is taken to hold ids. */
#define WIDE_ROW 5
#define LEAST_CODE 1e15 /* The least number of more than 15 digits. */

typedef struct {
    cell_rules rules;
    pair_array order; /* The finite numbers, ascending, each with its row. */
    ARRAY(double) values;
    size_t numbers; /* Infinite and ambiguous ones too. */
    size_t texts;
    size_t codes;
    size_t fractions;
    exponent_tally long_exponents; /* Of numbers with more digits than a double keeps. */
    span first_text;
} number_counts;

static double unsortable(uint64_t bits)
{
    bits = bits >> 63 ? bits & ~(UINT64_C(1) << 63) : ~bits;
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static muster_status count_numbers(const sample *from, size_t column, bool may_be_text,
                                   number_counts *out, muster_error *error)
{
    const size_t rows = from->rows.count;
    TRY(ARRAY_RESERVE(&out->order, rows, error));
    TRY(ARRAY_RESERVE(&out->values, rows, error));
    for (size_t row = 0; row < rows; row++) {
        /* Far too much text for the rest to make it a column of numbers. */
        if (may_be_text && out->texts >= PLAINLY_TEXT && out->texts > out->numbers) {
            return MUSTER_OK;
        }
        const span text = sample_cell(from, column, row);
        const numeral read = cell_read_number(out->rules, text, from->rows.at[row].style);
        if (read.kind == NUMBER_TEXT) {
            out->first_text = out->texts++ == 0 ? text : out->first_text;
        } else if (read.kind != NUMBER_MISSING) {
            out->numbers++;
            out->codes += read.is_code;
            if (out->rules.version >= RULES_2 && fabs(read.value) >= LEAST_CODE) {
                exponent_count(&out->long_exponents, text);
            }
            out->fractions += read.kind == NUMBER_AMBIGUOUS || read.value != floor(read.value);
            if (isfinite(read.value)) {
                out->order.at[out->order.count++] = (sort_pair){sample_sortable(read.value), row};
            }
        }
    }
    TRY(sort_pairs(out->order.at, out->order.count, error));
    for (size_t i = 0; i < out->order.count; i++) {
        out->values.at[i] = unsortable(out->order.at[i].key);
    }
    return MUSTER_OK;
}

static muster_status count_distinct(const sample *from, size_t column, cell_rules rules,
                                    inference *out, span first_values[FEW_VALUES],
                                    muster_error *error)
{
    const size_t size = 2 * from->rows.count + 1;
    uint64_t *seen;
    TRY(ALLOCATE(&seen, size, error));
    for (size_t row = 0; row < from->rows.count; row++) {
        const span text = sample_cell(from, column, row);
        if (cell_is_missing_under(rules, text)) {
            out->missing++;
            continue;
        }
        const uint64_t hash = XXH3_64bits(text.data, text.size) | 1;
        size_t slot = (hash >> 32) * size >> 32;
        while (seen[slot] != 0 && seen[slot] != hash) {
            slot = slot + 1 < size ? slot + 1 : 0;
        }
        if (seen[slot] == 0 && out->distinct++ < FEW_VALUES) {
            first_values[out->distinct - 1] = text;
        }
        seen[slot] = hash;
    }
    free(seen);
    return MUSTER_OK;
}

/* Names are folded to lower case, so userId has become "userid". */
bool infer_is_named_like_id(const char *name)
{
    static const char *const last_words[] = {
        "id",  "ids", "uid",     "uuid",     "guid", "code", "key",  "hash",
        "sku", "zip", "zipcode", "postcode", "isbn", "ean",  "user", "item",
    };
    static const char *const english[] = {"paid",  "bid",   "valid",  "grid",  "acid",  "liquid",
                                          "solid", "rapid", "hybrid", "humid", "fluid", "covid",
                                          "lipid", "void",  "mid",    "aid",   "kid"};
    const char *gap = strrchr(name, '_');
    const char *last = gap != NULL ? gap + 1 : name;
    const size_t size = strlen(last);
    for (size_t i = 0; i < COUNT_OF(last_words); i++) {
        /* "clicks_per_user" is an amount. */
        if (strcmp(last, last_words[i]) == 0 && strstr(name, "per_") == NULL) {
            return true;
        }
    }
    for (size_t i = 0; i < COUNT_OF(english); i++) {
        const size_t length = strlen(english[i]);
        if (size >= length && strcmp(last + size - length, english[i]) == 0 &&
            (size == length || length > 3)) {
            return false;
        }
    }
    return strncmp(name, "id_", 3) == 0 || (size > 2 && strcmp(last + size - 2, "id") == 0);
}

/* The labels of the rows that share one value, less the mean label. */
typedef struct {
    double rows;
    double sum;
    double squares;
} label_group;

/* The truth of `head` in the row of the number at place `at` in the order. */
static float truth_at(const sample *from, const number_counts *found, size_t at, size_t head)
{
    return from->truths.at[found->order.at[at].value * from->heads + head];
}

static label_group next_group(const sample *from, const number_counts *found, size_t head,
                              size_t *at, double mean)
{
    label_group group = {0};
    const uint64_t key = found->order.at[*at].key;
    for (; *at < found->order.count && found->order.at[*at].key == key; ++*at) {
        const sample_row *row = &from->rows.at[found->order.at[*at].value];
        /* In a wide table equal rows are copies, and would agree on the label for that reason. */
        const double residual = truth_at(from, found, *at, head) - mean;
        if ((!row->is_copy || from->columns < WIDE_ROW) && !isnan(residual)) {
            group = (label_group){.rows = group.rows + 1,
                                  .sum = group.sum + residual,
                                  .squares = group.squares + residual * residual};
        }
    }
    return group;
}

/* An amount's effect on the label changes little from one value to the next; an id's jumps. So
 * compare how much rows with the same value agree with how much rows with adjacent values do. */
static bool jumps_for_head(const sample *from, const number_counts *found, size_t head)
{
    double mean = 0;
    double observed = 0;
    for (size_t i = 0; i < found->order.count; i++) {
        const float value = truth_at(from, found, i, head);
        mean += isnan(value) ? 0 : value;
        observed += !isnan(value);
    }
    if (observed == 0) {
        return false;
    }
    mean /= observed;
    double total = 0;
    double variance = 0;
    double companions = 0;
    label_group before = {0};
    for (size_t at = 0; at < found->order.count;) {
        const label_group group = next_group(from, found, head, &at, mean);
        if (group.rows >= 2 && before.rows >= 1) {
            const double same =
                (group.sum * group.sum - group.squares) / (group.rows * (group.rows - 1));
            const double adjacent = group.sum / group.rows * before.sum / before.rows;
            const double weight = MIN(group.rows - 1, 16) * MIN(before.rows, 4);
            total += weight * (same - adjacent);
            variance += weight * (same - adjacent) * weight * (same - adjacent);
        }
        companions += group.rows * (group.rows - 1) / observed;
        before = group;
    }
    /* Values that hardly repeat in the whole input could only be memorised, whatever they are. */
    companions *= (double)from->total_rows / (double)from->rows.count;
    return companions >= MIN_COMPANIONS && total > ID_SIGNIFICANCE * sqrt(variance);
}

static bool behaves_like_id(const sample *from, const number_counts *found)
{
    for (size_t head = 0; head < from->heads; head++) {
        if (jumps_for_head(from, found, head)) {
            return true;
        }
    }
    return false;
}

static bins_method choose_bins(number_counts *found, inference *out)
{
    static const char *const methods[] = {"one for each value", "doubling in width", "by quantile"};
    out->field.kind = FIELD_NUMBER;
    profile_set_range(&out->field.profile, found->values.at, found->order.count);
    const bins_method method =
        bins_choose(found->values.at, found->order.count, found->rules.version, &out->field);
    const bins_method used = out->numbers == NUMBERS_FINE
                                 ? bins_refine(found->values.at, found->order.count, &out->field)
                                 : method;
    NOTES_ADD(&out->notes, "%zu bin%s, %s", out->field.edge_count + 1,
              out->field.edge_count > 0 ? "s" : "", methods[used]);
    if (out->numbers == NUMBERS_SMOOTH) {
        smooth_choose_knots(found->values.at, found->order.count, &out->field.knots);
    }
    if (out->field.knots.count > 0) {
        NOTES_APPEND(&out->notes, ", and interpolated");
    }
    out->is_split = out->earlier != NULL &&
                    bins_split(found->values.at, found->order.count, out->earlier, &out->field);
    advice_on_precision(found->values.at, found->order.count, &out->field, &out->notes);
    return method;
}

size_t infer_tolerated_mistakes(size_t values)
{
    return values < MIN_ROWS_TO_DECIDE ? 0 : MAX(1, values / 100);
}

/* Why the column is not one of numbers, or NULL. */
static const char *why_not_numbers(const number_counts *found, const inference *column)
{
    if (found->numbers == 0 || found->texts > infer_tolerated_mistakes(found->numbers)) {
        return "";
    }
    if (found->fractions > 0) {
        return NULL;
    }
    if (found->codes > 0 || found->long_exponents.complete > found->long_exponents.shortened) {
        return "digits with leading zeros or more than 15 places";
    }
    if (column->is_categorical) {
        return "whole numbers, in a categorical column";
    }
    return infer_is_named_like_id(column->field.name) ? "whole numbers, named like ids" : NULL;
}

static void decide(const sample *from, size_t column, number_counts *found, inference *out)
{
    column_notes *notes = &out->notes;
    const char *why_not = why_not_numbers(found, out);
    if (why_not == NULL) {
        const bins_method method = choose_bins(found, out);
        if (found->fractions > 0) {
            return;
        }
        if (method == BINS_EXACT || !behaves_like_id(from, found)) {
            advice_on_row_index(from, column, out->distinct, notes);
            if (method != BINS_EXACT && !notes->needs_a_look) {
                const char *doubt = "read as amounts: if they are ids, use --categorical";
                NOTES_ADD(notes, "%s", doubt);
                if (method == BINS_QUANTILES) {
                    advice_mark(notes, doubt);
                }
            }
            advice_on_rounding(from, column, notes);
            return;
        }
        why_not = "whole numbers whose effect jumps from one to the next, like ids";
    }
    out->field = (field){
        .name = out->field.name, .kind = FIELD_CATEGORY, .is_boolean = out->field.is_boolean};
    *notes = (column_notes){0};
    NOTES_ADD(notes, "%s", why_not);
    if (why_not[0] == '\0' && found->numbers > found->texts) {
        ADVISE(notes, "mostly numbers, but %zu cells are text, such as \"%s\"", found->texts,
               text_excerpt(found->first_text).text);
    }
    advice_on_single_values(from, column, notes);
    const size_t present = from->rows.count - out->missing;
    /* Had each value come twice, the sample would hold about this many pairs. */
    const double pairs = (double)present * (double)from->rows.count / 2 / (double)from->total_rows;
    if (!notes->needs_a_look && out->distinct == present && pairs >= MIN_ROWS_TO_DECIDE) {
        ADVISE(notes, "differs in every row, so it can only be memorised: consider --ignore");
    }
    if (found->texts == 0 && found->fractions == 0 && !notes->needs_a_look) {
        advice_on_row_index(from, column, out->distinct, notes);
    }
}

/* A column of 0 and 1 is one of numbers, since a rare 2 may lie outside the sample. With any other
 * spelling it is a category. Both kinds give the same keys. */
static void settle_boolean(const number_counts *found, inference *out)
{
    out->notes = (column_notes){.text = "a boolean"};
    if (out->is_given) {
        double values[] = {0, 1};
        profile_set_range(&out->field.profile, values, COUNT_OF(values));
        bins_choose(values, COUNT_OF(values), found->rules.version, &out->field);
    } else {
        out->field = (field){.name = out->field.name, .kind = FIELD_CATEGORY, .is_boolean = true};
    }
}

static muster_status choose_kind(const sample *from, size_t column, cell_rules rules,
                                 inference *out, muster_error *error)
{
    if (out->is_given && out->field.kind == FIELD_TIME && !out->keeps_place) {
        return infer_event_time(from, column, rules, out, error);
    }
    if (out->is_given && out->field.kind != FIELD_NUMBER) {
        return MUSTER_OK;
    }
    number_counts found = {.rules = rules};
    const muster_status status = count_numbers(from, column, !out->is_given, &found, error);
    if (status == MUSTER_OK && out->is_given) {
        choose_bins(&found, out);
    } else if (status == MUSTER_OK) {
        decide(from, column, &found, out);
        out->field.is_undecided =
            out->distinct == 0 || (out->field.kind == FIELD_NUMBER && out->field.edge_count == 0);
    }
    if (out->field.is_boolean && found.texts > 0) {
        settle_boolean(&found, out);
    }
    const size_t present = from->rows.count - out->missing;
    if (present < MIN_ROWS_TO_DECIDE && from->rows.count < from->total_rows / 2) {
        ADVISE(&out->notes, "too rarely filled to judge: the sample has only %zu of its values",
               present);
    }
    free(found.order.at);
    free(found.values.at);
    TRY(status);
    if (rules.version < RULES_2 || out->is_given || out->field.is_boolean) {
        return MUSTER_OK;
    }
    return found.texts > found.numbers ? infer_time_from_text(from, column, rules, out, error)
                                       : infer_time_from_numbers(from, column, out, error);
}

muster_status infer_column(const sample *from, size_t column, cell_rules rules, inference *out,
                           muster_error *error)
{
    span values[FEW_VALUES] = {0};
    TRY(count_distinct(from, column, rules, out, values, error));
    const bool has_few_values = out->distinct <= FEW_VALUES;
    out->field.is_boolean = rules.version >= RULES_2 && out->field.kind <= FIELD_NUMBER &&
                            has_few_values && boolean_fits(values, out->distinct);
    TRY(choose_kind(from, column, rules, out, error));
    if (out->field.kind == FIELD_MULTI || out->field.kind == FIELD_SEQUENCE) {
        advice_on_separator(from, column, rules, &out->notes);
    }
    if (out->field.kind != FIELD_CATEGORY || out->field.is_boolean) {
        return MUSTER_OK;
    }
    if (out->missing > 0 && out->distinct > 0) {
        advice_on_missing(from, column, rules, &out->notes);
    }
    return has_few_values ? advice_on_spelling(values, out->distinct, rules, &out->notes, error)
                          : MUSTER_OK;
}
