#include "model/network.h"

#include "base/random.h"
#include "model/score.h"

#define LINE_FLOATS 16
#define STRIP_UNITS ((size_t)64)
#define GROUP_FLOATS ((size_t)16 << 10)

static kernel_matrix as_is(const float *at, size_t columns)
{
    return (kernel_matrix){at, columns, 1};
}

static kernel_matrix transposed(const float *at, size_t columns)
{
    return (kernel_matrix){at, 1, columns};
}

/* Fields are taken a few at a time, and so are the first layer's units, so that all that belongs to
 * their terms stays in the cache. No sum's order depends on this. */
static size_t units_at_once(const shape *of)
{
    return MIN(shape_first_width(of), STRIP_UNITS);
}

static size_t terms_at_once(const shape *of, size_t rows)
{
    return MIN(rows * shape_fields(of),
               MAX(rows, GROUP_FLOATS / (1 + of->dim + units_at_once(of))));
}

size_t network_floats(const shape *of, size_t rows)
{
    size_t per_row = 3 + 2 * of->dim;
    for (size_t i = 0; i < of->layer_count; i++) {
        per_row += 2 * of->widths[i];
    }
    return rows * per_row + terms_at_once(of, rows) * (1 + 2 * of->dim + units_at_once(of)) +
           (size_t)(10 + 2 * SHAPE_MAX_LAYERS) * LINE_FLOATS;
}

static float *carve(float **next, size_t count)
{
    float *start = *next + (-(uintptr_t)*next / sizeof(float)) % LINE_FLOATS;
    *next = start + count;
    return start;
}

muster_status network_begin(network *self, const slice *rows, muster_error *error)
{
    const shape *of = self->shape;
    const size_t count = rows->rows;
    TRY(ARRAY_RESERVE(&self->memory, network_floats(of, count), error));
    float *next = self->memory.at;
    self->slice = rows;
    self->logits = carve(&next, count);
    for (size_t i = 0; i < of->layer_count; i++) {
        self->activations[i] = carve(&next, count * of->widths[i]);
        self->deltas[i] = carve(&next, count * of->widths[i]);
    }
    self->sums.scalar = carve(&next, count);
    self->sums.summed = carve(&next, count * of->dim);
    self->sums.hidden = self->activations[0];
    self->sum_gradients.scalar = carve(&next, count);
    self->sum_gradients.summed = carve(&next, count * of->dim);
    self->sum_gradients.hidden = self->deltas[0];
    const size_t terms = terms_at_once(of, count);
    self->terms.scalar = carve(&next, terms);
    self->terms.summed = carve(&next, terms * of->dim);
    self->terms.hidden = carve(&next, terms * units_at_once(of));
    self->embeddings = carve(&next, terms * of->dim);

    return MUSTER_OK;
}

/* Fields from `begin` to `end`. */
typedef struct {
    size_t begin;
    size_t end;
    kernel_cells cells;
    kernel_terms terms;
} group;

/* Starts from all zeros. False when no field is left. */
static bool next_group(const network *self, group *of)
{
    const slice *rows = self->slice;
    const uint32_t *starts = rows->term_starts.at;
    const size_t fields = shape_fields(self->shape);
    if (of->end == fields) {
        return false;
    }
    of->begin = of->end++;
    const size_t first = starts[of->begin];
    const size_t limit = first + terms_at_once(self->shape, rows->rows);
    while (of->end < fields && starts[of->end + 1] <= limit) {
        of->end++;
    }
    of->cells = (kernel_cells){rows->refs.at + of->begin * rows->stride, rows->stride,
                               of->end - of->begin, rows->rows, first};
    of->terms = (kernel_terms){rows->places.at + first, starts[of->end] - first, self->shape->dim,
                               self->terms.scalar, self->terms.summed};
    return true;
}

/* Where one of a group's fields meets the first layer. */
typedef struct {
    size_t first_term; /* Within the group. */
    size_t terms;
    size_t weights; /* An offset in the dense weights. */
} field_part;

static field_part part_of(const network *self, const group *among, size_t field)
{
    const uint32_t *start = self->slice->term_starts.at + field;
    return (field_part){start[0] - among->cells.first, start[1] - start[0],
                        field * self->shape->dim * shape_first_width(self->shape)};
}

