#include "retrieval/cases.h"

#include "base/random.h"

#include <math.h>

#define USUAL_USER_SHARE 0.1
#define USUAL_LEAST_CASES ((size_t)2000) /* With fewer, noise would decide when training stops. */
#define EVENTS_PER_CASE 10               /* By default, a small log keeps nine tenths. */
#define NO_EVENT UINT32_MAX

/* The state of cases_hold_out(). Starts as all zeros, but for `log` and `learned`. */
typedef struct {
    interactions *log;
    const event_log *learned; /* Events that may not be held out, or NULL. */
    uint32_t *item_events;    /* [items] the count of each item's events that are not held out */
    uint32_t *user_events;    /* [items] the count of the current user's, and otherwise zeros */
    sort_pair *users;         /* [users] a random key and the user's number */
} chooser;

static void chooser_free(chooser *self)
{
    free(self->item_events);
    free(self->user_events);
    free(self->users);
}

/* The event that would be held out of `user`, or NO_EVENT. It fills in `user_events`. */
static uint32_t choose_event(chooser *self, size_t user, uint64_t stream)
{
    const interactions *log = self->log;
    const uint32_t first = interactions_start(log, user);
    uint32_t chosen = NO_EVENT;
    uint64_t highest_draw = 0;
    size_t distinct = 0;
    for (uint32_t i = first; i < interactions_start(log, user + 1); i++) {
        if (!interactions_is_known(log, i) || self->user_events[log->items[i]]++ > 0) {
            continue;
        }
        distinct++;
        /* Later events come later, so a draw decides only among those of one time. */
        const user_event *events = log->store->events.events;
        const uint64_t draw = random_at(stream, events[i].item);
        const bool is_learned =
            self->learned != NULL &&
            event_log_has(self->learned, log->store->events.users[user], events[i]);
        if (log->parts[i] == EVENT_NEW && log->weights[i] > 0 && !is_learned &&
            (chosen == NO_EVENT || events[i].time > events[chosen].time || draw > highest_draw)) {
            chosen = i;
            highest_draw = draw;
        }
    }
    return distinct > 1 ? chosen : NO_EVENT;
}

/* Where the history of a held-out event ends: after the events of its time. */
static uint32_t history_end(const interactions *log, size_t user, uint32_t event)
{
    const user_event *events = log->store->events.events;
    uint32_t end = event;
    while (end < interactions_start(log, user + 1) && events[end].time == events[event].time) {
        end++;
    }
    return end;
}

static muster_status hold_out_of(chooser *self, uint32_t user, uint64_t stream, muster_error *error)
{
    interactions *log = self->log;
    const uint32_t event = choose_event(self, user, stream);
    const uint32_t item = event != NO_EVENT ? log->items[event] : 0;
    const bool holds_out = event != NO_EVENT && self->item_events[item] > self->user_events[item] &&
                           history_end(log, user, event) > interactions_start(log, user) + 1;
    for (size_t i = interactions_start(log, user); i < interactions_start(log, user + 1); i++) {
        self->user_events[log->items[i]] = 0;
        if (holds_out && log->items[i] == item && interactions_is_known(log, i)) {
            interactions_set_part(log, i, EVENT_HELD_OUT);
            self->item_events[item]--;
        }
    }
    if (!holds_out) {
        return MUSTER_OK;
    }
    const ranking_case added = {.user = user, .item = item, .end = history_end(log, user, event)};
    return ARRAY_APPEND(&log->cases, &added, 1, error);
}

static size_t wanted_cases(const interactions *log, double share)
{
    const double users = (double)interactions_user_count(log);
    if (share >= 0) {
        return (size_t)ceil(share * users);
    }
    const size_t usual = MAX((size_t)(USUAL_USER_SHARE * users), USUAL_LEAST_CASES);
    return MIN(MIN(usual, CASES_USUAL_MOST), log->counts[EVENT_NEW] / EVENTS_PER_CASE);
}

muster_status cases_hold_out(interactions *log, const event_log *learned, double share,
                             uint64_t seed, muster_error *error)
{
    SCOPED(chooser_free) chooser self = {.log = log, .learned = learned};
    const size_t users = interactions_user_count(log);
    TRY(ALLOCATE(&self.item_events, interactions_item_count(log), error));
    TRY(ALLOCATE(&self.user_events, interactions_item_count(log), error));
    TRY(ALLOCATE(&self.users, users, error));
    for (size_t i = 0; i < interactions_count(log); i++) {
        self.item_events[log->items[i]] += interactions_is_known(log, i);
    }
    const uint64_t stream = random_stream(seed, RANDOM_HOLDOUT, 0);
    for (size_t user = 0; user < users; user++) {
        self.users[user] =
            (sort_pair){.key = random_at(stream, log->store->events.users[user]), .value = user};
    }
    TRY(sort_pairs(self.users, users, error));
    const size_t wanted = wanted_cases(log, share);
    for (size_t i = 0; i < users && log->cases.count < wanted; i++) {
        TRY(hold_out_of(&self, (uint32_t)self.users[i].value, self.users[i].key, error));
    }
    return MUSTER_OK;
}

/* The state of cases_from_rows(), which keeps a reservoir sample. */
typedef struct {
    interactions *log; /* Its `cases` have room for CASES_USUAL_MOST. */
    uint64_t stream;
    uint64_t usable; /* The rows so far that could be cases. */
} row_sampler;

static bool has_seen(const interactions *log, ranking_case asked)
{
    for (size_t i = interactions_start(log, asked.user); i < asked.end; i++) {
        if (log->items[i] == asked.item) {
            return true;
        }
    }
    return false;
}

static void sample_row(void *context, uint64_t number, const uint64_t *row)
{
    row_sampler *self = context;
    interactions *log = self->log;
    const id_names *names = log->store->names;
    const size_t user = id_names_find(&names[SIDE_USERS], row[EVENT_ROW_USER]);
    const size_t item = id_names_find(&names[SIDE_ITEMS], row[EVENT_ROW_ITEM]);
    if (user == names[SIDE_USERS].count || item == names[SIDE_ITEMS].count ||
        row_weight(row) == 0) {
        return;
    }
    const user_event moment = {.time = interactions_have_times(log) ? (int64_t)row[EVENT_ROW_TIME]
                                                                    : ENCODE_NO_TIME};
    const ranking_case asked = {.user = (uint32_t)user,
                                .item = (uint32_t)item,
                                .end = interactions_seek(log, user, moment)};
    if (asked.end == interactions_start(log, user) || has_seen(log, asked)) {
        return;
    }
    const uint64_t place = self->usable < CASES_USUAL_MOST
                               ? log->cases.count++
                               : random_below(random_at(self->stream, number), self->usable + 1);
    if (place < CASES_USUAL_MOST) {
        log->cases.at[place] = asked;
    }
    self->usable++;
}

muster_status cases_from_rows(interactions *log, const dataset *rows, uint64_t seed,
                              muster_error *error)
{
    TRY(ARRAY_RESERVE(&log->cases, CASES_USUAL_MOST, error));
    row_sampler sampler = {.log = log, .stream = random_stream(seed, RANDOM_HOLDOUT, 0)};
    return dataset_visit_rows(rows, sample_row, &sampler, error);
}
