#include "columns/drift.h"

#include "base/random.h"
#include "columns/drift_column.h"
#include "columns/infer.h"
#include "input/chunk.h"

#include <ctype.h>
#include <stdio.h>

/* The mean gap between the rows that are looked at grows by 1 in this many rows. */
#define ROWS_PER_STRIDE 2048
/* The text of so many rows is read even where the model knows it, to find rounded ids. */
#define ROWS_READ_IN_FULL 256
/* After those, the spelling of ids is studied in one of so many rows that are looked at. */
#define ROWS_PER_SPELLING 6
/* With fewer bins, a column may well be 0 throughout, as a flag or a weekday may. */
#define FEWEST_EDGES_TO_COLLAPSE 8

/* In a column of 0 and 1, other numbers get a warning once they have this fraction. */
#define NOT_BOOLEAN_ALARMING 0.05
/* Numbers at 0 get a warning once they take this fraction of those that used to lie elsewhere. */
#define ZEROS_ALARMING 0.8
/* A number within this fraction of the range's size has not changed its unit, however narrow the
 * range is. Times and dates move so. */
#define SAME_UNIT 0.1
/* A scaled vector is far if its squared norm, which was 1 on average in training, is above this. By
 * Markov's inequality fewer than ODD_EXPECTED of training's were. */
#define FAR_SQUARED_NORM 25
/* Missing values get a warning once they take this fraction of the cells that used to be filled. */
#define LOST_ALARMING 0.3

/* One row that is looked at. */
typedef struct {
    scan_chunk *chunk;
    size_t row;            /* In the chunk. */
    const uint64_t *words; /* The encoded row. */
    fault_row counted;     /* What a fault_rate needs of it. */
} sampled_row;

static bool model_knows(const drift *self, uint64_t key)
{
    return self->baseline.model != NULL && self->baseline.has_key(self->baseline.model, key);
}

static void choose_reference(const drift *self, const field *trained, drift_column *column)
{
    const field *of = column->hasher.field;
    /* A column that had nothing to learn from is about to be learned. */
    column->is_compared = !(trained->is_undecided && self->baseline.purpose == DRIFT_TRAINING) &&
                          (trained->edge_count == 0) == (of->edge_count == 0);
    column->is_split = bins_were_split(trained, of);
    column->reference = trained->profile;
    if (!trained->profile.is_present) {
        /* A model still shows whether it saw missing values, and how high its bins go. */
        column->reference = (profile){.missing = model_knows(self, column->hasher.missing_key),
                                      .has_range = of->edge_count > 2,
                                      .low = of->edges[0],
                                      .high = of->edges[MAX(of->edge_count, 1) - 1]};
    }
    const double missing = column->reference.missing;
    column->missing.expected = missing;
    column->missing.alarming = column->is_optional ? 1 : missing + LOST_ALARMING * (1 - missing);
    const bool is_blind =
        !trained->profile.is_present && of->kind != FIELD_NUMBER && !column->holds_ids;
    column->odd.expected = ODD_EXPECTED;
    if (trained->profile.is_present && of->kind == FIELD_NUMBER) {
        column->odd.expected = trained->profile.far;
    } else if (trained->profile.is_present && self->baseline.purpose != DRIFT_VALIDATION) {
        column->odd.expected = 0; /* The model knows the rare values of its own training. */
    }
    column->odd.alarming = is_blind ? NEW_ALARMING : ODD_ALARMING;
    if (of->kind == FIELD_VECTOR) {
        column->odd.expected = ODD_EXPECTED;
    }
    if (is_boolean_number(of)) {
        column->odd.alarming = NOT_BOOLEAN_ALARMING;
    }
    const profile *usual = &column->reference;
    column->reads_inner_bins =
        of->edge_count > 0 && !(profile_fits_range(usual, of->edges[0]) &&
                                profile_fits_range(usual, of->edges[of->edge_count - 1]));
    /* A range that lacks 0 shows by itself that numbers have shrunk. */
    if (usual->is_present && usual->has_range && usual->low <= 0 &&
        of->edge_count >= FEWEST_EDGES_TO_COLLAPSE) {
        column->zeros.expected = MAX(usual->zeros, PROFILE_FEW_ZEROS);
        column->zeros.alarming = 1 - (1 - ZEROS_ALARMING) * (1 - column->zeros.expected);
    }
}

