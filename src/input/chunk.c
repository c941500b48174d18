#include "input/chunk.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static muster_status spell_cell(scan_chunk *chunk, size_t row, size_t column, span *out,
                                muster_error *error)
{
    batch_run *rows = &chunk->read.rows;
    if (rows->columns.at[column].array != NULL) {
        return batch_run_spell(rows, chunk->rows.at[row].first_cell, column, chunk->settings->rules,
                               out, error);
    }
    const size_t folder = chunk->positions.at[column] - header_folder_position(&chunk->file, 0);
    const span value = span_of(chunk->file.folders->values.items[folder]);
    TRY(ARRAY_RESERVE(&rows->cell, value.size + CSV_SLACK, error));
    *out = (span){memcpy(rows->cell.at, value.data, value.size), value.size};
    return MUSTER_OK;
}

span scan_content(scan_chunk *chunk, size_t row, size_t column)
{
    static const char nothing[CSV_SLACK];
    if (!scan_is_columnar(chunk)) {
        return csv_unquote(scan_raw(chunk, row, column), chunk->unquoted.at);
    }
    span text;
    muster_error cause;
    const muster_status status = spell_cell(chunk, row, column, &text, &cause);
    if (status != MUSTER_OK && chunk->spelling_status == MUSTER_OK) {
        chunk->bad_rows = 0; /* The scan ends here, so say it in full. */
        chunk->spelling_status =
            scan_fail(chunk, row, column, &chunk->spelling_error, "%s", cause.text);
    }
    return status == MUSTER_OK ? text : (span){nothing, 0};
}

/* The line on which a cell begins, which is `position` cells into the row that has `first_cell`. */
static uint64_t line_of(const scan_chunk *chunk, size_t first_cell, size_t position)
{
    if (scan_is_columnar(chunk)) {
        return chunk->first_line + first_cell;
    }
    const size_t cell = first_cell + position;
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
                    line_of(chunk, cell, 0), cause);
    }
    const uint32_t position = chunk->positions.at[column];
    if (position >= header_folder_position(&chunk->file, 0)) {
        return FAIL(error, MUSTER_INVALID, "%s, %s %" PRIu64 ", column \"%s\" from its folder: %s",
                    chunk->file.name, unit, line_of(chunk, cell, 0),
                    text_excerpt(span_of(chunk->wanted->names.items[column])).text, cause);
    }
    /* Cells between ~|~ are as many as between bars, so only their text shows the mistake. */
    const bool may_hold_separator =
        !chunk->file.is_table &&
        strchr(chunk->file.other_separator.text, chunk->file.dialect.separator) != NULL;
    const row_advice advice =
        may_hold_separator ? header_advise_separator(&chunk->file, false) : (row_advice){{0}};
    return FAIL(error, MUSTER_INVALID, "%s, %s %" PRIu64 ", column %" PRIu32 " (%s): %s%s",
                chunk->file.name, unit, line_of(chunk, cell, position), position + 1,
                text_excerpt(span_of(chunk->wanted->names.items[column])).text, cause, advice.text);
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
                    chunk->settings->is_joined
                        ? "mend the row in the file that was joined, and join again"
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

/* Lists a batch's row as malformed if it has a cell past the limit. */
static muster_status check_cell_sizes(scan_chunk *chunk, size_t row, muster_error *error)
{
    batch_run *rows = &chunk->read.rows;
    for (size_t column = 0; column < rows->columns.count; column++) {
        size_t size;
        TRY(batch_run_size(rows, rows->kept.at[row], column, chunk->settings->rules, &size, error));
        if (size > CSV_MAX_CELL) {
            const malformed_row fault = {
                .row = row, .cells = chunk->file.cells, .cell = chunk->positions.at[column]};
            return ARRAY_APPEND(&chunk->malformed, &fault, 1, error);
        }
    }
    return MUSTER_OK;
}

static muster_status list_columnar_rows(scan_chunk *chunk, muster_error *error)
{
    const batch_run *rows = &chunk->read.rows;
    TRY(ARRAY_RESERVE(&chunk->rows, rows->kept.count, error));
    for (size_t i = 0; i < rows->kept.count; i++) {
        chunk->rows.at[i] = (scan_row){.first_cell = rows->kept.at[i]};
    }
    /* Where no row may be skipped, such a cell is refused as it is spelled, which costs less. */
    for (size_t i = 0; chunk->settings->skip_bad_rows && i < rows->kept.count; i++) {
        TRY(check_cell_sizes(chunk, i, error));
    }
    chunk->rows.count = rows->kept.count;
    chunk->table.newlines = rows->count;
    chunk->table.has_unusual = false;
    return MUSTER_OK;
}

