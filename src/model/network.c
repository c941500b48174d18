#include "model/network.h"

#include "base/random.h"
#include "model/score.h"

#define LINE_FLOATS 16
#define GROUP_FLOATS ((size_t)16 << 10)

static kernel_matrix as_is(const float *at, size_t columns)
{
    return (kernel_matrix){at, columns, 1};
}

static kernel_matrix transposed(const float *at, size_t columns)
{
    return (kernel_matrix){at, 1, columns};
}

static size_t hidden_width(const shape *of)
{
    return of->layer_count > 0 ? of->widths[0] : 0;
}

/* Fields are taken a few at a time, so that all that belongs to their terms stays in the cache. No
 * sum's order depends on this. */
static size_t terms_at_once(const shape *of, size_t rows)
{
    return MIN(rows * shape_fields(of), MAX(rows, GROUP_FLOATS / sums_width(of)));
}

size_t network_floats(const shape *of, size_t rows)
{
    size_t per_row = 3 + 2 * of->dim;
    for (size_t i = 0; i < of->layer_count; i++) {
        per_row += 2 * of->widths[i];
    }
    return rows * per_row + terms_at_once(of, rows) * (sums_width(of) + of->dim) +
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
    self->terms.hidden = carve(&next, terms * hidden_width(of));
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
                        field * self->shape->dim * hidden_width(self->shape)};
}

static void clear_sums(const sums *self, const shape *of, size_t count)
{
    memset(self->scalar, 0, count * sizeof(float));
    memset(self->summed, 0, count * of->dim * sizeof(float));
    if (of->layer_count > 0) {
        memset(self->hidden, 0, count * of->widths[0] * sizeof(float));
    }
}

void network_recall(network *self)
{
    slice_pool(self->slice, self->values, 1 + self->shape->dim);
}

/* The first layer is linear, so a term goes through it once, however many cells hold that term. */
static void share_group(const network *self, const group *fields)
{
    const kernel *loops = self->loops;
    const sums *terms = &self->terms;
    const size_t dim = self->shape->dim;
    const size_t width = hidden_width(self->shape);
    loops->arrange(self->values, &fields->terms);
    loops->gather(fields->cells, terms->scalar, self->sums.scalar, 1);
    loops->gather(fields->cells, terms->summed, self->sums.summed, dim);
    for (size_t field = fields->begin; width > 0 && field < fields->end; field++) {
        const field_part at = part_of(self, fields, field);
        loops->multiply(as_is(terms->summed + at.first_term * dim, dim),
                        as_is(self->dense + at.weights, width),
                        terms->hidden + at.first_term * width, at.terms, dim, width);
    }
    loops->gather(fields->cells, terms->hidden, self->sums.hidden, width);
}

void network_share(network *self)
{
    network_recall(self);
    clear_sums(&self->sums, self->shape, self->slice->rows);
    for (group next = {0}; next_group(self, &next);) {
        share_group(self, &next);
    }
}

static void add_bias_and_rectify(float *restrict units, const float *restrict biases, size_t rows,
                                 size_t width)
{
    for (size_t row = 0; row < rows; row++, units += width) {
        for (size_t j = 0; j < width; j++) {
            const float sum = units[j] + biases[j];
            units[j] = sum < 0 ? 0 : sum; /* Lets NaN through, so that divergence is noticed. */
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
            self->loops->multiply(as_is(self->activations[index - 1], at.inputs),
                                  as_is(self->dense + at.weights, at.outputs), out, rows, at.inputs,
                                  at.outputs);
        }
        if (index < last) {
            add_bias_and_rectify(out, self->dense + at.biases, rows, at.outputs);
        }
        if (index < last && training != NULL && training->dropout > 0) {
            drop_out(out, rows, at.outputs, index, training);
        }
    }
}

static void sum_rows(float *restrict sum, const float *restrict from, size_t rows, size_t width)
{
    memset(sum, 0, width * sizeof *sum);
    for (size_t row = 0; row < rows; row++, from += width) {
        for (size_t j = 0; j < width; j++) {
            sum[j] += from[j];
        }
    }
}

/* A unit that was rectified or dropped is zero, and passes no gradient. */
static void gate(float *restrict deltas, const float *restrict units, size_t count, float gain)
{
    for (size_t i = 0; i < count; i++) {
        const float passed = deltas[i] * gain;
        deltas[i] = units[i] > 0 ? passed : 0;
    }
}

/* Given the gradient of a layer's outputs, those of its weights and then of its inputs. */
static void backward_layer(const network *self, layer at, const float *inputs, const float *delta,
                           float *input_gradients, float *dense_gradients)
{
    const size_t rows = self->slice->rows;
    self->loops->multiply(transposed(inputs, at.inputs), as_is(delta, at.outputs),
                          dense_gradients + at.weights, at.inputs, rows, at.outputs);
    self->loops->multiply(as_is(delta, at.outputs),
                          transposed(self->dense + at.weights, at.outputs), input_gradients, rows,
                          at.outputs, at.inputs);
}

static void backward_layers(network *self, float gain, float *dense_gradients)
{
    const size_t rows = self->slice->rows;
    const size_t last = self->shape->layer_count;
    for (size_t index = last + 1; index-- > 0;) {
        const layer at = shape_layer(self->shape, index);
        const float *delta = index < last ? self->deltas[index] : self->sum_gradients.scalar;
        sum_rows(dense_gradients + at.biases, delta, rows, at.outputs);
        if (index > 0) {
            backward_layer(self, at, self->activations[index - 1], delta, self->deltas[index - 1],
                           dense_gradients);
            gate(self->deltas[index - 1], self->activations[index - 1], rows * at.inputs, gain);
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

static void backward_first_layer(const network *self, const group *fields, float *dense_gradients)
{
    const size_t dim = self->shape->dim;
    const size_t width = hidden_width(self->shape);
    self->loops->pick(self->values, &fields->terms, self->embeddings);
    self->loops->scatter(fields->cells, self->sum_gradients.hidden, self->terms.hidden, width);
    for (size_t field = fields->begin; field < fields->end; field++) {
        const field_part at = part_of(self, fields, field);
        const kernel_matrix deltas = as_is(self->terms.hidden + at.first_term * width, width);
        self->loops->multiply(transposed(self->embeddings + at.first_term * dim, dim), deltas,
                              dense_gradients + at.weights, dim, at.terms, width);
        self->loops->multiply_onto(deltas, transposed(self->dense + at.weights, width),
                                   self->terms.summed + at.first_term * dim, at.terms, width, dim);
    }
}

void network_backward(network *self, float *dense_gradients)
{
    const kernel *loops = self->loops;
    const size_t dim = self->shape->dim;
    for (group next = {0}; next_group(self, &next);) {
        clear_sums(&self->terms, self->shape, next.terms.count);
        loops->scatter(next.cells, self->sum_gradients.scalar, self->terms.scalar, 1);
        loops->scatter(next.cells, self->sum_gradients.summed, self->terms.summed, dim);
        if (self->shape->layer_count > 0) {
            backward_first_layer(self, &next, dense_gradients);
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
