#include "input/scan.h"

#include "base/machine.h"
#include "input/read_ahead.h"
#include "metrics/registry.h"

#include <sched.h>

/* So that a mistake near the start is named before the columns are. */
#define CHUNKS_NEVER_SKIMMED 64
/* While there is less memory than this, one thread reads, so that it can take a long row. */
#define ONE_THREAD_BYTES ((uint64_t)16 << 20)
/* Enough for a thread to take chunks of the usual length, and rows of twice that. */
#define LEAST_BUDGET_BYTES (READER_USUAL_COST + ((uint64_t)1 << 20))
/* The gap between marks in a file is this, and grows by as much with each so many marks. */
#define MARK_BYTES ((uint64_t)1 << 20)
#define MARKS_PER_GAP 1024
#define MOST_SPARSENESS 8 /* See columnar_next(). */
#define MOST_FILES_WARNED_OF 5
#define TRIES_BEFORE_SLEEP 300 /* Most waits here are shorter than a wake-up. */

/* A lock that chunks take one at a time, in the order in which they were read. */
typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t moved;
    _Atomic uint64_t next;
} ticket_lock;

typedef struct {
    const input_settings *settings;
    type_notes *notes;
    const scan_sink *sink;
    const _Atomic uint64_t *highest_draw; /* NULL if every row is wanted. */
    atomic_bool is_over;                  /* The input ended or something failed: read no more. */

    uint64_t other_budget; /* The memory of each thread but the first. */

    _Atomic uint64_t tickets; /* How many turns at reading have been taken. */
    bool reads_ahead;         /* There are several threads. */
    read_ahead ahead;

    ticket_lock reading; /* Guards `reader` and `chunks_read`. */
    reader reader;
    uint64_t chunks_read; /* Those that were not empty. */

    ticket_lock numbering; /* Guards `next_row` and `next_line`. */
    uint64_t next_row;
    uint64_t next_line;

    ticket_lock committing; /* Guards the sink's `commit`, and every field from here on. */
    scan_totals *totals;
    mark_list *marks; /* NULL unless this scan leaves them. */
    muster_status status;
    muster_error *error;
    const char *quoted_file;    /* The file of the last chunk that was committed. */
    quote_evidence quote_signs; /* About that file. */
    size_t files_warned_of;
    metric *index;
    metric *latency;
} scan;

typedef struct {
    scan_chunk chunk;
    reader_budget budget;
    lake_pass lake; /* The reader's, as it was at this thread's last turn. */
    size_t row_count;
    uint64_t offset;     /* From reader_next_offset(), if the scan leaves marks. */
    bool is_skimmed;     /* Only the rows that the sample may want are looked at. */
    u32_array line_ends; /* Of a skimmed chunk of text, which is not split. */
    u64_array kept;      /* The number of each row of a skimmed chunk that the sample may want. */
    quote_evidence quote_signs;
    uint64_t start_ns;
} scanner;

static void lock_soon(pthread_mutex_t *lock)
{
    for (int tries = 0; tries < TRIES_BEFORE_SLEEP; tries++) {
        if (pthread_mutex_trylock(lock) == 0) {
            return;
        }
        sched_yield();
    }
    pthread_mutex_lock(lock);
}

static void ticket_lock_acquire(ticket_lock *self, uint64_t ticket)
{
    for (int tries = 0; tries < TRIES_BEFORE_SLEEP && self->next != ticket; tries++) {
        sched_yield();
    }
    lock_soon(&self->mutex);
    while (self->next != ticket) {
        pthread_cond_wait(&self->moved, &self->mutex);
    }
}

static void ticket_lock_release(ticket_lock *self, uint64_t ticket)
{
    assert(self->next == ticket);
    self->next++;
    pthread_cond_broadcast(&self->moved);
    pthread_mutex_unlock(&self->mutex);
}

/* Whether the next chunk may be skimmed. A scan that only counts rows names no mistakes, and a
 * later split is not near the start. */
static bool may_skim(const scan *shared)
{
    return shared->highest_draw != NULL &&
           (shared->chunks_read >= CHUNKS_NEVER_SKIMMED || *shared->highest_draw == 0 ||
            shared->reader.input->begin.row > 0);
}

