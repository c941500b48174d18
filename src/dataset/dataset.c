#include "dataset/dataset.h"

#include "base/hash.h"

#define VISITED_WORDS ((size_t)1 << 18)
#define VISITED_PIECES 256
#define PIECES_PER_TASK ((size_t)512)
#define MOST_VERIFIED_AT_ONCE ((uint32_t)256 << 10) /* Bytes, unless one piece has more. */

static uint64_t bitmap_words(uint64_t rows)
{
    return round_up(rows, DATASET_BLOCK_ROWS) / DATASET_BITMAP_ROWS;
}

/* Lengthens a bitmap with zeros, so that it has a bit for each of `rows`. */
static muster_status extend_bitmap(u64_array *bits, uint64_t rows, muster_error *error)
{
    const size_t count = bitmap_words(rows);
    TRY(ARRAY_RESERVE(bits, count, error));
    memset(bits->at + bits->count, 0, (count - bits->count) * sizeof *bits->at);
    bits->count = count;
    return MUSTER_OK;
}

muster_status dataset_pack(const dataset *self, const u64_array *words, dataset_writer *writer,
                           muster_error *error)
{
    TRY(packing_pack(self->segments.dictionary, words, &writer->packed, error));
    const size_t most_rows = words->count / row_fixed_words(&self->layout);
    TRY(ARRAY_RESERVE(&writer->starts, most_rows + 1, error));
    writer->labels.count = 0;
    TRY(extend_bitmap(&writer->labels, most_rows, error));
    uint64_t headers = 0;
    size_t rows = 0;
    row_start at = {0};
    for (; at.word < words->count; rows++) {
        const uint64_t *row = words->at + at.word;
        writer->starts.at[rows] = at;
        writer->labels.at[rows / DATASET_BITMAP_ROWS] |= (uint64_t)row_label(row)
                                                         << rows % DATASET_BITMAP_ROWS;
        headers |= row[0];
        at.literal += packing_count_literals(writer->packed.codes.at + at.word, row_words(row));
        at.word += row_words(row);
    }
    writer->starts.at[rows] = at;
    writer->starts.count = rows + 1;
    writer->has_label_sections = (headers & ROW_HAS_LABELS_BIT) != 0;
    return MUSTER_OK;
}

/* Adds the labels of `count` rows after the dataset's last. */
static muster_status append_labels(dataset *self, const uint64_t *labels, size_t count,
                                   muster_error *error)
{
    TRY(extend_bitmap(&self->labels, self->rows + count, error));
    const unsigned shift = self->rows % DATASET_BITMAP_ROWS;
    uint64_t *to = self->labels.at + self->rows / DATASET_BITMAP_ROWS;
    for (size_t i = 0; i < divide_up(count, DATASET_BITMAP_ROWS); i++) {
        const uint64_t overflow = shift > 0 ? labels[i] >> (DATASET_BITMAP_ROWS - shift) : 0;
        to[i] |= labels[i] << shift;
        if (overflow != 0) {
            to[i + 1] |= overflow;
        }
    }
    return MUSTER_OK;
}

/* Counts in the rows of piece number `number`, which follow the dataset's last. */
static muster_status count_piece(dataset *self, uint64_t number, muster_error *error)
{
    const piece_entry *entry = &self->pieces.at[number];
    if (self->rows % DATASET_BLOCK_ROWS == 0) {
        TRY(ARRAY_APPEND(&self->block_pieces, &number, 1, error));
    }
    self->rows += entry->rows;
    self->words += entry->words;
    self->bytes += entry->place.bytes;
    return MUSTER_OK;
}

