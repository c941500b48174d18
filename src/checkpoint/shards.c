#include "checkpoint/shards.h"

#include "base/checksum.h"
#include "checkpoint/records.h"

#include <fcntl.h>
#include <stdalign.h>

#define READ_AT_ONCE ((size_t)128 << 10)
#define WRITTEN_AT_ONCE ((size_t)256 << 10) /* At least, unless no more is to come. */
#define WRITEBACK_BYTES ((uint64_t)8 << 20) /* The disk is started on so much at a time. */
#define ENTRIES_AHEAD 8
#define LEAST_FILE_BYTES ((uint64_t)4 << 20)

static_assert(READ_AT_ONCE >= ENTRY_MAX_BYTES, "a block holds any entry");

static range dense_of(const store *in, size_t shard)
{
    const range piece = shard_dense_range((range){shard, shard + 1}, in->plan.dense_count);
    return (range){piece.begin - in->dense.begin, piece.end - in->dense.begin};
}

static size_t dense_vectors(const store *in)
{
    return STORE_DENSE_VECTORS - (in->averages == NULL);
}

static uint64_t dense_bytes(const store *in, size_t shard)
{
    const range piece = dense_of(in, shard);
    return dense_vectors(in) * (piece.end - piece.begin) * sizeof(float);
}

/* What a record says before each table's entries. */
typedef struct {
    table_spec spec;  /* Stored only for a program's table. */
    uint64_t count;   /* The shard's entries. A model's base leaves it to the manifest. */
    uint64_t changed; /* The entries that follow. A base has them all, and leaves this out. */
} table_header;

/* The bytes of a table_header that are stored. */
static range stored_header(bool is_model, bool is_delta)
{
    const size_t base_end =
        is_model ? offsetof(table_header, count) : offsetof(table_header, changed);
    return (range){is_model ? offsetof(table_header, count) : 0,
                   is_delta ? sizeof(table_header) : base_end};
}

/* --- Reading --- */

/* Reads one shard's record in one layer. It starts as all zeros. */
typedef struct {
    record_reader record;
    bool is_model;
    bool is_delta;
    table_header header; /* Of the table that it has come to. */
    u32_array numbers;   /* In a delta, those of that table's entries that follow. */
} shard_reader;

static void shard_reader_close(shard_reader *self)
{
    record_reader_close(&self->record);
    free(self->numbers.at);
}

static muster_status shard_reader_open(shard_reader *self, const manifest *from, size_t layer,
                                       size_t shard, bool is_model, muster_error *error)
{
    self->is_model = is_model;
    self->is_delta = layer > 0;
    self->header.count = manifest_layer(from, layer)[shard].entries;
    return record_reader_open(&self->record, from, layer, shard, error);
}

static muster_status fail_misfit(const shard_reader *self, muster_error *error)
{
    return FAIL(error, MUSTER_DAMAGED, "%s %s", self->record.in.name.text,
                self->is_model ? "is for a model of another size"
                               : "holds a table that is cut short");
}

static muster_status read_header(shard_reader *self, muster_error *error)
{
    const range stored = stored_header(self->is_model, self->is_delta);
    TRY(record_reader_take(&self->record, (char *)&self->header + stored.begin,
                           stored.end - stored.begin, error));
    self->header.changed = self->is_delta ? self->header.changed : self->header.count;
    return MUSTER_OK;
}

/* Follows read_header(), and stops before the table's entries. */
static muster_status read_numbers(shard_reader *self, size_t stride, muster_error *error)
{
    const size_t number_bytes = self->is_delta ? sizeof(uint32_t) : 0;
    if (self->header.changed > self->record.left / (stride + number_bytes)) {
        return fail_misfit(self, error);
    }
    self->numbers.count = self->is_delta ? self->header.changed : 0;
    TRY(ARRAY_RESERVE(&self->numbers, self->numbers.count, error));
    return record_reader_take(&self->record, self->numbers.at, self->numbers.count * number_bytes,
                              error);
}

/* A delta's numbers ascend, and end with all those that the layers below it did not have. */
static muster_status check_numbers(const shard_reader *self, size_t count_before,
                                   muster_error *error)
{
    const u32_array *numbers = &self->numbers;
    const uint64_t count = self->header.count;
    const uint64_t added = count - MIN(count, count_before);
    bool is_sound = added <= numbers->count &&
                    (added == 0 || numbers->at[numbers->count - added] == count_before);
    for (size_t i = 0; i < numbers->count; i++) {
        is_sound &= numbers->at[i] < (i + 1 < numbers->count ? numbers->at[i + 1] : count);
    }
    return is_sound ? MUSTER_OK
                    : FAIL(error, MUSTER_DAMAGED, "%s does not fit the files that it follows",
                           self->record.in.name.text);
}