static muster_status read_chunk(scan *shared, scanner *self, muster_error *error)
{
    scan_chunk *chunk = &self->chunk;
    const header *top = &shared->reader.header;
    chunk->rows.count = chunk->positions.count = chunk->malformed.count = 0;
    chunk->bad_rows = chunk->table.newlines = chunk->read.text.count = 0;
    chunk->row_numbers = NULL;
    batch_drop(&chunk->read.rows.batch);
    chunk->read.is_too_costly = chunk->read.awaits_decoding = false;
    chunk->skips_bad_rows = shared->settings->skip_bad_rows;
    self->row_count = 0;
    self->is_skimmed = may_skim(shared);
    self->quote_signs = (quote_evidence){0};
    if (shared->is_over) {
        return MUSTER_OK;
    }
    TRY(job_events_check(shared->settings->events, error));
    self->offset = shared->marks != NULL ? reader_next_offset(&shared->reader) : 0;
    shared->reader.sparseness =
        self->is_skimmed ? UINT64_MAX / MAX(*shared->highest_draw, UINT64_MAX / MOST_SPARSENESS)
                         : 1;
    TRY(reader_next(&shared->reader, self->budget, &chunk->read, error));
    self->is_skimmed &= !chunk->read.is_overlong && !chunk->read.is_too_costly;
    self->lake = shared->reader.lake;
    shared->chunks_read += !reader_chunk_is_empty(&chunk->read);
    chunk->file = top->format;
    return ARRAY_APPEND(&chunk->positions, top->positions.at, top->positions.count, error);
}

/* The signs of wrong quoting are weighed for a whole file, so where chunks end does not count. */
static void warn_of_quotes(scan *shared)
{
    if (shared->files_warned_of < MOST_FILES_WARNED_OF) {
        shared->files_warned_of +=
            quotes_warn(&shared->quote_signs, shared->quoted_file, shared->settings->events);
    }
    shared->quote_signs = (quote_evidence){0};
}

/* A cell that could not be spelled was given as empty, which may be why the sink failed. */
static muster_status after_sink(const scan_chunk *chunk, muster_status status, muster_error *error)
{
    return chunk->spelling_status == MUSTER_OK
               ? status
               : FAIL(error, chunk->spelling_status, "%s", chunk->spelling_error.text);
}

static void note_values(const scan *shared, const scan_chunk *chunk)
{
    for (size_t i = 0; scan_is_columnar(chunk) && i < chunk->positions.count; i++) {
        type_notes_add_values(shared->notes, chunk->file.name, chunk->positions.at[i],
                              chunk->wanted->names.items[i], &chunk->read.rows.columns.at[i].type,
                              shared->settings->events);
    }
}

static muster_status leave_mark(mark_list *marks, const scanner *self, muster_error *error)
{
    const scan_chunk *chunk = &self->chunk;
    const input_mark here = {.file = chunk->read.file,
                             .offset = chunk->read.is_first ? 0 : self->offset,
                             .row = chunk->first_row,
                             .line = chunk->first_line};
    const uint64_t gap = MARK_BYTES * (1 + marks->count / MARKS_PER_GAP);
    const bool is_due =
        chunk->read.is_first ||
        (marks->count > 0 && here.offset >= marks->at[marks->count - 1].offset + gap);
    return is_due ? ARRAY_APPEND(marks, &here, 1, error) : MUSTER_OK;
}

static muster_status commit_chunk(scan *shared, scanner *self, muster_error *error)
{
    scan_chunk *chunk = &self->chunk;
    scan_totals *totals = shared->totals;
    TRY(after_sink(chunk, shared->sink->commit(shared->sink->context, chunk, error), error));
    note_values(shared, chunk);
    TRY(shared->marks != NULL ? leave_mark(shared->marks, self, error) : MUSTER_OK);
    if (totals->bad_rows == 0 && chunk->bad_rows > 0) {
        totals->first_bad = chunk->first_bad;
    }
    totals->rows += self->row_count;
    totals->bad_rows += chunk->bad_rows;
    metric_set(shared->index, (double)totals->rows);
    metric_time(shared->latency, clock_ns() - self->start_ns);
    job_events_progress(shared->settings->events, shared->sink->stage, totals->rows,
                        shared->sink->total);
    return MUSTER_OK;
}

