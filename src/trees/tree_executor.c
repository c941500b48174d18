#include "trees/tree_executor.h"

#include "base/machine.h"
#include "encrypted/partner.h"
#include "forest/scoring.h"
#include "graph/loss.h"
#include "trees/choose_bins.h"
#include "trees/grower.h"
#include "trees/information.h"
#include "trees/tree_state.h"

#define POINT_MEMORY 400 /* Bytes that OpenSSL takes for one. */

typedef struct {
    executor executor;
    const plan *plan;
    tree_input input;
    const cpu_kernel *kernel;
    peer *peer; /* Or NULL. */

    tree_state state;
    tree_snapshot snapshot;
    byte_array scratch; /* For scoring a batch. */

    /* The rest is made by the first job that needs it. With another party that takes messages, and
     * `begin` may come while the two are not in step. */
    bool is_ready;
    tree_rows rows;
    tree_gradients gradients;
    grower *grower;
    label_holder holder; /* If this party is that. */
    partner partner;     /* If this party is that. */
} tree_executor;

static bool is_partner(const tree_executor *self)
{
    return self->peer != NULL && !self->peer->has_labels;
}

static size_t most_answers(const plan *steps)
{
    return ((size_t)1 << steps->trees.partner_depth) - 1;
}

static void release(tree_executor *self)
{
    grower_free(self->grower);
    self->grower = NULL;
    label_holder_free(&self->holder);
    partner_free(&self->partner);
    tree_gradients_free(&self->gradients);
    tree_rows_free(&self->rows);
    tree_state_free(&self->state);
    self->is_ready = false;
}

static muster_status begin(executor *base, const manifest *from, muster_error *error)
{
    tree_executor *self = (tree_executor *)base;
    forest *trees = &self->state.forest;
    release(self);
    if (from != NULL) {
        TRY(tree_state_load(&self->state, from, error));
        return trees->most_questions <= most_answers(self->plan)
                   ? MUSTER_OK
                   : FAIL(error, MUSTER_DAMAGED, "the trees in %s do not fit its settings",
                          from->directory.text);
    }
    TRY(tree_rows_choose_bins(&self->input, is_partner(self) ? PARTNER_BINS : MAX_BINS,
                              &trees->binning, error));
    return is_partner(self) ? MUSTER_OK
                            : forest_add_tree(trees, &(tree_node){0},
                                              self->plan->initializer.logit_biases, 1, error);
}

/* A checkpoint has no logits, since the trees give them again, bit for bit. */
static muster_status replay_trees(tree_executor *self, muster_error *error)
{
    const forest *trees = &self->state.forest;
    for (size_t tree = 0; tree < trees->trees.count; tree++) {
        TRY(self->peer == NULL ? job_events_check(self->input.events, error) : MUSTER_OK);
        for (size_t i = 0; i < trees->trees.at[tree].questions; i++) {
            TRY(label_holder_take_answers(&self->holder, self->rows.bins,
                                          trees->binning.features.count + i, error));
        }
        TRY(tree_rows_add_tree(&self->rows, trees, tree, self->input.threads, error));
    }
    return MUSTER_OK;
}

static muster_status ready_to_grow(tree_executor *self, uint64_t step, muster_error *error)
{
    if (self->peer != NULL) {
        self->holder = (label_holder){.peer = self->peer,
                                      .threads = self->input.threads,
                                      .events = self->input.events,
                                      .train_count = self->input.train_count,
                                      .step = step};
        TRY(label_holder_start(&self->holder, error));
    }
    TRY(replay_trees(self, error));
    const growth job = {.settings = &self->plan->trees,
                        .features = &self->state.forest.binning.features,
                        .link = self->peer != NULL ? &self->holder : NULL,
                        .bins = self->rows.bins,
                        .train_count = self->input.train_count,
                        .gradients = &self->gradients,
                        .most_step = tree_gradients_most_step(self->plan->compute.heads),
                        .threads = self->input.threads};
    return grower_create(&job, &self->grower, error);
}

static muster_status ready_to_serve(tree_executor *self, uint64_t step, muster_error *error)
{
    self->partner = (partner){.peer = self->peer,
                              .threads = self->input.threads,
                              .events = self->input.events,
                              .questions = &self->state.forest,
                              .rows = self->rows.bins,
                              .train_count = self->input.train_count,
                              .depth = self->plan->trees.partner_depth,
                              .step = step};
    return partner_start(&self->partner, error);
}

static muster_status get_ready(tree_executor *self, uint64_t step, muster_error *error)
{
    if (self->is_ready) {
        return MUSTER_OK;
    }
    tree_rows_free(&self->rows); /* A stop may have cut an earlier attempt short. */
    const size_t answers = self->peer != NULL && !is_partner(self) ? most_answers(self->plan) : 0;
    TRY(tree_rows_load(&self->rows, &self->input, &self->state.forest.binning, answers, error));
    TRY((is_partner(self) ? ready_to_serve : ready_to_grow)(self, step, error));
    self->is_ready = true;
    return MUSTER_OK;
}