static muster_status read_entries(shard_reader *self, table *rows, size_t shard,
                                  muster_error *error)
{
    char block[READ_AT_ONCE];
    const size_t stride = rows->stride;
    for (size_t first = 0; first < self->header.changed;) {
        const size_t count = MIN(sizeof block / stride, self->header.changed - first);
        TRY(record_reader_take(&self->record, block, count * stride, error));
        for (size_t i = 0; i < count;) {
            const size_t number = self->is_delta ? self->numbers.at[first + i] : first + i;
            const size_t run =
                self->is_delta ? 1 : MIN(count - i, TABLE_CHUNK - number % TABLE_CHUNK);
            memcpy(table_entry(rows, shard, number), block + i * stride, run * stride);
            i += run;
        }
        first += count;
    }
    rows->counts[shard] = self->header.count;
    return MUSTER_OK;
}

/* Follows read_header(). A model's table has room already, since several threads fill it. */
static muster_status read_table(shard_reader *self, table *rows, size_t shard, muster_error *error)
{
    TRY(read_numbers(self, rows->stride, error));
    TRY(self->is_delta ? check_numbers(self, rows->counts[shard], error) : MUSTER_OK);
    TRY(self->is_model ? MUSTER_OK : table_reserve(rows, self->header.count, error));
    return read_entries(self, rows, shard, error);
}

static muster_status load_model_record(store *to, const manifest *from, size_t layer, size_t shard,
                                       muster_error *error)
{
    SCOPED(shard_reader_close) shard_reader reader = {0};
    TRY(shard_reader_open(&reader, from, layer, shard, true, error));
    TRY(read_header(&reader, error));
    if (reader.header.count != manifest_layer(from, layer)[shard].entries) {
        return fail_misfit(&reader, error);
    }
    TRY(read_table(&reader, store_table(to), shard, error));
    if (reader.record.left != dense_bytes(to, shard)) {
        return fail_misfit(&reader, error);
    }
    const range piece = dense_of(to, shard);
    float *const vectors[] = {to->weights, to->means, to->squares, to->averages};
    for (size_t i = 0; i < dense_vectors(to); i++) {
        TRY(record_reader_take(&reader.record, vectors[i] + piece.begin,
                               (piece.end - piece.begin) * sizeof(float), error));
    }
    return record_reader_finish(&reader.record, error);
}

/* A program's record says which tables it holds, so it is checked whole before any is made. */
static muster_status load_program_record(store *to, const manifest *from, size_t layer,
                                         size_t shard, muster_error *error)
{
    TRY(records_verify_one(from, layer, shard, error));
    SCOPED(shard_reader_close) shard_reader reader = {0};
    TRY(shard_reader_open(&reader, from, layer, shard, false, error));
    while (reader.record.left > 0) {
        named_table *into;
        TRY(read_header(&reader, error));
        TRY(store_define(to, &reader.header.spec, &into, error));
        TRY(read_table(&reader, &into->rows, shard, error));
    }
    return record_reader_finish(&reader.record, error);
}

/* What the threads that read a checkpoint share. */
typedef struct {
    const manifest *from;
    store *store;
    bool indexes; /* Makes the entries findable by key. */
} loading;

static muster_status load_shard(void *context, size_t task, size_t thread, muster_error *error)
{
    const loading *work = context;
    store *to = work->store;
    const size_t shard = to->shards.begin + task;
    for (size_t layer = 0; layer <= work->from->delta_count; layer++) {
        TRY(store_has_model(to) ? load_model_record(to, work->from, layer, shard, error)
                                : load_program_record(to, work->from, layer, shard, error));
    }
    for (size_t i = 0; work->indexes && i < to->tables.count; i++) {
        table_index(&to->tables.at[i]->rows, shard);
    }
    return MUSTER_OK;
}

static checkpoint_id id_of(uint64_t step, const shard_record *newest, range shards)
{
    checkpoint_id id = {.is_known = true, .step = step};
    for (size_t shard = shards.begin; shard < shards.end; shard++) {
        id.checksums[shard] = newest[shard].checksum;
    }
    return id;
}