muster_status chunk_list_rows(scan_chunk *chunk, const cpu_kernel *kernel, muster_error *error)
{
    if (scan_is_columnar(chunk)) {
        return list_columnar_rows(chunk, error);
    }
    const csv_table *table = &chunk->table;
    const span text = {chunk->read.text.at, chunk->read.text.count};
    TRY(csv_split(&chunk->table, text, chunk->file.dialect, kernel, error));
    TRY(ARRAY_RESERVE(&chunk->unquoted, text.size + CSV_SLACK, error));
    TRY(ARRAY_RESERVE(&chunk->rows, table->ends.count, error));
    size_t next_flaw = 0;
    for (size_t row = 0; row < table->ends.count; row++) {
        const size_t first = csv_first_cell(table, row);
        const size_t cells = csv_cell_count(table, row);
        const size_t end = first + cells;
        malformed_row fault = {.row = chunk->rows.count,
                               .cells = cells,
                               .cell = oversized_cell(table, first, end) - first};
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
            TRY(ARRAY_APPEND(&chunk->malformed, &fault, 1, error));
        }
    }
    return MUSTER_OK;
}

static span row_text(const scan_chunk *chunk, const malformed_row *fault)
{
    return csv_raw(&chunk->table, chunk->rows.at[fault->row].first_cell, fault->cells);
}

static muster_status fail_flaw(const scan_chunk *chunk, const malformed_row *fault,
                               muster_error *error)
{
    const csv_flaw *flaw = fault->flaw;
    const bool has_escape = quotes_has_escape(row_text(chunk, fault), &chunk->file);
    return scan_fail(chunk, fault->row, SCAN_NO_COLUMN, error, ", column %" PRIu32 ": %s; %s",
                     flaw->cell - chunk->rows.at[fault->row].first_cell + 1,
                     flaw->is_unclosed ? "the quote that opens this cell is never closed"
                                       : "text follows the quote that closes this cell; a quote "
                                         "inside quotes is written twice",
                     has_escape ? QUOTES_BACKSLASH_ADVICE : QUOTES_NONE_ADVICE);
}

/* The likeliest reason why a row has the wrong number of cells, from "; " on, or "". */
static row_advice explain_width(const scan_chunk *chunk, const malformed_row *fault)
{
    const file_format *format = &chunk->file;
    const span row = row_text(chunk, fault);
    const bool is_short = fault->cells < format->named_cells;
    const bool is_continuation = row.data >= chunk->table.text + 2 && row.data[-2] == '\\' &&
                                 format->written.quoting != QUOTING_BACKSLASH;
    const char *cause = NULL;
    if (quotes_has_escape(row, format)) {
        cause = QUOTES_BACKSLASH_ADVICE;
    } else if (quotes_escapes_cell_end(row, format) || is_continuation) {
        cause = "if a backslash escapes separators and line ends in this file, give --quoting "
                "backslash";
    } else if (is_short && quotes_hide_separators(row, format)) {
        cause = "a pair of quotes hides a separator, so " QUOTES_NONE_ADVICE;
    } else if (format->is_padded && fault->cells == format->cells + 1 && format->row_size > 0) {
        cause = "most rows have one cell more than the header; " HEADER_ROW_NAMES_ADVICE;
    } else if (!is_short && format->other_separator.text[0] == '\0') {
        cause = format->written.quoting == QUOTING_NONE
                    ? "with --quoting none, no cell can hold the separator"
                    : "a cell that holds the separator needs quotes";
    }
    if (cause == NULL) {
        return header_advise_separator(format, fault->cells == 1 && !format->has_fitting_row);
    }
    row_advice out = {{0}};
    text_append(out.text, sizeof out.text, "; %s", cause);
    return out;
}

/* How many rows a runaway quote took is unknown, so they cannot be skipped and counted. */
static muster_status refuse_runaway_quote(scan_chunk *chunk, const malformed_row *fault,
                                          muster_error *error)
{
    if (fault->flaw != NULL && fault->flaw->spans_lines) {
        chunk->bad_rows = 0;
        return fail_flaw(chunk, fault, error);
    }
    /* The first rules skipped such a row, and a warning now tells of its quote. */
    if (chunk->file.is_quoting_given || !chunk->table.has_quote ||
        (chunk->skips_bad_rows && chunk->settings->rules == RULES_1)) {
        return MUSTER_OK;
    }
    const stray_quote stray = quotes_find_stray(
        &chunk->table, chunk->rows.at[fault->row].first_cell, fault->cells, 0, &chunk->file);
    if (stray.rows == 0) {
        return MUSTER_OK;
    }
    chunk->bad_rows = 0;
    return scan_fail(chunk, fault->row, SCAN_NO_COLUMN, error,
                     ", column %zu: a quote opens a cell that takes in what looks like %s more "
                     "row%s; %s",
                     stray.column, text_count(stray.rows).text, stray.rows == 1 ? "" : "s",
                     quotes_has_escape(row_text(chunk, fault), &chunk->file)
                         ? QUOTES_BACKSLASH_ADVICE
                         : QUOTES_NONE_ADVICE);
}

