#include "feature_store/event_input.h"

typedef struct {
    feature_store *store;
    bool needs_positive;    /* Only rows with a positive first label are events. */
    bool has_own_histories; /* Some row has the column that replaces the log's history. */
    encoder encoder;
    encoded *threads; /* Each thread's current chunk. */
    sorter unsorted;
} event_reader;

static muster_status encode_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    event_reader *self = context;
    return encoder_work(&self->encoder, chunk, &self->threads[chunk->thread], error);
}

/* `row` is what row number `number` of the chunk was encoded as. */
static muster_status collect_names(feature_store *store, scan_chunk *chunk, size_t number,
                                   const uint64_t *row, muster_error *error)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const size_t word = store->id_words[role]; /* A category's follows the header. */
        TRY(id_collector_add(&store->found_names[role], row[word],
                             scan_text(chunk, number, word - 1), error));
    }
    return MUSTER_OK;
}

static muster_status collect_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    event_reader *self = context;
    feature_store *store = self->store;
    const encoded *rows = &self->threads[chunk->thread];
    const uint64_t *row = rows->words.at;
    for (size_t i = 0, number = 0; i < rows->count; i++, number++, row += row_words(row)) {
        while (chunk->rows.at[number].is_bad) {
            number++;
        }
        self->has_own_histories |= !store->main->is_retrieval && rows->events.at[i].has_history;
        const uint64_t user = row[store->id_words[SIDE_USERS]];
        const user_event added = {.time = encoded_time(rows, i),
                                  .item = row[store->id_words[SIDE_ITEMS]]};
        if (user != store->missing_ids[SIDE_USERS] &&
            added.item != store->missing_ids[SIDE_ITEMS] &&
            (!self->needs_positive || row_label(row))) {
            TRY(event_log_collect(&self->unsorted, user, added, error));
            TRY(store->main->is_retrieval ? collect_names(store, chunk, number, row, error)
                                          : MUSTER_OK);
        }
    }
    return MUSTER_OK;
}

static muster_status read_log(event_reader *self, const input *from, const event_input_plan *plan,
                              event_log *out, muster_error *error)
{
    static const event_log no_events;
    const schema *main = self->store->main;
    TRY(encoder_open(&self->encoder, main, plan->encoding, error));
    self->encoder.wanted.warns = false; /* The pass that loads the rows does. */
    const scan_sink sink = {.stage = "listing events",
                            .total = plan->expected_rows,
                            .context = self,
                            .work = encode_chunk,
                            .commit = collect_chunk};
    const scan_needs needs = {.costs = {.splits_lists = schema_has_lists(main)},
                              .held_bytes = plan->borrowed_bytes};
    scan_totals totals;
    TRY(scan_run_with(from, &self->encoder.wanted, &sink, needs, &totals, error));
    event_storage storage = plan->storage;
    storage.memory_bytes = main->is_retrieval ? UINT64_MAX : storage.memory_bytes;
    storage.drops_repeats = main->is_retrieval; /* Two towers add a repeat to the event's weight. */
    return event_log_build(out, &self->unsorted,
                           plan->earlier != NULL ? &plan->earlier->events : &no_events, storage,
                           error);
}

/* Sets the names and the popularity of a retrieval model's store, which has its events. */
static muster_status finish_names(feature_store *store, const feature_store *earlier,
                                  muster_error *error)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        id_collector *found = &store->found_names[role];
        TRY(earlier != NULL ? id_collector_add_all(found, &earlier->names[role], error)
                            : MUSTER_OK);
        TRY(id_collector_finish(found, &store->names[role], error));
        id_collector_free(found);
    }
    const id_names *items = &store->names[SIDE_ITEMS];
    u64_array *counts = &store->own_popularity;
    TRY(ALLOCATE(&counts->at, items->count, error));
    counts->count = counts->capacity = items->count;
    store->popularity = counts->at;
    for (size_t i = 0; i < event_log_count(&store->events); i++) {
        const size_t item = id_names_find(items, store->events.events[i].item);
        if (item == items->count) {
            return FAIL(error, MUSTER_DAMAGED,
                        "the model of --init-from has an event of an item that it does not list");
        }
        counts->at[item]++;
    }
    return MUSTER_OK;
}

muster_status event_input_read(feature_store *store, const input *from,
                               const event_input_plan *plan, muster_error *error)
{
    const schema *main = store->main;
    event_reader self = {.store = store,
                         .needs_positive =
                             main->heads.count > 0 && main->heads.at[0].rule.loss == LOSS_LOGISTIC,
                         .unsorted = sorter_make(plan->storage.directory, plan->sorting_bytes)};
    const size_t threads = pool_threads(from->settings.threads);
    TRY(ALLOCATE(&self.threads, threads, error));
    const muster_status status = read_log(&self, from, plan, &store->events, error);
    for (size_t i = 0; i < threads; i++) {
        encoded_free(&self.threads[i]);
    }
    free(self.threads);
    encoder_close(&self.encoder);
    sorter_free(&self.unsorted);
    TRY(status);
    if (main->is_retrieval) {
        return finish_names(store, plan->earlier, error);
    }
    if (plan->warns_if_empty && store->events.user_count == 0 && !self.has_own_histories) {
        job_events_warn(from->settings.events, "every history is empty, since no row has %s",
                        self.needs_positive ? "a user, an item and a first label of at least 0.5"
                                            : "both a user and an item");
    }
    return MUSTER_OK;
}