/* `self` is among the columns of a drift, and those before it are open. */
static void open_column(drift_column *self, const schema *layout, const field *of)
{
    hasher_prepare(&self->hasher, layout, of);
    const size_t index = (size_t)(of - layout->fields.at);
    const field *before = of - (index > 0);
    self->word = index == 0 ? 1 : self[-1].word + MAX(1, row_float_words(before->vector.length));
    self->is_optional = schema_is_optional(layout, of);
    self->missing = self->odd = self->zeros = (fault_rate){.alarming = 1, .current.file = ""};
    self->holds_ids = infer_is_named_like_id(of->name) || of->kind == FIELD_SEQUENCE ||
                      (layout->user != NULL && strcmp(of->name, layout->user) == 0) ||
                      (layout->item != NULL && strcmp(of->name, layout->item) == 0);
    self->least = INFINITY;
    self->most = -INFINITY;
    double nearest = INFINITY; /* The edge that is nearest to 0. */
    for (size_t i = 0; i < of->edge_count; i++) {
        nearest = fabs(of->edges[i]) < fabs(nearest) ? of->edges[i] : nearest;
    }
    self->zero_keys[0] = hasher_number_key(&self->hasher, 0);
    self->zero_keys[1] = hasher_number_key(&self->hasher, of->edges[0] < 0 ? 1.5 * nearest : 0);
}

/* A history that was built from the rows has no profile of its own, so a given one is compared with
 * the item's column. */
static void borrow_history_reference(drift *self)
{
    const schema *layout = self->layout;
    if (schema_has_history(layout)) {
        const size_t history = (size_t)(schema_find(layout, SCHEMA_HISTORY) - layout->fields.at);
        const size_t item = (size_t)(schema_find(layout, layout->item) - layout->fields.at);
        if (self->columns[history].reference.missing == 1) {
            self->columns[history].reference = self->columns[item].reference;
        }
    }
}

/* The namesake of a field. It has the same place unless --init-from has changed the columns. */
static const field *find_trained(const schema *trained, const schema *layout, size_t index)
{
    const char *name = layout->fields.at[index].name;
    return index < trained->fields.count && strcmp(trained->fields.at[index].name, name) == 0
               ? &trained->fields.at[index]
               : schema_find(trained, name);
}

muster_status drift_open(drift *self, const schema *layout, drift_baseline baseline,
                         muster_error *error)
{
    *self = (drift){.layout = layout, .baseline = baseline};
    TRY(ALLOCATE(&self->columns, layout->fields.count, error));
    for (size_t i = 0; i < layout->fields.count; i++) {
        drift_column *column = &self->columns[i];
        open_column(column, layout, &layout->fields.at[i]);
        const field *trained =
            baseline.trained != NULL ? find_trained(baseline.trained, layout, i) : NULL;
        if (trained != NULL) {
            choose_reference(self, trained, column);
        }
    }
    borrow_history_reference(self);
    return MUSTER_OK;
}

/* The values of one cell: one, or those of a list. */
typedef struct {
    size_t present;
    size_t unknown; /* To the model. */
    size_t odd;     /* Unknown, and unlike the reference. */
} cell_counts;

/* Whether the rows that pass now are gathered into a profile. */
static bool is_profiling(const drift *self)
{
    return self->baseline.purpose == DRIFT_TRAINING || self->baseline.first_held_out > 0;
}

/* Whether a finite number is unlike the reference. */
static bool is_odd_number(drift_column *column, double value, double weight)
{
    const profile *usual = &column->reference;
    if (is_boolean_number(column->hasher.field)) {
        return value != 0 && value != 1;
    }
    /* The bins of a model without profiles do not say how low the numbers went. */
    const bool is_comparable = usual->is_present || (usual->has_range && value > usual->high);
    if (!is_comparable || profile_fits_range(usual, value)) {
        return false;
    }
    const bool has_moved =
        usual->has_range && fabs(value - usual->high) < SAME_UNIT * fabs(usual->high);
    column->moved += has_moved * weight;
    return !has_moved;
}