static muster_status refuse_malformed(scan_chunk *chunk, const malformed_row *fault,
                                      muster_error *error)
{
    TRY(scan_is_columnar(chunk) ? MUSTER_OK : refuse_runaway_quote(chunk, fault, error));
    muster_status status;
    if (fault->flaw != NULL) {
        status = fail_flaw(chunk, fault, error);
    } else if (fault->cell < fault->cells) {
        status = scan_fail(chunk, fault->row, SCAN_NO_COLUMN, error,
                           ", column %zu: the cell is longer than the limit of %s", fault->cell + 1,
                           text_size(CSV_MAX_CELL).text);
    } else {
        const file_format *format = &chunk->file;
        status =
            scan_fail(chunk, fault->row, SCAN_NO_COLUMN, error,
                      ", column %zu: expected %zu cells, found %zu%s",
                      fault->cells < format->named_cells ? fault->cells + 1 : format->cells + 1,
                      format->named_cells, fault->cells, explain_width(chunk, fault).text);
    }
    return scan_skip(chunk, fault->row, status, error);
}

/* `text` is the start of the row. */
static muster_status refuse_long_row(const scan_chunk *chunk, span text, muster_error *error)
{
    const char *quote_advice = memchr(text.data, '"', text.size) != NULL
                                   ? "; is a quote not closed? (" QUOTES_NONE_ADVICE ")"
                                   : "";
    if (chunk->read.is_too_costly) {
        return FAIL(error, MUSTER_NO_MEMORY,
                    "%s, %s %" PRIu64 ": the row is too long for the memory that is left for "
                    "reading, so raise --max-memory or lower --threads%s",
                    chunk->file.name, header_unit(&chunk->file), chunk->first_line, quote_advice);
    }
    return FAIL(error, MUSTER_INVALID,
                "%s, %s %" PRIu64 ": the row is longer than the limit of %s%s", chunk->file.name,
                header_unit(&chunk->file), chunk->first_line, text_size(CSV_MAX_ROW).text,
                quote_advice);
}

muster_status chunk_check_rows(scan_chunk *chunk, muster_error *error)
{
    const span text = {chunk->read.text.at, chunk->read.text.count};
    if (chunk->read.is_overlong || chunk->read.is_too_costly) {
        return refuse_long_row(chunk, text, error);
    }
    if (chunk->table.has_unusual) {
        TRY(header_check_text(&chunk->file, text, chunk->first_line, error));
    }
    for (size_t i = 0; i < chunk->malformed.count; i++) {
        TRY(refuse_malformed(chunk, &chunk->malformed.at[i], error));
    }
    return MUSTER_OK;
}

/* The folders' cells are written once, after the chunk's text, and every row gets their bounds
 * after its own. Between the two sets of bounds lies one cell that means nothing. */
muster_status chunk_add_folder_cells(scan_chunk *chunk, muster_error *error)
{
    if (!chunk->file.reads_folders) {
        return MUSTER_OK;
    }
    const size_t folders = chunk->file.folders->values.count;
    csv_table *table = &chunk->table;
    byte_array *text = &chunk->read.text;
    const size_t start = text->count;
    TRY(ARRAY_RESERVE(&chunk->folder_bounds, folders, error));
    for (size_t i = 0; i < folders; i++) {
        TRY(csv_write_cell(text, span_of(chunk->file.folders->values.items[i]), error));
        chunk->folder_bounds.at[i] = (uint32_t)text->count;
        TRY(ARRAY_APPEND(text, ",", 1, error));
    }
    TRY(ARRAY_RESERVE(text, text->count + CSV_SLACK, error));
    TRY(ARRAY_RESERVE(&chunk->unquoted, text->count - start + CSV_SLACK, error));
    memset(text->at + text->count, 0, CSV_SLACK);
    for (size_t i = start; i < text->count; i++) {
        table->has_quote |= text->at[i] == '"';
        table->has_unusual |= (signed char)text->at[i] < 0;
    }
    table->text = text->at;
    text->count = start;

    const size_t own = header_folder_position(&chunk->file, 0);
    const size_t stride = own + 1 + folders;
    u32_array bounds = chunk->spare_bounds;
    chunk->spare_bounds = table->bounds;
    table->bounds = bounds;
    size_t good_rows = 0;
    for (size_t row = 0; row < chunk->rows.count; row++) {
        good_rows += !chunk->rows.at[row].is_bad;
    }
    TRY(ARRAY_RESERVE(&table->bounds, good_rows * stride + 2 * chunk->rows.count, error));
    uint32_t *out = table->bounds.at;
    for (size_t row = 0; row < chunk->rows.count; row++) {
        scan_row *next = &chunk->rows.at[row];
        const uint32_t *from = chunk->spare_bounds.at + next->first_cell;
        next->first_cell = (uint32_t)(out - table->bounds.at);
        /* A bad row may be short. It keeps its first cell, by which its line is found. */
        out = mempcpy(out, from, (next->is_bad ? 2 : own) * sizeof *out);
        if (!next->is_bad) {
            *out++ = (uint32_t)text->count - 1;
            out = mempcpy(out, chunk->folder_bounds.at, folders * sizeof *out);
        }
    }
    return MUSTER_OK;
}

void chunk_free(scan_chunk *chunk)
{
    free(chunk->folder_bounds.at);
    free(chunk->spare_bounds.at);
    csv_free(&chunk->table);
    free(chunk->rows.at);
    free(chunk->malformed.at);
    free(chunk->positions.at);
    free(chunk->read.text.at);
    batch_run_free(&chunk->read.rows);
    free(chunk->unquoted.at);
}
