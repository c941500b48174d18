#include "model/pair_sorter.h"

#define BUCKETS 64
#define SAMPLES_PER_BUCKET 16
#define STRETCHES 64                       /* Of the pairs, each of which one task deals out. */
#define LEAST_SHARED_PAIRS ((size_t)16384) /* Fewer are sorted on the calling thread. */

static bool is_less(sort_pair one, sort_pair other)
{
    return ((__uint128_t)one.key << 64 | one.value) < ((__uint128_t)other.key << 64 | other.value);
}

static void swap_keys_and_values(sort_pair *pairs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        pairs[i] = (sort_pair){.key = pairs[i].value, .value = pairs[i].key};
    }
}

/* sort_pairs() is stable, so the sort by key keeps the order by value. */
static muster_status sort_fully(sort_pair *pairs, size_t count, muster_error *error)
{
    swap_keys_and_values(pairs, count);
    TRY(sort_pairs(pairs, count, error));
    swap_keys_and_values(pairs, count);
    return sort_pairs(pairs, count, error);
}

/* A sample sort: threads deal the pairs into buckets of about equal size, and then sort those. */
typedef struct {
    pair_array *pairs;
    sort_pair *dealt;                  /* The buckets, one after another. */
    sort_pair least[BUCKETS];          /* The least pair that belongs in each but the first. */
    size_t places[STRETCHES][BUCKETS]; /* First each stretch's counts, then where its pairs go. */
    size_t starts[BUCKETS + 1];        /* Of each bucket, and then the end of the last. */
} sample_sort;

static size_t bucket_of(const sample_sort *self, sort_pair pair)
{
    size_t bucket = 0;
    for (size_t half = BUCKETS / 2; half > 0; half /= 2) {
        bucket += !is_less(pair, self->least[bucket + half]) * half;
    }
    return bucket;
}

/* Counts a stretch's pairs in each bucket or, once there is `dealt`, puts them there. */
static muster_status deal_stretch(void *context, size_t stretch, size_t thread, muster_error *error)
{
    sample_sort *self = context;
    const size_t count = self->pairs->count;
    for (size_t i = count * stretch / STRETCHES; i < count * (stretch + 1) / STRETCHES; i++) {
        const size_t place = self->places[stretch][bucket_of(self, self->pairs->at[i])]++;
        if (self->dealt != NULL) {
            self->dealt[place] = self->pairs->at[i];
        }
    }
    return MUSTER_OK;
}

static muster_status sort_bucket(void *context, size_t bucket, size_t thread, muster_error *error)
{
    const sample_sort *self = context;
    const size_t *start = &self->starts[bucket];
    return sort_fully(self->dealt + start[0], start[1] - start[0], error);
}

static muster_status choose_buckets(sample_sort *self, muster_error *error)
{
    sort_pair samples[BUCKETS * SAMPLES_PER_BUCKET];
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        samples[i] = self->pairs->at[self->pairs->count * i / COUNT_OF(samples)];
    }
    TRY(sort_fully(samples, COUNT_OF(samples), error));
    for (size_t bucket = 0; bucket < BUCKETS; bucket++) {
        self->least[bucket] = samples[bucket * SAMPLES_PER_BUCKET];
    }
    return MUSTER_OK;
}

static void turn_counts_into_places(sample_sort *self)
{
    size_t place = 0;
    for (size_t bucket = 0; bucket < BUCKETS; bucket++) {
        for (size_t stretch = 0; stretch < STRETCHES; stretch++) {
            const size_t count = self->places[stretch][bucket];
            self->places[stretch][bucket] = place;
            place += count;
        }
        self->starts[bucket + 1] = place;
    }
}

static muster_status sort_on_threads(pair_array *pairs, pool *threads, muster_error *error)
{
    sample_sort work = {.pairs = pairs};
    TRY(choose_buckets(&work, error));
    TRY(pool_run(threads, STRETCHES, deal_stretch, &work, error));
    turn_counts_into_places(&work);
    AUTO_FREE sort_pair *dealt = NULL;
    TRY(ALLOCATE(&dealt, pairs->count, error));
    work.dealt = dealt;
    TRY(pool_run(threads, STRETCHES, deal_stretch, &work, error));
    free(pairs->at); /* Sorting the buckets may need as much memory again. */
    *pairs = (pair_array){.at = dealt, .count = pairs->count, .capacity = pairs->count};
    dealt = NULL;
    return pool_run(threads, BUCKETS, sort_bucket, &work, error);
}

