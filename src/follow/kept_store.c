#include "follow/kept_store.h"

#include "checkpoint/merging.h"

static void list_free(file_numbers_list *self)
{
    free(self->at);
}

/* The layers from number `first` on. */
static store_layers layers_from(const kept_store *self, size_t first)
{
    store_layers out = {0};
    for (size_t i = first; i < self->count; i++) {
        out.at[out.count++] = &self->layers[i].content;
    }
    return out;
}

/* Points `store` at the layers. The rows of the file that is being learned have the pending layer's
 * tables, and so must their histories' items. */
static void lend(const kept_store *self, feature_store *store)
{
    const store_layers learned = layers_from(self, 0);
    feature_store_use_layers(store, &learned);
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        if (store_layer_has_table(&self->pending.content, role)) {
            store->sides[role].table = self->pending.content.sides[role].table;
        }
    }
}

static uint64_t count_events(const json_t *description)
{
    return json_count_at(json_object_get(description, "events"), "rows");
}

/* --- Loading --- */

static muster_status load_layers(kept_store *self, const feature_store *store, const char *run,
                                 uint64_t number, muster_error *error)
{
    SCOPED(list_free) file_numbers_list listed = {0};
    TRY(kept_layer_list(run, &listed, error));
    file_numbers newest_first[STORE_MAX_LAYERS];
    for (uint64_t last = number; last > 0; last = newest_first[self->count++].first - 1) {
        const uint64_t first = kept_layer_longest(&listed, last);
        if (first == 0 || self->count == STORE_MAX_LAYERS) {
            return FAIL(error, MUSTER_DAMAGED, "it lacks what file number %s added",
                        text_count(last).text);
        }
        newest_first[self->count] = (file_numbers){first, last};
    }
    for (size_t i = 0; i < self->count; i++) {
        self->layers[i].files = newest_first[self->count - 1 - i];
        TRY(kept_layer_load(&self->layers[i], store, run, error));
    }
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        if (side_data_is_present(&store->sides[role]) &&
            !store_layer_has_table(&self->layers[0].content, role)) {
            return FAIL(error, MUSTER_DAMAGED, "it lacks its table of %s", side_name(role));
        }
    }
    return MUSTER_OK;
}

muster_status kept_store_load(kept_store *self, feature_store *store, const schema *main,
                              const json_t *description, const char *run, uint64_t number,
                              muster_error *error)
{
    TRY(feature_store_load(store, main, description, NULL, error));
    const muster_status status =
        feature_store_is_empty(store) ? MUSTER_OK : load_layers(self, store, run, number, error);
    lend(self, store);
    return status != MUSTER_DAMAGED
               ? status
               : FAIL(error, status,
                      "the feature store in %s is damaged: %s. Go on from the model with "
                      "--init-from %s and another --out",
                      path_join(run, KEPT_STORE_DIRECTORY).text, error->text, run);
}

/* --- Adding a file --- */

void kept_store_replace_table(kept_store *self, feature_store *store, side_role role,
                              side_data *table)
{
    side_data *kept = &self->pending.content.sides[role];
    kept->table.layout = store->sides[role].table.layout;
    side_data_swap_rows(kept, table);
    lend(self, store);
}

muster_status kept_store_recall_tables(kept_store *self, feature_store *store, const char *run,
                                       uint64_t number, muster_error *error)
{
    if (feature_store_is_empty(store)) {
        return MUSTER_OK;
    }
    SCOPED(kept_layer_free) kept_layer earlier = {.files = {number, number}};
    const muster_status status = kept_layer_load(&earlier, store, run, error);
    if (status != MUSTER_OK) { /* Without it, a table that has changed waits for the next file. */
        return status == MUSTER_DAMAGED ? MUSTER_OK : status;
    }
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        if (store_layer_has_table(&earlier.content, role)) {
            SCOPED(side_data_free) side_data copy = {0};
            TRY(side_data_copy_rows(&copy, &earlier.content.sides[role].table, error));
            kept_store_replace_table(self, store, role, &copy);
        }
    }
    json_decref(self->recalled);
    self->recalled = json_incref(earlier.description);
    return MUSTER_OK;
}

static bool names_user(const store_layer *layer, uint64_t user)
{
    const event_log *log = &layer->events;
    return sorted_find(log->users, log->user_count, user) < log->user_count ||
           sorted_find(layer->removed, layer->removed_count, user) < layer->removed_count;
}

/* Whether a layer above number `layer`, or the pending one, adds to or removes a user. */
static bool is_named_later(const kept_store *self, size_t layer, uint64_t user)
{
    while (++layer < self->count) {
        if (names_user(&self->layers[layer].content, user)) {
            return true;
        }
    }
    return names_user(&self->pending.content, user);
}