static muster_status measure_information(tree_executor *self, const gradient_sum *root,
                                         muster_error *error)
{
    const feature_list *own = &self->state.forest.binning.features;
    const double probability = sigmoid(self->plan->initializer.logit_biases[0]);
    f32_array *out = &self->state.information;
    TRY(information_add_values(out, own, root, &self->gradients, probability, error));
    return information_add_values(out, &self->holder.features, root + histogram_size(own),
                                  &self->gradients, probability, error);
}

static muster_status grow_tree(tree_executor *self, uint64_t step, step_report *report,
                               muster_error *error)
{
    const gradient_job job = {.rows = &self->rows,
                              .plan = &self->plan->compute,
                              .kernel = self->kernel,
                              .threads = self->input.threads,
                              .levels = self->peer != NULL ? ENCRYPTED_LEVELS : FINE_LEVELS,
                              .step = step};
    TRY(tree_gradients_compute(&self->gradients, &job, error));
    report->slices.loss += self->gradients.loss;
    const gradient_sum *root;
    TRY(grower_start(self->grower, &root, error));
    if (step == 0 && self->plan->compute.heads[0].loss == LOSS_LOGISTIC) {
        TRY(measure_information(self, root, error));
    }
    forest *trees = &self->state.forest;
    TRY(grower_finish(self->grower, trees, error));
    return tree_rows_add_tree(&self->rows, trees, trees->trees.count - 1, self->input.threads,
                              error);
}

static uint64_t peer_wait_ns(const tree_executor *self)
{
    return self->peer != NULL ? self->peer->exchange.wait_ns : 0;
}

static muster_status compute(executor *base, const batch_job *job, step_report *report,
                             muster_error *error)
{
    tree_executor *self = (tree_executor *)base;
    if (!job->trains && !job->validates) {
        const slice_job rows = {
            .rows = job->batch->at, .count = job->batch->count, .made = job->made};
        return forest_score(&self->state.forest, &self->plan->compute.layout, &rows, &self->scratch,
                            error);
    }
    TRY(get_ready(self, job->step, error));
    if (job->validates) { /* Each tree has been added to their logits already. */
        memcpy(job->made, self->rows.logits + self->input.train_count + job->first_row,
               job->batch->count * sizeof *job->made);
        return MUSTER_OK;
    }
    report->rows += self->input.train_count;
    const uint64_t start_ns = clock_ns();
    const uint64_t waited_ns = peer_wait_ns(self);
    report->slices.loss += is_partner(self) ? NAN : 0;
    TRY(is_partner(self) ? partner_serve_tree(&self->partner, error)
                         : grow_tree(self, job->step, report, error));
    report->slices.phase_ns[PHASE_COMPUTE] +=
        clock_ns() - start_ns - (peer_wait_ns(self) - waited_ns);
    return MUSTER_OK;
}

/* The tree is in the forest already. */
static muster_status apply(executor *base, const batch_job *job, step_report *report,
                           muster_error *error)
{
    tree_executor *self = (tree_executor *)base;
    if (self->peer != NULL) {
        report->has_peer = true;
        report->wait_ns += self->peer->exchange.wait_ns;
        self->peer->exchange.wait_ns = 0;
    }
    return MUSTER_OK;
}

static muster_status take_snapshot(executor *base, const claim *owner, uint64_t step, bool goes_on,
                                   snapshot_source *out, muster_error *error)
{
    tree_executor *self = (tree_executor *)base;
    return tree_snapshot_take(&self->snapshot, &self->state, out, error);
}

static void free_executor(executor *base)
{
    tree_executor *self = (tree_executor *)base;
    release(self);
    free(self->snapshot.bytes.at);
    free(self->scratch.at);
    free(self);
}

muster_status tree_executor_create(const plan *steps, const tree_input *from,
                                   const cpu_kernel *kernel, peer *other, executor **out,
                                   muster_error *error)
{
    tree_executor *self;
    TRY(ALLOCATE(&self, 1, error));
    self->executor = (executor){.begin = begin,
                                .compute = compute,
                                .apply = apply,
                                .drain = executor_drain_nothing,
                                .snapshot = take_snapshot,
                                .free = free_executor};
    self->plan = steps;
    self->input = *from;
    self->kernel = kernel;
    self->peer = other;
    *out = &self->executor;
    return MUSTER_OK;
}

uint64_t tree_executor_bytes(const plan *steps, const tree_input *from, size_t peer_fields)
{
    const bool has_labels = from->store->main->label != NULL;
    const binning_size most = choose_bins_most(from->store, has_labels ? MAX_BINS : PARTNER_BINS,
                                               from->train.data->distinct_keys);
    const size_t features = most.features;
    const size_t bins = most.bins + peer_fields * PARTNER_BINS;
    const uint64_t binned =
        (from->train_count + from->valid_count) * (features + most_answers(steps) + sizeof(float));
    const uint64_t learned = from->train_count * (4 * sizeof(float) + sizeof(row_gradient));
    const uint64_t encrypted = from->train_count * (sizeof(ciphertext) + 1) +
                               (features * PARTNER_BINS * PARTNER_BINS + ROWS_PER_MESSAGE) *
                                   CIPHERTEXT_POINTS * POINT_MEMORY;
    return binned + learned +
           (has_labels
                ? grower_bytes(&steps->trees, from->train_count, bins, pool_threads(from->threads))
                : encrypted);
}
