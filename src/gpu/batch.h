/* What the host uploads for one step: a header, where the rows are, how many events each has, and
 * the rows themselves unless the device holds them. The device finds their keys itself. */
#ifndef MUSTER_GPU_BATCH_H
#define MUSTER_GPU_BATCH_H

#include "gpu/held_items.h"
#include "gpu/held_rows.h"
#include "graph/compute.h"
#include "table/aging.h"

/* The rows of one step. Everything is borrowed. */
typedef struct {
    uint64_t step;               /* Steps applied so far. */
    bool trains;                 /* Otherwise the rows are scored. */
    aging aging;                 /* For a step that trains. The device removes no entries. */
    size_t count;                /* Of the rows, at least 1. */
    const uint64_t *const *rows; /* [count] on the host, unless `numbers` is set */
    const uint64_t *numbers;     /* [count] among `held`, or NULL */
    const lineup_row *lineup;    /* [count] what `rows` lack and `held` has, or NULL */
    const held_rows *held;       /* Needed with `numbers` or `lineup`. */
} gpu_batch_job;

/* The lengths of a batch's arrays, or the room for them. */
typedef struct {
    size_t rows;                  /* Of the batch. */
    size_t words;                 /* Of the rows that are uploaded. */
    size_t members;               /* At least as many as its lists have, if it trains. */
    size_t keys;                  /* At least as many as are distinct among those. */
    size_t events[MAX_SEQUENCES]; /* Of each sequence, with spare ones up to a round number. */
} batch_sizes;

/* A batch's arrays in one block, which lies alike in pinned memory and on the device. */
typedef struct {
    gpu_batch_header *header;        /* The step's constants and counters. */
    const uint64_t **row_at;         /* [rows] where each is on the device */
    uint32_t *starts[MAX_SEQUENCES]; /* As in gpu_sequence, for those that the rows have. */
    gpu_tower_row *tower_rows;       /* [rows] for the loss of two towers */
    lineup_row *lineup_rows;         /* As in gpu_lineup. */
    uint32_t *columns;               /* As in gpu_lineup. */
    uint64_t *words; /* The rows. They come last, so that an upload can end where they do. */
} batch_arrays;

/* Set the first three fields, and leave the others zero. */
typedef struct {
    const compute_plan *plan; /* Borrowed. */
    size_t slice_rows;        /* Of two towers' softmax. */
    const held_items *items;  /* Borrowed. */

    u32_array starts[MAX_SEQUENCES]; /* Of the current batch. */
    slice_softmax softmax;           /* Scratch that reads the rows of two towers. */
} batch_writer;

/* Takes the arrays from a block, with `room` for them. */
batch_arrays batch_lay_out(const batch_writer *self, const batch_sizes *room, block_cursor *block);

/* Raises `room` to hold `needed`, with some to spare. Returns whether it had to. */
bool batch_sizes_raise(batch_sizes *room, const batch_sizes *needed);

/* Counts the batch's events, and says what it needs. */
MUST_USE muster_status batch_measure(batch_writer *self, const gpu_batch_job *job, batch_sizes *out,
                                     muster_error *error);

/* After batch_measure(), fills all of `pinned` but its header. `on_device` is where that will be
 * uploaded to. */
MUST_USE muster_status batch_write(batch_writer *self, const gpu_batch_job *job,
                                   const batch_arrays *pinned, const batch_arrays *on_device,
                                   muster_error *error);

/* Frees the scratch. */
void batch_writer_free(batch_writer *self);

#endif
