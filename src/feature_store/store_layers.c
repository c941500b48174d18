#include "feature_store/store_layers.h"

#include "feature_store/hashed_keys.h"

void store_layer_free(store_layer *self)
{
    event_log_free(&self->events);
    free(self->own_removed.at);
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        side_data_free(&self->sides[role]);
    }
    *self = (store_layer){0};
}

/* --- Reading --- */

/* Sets a span for each layer whose events of `user` count, and returns how many it has set. */
static size_t find_spans(const store_layers *self, uint64_t user, event_span *out)
{
    size_t guesses[STORE_MAX_LAYERS];
    for (size_t number = 0; number < self->count; number++) {
        const event_log *log = &self->at[number]->events;
        guesses[number] = hashed_keys_guess(log->users, log->user_count, user);
    }
    size_t count = 0;
    for (size_t number = self->count; number-- > 0;) {
        const store_layer *layer = self->at[number];
        const size_t index = hashed_keys_find_near(layer->events.users, layer->events.user_count,
                                                   user, guesses[number]);
        if (index < layer->events.user_count) {
            out[count++] = event_log_of_user(&layer->events, index);
        }
        if (hashed_keys_find(layer->removed, layer->removed_count, user) < layer->removed_count) {
            break;
        }
    }
    return count;
}

size_t store_layers_before(const store_layers *self, uint64_t user, int64_t time, size_t most,
                           user_event *out)
{
    event_span spans[STORE_MAX_LAYERS];
    const size_t count = find_spans(self, user, spans);
    size_t left = KEPT_EVENTS; /* The later events take their places among the kept ones. */
    for (size_t i = 0; i < count; i++) {
        const size_t earlier = event_span_count_before(spans[i], time);
        left -= MIN(left, spans[i].count - earlier);
        spans[i].count = earlier;
    }
    return event_spans_merge_latest(spans, count, MIN(most, left), out);
}

size_t store_layers_count(const store_layers *self, uint64_t user)
{
    event_span spans[STORE_MAX_LAYERS];
    size_t events = 0;
    for (size_t i = find_spans(self, user, spans); i-- > 0;) {
        events += spans[i].count;
    }
    return MIN(events, KEPT_EVENTS);
}

const side_table *store_layers_table(const store_layers *self, side_role role)
{
    for (size_t number = self->count; number-- > 0;) {
        if (store_layer_has_table(self->at[number], role)) {
            return &self->at[number]->sides[role].table;
        }
    }
    return NULL;
}

/* --- Merging --- */

/* Walks through all the layers in order of user. */
typedef struct {
    const store_layers *layers;
    size_t next_added[STORE_MAX_LAYERS];   /* Each layer's next user among those with events. */
    size_t next_removed[STORE_MAX_LAYERS]; /* And among those that it removes. */
} user_walk;

/* Sets *user to the least key that is left, and returns false if none is. */
static bool find_next_user(const user_walk *self, uint64_t *user)
{
    bool has_any = false;
    *user = UINT64_MAX;
    for (size_t i = 0; i < self->layers->count; i++) {
        const store_layer *layer = self->layers->at[i];
        if (self->next_added[i] < layer->events.user_count) {
            *user = MIN(*user, layer->events.users[self->next_added[i]]);
            has_any = true;
        }
        if (self->next_removed[i] < layer->removed_count) {
            *user = MIN(*user, layer->removed[self->next_removed[i]]);
            has_any = true;
        }
    }
    return has_any;
}

/* Does what find_spans() does, and moves past `user`. Sets *is_removed if a layer removes them. */
static size_t pass_user(user_walk *self, uint64_t user, event_span *out, bool *is_removed)
{
    size_t count = 0;
    *is_removed = false;
    for (size_t i = 0; i < self->layers->count; i++) {
        const store_layer *layer = self->layers->at[i];
        if (self->next_removed[i] < layer->removed_count &&
            layer->removed[self->next_removed[i]] == user) {
            self->next_removed[i]++;
            *is_removed = true;
            count = 0;
        }
        if (self->next_added[i] < layer->events.user_count &&
            layer->events.users[self->next_added[i]] == user) {
            out[count++] = event_log_of_user(&layer->events, self->next_added[i]++);
        }
    }
    return count;
}

muster_status store_layers_merge(const store_layers *self, bool is_delta, event_storage storage,
                                 store_layer *out, muster_error *error)
{
    user_walk walk = {.layers = self};
    for (uint64_t user; find_next_user(&walk, &user);) {
        event_span spans[STORE_MAX_LAYERS];
        user_event merged[KEPT_EVENTS];
        bool is_removed;
        const size_t count = pass_user(&walk, user, spans, &is_removed);
        const event_span kept = {merged,
                                 event_spans_merge_latest(spans, count, KEPT_EVENTS, merged)};
        TRY(event_log_add_user(&out->events, user, kept, storage, error));
        TRY(is_removed && is_delta ? ARRAY_APPEND(&out->own_removed, &user, 1, error) : MUSTER_OK);
    }
    out->removed = out->own_removed.at;
    out->removed_count = out->own_removed.count;
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const side_table *table = store_layers_table(self, role);
        TRY(table != NULL ? side_data_copy_rows(&out->sides[role], table, error) : MUSTER_OK);
    }
    return event_log_seal(&out->events, error);
}

/* --- Adding --- */

/* Writes the events of `offered` that `user` does not have yet, and returns their count. */
static size_t find_unknown(const store_layers *self, uint64_t user, event_span offered,
                           user_event *out)
{
    event_span spans[STORE_MAX_LAYERS];
    const size_t span_count = find_spans(self, user, spans);
    for (size_t i = 0; i < span_count; i++) { /* Most often, all are older than the new events. */
        const size_t older = event_span_count_before(spans[i], offered.at[0].time);
        spans[i] = (event_span){spans[i].at + older, spans[i].count - older};
    }
    user_event known[KEPT_EVENTS];
    const size_t known_count = event_spans_merge_latest(spans, span_count, KEPT_EVENTS, known);
    return event_span_subtract(offered, (event_span){known, known_count}, out);
}

muster_status store_layers_drop_known(const store_layers *self, event_log *events,
                                      muster_error *error)
{
    SCOPED(event_log_free) event_log offered = *events;
    *events = (event_log){0};
    AUTO_FREE user_event *unknown = NULL;
    TRY(ALLOCATE(&unknown, event_log_count(&offered), error));
    for (size_t i = 0; i < offered.user_count; i++) {
        const uint64_t user = offered.users[i];
        const size_t count = find_unknown(self, user, event_log_of_user(&offered, i), unknown);
        TRY(event_log_add_user(events, user, (event_span){unknown, count}, EVENTS_IN_MEMORY,
                               error));
    }
    return event_log_seal(events, error);
}