static muster_status count_changes_from(store *loaded, const manifest *from, muster_error *error)
{
    for (size_t i = 0; i < loaded->tables.count; i++) {
        table_changes before;
        TRY(table_restart_changes(&loaded->tables.at[i]->rows, &before, error));
        free(before.marks);
    }
    loaded->saved_as = id_of(from->step, manifest_newest_layer(from), loaded->shards);
    return MUSTER_OK;
}

muster_status shards_load(store *to, const manifest *from, bool trains, pool *threads,
                          muster_error *error)
{
    const range shards = to->shards;
    to->step = from->step;
    size_t capacity = 0;
    for (size_t layer = 0; layer <= from->delta_count; layer++) {
        for (size_t shard = shards.begin; shard < shards.end; shard++) {
            capacity = MAX(capacity, manifest_layer(from, layer)[shard].entries);
        }
    }
    TRY(store_has_model(to) ? table_reserve(store_table(to), capacity, error) : MUSTER_OK);
    loading work = {.from = from, .store = to, .indexes = trains};
    TRY(pool_run_or_loop(store_has_model(to) ? threads : NULL, shards.end - shards.begin,
                         load_shard, &work, error));
    return trains ? count_changes_from(to, from, error) : MUSTER_OK;
}

/* Reads a model's shard from its newest layer down. */
typedef struct {
    entry_visitor visitor;
    size_t stride;
    size_t count;    /* Of the shard's entries in the checkpoint. */
    uint64_t *shown; /* A bit for each of them that a newer layer had. */
} visiting;

static muster_status visit_entries(const visiting *work, shard_reader *reader, muster_error *error)
{
    alignas(entry) char block[READ_AT_ONCE];
    TRY(read_header(reader, error));
    TRY(read_numbers(reader, work->stride, error));
    for (size_t first = 0; first < reader->header.changed;) {
        const size_t count = MIN(sizeof block / work->stride, reader->header.changed - first);
        TRY(record_reader_take(&reader->record, block, count * work->stride, error));
        for (size_t i = 0; i < count; i++) {
            const size_t number = reader->is_delta ? reader->numbers.at[first + i] : first + i;
            const uint64_t bit = (uint64_t)1 << number % 64;
            if (first + i + ENTRIES_AHEAD < reader->numbers.count) {
                work->visitor.expect(work->visitor.context,
                                     reader->numbers.at[first + i + ENTRIES_AHEAD]);
            }
            if (number < work->count && (work->shown[number / 64] & bit) == 0) {
                work->shown[number / 64] |= bit;
                TRY(work->visitor.visit(work->visitor.context, number,
                                        (const entry *)(block + i * work->stride), error));
            }
        }
        first += count;
    }
    return MUSTER_OK;
}

muster_status shards_visit(const manifest *from, const store_plan *plan, size_t shard,
                           size_t first_layer, entry_visitor visitor, float *dense,
                           muster_error *error)
{
    assert(first_layer <= from->delta_count);
    const size_t count = manifest_newest_layer(from)[shard].entries;
    AUTO_FREE uint64_t *shown = NULL;
    TRY(ALLOCATE(&shown, divide_up(count, 64), error));
    const visiting work = {
        .visitor = visitor, .stride = entry_bytes(&plan->rules), .count = count, .shown = shown};
    const range piece = shard_dense_range((range){shard, shard + 1}, plan->dense_count);
    for (size_t layer = from->delta_count + 1; layer-- > first_layer;) {
        SCOPED(shard_reader_close) shard_reader reader = {0};
        TRY(shard_reader_open(&reader, from, layer, shard, true, error));
        TRY(visit_entries(&work, &reader, error));
        if (layer == from->delta_count) {
            TRY(record_reader_take(&reader.record, dense + piece.begin,
                                   (piece.end - piece.begin) * sizeof *dense, error));
        }
        TRY(record_reader_finish(&reader.record, error));
    }
    return MUSTER_OK;
}

/* --- Choosing the entries of a delta --- */

/* For each of a snapshot's tables, the numbers of one shard's entries in the deltas to
 * be merged. */
typedef struct {
    u32_array *of_table;
    size_t count;
} merged_numbers;

static void merged_numbers_free(merged_numbers *self)
{
    for (size_t i = 0; i < self->count; i++) {
        free(self->of_table[i].at);
    }
    free(self->of_table);
}

/* The place among a snapshot's tables of the one that a record has come to, or their count. Stores
 * may have made a program's tables in different orders, but mostly it is `likely`. */
