#include "graph/compute.h"

#include "base/machine.h"
#include "base/random.h"
#include "graph/cut.h"
#include "graph/loss.h"

#define STEPS_PER_PAIR_COUNT 4 /* Keeps the count under 1% of even a linear model's time. */
#define LOSSES_AT_ONCE ((size_t)256)

/* What a kind of job does. */
typedef struct {
    slice_stage after; /* The stage that must have come before. With STAGE_NONE, the job pulls. */
    bool forward_bottom;
    bool top;
    bool backward_bottom;
    bool receives; /* The cut if it runs the top, and otherwise the cut's gradients. */
    bool sends;    /* The cut's gradients if it runs the top, and otherwise the cut. */
} job_steps;

static const job_steps STEPS[] = {
    [SLICE_WHOLE] = {.forward_bottom = true, .top = true, .backward_bottom = true},
    [SLICE_WHOLE_SCORED] = {.forward_bottom = true, .top = true, .backward_bottom = true},
    [SLICE_PARTNER_FORWARD] = {.forward_bottom = true, .sends = true},
    [SLICE_HOLDER_WHOLE] = {.forward_bottom = true,
                            .top = true,
                            .backward_bottom = true,
                            .receives = true,
                            .sends = true},
    [SLICE_PARTNER_BACKWARD] = {.backward_bottom = true, .receives = true},
    [SLICE_STAGED_HOLDER_FORWARD] = {.forward_bottom = true},
    [SLICE_STAGED_HOLDER_TOP] = {.after = STAGE_FORWARD_BOTTOM,
                                 .top = true,
                                 .receives = true,
                                 .sends = true},
    [SLICE_STAGED_HOLDER_BACKWARD] = {.after = STAGE_TOP, .backward_bottom = true},
    [SLICE_STAGED_PARTNER_BACKWARD] = {.after = STAGE_FORWARD_BOTTOM,
                                       .backward_bottom = true,
                                       .receives = true},
};

bool slice_pulls(slice_kind kind)
{
    return STEPS[kind].after == STAGE_NONE;
}

size_t slice_received_width(slice_kind kind, const graph *of)
{
    return STEPS[kind].receives ? cut_width(of) : 0;
}

size_t slice_made_width(slice_kind kind, bool trains, const graph *of)
{
    if (STEPS[kind].top && (!trains || kind == SLICE_WHOLE_SCORED)) {
        return graph_output_width(of);
    }
    return STEPS[kind].sends ? cut_width(of) : 0;
}

dropout_draws dropout_at(const compute_plan *plan, uint64_t step, bool trains, size_t first_row)
{
    return (dropout_draws){.rate = trains ? plan->dropout : 0,
                           .stream = random_stream(plan->seed, RANDOM_DROPOUT, step),
                           .first_row = first_row};
}

dropout_draws history_dropout_at(const compute_plan *plan, uint64_t step, bool trains,
                                 size_t first_row)
{
    return (dropout_draws){.rate = trains ? plan->history_dropout : 0,
                           .stream = random_stream(plan->seed, RANDOM_HISTORY_DROPOUT, step),
                           .first_row = first_row};
}

static dropout_draws dropout_of(const compute_plan *plan, const slice_job *job)
{
    return dropout_at(plan, job->tag.step, job->tag.trains, job->first_row);
}

/* As sum_losses(), for the usual model of one label that was not flipped. */
static double sum_logistic_losses(const compute_plan *plan, const cpu_kernel *kernel,
                                  const slice_job *job, const float *logits, float *dlogits)
{
    double sum = 0;
    for (size_t first = 0; first < job->count; first += LOSSES_AT_ONCE) {
        const size_t count = MIN(LOSSES_AT_ONCE, job->count - first);
        float labels[LOSSES_AT_ONCE];
        double losses[LOSSES_AT_ONCE];
        for (size_t i = 0; i < count; i++) {
            labels[i] = row_truth(job->rows[first + i], 1, 0);
        }
        kernel->logistic_losses(logits + first, labels, count, dlogits + first, losses);
        for (size_t i = 0; i < count; i++) {
            const float weight = row_weight(job->rows[first + i]) * plan->weight_scale;
            dlogits[first + i] = weight * (isnan(labels[i]) ? 0 : dlogits[first + i]);
            sum += weight * (isnan(labels[i]) ? 0 : losses[i]);
        }
    }
    return sum;
}

