#include "table/store.h"

#include "table/average.h"
#include "table/optimizer.h"

#include <inttypes.h>

/* What the threads of one pass over the shards share. */
typedef struct {
    store *store;
    update sparse;
    joint_pull next; /* It has no slices if nothing is to be pulled. */
    kernel_adam adam;
    float kept; /* The share of the dense weights' average that the earlier steps keep. */
} step_context;

static muster_status check_tag(const store *self, slice_tag tag, muster_error *error)
{
    if (tag.index >= STORE_MAX_SLICES) {
        return FAIL(error, MUSTER_INVALID,
                    "slice %" PRIu32 " came, but a step has at most %d slices", tag.index,
                    STORE_MAX_SLICES);
    }
    if (tag.step == self->step) {
        return MUSTER_OK;
    }
    return FAIL(error, MUSTER_INVALID,
                "slice %" PRIu32 " of step %" PRIu64 " came at step %" PRIu64, tag.index, tag.step,
                self->step);
}

static double mass_at(const store *self, uint64_t step)
{
    return average_mass(self->plan.rules.average_share, step);
}

pull_view store_view(const store *self, bool trains)
{
    return trains ? (pull_view){.starts = !self->plan.rules.is_closed}
                  : (pull_view){.mass = mass_at(self, self->step)};
}

static muster_status pull(params *base, slice_tag tag, const key_list *list, float *values,
                          const float **dense, muster_error *error)
{
    const store *self = (store *)base;
    TRY(check_tag(self, tag, error));
    entry_list *kept = self->trusts_pulls && tag.trains ? &self->pulled[tag.index] : NULL;
    if (kept != NULL) {
        TRY(ARRAY_RESERVE(kept, list->keys.count, error));
    }
    const pull_view view = store_view(self, tag.trains);
    table_pull(store_table(self), self->kernel, list, view, values, kept != NULL ? kept->at : NULL);
    *dense = store_dense(self, view);
    return MUSTER_OK;
}

static muster_status push(params *base, slice_tag tag, gradients *pushed, muster_error *error)
{
    store *self = (store *)base;
    TRY(check_tag(self, tag, error));
    /* A slice is a pure function, so a repeat brings nothing new. */
    if (!atomic_exchange(&self->has_pushed[tag.index], true)) {
        const gradients spare = self->pushed[tag.index];
        self->pushed[tag.index] = *pushed;
        *pushed = spare;
    }
    return MUSTER_OK;
}

muster_status store_open(store *self, const store_plan *plan, range shards, size_t capacity,
                         const cpu_kernel *kernel, muster_error *error)
{
    *self = (store){
        .params = {.pull = pull, .push = push},
        .plan = *plan,
        .kernel = kernel,
        .shards = shards,
        .dense = shard_dense_range(shards, plan->dense_count),
    };
    const size_t count = self->dense.end - self->dense.begin;
    TRY(ALLOCATE(&self->weights, count, error));
    TRY(ALLOCATE(&self->means, count, error));
    TRY(ALLOCATE(&self->squares, count, error));
    TRY(plan->rules.average_share > 0 ? ALLOCATE(&self->averages, count, error) : MUSTER_OK);
    TRY(ALLOCATE(&self->pulled, STORE_MAX_SLICES, error));
    TRY(ALLOCATE(&self->pushed, STORE_MAX_SLICES, error));
    TRY(ALLOCATE(&self->has_pushed, STORE_MAX_SLICES, error));
    if (!store_has_model(self)) {
        return MUSTER_OK;
    }
    TRY(ARRAY_RESERVE(&self->tables, 1, error));
    TRY(ALLOCATE(&self->tables.at[0], 1, error));
    self->tables.count = 1;
    return table_open(store_table(self), &plan->rules, shards, capacity, plan->max_bytes, error);
}

named_table *store_find(const store *self, const char *name)
{
    for (size_t i = 0; i < self->tables.count; i++) {
        if (strcmp(self->tables.at[i]->spec.name, name) == 0) {
            return self->tables.at[i];
        }
    }
    return NULL;
}

