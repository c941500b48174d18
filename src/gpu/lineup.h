/* A batch for two towers that refers to the lineup: all users' events in one epoch's order
 * (retrieval/batches.h). Its rows have empty histories and masks. A GPU that has a copy of the
 * lineup reads the histories there, and fills in the masks.
 *
 * The GPU module includes this header too, so it must stay valid C++. */
#ifndef MUSTER_GPU_LINEUP_H
#define MUSTER_GPU_LINEUP_H

#include <stddef.h>
#include <stdint.h>

/* Consecutive events of the lineup. */
typedef struct {
    uint32_t first; /* The place of the first. */
    uint32_t count; /* May be 0. */
} lineup_run;

/* What one row lacks. */
typedef struct {
    uint32_t item;         /* The number of its own item. */
    lineup_run history[2]; /* One follows the other. */
    lineup_run masked;     /* The items of these events are no negatives for the row. */
} lineup_row;

/* Everything is borrowed. */
typedef struct lineup_batch {
    uint64_t version;       /* Not 0. Within a run, equal versions have equal `items`. */
    size_t count;           /* Of the lineup's events. */
    const uint32_t *items;  /* [count] the number of each one's item */
    const lineup_row *rows; /* One for each of the batch's rows. */
} lineup_batch;

#endif