static double read_number(const drift_column *column, const sampled_row *at, size_t index)
{
    const span text = scan_text(at->chunk, at->row, index);
    return hasher_read_number(&column->hasher, text, at->chunk->file.style).value;
}

/* Reads the cell's text only if the row lacks the key of its bin, or that leaves a doubt. */
static cell_counts look_at_number(drift *self, const sampled_row *at, size_t index)
{
    drift_column *column = &self->columns[index];
    const field_hasher *hasher = &column->hasher;
    const uint64_t key = hasher->field->knots.count > 0
                             ? hasher_number_key(hasher, read_number(column, at, index))
                             : at->words[column->word];
    fault_rate_add(&column->zeros, &at->counted,
                   key == column->zero_keys[0] || key == column->zero_keys[1]);
    const bool is_in_doubt = column->reads_inner_bins || key == hasher->bin_keys[1] ||
                             key == hasher->bin_keys[1 + hasher->field->edge_count];
    if (!(column->is_compared && is_in_doubt) && self->baseline.first_held_out == 0) {
        return (cell_counts){.present = 1};
    }
    const double value = read_number(column, at, index);
    if (!isfinite(value)) {
        return (cell_counts){.present = 1};
    }
    column->least = MIN(column->least, value);
    column->most = MAX(column->most, value);
    return (cell_counts){.present = 1, .odd = is_odd_number(column, value, at->counted.weight)};
}

static bool model_knows_text(const drift *self, const drift_column *column, span value)
{
    return model_knows(self, hasher_text_key(&column->hasher, value));
}

/* Whether the model knows a short value in lower case or in upper case. */
static bool knows_in_other_case(const drift *self, const drift_column *column, span value)
{
    char lower[sizeof(short_text)];
    char upper[sizeof(short_text)];
    const size_t size = MIN(value.size, sizeof lower);
    for (size_t i = 0; i < size; i++) {
        lower[i] = (char)tolower((uint8_t)value.data[i]);
        upper[i] = (char)toupper((uint8_t)value.data[i]);
    }
    return model_knows_text(self, column, (span){lower, size}) ||
           model_knows_text(self, column, (span){upper, size});
}

/* Whether the model knows a fraction as it is written before or after float32 has rounded it. */
static bool knows_in_other_precision(const drift *self, const drift_column *column, span value)
{
    static const int precisions[] = {6, 7, 15, 16, 17};
    if (memchr(value.data, '.', value.size) == NULL) {
        return false;
    }
    const numeral read = number_read(value, STYLE_POINT);
    for (size_t i = 0; read.kind == NUMBER_VALID && i < COUNT_OF(precisions); i++) {
        char text[32];
        snprintf(text, sizeof text, "%.*g", precisions[i], (float)read.value);
        if (strtof(text, NULL) == (float)read.value &&
            model_knows_text(self, column, span_of(text))) {
            return true;
        }
    }
    return false;
}

/* Whether a value that the model lacks is unlike the training data's. */
static bool is_odd_value(const drift *self, drift_column *column, span value)
{
    const profile *usual = &column->reference;
    if (!usual->is_present) {
        return !column->holds_ids || knows_in_other_case(self, column, value);
    }
    if (profile_has_word(usual, value)) {
        return false;
    }
    if (!profile_fits_spelling(usual, value) || knows_in_other_precision(self, column, value)) {
        return true;
    }
    column->new_words += usual->words.count > 0;
    return usual->words.count > 0;
}

static inline muster_status look_at_value(drift *self, drift_column *column, span value,
                                          cell_counts *counts, muster_error *error)
{
    if (exponent_may_be_used(value) || self->looked_at < ROWS_READ_IN_FULL ||
        self->looked_at % ROWS_PER_SPELLING == 0) {
        exponent_count(&column->exponents, value);
    }
    TRY(hasher_spell(&column->hasher, &value, &self->scratch.spelled, error));
    if (value.size == 0) {
        return MUSTER_OK;
    }
    counts->present++;
    if (is_profiling(self) || column->reference.words.count > 0) {
        profile_add(&column->values, value);
    }
    if (column->is_compared && !model_knows_text(self, column, value)) {
        counts->unknown++;
        counts->odd += is_odd_value(self, column, value);
    }
    return MUSTER_OK;
}

