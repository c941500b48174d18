#include "dataset/load.h"

#include "base/hash.h"

#define TIMES_PER_WRITE ((size_t)1024)
/* As measured on 4,000 columns of numbers. */
#define BYTES_PER_FIELD ((uint64_t)16 << 10)
#define BYTES_PER_EDGE 128                   /* Or per any other number in a field's JSON. */
#define BYTES_PER_SMOOTH ((uint64_t)8 << 10) /* More, for the encoder's words of small counts. */

typedef struct {
    encoded rows;
    completed_rows completed;
    dataset_writer writer;
    bool spills; /* Its segment is to leave memory. */
    load_tally tally;
} loader_thread;

typedef struct {
    XXH3_state_t hash;
    dataset *out;
    const dataset_plan *plan;
    const feature_store *store;
    encoder encoder;
    loader_thread *threads;
    bool spills;     /* No row is to stay in memory. */
    bool has_enough; /* It has ended the scan, since it has the plan's most_rows. */
} loader;

static muster_status encode_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    loader *self = context;
    loader_thread *mine = &self->threads[chunk->thread];
    TRY(encoder_work(&self->encoder, chunk, &mine->rows, error));
    TRY(feature_store_complete(self->store, &mine->rows, &mine->completed, error));
    if (mine->completed.words->count == 0) {
        return MUSTER_OK;
    }
    TRY(dataset_pack(self->out, mine->completed.words, &mine->writer, error));
    /* Every key is a literal at least once. Headers and counts go in too, but are too small to
     * matter. Pairs of floats count as a few keys for each bucket at most. */
    const uint64_t *words = mine->writer.packed.literals.at;
    const size_t count = mine->writer.packed.literals.count;
    for (size_t i = 0; i < count; i++) {
        if (__builtin_expect(words[i] > mine->tally.highest[words[i] % LOAD_BUCKETS], 0)) {
            mine->tally.highest[words[i] % LOAD_BUCKETS] = words[i];
        }
    }
    return MUSTER_OK;
}

muster_status load_tally_add(load_tally *self, const load_tally *more, muster_error *error)
{
    for (size_t bucket = 0; bucket < LOAD_BUCKETS; bucket++) {
        self->highest[bucket] = MAX(self->highest[bucket], more->highest[bucket]);
    }
    for (size_t head = 0; head < MAX_HEADS; head++) {
        uint8_t *seen = self->has_seen[head];
        seen[LABEL_ZERO] |= more->has_seen[head][LABEL_ZERO];
        seen[LABEL_MINUS_ONE] |= more->has_seen[head][LABEL_MINUS_ONE];
        if (seen[LABEL_ZERO] && seen[LABEL_MINUS_ONE]) {
            return FAIL(error, MUSTER_INVALID, "the labels include both 0 and -1");
        }
    }
    return MUSTER_OK;
}

uint64_t load_tally_estimate_keys(const load_tally *self)
{
    double gaps = 0;
    for (size_t bucket = 0; bucket < LOAD_BUCKETS; bucket++) {
        gaps += 1 - ldexp((double)self->highest[bucket], -64);
    }
    return (uint64_t)((double)LOAD_BUCKETS * LOAD_BUCKETS / gaps);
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

/* All that takes turns: what must see the rows in order, and giving them their numbers. */
static muster_status place_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    loader *self = context;
    dataset *out = self->out;
    loader_thread *mine = &self->threads[chunk->thread];
    const u64_array *words = mine->completed.words;
    self->has_enough = self->plan->most_rows > 0 && out->rows >= self->plan->most_rows;
    if (self->has_enough) {
        return MUSTER_STOPPED;
    }
    TRY(encoder_commit(&self->encoder, chunk, &mine->rows, error));
    if (self->plan->observe != NULL) {
        TRY(self->plan->observe(self->plan->observer, chunk, &mine->rows, error));
    }
    if (words->count == 0) {
        return MUSTER_OK;
    }
    XXH3_64bits_update(&self->hash, words->at, words->count * sizeof(uint64_t));
    TRY(dataset_place(out, &mine->writer, error));
    /* All threads of a part share its one segment, so they write in turn. */
    TRY(out->is_part ? dataset_write(out, &mine->writer, error) : MUSTER_OK);
    TRY(self->plan->keeps_times ? append_times(out, &mine->rows, error) : MUSTER_OK);
    side_matches_add(&out->matches, &mine->completed.matches);
    self->spills |= out->bytes + out->times.size > self->plan->memory_bytes;
    mine->spills = self->spills;
    return self->spills && out->times.size > 0
               ? spool_spill(&out->times, self->plan->directory, error)
               : MUSTER_OK;
}

