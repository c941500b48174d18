#include "train/thread_crew.h"

#include "base/machine.h"
#include "checkpoint/shards.h"

typedef struct {
    crew crew;
    const plan *plan;
    const kernel *loops;
    pool *threads;
    store store;
    computer *computers; /* One for each thread. */

    const row_list *batch; /* The round in progress. It trains if `logits` is NULL. */
    uint64_t step;
    float *logits;
    slice_result results[STORE_MAX_SLICES];
} thread_crew;

static muster_status begin(crew *base, const manifest *from, muster_error *error)
{
    thread_crew *self = (thread_crew *)base;
    store_close(&self->store);
    TRY(store_open(&self->store, &self->plan->store, ALL_SHARDS,
                   table_capacity_for(self->plan->expected_ids), self->loops, error));
    self->store.trusts_pulls = true;
    if (from != NULL) {
        return shards_load(&self->store, from, true, self->threads, error);
    }
    plan_first_weights(self->plan, &self->store);
    return MUSTER_OK;
}

static muster_status run_slice(void *context, size_t index, size_t thread, muster_error *error)
{
    thread_crew *self = context;
    computer *mine = &self->computers[thread];
    const slice_job job =
        plan_slice(self->plan, self->batch, self->step, index, self->logits == NULL);
    TRY(compute_slice(mine, &self->plan->compute, self->loops, &self->store.params, &job,
                      &self->results[index], error));
    if (self->logits != NULL) {
        memcpy(self->logits + job.first_row, mine->network.logits, job.count * sizeof(float));
    }
    return MUSTER_OK;
}

static muster_status run_round(crew *base, uint64_t step, const row_list *batch, float *logits,
                               muster_error *error)
{
    thread_crew *self = (thread_crew *)base;
    self->batch = batch;
    self->step = step;
    self->logits = logits;
    return pool_run(self->threads, divide_up(batch->count, self->plan->slice_rows), run_slice, self,
                    error);
}

static muster_status train(crew *base, uint64_t step, const row_list *batch, step_report *out,
                           muster_error *error)
{
    thread_crew *self = (thread_crew *)base;
    const size_t slices = divide_up(batch->count, self->plan->slice_rows);
    TRY(run_round(base, step, batch, NULL, error));
    const uint64_t start_ns = clock_ns();
    TRY(store_apply(&self->store, slices, self->threads, error));
    *out = (step_report){.apply_ns = clock_ns() - start_ns, .ids = table_count(&self->store.table)};
    for (size_t i = 0; i < slices; i++) {
        step_report_add(out, &self->results[i], plan_slice(self->plan, batch, step, i, true).count);
    }
    return MUSTER_OK;
}

static muster_status save(crew *base, manifest *draft, muster_error *error)
{
    thread_crew *self = (thread_crew *)base;
    return shards_save(&self->store, draft->directory.text, self->threads, draft->shards, error);
}

static void free_crew(crew *base)
{
    thread_crew *self = (thread_crew *)base;
    for (size_t i = 0; self->computers != NULL && i < pool_threads(self->threads); i++) {
        computer_free(&self->computers[i]);
    }
    free(self->computers);
    store_close(&self->store);
    free(self);
}

muster_status thread_crew_create(const plan *steps, const kernel *loops, pool *threads, crew **out,
                                 muster_error *error)
{
    thread_crew *self;
    TRY(ALLOCATE(&self, 1, error));
    self->crew = (crew){begin, train, NULL, run_round, save, free_crew};
    self->plan = steps;
    self->loops = loops;
    self->threads = threads;
    *out = &self->crew;
    return ALLOCATE(&self->computers, pool_threads(threads), error);
}
