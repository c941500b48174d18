/* What the host uploads for one step: a header, where the rows are, and the rows themselves unless
 * the device holds them.
 *
 * The device finds the keys in a row's singles, numbers and vectors itself. The host lists those
 * of multi cells and sequences, with the code that the CPU's slices use. */
#ifndef MUSTER_GPU_BATCH_H
#define MUSTER_GPU_BATCH_H

#include "gpu/device.h"
#include "gpu/held_rows.h"
#include "graph/compute.h"

#define BATCH_ADVICE "lower --batch" /* Ends the message for a batch that is too large. */

/* The rows of one step. Everything is borrowed. */
typedef struct {
    uint64_t step;               /* Steps applied so far. */
    bool trains;                 /* Otherwise the rows are scored. */
    size_t count;                /* Of the rows, at least 1. */
    const uint64_t *const *rows; /* [count] on the host, unless `numbers` is set */
    const uint64_t *numbers;     /* [count] among `held`, or NULL */
    const held_rows *held;       /* Needed with `numbers`. */
} gpu_batch_job;

/* The lengths of a batch's arrays, or the room for them. */
typedef struct {
    size_t rows;                  /* Of the batch. */
    size_t words;                 /* Of the rows that are uploaded. */
    size_t keys;                  /* That are listed. */
    size_t values;                /* That are listed, with the keys'. */
    size_t members;               /* Of the listed pools. */
    size_t events[MAX_SEQUENCES]; /* Of each sequence, with spare ones up to a round number. */
} batch_sizes;

/* One sequence, as in graph/event_list.h. */
typedef struct {
    uint32_t *starts;    /* [rows + 1] where each row's events begin */
    uint32_t *items;     /* [events] each one's value */
    uint32_t *rows;      /* [events] each one's row */
    uint32_t *own_items; /* [rows] the value of each row's own item */
} batch_sequence;

/* A batch's arrays in one block, which lies alike in pinned memory and on the device. */
typedef struct {
    gpu_batch_header *header;                /* The step's constants and counters. */
    const uint64_t **row_at;                 /* [rows] where each is on the device */
    uint64_t *keys;                          /* As in gpu_listed. */
    uint32_t *pool_ends;                     /* As in gpu_listed. */
    uint32_t *members;                       /* As in gpu_listed. */
    float *weights;                          /* As in gpu_listed. */
    uint32_t *refs;                          /* As in gpu_listed. */
    batch_sequence sequences[MAX_SEQUENCES]; /* Those that the rows have. */
    gpu_tower_row *tower_rows;               /* [rows] for the loss of two towers */
    uint64_t *words; /* The rows. They come last, so that an upload can end where they do. */
} batch_arrays;

/* Set the first two fields, and leave the others zero. */
typedef struct {
    const compute_plan *plan; /* Borrowed. */
    size_t slice_rows;        /* Of two towers' softmax. */

    slice listed;          /* The lists of the current batch. */
    key_list keys;         /* Their keys. */
    slice_softmax softmax; /* Scratch that reads the rows of two towers. */
} batch_writer;

/* The fields whose values are listed. They are a row's last. */
static inline size_t batch_listed_fields(const row_layout *of)
{
    return of->multis + row_history_fields(of);
}

/* The levels of listed values that the rows have, as in gpu_listed. */
size_t batch_levels(const row_layout *of);

/* Takes the arrays from a block, with `room` for them. */
batch_arrays batch_lay_out(const row_layout *layout, const batch_sizes *room, block_cursor *block);

/* Fills out[rows][fields] with the value of each of a slice's cells. */
void batch_list_values(const slice *of, uint32_t *out);

/* Raises `room` to hold `needed`, with some to spare. Returns whether it had to. */
bool batch_sizes_raise(batch_sizes *room, const batch_sizes *needed);

/* Lists the batch's multi cells and sequences, and says what it needs. */
MUST_USE muster_status batch_list(batch_writer *self, const gpu_batch_job *job, batch_sizes *out,
                                  muster_error *error);

/* After batch_list(), fills all of `pinned` but the step's constants in its header. `on_device` is
 * where that will be uploaded to. */
MUST_USE muster_status batch_write(batch_writer *self, const gpu_batch_job *job,
                                   const batch_arrays *pinned, const batch_arrays *on_device,
                                   muster_error *error);

/* Frees the lists. */
void batch_writer_free(batch_writer *self);

#endif
