#include "dataset/dataset.h"

#include "base/hash.h"

/* Keys are counted by the highest that falls in each of these buckets: the more, the higher. */
#define BUCKETS 4096
#define LEARNING_ROWS 200000 /* After these, the dictionary has the frequent keys or is full. */
#define VISITED_WORDS ((uint64_t)1 << 15)
#define TIMES_PER_WRITE ((size_t)1024)
/* As measured on 4,000 columns of numbers. */
#define BYTES_PER_FIELD ((uint64_t)16 << 10)
#define BYTES_PER_EDGE 128                   /* Or per any other number in a field's JSON. */
#define BYTES_PER_SMOOTH ((uint64_t)8 << 10) /* More, for the encoder's words of small counts. */

typedef struct {
    encoded rows;
    completed_rows completed;
    packed packed;
    uint64_t highest[BUCKETS];
} loader_thread;

typedef struct {
    XXH3_state_t hash;
    dataset *out;
    const dataset_plan *plan;
    const feature_store *store;
    encoder encoder;
    loader_thread *threads;
} loader;

static muster_status encode_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    loader *self = context;
    loader_thread *mine = &self->threads[chunk->thread];
    TRY(encoder_work(&self->encoder, chunk, &mine->rows, error));
    TRY(feature_store_complete(self->store, &mine->rows, &mine->completed, error));
    TRY(packing_pack(self->out->dictionary, mine->completed.words, &mine->packed, error));
    /* Every key is a literal at least once. Headers and counts go in too, but are too small to
     * matter. Pairs of floats count as a few keys for each bucket at most. */
    const uint64_t *words = mine->packed.literals.at;
    const size_t count = mine->packed.literals.count;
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
    TRY(spool_spill(&self->codes, directory, error));
    TRY(self->times.size > 0 ? spool_spill(&self->times, directory, error) : MUSTER_OK);
    return spool_spill(&self->literals, directory, error);
}

static muster_status begin_block(dataset *self, uint64_t word, uint64_t literal,
                                 muster_error *error)
{
    static const char no_labels[DATASET_BLOCK_ROWS / 8];
    TRY(ARRAY_APPEND(&self->block_starts, &word, 1, error));
    TRY(ARRAY_APPEND(&self->literal_starts, &literal, 1, error));
    return ARRAY_APPEND(&self->labels, no_labels, sizeof no_labels, error);
}

muster_status dataset_append(dataset *self, const u64_array *words, const packed *rows,
                             muster_error *error)
{
    uint64_t literal = self->literals.size / sizeof(uint64_t);
    for (size_t at = 0, counted = 0; at < words->count;
         at += row_words(words->at + at), self->rows++) {
        if (self->rows % DATASET_BLOCK_ROWS == 0) {
            literal += packing_count_literals(rows->codes.at + counted, at - counted);
            counted = at;
            TRY(begin_block(self, self->words + at, literal, error));
        }
        ((uint8_t *)self->labels.at)[self->rows / 8] |=
            (uint8_t)(row_label(words->at + at) << (self->rows % 8));
        self->has_label_sections |= (words->at[at] & ROW_HAS_LABELS_BIT) != 0;
    }
    if (self->rows <= LEARNING_ROWS) {
        packing_learn(self->dictionary, &rows->literals);
    }
    self->words += words->count;
    TRY(spool_append(&self->codes, rows->codes.at, rows->codes.count * sizeof(uint16_t), error));
    return spool_append(&self->literals, rows->literals.at, rows->literals.count * sizeof(uint64_t),
                        error);
}

muster_status dataset_seal(dataset *self, muster_error *error)
{
    return begin_block(self, self->words, self->literals.size / sizeof(uint64_t), error);
}

