#include "onnx/cells.h"

/* The numbers of some columns, side by side. */
typedef struct {
    onnx_builder *b;
    const onnx_column *const *columns;
    size_t count;
    onnx_value values;     /* [N][K][1] */
    onnx_value is_missing; /* [N][K][1] */
} numbers;

/* Gives a column's lists of floats to per_column(). Writes one, and returns its length. */
typedef size_t list_source(const column_vocabulary *of, float *out);

/* The constant [K][longest list]. Shorter lists end in NaN, which no comparison accepts. */
static onnx_value per_column(const numbers *self, list_source *give, size_t *longest)
{
    float list[SCHEMA_MAX_EDGES];
    *longest = 0;
    for (size_t i = 0; i < self->count; i++) {
        const size_t length = give(self->columns[i]->of, list);
        *longest = MAX(*longest, length);
    }
    const size_t width = MAX(*longest, 1);
    float *all = onnx_allocate(self->b, self->count * width, sizeof *all);
    for (size_t i = 0; all != NULL && i < self->count; i++) {
        const size_t length = give(self->columns[i]->of, list);
        for (size_t j = 0; j < width; j++) {
            all[i * width + j] = j < length ? list[j] : NAN;
        }
    }
    return onnx_constant(self->b, ONNX_FLOAT, ONNX_LIST((int64_t)self->count, (int64_t)width), all);
}

/* The constant [K][1] of an integer for each column. */
static onnx_value integer_per_column(const numbers *self, int64_t (*give)(const onnx_column *))
{
    int64_t *all = onnx_allocate(self->b, self->count, sizeof *all);
    for (size_t i = 0; all != NULL && i < self->count; i++) {
        all[i] = give(self->columns[i]);
    }
    return onnx_constant(self->b, ONNX_INT64, ONNX_LIST((int64_t)self->count, 1), all);
}

/* The numbers that --missing lists, such as -999. */
static size_t missing_numbers(const column_vocabulary *of, float *out)
{
    const strings *words = of->hasher.rules.missing;
    size_t count = 0;
    for (size_t i = 0; i < words->count && count < SCHEMA_MAX_EDGES; i++) {
        const numeral read = number_read(span_of(words->items[i]), STYLE_POINT);
        if (read.kind == NUMBER_VALID) {
            out[count++] = (float)read.value;
        }
    }
    return count;
}

/* Rounding keeps order, so a number that is at least an edge still is so when both are floats. */
static size_t edges(const column_vocabulary *of, float *out)
{
    for (size_t i = 0; i < of->field->edge_count; i++) {
        out[i] = (float)of->field->edges[i];
    }
    return of->field->edge_count;
}

/* [N][K][1]: with how many of its column's list each number passes the comparison `op`. */
static onnx_value count_passes(const numbers *self, const char *op, onnx_value list)
{
    onnx_builder *b = self->b;
    onnx_value passes = onnx_cast(b, ONNX_OP(b, op, self->values, list), ONNX_FLOAT);
    return onnx_cast(b, onnx_with_list(b, "ReduceSum", passes, ONNX_LIST(2)), ONNX_INT64);
}

static numbers gather_numbers(onnx_builder *b, const onnx_column *const *columns, size_t count)
{
    numbers self = {.b = b, .columns = columns, .count = count};
    onnx_value *parts = onnx_allocate(b, count, sizeof *parts);
    if (parts == NULL) {
        return self;
    }
    onnx_value axes = onnx_integers(b, ONNX_LIST(1, 2));
    for (size_t i = 0; i < count; i++) {
        parts[i] = ONNX_OP(b, "Unsqueeze", columns[i]->input, axes);
    }
    self.values = onnx_concat(b, parts, count, 1);
    self.is_missing = ONNX_OP(b, "IsNaN", self.values);
    size_t listed;
    if (cell_has_own_missing(columns[0]->of->hasher.rules)) {
        onnx_value hits = count_passes(&self, "Equal", per_column(&self, missing_numbers, &listed));
        self.is_missing =
            ONNX_OP(b, "Or", self.is_missing, onnx_with(b, "Greater", hits, ONNX_INT64, 0));
    }
    return self;
}

static int64_t missing_row(const onnx_column *column)
{
    return column->first_row + ENTRY_MISSING;
}

