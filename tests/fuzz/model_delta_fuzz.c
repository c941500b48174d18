/* A U32 count of bytes, a whole model of so many, and a delta on it. They are opened as a server
 * opens them, and merged for training. Both ways must give each id the same weights, and each user
 * the same history. */
#include "support.h"

#include "kernel/kernel.h"
#include "model/shared_model.h"

static muster_status save_files(span bytes, muster_error *error)
{
    uint32_t base_bytes = UINT32_MAX;
    memcpy(&base_bytes, bytes.data, MIN(bytes.size, sizeof base_bytes));
    if ((uint64_t)base_bytes + sizeof base_bytes > bytes.size) {
        return FAIL(error, MUSTER_INVALID, "the input is too short");
    }
    const span base = {bytes.data + sizeof base_bytes, base_bytes};
    TRY(directory_make(path_join(fuzz_directory(), MODEL_LAYERS_DIRECTORY).text, error));
    fuzz_save(model_layer_name(0).text, base);
    fuzz_save(MODEL_FILE_NAME,
              (span){base.data + base.size, bytes.size - sizeof base_bytes - base.size});
    return MUSTER_OK;
}

/* `layered` has its events in layers, and `merged` in one log. */
static muster_status compare_histories(const feature_store *layered, const feature_store *merged,
                                       muster_error *error)
{
    for (size_t layer = 0; layer < layered->layers.count; layer++) {
        const event_log *log = &layered->layers.at[layer]->events;
        for (size_t i = 0; i < log->user_count; i++) {
            const int64_t time = event_log_of_user(log, i).at[0].time;
            user_event found[SEQUENCE_MAX_EVENTS];
            const size_t count =
                store_layers_before(&layered->layers, log->users[i], time, COUNT_OF(found), found);
            event_span expected;
            TRY(event_log_before(&merged->events, log->users[i], time, COUNT_OF(found), NULL,
                                 &expected, error));
            if (count != expected.count ||
                (count > 0 && memcmp(found, expected.at, count * sizeof *found) != 0)) {
                abort();
            }
        }
    }
    return MUSTER_OK;
}

muster_status fuzz_one(span bytes, muster_error *error)
{
    SCOPED(shared_model_close) shared_model shared = {0};
    SCOPED(model_close) model merged = {0};
    model view;
    TRY(save_files(bytes, error));
    TRY(shared_model_open(&shared, fuzz_directory(), NULL, &view, error));
    TRY(model_open_for(&merged, fuzz_directory(), MODEL_TRAINING, error));
    const sorted_ids *ids = &merged.learned;
    for (uint64_t i = 0; i < ids->count; i++) {
        float pulled[1 + KERNEL_MAX_DIM];
        sorted_ids_pull(view.pulled, view.pulled_count, ids->keys + i, 1, pulled);
        if (memcmp((const char *)pulled, (const char *)(ids->weights + i * ids->width),
                   ids->width * sizeof *pulled) != 0) {
            abort();
        }
    }
    return compare_histories(&view.store, &merged.store, error);
}
