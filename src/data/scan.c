#include "data/scan.h"

#include "data/skim.h"

#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>

#define CHUNKS_NEVER_SKIMMED                                                                       \
    64 /* So that a mistake near the start is named before the columns are. */
#define TRIES_BEFORE_SLEEP 300 /* Most waits here are shorter than a wake-up. */

/* A gate that chunks pass one at a time, in the order in which they were read. */
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t moved;
    _Atomic uint64_t next;
} turnstile;

typedef struct {
    const scan_sink *sink;
    const _Atomic uint64_t *highest_draw; /* NULL if every row is wanted. */
    atomic_bool is_over;                  /* The input ended or something failed: read no more. */

    pthread_mutex_t reading;
    reader reader;
    uint64_t chunks_read;

    turnstile numbering;
    uint64_t next_row;
    uint64_t next_line;

    turnstile committing;
    scan_totals *totals;
    muster_status status;
    muster_error *error;
} scan;

/* A row that cannot be read, found before its line number is known. */
typedef struct {
    size_t row;
    size_t cells;
    size_t cell;
    const csv_flaw *flaw;
} misfit;

typedef struct {
    scan_chunk chunk;
    ARRAY(misfit) misfits;
    size_t header_lines;
    size_t row_count;
    bool is_skimmed;
    skim skim;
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

static void turnstile_enter(turnstile *gate, uint64_t ticket)
{
    for (int tries = 0; tries < TRIES_BEFORE_SLEEP && gate->next != ticket; tries++) {
        sched_yield();
    }
    lock_soon(&gate->lock);
    while (gate->next != ticket) {
        pthread_cond_wait(&gate->moved, &gate->lock);
    }
}

static void turnstile_leave(turnstile *gate)
{
    gate->next++;
    pthread_cond_broadcast(&gate->moved);
    pthread_mutex_unlock(&gate->lock);
}

span scan_content(scan_chunk *chunk, size_t row, size_t column)
{
    return csv_unquote(scan_raw(chunk, row, column), chunk->unquoted.at);
}

span scan_text(scan_chunk *chunk, size_t row, size_t column)
{
    const span raw = scan_raw(chunk, row, column);
    return cell_trim(chunk->table.has_quote ? csv_unquote(raw, chunk->unquoted.at) : raw);
}

static uint64_t line_of(const scan_chunk *chunk, size_t cell)
{
    const span before = {chunk->table.text, (uint32_t)(chunk->table.bounds.at[cell] + 1)};
    return chunk->first_line + header_count_lines(&chunk->file, before);
}

muster_status scan_fail(const scan_chunk *chunk, size_t row, size_t column, muster_error *error,
                        const char *format, ...)
{
    if (chunk->bad_rows > 0) { /* Only the first is shown, and finding a line takes time. */
        return FAIL(error, MUSTER_INVALID, "%s has a bad row", chunk->file.name);
    }
    char cause[sizeof error->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    const size_t cell = chunk->rows.at[row].first_cell;
    if (column == SCAN_NO_COLUMN) {
        return FAIL(error, MUSTER_INVALID, "%s, line %" PRIu64 "%s", chunk->file.name,
                    line_of(chunk, cell), cause);
    }
    const uint32_t position = chunk->positions.at[column];
    return FAIL(error, MUSTER_INVALID, "%s, line %" PRIu64 ", column %" PRIu32 " (%s): %s",
                chunk->file.name, line_of(chunk, cell + position), position + 1,
                text_excerpt(span_of(chunk->wanted->names.items[column])).text, cause);
}

muster_status scan_fail_ambiguous(scan_chunk *chunk, size_t row, size_t column, muster_error *error)
{
    chunk->bad_rows = 0; /* The file is at fault, not the row, so say it in full. */
    return scan_fail(chunk, row, column, error,
                     "\"%s\" is ambiguous, since its mark may be decimal or may group thousands; "
                     "name the file's decimal mark with --decimal point or --decimal comma",
                     text_excerpt(scan_text(chunk, row, column)).text);
}

muster_status scan_skip(scan_chunk *chunk, size_t row, muster_status status, muster_error *error)
{
    if (!chunk->skips_bad_rows) {
        return FAIL(error, status, "%s (--skip-bad-rows leaves such rows out)", error->text);
    }
    chunk->rows.at[row].is_bad = true;
    if (chunk->bad_rows++ == 0) {
        chunk->first_bad = *error;
    }
    return MUSTER_OK;
}

static bool cells_are_blank(scan_chunk *chunk, size_t cell, size_t end)
{
    for (; cell < end; cell++) {
        const span raw = csv_raw(&chunk->table, cell, 1);
        if (raw.size > 0 &&
            (raw.data[0] > '"' || cell_trim(csv_unquote(raw, chunk->unquoted.at)).size > 0)) {
            return false;
        }
    }
    return true;
}

/* In a table of one column, "" is how writers tell a missing value from a blank line. */
static bool is_lone_empty_cell(const scan_chunk *chunk, size_t cell)
{
    const span raw = csv_raw(&chunk->table, cell, 1);
    return chunk->file.cells == 1 && memchr(raw.data, '"', raw.size) != NULL;
}

/* The first cell that is past the limit, or `end`. */
static size_t oversized_cell(const csv_table *table, size_t cell, size_t end)
{
    if (csv_raw(table, cell, end - cell).size <= CSV_MAX_CELL) {
        return end;
    }
    while (cell < end && csv_raw(table, cell, 1).size <= CSV_MAX_CELL) {
        cell++;
    }
    return cell;
}

static muster_status list_rows(scanner *self, const kernel *loops, muster_error *error)
{
    scan_chunk *chunk = &self->chunk;
    const csv_table *table = &chunk->table;
    const span text = {chunk->read.text.at, chunk->read.text.count};
    TRY(csv_split(&chunk->table, text, chunk->file.dialect, loops, error));
    TRY(ARRAY_RESERVE(&chunk->unquoted, text.size, error));
    TRY(ARRAY_RESERVE(&chunk->rows, table->ends.count, error));
    size_t next_flaw = 0;
    for (size_t row = 0; row < table->ends.count; row++) {
        const size_t first = csv_first_cell(table, row);
        const size_t cells = csv_cell_count(table, row);
        const size_t end = first + cells;
        misfit fault = {chunk->rows.count, cells, oversized_cell(table, first, end) - first, NULL};
        for (; next_flaw < table->flaws.count && table->flaws.at[next_flaw].row == row;
             next_flaw++) {
            if (fault.flaw == NULL || table->flaws.at[next_flaw].spans_lines) {
                fault.flaw = &table->flaws.at[next_flaw];
            }
        }
        if ((cells_are_blank(chunk, first, end) && !is_lone_empty_cell(chunk, first)) ||
            header_is_repeated(&chunk->file, csv_raw(table, first, cells))) {
            continue;
        }
        chunk->rows.at[chunk->rows.count++] = (scan_row){.first_cell = (uint32_t)first};
        if (fault.flaw != NULL || fault.cell < cells || cells < chunk->file.named_cells ||
            (cells > chunk->file.cells &&
             !(chunk->file.is_padded && cells_are_blank(chunk, first + chunk->file.cells, end)))) {
            TRY(ARRAY_APPEND(&self->misfits, &fault, 1, error));
        }
    }
    return MUSTER_OK;
}

static muster_status refuse_misfit(scan_chunk *chunk, const misfit *fault, muster_error *error)
{
    const size_t row = fault->row;
    const csv_flaw *flaw = fault->flaw;
    muster_status status;
    if (flaw != NULL) {
        /* How many rows a runaway quote took is unknown, so they cannot be skipped and counted. */
        chunk->bad_rows = flaw->spans_lines ? 0 : chunk->bad_rows;
        status = scan_fail(chunk, row, SCAN_NO_COLUMN, error, ", column %" PRIu32 ": %s",
                           flaw->cell - chunk->rows.at[row].first_cell + 1,
                           flaw->is_unclosed
                               ? "the quote that opens this cell is never closed"
                               : "text follows the quote that closes this cell; a quote inside "
                                 "quotes is written twice");
        if (flaw->spans_lines) {
            return status;
        }
    } else if (fault->cell < fault->cells) {
        status = scan_fail(chunk, row, SCAN_NO_COLUMN, error,
                           ", column %zu: the cell is longer than the limit of %s", fault->cell + 1,
                           text_size(CSV_MAX_CELL).text);
    } else {
        const bool is_short = fault->cells < chunk->file.named_cells;
        status = scan_fail(
            chunk, row, SCAN_NO_COLUMN, error, ", column %zu: expected %zu cells, found %zu%s",
            is_short ? fault->cells + 1 : chunk->file.cells + 1, chunk->file.named_cells,
            fault->cells, is_short ? "" : "; a cell that holds the separator needs quotes");
    }
    return scan_skip(chunk, row, status, error);
}

static muster_status check_rows(scanner *self, muster_error *error)
{
    scan_chunk *chunk = &self->chunk;
    const span text = {chunk->read.text.at, chunk->read.text.count};
    if (chunk->read.is_overlong) {
        return FAIL(error, MUSTER_INVALID,
                    "%s, line %" PRIu64 ": the row is longer than the limit of %s%s",
                    chunk->file.name, chunk->first_line, text_size(CSV_MAX_ROW).text,
                    memchr(text.data, '"', text.size) != NULL ? "; is a quote not closed?" : "");
    }
    if (chunk->table.has_unusual) {
        TRY(header_check_text(&chunk->file, text, chunk->first_line, error));
    }
    for (size_t i = 0; i < self->misfits.count; i++) {
        TRY(refuse_misfit(chunk, &self->misfits.at[i], error));
    }
    return MUSTER_OK;
}

static muster_status read_chunk(scan *shared, scanner *self, muster_error *error)
{
    scan_chunk *chunk = &self->chunk;
    const header *top = &shared->reader.header;
    chunk->rows.count = chunk->positions.count = self->misfits.count = 0;
    chunk->bad_rows = chunk->table.newlines = chunk->read.text.count = 0;
    chunk->row_numbers = NULL;
    chunk->skips_bad_rows = shared->reader.input->settings.skip_bad_rows;
    self->row_count = 0;
    self->is_skimmed = false;
    if (shared->is_over) {
        return MUSTER_OK;
    }
    TRY(watcher_check(shared->reader.input->settings.watcher, error));
    TRY(reader_next(&shared->reader, &chunk->read, error));
    chunk->file = top->facts;
    self->header_lines = top->lines;
    return ARRAY_APPEND(&chunk->positions, top->positions.at, top->positions.count, error);
}

static muster_status commit_chunk(scan *shared, scanner *self, muster_error *error)
{
    scan_chunk *chunk = &self->chunk;
    scan_totals *totals = shared->totals;
    TRY(shared->sink->commit(shared->sink->context, chunk, error));
    if (totals->bad_rows == 0 && chunk->bad_rows > 0) {
        totals->first_bad = chunk->first_bad;
    }
    totals->rows += self->row_count;
    totals->bad_rows += chunk->bad_rows;
    watcher_progress(shared->reader.input->settings.watcher, shared->sink->stage, totals->rows,
                     shared->sink->total);
    return MUSTER_OK;
}

/* A skimmed chunk has lost its line numbers. Its bad rows are left to the pass that reads them all.
 */
static muster_status thin_out(scan *shared, scanner *self, muster_error *error)
{
    scan_chunk *chunk = &self->chunk;
    TRY(skim_keep(&self->skim, &chunk->read.text, chunk->first_row, *shared->highest_draw, error));
    TRY(list_rows(self, shared->reader.input->settings.kernel, error));
    assert(chunk->rows.count == self->skim.kept.count);
    chunk->row_numbers = self->skim.kept.at;
    chunk->skips_bad_rows = true;
    for (size_t i = 0; i < self->misfits.count; i++) {
        chunk->rows.at[self->misfits.at[i].row].is_bad = true;
    }
    return MUSTER_OK;
}

static muster_status count_rows(scan *shared, scanner *self, uint64_t ticket, muster_error *error)
{
    scan_chunk *chunk = &self->chunk;
    if (shared->highest_draw != NULL && ticket >= CHUNKS_NEVER_SKIMMED) {
        const span text = {chunk->read.text.at, chunk->read.text.count};
        TRY(skim_count(&self->skim, text, &chunk->file, &self->is_skimmed, error));
    }
    if (self->is_skimmed) {
        self->row_count = chunk->table.newlines = self->skim.line_ends.count;
        return MUSTER_OK;
    }
    TRY(list_rows(self, shared->reader.input->settings.kernel, error));
    self->row_count = chunk->rows.count;
    return MUSTER_OK;
}

/* Takes one chunk all the way. It passes both gates even if it failed, since others wait behind. */
static bool scan_one(scan *shared, scanner *self)
{
    scan_chunk *chunk = &self->chunk;
    muster_error error;
    lock_soon(&shared->reading);
    muster_status status = read_chunk(shared, self, &error);
    const bool has_text = status == MUSTER_OK && chunk->read.text.count > 0;
    if (!has_text || chunk->read.is_overlong) {
        shared->is_over = true;
    }
    const uint64_t ticket = shared->chunks_read++;
    pthread_mutex_unlock(&shared->reading);

    if (has_text && !chunk->read.is_overlong) {
        status = count_rows(shared, self, ticket, &error);
    }
    turnstile_enter(&shared->numbering, ticket);
    chunk->first_row = shared->next_row;
    chunk->first_line = chunk->read.is_first ? self->header_lines + 1 : shared->next_line;
    shared->next_row += self->row_count;
    shared->next_line = chunk->first_line + chunk->table.newlines;
    turnstile_leave(&shared->numbering);

    if (has_text && status == MUSTER_OK) {
        status = self->is_skimmed ? thin_out(shared, self, &error) : check_rows(self, &error);
    }
    if (has_text && status == MUSTER_OK) {
        status = shared->sink->work(shared->sink->context, chunk, &error);
    }
    turnstile_enter(&shared->committing, ticket);
    if (has_text && status == MUSTER_OK && shared->status == MUSTER_OK) {
        status = commit_chunk(shared, self, &error);
    }
    if (status != MUSTER_OK && shared->status == MUSTER_OK) {
        shared->status = status;
        *shared->error = error;
        shared->is_over = true;
    }
    turnstile_leave(&shared->committing);
    pages_touch(chunk->to_touch);
    chunk->to_touch = (pages){0};
    return has_text;
}

static muster_status scan_task(void *context, size_t task, size_t thread, muster_error *error)
{
    scan *shared = context;
    scanner self = {.chunk = {.thread = thread, .wanted = shared->reader.wanted}};
    while (scan_one(shared, &self)) {
    }
    csv_free(&self.chunk.table);
    free(self.chunk.rows.at);
    free(self.chunk.positions.at);
    free(self.chunk.read.text.at);
    free(self.chunk.unquoted.at);
    free(self.misfits.at);
    skim_free(&self.skim);
    return MUSTER_OK;
}

muster_status scan_run(const input *from, const header_wishes *wanted, const scan_sink *sink,
                       scan_totals *totals, muster_error *error)
{
    return scan_sample(from, wanted, sink, NULL, totals, error);
}

muster_status scan_sample(const input *from, const header_wishes *wanted, const scan_sink *sink,
                          const _Atomic uint64_t *highest_draw, scan_totals *totals,
                          muster_error *error)
{
    *totals = (scan_totals){0};
    scan shared = {
        .sink = sink,
        .highest_draw = highest_draw,
        .reading = PTHREAD_MUTEX_INITIALIZER,
        .reader = {.input = from, .wanted = wanted},
        .numbering = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0},
        .committing = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0},
        .totals = totals,
        .error = error,
    };
    pool *threads = from->settings.threads;
    const muster_status status =
        pool_run(threads, pool_threads(threads), scan_task, &shared, error);
    reader_close(&shared.reader);
    return status != MUSTER_OK ? status : shared.status;
}

void scan_report_bad_rows(const scan_totals *totals, watcher *watch)
{
    if (totals->bad_rows > 0) {
        watcher_warn(watch, "skipped %s bad row%s, such as %s", text_count(totals->bad_rows).text,
                     totals->bad_rows == 1 ? "" : "s", totals->first_bad.text);
    }
}