static void clear(float *floats, size_t count)
{
    memset(floats, 0, count * sizeof *floats);
}

void network_recall(network *self)
{
    slice_pool(self->slice, self->values, 1 + self->shape->dim);
}

/* The first layer is linear, so a term goes through it once, however many cells hold that term. */
static void share_units(const network *self, const group *fields, size_t first, size_t units)
{
    const size_t dim = self->shape->dim;
    const size_t width = shape_first_width(self->shape);
    for (size_t field = fields->begin; field < fields->end; field++) {
        const field_part at = part_of(self, fields, field);
        self->loops->multiply(as_is(self->terms.summed + at.first_term * dim, dim),
                              as_is(self->dense + at.weights + first, width),
                              self->terms.hidden + at.first_term * units, at.terms, dim, units);
    }
    self->loops->gather(fields->cells, self->terms.hidden, self->sums.hidden + first, width, units);
}

void network_share(network *self)
{
    const kernel *loops = self->loops;
    const size_t rows = self->slice->rows;
    const size_t dim = self->shape->dim;
    const size_t width = shape_first_width(self->shape);
    network_recall(self);
    clear(self->sums.scalar, rows);
    clear(self->sums.summed, rows * dim);
    if (width > 0) {
        clear(self->sums.hidden, rows * width);
    }
    for (group next = {0}; next_group(self, &next);) {
        loops->arrange(self->values, &next.terms);
        loops->gather(next.cells, self->terms.scalar, self->sums.scalar, 1, 1);
        loops->gather(next.cells, self->terms.summed, self->sums.summed, dim, dim);
        for (size_t first = 0; first < width; first += STRIP_UNITS) {
            share_units(self, &next, first, MIN(STRIP_UNITS, width - first));
        }
    }
}

static float dropout_gain(const head_training *training)
{
    return 1 / (1 - training->dropout);
}

static void drop_out(float *units, size_t rows, size_t width, size_t index,
                     const head_training *training)
{
    const uint32_t threshold = (uint32_t)(training->dropout * 65536);
    const float gain = dropout_gain(training);
    uint16_t draws[SHAPE_MAX_WIDTH];
    for (size_t row = 0; row < rows; row++, units += width) {
        const uint64_t stream = random_at(training->dropout_stream,
                                          (training->first_row + row) * SHAPE_MAX_LAYERS + index);
        for (size_t j = 0; j < width; j += 4) {
            const uint64_t bits = random_at(stream, j);
            memcpy(draws + j, &bits, sizeof bits);
        }
        for (size_t j = 0; j < width; j++) {
            units[j] *= draws[j] < threshold ? 0 : gain;
        }
    }
}

static void forward_layers(network *self, const head_training *training)
{
    const size_t rows = self->slice->rows;
    const size_t last = self->shape->layer_count;
    for (size_t index = 0; index <= last; index++) {
        const layer at = shape_layer(self->shape, index);
        float *out = index < last ? self->activations[index] : self->logits;
        if (index > 0) {
            self->loops->multiply_sparse(as_is(self->activations[index - 1], at.inputs),
                                         as_is(self->dense + at.weights, at.outputs), out, rows,
                                         at.inputs, at.outputs);
        }
        if (index < last) {
            self->loops->rectify(out, self->dense + at.biases, rows, at.outputs);
        }
        if (index < last && training != NULL && training->dropout > 0) {
            drop_out(out, rows, at.outputs, index, training);
        }
    }
}

/* Given the gradient of a layer's outputs, those of its weights and then of its inputs. */
static void backward_layer(const network *self, layer at, const float *inputs, const float *delta,
                           float *input_gradients, float *dense_gradients)
{
    const size_t rows = self->slice->rows;
    self->loops->multiply_sparse(transposed(inputs, at.inputs), as_is(delta, at.outputs),
                                 dense_gradients + at.weights, at.inputs, rows, at.outputs);
    self->loops->multiply_sparse(as_is(delta, at.outputs),
                                 transposed(self->dense + at.weights, at.outputs), input_gradients,
                                 rows, at.outputs, at.inputs);
}

