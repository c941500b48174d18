/* The rows that two towers learn from in one epoch. A row holds a history, so only the order of the
 * events is kept, and the rows are made a slice at a time. retrieval/batches.h says how that order
 * comes about. */
#ifndef MUSTER_EPOCH_TOWER_EPOCH_H
#define MUSTER_EPOCH_TOWER_EPOCH_H

#include "feature_store/feature_store.h"
#include "gpu/lineup.h"

#define TOWER_MOST_HISTORY_EVENTS ((size_t)256) /* Without times, a longer history is sampled. */
#define TOWER_GROUPS_PER_MARK 64

/* Consecutive events of one user's in the lineup, whose rows share a history. */
typedef struct {
    uint32_t user;  /* The user's number. */
    uint32_t first; /* The place of the first event in the lineup. */
    uint32_t count; /* Of the events. */
} event_group;

/* What an epoch has beside its arrays. */
typedef struct {
    uint64_t has_times;     /* 1 if the events have times, and otherwise 0. */
    uint64_t has_columns;   /* Likewise, if a row has any field of its user. */
    uint64_t slice_rows;    /* The rows of a slice are each other's negatives. */
    uint64_t users;         /* The count of the users. */
    uint64_t items;         /* That of the items. */
    uint64_t events;        /* That of all the events in the log. */
    uint64_t lined_up;      /* That of the events that histories have. */
    uint64_t groups;        /* That of the groups. */
    uint64_t rows;          /* That of the groups' events, each of which makes a row. */
    uint64_t known_users;   /* That of the rows of --users. */
    uint64_t known_words;   /* That of those rows' words. */
    uint64_t unknown_words; /* The length of `unknown_user`. */
} tower_epoch_shape;

/* Everything is borrowed. Any number of threads may make rows of it. */
typedef struct {
    tower_epoch_shape shape;
    const uint64_t *user_keys;    /* [users] */
    const uint64_t *item_keys;    /* [items] */
    const float *log_chances;     /* [items] ln Q (graph/slice_softmax.h) */
    const float *weights;         /* [events] in the loss */
    const uint32_t *user_starts;  /* [users + 1] where each user's events begin in the lineup */
    const uint32_t *lineup;       /* [lined_up] the events' numbers, user by user */
    const uint32_t *lineup_items; /* [lined_up] the number of the item of each */
    const event_group *groups;    /* [groups] in the epoch's order */
    const uint32_t *marks;        /* The rows before every TOWER_GROUPS_PER_MARK-th group. */
    side_table user_rows;         /* Of --users. It needs no layout, and may have no rows. */
    const uint64_t *unknown_user; /* The row of a user whom that lacks. */
} tower_epoch;

/* What one thread needs to make the rows of one epoch, or of several with the same items. Starts as
 * all zeros. */
typedef struct {
    uint32_t *candidates; /* [items] 1 + each item's number as a candidate of the slice, or 0 */
    ARRAY(event_group) pieces; /* The groups of the slice, cut where it begins and ends. */
    u64_array history;         /* The keys of one row's history. */
    /* The caller may set this. Rows are then made without their histories and masks, and what each
     * lacks is written here, which moves it on. */
    lineup_row *references;
} tower_scratch;

/* Appends the `count` rows from `position` on, which the epoch must have. The first begins a
 * slice. */
MUST_USE muster_status tower_epoch_make_rows(const tower_epoch *self, uint64_t position,
                                             size_t count, tower_scratch *scratch, u64_array *out,
                                             muster_error *error);

/* Leaves it all zeros. */
void tower_scratch_free(tower_scratch *self);

#endif