static muster_status write_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    loader *self = context;
    loader_thread *mine = &self->threads[chunk->thread];
    if (mine->completed.words->count == 0) {
        return MUSTER_OK;
    }
    TRY(dataset_write(self->out, &mine->writer, error));
    spool *segment = &self->out->segments.at[mine->writer.segment];
    return mine->spills ? spool_spill(segment, self->plan->directory, error) : MUSTER_OK;
}

/* Begins a part whose first row has that number in the whole. Its blocks end where the
 * whole's do. */
static void begin_part(loader *self, uint64_t first_row, size_t threads)
{
    const dataset_part *part = self->plan->part;
    dataset *out = self->out;
    out->is_part = true;
    out->rows = first_row % DATASET_BLOCK_ROWS;
    out->segments.label.id = part->id;
    out->segments.label.count = part->segment + 1;
    memcpy(out->segments.dictionary, part->dictionary, sizeof *part->dictionary);
    for (size_t i = 0; i < threads; i++) {
        self->threads[i].writer = (dataset_writer){.has_segment = true, .segment = part->segment};
    }
}

/* Adds up the threads' tallies, in that of the first. */
static muster_status end_tally(loader *self, size_t threads, muster_error *error)
{
    load_tally *all = &self->threads[0].tally;
    for (size_t i = 1; i < threads; i++) {
        TRY(load_tally_add(all, &self->threads[i].tally, error));
    }
    memcpy(all->has_seen, self->encoder.has_seen, sizeof all->has_seen);
    self->out->distinct_keys = load_tally_estimate_keys(all);
    return self->plan->tally != NULL ? load_tally_add(self->plan->tally, all, error) : MUSTER_OK;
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
    out->threads = from->settings.threads;
    const size_t threads = pool_threads(out->threads);
    const size_t segments = plan->part != NULL ? plan->part->segment + 1 : threads;
    TRY(segments_create(&out->segments, segments, plan->directory, plan->name, error));
    if (plan->part != NULL) {
        begin_part(self, from->begin.row, threads);
    }
    XXH3_64bits_reset(&self->hash);
    const scan_sink sink = {
        .stage = "reading",
        .total = plan->expected_rows,
        .context = self,
        .work = encode_chunk,
        .commit = place_chunk,
        .finish = plan->part != NULL ? NULL : write_chunk,
    };
    const scan_needs needs = {
        .costs = {.splits_lists = schema_has_lists(layout)},
        .held_bytes = field_bytes(layout),
    };
    scan_totals totals;
    const muster_status scanned =
        scan_run_with(from, &self->encoder.wanted, &sink, needs, &totals, error);
    TRY(self->has_enough ? MUSTER_OK : scanned);
    if (plan->expected_rows != 0 && totals.rows != plan->expected_rows) {
        return FAIL(error, MUSTER_INVALID,
                    "the input changed while it was read: it had %s rows, and then %s",
                    text_count(plan->expected_rows).text, text_count(totals.rows).text);
    }
    scan_report_bad_rows(&totals, from->settings.events);
    out->skipped_rows = totals.bad_rows;
    out->fingerprint = XXH3_64bits_digest(&self->hash);
    TRY(end_tally(self, threads, error));
    if (plan->part != NULL) {
        return file_close_written(&out->segments.at[plan->part->segment].disk, error);
    }
    TRY(self->spills ? dataset_spill(out, plan->directory, error) : MUSTER_OK);
    return dataset_seal(out, error);
}

muster_status dataset_load(dataset *self, const input *from, const feature_store *store,
                           const dataset_plan *plan, muster_error *error)
{
    loader work = {.out = self, .plan = plan, .store = store, .spills = plan->name != NULL};
    const size_t threads = pool_threads(from->settings.threads);
    TRY(ALLOCATE(&work.threads, threads, error));
    const muster_status status = load(&work, from, error);
    for (size_t i = 0; i < threads; i++) {
        encoded_free(&work.threads[i].rows);
        completed_rows_free(&work.threads[i].completed);
        dataset_writer_free(&work.threads[i].writer);
    }
    free(work.threads);
    encoder_close(&work.encoder);
    return status;
}
