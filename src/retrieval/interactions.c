#include "retrieval/interactions.h"

#include "base/exponential.h"

#include <math.h>

uint32_t interactions_seek(const interactions *self, size_t user, user_event sought)
{
    const user_event *events = self->store->events.events;
    uint32_t low = interactions_start(self, user);
    for (uint32_t high = interactions_start(self, user + 1); low < high;) {
        const uint32_t middle = low + (high - low) / 2;
        if (user_event_compare(&events[middle], &sought) < 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static void number_events(interactions *self)
{
    const user_event *events = self->store->events.events;
    self->counts[EVENT_EARLIER] = interactions_count(self);
    for (size_t i = 0; i < interactions_count(self); i++) {
        self->items[i] = (uint32_t)id_names_find(&self->store->names[SIDE_ITEMS], events[i].item);
    }
}

static void add_row(void *context, uint64_t number, const uint64_t *row)
{
    interactions *self = context;
    const event_log *log = &self->store->events;
    const user_event added = {.time = (int64_t)row[EVENT_ROW_TIME], .item = row[EVENT_ROW_ITEM]};
    const size_t user = sorted_find(log->users, log->user_count, row[EVENT_ROW_USER]);
    const size_t event = user < log->user_count ? interactions_seek(self, user, added) : SIZE_MAX;
    if (event == SIZE_MAX || event == interactions_start(self, user + 1) ||
        user_event_compare(&log->events[event], &added) != 0) {
        self->rows_without_ids++;
        return;
    }
    interactions_set_part(self, event, EVENT_NEW);
    self->weights[event] += row_weight(row);
}

/* Weights are often counts of plays or amounts of money, of which the largest few would drown the
 * rest. So a weight w becomes log2(1 + w / the geometric mean), which also has no unit. */
static void damp_weights(interactions *self)
{
    double log_sum = 0;
    uint64_t positive = 0;
    for (size_t i = 0; i < interactions_count(self); i++) {
        positive += self->weights[i] > 0;
        log_sum +=
            self->weights[i] > 0 && self->weights[i] != 1 ? repeatable_log(self->weights[i]) : 0;
    }
    const double usual = repeatable_exp(log_sum / (double)MAX(positive, 1));
    for (size_t i = 0; i < interactions_count(self); i++) {
        const double ratio = self->parts[i] == EVENT_EARLIER ? 1 : self->weights[i] / usual;
        self->weights[i] = ratio == 1 ? 1 : (float)(repeatable_log(1 + ratio) / M_LN2);
    }
}

/* Every user gets a list, so a few heavy users should not decide the model. With times, a heavy
 * user's rows have histories that differ, and weighting those down gains nothing. */
static void weigh_users(interactions *self)
{
    for (size_t user = 0; user < interactions_user_count(self); user++) {
        const size_t end = interactions_start(self, user + 1);
        const size_t items = end - interactions_start(self, user);
        for (size_t i = interactions_start(self, user); i < end; i++) {
            self->weights[i] /= sqrtf((float)items);
        }
    }
}

muster_status interactions_open(interactions *self, const feature_store *store, const dataset *rows,
                                muster_error *error)
{
    self->store = store;
    const size_t count = interactions_count(self);
    if (count >= UINT32_MAX) {
        return FAIL(error, MUSTER_INVALID, "two-tower takes at most %s events",
                    text_count(UINT32_MAX - 1).text);
    }
    TRY(ALLOCATE(&self->items, count, error));
    TRY(ALLOCATE(&self->weights, count, error));
    TRY(ALLOCATE(&self->parts, count, error));
    number_events(self);
    TRY(dataset_visit_rows(rows, add_row, self, error));
    damp_weights(self);
    if (!interactions_have_times(self)) {
        weigh_users(self);
    }
    return MUSTER_OK;
}

void interactions_free(interactions *self)
{
    free(self->items);
    free(self->weights);
    free(self->parts);
    free(self->cases.at);
    *self = (interactions){0};
}
