#include "table/snapshot.h"

#include "base/thread.h"

#define MOST_PARTS 256 /* Of a table, beside the last one of each shard. */
#define LEAST_PART_BYTES ((size_t)256 << 10)

#ifdef __SANITIZE_THREAD__ /* The reader's race with the steps is meant: see snapshot.h. */
void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);
#else
#define AnnotateIgnoreReadsBegin(file, line)
#define AnnotateIgnoreReadsEnd(file, line)
#endif

static_assert(TABLE_CHUNK == 64, "a chunk's marks are one word");
static_assert(SPILL_BLOCK_BYTES >= sizeof(uint32_t) + ENTRY_MAX_BYTES, "a block holds any entry");

static bool has_bit(const uint64_t *bits, size_t number)
{
    return bits[number / 64] >> number % 64 & 1;
}

static void set_bit(uint64_t *bits, size_t number)
{
    bits[number / 64] |= (uint64_t)1 << number % 64;
}

/* The bits of a chunk's entries whose numbers are below `end`. */
static uint64_t bits_below(size_t chunk, size_t end)
{
    const size_t count = end - MIN(end, chunk * TABLE_CHUNK);
    return count >= TABLE_CHUNK ? UINT64_MAX : ((uint64_t)1 << count) - 1;
}

static uint64_t *marks_of(const table_changes *changes, const table *rows, size_t shard)
{
    return changes->marks + (shard - rows->shards.begin) * changes->words;
}

uint64_t snapshot_working_bytes(uint64_t table_bytes)
{
    const uint64_t blocks = (MOST_PARTS + SHARD_COUNT) * SPILL_BLOCK_BYTES;
    const uint64_t part = MAX(table_bytes / MOST_PARTS, LEAST_PART_BYTES);
    return MIN(table_bytes, blocks) + spill_ring_bytes(table_bytes) + MIN(table_bytes, 2 * part);
}

muster_status snapshot_take(table_snapshot *self, table *of, spill *shared, muster_error *error)
{
    assert(of->snapshot == NULL);
    const size_t least = LEAST_PART_BYTES / of->stride;
    const size_t even = shared != NULL ? table_count(of) / MOST_PARTS : 0;
    *self = (table_snapshot){
        .table = of, .spill = shared, .part_entries = round_up(MAX(least, even), TABLE_CHUNK)};
    for (size_t shard = of->shards.begin; shard < of->shards.end; shard++) {
        self->shards[shard].count = of->counts[shard];
        pthread_mutex_init(&self->shards[shard].lock, NULL);
    }
    TRY(table_restart_changes(of, &self->changes, error));
    of->snapshot = shared != NULL ? self : NULL;
    return MUSTER_OK;
}

/* --- The side of the threads that change the table --- */

static size_t record_bytes(const table_snapshot *self)
{
    return sizeof(uint32_t) + self->table->stride;
}

static size_t block_bytes(const table_snapshot *self)
{
    return SPILL_BLOCK_BYTES / record_bytes(self) * record_bytes(self);
}

static muster_status preserve(table_snapshot *self, size_t shard, uint32_t number,
                              muster_error *error)
{
    shard_snapshot *kept = &self->shards[shard];
    if (kept->parts == NULL) {
        TRY(ALLOCATE(&kept->parts, snapshot_part_count(self, shard), error));
    }
    preserved_part *part = &kept->parts[number / self->part_entries];
    byte_array *block = &part->block;
    if (block->count + record_bytes(self) > SPILL_BLOCK_BYTES) {
        uint64_t spilled;
        TRY(spill_put(self->spill, block->at, &spilled, error));
        TRY(ARRAY_APPEND(&part->spilled, &spilled, 1, error));
        block->count = 0;
    }
    TRY(block->at == NULL ? ALLOCATE(&block->at, SPILL_BLOCK_BYTES, error) : MUSTER_OK);
    memcpy(mempcpy(block->at + block->count, &number, sizeof number),
           table_entry(self->table, shard, number), self->table->stride);
    block->count += record_bytes(self);
    return MUSTER_OK;
}

/* The number under which an entry is marked. NULL and all the new entries, which need no mark, get
 * that of the first new one. This saves a branch that could not be predicted. */
static inline size_t mark_number(table_numbering numbering, const entry *of, size_t first_new)
{
    const size_t number = table_number(numbering, of);
    return MIN(number, first_new);
}

static void preserve_and_mark(table_snapshot *self, size_t shard, entry *const *entries,
                              size_t count, uint64_t *marks)
{
    shard_snapshot *kept = &self->shards[shard];
    const table_numbering numbering = table_numbering_of(self->table);
    LOCK_SCOPE(&kept->lock);
    for (size_t i = 0; i < count; i++) {
        const uint32_t number = (uint32_t)mark_number(numbering, entries[i], kept->count);
        const bool is_needed = !has_bit(marks, number) && number < kept->count &&
                               number >= kept->reached &&
                               (kept->selected == NULL || has_bit(kept->selected, number));
        muster_error error;
        const muster_status status = is_needed ? preserve(self, shard, number, &error) : MUSTER_OK;
        if (status != MUSTER_OK) { /* That spoils the snapshot, and not the step. */
            spill_fail(self->spill, status, &error);
            kept->reached = SIZE_MAX;
        }
        set_bit(marks, number);
    }
}