muster_status dataset_place(dataset *self, dataset_writer *writer, muster_error *error)
{
    const size_t count = writer->starts.count - 1;
    const packed_rows all = {.literals = writer->packed.literals.at,
                             .codes = writer->packed.codes.at};
    if (!writer->has_segment) {
        writer->segment = segments_add(&self->segments);
        writer->has_segment = true;
    }
    TRY(append_labels(self, writer->labels.at, count, error));
    self->has_label_sections |= writer->has_label_sections;
    writer->pieces.count = 0;
    uint64_t offset = self->segments.at[writer->segment].size;
    for (size_t first = 0, rows; first < count; first += rows) {
        rows = MIN(count - first, DATASET_BLOCK_ROWS - self->rows % DATASET_BLOCK_ROWS);
        const packed_rows next =
            piece_part(&all, writer->starts.at[first], writer->starts.at[first + rows]);
        if (next.words > PIECE_MAX_WORDS) {
            return FAIL(error, MUSTER_INVALID,
                        "%zu rows take over %s once they are encoded; shorten their lists", rows,
                        text_size(PIECE_MAX_WORDS * sizeof(uint64_t)).text);
        }
        const piece_entry entry = {.place = {.offset = offset,
                                             .bytes = (uint32_t)piece_bytes(&next),
                                             .segment = writer->segment},
                                   .words = (uint32_t)next.words,
                                   .rows = (uint32_t)rows};
        TRY(ARRAY_APPEND(&writer->pieces, &next, 1, error));
        TRY(ARRAY_APPEND(&self->pieces, &entry, 1, error));
        TRY(count_piece(self, self->pieces.count - 1, error));
        offset += entry.place.bytes;
    }
    if (self->rows <= DATASET_LEARNING_ROWS && !self->is_part) {
        packing_learn(self->segments.dictionary, &writer->packed.literals);
    }
    return MUSTER_OK;
}

muster_status dataset_write(dataset *self, dataset_writer *writer, muster_error *error)
{
    return segments_append(&self->segments, writer->segment, writer->pieces.at,
                           writer->pieces.count, &writer->scratch, error);
}

void dataset_writer_free(dataset_writer *self)
{
    packed_free(&self->packed);
    free(self->starts.at);
    free(self->labels.at);
    free(self->pieces.at);
    free(self->scratch.at);
}

static muster_status end_index(dataset *self, muster_error *error)
{
    const uint64_t end = self->pieces.count;
    return ARRAY_APPEND(&self->block_pieces, &end, 1, error);
}

muster_status dataset_seal(dataset *self, muster_error *error)
{
    TRY(end_index(self, error));
    return segments_finish(&self->segments, error);
}

/* What the tasks of dataset_verify() share. */
typedef struct {
    const dataset *data;
    const job_events *events;
} verification;

/* The place of piece `first` together with those after it that it adjoins, up to piece `end`. */
static piece_place adjoining(const piece_entry *first, const piece_entry *end)
{
    piece_place all = first->place;
    for (const piece_entry *next = first + 1;
         next < end && next->place.segment == all.segment &&
         next->place.offset == all.offset + all.bytes &&
         (uint64_t)all.bytes + next->place.bytes <= MOST_VERIFIED_AT_ONCE;
         next++) {
        all.bytes += next->place.bytes;
    }
    return all;
}

static muster_status verify_pieces(void *context, size_t task, size_t thread, muster_error *error)
{
    const verification *work = context;
    const dataset *self = work->data;
    const piece_entry *next = self->pieces.at + task * PIECES_PER_TASK;
    const piece_entry *end =
        self->pieces.at + MIN(self->pieces.count, (task + 1) * PIECES_PER_TASK);
    SCOPED(byte_array_free) byte_array scratch = {0};
    TRY(job_events_check(work->events, error));
    while (next < end) {
        const piece_place all = adjoining(next, end);
        const char *stored;
        TRY(segments_read(&self->segments, all, &scratch, &stored, error));
        for (size_t at = 0; at < all.bytes; at += next++->place.bytes) {
            TRY(segments_check(&self->segments, next->place, stored + at, error));
        }
    }
    return MUSTER_OK;
}