static int64_t first_bin_row(const onnx_column *column)
{
    return column->first_row + ENTRY_FIRST;
}

/* [N][K][1] */
static onnx_value bin_rows(const numbers *self)
{
    onnx_builder *b = self->b;
    size_t most_edges;
    onnx_value bins = count_passes(self, "GreaterOrEqual", per_column(self, edges, &most_edges));
    onnx_value rows = ONNX_OP(b, "Add", bins, integer_per_column(self, first_bin_row));
    return ONNX_OP(b, "Where", self->is_missing, integer_per_column(self, missing_row), rows);
}

onnx_value onnx_read_bins(onnx_builder *b, const onnx_column *const *columns, size_t count)
{
    const numbers self = gather_numbers(b, columns, count);
    return onnx_with_list(b, "Squeeze", bin_rows(&self), ONNX_LIST(2));
}

static size_t lowest_knot(const column_vocabulary *of, float *out)
{
    out[0] = of->field->knots.values[0];
    return 1;
}

static size_t highest_knot(const column_vocabulary *of, float *out)
{
    out[0] = of->field->knots.values[of->field->knots.count - 1];
    return 1;
}

/* The count of these that a number has reached is the number of the knot below it. */
static size_t inner_knots(const column_vocabulary *of, float *out)
{
    const smooth_knots *knots = &of->field->knots;
    memcpy(out, knots->values + 1, (knots->count - 2) * sizeof *out);
    return knots->count - 2;
}

static int64_t first_knot_row(const onnx_column *column)
{
    return first_bin_row(column) + (int64_t)column->of->field->edge_count + 1;
}

static int64_t score_row(const onnx_column *column)
{
    return first_knot_row(column) + (int64_t)column->of->field->knots.count;
}

/* What is known of the span from a knot to the next. Each is [N][K][1]. */
typedef struct {
    onnx_value start;  /* The first knot's value, as a double. */
    onnx_value length; /* The distance to the second, as a double. */
    onnx_value score;  /* The first knot's normal score. */
    onnx_value rise;   /* How much higher the second's is. */
} knot_spans;

/* Looks the spans up by the table rows of their first knots. */
static knot_spans find_spans(const numbers *self, onnx_value knot_rows)
{
    onnx_builder *b = self->b;
    const int64_t rows = score_row(self->columns[self->count - 1]);
    double *doubles = onnx_allocate(b, 2 * (size_t)rows, sizeof *doubles);
    float *floats = onnx_allocate(b, 2 * (size_t)rows, sizeof *floats);
    if (doubles == NULL || floats == NULL) {
        return (knot_spans){0};
    }
    for (size_t i = 0; i < self->count; i++) {
        const smooth_knots *knots = &self->columns[i]->of->field->knots;
        int64_t row = first_knot_row(self->columns[i]);
        for (size_t knot = 0; knot + 1 < knots->count; knot++, row++) {
            doubles[row] = knots->values[knot];
            doubles[rows + row] = (double)knots->values[knot + 1] - knots->values[knot];
            floats[row] = knots->scores[knot];
            floats[rows + row] = knots->scores[knot + 1] - knots->scores[knot];
        }
    }
    const onnx_list shape = ONNX_LIST(rows);
    knot_spans out;
    out.start = ONNX_OP(b, "Gather", onnx_constant(b, ONNX_DOUBLE, shape, doubles), knot_rows);
    out.length =
        ONNX_OP(b, "Gather", onnx_constant(b, ONNX_DOUBLE, shape, doubles + rows), knot_rows);
    out.score = ONNX_OP(b, "Gather", onnx_constant(b, ONNX_FLOAT, shape, floats), knot_rows);
    out.rise = ONNX_OP(b, "Gather", onnx_constant(b, ONNX_FLOAT, shape, floats + rows), knot_rows);
    return out;
}

/* The constants with which the members' weights follow from the rounded fraction and score. */
typedef struct {
    float matrix[2][SMOOTH_MEMBERS]; /* What one unit of each adds. */
    float offset[SMOOTH_MEMBERS];    /* The weights when both are 0. */
    float missing[SMOOTH_MEMBERS];   /* The weights of a missing number. */
} smooth_weights;