muster_status dataset_read_block(const dataset *self, uint64_t block, byte_array *scratch,
                                 uint64_t *out, muster_error *error)
{
    const uint64_t *word = self->block_starts.at + block;
    const uint64_t *literal = self->literal_starts.at + block;
    const void *codes;
    const void *literals;
    TRY(spool_read(&self->codes, word[0] * sizeof(uint16_t), (word[1] - word[0]) * sizeof(uint16_t),
                   &scratch[0], &codes, error));
    TRY(spool_read(&self->literals, literal[0] * sizeof(uint64_t),
                   (literal[1] - literal[0]) * sizeof(uint64_t), &scratch[1], &literals, error));
    packing_unpack(self->dictionary, codes, literals, word[1] - word[0], out);
    return MUSTER_OK;
}

/* Unpacks `count` words from number `word` on, and moves *literal past their literals. */
static muster_status read_words(const dataset *self, uint64_t word, size_t count, uint64_t *literal,
                                byte_array *scratch, uint64_t *out, muster_error *error)
{
    const void *codes;
    const void *literals;
    TRY(spool_read(&self->codes, word * sizeof(uint16_t), count * sizeof(uint16_t), &scratch[0],
                   &codes, error));
    const size_t used = packing_count_literals(codes, count);
    TRY(spool_read(&self->literals, *literal * sizeof(uint64_t), used * sizeof(uint64_t),
                   &scratch[1], &literals, error));
    packing_unpack(self->dictionary, codes, literals, count, out);
    *literal += used;
    return MUSTER_OK;
}

/* `words` holds what has been unpacked and not visited, which begins with a row. */
static muster_status visit_rows(const dataset *self, row_visitor visit, void *context,
                                u64_array *words, byte_array *scratch, muster_error *error)
{
    uint64_t literal = 0;
    uint64_t number = 0;
    for (uint64_t first = 0; first < self->words; first += VISITED_WORDS) {
        const size_t added = MIN(VISITED_WORDS, self->words - first);
        TRY(ARRAY_RESERVE(words, words->count + added, error));
        TRY(read_words(self, first, added, &literal, scratch, words->at + words->count, error));
        const uint64_t *row = words->at;
        size_t left = words->count + added;
        for (; left > 0 && row_words(row) <= left; left -= row_words(row), row += row_words(row)) {
            visit(context, number++, row);
        }
        memmove(words->at, row, left * sizeof *row);
        words->count = left;
    }
    return MUSTER_OK;
}

muster_status dataset_visit_rows(const dataset *self, row_visitor visit, void *context,
                                 muster_error *error)
{
    u64_array words = {0};
    byte_array scratch[2] = {0};
    const muster_status status = visit_rows(self, visit, context, &words, scratch, error);
    free(scratch[0].at);
    free(scratch[1].at);
    free(words.at);
    return status;
}

muster_status dataset_clear_marks(dataset *self, muster_error *error)
{
    const size_t bytes = divide_up(self->rows, 8);
    TRY(ARRAY_RESERVE(&self->marks, bytes, error));
    memset(self->marks.at, 0, bytes);
    self->marks.count = bytes;
    return MUSTER_OK;
}

static uint64_t field_bytes(const schema *layout)
{
    return layout->fields.count * BYTES_PER_FIELD + layout->layout.smooths * BYTES_PER_SMOOTH;
}

uint64_t dataset_schema_bytes(const schema *layout)
{
    uint64_t bytes = field_bytes(layout);
    for (size_t i = 0; i < layout->fields.count; i++) {
        const field *next = &layout->fields.at[i];
        bytes += (next->edge_count + 2 * next->knots.count + next->vector.length) * BYTES_PER_EDGE;
    }
    return bytes;
}

static muster_status append_times(dataset *self, const encoded *rows, muster_error *error)
{
    int64_t times[TIMES_PER_WRITE];
    for (size_t first = 0; first < rows->count; first += TIMES_PER_WRITE) {
        const size_t count = MIN(TIMES_PER_WRITE, rows->count - first);
        for (size_t i = 0; i < count; i++) {
            times[i] = rows->events.at[first + i].time;
        }
        TRY(spool_append(&self->times, times, count * sizeof *times, error));
    }
    return MUSTER_OK;
}