muster_status dataset_restore(dataset *self, muster_error *error)
{
    bool fits = true;
    for (uint64_t i = 0; fits && i < self->pieces.count; i++) {
        const piece_entry *entry = &self->pieces.at[i];
        fits = entry->rows > 0 &&
               entry->rows <= DATASET_BLOCK_ROWS - self->rows % DATASET_BLOCK_ROWS &&
               entry->words >= entry->rows * row_fixed_words(&self->layout) &&
               entry->words < entry->place.bytes && entry->place.bytes % sizeof(uint64_t) == 0;
        TRY(count_piece(self, i, error));
    }
    if (!fits || self->rows == 0 || self->labels.count != bitmap_words(self->rows)) {
        return FAIL(error, MUSTER_DAMAGED, "the index of the segments in %s is malformed",
                    self->segments.directory);
    }
    return end_index(self, error);
}

muster_status dataset_verify(const dataset *self, const job_events *events, muster_error *error)
{
    return pool_run(self->threads, divide_up(self->pieces.count, PIECES_PER_TASK), verify_pieces,
                    &(verification){.data = self, .events = events}, error);
}

uint64_t dataset_block_words(const dataset *self, uint64_t block)
{
    if (block >= dataset_block_count(self)) {
        return 0;
    }
    uint64_t words = 0;
    for (uint64_t i = self->block_pieces.at[block]; i < self->block_pieces.at[block + 1]; i++) {
        words += self->pieces.at[i].words;
    }
    return words;
}

static bool has_whole_rows(const dataset *self, const piece_entry *entry, const uint64_t *words)
{
    size_t at = 0;
    size_t rows = 0;
    for (; at < entry->words && row_is_whole(words + at, entry->words - at, &self->layout);
         rows++) {
        at += row_words(words + at);
    }
    return at == entry->words && rows == entry->rows;
}

static muster_status read_piece(const dataset *self, const piece_entry *entry, byte_array *scratch,
                                uint64_t *out, muster_error *error)
{
    packed_rows found;
    TRY(segments_read_piece(&self->segments, entry->place, scratch, &found, error));
    if (found.words != entry->words) {
        return segments_fail_damaged(&self->segments, entry->place, error);
    }
    piece_unpack(&found, self->segments.dictionary, out);
    return !segments_are_named(&self->segments) || has_whole_rows(self, entry, out)
               ? MUSTER_OK
               : segments_fail_damaged(&self->segments, entry->place, error);
}

muster_status dataset_read_block(const dataset *self, uint64_t block, byte_array *scratch,
                                 uint64_t *out, muster_error *error)
{
    for (uint64_t i = self->block_pieces.at[block]; i < self->block_pieces.at[block + 1]; i++) {
        TRY(read_piece(self, &self->pieces.at[i], scratch, out, error));
        out += self->pieces.at[i].words;
    }
    return MUSTER_OK;
}

/* Consecutive pieces that are unpacked together. */
typedef struct {
    const dataset *data;
    const piece_entry *first;
    size_t count;
    size_t starts[VISITED_PIECES + 1]; /* Where each begins in `words`, and the end. */
    pages words;
    byte_array *scratch; /* One for each thread. */
} piece_group;

static muster_status unpack_piece(void *context, size_t index, size_t thread, muster_error *error)
{
    const piece_group *self = context;
    return read_piece(self->data, self->first + index, &self->scratch[thread],
                      (uint64_t *)self->words.at + self->starts[index], error);
}

/* Moves on to the next pieces, of which there is at least one. */
static muster_status unpack_next(piece_group *self, muster_error *error)
{
    const dataset *data = self->data;
    self->first += self->count;
    const size_t most =
        MIN(VISITED_PIECES, (size_t)(data->pieces.at + data->pieces.count - self->first));
    size_t words = 0;
    for (self->count = 0; self->count < most &&
                          (words == 0 || words + self->first[self->count].words <= VISITED_WORDS);
         self->starts[++self->count] = words) {
        words += self->first[self->count].words;
    }
    TRY(pages_reserve(&self->words, words * sizeof(uint64_t), error));
    return pool_run(data->threads, self->count, unpack_piece, self, error);
}

