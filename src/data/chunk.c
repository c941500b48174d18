#include "data/chunk.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

span scan_content(scan_chunk *chunk, size_t row, size_t column)
{
    return csv_unquote(scan_raw(chunk, row, column), chunk->unquoted.at);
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
    const char *unit = header_unit(&chunk->file);
    if (column == SCAN_NO_COLUMN) {
        return FAIL(error, MUSTER_INVALID, "%s, %s %" PRIu64 "%s", chunk->file.name, unit,
                    line_of(chunk, cell), cause);
    }
    const uint32_t position = chunk->positions.at[column];
    return FAIL(error, MUSTER_INVALID, "%s, %s %" PRIu64 ", column %" PRIu32 " (%s): %s",
                chunk->file.name, unit, line_of(chunk, cell + position), position + 1,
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
        return FAIL(error, status, "%s (%s)", error->text,
                    chunk->is_joined ? "mend the row in the file that was joined, and join again"
                                     : "--skip-bad-rows leaves such rows out");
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

muster_status chunk_list_rows(scan_chunk *chunk, const kernel *loops, muster_error *error)
{
    const csv_table *table = &chunk->table;
    const span text = {chunk->read.text.at, chunk->read.text.count};
    TRY(csv_split(&chunk->table, text, chunk->file.dialect, loops, error));
    TRY(ARRAY_RESERVE(&chunk->unquoted, text.size + CSV_SLACK, error));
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
        if ((cells_are_blank(chunk, first, end) && !is_lone_empty_cell(chunk, first) &&
             !chunk->file.keeps_blank_rows) ||
            header_is_repeated(&chunk->file, csv_raw(table, first, cells))) {
            continue;
        }
        chunk->rows.at[chunk->rows.count++] = (scan_row){.first_cell = (uint32_t)first};
        if (fault.flaw != NULL || fault.cell < cells || cells < chunk->file.named_cells ||
            (cells > chunk->file.cells &&
             !(chunk->file.is_padded && cells_are_blank(chunk, first + chunk->file.cells, end)))) {
            TRY(ARRAY_APPEND(&chunk->misfits, &fault, 1, error));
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

muster_status chunk_check_rows(scan_chunk *chunk, muster_error *error)
{
    const span text = {chunk->read.text.at, chunk->read.text.count};
    if (chunk->read.is_overlong) {
        return FAIL(error, MUSTER_INVALID,
                    "%s, %s %" PRIu64 ": the row is longer than the limit of %s%s",
                    chunk->file.name, header_unit(&chunk->file), chunk->first_line,
                    text_size(CSV_MAX_ROW).text,
                    memchr(text.data, '"', text.size) != NULL ? "; is a quote not closed?" : "");
    }
    if (chunk->table.has_unusual) {
        TRY(header_check_text(&chunk->file, text, chunk->first_line, error));
    }
    for (size_t i = 0; i < chunk->misfits.count; i++) {
        TRY(refuse_misfit(chunk, &chunk->misfits.at[i], error));
    }
    return MUSTER_OK;
}

void chunk_free(scan_chunk *chunk)
{
    csv_free(&chunk->table);
    free(chunk->rows.at);
    free(chunk->misfits.at);
    free(chunk->positions.at);
    free(chunk->read.text.at);
    free(chunk->unquoted.at);
}