/* Whether the key of a category says all that there is to say of its cell. A profile needs every
 * word of a few, but only some ids. */
static bool needs_no_text(const drift *self, const drift_column *column, uint64_t key)
{
    if (self->looked_at < ROWS_READ_IN_FULL || column->reference.words.count > 0 ||
        (is_profiling(self) &&
         (self->looked_at % ROWS_PER_SPELLING == 0 || profile_may_be_words(&column->values)))) {
        return false;
    }
    return !column->is_compared || model_knows(self, key);
}

/* A vector at the very centre cannot be told from a missing one, except by its text. */
static cell_counts look_at_vector(const drift_column *column, const uint64_t *cell, span text)
{
    double squares = 0;
    for (size_t i = 0; i < column->hasher.field->vector.length; i++) {
        float value;
        memcpy(&value, (const char *)cell + i * sizeof value, sizeof value);
        squares += (double)value * value;
    }
    const cell_rules rules = column->hasher.rules;
    const bool is_missing = squares == 0 && (cell_is_missing_under(rules, text) ||
                                             list_open(text, rules).rest.size == 0);
    return (cell_counts){.present = !is_missing, .odd = squares > FAR_SQUARED_NORM};
}

static muster_status look_at_list(drift *self, drift_column *column, span text, cell_counts *counts,
                                  muster_error *error)
{
    for (list_reader list = list_open(text, column->hasher.rules); list.rest.size > 0;) {
        span value;
        TRY(list_next(&list, &value, &self->scratch.unquoted, error));
        TRY(look_at_value(self, column, value, counts, error));
    }
    return MUSTER_OK;
}

/* Leaves `counts` as it is if the cell is missing. */
static muster_status count_values(drift *self, const sampled_row *at, size_t index,
                                  cell_counts *counts, muster_error *error)
{
    drift_column *column = &self->columns[index];
    const field_hasher *hasher = &column->hasher;
    if (hasher->kind <= FIELD_NUMBER) {
        const uint64_t word = at->words[column->word];
        if (word == hasher_missing_word(hasher)) {
            return MUSTER_OK;
        }
        if (hasher->kind == FIELD_NUMBER) {
            *counts = look_at_number(self, at, index);
            return MUSTER_OK;
        }
        if (needs_no_text(self, column, word)) {
            counts->present = 1;
            return MUSTER_OK;
        }
    }
    if (!scan_has_column(at->chunk, index)) {
        return MUSTER_OK;
    }
    const span text = scan_text(at->chunk, at->row, index);
    switch (hasher->kind) {
    case FIELD_CATEGORY:
        return look_at_value(self, column, text, counts, error);
    case FIELD_TIME:
        counts->present = !timestamp_is_missing(hasher->rules, text);
        return MUSTER_OK;
    case FIELD_VECTOR:
        *counts = look_at_vector(column, at->words + column->word, text);
        return MUSTER_OK;
    default:
        return look_at_list(self, column, text, counts, error);
    }
}

static muster_status look_at_cell(drift *self, const sampled_row *at, size_t index,
                                  muster_error *error)
{
    drift_column *column = &self->columns[index];
    cell_counts counts = {0};
    TRY(count_values(self, at, index, &counts, error));
    fault_rate_add(&column->missing, &at->counted, counts.present == 0);
    if (counts.present > 0 && column->is_compared) {
        const bool is_odd = counts.odd * 2 > counts.present;
        const double peak = column->odd.peak.excess;
        fault_rate_add(&column->odd, &at->counted, is_odd);
        if (is_odd && (column->odd_example.text[0] == '\0' || column->odd.peak.excess > peak)) {
            column->odd_example = text_excerpt(scan_text(at->chunk, at->row, index));
        }
        column->odd_values += counts.odd;
        column->new_cells += counts.unknown > 0;
    }
    return MUSTER_OK;
}