static void piece_group_free(piece_group *self)
{
    for (size_t i = 0; self->scratch != NULL && i < pool_threads(self->data->threads); i++) {
        free(self->scratch[i].at);
    }
    free(self->scratch);
    pages_free(&self->words);
}

muster_status dataset_visit_rows(const dataset *self, row_visitor visit, void *context,
                                 muster_error *error)
{
    SCOPED(piece_group_free) piece_group group = {.data = self, .first = self->pieces.at};
    TRY(self->rows > 0 ? ALLOCATE(&group.scratch, pool_threads(self->threads), error) : MUSTER_OK);
    for (uint64_t number = 0; number < self->rows;) {
        TRY(unpack_next(&group, error));
        const uint64_t *words = (const uint64_t *)group.words.at;
        for (size_t at = 0; at < group.starts[group.count]; at += row_words(words + at)) {
            visit(context, number++, words + at);
        }
    }
    return MUSTER_OK;
}

muster_status dataset_seal_parts(dataset *self, uint64_t rows, const job_events *events,
                                 muster_error *error)
{
    TRY(segments_finish(&self->segments, error));
    TRY(extend_bitmap(&self->labels, rows, error));
    TRY(dataset_restore(self, error));
    if (self->rows != rows) {
        return FAIL(error, MUSTER_DAMAGED, "the parts in %s lack rows", self->segments.directory);
    }
    SCOPED(piece_group_free) piece_group group = {.data = self, .first = self->pieces.at};
    TRY(ALLOCATE(&group.scratch, pool_threads(self->threads), error));
    XXH3_state_t hash;
    XXH3_64bits_reset(&hash);
    for (uint64_t number = 0; number < rows;) {
        TRY(job_events_check(events, error));
        TRY(unpack_next(&group, error));
        const uint64_t *row = (const uint64_t *)group.words.at;
        const uint64_t *end = row + group.starts[group.count];
        XXH3_64bits_update(&hash, row, (size_t)(end - row) * sizeof *row);
        for (; row < end; row += row_words(row), number++) {
            self->labels.at[number / DATASET_BITMAP_ROWS] |= (uint64_t)row_label(row)
                                                             << number % DATASET_BITMAP_ROWS;
            self->has_label_sections |= (row[0] & ROW_HAS_LABELS_BIT) != 0;
        }
    }
    self->fingerprint = XXH3_64bits_digest(&hash);
    return MUSTER_OK;
}

muster_status dataset_clear_marks(dataset *self, muster_error *error)
{
    self->marks.count = 0;
    return extend_bitmap(&self->marks, self->rows, error);
}

uint64_t dataset_resident_bytes(const dataset *self)
{
    uint64_t bytes = self->times.touched;
    for (size_t i = 0; i < self->segments.label.count; i++) {
        bytes += self->segments.at[i].touched;
    }
    return bytes;
}

uint64_t dataset_spilled_bytes(const dataset *self)
{
    const segment_set *segments = &self->segments;
    const bool is_spilled =
        !segments_are_named(segments) && segments->label.count > 0 && segments->at[0].disk.is_open;
    return is_spilled ? self->bytes : 0;
}

muster_status dataset_spill(dataset *self, const char *directory, muster_error *error)
{
    for (size_t i = 0; i < self->segments.label.count; i++) {
        TRY(spool_spill(&self->segments.at[i], directory, error));
    }
    return self->times.size > 0 ? spool_spill(&self->times, directory, error) : MUSTER_OK;
}

void dataset_free(dataset *self)
{
    segments_free(&self->segments);
    free(self->pieces.at);
    free(self->block_pieces.at);
    free(self->labels.at);
    free(self->marks.at);
    spool_free(&self->times);
    *self = (dataset){0};
}
