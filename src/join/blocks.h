/* Writes joined rows as numbered files of zstd-compressed CSV, each with the header row. */
#ifndef MUSTER_JOIN_BLOCKS_H
#define MUSTER_JOIN_BLOCKS_H

#include "base/file.h"
#include "base/hash.h"
#include "metrics/registry.h"

#include <zstd.h>

#define BLOCK_ROWS ((uint64_t)1 << 16)

/* Starts as all zeros. */
typedef struct {
    XXH3_state_t content; /* Of all the rows, which does not depend on zstd's release. */
    registry *metrics;    /* May be NULL. */
    uint64_t begun_ns;    /* When the current block was begun. */
    path directory;
    byte_array header; /* The row of column names. */
    ZSTD_CCtx *compressor;
    file out;
    byte_array pending; /* Rows that are not yet compressed. */
    uint64_t rows;
    uint64_t block_rows; /* Those in the current block. */
    bool marks_rows;     /* Each row ends in a cell for the column JOINED_MARK. */
    bool is_unjoined;    /* block_writer_begin_unjoined() has been called. */
    json_t *written;     /* The manifest's entry for each finished block. */
} block_writer;

/* `directory` exists. With `marks_rows`, JOINED_MARK follows `columns`. Close the writer even after
 * a failure. */
MUST_USE muster_status block_writer_open(block_writer *self, const char *directory,
                                         const strings *columns, bool marks_rows, registry *metrics,
                                         muster_error *error);

/* `line` is one row, with its newline. */
MUST_USE muster_status block_writer_add(block_writer *self, span line, muster_error *error);

/* The rows from now on are the leader's unjoined ones. They begin a new block, so that a reader can
 * leave them out by leaving out files. */
MUST_USE muster_status block_writer_begin_unjoined(block_writer *self, muster_error *error);

/* Ends and syncs the last block, and gives the hash of the content. */
MUST_USE muster_status block_writer_finish(block_writer *self, uint64_t *content,
                                           muster_error *error);

void block_writer_close(block_writer *self);

#endif