/* Completes `out` from the rows that have passed. */
static void write_profile(const drift_column *column, profile *out)
{
    out->is_present = true;
    out->missing = fault_rate_mean(&column->missing);
    if (column->hasher.field->edge_count >= FEWEST_EDGES_TO_COLLAPSE && column->zeros.rows > 0) {
        out->zeros = fault_rate_mean(&column->zeros);
    }
    profile_set_spelling(out, &column->values, column->holds_ids);
}

/* Makes the rows that have passed the reference for the rest. */
static void begin_holdout(drift *self)
{
    for (size_t i = 0; i < self->layout->fields.count; i++) {
        drift_column *column = &self->columns[i];
        field trained = self->layout->fields.at[i];
        /* The schema's range is free of outliers, but was taken from the held-out rows too. */
        const double low = MAX(column->least, trained.profile.low);
        const double high = MIN(column->most, trained.profile.high);
        trained.profile = (profile){.has_range = column->least <= column->most,
                                    .low = low <= high ? low : column->least,
                                    .high = low <= high ? high : column->most};
        write_profile(column, &trained.profile);
        *column = (drift_column){0};
        open_column(column, self->layout, &self->layout->fields.at[i]);
        choose_reference(self, &trained, column);
    }
    borrow_history_reference(self);
    self->baseline.first_held_out = self->looked_at = 0;
    self->first_row = self->next_row = self->rows;
}

/* The mean gap after row number `row`, if the rows that are judged begin at `first_row`. */
static uint64_t stride_at(const drift *self, uint64_t row, uint64_t first_row)
{
    return 1 + (row - first_row) / (ROWS_PER_STRIDE >> self->baseline.thinning);
}

/* The next row to look at. Equal gaps could fall in step with a pattern in the rows. */
static uint64_t row_after(const drift *self, uint64_t row, uint64_t first_row)
{
    return row + 1 + random_at(RANDOM_SAMPLE, row) % (2 * stride_at(self, row, first_row) - 1);
}

muster_status drift_list_rows(const drift *self, uint64_t rows, u64_array *out, muster_error *error)
{
    const uint64_t held_out = self->baseline.first_held_out;
    const uint64_t bounds[] = {0, held_out > 0 ? MIN(held_out, rows) : rows, rows};
    for (size_t i = 0; i + 1 < COUNT_OF(bounds); i++) {
        for (uint64_t row = bounds[i]; row < bounds[i + 1]; row = row_after(self, row, bounds[i])) {
            TRY(ARRAY_APPEND(out, &row, 1, error));
        }
    }
    return MUSTER_OK;
}

muster_status drift_observe(drift *self, scan_chunk *chunk, const uint64_t *rows,
                            muster_error *error)
{
    for (size_t row = 0; row < chunk->rows.count; row++) {
        if (chunk->rows.at[row].is_bad) {
            self->bad_rows++;
            continue;
        }
        const uint64_t *words = rows;
        rows += row_words(rows);
        if (self->baseline.first_held_out > 0 && self->rows > 0 &&
            self->rows + self->bad_rows >= self->baseline.first_held_out) {
            begin_holdout(self);
        }
        if (self->rows++ != self->next_row) {
            continue;
        }
        const uint64_t number = self->next_row;
        const uint64_t stride = stride_at(self, number, self->first_row);
        const sampled_row at = {
            .chunk = chunk,
            .row = row,
            .words = words,
            .counted = {.number = number, .weight = (double)stride, .file = chunk->file.name}};
        for (size_t i = 0; i < self->layout->fields.count; i++) {
            TRY(look_at_cell(self, &at, i, error));
        }
        self->looked_at++;
        self->next_row = row_after(self, number, self->first_row);
    }
    return MUSTER_OK;
}

void drift_write_profiles(const drift *self, schema *layout)
{
    for (size_t i = 0; i < layout->fields.count && self->looked_at > 0; i++) {
        write_profile(&self->columns[i], &layout->fields.at[i].profile);
    }
}

void drift_close(drift *self)
{
    free(self->columns);
    cell_scratch_free(&self->scratch);
    *self = (drift){0};
}
