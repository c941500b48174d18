#include "feature_store/event_log.h"

#include "base/hash.h"
#include "feature_store/hashed_keys.h"

/* A search narrows a user's events down to this many, and then reads them together. */
#define EVENTS_READ_AT_ONCE 256

typedef ARRAY(user_event) event_array;

static int by_time_and_item(const void *one, const void *other)
{
    return user_event_compare(one, other);
}

size_t event_span_count_before(event_span events, int64_t time)
{
    if (events.count == 0 || events.at[events.count - 1].time < time) {
        return events.count;
    }
    size_t earlier = 0;
    for (size_t later = events.count; earlier < later;) {
        const size_t middle = earlier + (later - earlier) / 2;
        if (events.at[middle].time < time) {
            earlier = middle + 1;
        } else {
            later = middle;
        }
    }
    return earlier;
}

/* The last event of a span that has any. */
static const user_event *last_of(const event_span *events)
{
    return &events->at[events->count - 1];
}

size_t event_spans_merge_latest(event_span *spans, size_t count, size_t most, user_event *out)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += spans[i].count;
    }
    total = MIN(total, most);
    /* The spans seldom overlap in time, so each round takes as long a run from one as it can. */
    for (size_t left = total; left > 0;) {
        event_span *latest = NULL;
        const user_event *rival = NULL; /* The latest event of the other spans. */
        for (event_span *next = spans; next < spans + count; next++) {
            if (next->count == 0) {
                continue;
            }
            if (latest == NULL || user_event_compare(last_of(next), last_of(latest)) > 0) {
                rival = latest != NULL ? last_of(latest) : NULL;
                latest = next;
            } else if (rival == NULL || user_event_compare(last_of(next), rival) > 0) {
                rival = last_of(next);
            }
        }
        assert(latest != NULL);
        do {
            out[--left] = latest->at[--latest->count];
        } while (left > 0 && latest->count > 0 &&
                 (rival == NULL || user_event_compare(last_of(latest), rival) >= 0));
    }
    return total;
}

size_t event_span_subtract(event_span offered, event_span known, user_event *out)
{
    size_t count = 0;
    for (size_t i = 0, next = 0; i < offered.count; i++) {
        while (next < known.count && user_event_compare(&known.at[next], &offered.at[i]) < 0) {
            next++;
        }
        if (next < known.count && user_event_compare(&known.at[next], &offered.at[i]) == 0) {
            next++;
        } else {
            out[count++] = offered.at[i];
        }
    }
    return count;
}

/* Reads the events from number `begin` up to `end`. */
static muster_status read_events(const event_log *self, uint64_t begin, uint64_t end,
                                 byte_array *scratch, event_span *out, muster_error *error)
{
    out->count = end - begin;
    if (self->events != NULL) {
        out->at = self->events + begin;
        return MUSTER_OK;
    }
    const void *bytes = NULL;
    TRY(spool_read(&self->own_events, begin * sizeof(user_event), out->count * sizeof(user_event),
                   scratch, &bytes, error));
    out->at = bytes;
    return MUSTER_OK;
}

muster_status event_log_add_user(event_log *self, uint64_t user, event_span events,
                                 event_storage storage, muster_error *error)
{
    if (events.count == 0) {
        return MUSTER_OK;
    }
    const uint64_t start = self->own_events.size / sizeof(user_event);
    const size_t bytes = events.count * sizeof(user_event);
    TRY(ARRAY_APPEND(&self->own_users, &user, 1, error));
    TRY(ARRAY_APPEND(&self->own_starts, &start, 1, error));
    self->fingerprint = XXH3_64bits_withSeed(events.at, bytes, self->fingerprint ^ user);
    if (self->own_events.size + bytes > storage.memory_bytes) {
        TRY(spool_spill(&self->own_events, storage.directory, error));
    }
    return spool_append(&self->own_events, events.at, bytes, error);
}

muster_status event_log_seal(event_log *self, muster_error *error)
{
    const uint64_t end = self->own_events.size / sizeof(user_event);
    TRY(ARRAY_APPEND(&self->own_starts, &end, 1, error));
    self->user_count = self->own_users.count;
    self->users = self->own_users.at;
    self->starts = self->own_starts.at;
    self->events = (const user_event *)self->own_events.memory.at;
    return MUSTER_OK;
}

muster_status event_log_collect(sorter *unsorted, uint64_t user, user_event added,
                                muster_error *error)
{
    return sorter_add(unsorted, (wide_key){.high = user},
                      (span){.data = (const char *)&added, .size = sizeof added}, error);
}

/* The state of event_log_build(), which walks through both sources in order of user. */
typedef struct {
    sorter *unsorted;
    const event_log *earlier;
    size_t next_earlier; /* The first user of `earlier` that has not been merged. */
    event_array events;  /* Of the current user. */
    byte_array scratch;
} merge;

/* Sets `events` to the sorter's current group, in order, and moves the sorter on. */
static muster_status take_collected(merge *self, muster_error *error)
{
    const size_t count = self->unsorted->group.count;
    TRY(ARRAY_RESERVE(&self->events, count, error));
    for (size_t i = 0; i < count; i++) {
        memcpy(&self->events.at[i], self->unsorted->group.at[i]->bytes, sizeof(user_event));
    }
    self->events.count = count;
    qsort(self->events.at, count, sizeof(user_event), by_time_and_item);
    return sorter_next(self->unsorted, error);
}