/* The weights are linear in both, so the encoder's own give those constants. */
static smooth_weights measure_weights(void)
{
    const smooth_knots unit = {.count = 2, .values = {0, 1}, .scores = {0, 1}};
    smooth_weights out = {0};
    uint64_t keys[SMOOTH_MEMBERS];
    float at_one[SMOOTH_MEMBERS];
    smooth_members(SMOOTH_MISSING, 0, keys, out.missing);
    smooth_members(smooth_encode(&unit, 0, 0), 0, keys, out.offset);
    smooth_members(smooth_encode(&unit, 0, 1), 0, keys, at_one);
    for (size_t i = 0; i + 1 < SMOOTH_MEMBERS; i++) {
        out.matrix[0][i] = (at_one[i] - out.offset[i]) / SMOOTH_FRACTION_UNITS;
    }
    out.matrix[1][SMOOTH_MEMBERS - 1] = at_one[SMOOTH_MEMBERS - 1] / SMOOTH_SCORE_UNITS;
    return out;
}

/* Repeats smooth_encode() step by step, so that both round alike. */
static onnx_value member_weights(const numbers *self, knot_spans spans)
{
    onnx_builder *b = self->b;
    onnx_value way = ONNX_OP(b, "Sub", onnx_cast(b, self->values, ONNX_DOUBLE), spans.start);
    onnx_value fraction = onnx_cast(b, ONNX_OP(b, "Div", way, spans.length), ONNX_FLOAT);
    onnx_value score = ONNX_OP(b, "Add", spans.score, ONNX_OP(b, "Mul", fraction, spans.rise));
    onnx_value units[2];
    units[0] = onnx_with(b, "Mul", fraction, ONNX_FLOAT, SMOOTH_FRACTION_UNITS);
    units[0] = onnx_with(b, "Add", units[0], ONNX_FLOAT, 0.5);
    units[1] =
        onnx_with(b, "Mul", onnx_clip(b, score, ONNX_FLOAT, -7, 7), ONNX_FLOAT, SMOOTH_SCORE_UNITS);
    onnx_value whole = onnx_cast(b, onnx_concat(b, units, 2, 2), ONNX_INT64);
    whole = onnx_cast(b, whole, ONNX_FLOAT);

    smooth_weights *constants = onnx_allocate(b, 1, sizeof *constants);
    if (constants == NULL) {
        return NULL;
    }
    *constants = measure_weights();
    const onnx_list shape = ONNX_LIST(SMOOTH_MEMBERS);
    onnx_value weights =
        ONNX_OP(b, "MatMul", whole,
                onnx_constant(b, ONNX_FLOAT, ONNX_LIST(2, SMOOTH_MEMBERS), constants->matrix));
    weights = ONNX_OP(b, "Add", weights, onnx_constant(b, ONNX_FLOAT, shape, constants->offset));
    return ONNX_OP(b, "Where", self->is_missing,
                   onnx_constant(b, ONNX_FLOAT, shape, constants->missing), weights);
}

onnx_cells onnx_read_smooth_numbers(onnx_builder *b, const onnx_column *const *columns,
                                    size_t count)
{
    numbers self = gather_numbers(b, columns, count);
    onnx_value rows[SMOOTH_MEMBERS] = {bin_rows(&self)};
    size_t length;
    onnx_value lowest = per_column(&self, lowest_knot, &length);
    self.values =
        ONNX_OP(b, "Max", ONNX_OP(b, "Where", self.is_missing, lowest, self.values), lowest);
    self.values = ONNX_OP(b, "Min", self.values, per_column(&self, highest_knot, &length));
    onnx_value knot =
        count_passes(&self, "GreaterOrEqual", per_column(&self, inner_knots, &length));
    rows[1] = ONNX_OP(b, "Add", knot, integer_per_column(&self, first_knot_row));
    rows[2] = onnx_with(b, "Add", rows[1], ONNX_INT64, 1);
    onnx_value shape = ONNX_OP(b, "Shape", knot);
    rows[3] = ONNX_OP(b, "Expand", integer_per_column(&self, score_row), shape);
    onnx_cells out = {.rows = onnx_concat(b, rows, SMOOTH_MEMBERS, 2)};
    out.weights = member_weights(&self, find_spans(&self, rows[1]));
    return out;
}
