#include "train/initial_checkpoint.h"

#include "checkpoint/shards.h"
#include "features/members.h"
#include "inherit/columns.h"
#include "inherit/numbers.h"
#include "table/distinct.h"
#include "train/budget.h"

/* A count is kept in the smallest entry there is. */
static const entry_rules COUNTING = {.width = 1};

/* Counts the keys of some shards. Each reads all the rows. */
typedef struct {
    table counts;
    distinct seen;
    member_list members;     /* Of one row. */
    distinct in_row;         /* Those members' keys, once each. */
    ARRAY(uint32_t) numbers; /* Of each member among them. */
} counter;

/* Keys of one shard that wait to be counted. */
typedef struct {
    size_t count;
    uint64_t keys[TABLE_FIND_AT_ONCE];
} pending_keys;

typedef struct {
    const training_data *data;
    order rows;
    counter *counters;
    size_t count; /* Of the counters that this pass uses. */
} id_counts;

static muster_status count_pending(counter *self, size_t shard, pending_keys *held,
                                   muster_error *error)
{
    uint32_t numbers[TABLE_FIND_AT_ONCE];
    entry *found[TABLE_FIND_AT_ONCE];
    TRY(table_reserve(&self->counts, self->counts.counts[shard] + held->count, error));
    TRY(distinct_reset(&self->seen, held->count, error));
    distinct_add(&self->seen, held->keys, held->count, numbers);
    table_find(&self->counts, self->seen.keys.at, self->seen.keys.count, found);
    for (size_t i = 0; i < held->count; i++) {
        entry **slot = &found[numbers[i]];
        *slot = *slot != NULL ? *slot : table_add(&self->counts, held->keys[i]);
        (*slot)->occurrences += (*slot)->occurrences < UINT32_MAX;
    }
    held->count = 0;
    return MUSTER_OK;
}

static muster_status count_keys(counter *self, pending_keys *pending, const uint64_t *keys,
                                size_t count, muster_error *error)
{
    const range shards = self->counts.shards;
    for (size_t i = 0; i < count; i++) {
        const size_t shard = shard_of(keys[i]);
        pending_keys *held = &pending[shard];
        held->keys[held->count] = keys[i];
        held->count += shard - shards.begin < shards.end - shards.begin;
        if (held->count == TABLE_FIND_AT_ONCE) {
            TRY(count_pending(self, shard, held, error));
        }
    }
    return MUSTER_OK;
}

/* A key counts once for a row, even if a list repeats it or a sequence holds the row's own item. */
static muster_status count_row(counter *self, pending_keys *pending, const row_layout *layout,
                               const uint64_t *row, muster_error *error)
{
    if (row_fields(layout) == layout->singles) {
        return count_keys(self, pending, row + 1, layout->singles, error);
    }
    const u64_array *keys = &self->members.keys;
    self->members.keys.count = self->members.weights.count = 0;
    TRY(members_add_row(&self->members, layout, row, 1, error));
    TRY(distinct_reset(&self->in_row, keys->count, error));
    TRY(ARRAY_RESERVE(&self->numbers, keys->count, error));
    distinct_add(&self->in_row, keys->at, keys->count, self->numbers.at);
    return count_keys(self, pending, self->in_row.keys.at, self->in_row.keys.count, error);
}

static muster_status count_batch(void *context, size_t index, size_t thread, muster_error *error)
{
    const id_counts *work = context;
    counter *self = &work->counters[index];
    const row_layout layout = work->data->rows.layout;
    pending_keys pending[SHARD_COUNT] = {0};
    for (size_t i = 0; i < work->rows.batch.count; i++) {
        TRY(count_row(self, pending, &layout, work->rows.batch.at[i], error));
    }
    for (size_t shard = self->counts.shards.begin; shard < self->counts.shards.end; shard++) {
        TRY(count_pending(self, shard, &pending[shard], error));
    }
    return MUSTER_OK;
}

static muster_status collect(const table *counts, uint64_t least, u64_array *admitted,
                             muster_error *error)
{
    for (size_t shard = counts->shards.begin; shard < counts->shards.end; shard++) {
        for (size_t i = 0; i < counts->counts[shard]; i++) {
            const entry *counted = table_entry(counts, shard, i);
            const uint64_t key = counted->key;
            if (counted->occurrences >= least) {
                TRY(ARRAY_APPEND(&admitted[shard], &key, 1, error));
            }
        }
    }
    return MUSTER_OK;
}

static muster_status take_pass(id_counts *self, const train_settings *settings, range shards,
                               uint64_t least, u64_array *admitted, muster_error *error)
{
    const size_t width = shards.end - shards.begin;
    self->count = MIN(width, pool_threads(settings->threads));
    for (size_t i = 0; i < self->count; i++) {
        table *counts = &self->counters[i].counts;
        const range part = {shards.begin + width * i / self->count,
                            shards.begin + width * (i + 1) / self->count};
        table_free(counts);
        TRY(table_open(counts, &COUNTING, part, table_capacity_for(self->data->rows.distinct_keys),
                       UINT64_MAX, error));
    }
    TRY(order_seek(&self->rows, 0, 0, error));
    for (uint64_t done = 0; done < self->data->train_count; done += self->rows.batch.count) {
        job_events_progress(settings->events, "counting", done, self->data->train_count);
        TRY(job_events_check(settings->events, error));
        TRY(order_next(&self->rows, BUDGET_COUNTING_ROWS, error));
        TRY(pool_run(settings->threads, self->count, count_batch, self, error));
    }
    for (size_t i = 0; i < self->count; i++) {
        TRY(collect(&self->counters[i].counts, least, admitted, error));
    }
    return MUSTER_OK;
}