/* A chunk that is thinned out loses its line numbers, so its bad rows are left to the pass that
 * reads them all. */
static muster_status list_thinned_rows(scan *shared, scanner *self, muster_error *error)
{
    scan_chunk *chunk = &self->chunk;
    TRY(chunk_list_rows(chunk, shared->settings->kernel, error));
    assert(chunk->rows.count == self->kept.count);
    chunk->row_numbers = self->kept.at;
    chunk->skips_bad_rows = true;
    for (size_t i = 0; i < chunk->malformed.count; i++) {
        chunk->rows.at[chunk->malformed.at[i].row].is_bad = true;
    }
    return MUSTER_OK;
}

/* Cuts a skimmed chunk down to the rows that the sample may want. */
static muster_status thin_out(scan *shared, scanner *self, muster_error *error)
{
    scan_chunk *chunk = &self->chunk;
    byte_array *text = &chunk->read.text;
    const uint64_t highest_draw = *shared->highest_draw;
    text->count = self->kept.count = 0;
    for (size_t i = 0, start = 0; i < self->line_ends.count; start = self->line_ends.at[i++]) {
        const uint64_t row = chunk->first_row + i;
        if (scan_draw(row) <= highest_draw) {
            memmove(text->at + text->count, text->at + start, self->line_ends.at[i] - start);
            text->count += self->line_ends.at[i] - start;
            TRY(ARRAY_APPEND(&self->kept, &row, 1, error));
        }
    }
    return list_thinned_rows(shared, self, error);
}

/* The same for the rows of a table or a columnar file. */
static muster_status thin_out_columnar(scan *shared, scanner *self, muster_error *error)
{
    scan_chunk *chunk = &self->chunk;
    u32_array *rows = &chunk->read.rows.kept;
    const uint64_t highest_draw = *shared->highest_draw;
    TRY(ARRAY_RESERVE(&self->kept, rows->count, error));
    const uint64_t first_row = chunk->first_row;
    size_t count = 0;
    for (size_t i = 0, end = rows->count; i < end; i++) {
        if (scan_draw(first_row + i) <= highest_draw) {
            self->kept.at[count] = first_row + i;
            rows->at[count++] = rows->at[i];
        }
    }
    rows->count = self->kept.count = count;
    TRY(batch_run_spell_kept(&chunk->read.rows, error));
    return list_thinned_rows(shared, self, error);
}

/* Sets `is_skimmed` if each line is surely one row: there is no quote, and no line that may be
 * blank or the header again. Only then does `line_ends` count the rows. */
static muster_status find_line_ends(scanner *self, muster_error *error)
{
    const file_format *format = &self->chunk.file;
    const byte_array *text = &self->chunk.read.text;
    self->is_skimmed = memchr(text->at, '"', text->count) == NULL;
    self->line_ends.count = 0;
    for (uint32_t end = 0; self->is_skimmed && end < text->count;) {
        const span line =
            csv_first_line((span){text->at + end, text->count - end}, format->dialect.newline);
        /* Blank rows begin with a space, a separator or a byte outside ASCII, which is negative
         * here. */
        self->is_skimmed = (signed char)line.data[0] > ' ' &&
                           line.data[0] != format->dialect.separator &&
                           !header_is_repeated(format, line);
        end += (uint32_t)line.size + 1;
        if (self->line_ends.count == self->line_ends.capacity) { /* A call a line would show. */
            TRY(ARRAY_RESERVE(&self->line_ends, self->line_ends.count + 1, error));
        }
        self->line_ends.at[self->line_ends.count++] = end;
    }
    return MUSTER_OK;
}

static muster_status count_rows(scan *shared, scanner *self, muster_error *error)
{
    scan_chunk *chunk = &self->chunk;
    if (self->is_skimmed && scan_is_columnar(chunk)) {
        self->row_count = chunk->read.rows.kept.count;
        chunk->table.newlines = chunk->read.rows.count;
        return MUSTER_OK;
    }
    TRY(self->is_skimmed ? find_line_ends(self, error) : MUSTER_OK);
    if (self->is_skimmed) {
        self->row_count = chunk->table.newlines = self->line_ends.count;
        return MUSTER_OK;
    }
    TRY(chunk_list_rows(chunk, shared->settings->kernel, error));
    self->row_count = chunk->rows.count;
    return MUSTER_OK;
}

