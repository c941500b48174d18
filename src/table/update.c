#include "table/update.h"

#include "table/average.h"
#include "table/optimizer.h"
#include "table/snapshot.h"

static size_t keys_pushed(const update *self, range shards)
{
    size_t count = 0;
    for (size_t i = 0; i < self->count; i++) {
        count +=
            self->pushes[i].list.starts[shards.end] - self->pushes[i].list.starts[shards.begin];
    }
    return count;
}

/* Leaves in `out` each of the shards' keys once, the numbers, and any entries that were pulled. */
static muster_status number_keys(const update *self, range shards, update_scratch *out,
                                 muster_error *error)
{
    const size_t limit = keys_pushed(self, shards);
    TRY(distinct_reset(&out->keys, limit, error));
    TRY(ARRAY_RESERVE(&out->numbers, limit, error));
    TRY(ARRAY_RESERVE(&out->entries, limit, error));
    uint32_t *numbers = out->numbers.at;
    for (size_t push = 0; push < self->count; push++) {
        const key_list *list = &self->pushes[push].list;
        const size_t first = list->starts[shards.begin];
        const size_t count = list->starts[shards.end] - first;
        distinct_add(&out->keys, list->keys.at + first, count, numbers);
        for (size_t i = 0; self->pulled != NULL && i < count; i++) {
            out->entries.at[numbers[i]] = self->pulled[push].at[first + i];
        }
        numbers += count;
    }
    return MUSTER_OK;
}

/* Sums the gradients of the shards' `keys` distinct keys. `numbers` is as in an update_scratch. */
static muster_status sum_gradients(const update *self, range shards, const uint32_t *numbers,
                                   size_t keys, f32_array *sums, muster_error *error)
{
    const size_t width = self->table->rules.width;
    TRY(ARRAY_RESERVE(sums, keys * width, error));
    memset(sums->at, 0, keys * width * sizeof *sums->at);
    for (const gradients *from = self->pushes; from < self->pushes + self->count; from++) {
        const size_t first = from->list.starts[shards.begin];
        const size_t count = from->list.starts[shards.end] - first;
        self->kernel->add_rows(sums->at, numbers, from->sparse.at + first * width, count, width);
        numbers += count;
    }
    return MUSTER_OK;
}

/* The capacity that is needed to add `keys`: all of them, or only those that have no entry. */
static size_t capacity_needed(const table *rows, const u64_array *keys, bool only_absent)
{
    size_t counts[SHARD_COUNT];
    size_t needed = 0;
    memcpy(counts, rows->counts, sizeof counts);
    for (size_t i = 0; i < keys->count; i++) {
        const size_t shard = shard_of(keys->at[i]);
        counts[shard] += !only_absent || table_find_one(rows, keys->at[i]) == NULL;
        needed = MAX(needed, counts[shard]);
    }
    return needed;
}

/* Looking the keys up is slow, so it is done only if there is no room for them all to be new. */
static muster_status reserve_for(table *rows, const u64_array *keys, muster_error *error)
{
    return table_reserve(rows, capacity_needed(rows, keys, false), error) == MUSTER_OK
               ? MUSTER_OK
               : table_reserve(rows, capacity_needed(rows, keys, true), error);
}

muster_status update_reserve(const update *self, bool repeats_often, update_scratch *scratch,
                             muster_error *error)
{
    table *rows = self->table;
    table_continue_growth(rows, keys_pushed(self, rows->shards));
    size_t needed = 0; /* If no key repeats, and none has an entry. */
    for (size_t shard = rows->shards.begin; shard < rows->shards.end; shard++) {
        const size_t most = rows->counts[shard] + keys_pushed(self, (range){shard, shard + 1});
        needed = MAX(needed, most);
    }
    if (needed <= rows->capacity ||
        (!repeats_often && table_reserve(rows, needed, error) == MUSTER_OK)) {
        return MUSTER_OK;
    }
    TRY(number_keys(self, rows->shards, scratch, error));
    return reserve_for(rows, &scratch->keys.keys, error);
}

