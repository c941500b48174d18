#include "data/dataset.h"

#include "base/hash.h"

/* Keys are counted by the highest that falls in each of these buckets: the more, the higher. */
#define BUCKETS 4096
#define LOOK_AHEAD_BYTES (4 * PAGES_HUGE)

typedef struct {
    encoded rows;
    pages ahead; /* A part of the dataset's memory that this thread will have the system clear. */
    uint64_t highest[BUCKETS];
} loader_thread;

typedef struct {
    XXH3_state_t hash;
    dataset *out;
    const dataset_plan *plan;
    encoder encoder;
    loader_thread *threads;
    size_t touched; /* Bytes of the dataset's memory handed out as `ahead`. */
} loader;

static muster_status encode_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    loader *self = context;
    loader_thread *mine = &self->threads[chunk->thread];
    TRY(encoder_work(&self->encoder, chunk, &mine->rows, error));
    pages_touch(mine->ahead);
    mine->ahead = (pages){0};
    /* Heads and counts go in too. They fall in few buckets, and with few values. */
    const uint64_t *words = mine->rows.words.at;
    const size_t count = mine->rows.words.count;
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) {
        if (__builtin_expect(words[i] > mine->highest[words[i] % BUCKETS], 0)) {
            mine->highest[words[i] % BUCKETS] = words[i];
        }
    }
    return MUSTER_OK;
}

static uint64_t estimate_keys(const loader *self, size_t threads)
{
    double gaps = 0;
    for (size_t bucket = 0; bucket < BUCKETS; bucket++) {
        uint64_t highest = 0;
        for (size_t i = 0; i < threads; i++) {
            highest = MAX(highest, self->threads[i].highest[bucket]);
        }
        gaps += 1 - ldexp((double)highest, -64);
    }
    return (uint64_t)((double)BUCKETS * BUCKETS / gaps);
}

muster_status dataset_spill(dataset *self, const char *directory, muster_error *error)
{
    if (self->spill.is_open) {
        return MUSTER_OK;
    }
    TRY(file_scratch(&self->spill, directory, error));
    TRY(file_write(&self->spill, self->memory.at, self->words * sizeof(uint64_t), error));
    pages_free(&self->memory);
    return MUSTER_OK;
}

static muster_status store_words(loader *self, const u64_array *words, muster_error *error)
{
    dataset *out = self->out;
    const size_t used = out->words * sizeof(uint64_t);
    const size_t added = words->count * sizeof(uint64_t);
    const size_t least = self->plan->expected_rows * sizeof(uint64_t) *
                         (1 + out->layout.singles + 2 * out->layout.multis);
    const size_t needed = MAX(used + added, least);
    if (needed > self->plan->memory_bytes) {
        TRY(dataset_spill(out, self->plan->directory, error));
    }
    if (out->spill.is_open) {
        return file_write(&out->spill, words->at, added, error);
    }
    if (needed > out->memory.size) {
        TRY(pages_reserve(&out->memory, MAX(needed, used + used / 4), error));
    }
    memcpy(out->memory.at + used, words->at, added);
    return MUSTER_OK;
}

/* Clearing new pages costs more than copying rows into them, and would be done one chunk at a time.
 * So each thread in turn clears some ahead, while it is not holding up the others. */
static void look_ahead(loader *self, loader_thread *mine)
{
    const dataset *out = self->out;
    const size_t used = out->words * sizeof(uint64_t);
    if (self->touched < MIN(out->memory.size, used + LOOK_AHEAD_BYTES)) {
        mine->ahead = (pages){out->memory.at + self->touched,
                              MIN(PAGES_HUGE, out->memory.size - self->touched)};
        self->touched += mine->ahead.size;
    }
}

static muster_status append_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    loader *self = context;
    dataset *out = self->out;
    const encoded *rows = &self->threads[chunk->thread].rows;
    TRY(encoder_commit(&self->encoder, chunk, rows, error));
    if (rows->count == 0) {
        return MUSTER_OK;
    }
    TRY(store_words(self, &rows->words, error));
    look_ahead(self, &self->threads[chunk->thread]);
    XXH3_64bits_update(&self->hash, rows->words.at, rows->words.count * sizeof(uint64_t));
    for (size_t at = 0; at < rows->words.count; at += row_words(rows->words.at + at)) {
        if (out->rows++ % DATASET_BLOCK_ROWS == 0) {
            const uint64_t start = out->words + at;
            TRY(ARRAY_APPEND(&out->block_starts, &start, 1, error));
        }
    }
    out->words += rows->words.count;
    return MUSTER_OK;
}

static muster_status load(loader *self, const input *from, const schema *layout,
                          muster_error *error)
{
    dataset *out = self->out;
    const dataset_plan *plan = self->plan;
    TRY(encoder_open(&self->encoder, layout, plan->scope, NULL, error));
    out->layout = self->encoder.layout;
    XXH3_64bits_reset(&self->hash);
    const scan_sink sink = {"reading", plan->expected_rows, self, encode_chunk, append_chunk};
    scan_totals totals;
    TRY(scan_run(from, &self->encoder.wanted, &sink, &totals, error));
    if (plan->expected_rows != 0 && totals.rows != plan->expected_rows) {
        return FAIL(error, MUSTER_INVALID,
                    "the input changed while it was read: it had %s rows, and then %s",
                    text_count(plan->expected_rows).text, text_count(totals.rows).text);
    }
    scan_report_bad_rows(&totals, from->settings.watcher);
    out->skipped_rows = totals.bad_rows;
    out->fingerprint = XXH3_64bits_digest(&self->hash);
    out->distinct_keys = estimate_keys(self, pool_threads(from->settings.threads));
    return ARRAY_APPEND(&out->block_starts, &out->words, 1, error);
}

muster_status dataset_load(dataset *self, const input *from, const schema *layout,
                           const dataset_plan *plan, muster_error *error)
{
    loader work = {.out = self, .plan = plan};
    const size_t threads = pool_threads(from->settings.threads);
    TRY(ALLOCATE(&work.threads, threads, error));
    const muster_status status = load(&work, from, layout, error);
    for (size_t i = 0; i < threads; i++) {
        encoded_free(&work.threads[i].rows);
    }
    free(work.threads);
    encoder_close(&work.encoder);
    return status;
}

void dataset_free(dataset *self)
{
    free(self->block_starts.at);
    pages_free(&self->memory);
    file_close(&self->spill);
    *self = (dataset){0};
}