muster_status store_define(store *self, const table_spec *spec, named_table **out,
                           muster_error *error)
{
    assert(!store_has_model(self));
    TRY(table_spec_check(spec, error));
    *out = store_find(self, spec->name);
    if (*out != NULL) {
        return named_table_match(*out, spec, error);
    }
    if (self->tables.count == STORE_MAX_TABLES) {
        return FAIL(error, MUSTER_INVALID, "a run has at most %d tables", STORE_MAX_TABLES);
    }
    named_table *made;
    TRY(ARRAY_RESERVE(&self->tables, self->tables.count + 1, error));
    TRY(ALLOCATE(&made, 1, error));
    const muster_status status =
        named_table_open(made, spec, self->shards, self->plan.max_bytes, error);
    if (status != MUSTER_OK) {
        named_table_close(made);
        free(made);
        return status;
    }
    *out = self->tables.at[self->tables.count++] = made;
    return MUSTER_OK;
}

static void step_dense(const step_context *work, size_t shard)
{
    store *self = work->store;
    const range piece = shard_dense_range((range){shard, shard + 1}, self->plan.dense_count);
    const size_t at = piece.begin - self->dense.begin;
    const size_t count = piece.end - piece.begin;
    if (count == 0) {
        return;
    }
    float *sum = self->pushed[0].dense.at + at;
    for (size_t slice = 1; slice < work->sparse.count; slice++) {
        self->kernel->add(sum, self->pushed[slice].dense.at + at, count);
    }
    self->kernel->adam(self->weights + at, self->means + at, self->squares + at, sum, count,
                       work->adam);
    if (self->averages != NULL) {
        self->kernel->average(self->averages + at, self->weights + at, count, work->kept);
    }
}

static muster_status pull_shard(void *context, size_t task, size_t thread, muster_error *error)
{
    const step_context *work = context;
    const size_t shard = work->store->shards.begin + task;
    update_scratch *scratch = &work->store->scratch.at[thread];
    return joint_pull_shard(&work->next, shard, &scratch->keys, &scratch->sums,
                            &work->store->pulled_shards[shard], error);
}

static muster_status apply_shard(void *context, size_t task, size_t thread, muster_error *error)
{
    const step_context *work = context;
    const size_t shard = work->store->shards.begin + task;
    TRY(update_step(&work->sparse, shard, &work->store->scratch.at[thread], error));
    aging_expire(work->sparse.table, shard, work->store->aging);
    step_dense(work, shard);
    return work->next.count > 0 ? pull_shard(context, task, thread, error) : MUSTER_OK;
}

static muster_status make_scratch(store *self, const pool *threads, muster_error *error)
{
    while (self->scratch.count < pool_threads(threads)) {
        TRY(ARRAY_APPEND(&self->scratch, &(update_scratch){0}, 1, error));
    }
    return MUSTER_OK;
}

static joint_pull joint_pull_of(const store *self, const slice_pull *slices, size_t count)
{
    return (joint_pull){.table = store_table(self),
                        .kernel = self->kernel,
                        .view = store_view(self, true),
                        .slices = slices,
                        .count = count};
}

muster_status store_pull_jointly(store *self, const slice_pull *slices, size_t count, pool *threads,
                                 muster_error *error)
{
    step_context work = {.store = self, .next = joint_pull_of(self, slices, count)};
    TRY(make_scratch(self, threads, error));
    TRY(pool_run_evenly(threads, self->shards.end - self->shards.begin, pull_shard, &work, error));
    self->has_joint_pull = true;
    return MUSTER_OK;
}

muster_status store_apply(store *self, size_t count, pool *threads, muster_error *error)
{
    return store_apply_and_pull(self, count, NULL, 0, threads, error);
}

muster_status store_apply_and_pull(store *self, size_t count, const slice_pull *next,
                                   size_t next_count, pool *threads, muster_error *error)
{
    table *rows = store_table(self);
    const char *const entries = rows->entries.at;
    const double mass = mass_at(self, self->step);
    step_context work = {
        .store = self,
        .sparse = {.table = rows,
                   .kernel = self->kernel,
                   .pushes = self->pushed,
                   .count = count,
                   .mass = mass,
                   .period = self->aging.period,
                   .rate_cut = self->aging.rate_cut},
        .next = joint_pull_of(self, next, next_count),
        .kept = average_kept(self->plan.rules.average_share, self->step),
        .adam =
            optimizer_adam_at(self->plan.dense_rate * (1 - self->aging.rate_cut), self->step + 1),
    };
    for (size_t slice = 0; slice < MAX(count, 1); slice++) {
        if (slice == STORE_MAX_SLICES || !self->has_pushed[slice]) {
            return FAIL(error, MUSTER_INVALID, "step %" PRIu64 " lacks slice %zu", self->step,
                        slice);
        }
    }
    TRY(make_scratch(self, threads, error));
    if (!self->plan.rules.is_closed) {
        TRY(update_reserve(&work.sparse, false, self->scratch.at, error));
    }
    /* A table that has grown may have moved the entries that the pulls found. */
    if (rows->entries.at == entries) {
        work.sparse.pulled_shards = self->has_joint_pull ? self->pulled_shards : NULL;
        work.sparse.pulled = self->trusts_pulls ? self->pulled : NULL;
    }
    TRY(pool_run_evenly(threads, self->shards.end - self->shards.begin, apply_shard, &work, error));
    memset(self->has_pushed, 0, STORE_MAX_SLICES * sizeof *self->has_pushed);
    self->has_joint_pull = next_count > 0;
    self->step++;
    return MUSTER_OK;
}