void snapshot_note_changes(table *rows, size_t shard, entry *const *entries, size_t count)
{
    const size_t first_new = rows->changes.counts[shard];
    if (first_new == 0) {
        return;
    }
    uint64_t *marks = marks_of(&rows->changes, rows, shard);
    if (rows->snapshot != NULL && rows->snapshot->shards[shard].reached < first_new) {
        preserve_and_mark(rows->snapshot, shard, entries, count, marks);
        return;
    }
    const table_numbering numbering = table_numbering_of(rows);
    for (size_t i = 0; i < count; i++) {
        set_bit(marks, mark_number(numbering, entries[i], first_new));
    }
}

void snapshot_note_any_changes(table *rows, const uint64_t *keys, entry *const *entries,
                               size_t count)
{
    for (size_t at = 0, end = 0; at < count; at = end) {
        end = at + keys_in_first_shard(keys + at, count - at);
        snapshot_note_changes(rows, shard_of(keys[at]), entries + at, end - at);
    }
}

/* --- The reader's side --- */

static uint64_t changed_in_chunk(const table_snapshot *self, size_t shard, size_t chunk)
{
    const uint64_t old = bits_below(chunk, self->changes.counts[shard]);
    const uint64_t marked = old != 0 ? marks_of(&self->changes, self->table, shard)[chunk] : 0;
    return (marked | ~old) & bits_below(chunk, self->shards[shard].count);
}

static uint64_t selected_in_chunk(const shard_snapshot *kept, size_t chunk)
{
    return kept->selected != NULL ? kept->selected[chunk] : bits_below(chunk, kept->count);
}

static size_t chunk_count(const shard_snapshot *kept)
{
    return divide_up(kept->count, TABLE_CHUNK);
}

static range chunks_of(const table_snapshot *self, size_t shard, size_t part)
{
    const size_t size = self->part_entries / TABLE_CHUNK;
    return (range){part * size, MIN((part + 1) * size, chunk_count(&self->shards[shard]))};
}

size_t snapshot_count_changes(const table_snapshot *self, size_t shard)
{
    size_t count = 0;
    for (size_t chunk = 0; chunk < chunk_count(&self->shards[shard]); chunk++) {
        count += (size_t)__builtin_popcountll(changed_in_chunk(self, shard, chunk));
    }
    return count;
}

muster_status snapshot_select_changes(table_snapshot *self, size_t shard, const u32_array *also,
                                      muster_error *error)
{
    shard_snapshot *kept = &self->shards[shard];
    assert(kept->selected == NULL);
    uint64_t *selected;
    TRY(ALLOCATE(&selected, chunk_count(kept), error));
    for (size_t chunk = 0; chunk < chunk_count(kept); chunk++) {
        selected[chunk] = changed_in_chunk(self, shard, chunk);
    }
    for (size_t i = 0; i < also->count; i++) {
        if (also->at[i] < kept->count) {
            set_bit(selected, also->at[i]);
        }
    }
    LOCK_SCOPE(&kept->lock);
    kept->selected = selected;
    return MUSTER_OK;
}

static size_t count_selected(const shard_snapshot *kept, range chunks)
{
    size_t count = 0;
    for (size_t chunk = chunks.begin; chunk < chunks.end; chunk++) {
        count += (size_t)__builtin_popcountll(selected_in_chunk(kept, chunk));
    }
    return count;
}

size_t snapshot_count_selected(const table_snapshot *self, size_t shard)
{
    const shard_snapshot *kept = &self->shards[shard];
    return kept->selected != NULL ? count_selected(kept, (range){0, chunk_count(kept)})
                                  : kept->count;
}

muster_status snapshot_list(const table_snapshot *self, size_t shard, size_t part, byte_array *out,
                            muster_error *error)
{
    const shard_snapshot *kept = &self->shards[shard];
    const range chunks = chunks_of(self, shard, part);
    TRY(ARRAY_RESERVE(out, out->count + count_selected(kept, chunks) * sizeof(uint32_t), error));
    for (size_t chunk = chunks.begin; chunk < chunks.end; chunk++) {
        for (uint64_t left = selected_in_chunk(kept, chunk); left != 0; left &= left - 1) {
            const uint32_t number =
                (uint32_t)(chunk * TABLE_CHUNK) + (uint32_t)__builtin_ctzll(left);
            memcpy(out->at + out->count, &number, sizeof number);
            out->count += sizeof number;
        }
    }
    return MUSTER_OK;
}

/* Copies a chunk's selected entries to `to`, whether or not they have changed. */
static void copy_chunk(const table_snapshot *self, size_t shard, size_t chunk, char *to)
{
    const table *rows = self->table;
    const uint64_t selected = selected_in_chunk(&self->shards[shard], chunk);
    const char *from = (const char *)table_entry(rows, shard, chunk * TABLE_CHUNK);
    if (selected == UINT64_MAX) {
        memcpy(to, from, TABLE_CHUNK * rows->stride);
        return;
    }
    for (uint64_t left = selected; left != 0; left &= left - 1, to += rows->stride) {
        memcpy(to, from + (size_t)__builtin_ctzll(left) * rows->stride, rows->stride);
    }
}