/* Makes the rows ready for the sink, once their numbers and lines are known. */
static muster_status prepare_rows(scan *shared, scanner *self, muster_error *error)
{
    scan_chunk *chunk = &self->chunk;
    if (scan_is_columnar(chunk)) {
        return self->is_skimmed ? thin_out_columnar(shared, self, error)
                                : chunk_check_rows(chunk, error);
    }
    TRY(self->is_skimmed ? thin_out(shared, self, error) : chunk_check_rows(chunk, error));
    if (chunk->wanted->warns && !chunk->file.is_quoting_given) {
        self->quote_signs =
            quotes_examine(&chunk->table, chunk->first_line, &chunk->file, chunk->unquoted.at);
    }
    return chunk_add_folder_cells(chunk, error);
}

/* Keeps the first failure. The caller holds the mutex of `committing`. */
static void record_status(scan *shared, muster_status status, const muster_error *error)
{
    if (status != MUSTER_OK && shared->status == MUSTER_OK) {
        shared->status = status;
        *shared->error = *error;
        shared->is_over = true;
    }
}

static void finish_chunk(scan *shared, scan_chunk *chunk)
{
    muster_error error;
    const muster_status status = shared->sink->finish(shared->sink->context, chunk, &error);
    if (status != MUSTER_OK) {
        LOCK_SCOPE(&shared->committing.mutex);
        record_status(shared, status, &error);
    }
}

/* Takes one chunk all the way. It takes every ticket lock even if it failed, since later chunks
 * wait for that. */
static bool scan_one(scan *shared, scanner *self)
{
    scan_chunk *chunk = &self->chunk;
    muster_error error;
    self->start_ns = clock_ns();
    const uint64_t ticket = shared->tickets++;
    if (shared->reads_ahead) {
        read_ahead_guess(&shared->ahead, ticket, &chunk->read);
    }
    ticket_lock_acquire(&shared->reading, ticket);
    muster_status status = read_chunk(shared, self, &error);
    const bool has_rows = status == MUSTER_OK && !reader_chunk_is_empty(&chunk->read);
    const bool is_cut_short = has_rows && (chunk->read.is_overlong || chunk->read.is_too_costly);
    const bool leaves_row = status == MUSTER_OK && !has_rows && chunk->read.is_too_costly;
    const bool asks_again = status == MUSTER_OK && chunk->read.awaits_decoding;
    if (is_cut_short || (!has_rows && !leaves_row && !asks_again)) {
        shared->is_over = true;
    }
    if (shared->reads_ahead && !shared->is_over) {
        read_ahead_update(&shared->ahead, &shared->reader, ticket + 1);
    }
    ticket_lock_release(&shared->reading, ticket);

    if (has_rows && !is_cut_short) {
        status = count_rows(shared, self, &error);
    }
    ticket_lock_acquire(&shared->numbering, ticket);
    chunk->first_row = shared->next_row;
    chunk->first_line = chunk->read.is_first ? chunk->file.lines + 1 : shared->next_line;
    shared->next_row += self->row_count;
    shared->next_line = chunk->first_line + chunk->table.newlines;
    ticket_lock_release(&shared->numbering, ticket);

    if (has_rows && status == MUSTER_OK) {
        status = prepare_rows(shared, self, &error);
    }
    if (has_rows && status == MUSTER_OK) {
        status =
            after_sink(chunk, shared->sink->work(shared->sink->context, chunk, &error), &error);
    }
    ticket_lock_acquire(&shared->committing, ticket);
    if (has_rows && shared->status == MUSTER_OK) {
        if (chunk->read.is_first) {
            warn_of_quotes(shared);
        }
        shared->quoted_file = chunk->file.name;
        quotes_add(&shared->quote_signs, &self->quote_signs);
    }
    if (has_rows && status == MUSTER_OK && shared->status == MUSTER_OK) {
        status = commit_chunk(shared, self, &error);
    }
    record_status(shared, status, &error);
    const bool is_committed = has_rows && shared->status == MUSTER_OK;
    ticket_lock_release(&shared->committing, ticket);
    if (is_committed && shared->sink->finish != NULL) {
        finish_chunk(shared, chunk);
    }
    return has_rows || asks_again;
}

