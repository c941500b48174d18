#include "model/network.h"

#include "base/random.h"
#include "model/score.h"

#define LINE_FLOATS 16
#define GROUP_FLOATS ((size_t)32 << 10)

static kernel_matrix as_is(const float *at, size_t columns)
{
    return (kernel_matrix){at, columns, 1};
}

static kernel_matrix transposed(const float *at, size_t columns)
{
    return (kernel_matrix){at, 1, columns};
}

/* The first layer takes the fields a few at a time, so that their embeddings, side by side, stay in
 * the cache. A wide layer needs more of them to pay for its pass over the outputs. No sum's order
 * depends on this. */
static size_t fields_at_once(const shape *of, size_t rows)
{
    const size_t columns = MAX(GROUP_FLOATS / MAX(rows, 1), of->widths[0] / 2);
    return of->layer_count > 0 ? MIN(shape_fields(of), divide_up(columns, of->dim)) : 0;
}

size_t network_floats_per_row(const shape *of, size_t rows)
{
    size_t floats = 3 + 2 * of->dim + fields_at_once(of, rows) * of->dim;
    for (size_t i = 0; i < of->layer_count; i++) {
        floats += 2 * of->widths[i];
    }
    return floats;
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
    const size_t values = slice_value_count(rows) * (1 + of->dim);
    const size_t padding = (size_t)(8 + 2 * SHAPE_MAX_LAYERS) * LINE_FLOATS;
    TRY(ARRAY_RESERVE(&self->memory, values + count * network_floats_per_row(of, count) + padding,
                      error));
    float *next = self->memory.at;
    self->slice = rows;
    self->logits = carve(&next, count);
    self->joined =
        of->layer_count > 0 ? carve(&next, count * fields_at_once(of, count) * of->dim) : NULL;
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
    self->values = carve(&next, values);
    return MUSTER_OK;
}

static kernel_rows rows_of(const network *self)
{
    return (kernel_rows){self->values, self->slice->refs.at, self->slice->rows,
                         shape_fields(self->shape), self->shape->dim};
}

/* The group that begins with field `first`, joined. */
static kernel_group join_from(const network *self, size_t first)
{
    const kernel_rows rows = rows_of(self);
    const kernel_group group = {
        first, MIN(fields_at_once(self->shape, rows.rows), rows.fields - first), self->joined};
    self->loops->join(&rows, group);
    return group;
}

/* The part of the first layer that reads a group. */
static layer layer_of(const network *self, kernel_group group)
{
    const size_t dim = self->shape->dim;
    const size_t outputs = self->shape->widths[0];
    return (layer){
        .inputs = group.count * dim, .outputs = outputs, .weights = group.first * dim * outputs};
}

void network_recall(network *self)
{
    slice_pool(self->slice, self->values, 1 + self->shape->dim);
}

void network_share(network *self)
{
    const kernel_rows rows = rows_of(self);
    network_recall(self);
    self->loops->gather(&rows, &(kernel_terms){self->sums.scalar, self->sums.summed});
    if (self->joined == NULL) {
        return;
    }
    size_t first = 0;
    do { /* A party may have no fields, and then its sums are zero. */
        const kernel_group group = join_from(self, first);
        const layer part = layer_of(self, group);
        (first == 0 ? self->loops->multiply : self->loops->multiply_onto)(
            as_is(group.joined, part.inputs), as_is(self->dense + part.weights, part.outputs),
            self->sums.hidden, rows.rows, part.inputs, part.outputs);
        first += group.count;
    } while (first < rows.fields);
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

void network_backward(network *self, float *value_gradients, float *dense_gradients)
{
    const kernel_rows rows = rows_of(self);
    const size_t width = 1 + rows.dim;
    const size_t value_count = slice_value_count(self->slice);
    const kernel_terms terms = {self->sum_gradients.scalar, self->sum_gradients.summed};
    memset(value_gradients, 0, value_count * width * sizeof(float));
    for (size_t first = 0; first < rows.fields;) {
        kernel_group group = {0, rows.fields, NULL};
        if (self->joined != NULL) {
            group = join_from(self, first);
            backward_layer(self, layer_of(self, group), group.joined, self->sum_gradients.hidden,
                           group.joined, dense_gradients);
        }
        self->loops->scatter(&rows, &terms, group, value_gradients);
        first += group.count;
    }
    self->loops->unpair(value_gradients, self->values, value_count, rows.dim);
    slice_unpool(self->slice, value_gradients, width);
}

void network_free(network *self)
{
    free(self->memory.at);
    self->memory = (f32_array){0};
}