static size_t place_of(const store_snapshot *taken, const shard_reader *reader, size_t likely)
{
    for (size_t i = 0; i < taken->tables.count; i++) {
        const size_t place = (likely + i) % taken->tables.count;
        const table_spec *spec = taken->tables.at[place].spec;
        if (spec == NULL || strncmp(spec->name, reader->header.spec.name, sizeof spec->name) == 0) {
            return place;
        }
    }
    return taken->tables.count;
}

static muster_status read_merged_numbers(const store *held, const manifest *parent, size_t layer,
                                         size_t shard, merged_numbers *out, muster_error *error)
{
    SCOPED(shard_reader_close) shard_reader reader = {0};
    TRY(shard_reader_open(&reader, parent, layer, shard, store_has_model(held), error));
    for (size_t i = 0; reader.record.left > dense_bytes(held, shard); i++) {
        TRY(read_header(&reader, error));
        const size_t place = place_of(held->snapshot, &reader, i);
        if (place == out->count) {
            return fail_misfit(&reader, error);
        }
        const size_t stride = held->snapshot->tables.at[place].rows.table->stride;
        TRY(read_numbers(&reader, stride, error));
        TRY(ARRAY_APPEND(&out->of_table[place], reader.numbers.at, reader.numbers.count, error));
        TRY(record_reader_skip(&reader.record, reader.header.changed * stride, error));
    }
    return record_reader_finish(&reader.record, error);
}

/* A delta that holds every entry is right whatever it follows. So a shard is left whole if the
 * parent is not what its changes were counted from, or a delta to be merged cannot be read. */
static muster_status narrow_shard(const store *held, const manifest *parent, size_t new_layer,
                                  size_t shard, muster_error *error)
{
    store_snapshot *taken = held->snapshot;
    if (manifest_newest_layer(parent)[shard].checksum != taken->parent.checksums[shard]) {
        return MUSTER_OK;
    }
    SCOPED(merged_numbers_free) merged_numbers merged = {0};
    TRY(ALLOCATE(&merged.of_table, taken->tables.count, error));
    merged.count = taken->tables.count;
    for (size_t layer = new_layer; layer <= parent->delta_count; layer++) {
        if (read_merged_numbers(held, parent, layer, shard, &merged, error) != MUSTER_OK) {
            return MUSTER_OK;
        }
    }
    for (size_t i = 0; i < merged.count; i++) {
        TRY(snapshot_select_changes(&taken->tables.at[i].rows, shard, &merged.of_table[i], error));
    }
    return MUSTER_OK;
}

static muster_status narrow(const store *held, const layer_job *job, muster_error *error)
{
    const checkpoint_id *since = &held->snapshot->parent;
    SCOPED(manifest_free) manifest parent = {0};
    if (!since->is_known || checkpoint_read(job->run, since->step, &parent, error) != MUSTER_OK ||
        job->layer > parent.delta_count + 1) {
        return MUSTER_OK;
    }
    for (size_t shard = held->shards.begin; shard < held->shards.end; shard++) {
        TRY(narrow_shard(held, &parent, job->layer, shard, error));
    }
    return MUSTER_OK;
}

/* --- Writing --- */

/* The size of a shard's record, if `count_written` gives its entries of each table. */
static uint64_t record_size(const store *held, size_t shard, bool is_delta,
                            size_t (*count_written)(const table_snapshot *, size_t))
{
    const range header = stored_header(store_has_model(held), is_delta);
    uint64_t size = dense_bytes(held, shard);
    for (size_t i = 0; i < held->snapshot->tables.count; i++) {
        const table_snapshot *rows = &held->snapshot->tables.at[i].rows;
        const size_t each = rows->table->stride + (is_delta ? sizeof(uint32_t) : 0);
        size += header.end - header.begin + count_written(rows, shard) * each;
    }
    return size;
}

muster_status shards_snapshot(store *of, const char *spill_directory, snapshot_sizes *out,
                              muster_error *error)
{
    TRY(store_take_snapshot(of, spill_directory, error));
    const checkpoint_id *parent = &of->snapshot->parent;
    *out = (snapshot_sizes){.parent_step = parent->is_known ? parent->step : MANIFEST_NO_STEP};
    for (size_t shard = of->shards.begin; shard < of->shards.end; shard++) {
        out->base_bytes += record_size(of, shard, false, snapshot_count_selected);
        out->delta_bytes += record_size(of, shard, true, snapshot_count_changes);
    }
    return MUSTER_OK;
}

