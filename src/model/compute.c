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

static head_training training_of(const compute_plan *plan, const slice_job *job)
{
    return (head_training){plan->weight_scale, plan->dropout,
                           random_stream(plan->seed, RANDOM_DROPOUT, job->tag.step), job->first_row,
                           plan->flip};
}

static void count_pairs(const slice_job *job, const float *logits, slice_result *out)
{
    if (job->part != PART_BACKWARD && job->first_row == 0 &&
        job->tag.step % STEPS_PER_PAIR_COUNT == 0) {
        out->pairs = pairs_count(job->rows, logits, job->count);
    }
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
    const head_training training = training_of(plan, job);
    const double loss = network_head(pass, &training, dense);
    if (job->part == PART_HEAD) {
        sums_pack(&pass->sum_gradients, of, job->count, job->made);
    }
    return loss;
}

static bool includes(const slice_job *job, slice_stage stage)
{
    return job->stage == STAGE_ALL || job->stage == stage;
}

static void pass_here(computer *self, const compute_plan *plan, const slice_job *job,
                      slice_result *out)
{
    network *pass = &self->network;
    if (includes(job, STAGE_SHARE)) {
        (job->part == PART_BACKWARD ? network_recall : network_share)(pass);
    }
    if (job->part == PART_HEAD && includes(job, STAGE_HEAD)) {
        sums_add_packed(&pass->sums, &plan->shape, job->count, job->received);
    }
    if (job->part == PART_SHARE || !job->tag.trains) {
        finish_forward(pass, job);
        return;
    }
    if (job->part == PART_BACKWARD || includes(job, STAGE_HEAD)) {
        out->loss = find_sum_gradients(pass, plan, job, self->gradients.dense.at);
        count_pairs(job, pass->logits, out);
    }
    if (includes(job, STAGE_BACKWARD)) {
        network_backward(pass, self->gradients.dense.at);
    }
}

static muster_status pass_on_device(computer *self, const compute_plan *plan, const slice_job *job,
                                    slice_result *out, muster_error *error)
{
    accelerator *device = self->accelerator;
    if (job->part != PART_WHOLE) {
        return FAIL(error, MUSTER_INVALID, "two parties cannot train on a GPU");
    }
    if (!job->tag.trains) {
        return device->forward(device, self->network.dense, NULL, job->made, error);
    }
    TRY(ARRAY_RESERVE(&self->judged, 2 * job->count, error));
    float *logits = self->judged.at;
    float *slopes = logits + job->count;
    const head_training training = training_of(plan, job);
    TRY(device->forward(device, self->network.dense, &training, logits, error));
    out->loss = network_judge(&self->slice, &training, logits, slopes);
    count_pairs(job, logits, out);
    return device->backward(device, slopes, &self->gradients, error);
}

static muster_status arrange_rows(computer *self, const shape *of, const slice_job *job,
                                  muster_error *error)
{
    network *pass = &self->network;
    gradients *found = &self->gradients;
    accelerator *device = self->accelerator;
    TRY(slice_build(&self->slice, of->layout, job->rows, job->count, &found->list, error));
    TRY(ARRAY_RESERVE(&found->sparse, slice_value_count(&self->slice) * (1 + of->dim), error));
    pass->values = found->sparse.at;
    return device != NULL ? device->begin(device, of, &self->slice, &pass->values, error)
                          : network_begin(pass, &self->slice, error);
}

muster_status compute_slice(computer *self, const compute_plan *plan, const kernel *loops,
                            params *source, const slice_job *job, slice_result *out,
                            muster_error *error)
{
    network *pass = &self->network;
    gradients *found = &self->gradients;
    const bool has_gradients = job->tag.trains && job->part != PART_SHARE;
    uint64_t since_ns = clock_ns();
    *out = (slice_result){0};
    pass->shape = &plan->shape;
    pass->loops = loops;
    if (includes(job, STAGE_SHARE)) {
        TRY(arrange_rows(self, &plan->shape, job, error));
        lap(out, PHASE_DEDUPE, &since_ns);
        TRY(source->pull(source, job->tag, &found->list, pass->values, &pass->dense, error));
        lap(out, PHASE_PULL, &since_ns);
    }
    if (has_gradients) {
        TRY(ARRAY_RESERVE(&found->dense, shape_dense_count(&plan->shape), error));
    }
    if (self->accelerator != NULL) {
        TRY(pass_on_device(self, plan, job, out, error));
    } else {
        pass_here(self, plan, job, out);
    }
    lap(out, PHASE_COMPUTE, &since_ns);
    if (has_gradients && includes(job, STAGE_BACKWARD)) {
        TRY(source->push(source, job->tag, found, error));
        lap(out, PHASE_PUSH, &since_ns);
    }
    return MUSTER_OK;
}

void computer_free(computer *self)
{
    slice_free(&self->slice);
    network_free(&self->network);
    gradients_free(&self->gradients);
    free(self->judged.at);
    self->judged = (f32_array){0};
    if (self->accelerator != NULL) {
        self->accelerator->free(self->accelerator);
        self->accelerator = NULL;
    }
}
