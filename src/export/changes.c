#include "export/changes.h"

#include "base/checksum.h"
#include "checkpoint/shards.h"

/* A shard's list is given up at two thirds of its entries, or at this many if that is more. A
 * delta is not worth writing by then. */
#define LEAST_LISTED ((size_t)256)
#define ENTRIES_AHEAD ((size_t)8) /* Changed entries lie far apart, so they are prefetched. */
#define LINE_BYTES 64

/* Goes through one shard. */
typedef struct {
    shard_changes *shard;
    const entry_rules *rules;
    size_t stride;      /* The bytes of a copy, which ends after the accumulators. */
    size_t most_listed; /* With more than so many copies, the list is given up. */
    size_t old_count;   /* The shard's entries in the checkpoint before. */
    pair_array arrived; /* The key and the number of each entry that was copied. */
    pair_array left;    /* The key and the hash of each id that has lost its number. */
    u32_array unsaved;  /* For a store in memory, the numbers of the entries to look at. */
    u32_array numbers;  /* Of each copy's entry, in the shard. */
} shard_scan;

static void shard_scan_free(shard_scan *self)
{
    free(self->arrived.at);
    free(self->left.at);
    free(self->numbers.at);
    free(self->unsaved.at);
}

static uint64_t hash_of(const entry_rules *rules, const entry *of)
{
    float stored[1 + KERNEL_MAX_DIM + 2];
    memcpy(stored, of->floats, rules->width * sizeof *stored);
    entry_summarise(rules, of, stored + rules->width);
    return XXH3_64bits_withSeed(
        stored, (rules->width + entry_summary_width(rules->width)) * sizeof *stored, of->key);
}

static entry *copy_at(const shard_scan *self, size_t index)
{
    return (entry *)(self->shard->copies.at + index * self->stride);
}

/* Takes the id that had `number` out of the sum. It may yet turn up under another number. */
static muster_status vacate(shard_scan *self, size_t number, bool has_left, muster_error *error)
{
    const sort_pair *old = &self->shard->known.at[number];
    self->shard->sum -= old->value;
    return has_left && self->shard->is_listed ? ARRAY_APPEND(&self->left, old, 1, error)
                                              : MUSTER_OK;
}

static void expect(void *context, size_t number)
{
    const pair_array *known = &((const shard_scan *)context)->shard->known;
    __builtin_prefetch(known->at + MIN(number, known->count));
}

static muster_status visit(void *context, size_t number, const entry *found, muster_error *error)
{
    shard_scan *self = context;
    shard_changes *shard = self->shard;
    const sort_pair now = {.key = found->key, .value = hash_of(self->rules, found)};
    sort_pair *known = &shard->known.at[number];
    if (number < self->old_count) {
        if (known->key == now.key && known->value == now.value) {
            return MUSTER_OK;
        }
        TRY(vacate(self, number, known->key != now.key, error));
    }
    *known = now;
    shard->sum += now.value;
    shard->is_listed &= self->arrived.count < self->most_listed;
    if (!shard->is_listed) {
        return MUSTER_OK;
    }
    const sort_pair copied = {.key = now.key, .value = self->arrived.count};
    TRY(ARRAY_APPEND(&shard->copies, (const char *)found, self->stride, error));
    copy_at(self, copied.value)->idle_runs = 0;
    TRY(ARRAY_APPEND(&self->numbers, &(uint32_t){(uint32_t)number}, 1, error));
    return ARRAY_APPEND(&self->arrived, &copied, 1, error);
}

/* Lists the numbers of a shard's entries that have changed since its last checkpoint. */
static muster_status list_unsaved(const table *rows, size_t shard, u32_array *out,
                                  muster_error *error)
{
    const table_changes *since = &rows->changes;
    const size_t old = MIN(since->counts[shard], rows->counts[shard]);
    for (size_t word = 0; word < divide_up(old, 64); word++) {
        for (uint64_t bits = since->marks[shard * since->words + word]; bits != 0;
             bits &= bits - 1) {
            const uint32_t number = (uint32_t)(64 * word) + (uint32_t)__builtin_ctzll(bits);
            TRY(number < old ? ARRAY_APPEND(out, &number, 1, error) : MUSTER_OK);
        }
    }
    TRY(ARRAY_RESERVE(out, out->count + rows->counts[shard] - old, error));
    for (size_t number = old; number < rows->counts[shard]; number++) {
        out->at[out->count++] = (uint32_t)number;
    }
    return MUSTER_OK;
}

static muster_status visit_unsaved(shard_scan *self, const table *rows, size_t shard,
                                   muster_error *error)
{
    const u32_array *numbers = &self->unsaved;
    TRY(list_unsaved(rows, shard, &self->unsaved, error));
    for (size_t i = 0; i < numbers->count; i++) {
        const size_t later = numbers->at[MIN(i + ENTRIES_AHEAD, numbers->count - 1)];
        expect(self, later);
        for (size_t at = 0; at < self->stride + LINE_BYTES - 1; at += LINE_BYTES) {
            __builtin_prefetch((const char *)table_entry(rows, shard, later) + at);
        }
        TRY(visit(self, numbers->at[i], table_entry(rows, shard, numbers->at[i]), error));
    }
    return MUSTER_OK;
}

/* Lists the ids that arrived at a number or left one, in order of key. One that did both has only
 * moved, and counts if its hash differs. */