static muster_status sort_held(pair_sorter *self, muster_error *error)
{
    const bool is_shared = self->threads != NULL && pool_threads(self->threads) > 1 &&
                           self->held.count >= LEAST_SHARED_PAIRS;
    return is_shared ? sort_on_threads(&self->held, self->threads, error)
                     : sort_fully(self->held.at, self->held.count, error);
}

/* Moves the held pairs to the file, as one run. */
static muster_status spill(pair_sorter *self, muster_error *error)
{
    const sorted_run run = {.next = self->spilled, .end = self->spilled + self->held.count};
    TRY(sort_held(self, error));
    TRY(file_write(&self->scratch, self->held.at, self->held.count * sizeof(sort_pair), error));
    self->spilled = run.end;
    self->held.count = 0;
    return ARRAY_APPEND(&self->runs, &run, 1, error);
}

muster_status pair_sorter_add(pair_sorter *self, sort_pair pair, muster_error *error)
{
    if (self->held.count == self->max_pairs) {
        const muster_status status = self->scratch.is_open
                                         ? MUSTER_OK
                                         : file_scratch(&self->scratch, self->directory, error);
        TRY(self->may_exceed ? MUSTER_OK : status);
        TRY(status == MUSTER_OK ? spill(self, error) : MUSTER_OK);
    }
    return ARRAY_APPEND(&self->held, &pair, 1, error);
}

static muster_status refill(const pair_sorter *self, sorted_run *run, muster_error *error)
{
    run->taken = 0;
    run->loaded = MIN(self->buffer_pairs, run->end - run->next);
    TRY(file_read_at(&self->scratch, run->next * sizeof(sort_pair), run->buffer,
                     run->loaded * sizeof(sort_pair), error));
    run->next += run->loaded;
    return MUSTER_OK;
}

/* Whether the next pair of `one` comes before that of `other`. */
static bool precedes(const sorted_run *one, const sorted_run *other)
{
    return is_less(one->buffer[one->taken], other->buffer[other->taken]);
}

/* Moves the run at `place` down the heap to where it belongs. */
static void sift_down(pair_sorter *self, size_t place)
{
    sorted_run *runs = self->runs.at;
    for (size_t child = 2 * place + 1; child < self->runs.count; child = 2 * place + 1) {
        child += child + 1 < self->runs.count && precedes(&runs[child + 1], &runs[child]);
        if (!precedes(&runs[child], &runs[place])) {
            return;
        }
        const sorted_run later = runs[place];
        runs[place] = runs[child];
        runs[child] = later;
        place = child;
    }
}

muster_status pair_sorter_sort(pair_sorter *self, muster_error *error)
{
    if (!self->scratch.is_open) {
        return sort_held(self, error);
    }
    TRY(spill(self, error)); /* Not empty, since a pair was added after each earlier spill. */
    const size_t count = self->runs.count;
    self->buffer_pairs = divide_up(self->max_pairs, count + 1);
    TRY(ARRAY_RESERVE(&self->held, count * self->buffer_pairs, error));
    for (size_t i = 0; i < count; i++) {
        self->runs.at[i].buffer = self->held.at + i * self->buffer_pairs;
        TRY(refill(self, &self->runs.at[i], error));
    }
    for (size_t i = count / 2; i > 0; i--) {
        sift_down(self, i - 1);
    }
    return MUSTER_OK;
}

muster_status pair_sorter_next(pair_sorter *self, sort_pair *out, bool *has_pair,
                               muster_error *error)
{
    *has_pair = self->runs.count > 0 || self->taken < self->held.count;
    if (!*has_pair) {
        return MUSTER_OK;
    }
    if (self->runs.count == 0) {
        *out = self->held.at[self->taken++];
        return MUSTER_OK;
    }
    sorted_run *least = &self->runs.at[0];
    *out = least->buffer[least->taken++];
    if (least->taken == least->loaded && least->next < least->end) {
        TRY(refill(self, least, error));
    } else if (least->taken == least->loaded) {
        *least = self->runs.at[--self->runs.count];
    }
    sift_down(self, 0);
    return MUSTER_OK;
}

void pair_sorter_free(pair_sorter *self)
{
    free(self->held.at);
    free(self->runs.at);
    file_close(&self->scratch);
    *self = (pair_sorter){0};
}
