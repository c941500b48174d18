/* One pass over the input on all threads. Chunks are split and worked on in parallel, then handed
 * over in file order, so that neither a result nor the choice of first error depends on timing. */
#ifndef MUSTER_DATA_SCAN_H
#define MUSTER_DATA_SCAN_H

#include "base/pages.h"
#include "data/cell.h"
#include "data/reader.h"

#define SCAN_NO_COLUMN SIZE_MAX

typedef struct {
    uint32_t first_cell;
    bool is_bad; /* Only with skip_bad_rows. Its cells must not be read. */
} scan_row;

typedef struct {
    /* For the sink to read. */
    size_t thread;
    ARRAY(scan_row) rows;        /* Blank rows and repeats of the header are left out. */
    uint64_t first_row;          /* Rows in all earlier chunks. */
    uint64_t first_line;         /* Of its file. */
    const uint64_t *row_numbers; /* NULL, unless scan_sample() has left rows out. */
    header_facts file;
    u32_array positions; /* The column of each wanted name, or HEADER_ABSENT. */
    csv_table table;

    /* `commit` may set this to memory that later commits will fill. Clearing new pages costs more
     * than filling them, so the thread does that next, when no other waits for it. */
    pages to_touch;

    /* The scan's own. */
    const header_wishes *wanted;
    bool skips_bad_rows;
    reader_chunk read;
    byte_array unquoted;
    uint64_t bad_rows;
    muster_error first_bad;
} scan_chunk;

typedef struct {
    const char *stage; /* For progress, with the rows expected or 0. */
    uint64_t total;
    void *context;
    /* Called on many threads at once. */
    muster_status (*work)(void *context, scan_chunk *chunk, muster_error *error);
    /* Called after `work` on the same thread, for one chunk at a time in file order. */
    muster_status (*commit)(void *context, scan_chunk *chunk, muster_error *error);
} scan_sink;

typedef struct {
    uint64_t rows; /* Bad ones too. */
    uint64_t bad_rows;
    muster_error first_bad;
} scan_totals;

MUST_USE muster_status scan_run(const input *from, const header_wishes *wanted,
                                const scan_sink *sink, scan_totals *totals, muster_error *error);

/* The same, but may leave out rows whose skim_draw() is above *highest_draw, unchecked. The sink
 * may lower that as it goes. Totals count every row, but only some of the bad ones. */
MUST_USE muster_status scan_sample(const input *from, const header_wishes *wanted,
                                   const scan_sink *sink, const _Atomic uint64_t *highest_draw,
                                   scan_totals *totals, muster_error *error);

/* Warns of the rows that were skipped, if any. */
void scan_report_bad_rows(const scan_totals *totals, watcher *watch);

/* Wanted column number `column` of a row, as it stands in the file. */
static inline span scan_raw(const scan_chunk *chunk, size_t row, size_t column)
{
    return csv_raw(&chunk->table, chunk->rows.at[row].first_cell + chunk->positions.at[column], 1);
}

/* The same without its quotes, and then without spaces around it. Valid until the next call. */
span scan_content(scan_chunk *chunk, size_t row, size_t column);
span scan_text(scan_chunk *chunk, size_t row, size_t column);

/* Fails with the file, line and wanted column in front of the cause. */
PRINTF_LIKE(5)
MUST_USE muster_status scan_fail(const scan_chunk *chunk, size_t row, size_t column,
                                 muster_error *error, const char *format, ...);

/* For a number that could be read two ways. It is the file's fault, so the row cannot be skipped.
 */
MUST_USE muster_status scan_fail_ambiguous(scan_chunk *chunk, size_t row, size_t column,
                                           muster_error *error);

/* Takes a failure of scan_fail(). With skip_bad_rows, marks and counts the row and succeeds. */
MUST_USE muster_status scan_skip(scan_chunk *chunk, size_t row, muster_status status,
                                 muster_error *error);

#endif