/* Fills dlogits[rows][heads] from logits[rows][heads], and returns the slice's weighted loss. */
static double sum_losses(const compute_plan *plan, const slice_job *job, const float *logits,
                         float *dlogits)
{
    const size_t heads = graph_heads(&plan->graph);
    double sum = 0;
    for (size_t row = 0, at = 0; row < job->count; row++) {
        const float weight = row_weight(job->rows[row]) * plan->weight_scale;
        for (size_t head = 0; head < heads; head++, at++) {
            const float truth = row_truth(job->rows[row], heads, head);
            const row_loss found =
                isnan(truth) ? (row_loss){0}
                             : head_loss(&plan->heads[head], logits[at], truth, plan->flip);
            dlogits[at] = weight * found.dlogit;
            sum += weight * found.loss;
        }
    }
    return sum;
}

/* The weight with which a row of one head counts in the loss. */
static float counted_weight(const compute_plan *plan, const uint64_t *row)
{
    return isnan(row_truth(row, 1, 0)) ? 0 : row_weight(row) * plan->weight_scale;
}

/* Where all predictions are a little too high or low, every field takes a step to mend that, and
 * together they overshoot. In a large batch that error dwarfs the rest of a frequent id's gradient,
 * and Adagrad then keeps the id's rate low for good. So this takes most of it out. */
static void centre_gradients(const compute_plan *plan, const slice_job *job, float *dlogits)
{
    float sum = 0;
    float weight = CENTRING_SPARE_WEIGHT;
    for (size_t i = 0; i < job->count; i++) {
        sum += dlogits[i];
        weight += counted_weight(plan, job->rows[i]);
    }
    for (size_t i = 0; i < job->count; i++) {
        dlogits[i] -= counted_weight(plan, job->rows[i]) * (sum / weight);
    }
}

/* From the graph's output to its gradients and the slice's result. */
static muster_status find_loss(slice_workspace *self, const compute_plan *plan,
                               const cpu_kernel *kernel, const slice_job *job, const float *logits,
                               float *dlogits, slice_result *out, muster_error *error)
{
    if (graph_has_towers(&plan->graph)) {
        const softmax_job softmax = {.kernel = kernel,
                                     .layout = &plan->layout,
                                     .rows = job->rows,
                                     .count = job->count,
                                     .width = graph_tower_width(&plan->graph),
                                     .weight_scale = plan->weight_scale,
                                     .vectors = logits,
                                     .gradients = dlogits};
        return slice_softmax_run(&self->softmax, &softmax, &out->loss, error);
    }
    const size_t heads = graph_heads(&plan->graph);
    const bool is_usual = heads == 1 && plan->heads[0].loss == LOSS_LOGISTIC && plan->flip == 0;
    out->loss = is_usual ? sum_logistic_losses(plan, kernel, job, logits, dlogits)
                         : sum_losses(plan, job, logits, dlogits);
    if (heads == 1 && plan->centres) {
        centre_gradients(plan, job, dlogits);
    }
    if (heads == 1 && job->first_row == 0 && job->tag.step % STEPS_PER_PAIR_COUNT == 0) {
        out->pairs = pairs_count(job->rows, logits, job->count);
    }
    return MUSTER_OK;
}

static void forward_bottom(slice_workspace *self, const slice_job *job)
{
    cpu_pass_forward_bottom(&self->cpu);
    if (STEPS[job->kind].sends && !STEPS[job->kind].top) {
        cut_pack_values(&self->cpu.pass, job->made);
    }
    self->finished = STAGE_FORWARD_BOTTOM;
}

static muster_status top(slice_workspace *self, const compute_plan *plan, const slice_job *job,
                         slice_result *out, muster_error *error)
{
    graph_pass *pass = &self->cpu.pass;
    const tensor_id logit = plan->graph.logit;
    if (STEPS[job->kind].receives) {
        cut_add_values(pass, job->received);
    }
    pass->call.dropout = dropout_of(plan, job);
    pass_forward(pass, GRAPH_TOP);
    self->finished = STAGE_TOP;
    if (!job->tag.trains || job->kind == SLICE_WHOLE_SCORED) {
        memcpy(job->made, pass->values[logit],
               job->count * graph_output_width(&plan->graph) * sizeof(float));
    }
    if (!job->tag.trains) {
        return MUSTER_OK;
    }
    TRY(find_loss(self, plan, pass->call.kernel, job, pass->values[logit], pass->gradients[logit],
                  out, error));
    pass_backward(pass, GRAPH_TOP);
    if (STEPS[job->kind].sends) {
        cut_pack_gradients(pass, job->made);
    }
    return MUSTER_OK;
}

