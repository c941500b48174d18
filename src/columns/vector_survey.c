#include "columns/vector_survey.h"

#include "features/vector.h"

#include <float.h>

#define VECTORS_WANTED 2048 /* About so many of each column are read. */
#define MOST_LENGTHS 8      /* Vectors of any further length are not counted. */

/* The running mean and spread (Welford's method) of the vectors of one length. */
typedef struct {
    size_t length;
    uint64_t count;
    double *means;  /* [length] */
    double squares; /* The sum of the squared distances from the mean. */
} vector_moments;

typedef struct {
    inference *inferred;
    uint64_t highest_draw; /* The rows with a draw up to this are read. */
    vector_moments lengths[MOST_LENGTHS];
    muster_error first_fault; /* Its text is "" if every cell was a vector. */
} surveyed_column;

typedef struct {
    cell_rules rules;
    wanted_columns wanted;
    surveyed_column *columns; /* One for each wanted name. */
    byte_array scratch;
    f32_array values;
} survey;

static muster_status add_vector(surveyed_column *column, const f32_array *values,
                                muster_error *error)
{
    for (size_t i = 0; i < MOST_LENGTHS; i++) {
        vector_moments *moments = &column->lengths[i];
        if (moments->length == 0) {
            moments->length = values->count;
            TRY(ALLOCATE(&moments->means, values->count, error));
        }
        if (moments->length != values->count) {
            continue;
        }
        const double share = 1 / (double)++moments->count;
        for (size_t place = 0; place < values->count; place++) {
            const double distance = values->at[place] - moments->means[place];
            moments->means[place] += distance * share;
            moments->squares += distance * (values->at[place] - moments->means[place]);
        }
        break;
    }
    return MUSTER_OK;
}

static muster_status survey_cell(survey *self, scan_chunk *chunk, size_t row, size_t index,
                                 muster_error *error)
{
    surveyed_column *column = &self->columns[index];
    cell_fault fault;
    TRY(vector_read(scan_text(chunk, row, index), self->rules, &self->scratch, &self->values,
                    &fault, error));
    if (fault.text[0] == '\0') {
        return self->values.count > 0 ? add_vector(column, &self->values, error) : MUSTER_OK;
    }
    /* The encoder counts the row if it may be skipped. */
    if (column->first_fault.text[0] == '\0') {
        const uint64_t bad_rows = chunk->bad_rows;
        chunk->bad_rows = 0;
        const muster_status status = scan_fail(chunk, row, index, error, "%s", fault.text);
        chunk->bad_rows = bad_rows;
        column->first_fault = *error;
        return chunk->skips_bad_rows ? MUSTER_OK : scan_skip(chunk, row, status, error);
    }
    return MUSTER_OK;
}

static muster_status leave_to_commit(void *context, scan_chunk *chunk, muster_error *error)
{
    return MUSTER_OK;
}

/* Sums in the order of the rows, so that the result does not depend on where chunks end. */
static muster_status survey_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    survey *self = context;
    for (size_t row = 0; row < chunk->rows.count; row++) {
        const uint64_t draw = scan_row_draw(chunk, row);
        for (size_t i = 0; i < self->wanted.names.count && !chunk->rows.at[row].is_bad; i++) {
            if (draw <= self->columns[i].highest_draw) {
                TRY(survey_cell(self, chunk, row, i, error));
            }
        }
    }
    return MUSTER_OK;
}

static muster_status conclude(const surveyed_column *column, muster_error *error)
{
    inference *out = column->inferred;
    const vector_moments *usual = &column->lengths[0];
    for (size_t i = 1; i < MOST_LENGTHS; i++) {
        usual = column->lengths[i].count > usual->count ? &column->lengths[i] : usual;
    }
    if (usual->count == 0) {
        return column->first_fault.text[0] != '\0'
                   ? FAIL(error, MUSTER_INVALID, "%s", column->first_fault.text)
                   : FAIL(error, MUSTER_INVALID, "--vector %s: that column is empty",
                          out->field.name);
    }
    vector_scaling *scaling = &out->field.vector;
    TRY(ALLOCATE(&scaling->centre, usual->length, error));
    scaling->length = usual->length;
    for (size_t i = 0; i < usual->length; i++) {
        scaling->centre[i] = (float)usual->means[i];
    }
    const double spread = sqrt(usual->squares / (double)usual->count);
    scaling->scale = spread > 0 ? (float)MAX(FLT_MIN, MIN(1 / spread, FLT_MAX)) : 1;
    return MUSTER_OK;
}

/* The draw below which about VECTORS_WANTED of the column's cells are filled. */
static uint64_t choose_highest_draw(const sample *taken, const inference *column)
{
    const double filled = (double)(taken->rows.count - column->missing) /
                          (double)MAX(taken->rows.count, 1) * (double)taken->total_rows;
    return filled > 2 * VECTORS_WANTED ? (uint64_t)ldexp(VECTORS_WANTED / filled, 64) : UINT64_MAX;
}

static muster_status run(survey *self, const input *from, const sample *taken, inference *columns,
                         muster_error *error)
{
    strings *names = &self->wanted.names;
    _Atomic uint64_t highest_draw = 0;
    for (size_t i = 0; i < taken->columns; i++) {
        if (columns[i].field.kind == FIELD_VECTOR && columns[i].field.vector.length == 0) {
            const uint64_t draw = choose_highest_draw(taken, &columns[i]);
            self->columns[names->count] =
                (surveyed_column){.inferred = &columns[i], .highest_draw = draw};
            highest_draw = MAX(highest_draw, draw);
            TRY(strings_add(names, span_of(columns[i].field.name), error));
        }
    }
    self->wanted.required = names->count;
    const scan_sink sink = {
        .stage = "surveying", .context = self, .work = leave_to_commit, .commit = survey_chunk};
    scan_totals totals;
    TRY(scan_run_with(from, &self->wanted, &sink, (scan_needs){.highest_draw = &highest_draw},
                      &totals, error));
    for (size_t i = 0; i < names->count; i++) {
        TRY(conclude(&self->columns[i], error));
    }
    return MUSTER_OK;
}

muster_status vector_survey(const input *from, const sample *taken, cell_rules rules,
                            inference *columns, muster_error *error)
{
    size_t count = 0;
    for (size_t i = 0; i < taken->columns; i++) {
        count += columns[i].field.kind == FIELD_VECTOR && columns[i].field.vector.length == 0;
    }
    if (count == 0) {
        return MUSTER_OK;
    }
    survey self = {.rules = rules};
    TRY(ALLOCATE(&self.columns, count, error));
    const muster_status status = run(&self, from, taken, columns, error);
    for (size_t i = 0; i < count * MOST_LENGTHS; i++) {
        free(self.columns[i / MOST_LENGTHS].lengths[i % MOST_LENGTHS].means);
    }
    free(self.columns);
    strings_free(&self.wanted.names);
    free(self.scratch.at);
    free(self.values.at);
    return status;
}