/* Has the pending layer remove the users whose last event is from file `newest` or earlier. */
static muster_status expire_users(kept_store *self, uint64_t newest, muster_error *error)
{
    store_layer *out = &self->pending.content;
    for (size_t i = 0; i < self->count; i++) {
        const kept_layer *layer = &self->layers[i];
        if (layer->files.first > newest || layer->files.last <= self->expired_file) {
            continue;
        }
        for (size_t at = 0; at < layer->last_files.count; at++) {
            const uint64_t *user = &layer->content.events.users[at];
            const uint32_t last = layer->last_files.at[at];
            if (last > self->expired_file && last <= newest && !is_named_later(self, i, *user)) {
                TRY(ARRAY_APPEND(&out->own_removed, user, 1, error));
            }
        }
    }
    sort_u64(out->own_removed.at, out->own_removed.count);
    out->removed = out->own_removed.at;
    out->removed_count = out->own_removed.count;
    self->expired_file = newest;
    return MUSTER_OK;
}

/* Counts the users and events that the store has with the pending layer, and describes it. */
static muster_status describe_pending(kept_store *self, muster_error *error)
{
    const store_layers learned = layers_from(self, 0);
    const kept_layer *under = &self->layers[self->count - 1];
    kept_layer *pending = &self->pending;
    const store_layer *added = &pending->content;
    uint64_t events = count_events(under->description);
    pending->users = under->users - added->removed_count;
    for (size_t i = 0; i < added->removed_count; i++) {
        events -= store_layers_count(&learned, added->removed[i]);
    }
    for (size_t i = 0; i < added->events.user_count; i++) {
        const size_t had = store_layers_count(&learned, added->events.users[i]);
        events += MIN(event_log_of_user(&added->events, i).count, KEPT_EVENTS - had);
        pending->users += had == 0;
    }
    return store_layer_describe(added, under->description, events, &pending->description, error);
}

muster_status kept_store_add(kept_store *self, feature_store *store, uint32_t number,
                             uint64_t expire_after, muster_error *error)
{
    if (feature_store_is_empty(store)) {
        return MUSTER_OK;
    }
    kept_layer *pending = &self->pending;
    assert(pending->files.last == 0);
    pending->files = (file_numbers){number, number};
    TRY(event_log_keep_latest(&store->events, KEPT_EVENTS, EVENTS_IN_MEMORY, error));
    const size_t users = store->events.user_count;
    TRY(ARRAY_RESERVE(&pending->last_files, users, error));
    while (pending->last_files.count < users) {
        pending->last_files.at[pending->last_files.count++] = number;
    }
    if (number == 1) { /* The store owns its tables too. */
        pending->users = users;
        TRY(feature_store_describe(store, &pending->description, error));
        feature_store_swap_layer(store, &pending->content);
        lend(self, store);
        return MUSTER_OK;
    }
    pending->content.events = store->events;
    store->events = (event_log){0};
    TRY(number > expire_after ? expire_users(self, number - expire_after, error) : MUSTER_OK);
    return describe_pending(self, error);
}

muster_status kept_store_save(const kept_store *self, const feature_store *store,
                              const claim *owner, uint64_t number, muster_error *error)
{
    const bool is_saved = json_equal(self->recalled, self->pending.description);
    /* A layer that ends with this file or a later one is from before a restart, or from a run that
     * was replaced. That of one later file may yet be recalled, and is replaced in its turn. */
    SCOPED(list_free) file_numbers_list listed = {0};
    TRY(kept_layer_list(owner->run.text, &listed, error));
    for (size_t i = 0; i < listed.count; i++) {
        const file_numbers *next = &listed.at[i];
        const bool is_of_one_file = next->first == next->last && number > 1;
        const bool stays =
            next->last < number || (is_of_one_file && (next->last > number || is_saved));
        TRY(stays ? MUSTER_OK : kept_layer_remove(*next, owner, error));
    }
    return is_saved || feature_store_is_empty(store)
               ? MUSTER_OK
               : kept_layer_save(&self->pending, store->has_history, owner, error);
}

bool kept_store_advance(kept_store *self, feature_store *store, uint64_t files)
{
    if (self->pending.files.last == files && files > 0) {
        assert(self->count < STORE_MAX_LAYERS);
        self->layers[self->count++] = self->pending;
        self->pending = (kept_layer){0};
        json_decref(self->recalled);
        self->recalled = NULL;
        lend(self, store);
    }
    return self->count == 0 || self->layers[self->count - 1].files.last == files;
}

/* --- Merging --- */

static uint64_t events_bytes(uint64_t users, uint64_t events)
{
    return 2 * users * sizeof(uint64_t) + events * sizeof(user_event);
}

static uint64_t tables_bytes(const store_layers *layers)
{
    uint64_t words = 0;
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const side_table *table = store_layers_table(layers, role);
        words += table != NULL ? 2 * table->count + table->starts[table->count] : 0;
    }
    return words * sizeof(uint64_t);
}