static muster_status list_changed(shard_scan *self, muster_error *error)
{
    shard_changes *shard = self->shard;
    const pair_array *arrived = &self->arrived;
    const pair_array *left = &self->left;
    TRY(sort_pairs(arrived->at, arrived->count, error));
    TRY(sort_pairs(left->at, left->count, error));
    TRY(ARRAY_RESERVE(&shard->changed, arrived->count + left->count, error));
    TRY(ARRAY_RESERVE(&shard->copies, (arrived->count + left->count) * self->stride, error));
    for (size_t a = 0, l = 0; a < arrived->count || l < left->count;) {
        if (a == arrived->count || (l < left->count && left->at[l].key < arrived->at[a].key)) {
            entry *gone = memset(copy_at(self, arrived->count + l), 0, self->stride);
            gone->key = left->at[l++].key;
            gone->idle_runs = MODEL_REMOVED;
            shard->changed.at[shard->changed.count++] = gone;
            continue;
        }
        const sort_pair copied = arrived->at[a++];
        const bool has_moved = l < left->count && left->at[l].key == copied.key;
        if (!has_moved ||
            left->at[l].value != shard->known.at[self->numbers.at[copied.value]].value) {
            shard->changed.at[shard->changed.count++] = copy_at(self, copied.value);
        }
        l += has_moved;
    }
    return MUSTER_OK;
}

typedef struct {
    model_changes *changes;
    const model_origin *origin;
    size_t first_layer; /* The layers below it have nothing new. */
} scanning;

static muster_status scan_shard(void *context, size_t number, size_t thread, muster_error *error)
{
    const scanning *work = context;
    const model_origin *origin = work->origin;
    shard_changes *shard = &work->changes->shards[number];
    const table *rows = origin->held != NULL ? store_table(origin->held) : NULL;
    const size_t count =
        rows != NULL ? rows->counts[number] : manifest_newest_layer(origin->from)[number].entries;
    const entry_rules *rules = &origin->plan->rules;
    SCOPED(shard_scan_free)
    shard_scan scan = {.shard = shard,
                       .rules = rules,
                       .stride = sizeof(entry) + 2 * rules->width * sizeof(float),
                       .most_listed = MAX(count / 3 * 2, LEAST_LISTED),
                       .old_count = shard->known.count};
    shard->is_listed = work->changes->layer_count > 0;
    shard->copies.count = shard->changed.count = 0;
    for (size_t i = count; i < scan.old_count; i++) {
        TRY(vacate(&scan, i, true, error));
    }
    TRY(ARRAY_RESERVE(&shard->known, count, error));
    shard->known.count = count;
    const entry_visitor visitor = {.visit = visit, .expect = expect, .context = &scan};
    TRY(rows != NULL ? visit_unsaved(&scan, rows, number, error)
                     : shards_visit(origin->from, origin->plan, number, work->first_layer, visitor,
                                    work->changes->dense.at, error));
    if (shard->is_listed) {
        return list_changed(&scan, error);
    }
    free(shard->copies.at);
    shard->copies = (byte_array){0};
    return MUSTER_OK;
}

bool model_changes_can_read(const model_changes *self, const store *held)
{
    return self->layer_count > 0 && !self->is_ahead && held->saved_as.is_known &&
           held->saved_as.step == self->step;
}

static muster_status read_store(model_changes *self, const model_origin *origin,
                                muster_error *error)
{
    assert(model_changes_can_read(self, origin->held));
    memcpy(self->dense.at, origin->held->weights, self->dense.count * sizeof *self->dense.at);
    self->step = origin->held->step;
    self->is_ahead = true;
    scanning work = {.changes = self, .origin = origin};
    return pool_run_or_loop(origin->threads, SHARD_COUNT, scan_shard, &work, error);
}

muster_status model_changes_advance(model_changes *self, const model_origin *origin,
                                    muster_error *error)
{
    const manifest *from = origin->from;
    assert(origin->plan->rules.average_share == 0); /* An average changes though its entry rests. */
    if (origin->held != NULL) {
        return read_store(self, origin, error);
    }
    uint64_t hashes[1 + MANIFEST_MAX_DELTAS];
    for (size_t layer = 0; layer <= from->delta_count; layer++) {
        hashes[layer] = XXH3_64bits(manifest_layer(from, layer), sizeof from->shards);
    }
    /* A later checkpoint's new layers hold every entry of those that they replace. The newest is
     * always read, for its dense weights. */
    scanning work = {.changes = self, .origin = origin};
    while (from->step >= self->step &&
           work.first_layer < MIN(self->layer_count, from->delta_count) &&
           hashes[work.first_layer] == self->layer_hashes[work.first_layer]) {
        work.first_layer++;
    }
    self->dense.count = origin->plan->dense_count;
    TRY(ARRAY_RESERVE(&self->dense, self->dense.count, error));
    if (!self->is_ahead || from->step != self->step) {
        TRY(pool_run_or_loop(origin->threads, SHARD_COUNT, scan_shard, &work, error));
    }
    self->step = from->step;
    self->is_ahead = false;
    self->layer_count = from->delta_count + 1;
    memcpy(self->layer_hashes, hashes, self->layer_count * sizeof *hashes);
    return MUSTER_OK;
}

uint64_t model_changes_ids(const model_changes *self)
{
    uint64_t ids = 0;
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        ids += self->shards[shard].known.count;
    }
    return ids;
}

uint64_t model_changes_count(const model_changes *self)
{
    uint64_t count = 0;
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        if (!self->shards[shard].is_listed) {
            return UINT64_MAX;
        }
        count += self->shards[shard].changed.count;
    }
    return count;
}

uint64_t model_changes_hash(const model_changes *self)
{
    uint64_t sum = 0;
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        sum += self->shards[shard].sum;
    }
    return XXH3_64bits_withSeed(self->dense.at, self->dense.count * sizeof *self->dense.at, sum);
}

void model_changes_free(model_changes *self)
{
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        free(self->shards[shard].known.at);
        free(self->shards[shard].copies.at);
        free(self->shards[shard].changed.at);
    }
    free(self->dense.at);
    *self = (model_changes){0};
}