/* Adds to `events` those of the next user of the earlier log that it lacks. */
static muster_status take_earlier(merge *self, muster_error *error)
{
    const uint64_t *start = self->earlier->starts + self->next_earlier++;
    event_span kept;
    TRY(read_events(self->earlier, start[0], start[1], &self->scratch, &kept, error));
    const size_t collected = self->events.count;
    TRY(ARRAY_RESERVE(&self->events, collected + kept.count, error));
    user_event *events = self->events.at;
    self->events.count +=
        event_span_subtract(kept, (event_span){events, collected}, events + collected);
    qsort(events, self->events.count, sizeof(user_event), by_time_and_item);
    return MUSTER_OK;
}

/* Leaves one of each run of equal events. */
static void drop_repeats(event_array *events)
{
    size_t kept = 0;
    for (size_t i = 0; i < events->count; i++) {
        if (kept == 0 || user_event_compare(&events->at[kept - 1], &events->at[i]) != 0) {
            events->at[kept++] = events->at[i];
        }
    }
    events->count = kept;
}

static muster_status merge_users(merge *self, event_log *out, event_storage storage,
                                 muster_error *error)
{
    TRY(sorter_next(self->unsorted, error));
    for (;;) {
        const bool has_collected = self->unsorted->group.count > 0;
        const bool has_earlier = self->next_earlier < self->earlier->user_count;
        if (!has_collected && !has_earlier) {
            return event_log_seal(out, error);
        }
        const uint64_t collected =
            has_collected ? self->unsorted->group.at[0]->key.high : UINT64_MAX;
        const uint64_t earlier =
            has_earlier ? self->earlier->users[self->next_earlier] : UINT64_MAX;
        self->events.count = 0;
        TRY(has_collected && collected <= earlier ? take_collected(self, error) : MUSTER_OK);
        TRY(has_earlier && earlier <= collected ? take_earlier(self, error) : MUSTER_OK);
        if (storage.drops_repeats) {
            drop_repeats(&self->events);
        }
        TRY(event_log_add_user(out, MIN(collected, earlier),
                               (event_span){.at = self->events.at, .count = self->events.count},
                               storage, error));
    }
}

muster_status event_log_build(event_log *self, sorter *unsorted, const event_log *earlier,
                              event_storage storage, muster_error *error)
{
    merge work = {.unsorted = unsorted, .earlier = earlier};
    const muster_status status = merge_users(&work, self, storage, error);
    free(work.events.at);
    free(work.scratch.at);
    return status;
}

static muster_status copy_latest(const event_log *from, size_t most, event_storage storage,
                                 byte_array *scratch, event_log *out, muster_error *error)
{
    for (size_t i = 0; i < from->user_count; i++) {
        const uint64_t end = from->starts[i + 1];
        event_span latest;
        TRY(read_events(from, end - MIN(most, end - from->starts[i]), end, scratch, &latest,
                        error));
        TRY(event_log_add_user(out, from->users[i], latest, storage, error));
    }
    return event_log_seal(out, error);
}

muster_status event_log_keep_latest(event_log *self, size_t most, event_storage storage,
                                    muster_error *error)
{
    event_log kept = {0};
    byte_array scratch = {0};
    const muster_status status = copy_latest(self, most, storage, &scratch, &kept, error);
    free(scratch.at);
    event_log_free(self);
    *self = kept;
    return status;
}

muster_status event_log_before(const event_log *self, uint64_t user, int64_t time, size_t most,
                               byte_array *scratch, event_span *out, muster_error *error)
{
    *out = (event_span){0};
    const size_t index = hashed_keys_find(self->users, self->user_count, user);
    if (index == self->user_count) {
        return MUSTER_OK;
    }
    /* The events before `low` are earlier than `time`, and those from `high` on are not. */
    const uint64_t first = self->starts[index];
    uint64_t low = first;
    uint64_t high = self->starts[index + 1];
    while (high - low > EVENTS_READ_AT_ONCE) {
        const uint64_t middle = low + (high - low) / 2;
        TRY(read_events(self, middle, middle + 1, scratch, out, error));
        *(out->at[0].time < time ? &low : &high) = middle;
    }
    TRY(read_events(self, low - MIN(most, low - first), high, scratch, out, error));
    const size_t earlier = event_span_count_before(*out, time);
    out->count = MIN(most, earlier);
    out->at += earlier - out->count;
    return MUSTER_OK;
}

bool event_log_has(const event_log *self, uint64_t user, user_event sought)
{
    const size_t index = hashed_keys_find(self->users, self->user_count, user);
    if (index == self->user_count) {
        return false;
    }
    const event_span own = event_log_of_user(self, index);
    return bsearch(&sought, own.at, own.count, sizeof sought, by_time_and_item) != NULL;
}

bool event_log_is_whole(const event_log *self, uint64_t event_count)
{
    for (size_t i = 0; i < self->user_count; i++) {
        const uint64_t end = self->starts[i + 1];
        if ((i > 0 && self->users[i] <= self->users[i - 1]) || end <= self->starts[i] ||
            end > event_count) {
            return false;
        }
        for (uint64_t at = self->starts[i] + 1; at < end; at++) {
            if (by_time_and_item(&self->events[at - 1], &self->events[at]) > 0) {
                return false;
            }
        }
    }
    return self->starts[0] == 0 && self->starts[self->user_count] == event_count;
}

void event_log_free(event_log *self)
{
    free(self->own_users.at);
    free(self->own_starts.at);
    spool_free(&self->own_events);
    *self = (event_log){0};
}
