/* One pass over the input on all threads. Chunks are split and worked on in parallel, then
 * committed in file order, so that neither a result nor the choice of first error depends on
 * timing. */
#ifndef MUSTER_INPUT_SCAN_H
#define MUSTER_INPUT_SCAN_H

#include "base/random.h"
#include "input/chunk.h"

/* A row is in a sample if its draw is low enough. */
static inline uint64_t scan_draw(uint64_t row)
{
    return random_at(random_stream(0, RANDOM_SAMPLE, 0), row);
}

/* The draw of one of a chunk's rows. */
static inline uint64_t scan_row_draw(const scan_chunk *chunk, size_t row)
{
    return scan_draw(chunk->row_numbers != NULL ? chunk->row_numbers[row] : chunk->first_row + row);
}

typedef struct {
    const char *stage; /* Names the pass in reports of progress. */
    uint64_t total;    /* The rows expected, or 0. */
    void *context;
    /* Called on many threads at once. */
    muster_status (*work)(void *context, scan_chunk *chunk, muster_error *error);
    /* Called after `work` on the same thread, for one chunk at a time in file order. */
    muster_status (*commit)(void *context, scan_chunk *chunk, muster_error *error);
    /* Called after `commit` on the same thread, on many at once. May be NULL. */
    muster_status (*finish)(void *context, scan_chunk *chunk, muster_error *error);
} scan_sink;

typedef struct {
    uint64_t rows; /* Bad ones too. */
    uint64_t bad_rows;
    muster_error first_bad;
} scan_totals;

/* What a sink may say of itself. Starts as all zeros. */
typedef struct {
    reader_costs costs;  /* What it makes of a chunk. */
    uint64_t held_bytes; /* How much of the input's memory_bytes it keeps for itself. */
    /* If not NULL, rows whose scan_draw() is above this may be left out, unchecked. The sink may
     * lower it as it goes. Totals then count every row, but only some of the bad ones. */
    const _Atomic uint64_t *highest_draw;
} scan_needs;

MUST_USE muster_status scan_run_with(const input *from, const wanted_columns *wanted,
                                     const scan_sink *sink, scan_needs needs, scan_totals *totals,
                                     muster_error *error);

/* The same for a sink that wants every row, and may copy it in `work` and again in `commit`. */
MUST_USE muster_status scan_run(const input *from, const wanted_columns *wanted,
                                const scan_sink *sink, scan_totals *totals, muster_error *error);

/* Warns of the rows that were skipped, if any. */
void scan_report_bad_rows(const scan_totals *totals, job_events *events);

#endif