static uint64_t layer_bytes(const store_layer *layer)
{
    return events_bytes(layer->events.user_count, event_log_count(&layer->events)) +
           layer->removed_count * sizeof *layer->removed +
           tables_bytes(&(store_layers){.at = {layer}, .count = 1});
}

uint64_t kept_store_bytes(const kept_store *self)
{
    const store_layers learned = layers_from(self, 0);
    const uint64_t users = self->count > 0 ? self->layers[self->count - 1].users : 0;
    return events_bytes(users, count_events(kept_store_description(self))) + tables_bytes(&learned);
}

/* The first of the layers that are to become one. It is the newest if no merge is due. */
static size_t choose_merge(const kept_store *self)
{
    const size_t newest = self->count - 1;
    uint64_t bytes[STORE_MAX_LAYERS] = {0};
    uint64_t total = 0;
    for (size_t i = 0; i <= newest; i++) {
        bytes[i] = layer_bytes(&self->layers[i].content);
        total += bytes[i];
    }
    /* The rule would merge a small store after each file, and so write it twice. */
    if (newest == 0 || (total < MERGING_LEAST_BYTES && self->count < STORE_MAX_LAYERS)) {
        return newest;
    }
    const snapshot_sizes sizes = {.base_bytes = kept_store_bytes(self),
                                  .delta_bytes = bytes[newest]};
    return merging_choose_among(bytes, newest, sizes);
}

/* Gives each user of `merged` the last file that `layer` has for them. */
static void copy_last_files(const kept_layer *layer, kept_layer *merged)
{
    const event_log *from = &layer->content.events;
    const event_log *to = &merged->content.events;
    for (size_t i = 0, at = 0; i < from->user_count; i++) {
        while (at < to->user_count && to->users[at] < from->users[i]) {
            at++;
        }
        if (at < to->user_count && to->users[at] == from->users[i]) {
            merged->last_files.at[at] = layer->last_files.at[i];
        }
    }
}

/* Replaces the layers from number `first` on by one. */
static muster_status merge(kept_store *self, size_t first, feature_store *store, const claim *owner,
                           muster_error *error)
{
    const kept_layer *newest = &self->layers[self->count - 1];
    const store_layers merging = layers_from(self, first);
    SCOPED(kept_layer_free)
    kept_layer merged = {.files = {self->layers[first].files.first, newest->files.last},
                         .description = json_incref(newest->description),
                         .users = newest->users};
    TRY(store_layers_merge(&merging, first > 0, EVENTS_IN_MEMORY, &merged.content, error));
    merged.last_files.count = merged.content.events.user_count;
    TRY(ARRAY_RESERVE(&merged.last_files, merged.last_files.count, error));
    for (size_t i = first; i < self->count; i++) {
        copy_last_files(&self->layers[i], &merged);
    }
    TRY(kept_layer_save(&merged, store->has_history, owner, error));
    while (self->count > first) {
        kept_layer_free(&self->layers[--self->count]);
    }
    self->layers[self->count++] = merged;
    merged = (kept_layer){0};
    lend(self, store);
    return MUSTER_OK;
}

/* Whether the store after some file from `oldest` to `newest` has this layer. */
static bool is_needed(const file_numbers_list *listed, file_numbers layer, uint64_t oldest,
                      uint64_t newest)
{
    for (uint64_t number = MAX(oldest, layer.last); number <= newest; number++) {
        uint64_t last = number;
        while (last > layer.last) {
            last = MAX(kept_layer_longest(listed, last), 1) - 1;
        }
        if (last == layer.last) {
            return kept_layer_longest(listed, last) == layer.first;
        }
    }
    return false;
}

muster_status kept_store_compact(kept_store *self, feature_store *store, const claim *owner,
                                 uint64_t keep, muster_error *error)
{
    if (self->count == 0) {
        return MUSTER_OK;
    }
    const size_t first = choose_merge(self);
    TRY(first + 1 < self->count ? merge(self, first, store, owner, error) : MUSTER_OK);
    const uint64_t newest = self->layers[self->count - 1].files.last;
    const uint64_t oldest = newest - MIN(newest, keep);
    SCOPED(list_free) file_numbers_list listed = {0};
    TRY(kept_layer_list(owner->run.text, &listed, error));
    for (size_t i = 0; i < listed.count; i++) {
        const file_numbers layer = listed.at[i];
        /* The layer of one recent file is recalled if that file has to be learned again. */
        const bool stays = layer.first >= oldest || layer.last > newest ||
                           is_needed(&listed, layer, oldest, newest);
        TRY(stays ? MUSTER_OK : kept_layer_remove(layer, owner, error));
    }
    return MUSTER_OK;
}

void kept_store_free(kept_store *self)
{
    for (size_t i = 0; i < STORE_MAX_LAYERS; i++) {
        kept_layer_free(&self->layers[i]);
    }
    kept_layer_free(&self->pending);
    json_decref(self->recalled);
}