/* Appends to admitted[shard] the keys that are in at least `least` training rows. Takes as many
 * passes over the rows as it needs to count within `max_bytes`. */
static muster_status admit_ids(const train_settings *settings, const training_data *data,
                               uint64_t least, uint64_t max_bytes, u64_array *admitted,
                               muster_error *error)
{
    /* Half is left for the keys admitted. */
    const uint64_t bytes = table_bytes_for(&COUNTING, data->rows.distinct_keys);
    size_t width = SHARD_COUNT;
    while (width > 1 && bytes / SHARD_COUNT * width > max_bytes / 2) {
        width /= 2;
    }
    id_counts self = {.data = data, .rows = order_create(data->train, false, settings->threads)};
    TRY(ALLOCATE(&self.counters, SHARD_COUNT, error));
    muster_status status = MUSTER_OK;
    for (size_t shard = 0; status == MUSTER_OK && shard < SHARD_COUNT; shard += width) {
        status = take_pass(&self, settings, (range){shard, shard + width}, least, admitted, error);
    }
    for (size_t i = 0; i < SHARD_COUNT; i++) {
        table_free(&self.counters[i].counts);
        distinct_free(&self.counters[i].seen);
        member_list_free(&self.counters[i].members);
        distinct_free(&self.counters[i].in_row);
        free(self.counters[i].numbers.at);
    }
    free(self.counters);
    order_free(&self.rows);
    return status;
}

typedef struct {
    const cpu_kernel *kernel;
    const model *parent;
    const plan *plan;
    manifest *draft;
    u64_array admitted[SHARD_COUNT]; /* The keys that --min-count admits. */
    float *dense;                    /* With a parent, all the dense weights. */
    replaced_ids replaced;           /* Those of numbers whose bins have been split. */
} initial_shards;

static void initial_shards_free(initial_shards *self)
{
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        free(self->admitted[shard].at);
    }
    free(self->dense);
    replaced_ids_free(&self->replaced);
}

/* The numbers of the parent's ids in a shard. */
static range inherited(const model *parent, size_t shard)
{
    if (parent == NULL) {
        return (range){0, 0};
    }
    const uint64_t first_key = (uint64_t)shard << (64 - SHARD_BITS);
    const uint64_t next_key = (uint64_t)(shard + 1) << (64 - SHARD_BITS);
    return (range){sorted_ids_seek(&parent->learned, first_key),
                   shard + 1 < SHARD_COUNT ? sorted_ids_seek(&parent->learned, next_key)
                                           : parent->ids};
}

static void inherit(const initial_shards *self, range ids, store *out)
{
    const model *parent = self->parent;
    const entry_rules *rules = &out->plan.rules;
    for (size_t i = ids.begin; i < ids.end; i++) {
        entry *added = table_add(store_table(out), parent->learned.keys[i]);
        entry_resume(rules, parent->learned.weights + i * rules->width,
                     parent->learned.accumulators + i * entry_summary_width(rules->width), added);
        added->idle_runs = parent->learned.idle_runs[i] + 1; /* Until a step trains it. */
    }
    /* These have new things to learn, so their optimizer starts again. */
    const float accumulators[] = {rules->accumulator, rules->accumulator};
    for (size_t i = 0; i < self->replaced.keys.count; i++) {
        const uint64_t key = self->replaced.keys.at[i];
        if (shard_of(key) == out->shards.begin) {
            entry *found = table_find_one(store_table(out), key);
            found = found != NULL ? found : table_add(store_table(out), key);
            entry_resume(rules, self->replaced.weights.at + i * rules->width, accumulators, found);
            found->idle_runs = 1;
        }
    }
    memcpy(out->weights, self->dense + out->dense.begin,
           (out->dense.end - out->dense.begin) * sizeof *out->weights);
}

static muster_status write_shard(void *context, size_t shard, size_t thread, muster_error *error)
{
    const initial_shards *self = context;
    SCOPED(store_close) store one = {0};
    const u64_array *admitted = &self->admitted[shard];
    const range ids = inherited(self->parent, shard);
    TRY(store_open(&one, &self->plan->store, (range){shard, shard + 1},
                   ids.end - ids.begin + self->replaced.keys.count + admitted->count, self->kernel,
                   error));
    if (self->parent != NULL) {
        inherit(self, ids, &one);
    } else {
        plan_first_weights(self->plan, &one);
    }
    for (size_t i = 0; i < admitted->count; i++) {
        if (self->parent == NULL || table_find_one(store_table(&one), admitted->at[i]) == NULL) {
            table_add(store_table(&one), admitted->at[i]);
        }
    }
    TRY(store_take_snapshot(&one, NULL, error));
    const layer_job job = {.directory = self->draft->directory.text};
    return shards_write(&one, &job, NULL, NULL, self->draft->shards, error);
}

muster_status initial_checkpoint_write(const train_settings *settings, const training_data *data,
                                       const model *parent, const training_plan *planned,
                                       manifest *draft, muster_error *error)
{
    const plan *steps = &planned->steps;
    SCOPED(initial_shards_free)
    initial_shards self = {
        .kernel = settings->kernel, .parent = parent, .plan = steps, .draft = draft};
    if (parent != NULL) {
        const graph *network = &steps->compute.graph;
        TRY(ALLOCATE(&self.dense, network->dense_count, error));
        TRY(inherit_dense(parent, &data->store, network, steps->initializer, self.dense, error));
        TRY(inherit_numbers(parent, &data->schema, &self.replaced, error));
    }
    if (steps->store.rules.is_closed) {
        TRY(admit_ids(settings, data, planned->min_count, steps->store.max_bytes, self.admitted,
                      error));
    }
    return pool_run(settings->threads, SHARD_COUNT, write_shard, &self, error);
}
