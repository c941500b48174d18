/* A retrieval model's events as training needs them: each with its item's number, its weight and
 * its part in the run. Event number i here is event number i of the store's log. Rows that have the
 * same user, item and time are one event there. */
#ifndef MUSTER_RETRIEVAL_INTERACTIONS_H
#define MUSTER_RETRIEVAL_INTERACTIONS_H

#include "dataset/dataset.h"

/* An event's part in the run. */
typedef enum {
    EVENT_EARLIER,  /* Only the model of --init-from has it. */
    EVENT_NEW,      /* It is in the training rows. */
    EVENT_HELD_OUT, /* It is in those rows, and no history has it until the last pass. */
    EVENT_PART_COUNT,
} event_part;

/* A question that validation asks: how high does the model rank this item for this user? */
typedef struct {
    uint32_t user; /* The user's number. */
    uint32_t item; /* The item's number. */
    uint32_t end;  /* The user's events before this one make the history, but for held-out ones. */
} ranking_case;

/* Starts as all zeros. */
typedef struct {
    const feature_store *store;        /* Borrowed. It has the users, the items and the times. */
    uint32_t *items;                   /* [events] the number of each event's item */
    float *weights;                    /* [events] in the loss, up to a common factor */
    uint8_t *parts;                    /* [events] each one's event_part */
    uint64_t counts[EVENT_PART_COUNT]; /* Of the events that have each part. */
    ARRAY(ranking_case) cases;         /* What validation asks. */
    uint64_t rows_without_ids;         /* Training rows that lack a user or an item. */
} interactions;

/* Fills `self` from the event rows that the log of `store` was made of. Nothing is held out. */
MUST_USE muster_status interactions_open(interactions *self, const feature_store *store,
                                         const dataset *rows, muster_error *error);

/* The number of the first event of `user` that does not come before `sought` in the log's order. */
uint32_t interactions_seek(const interactions *self, size_t user, user_event sought);

static inline size_t interactions_user_count(const interactions *self)
{
    return self->store->events.user_count;
}

static inline size_t interactions_item_count(const interactions *self)
{
    return self->store->names[SIDE_ITEMS].count;
}

static inline size_t interactions_count(const interactions *self)
{
    return event_log_count(&self->store->events);
}

/* The number of the first event of `user`, who may be one past the last. */
static inline uint32_t interactions_start(const interactions *self, size_t user)
{
    return (uint32_t)self->store->events.starts[user];
}

static inline bool interactions_have_times(const interactions *self)
{
    return self->store->main->time != NULL;
}

/* Whether histories have the event before the last pass. */
static inline bool interactions_is_known(const interactions *self, size_t event)
{
    return self->parts[event] == EVENT_EARLIER || self->parts[event] == EVENT_NEW;
}

static inline void interactions_set_part(interactions *self, size_t event, event_part part)
{
    self->counts[self->parts[event]]--;
    self->counts[part]++;
    self->parts[event] = (uint8_t)part;
}

/* The memory that `self` owns. */
static inline uint64_t interactions_bytes(const interactions *self)
{
    return self->store == NULL ? 0
                               : interactions_count(self) * (sizeof(uint32_t) + sizeof(float) + 1);
}

void interactions_free(interactions *self);

#endif