/* Consecutive shards, which one thread writes to a file of their own. Linux lets only one thread at
 * a time write to a file through its cache. */
typedef struct {
    range shards;
    file out; /* If it is closed, only the checksums are wanted. */
} shard_file;

/* What the threads that write a snapshot share. */
typedef struct {
    const store *store;
    bool is_delta;
    bool syncs;
    write_progress *progress;
    shard_record *records;
    ARRAY(shard_file) files;
} writing;

static void writing_free(writing *self)
{
    for (size_t i = 0; i < self->files.count; i++) {
        file_close(&self->files.at[i].out);
    }
    free(self->files.at);
}

/* Gathers the records of one file into long writes. */
typedef struct {
    XXH3_state_t hash; /* Of the record that is being written. */
    const writing *work;
    const file *out;
    byte_array buffer;
    size_t hashed;         /* The bytes of `buffer` that have been. */
    uint64_t offset;       /* Where `buffer` goes in the file. */
    uint64_t written_back; /* The disk has been started on the bytes before this offset. */
} shard_writer;

static void shard_writer_free(shard_writer *self)
{
    free(self->buffer.at);
}

/* Takes in what has been appended to the buffer. */
static muster_status advance(shard_writer *self, bool is_last, muster_error *error)
{
    const writing *work = self->work;
    byte_array *buffer = &self->buffer;
    XXH3_64bits_update(&self->hash, buffer->at + self->hashed, buffer->count - self->hashed);
    self->hashed = buffer->count;
    if (buffer->count < WRITTEN_AT_ONCE && !is_last) {
        return MUSTER_OK;
    }
    if (work->progress->is_cancelled) {
        return FAIL(error, MUSTER_LOST, "the save was given up");
    }
    if (self->out->is_open) {
        TRY(file_write_at(self->out, self->offset, buffer->at, buffer->count, error));
    }
    atomic_fetch_add(&work->progress->written_bytes, buffer->count);
    self->offset += buffer->count;
    buffer->count = self->hashed = 0;
    if (work->syncs && (is_last || self->offset - self->written_back >= WRITEBACK_BYTES)) {
        file_start_writeback(self->out, self->written_back, self->offset - self->written_back);
        self->written_back = self->offset;
    }
    return MUSTER_OK;
}

static muster_status write_table(shard_writer *self, named_snapshot *from, size_t shard,
                                 muster_error *error)
{
    table_snapshot *rows = &from->rows;
    const bool is_delta = self->work->is_delta;
    table_header header = {.count = rows->shards[shard].count,
                           .changed = snapshot_count_selected(rows, shard)};
    if (from->spec != NULL) {
        header.spec = *from->spec;
    }
    const range stored = stored_header(from->spec == NULL, is_delta);
    TRY(ARRAY_APPEND(&self->buffer, (const char *)&header + stored.begin, stored.end - stored.begin,
                     error));
    for (size_t part = 0; is_delta && part < snapshot_part_count(rows, shard); part++) {
        TRY(snapshot_list(rows, shard, part, &self->buffer, error));
        TRY(advance(self, false, error));
    }
    for (size_t part = 0; part < snapshot_part_count(rows, shard); part++) {
        TRY(snapshot_read(rows, shard, part, &self->buffer, error));
        TRY(advance(self, false, error));
    }
    return MUSTER_OK;
}

static muster_status write_record(shard_writer *self, size_t shard, muster_error *error)
{
    const store *held = self->work->store;
    store_snapshot *taken = held->snapshot;
    shard_record *record = &self->work->records[shard];
    XXH3_64bits_reset(&self->hash);
    for (size_t i = 0; i < taken->tables.count; i++) {
        TRY(write_table(self, &taken->tables.at[i], shard, error));
        record->entries += taken->tables.at[i].rows.shards[shard].count;
    }
    const range piece = dense_of(held, shard);
    for (size_t i = 0; i < dense_vectors(held); i++) {
        TRY(ARRAY_APPEND(&self->buffer, (const char *)(taken->dense[i] + piece.begin),
                         (piece.end - piece.begin) * sizeof(float), error));
        TRY(advance(self, false, error));
    }
    assert(self->offset + self->buffer.count == record->offset + record->size);
    record->checksum = checksum_of_stream(&self->hash);
    return MUSTER_OK;
}