/* Steps some keys' entries, after adding those that are not `found`. */
static void step_entries(const update *self, const uint64_t *keys, entry **found, float *sums,
                         size_t count)
{
    table *rows = self->table;
    const bool is_closed = rows->rules.is_closed;
    union {
        entry as_entry;
        char bytes[ENTRY_MAX_BYTES];
    } discarded; /* Takes the steps of ids that a closed table did not admit. */
    if (is_closed) {
        memset(&discarded, 0, rows->stride);
    }
    uint32_t absent[TABLE_FIND_AT_ONCE];
    const size_t absent_count = table_list_absent(found, count, absent);
    for (size_t i = 0; !is_closed && i < absent_count; i++) {
        table_prefetch(rows, keys[absent[i]]);
    }
    for (size_t i = 0; i < absent_count; i++) {
        found[absent[i]] = is_closed ? &discarded.as_entry : table_add(rows, keys[absent[i]]);
    }
    if (rows->rules.average_share > 0) {
        average_catch_up(&rows->rules, self->kernel, found, count, self->mass);
    }
    if (self->period > 0) {
        aging_limit_accumulators(&rows->rules, self->period, found, count);
    }
    entry_rules rules = rows->rules;
    rules.rates = aging_rates(&rules, self->rate_cut);
    optimizer_step(&rules, self->kernel, found, sums, count);
    if (self->period > 0) {
        aging_mark(self->period, found, count);
    }
}

muster_status update_step(const update *self, size_t shard, update_scratch *scratch,
                          muster_error *error)
{
    const range own = {shard, shard + 1};
    const bool is_joint = self->pulled_shards != NULL;
    TRY(is_joint ? MUSTER_OK : number_keys(self, own, scratch, error));
    const pulled_shard known = is_joint ? self->pulled_shards[shard]
                                        : (pulled_shard){.keys = scratch->keys.keys,
                                                         .numbers = scratch->numbers,
                                                         .entries = scratch->entries};
    TRY(sum_gradients(self, own, known.numbers.at, known.keys.count, &scratch->sums, error));
    for (size_t at = 0; at < known.keys.count; at += TABLE_FIND_AT_ONCE) {
        const size_t count = MIN(TABLE_FIND_AT_ONCE, known.keys.count - at);
        if (!is_joint && self->pulled == NULL) {
            table_find(self->table, known.keys.at + at, count, known.entries.at + at);
        }
        snapshot_note_changes(self->table, shard, known.entries.at + at, count);
        step_entries(self, known.keys.at + at, known.entries.at + at,
                     scratch->sums.at + at * self->table->rules.width, count);
    }
    return MUSTER_OK;
}

muster_status update_apply(const update *self, update_scratch *scratch, muster_error *error)
{
    table *rows = self->table;
    const u64_array *keys = &scratch->keys.keys;
    TRY(number_keys(self, rows->shards, scratch, error));
    TRY(sum_gradients(self, rows->shards, scratch->numbers.at, keys->count, &scratch->sums, error));
    table_continue_growth(rows, keys->count);
    TRY(reserve_for(rows, keys, error));
    for (size_t at = 0; at < keys->count; at += TABLE_FIND_AT_ONCE) {
        const size_t count = MIN(TABLE_FIND_AT_ONCE, keys->count - at);
        table_find(rows, keys->at + at, count, scratch->entries.at + at);
        snapshot_note_any_changes(rows, keys->at + at, scratch->entries.at + at, count);
        step_entries(self, keys->at + at, scratch->entries.at + at,
                     scratch->sums.at + at * rows->rules.width, count);
    }
    return MUSTER_OK;
}

void update_scratch_free(update_scratch *self)
{
    distinct_free(&self->keys);
    free(self->numbers.at);
    free(self->sums.at);
    free(self->entries.at);
}
