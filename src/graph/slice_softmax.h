/* The loss of two towers: a softmax over each row's own item and the slice's other items.
 *
 * The slice's distinct items are its candidates. They are a sample of the catalogue that favours
 * popular items, so each counts as a negative for 1 / Q items, where Q is the chance that a slice
 * has it. That is the log-Q correction (Yi and others, 2019). A row's own item is there for certain
 * and gets none. With s the dot product of a user's vector and an item's, a row's loss is
 *
 *     -s(own) + ln(exp s(own) + the sum of exp s(c) / Q(c) over the candidates c not masked)
 *
 * A training row ends in words for this loss, which epoch/tower_epoch.c writes:
 *
 *   target  one word, a softmax_target
 *   mask    a bit for each candidate, set if it is no negative for this row. The row's own is set.
 *
 * A row with no mask is one more item of the user in the row before it. It shares that row's vector
 * and mask, so that a long history is read once for several items. */
#ifndef MUSTER_GRAPH_SLICE_SOFTMAX_H
#define MUSTER_GRAPH_SLICE_SOFTMAX_H

#include "features/row.h"
#include "kernel/kernel.h"

#define SLICE_SOFTMAX_MAX_ROWS 4096 /* A slice's scores grow with the square of its rows. */

/* What a row says of its own item. */
typedef struct {
    uint32_t candidate; /* Candidates are numbered in the order of their first rows. */
    float log_chance;   /* ln Q. */
} softmax_target;

/* The words of a mask. */
static inline size_t slice_softmax_mask_words(size_t candidates)
{
    return divide_up(candidates, 64);
}

/* One slice's loss. Everything is borrowed. */
typedef struct {
    const cpu_kernel *kernel;    /* Computes the products and the softmax. */
    const row_layout *layout;    /* Of the rows. */
    const uint64_t *const *rows; /* [count] */
    size_t count;                /* Of the rows. */
    size_t width;                /* The floats in a user's or an item's vector. */
    float weight_scale;          /* Multiplies each row's weight. */
    const float *vectors;        /* [count][2 * width] as the op `towers` gives them */
    float *gradients;            /* [count][2 * width] gets the gradients of the vectors */
} softmax_job;

/* The memory in which one thread computes the loss. Starts as all zeros. */
typedef struct {
    u32_array user_rows;   /* The first row of each user, and then the count of rows. */
    u32_array item_rows;   /* The first row of each candidate. */
    u32_array targets;     /* [rows] each row's candidate */
    f32_array log_chances; /* [candidates] */
    f32_array floats;      /* The vectors, the scores and their gradients. */
} slice_softmax;

/* Lists the slice's users and candidates in `self`. It reads only the job's layout and rows, and is
 * MUSTER_IO if those do not end as described above. */
MUST_USE muster_status slice_softmax_read(slice_softmax *self, const softmax_job *job,
                                          muster_error *error);

/* The mask of a user's first row. */
const uint64_t *slice_softmax_mask(const softmax_job *job, size_t row);

/* Fills job->gradients, and sets *loss to the sum of the rows' weighted losses. It begins with
 * slice_softmax_read(). */
MUST_USE muster_status slice_softmax_run(slice_softmax *self, const softmax_job *job, double *loss,
                                         muster_error *error);

/* The most memory that a slice of so many rows takes. */
static inline uint64_t slice_softmax_bytes(uint64_t rows, uint64_t width)
{
    return rows * (rows + 4 * width + 8) * sizeof(float);
}

void slice_softmax_free(slice_softmax *self);

#endif