static muster_status write_file(void *context, size_t task, size_t thread, muster_error *error)
{
    const writing *work = context;
    const shard_file *mine = &work->files.at[task];
    SCOPED(shard_writer_free) shard_writer writer = {.work = work, .out = &mine->out};
    TRY(ARRAY_RESERVE(&writer.buffer, WRITTEN_AT_ONCE, error));
    for (size_t shard = mine->shards.begin; shard < mine->shards.end; shard++) {
        TRY(write_record(&writer, shard, error));
    }
    return advance(&writer, true, error);
}

/* Divides the shards among at most `most_files`, and gives each record its place. */
static muster_status plan_files(writing *work, size_t most_files, muster_error *error)
{
    const range shards = work->store->shards;
    const size_t shard_count = shards.end - shards.begin;
    uint64_t bytes = 0;
    for (size_t shard = shards.begin; shard < shards.end; shard++) {
        work->records[shard] = (shard_record){
            .size = record_size(work->store, shard, work->is_delta, snapshot_count_selected)};
        bytes += work->records[shard].size;
    }
    const size_t count = MAX(1, MIN(MIN(most_files, shard_count), bytes / LEAST_FILE_BYTES));
    TRY(ALLOCATE(&work->files.at, count, error));
    work->files.count = count;
    for (size_t i = 0; i < count; i++) {
        const range own = {shards.begin + shard_count * i / count,
                           shards.begin + shard_count * (i + 1) / count};
        work->files.at[i].shards = own;
        for (uint64_t shard = own.begin, offset = 0; shard < own.end; shard++) {
            work->records[shard].file = own.begin;
            work->records[shard].offset = offset;
            offset += work->records[shard].size;
        }
    }
    return MUSTER_OK;
}

static muster_status write_files(writing *work, const layer_job *job, pool *threads,
                                 muster_error *error)
{
    TRY(work->is_delta ? narrow(work->store, job, error) : MUSTER_OK);
    TRY(plan_files(work, threads != NULL ? pool_threads(threads) : 1, error));
    for (size_t i = 0; i < work->files.count; i++) {
        shard_file *next = &work->files.at[i];
        const size_t first = next->shards.begin;
        const path name = work->is_delta ? records_delta_file(job->directory, job->step, first)
                                         : records_base_file(job->directory, first);
        /* A file that is there already may be a link to that of a committed checkpoint. */
        TRY(file_open(&next->out, name.text, O_WRONLY | O_CREAT | O_EXCL, error));
    }
    return pool_run_or_loop(threads, work->files.count, write_file, work, error);
}

muster_status shards_write(store *from, const layer_job *job, pool *threads,
                           write_progress *progress, shard_record *records, muster_error *error)
{
    assert(threads == NULL || !from->snapshot->is_concurrent);
    write_progress unwatched = {0};
    SCOPED(writing_free)
    writing work = {.store = from,
                    .is_delta = job->layer > 0,
                    .syncs = !job->may_skip_sync,
                    .progress = progress != NULL ? progress : &unwatched,
                    .records = records};
    const muster_status status = write_files(&work, job, threads, error);
    store_snapshot_end(from->snapshot);
    TRY(status);
    for (size_t i = 0; i < work.files.count; i++) {
        TRY((work.syncs ? file_finish : file_close_written)(&work.files.at[i].out, error));
    }
    from->saved_as = id_of(job->step, records, from->shards);
    return MUSTER_OK;
}

static muster_status checksum_as_base(const manifest *from, const store_plan *plan, size_t shard,
                                      shard_record *records, muster_error *error)
{
    SCOPED(store_close) store one = {0};
    TRY(store_open(&one, plan, (range){shard, shard + 1}, 0, NULL, error));
    TRY(shards_load(&one, from, false, NULL, error));
    TRY(store_take_snapshot(&one, NULL, error));
    SCOPED(writing_free)
    writing work = {.store = &one, .progress = &(write_progress){0}, .records = records};
    TRY(plan_files(&work, 1, error));
    return write_file(&work, 0, 0, error);
}

muster_status shards_checksums(const manifest *from, const store_plan *plan,
                               uint64_t out[SHARD_COUNT], muster_error *error)
{
    shard_record records[SHARD_COUNT];
    memcpy(records, from->shards, sizeof records);
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        TRY(from->delta_count > 0 ? checksum_as_base(from, plan, shard, records, error)
                                  : MUSTER_OK);
        out[shard] = records[shard].checksum;
    }
    return MUSTER_OK;
}
