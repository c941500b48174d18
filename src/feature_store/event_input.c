#include "feature_store/event_input.h"

typedef struct {
    const feature_store *store;
    bool needs_positive; /* Only rows with a positive first label are events. */
    encoder encoder;
    encoded *threads; /* Each thread's current chunk. */
    sorter unsorted;
} event_reader;

static muster_status encode_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    event_reader *self = context;
    return encoder_work(&self->encoder, chunk, &self->threads[chunk->thread], error);
}

static muster_status collect_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    event_reader *self = context;
    const feature_store *store = self->store;
    const encoded *rows = &self->threads[chunk->thread];
    const uint64_t *row = rows->words.at;
    for (size_t i = 0; i < rows->count; i++, row += row_words(row)) {
        const uint64_t user = row[store->id_words[SIDE_USERS]];
        const user_event added = {.time = rows->events.at[i].time,
                                  .item = row[store->id_words[SIDE_ITEMS]]};
        if (user != store->missing_ids[SIDE_USERS] &&
            added.item != store->missing_ids[SIDE_ITEMS] &&
            (!self->needs_positive || row_label(row))) {
            TRY(event_log_collect(&self->unsorted, user, added, error));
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
    return event_log_build(out, &self->unsorted, plan->earlier != NULL ? plan->earlier : &no_events,
                           plan->storage, error);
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
    return status;
}