static muster_status scan_task(void *context, size_t task, size_t thread, muster_error *error)
{
    scan *shared = context;
    const input_settings *settings = shared->settings;
    scanner self = {
        .chunk = {.thread = thread, .settings = settings, .wanted = shared->reader.wanted},
        .budget = {.bytes = task == 0 ? shared->reader.largest_budget : shared->other_budget,
                   .is_largest = task == 0},
    };
    while (scan_one(shared, &self)) {
        /* It holds no ticket here, so no other thread waits for it meanwhile. */
        if (shared->reader.shares_decoding && self.lake.session != NULL) {
            self.lake.module->decode_ahead(self.lake.session);
        }
    }
    chunk_free(&self.chunk);
    free(self.line_ends.at);
    free(self.kept.at);
    return MUSTER_OK;
}

/* Divides the memory for reading, and gives the number of threads that it allows. A thread that
 * meets a row too long for its budget leaves that row, and the rest of the input, to the others. */
static size_t divide_memory(scan *shared, uint64_t held_bytes, size_t threads)
{
    const uint64_t all = shared->settings->memory_bytes;
    const uint64_t bytes = all - MIN(all, held_bytes);
    const uint64_t spare = bytes - MIN(bytes, ONE_THREAD_BYTES);
    const size_t others = MIN(threads - 1, spare / 2 / LEAST_BUDGET_BYTES);
    shared->other_budget = others > 0 ? MAX(LEAST_BUDGET_BYTES, spare / 4 / others) : 0;
    shared->reader.largest_budget = bytes - others * shared->other_budget;
    return 1 + others;
}

muster_status scan_run(const input *from, const wanted_columns *wanted, const scan_sink *sink,
                       scan_totals *totals, muster_error *error)
{
    return scan_run_with(from, wanted, sink, (scan_needs){.costs = {.copies = 2}}, totals, error);
}

muster_status scan_run_with(const input *from, const wanted_columns *wanted, const scan_sink *sink,
                            scan_needs needs, scan_totals *totals, muster_error *error)
{
    *totals = (scan_totals){0};
    registry *metrics = from->settings.events->metrics;
    scan shared = {
        .settings = &from->settings,
        .notes = from->notes,
        .sink = sink,
        .highest_draw = needs.highest_draw,
        .ahead = READ_AHEAD_START,
        .reading = {.mutex = PTHREAD_MUTEX_INITIALIZER, .moved = PTHREAD_COND_INITIALIZER},
        .reader = reader_create(from, wanted, needs.costs),
        .numbering = {.mutex = PTHREAD_MUTEX_INITIALIZER, .moved = PTHREAD_COND_INITIALIZER},
        .committing = {.mutex = PTHREAD_MUTEX_INITIALIZER, .moved = PTHREAD_COND_INITIALIZER},
        .next_row = from->begin.row,
        .next_line = from->begin.line,
        .totals = totals,
        .marks = from->marks != NULL && from->marks->count == 0 ? from->marks : NULL,
        .error = error,
        .index = registry_metric(metrics, METRIC_GAUGE, "input_index", TAGS("stage", sink->stage)),
        .latency =
            registry_metric(metrics, METRIC_TIMER, "input_seconds", TAGS("stage", sink->stage)),
    };
    pool *threads = from->settings.threads;
    const size_t tasks = divide_memory(&shared, needs.held_bytes, pool_threads(threads));
    shared.reads_ahead = shared.reader.shares_decoding = tasks > 1;
    const muster_status status = pool_run(threads, tasks, scan_task, &shared, error);
    read_ahead_close(&shared.ahead);
    warn_of_quotes(&shared);
    reader_close(&shared.reader);
    return status != MUSTER_OK ? status : shared.status;
}

void scan_report_bad_rows(const scan_totals *totals, job_events *events)
{
    if (totals->bad_rows > 0) {
        job_events_warn(events, "skipped %s bad row%s, such as %s",
                        text_count(totals->bad_rows).text, totals->bad_rows == 1 ? "" : "s",
                        totals->first_bad.text);
    }
}
