#include "trees/tree_gradients.h"

#include "base/random.h"
#include "graph/loss.h"

#define BLOCK_ROWS ((size_t)2048) /* The loss is summed block by block, whatever the threads. */
#define MOST_LOG_STEP 2           /* In the logarithm of a target's prediction. */
#define MOST_LOGIT_STEP 10

typedef struct exact_gradient {
    float gradient;
    float hessian;
} exact_gradient;

typedef struct block_figures {
    exact_gradient largest; /* In size. */
    double loss;
    gradient_sum total;
} block_figures;

typedef struct {
    tree_gradients *out;
    const gradient_job *job;
} gradient_pass;

double tree_gradients_most_step(const head_rule *rule)
{
    return rule->loss == LOSS_SQUARED    ? INFINITY
           : rule->loss == LOSS_LOGISTIC ? MOST_LOGIT_STEP
                                         : MOST_LOG_STEP / target_log_slope(rule);
}

static muster_status differentiate(void *context, size_t block, size_t thread, muster_error *error)
{
    const gradient_pass *self = context;
    const tree_rows *rows = self->job->rows;
    const head_rule *rule = &self->job->plan->heads[0];
    const size_t first = block * BLOCK_ROWS;
    const size_t count = MIN(BLOCK_ROWS, rows->train_count - first);
    const float *truths = rows->truths + first;
    float dlogits[BLOCK_ROWS];
    float hessians[BLOCK_ROWS];
    double losses[BLOCK_ROWS];
    if (rule->loss == LOSS_LOGISTIC) {
        self->job->kernel->logistic_losses(rows->logits + first, truths, count, dlogits, losses);
        for (size_t i = 0; i < count; i++) {
            const float probability = dlogits[i] + truths[i];
            hessians[i] = fabsf(probability * (1 - probability));
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            const row_loss found = target_loss(rule, rows->logits[first + i], truths[i]);
            dlogits[i] = found.dlogit;
            hessians[i] = target_hessian(rule, found.prediction);
            losses[i] = found.loss;
        }
    }
    block_figures figures = {0};
    for (size_t i = 0; i < count; i++) {
        const float weight = rows->weights[first + i] * self->job->plan->weight_scale;
        const exact_gradient exact = {weight * dlogits[i], weight * hessians[i]};
        self->out->exact[first + i] = exact;
        figures.largest.gradient = MAX(fabsf(exact.gradient), figures.largest.gradient);
        figures.largest.hessian = MAX(exact.hessian, figures.largest.hessian);
        figures.loss += weight * losses[i];
    }
    self->out->blocks[block] = figures;
    return MUSTER_OK;
}

/* `value` is within `levels` of zero, and goes up if its fraction is at least 1 - `nudge`. */
static int32_t round_level(double value, double nudge, int32_t levels)
{
    return MIN((int32_t)(value + nudge + levels) - levels, levels);
}

static muster_status round_block(void *context, size_t block, size_t thread, muster_error *error)
{
    const gradient_pass *self = context;
    tree_gradients *out = self->out;
    const int32_t levels = self->job->levels;
    const uint64_t stream = random_stream(self->job->plan->seed, RANDOM_ROUNDING, self->job->step);
    const gradient_units scales = {1 / out->units.gradient, 1 / out->units.hessian};
    const size_t end = MIN((block + 1) * BLOCK_ROWS, self->job->rows->train_count);
    gradient_sum total = {0};
    for (size_t row = block * BLOCK_ROWS; row < end; row++) {
        double nudges[] = {0.5, 0.5};
        if (levels < FINE_LEVELS) {
            const uint64_t bits = random_at(stream, row);
            nudges[0] = ((double)(uint16_t)bits + 0.5) / 0x1p16;
            nudges[1] = ((double)(uint16_t)(bits >> 16) + 0.5) / 0x1p16;
        }
        const row_gradient rounded = {
            round_level(out->exact[row].gradient * scales.gradient, nudges[0], levels),
            round_level(out->exact[row].hessian * scales.hessian, nudges[1], levels)};
        out->of_rows[row] = rounded;
        total = sum_add(total, (gradient_sum){rounded.gradient, rounded.hessian});
    }
    out->blocks[block].total = total;
    return MUSTER_OK;
}

muster_status tree_gradients_fail_diverged(muster_error *error)
{
    return FAIL(error, MUSTER_INVALID,
                "training diverged: the trees' predictions have overflowed; lower --learning-rate, "
                "and add --fresh");
}

muster_status tree_gradients_compute(tree_gradients *self, const gradient_job *job,
                                     muster_error *error)
{
    const size_t rows = job->rows->train_count;
    const size_t blocks = divide_up(rows, BLOCK_ROWS);
    TRY(self->of_rows == NULL ? ALLOCATE(&self->of_rows, rows, error) : MUSTER_OK);
    TRY(self->exact == NULL ? ALLOCATE(&self->exact, rows, error) : MUSTER_OK);
    TRY(self->blocks == NULL ? ALLOCATE(&self->blocks, blocks, error) : MUSTER_OK);
    gradient_pass pass = {.out = self, .job = job};
    TRY(pool_run(job->threads, blocks, differentiate, &pass, error));
    exact_gradient largest = {0x1p-100f, 0x1p-100f}; /* Zeros need a unit too. */
    self->loss = 0;
    for (size_t i = 0; i < blocks; i++) {
        largest.gradient = MAX(largest.gradient, self->blocks[i].largest.gradient);
        largest.hessian = MAX(largest.hessian, self->blocks[i].largest.hessian);
        self->loss += self->blocks[i].loss;
    }
    if (!isfinite(self->loss + largest.gradient + largest.hessian)) {
        return tree_gradients_fail_diverged(error);
    }
    self->units = (gradient_units){.gradient = (double)largest.gradient / job->levels,
                                   .hessian = (double)largest.hessian / job->levels};
    TRY(pool_run(job->threads, blocks, round_block, &pass, error));
    self->total = (gradient_sum){0};
    for (size_t i = 0; i < blocks; i++) {
        self->total = sum_add(self->total, self->blocks[i].total);
    }
    return MUSTER_OK;
}

void tree_gradients_free(tree_gradients *self)
{
    free(self->of_rows);
    free(self->exact);
    free(self->blocks);
    *self = (tree_gradients){0};
}