static void backward_layers(network *self, float gain, float *dense_gradients)
{
    const size_t rows = self->slice->rows;
    const size_t last = self->shape->layer_count;
    for (size_t index = last + 1; index-- > 0;) {
        const layer at = shape_layer(self->shape, index);
        const float *delta = index < last ? self->deltas[index] : self->sum_gradients.scalar;
        self->loops->sum_rows(dense_gradients + at.biases, delta, rows, at.outputs);
        if (index > 0) {
            backward_layer(self, at, self->activations[index - 1], delta, self->deltas[index - 1],
                           dense_gradients);
            /* A unit that was rectified or dropped is zero, and passes no gradient. */
            self->loops->gate(self->deltas[index - 1], self->activations[index - 1],
                              rows * at.inputs, gain);
        }
    }
}

double network_judge(const slice *rows, const head_training *training, const float *logits,
                     float *slopes)
{
    double loss = 0;
    for (size_t row = 0; row < rows->rows; row++) {
        const uint64_t *head = &rows->heads.at[row];
        const float weight = row_weight(head) * training->weight_scale;
        const outcome judged = score_flipped(logits[row], row_label(head), training->flip);
        slopes[row] = weight * judged.slope;
        loss += weight * judged.loss;
    }
    return loss;
}

double network_head(network *self, const head_training *training, float *dense_gradients)
{
    const size_t rows = self->slice->rows;
    const size_t dim = self->shape->dim;
    const float bias = self->dense[shape_dense_count(self->shape) - 1];
    memset(self->logits, 0, rows * sizeof *self->logits);
    forward_layers(self, training);
    for (size_t row = 0; row < rows; row++) {
        const float *summed = self->sums.summed + row * dim;
        float squares = 0;
        for (size_t k = 0; k < dim; k++) {
            squares += summed[k] * summed[k];
        }
        self->logits[row] += self->sums.scalar[row] + 0.5f * squares + bias;
    }
    if (training == NULL) {
        return 0;
    }
    const float *slopes = self->sum_gradients.scalar;
    const double loss =
        network_judge(self->slice, training, self->logits, self->sum_gradients.scalar);
    for (size_t row = 0; row < rows; row++) {
        for (size_t k = row * dim; k < (row + 1) * dim; k++) {
            self->sum_gradients.summed[k] = slopes[row] * self->sums.summed[k];
        }
    }
    backward_layers(self, dropout_gain(training), dense_gradients);
    return loss;
}

static void backward_units(const network *self, const group *fields, size_t first, size_t units,
                           float *dense_gradients)
{
    const kernel *loops = self->loops;
    const size_t dim = self->shape->dim;
    const size_t width = shape_first_width(self->shape);
    clear(self->terms.hidden, fields->terms.count * units);
    loops->scatter(fields->cells, self->sum_gradients.hidden + first, width, self->terms.hidden,
                   units);
    for (size_t field = fields->begin; field < fields->end; field++) {
        const field_part at = part_of(self, fields, field);
        const kernel_matrix deltas = as_is(self->terms.hidden + at.first_term * units, units);
        loops->multiply_part(transposed(self->embeddings + at.first_term * dim, dim), deltas,
                             dense_gradients + at.weights + first, width, dim, at.terms, units);
        loops->multiply_onto(deltas, transposed(self->dense + at.weights + first, width),
                             self->terms.summed + at.first_term * dim, at.terms, units, dim);
    }
}

void network_backward(network *self, float *dense_gradients)
{
    const kernel *loops = self->loops;
    const size_t dim = self->shape->dim;
    const size_t width = shape_first_width(self->shape);
    for (group next = {0}; next_group(self, &next);) {
        clear(self->terms.scalar, next.terms.count);
        clear(self->terms.summed, next.terms.count * dim);
        loops->scatter(next.cells, self->sum_gradients.scalar, 1, self->terms.scalar, 1);
        loops->scatter(next.cells, self->sum_gradients.summed, dim, self->terms.summed, dim);
        if (width > 0) {
            loops->pick(self->values, &next.terms, self->embeddings);
        }
        for (size_t first = 0; first < width; first += STRIP_UNITS) {
            backward_units(self, &next, first, MIN(STRIP_UNITS, width - first), dense_gradients);
        }
        loops->unarrange(&next.terms, self->values);
    }
    slice_unpool(self->slice, self->values, 1 + dim);
}

void network_free(network *self)
{
    free(self->memory.at);
    self->memory = (f32_array){0};
}
