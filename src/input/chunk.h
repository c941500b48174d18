/* The rows and cells of one chunk of a scan, and what to say when one is bad. */
#ifndef MUSTER_INPUT_CHUNK_H
#define MUSTER_INPUT_CHUNK_H

#include "cell/cell.h"
#include "input/quotes.h"
#include "input/reader.h"

#define SCAN_NO_COLUMN SIZE_MAX

typedef struct {
    uint32_t first_cell; /* In the table. In a columnar file, the row's number in `read.rows`. */
    bool is_bad;         /* Only with skip_bad_rows. Its cells must not be read. */
} scan_row;

/* A row that cannot be read, found before its line number is known. */
typedef struct {
    size_t row;
    size_t cells;         /* How many it has. */
    size_t cell;          /* The first that is too long, or `cells`. */
    const csv_flaw *flaw; /* Or NULL. */
} malformed_row;

typedef struct scan_chunk {
    /* For the sink to read. */
    size_t thread;
    const input_settings *settings; /* Those of the input that is being scanned. */
    ARRAY(scan_row) rows;           /* Blank rows and repeats of the header are left out. */
    uint64_t first_row;             /* Rows in all earlier chunks. */
    uint64_t first_line;            /* Of its file. */
    const uint64_t *row_numbers;    /* NULL, unless a scan for a sample has left rows out. */
    file_format file;
    u32_array positions; /* The column of each wanted name, or HEADER_ABSENT. */
    csv_table table;

    /* The scan's own. */
    const wanted_columns *wanted;
    bool skips_bad_rows;
    reader_chunk read;
    ARRAY(malformed_row) malformed;
    byte_array unquoted;
    u32_array folder_bounds; /* Where each of the cells ends that the file's folders give. */
    u32_array spare_bounds;  /* Changes places with the table's when those cells are added. */
    uint64_t bad_rows;
    muster_error first_bad;
    muster_status spelling_status; /* The first failure to give a columnar file's cell as text. */
    muster_error spelling_error;   /* Its message. */
} scan_chunk;

/* Whether its rows are a table's or a columnar file's, so that `table` has no cells. */
static inline bool scan_is_columnar(const scan_chunk *chunk)
{
    return chunk->read.rows.batch != NULL;
}

/* For the scan. Splits the text and lists its rows. */
MUST_USE muster_status chunk_list_rows(scan_chunk *chunk, const cpu_kernel *kernel,
                                       muster_error *error);

/* For the scan, once `first_line` is known. Refuses or marks the rows that cannot be read. */
MUST_USE muster_status chunk_check_rows(scan_chunk *chunk, muster_error *error);

/* For the scan, after chunk_check_rows(). Adds the cells that the file's folders give to every row,
 * if any is wanted. From then on the table's cells can be found only through `rows`. */
MUST_USE muster_status chunk_add_folder_cells(scan_chunk *chunk, muster_error *error);

void chunk_free(scan_chunk *chunk);

/* Whether the chunk's file has wanted column number `column`, which may be SCAN_NO_COLUMN. */
static inline bool scan_has_column(const scan_chunk *chunk, size_t column)
{
    return column != SCAN_NO_COLUMN && chunk->positions.at[column] != HEADER_ABSENT;
}

/* Wanted column number `column` of a row of text, as it stands in the file. */
static inline span scan_raw(const scan_chunk *chunk, size_t row, size_t column)
{
    return csv_raw(&chunk->table, chunk->rows.at[row].first_cell + chunk->positions.at[column], 1);
}

/* The same without its quotes, and then without spaces around it. Valid until the next call.
 * CSV_SLACK bytes may be read from the start of either. A columnar file's value is spelled now. If
 * it cannot be, it is empty, and the scan fails when the sink returns. */
span scan_content(scan_chunk *chunk, size_t row, size_t column);

static inline span scan_text(scan_chunk *chunk, size_t row, size_t column)
{
    if (!scan_is_columnar(chunk)) {
        return cell_trim(chunk->table.has_quote ? scan_content(chunk, row, column)
                                                : scan_raw(chunk, row, column));
    }
    const batch_run *run = &chunk->read.rows;
    const span known =
        run->texts.count > 0 ? run->texts.at[column * run->kept.count + row] : (span){0};
    return cell_trim(known.data != NULL ? known : scan_content(chunk, row, column));
}

/* Fails with the file, line and wanted column in front of the cause. */
PRINTF_LIKE(5)
MUST_USE muster_status scan_fail(const scan_chunk *chunk, size_t row, size_t column,
                                 muster_error *error, const char *format, ...);

/* For a number that could be read two ways. The file is at fault, so no row is skipped. */
MUST_USE muster_status scan_fail_ambiguous(scan_chunk *chunk, size_t row, size_t column,
                                           muster_error *error);

/* Takes a failure of scan_fail(). With skip_bad_rows, marks and counts the row and succeeds. */
MUST_USE muster_status scan_skip(scan_chunk *chunk, size_t row, muster_status status,
                                 muster_error *error);

#endif
