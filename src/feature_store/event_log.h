/* Each user's events in order of time. The index of users is in memory. The events are in memory
 * while they fit, and otherwise in a scratch file.
 *
 * Events of one time are in order of their items' keys, so a log depends only on which events it
 * was given, and not on their order. */
#ifndef MUSTER_FEATURE_STORE_EVENT_LOG_H
#define MUSTER_FEATURE_STORE_EVENT_LOG_H

#include "base/sorter.h"
#include "base/spool.h"

/* A model keeps this many of each user's events. It is more than a history holds, so that rows from
 * near the end of the log, such as the held-out ones, still get the histories that they had. */
#define KEPT_EVENTS 256

/* What a user did. Its two words are stored in model files. */
typedef struct {
    int64_t time;  /* In microseconds since 1970. */
    uint64_t item; /* The key of the item. */
} user_event;

/* The order of one user's events, as strcmp() gives it: by time, and then by the item's key. */
static inline int user_event_compare(const user_event *a, const user_event *b)
{
    if (a->time != b->time) {
        return a->time < b->time ? -1 : 1;
    }
    return (a->item > b->item) - (a->item < b->item);
}

/* Starts as all zeros, which is a log with no events. Any number of threads may read it. */
typedef struct {
    size_t user_count;
    const uint64_t *users;    /* [user_count] the users' keys, ascending */
    const uint64_t *starts;   /* [user_count + 1] the number of each user's first event */
    const user_event *events; /* All of them, or NULL if they are in the file of `own_events`. */
    uint64_t fingerprint;     /* Of the users and their events. */

    /* What the pointers above point at, unless they borrow from a model. */
    u64_array own_users;
    u64_array own_starts;
    spool own_events;
} event_log;

/* Some consecutive events. Borrowed from the log, or from the scratch array that read them. */
typedef struct {
    const user_event *at;
    size_t count;
} event_span;

/* How many of some events, which are in order, are strictly before `time`. */
size_t event_span_count_before(event_span events, int64_t time);

/* Writes the latest `most` events of `count` spans together, in order, and returns how many it has
 * written. Each span is in order, and is left without the events that were taken from it. */
size_t event_spans_merge_latest(event_span *spans, size_t count, size_t most, user_event *out);

/* Writes the events of `offered` that `known` lacks, and returns their count. Both are in order. An
 * event that is offered twice and known once is written once. */
size_t event_span_subtract(event_span offered, event_span known, user_event *out);

/* The events of user number `index`, for a log whose events are in memory. */
static inline event_span event_log_of_user(const event_log *self, size_t index)
{
    return (event_span){self->events + self->starts[index],
                        self->starts[index + 1] - self->starts[index]};
}

/* How a log that is being made keeps its events. */
typedef struct {
    uint64_t memory_bytes; /* Events beyond this go to disk. */
    const char *directory; /* For the scratch file. */
    bool drops_repeats;    /* event_log_build() keeps one of a user's events that are equal. */
} event_storage;

#define EVENTS_IN_MEMORY ((event_storage){.memory_bytes = UINT64_MAX})

/* Adds a user to a log that is being made, unless `events` is empty. Users come in order of key,
 * and each one's events are in order. */
MUST_USE muster_status event_log_add_user(event_log *self, uint64_t user, event_span events,
                                          event_storage storage, muster_error *error);

/* Call it after the last user. The log can then be read. */
MUST_USE muster_status event_log_seal(event_log *self, muster_error *error);

/* Gives `unsorted` an event, for event_log_build(). */
MUST_USE muster_status event_log_collect(sorter *unsorted, uint64_t user, user_event added,
                                         muster_error *error);

/* Makes a log of the collected events and those of `earlier`. An event that both have is taken
 * once, so reading a file again adds nothing. Free `self` even after a failure. */
MUST_USE muster_status event_log_build(event_log *self, sorter *unsorted, const event_log *earlier,
                                       event_storage storage, muster_error *error);

/* Drops all but the latest `most` events of each user. */
MUST_USE muster_status event_log_keep_latest(event_log *self, size_t most, event_storage storage,
                                             muster_error *error);

/* Finds the latest `most` events of `user` that are strictly before `time`, oldest first. */
MUST_USE muster_status event_log_before(const event_log *self, uint64_t user, int64_t time,
                                        size_t most, byte_array *scratch, event_span *out,
                                        muster_error *error);

/* Whether `user` has the event, in a log whose events are in memory. */
bool event_log_has(const event_log *self, uint64_t user, user_event sought);

/* Whether the users ascend, and their events are in order and number `event_count` in all. For a
 * log that borrows from a model file. */
bool event_log_is_whole(const event_log *self, uint64_t event_count);

static inline uint64_t event_log_count(const event_log *self)
{
    return self->user_count > 0 ? self->starts[self->user_count] : 0;
}

/* The memory that the log owns. */
static inline uint64_t event_log_resident_bytes(const event_log *self)
{
    return (self->own_users.count + self->own_starts.count) * sizeof(uint64_t) +
           self->own_events.memory.size;
}

void event_log_free(event_log *self);

#endif