static muster_status append_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    loader *self = context;
    dataset *out = self->out;
    const loader_thread *mine = &self->threads[chunk->thread];
    const u64_array *words = mine->completed.words;
    TRY(encoder_commit(&self->encoder, chunk, &mine->rows, error));
    if (self->plan->observe != NULL) {
        TRY(self->plan->observe(self->plan->observer, chunk, &mine->rows, error));
    }
    if (words->count == 0) {
        return MUSTER_OK;
    }
    XXH3_64bits_update(&self->hash, words->at, words->count * sizeof(uint64_t));
    TRY(dataset_append(out, words, &mine->packed, error));
    TRY(self->plan->keeps_times ? append_times(out, &mine->rows, error) : MUSTER_OK);
    side_matches_add(&out->matches, &mine->completed.matches);
    if (dataset_resident_bytes(out) > self->plan->memory_bytes) {
        return dataset_spill(out, self->plan->directory, error);
    }
    chunk->to_touch = spool_upcoming(&out->codes);
    if (chunk->to_touch.size == 0) {
        chunk->to_touch = spool_upcoming(&out->literals);
    }
    return MUSTER_OK;
}

static muster_status load(loader *self, const input *from, muster_error *error)
{
    const schema *layout = self->store->main;
    dataset *out = self->out;
    const dataset_plan *plan = self->plan;
    if (dataset_schema_bytes(layout) > from->settings.memory_bytes) {
        return FAIL(
            error, MUSTER_NO_MEMORY,
            "%s columns and their bins take %s, which is more memory than is left for them; "
            "raise --max-memory, or use fewer with --features or --ignore",
            text_count(layout->fields.count).text, text_size(dataset_schema_bytes(layout)).text);
    }
    TRY(encoder_open(&self->encoder, layout, dataset_encoding(plan), error));
    out->layout = feature_store_completed_layout(self->store);
    TRY(ALLOCATE(&out->dictionary, 1, error));
    XXH3_64bits_reset(&self->hash);
    const scan_sink sink = {
        .stage = "reading",
        .total = plan->expected_rows,
        .context = self,
        .work = encode_chunk,
        .commit = append_chunk,
    };
    const scan_needs needs = {
        .costs = {.splits_lists = schema_has_lists(layout)},
        .held_bytes = field_bytes(layout),
    };
    scan_totals totals;
    TRY(scan_run_with(from, &self->encoder.wanted, &sink, needs, &totals, error));
    if (plan->expected_rows != 0 && totals.rows != plan->expected_rows) {
        return FAIL(error, MUSTER_INVALID,
                    "the input changed while it was read: it had %s rows, and then %s",
                    text_count(plan->expected_rows).text, text_count(totals.rows).text);
    }
    scan_report_bad_rows(&totals, from->settings.events);
    out->skipped_rows = totals.bad_rows;
    out->fingerprint = XXH3_64bits_digest(&self->hash);
    out->distinct_keys = estimate_keys(self, pool_threads(from->settings.threads));
    return dataset_seal(out, error);
}

muster_status dataset_load(dataset *self, const input *from, const feature_store *store,
                           const dataset_plan *plan, muster_error *error)
{
    loader work = {.out = self, .plan = plan, .store = store};
    const size_t threads = pool_threads(from->settings.threads);
    TRY(ALLOCATE(&work.threads, threads, error));
    const muster_status status = load(&work, from, error);
    for (size_t i = 0; i < threads; i++) {
        encoded_free(&work.threads[i].rows);
        completed_rows_free(&work.threads[i].completed);
        packed_free(&work.threads[i].packed);
    }
    free(work.threads);
    encoder_close(&work.encoder);
    return status;
}

void dataset_free(dataset *self)
{
    free(self->block_starts.at);
    free(self->literal_starts.at);
    free(self->labels.at);
    free(self->marks.at);
    free(self->dictionary);
    spool_free(&self->codes);
    spool_free(&self->literals);
    spool_free(&self->times);
    *self = (dataset){0};
}