void store_snapshot_end(store_snapshot *self)
{
    for (size_t i = 0; i < self->tables.count; i++) {
        snapshot_end(&self->tables.at[i].rows);
    }
    spill_close(&self->spill);
    free(self->dense_copy);
    self->dense_copy = NULL;
}

static void free_snapshot(store *self)
{
    store_snapshot *last = self->snapshot;
    if (last == NULL) {
        return;
    }
    store_snapshot_end(last);
    for (size_t i = 0; i < last->tables.count; i++) {
        snapshot_free(&last->tables.at[i].rows);
    }
    free(last->tables.at);
    free(last);
    self->snapshot = NULL;
}

/* Every step changes every dense weight, so they are copied at once. */
static muster_status keep_dense(const store *self, store_snapshot *into, muster_error *error)
{
    const size_t count = self->dense.end - self->dense.begin;
    const float *const vectors[] = {self->weights, self->means, self->squares, self->averages};
    memcpy((void *)into->dense, (const void *)vectors, sizeof into->dense);
    if (!into->is_concurrent) {
        return MUSTER_OK;
    }
    TRY(ALLOCATE(&into->dense_copy, STORE_DENSE_VECTORS * count, error));
    for (size_t i = 0; i < STORE_DENSE_VECTORS && vectors[i] != NULL; i++) {
        into->dense[i] = memcpy(into->dense_copy + i * count, vectors[i], count * sizeof(float));
    }
    return MUSTER_OK;
}

static muster_status fill_snapshot(store *self, store_snapshot *into, muster_error *error)
{
    TRY(keep_dense(self, into, error));
    TRY(ARRAY_RESERVE(&into->tables, self->tables.count, error));
    for (size_t i = 0; i < self->tables.count; i++) {
        named_snapshot *next = &into->tables.at[into->tables.count++];
        next->spec = store_has_model(self) ? NULL : &self->tables.at[i]->spec;
        TRY(snapshot_take(&next->rows, &self->tables.at[i]->rows,
                          into->is_concurrent ? &into->spill : NULL, error));
    }
    return MUSTER_OK;
}

muster_status store_take_snapshot(store *self, const char *spill_directory, muster_error *error)
{
    free_snapshot(self);
    TRY(ALLOCATE(&self->snapshot, 1, error));
    store_snapshot *taken = self->snapshot;
    taken->parent = self->saved_as;
    self->saved_as.is_known = false; /* Until the snapshot has been written. */
    taken->is_concurrent = spill_directory != NULL;
    uint64_t bytes = 0;
    for (size_t i = 0; i < self->tables.count; i++) {
        bytes += table_count(&self->tables.at[i]->rows) * self->tables.at[i]->rows.stride;
    }
    spill_init(&taken->spill, taken->is_concurrent ? spill_directory : "", bytes);
    const muster_status status = fill_snapshot(self, taken, error);
    if (status != MUSTER_OK) {
        free_snapshot(self);
    }
    return status;
}

void store_close(store *self)
{
    free_snapshot(self);
    for (size_t i = 0; self->pushed != NULL && i < STORE_MAX_SLICES; i++) {
        gradients_free(&self->pushed[i]);
        free(self->pulled[i].at);
    }
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        pulled_shard_free(&self->pulled_shards[i]);
    }
    for (size_t i = 0; i < self->scratch.count; i++) {
        update_scratch_free(&self->scratch.at[i]);
    }
    for (size_t i = 0; i < self->tables.count; i++) {
        named_table_close(self->tables.at[i]);
        free(self->tables.at[i]);
    }
    free(self->scratch.at);
    free(self->tables.at);
    free(self->pulled);
    free(self->pushed);
    free(self->has_pushed);
    free(self->weights);
    free(self->means);
    free(self->squares);
    free(self->averages);
    *self = (store){0};
}