/* Where the selected entries of a part go. */
typedef struct {
    range chunks;
    char *at;         /* The place of the first. */
    u64_array starts; /* For each chunk, the bytes of those in the chunks before it. */
} part_output;

static void part_output_free(part_output *self)
{
    free(self->starts.at);
}

static void copy_from_table(const table_snapshot *self, size_t shard, const part_output *out)
{
    for (size_t chunk = out->chunks.begin; chunk < out->chunks.end; chunk++) {
        copy_chunk(self, shard, chunk, out->at + out->starts.at[chunk - out->chunks.begin]);
    }
}

static void copy_beside_steps(const table_snapshot *self, size_t shard, const part_output *out)
{
    LOCK_SCOPE(&self->table->moving);
    AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
    copy_from_table(self, shard, out);
    AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
}

/* Entries that were preserved before the shard was narrowed may not be selected. */
static void restore_block(const table_snapshot *self, size_t shard, const byte_array *block,
                          const part_output *out)
{
    const size_t stride = self->table->stride;
    for (size_t at = 0; at < block->count; at += record_bytes(self)) {
        uint32_t number;
        memcpy(&number, block->at + at, sizeof number);
        const size_t chunk = number / TABLE_CHUNK;
        const uint64_t selected = selected_in_chunk(&self->shards[shard], chunk);
        if (chunk >= out->chunks.begin && chunk < out->chunks.end &&
            has_bit(&selected, number % TABLE_CHUNK)) {
            const size_t before =
                (size_t)__builtin_popcountll(selected & bits_below(chunk, number));
            memcpy(out->at + out->starts.at[chunk - out->chunks.begin] + before * stride,
                   block->at + at + sizeof number, stride);
        }
    }
}

static void preserved_part_free(preserved_part *self)
{
    free(self->block.at);
    free(self->spilled.at);
    *self = (preserved_part){0};
}

/* Nothing more is preserved for the part, which ends before the entry `end`. */
static preserved_part take_preserved(shard_snapshot *kept, size_t part, size_t end)
{
    LOCK_SCOPE(&kept->lock);
    kept->reached = MAX(kept->reached, end);
    preserved_part taken = {0};
    if (kept->parts != NULL) {
        taken = kept->parts[part];
        kept->parts[part] = (preserved_part){0};
    }
    return taken;
}

static muster_status copy_preserved(table_snapshot *self, size_t shard, size_t part,
                                    const part_output *out, muster_error *error)
{
    SCOPED(preserved_part_free)
    preserved_part taken =
        take_preserved(&self->shards[shard], part, out->chunks.end * TABLE_CHUNK);
    TRY(spill_check(self->spill, error));
    restore_block(self, shard, &taken.block, out);
    for (size_t i = 0; i < taken.spilled.count; i++) {
        taken.block.count = block_bytes(self);
        TRY(spill_get(self->spill, taken.spilled.at[i], taken.block.at, error));
        restore_block(self, shard, &taken.block, out);
    }
    return MUSTER_OK;
}

muster_status snapshot_read(table_snapshot *self, size_t shard, size_t part, byte_array *out,
                            muster_error *error)
{
    const shard_snapshot *kept = &self->shards[shard];
    SCOPED(part_output_free) part_output to = {.chunks = chunks_of(self, shard, part)};
    TRY(ARRAY_RESERVE(&to.starts, to.chunks.end - to.chunks.begin, error));
    size_t size = 0;
    for (size_t chunk = to.chunks.begin; chunk < to.chunks.end; chunk++) {
        to.starts.at[to.starts.count++] = size;
        size += count_selected(kept, (range){chunk, chunk + 1}) * self->table->stride;
    }
    TRY(ARRAY_RESERVE(out, out->count + size, error));
    to.at = out->at + out->count;
    out->count += size;
    if (self->spill == NULL) {
        copy_from_table(self, shard, &to);
        return MUSTER_OK;
    }
    copy_beside_steps(self, shard, &to);
    return copy_preserved(self, shard, part, &to, error);
}

void snapshot_end(table_snapshot *self)
{
    for (size_t shard = self->table->shards.begin; shard < self->table->shards.end; shard++) {
        shard_snapshot *kept = &self->shards[shard];
        LOCK_SCOPE(&kept->lock);
        kept->reached = SIZE_MAX;
        for (size_t part = 0; kept->parts != NULL && part < snapshot_part_count(self, shard);
             part++) {
            preserved_part_free(&kept->parts[part]);
        }
        free(kept->parts);
        free(kept->selected);
        kept->parts = NULL;
        kept->selected = NULL;
    }
    free(self->changes.marks);
    self->changes = (table_changes){0};
}

void snapshot_free(table_snapshot *self)
{
    if (self->table != NULL) {
        snapshot_end(self);
        self->table->snapshot = NULL;
        self->table = NULL;
    }
}
