#include "model/compute.h"

#include "base/machine.h"
#include "base/random.h"

#define STEPS_PER_PAIR_COUNT 4 /* Keeps the count under 1% of even a linear model's time. */

static void lap(slice_result *out, phase ended, uint64_t *since_ns)
{
    const uint64_t now_ns = clock_ns();
    out->phase_ns[ended] = now_ns - *since_ns;
    *since_ns = now_ns;
}

static void finish_forward(network *pass, const slice_job *job)
{
    if (job->part == PART_SHARE) {
        sums_pack(&pass->sums, pass->shape, job->count, job->made);
        return;
    }
    network_head(pass, NULL, NULL);
    memcpy(job->made, pass->logits, job->count * sizeof *job->made);
}

/* Also fills all of `dense` but the first layer's weights. Returns the loss. */
static double find_sum_gradients(network *pass, const compute_plan *plan, const slice_job *job,
                                 float *dense)
{
    const shape *of = &plan->shape;
    if (job->part == PART_BACKWARD) {
        const size_t unused = shape_layer(of, 0).biases;
        memset(dense + unused, 0, (shape_dense_count(of) - unused) * sizeof *dense);
        sums_unpack(&pass->sum_gradients, of, job->count, job->received);
        return 0;
    }
    const head_training training = {plan->weight_scale, plan->dropout,
                                    random_stream(plan->seed, RANDOM_DROPOUT, job->tag.step),
                                    job->first_row, plan->flip};
    const double loss = network_head(pass, &training, dense);
    if (job->part == PART_HEAD) {
        sums_pack(&pass->sum_gradients, of, job->count, job->made);
    }
    return loss;
}

muster_status compute_slice(computer *self, const compute_plan *plan, const kernel *loops,
                            params *source, const slice_job *job, slice_result *out,
                            muster_error *error)
{
    network *pass = &self->network;
    gradients *found = &self->gradients;
    uint64_t since_ns = clock_ns();
    *out = (slice_result){0};
    pass->shape = &plan->shape;
    pass->loops = loops;
    TRY(slice_build(&self->slice, plan->shape.layout, job->rows, job->count, &found->list, error));
    TRY(network_begin(pass, &self->slice, error));
    lap(out, PHASE_DEDUPE, &since_ns);
    TRY(source->pull(source, job->tag, &found->list, pass->values, &pass->dense, error));
    lap(out, PHASE_PULL, &since_ns);

    if (job->part == PART_BACKWARD) {
        network_recall(pass);
    } else {
        network_share(pass);
    }
    if (job->part == PART_HEAD) {
        sums_add_packed(&pass->sums, &plan->shape, job->count, job->received);
    }
    if (job->part == PART_SHARE || !job->tag.trains) {
        finish_forward(pass, job);
        lap(out, PHASE_COMPUTE, &since_ns);
        return MUSTER_OK;
    }
    const size_t width = 1 + plan->shape.dim;
    TRY(ARRAY_RESERVE(&found->sparse, slice_value_count(&self->slice) * width, error));
    TRY(ARRAY_RESERVE(&found->dense, shape_dense_count(&plan->shape), error));
    out->loss = find_sum_gradients(pass, plan, job, found->dense.at);
    if (job->part != PART_BACKWARD && job->first_row == 0 &&
        job->tag.step % STEPS_PER_PAIR_COUNT == 0) {
        out->pairs = pairs_count(job->rows, pass->logits, job->count);
    }
    network_backward(pass, found->sparse.at, found->dense.at);
    lap(out, PHASE_COMPUTE, &since_ns);
    TRY(source->push(source, job->tag, found, error));
    lap(out, PHASE_PUSH, &since_ns);
    return MUSTER_OK;
}

void computer_free(computer *self)
{
    slice_free(&self->slice);
    network_free(&self->network);
    gradients_free(&self->gradients);
}