/* The partner does not run the top, so the top's weights have no gradient there. */
static void clear_top_gradients(const graph_pass *pass)
{
    const graph *of = pass->graph;
    for (const graph_node *node = of->nodes; node < of->nodes + of->node_count; node++) {
        if (!op_is_bottom(OPS[node->op])) {
            memset(pass->dense_gradients + node->weight_offset, 0,
                   node->weight_rows * node->weight_columns * sizeof(float));
        }
    }
}

static void backward_bottom(slice_workspace *self, const slice_job *job)
{
    if (STEPS[job->kind].receives && !STEPS[job->kind].top) {
        clear_top_gradients(&self->cpu.pass);
        cut_unpack_gradients(&self->cpu.pass, job->received);
    }
    slice_clear_items(&self->slice, self->values, 1 + self->cpu.pass.graph->dim);
    cpu_pass_backward_bottom(&self->cpu);
    self->finished = STAGE_NONE;
}

static muster_status run_on_cpu(slice_workspace *self, const compute_plan *plan,
                                const slice_job *job, slice_result *out, muster_error *error)
{
    self->cpu.pass.dense = self->dense;
    self->cpu.pass.call.team = job->team;
    self->cpu.pass.dense_gradients = self->gradients.dense.at;
    if (STEPS[job->kind].forward_bottom) {
        forward_bottom(self, job);
    }
    if (STEPS[job->kind].top) {
        TRY(top(self, plan, job, out, error));
    }
    if (STEPS[job->kind].backward_bottom && job->tag.trains) {
        backward_bottom(self, job);
    }
    return MUSTER_OK;
}

static muster_status run_on_device(slice_workspace *self, const compute_plan *plan,
                                   const cpu_kernel *kernel, const slice_job *job,
                                   slice_result *out, muster_error *error)
{
    accelerator *device = self->accelerator;
    if (!slice_is_whole(job->kind)) {
        return FAIL(error, MUSTER_INVALID, "two parties cannot train on a GPU");
    }
    if (!job->tag.trains) {
        return device->forward(device, self->dense, dropout_of(plan, job), false, job->made, error);
    }
    const size_t count = job->count * graph_output_width(&plan->graph);
    TRY(ARRAY_RESERVE(&self->logits, 2 * count, error));
    float *logits = self->logits.at;
    float *dlogits = logits + count;
    TRY(device->forward(device, self->dense, dropout_of(plan, job), true, logits, error));
    if (job->kind == SLICE_WHOLE_SCORED) {
        memcpy(job->made, logits, count * sizeof *logits);
    }
    TRY(find_loss(self, plan, kernel, job, logits, dlogits, out, error));
    return device->backward(device, dlogits, &self->gradients, error);
}

muster_status prepare_slice(prepared_slice *self, const compute_plan *plan, const slice_job *job,
                            muster_error *error)
{
    const dropout_draws histories =
        history_dropout_at(plan, job->tag.step, job->tag.trains, job->first_row);
    self->dense = NULL;
    TRY(slice_build(&self->slice, &plan->layout, histories, job->rows, job->count, &self->keys,
                    error));
    return ARRAY_RESERVE(&self->values, slice_value_count(&self->slice) * (1 + plan->graph.dim),
                         error);
}

void prepared_slice_free(prepared_slice *self)
{
    slice_free(&self->slice);
    free(self->keys.keys.at);
    free(self->values.at);
    *self = (prepared_slice){0};
}

/* Has the workspace and `other` trade their slices. */
static void exchange_prepared(slice_workspace *self, prepared_slice *other)
{
    const prepared_slice own = {
        .slice = self->slice, .keys = self->gradients.list, .values = self->gradients.sparse};
    self->slice = other->slice;
    self->gradients.list = other->keys;
    self->gradients.sparse = other->values;
    self->dense = other->dense;
    *other = own;
}

