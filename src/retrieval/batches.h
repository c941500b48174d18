/* The rows that two towers learn from. A row holds a history, so rows are made for one batch at a
 * time, and only the order of an epoch is kept. It is a function of the events, the seed and the
 * epoch.
 *
 * An epoch first lines up each user's events by time, and shuffles those of one time. With times,
 * a row is then one event, and its history is the events before it. Without times, the user's
 * events are cut into groups, and the history of a group is the user's other events.
 *
 * A pass that learns only some events, after --init-from or as the last pass, also replays a sample
 * of those that the model knows. Otherwise it would learn nothing of how the two compare. */
#ifndef MUSTER_RETRIEVAL_BATCHES_H
#define MUSTER_RETRIEVAL_BATCHES_H

#include "epoch/tower_epoch.h"
#include "retrieval/interactions.h"

/* Which rows are made, and how. The pointers are borrowed. */
typedef struct {
    const interactions *log; /* The events. */
    event_part learned;      /* EVENT_NEW, or EVENT_HELD_OUT for the last pass. */
    uint64_t seed;           /* Decides the order of each epoch. */
    size_t slice_rows;       /* The rows of a slice are each other's negatives. */
    pool *threads;           /* They make the slices of a batch. */
    bool refers_to_lineup;   /* Rows are made without their histories and masks (gpu/lineup.h). */
} batch_settings;

/* Set `settings`, and leave the rest zero. */
typedef struct {
    batch_settings settings;
    tower_epoch epoch;            /* Set by tower_batches_seek(). It points at the next six. */
    float *log_chances;           /* As in `epoch`. */
    uint32_t *user_starts;        /* Likewise. */
    uint32_t *lineup;             /* Likewise. */
    uint32_t *lineup_items;       /* Likewise. */
    uint32_t *marks;              /* Likewise. */
    ARRAY(event_group) groups;    /* Likewise. */
    uint64_t position;            /* The rows of the epoch that have been taken. */
    ARRAY(u64_array) words;       /* The rows of each slice. */
    tower_scratch *scratch;       /* One for each thread. */
    row_list batch;               /* Set by tower_batches_next(). */
    ARRAY(lineup_row) references; /* What those rows lack, if they refer to the lineup. */
    lineup_batch referred;        /* Those, and the lineup. */
} tower_batches;

/* The rows in an epoch of a pass that learns the events of part `learned`. */
uint64_t tower_batches_epoch_rows(const interactions *log, event_part learned);

/* The sum of those rows' weights, on average over the epochs. */
double tower_batches_epoch_weight(const interactions *log, event_part learned);

/* The most words that a row has on average in a slice, for planning memory. */
uint64_t tower_batches_row_words(const interactions *log, size_t slice_rows);

/* The memory that the batches of `log` take at most, beside the rows of a batch. */
uint64_t tower_batches_bytes(const interactions *log, size_t threads);

/* Goes to where `position` rows of `epoch` have been taken. */
MUST_USE muster_status tower_batches_seek(tower_batches *self, uint64_t epoch, uint64_t position,
                                          muster_error *error);

/* Sets `batch` to the next `count` rows, or fewer at the epoch's end. They stay until the next
 * call. */
MUST_USE muster_status tower_batches_next(tower_batches *self, size_t count, muster_error *error);

void tower_batches_free(tower_batches *self);

#endif