/* Takes the job's prepared slice, or prepares one in the workspace's own arrays. */
static muster_status take_slice(slice_workspace *self, const compute_plan *plan,
                                const slice_job *job, muster_error *error)
{
    if (job->prepared != NULL) {
        exchange_prepared(self, job->prepared);
        return MUSTER_OK;
    }
    prepared_slice own = {0};
    exchange_prepared(self, &own);
    const muster_status status = prepare_slice(&own, plan, job, error);
    exchange_prepared(self, &own);
    return status;
}

/* Finds the rows' distinct keys, and makes room for the pass. */
static muster_status begin_slice(slice_workspace *self, const compute_plan *plan,
                                 const cpu_kernel *kernel, const slice_job *job,
                                 muster_error *error)
{
    const graph *of = &plan->graph;
    gradients *found = &self->gradients;
    accelerator *device = self->accelerator;
    self->finished = STAGE_NONE;
    TRY(take_slice(self, plan, job, error));
    if (job->tag.trains) {
        TRY(ARRAY_RESERVE(&found->dense, of->dense_count, error));
    }
    self->values = found->sparse.at; /* On a CPU, the gradients replace the values. */
    return device != NULL
               ? device->begin(device, of, &self->slice, &self->values, error)
               : cpu_pass_begin(&self->cpu, of, &self->slice, self->values, kernel, error);
}

/* Fills in the keys' values, unless the slice came with them. */
static muster_status pull(slice_workspace *self, const graph *of, params *source, slice_tag tag,
                          muster_error *error)
{
    const gradients *own = &self->gradients;
    if (self->dense == NULL) {
        return source->pull(source, tag, &own->list, self->values, &self->dense, error);
    }
    if (self->values != own->sparse.at) { /* An accelerator has lent its own room. */
        memcpy(self->values, own->sparse.at, own->list.keys.count * (1 + of->dim) * sizeof(float));
    }
    return MUSTER_OK;
}

static void end_phase(slice_result *out, phase ended, uint64_t *since_ns)
{
    const uint64_t now_ns = clock_ns();
    out->phase_ns[ended] = now_ns - *since_ns;
    *since_ns = now_ns;
}

muster_status compute_slice(slice_workspace *self, const compute_plan *plan,
                            const cpu_kernel *kernel, params *source, const slice_job *job,
                            slice_result *out, muster_error *error)
{
    const job_steps *steps = &STEPS[job->kind];
    const size_t value_width = 1 + plan->graph.dim;
    const float *scales = plan->graph.has_field_scales ? plan->graph.field_scales : NULL;
    const bool pushes = job->tag.trains && steps->backward_bottom;
    assert(steps->after == STAGE_NONE || steps->after == self->finished);
    assert(job->tag.trains || job->kind < SLICE_PARTNER_BACKWARD);
    uint64_t since_ns = clock_ns();
    *out = (slice_result){0};
    if (slice_pulls(job->kind)) {
        TRY(begin_slice(self, plan, kernel, job, error));
        end_phase(out, PHASE_DEDUPE, &since_ns);
        TRY(pull(self, &plan->graph, source, job->tag, error));
        end_phase(out, PHASE_PULL, &since_ns);
        slice_pool(&self->slice, kernel, self->values, value_width);
        slice_weigh_fields(&self->slice, scales, self->values, value_width);
    }
    if (self->accelerator != NULL) {
        TRY(run_on_device(self, plan, kernel, job, out, error));
    } else {
        TRY(run_on_cpu(self, plan, job, out, error));
    }
    if (pushes) {
        slice_weigh_fields(&self->slice, scales, self->gradients.sparse.at, value_width);
        slice_unpool(&self->slice, kernel, self->gradients.sparse.at, value_width);
    }
    end_phase(out, PHASE_COMPUTE, &since_ns);
    if (pushes) {
        TRY(source->push(source, job->tag, &self->gradients, error));
        end_phase(out, PHASE_PUSH, &since_ns);
    }
    return MUSTER_OK;
}

void slice_workspace_free(slice_workspace *self)
{
    slice_free(&self->slice);
    cpu_pass_free(&self->cpu);
    slice_softmax_free(&self->softmax);
    gradients_free(&self->gradients);
    free(self->logits.at);
    if (self->accelerator != NULL) {
        self->accelerator->free(self->accelerator);
    }
    *self = (slice_workspace){0};
}
