/* The manifest of a checkpoint of step 2, a NUL, and the bytes of every file that it names: those
 * of the base, and of deltas of steps 1 and 2. It is a program's, or that of an lr model with
 * Adagrad. What loads is then saved again, as a delta that merges those two. */
#include "support.h"

#include "checkpoint/records.h"
#include "checkpoint/shards.h"

#define STEP 2

static muster_status save_files(span bytes, muster_error *error)
{
    const path name = checkpoint_name(STEP);
    TRY(directory_make(path_join(fuzz_directory(), name.text).text, error));
    fuzz_save(path_join(name.text, MANIFEST_FILE_NAME).text, fuzz_take_text(&bytes));
    fuzz_save(records_base_file(name.text, 0).text, bytes);
    for (uint64_t step = 1; step <= STEP; step++) {
        fuzz_save(records_delta_file(name.text, step, 0).text, bytes);
    }
    return MUSTER_OK;
}

static bool is_odd(void *context, const entry *candidate)
{
    return candidate->key % 2 == 1;
}

muster_status fuzz_one(span bytes, muster_error *error)
{
    SCOPED(manifest_free) manifest saved = {0};
    SCOPED(store_close) store held = {0};
    TRY(save_files(bytes, error));
    TRY(checkpoint_read(fuzz_directory(), STEP, &saved, error));
    TRY(records_verify(&saved, NULL, error));
    const size_t is_model = json_object_get(saved.state, "program") == NULL;
    const store_plan sizes = {
        .rules = {.width = is_model}, .dense_count = is_model, .max_bytes = FUZZ_MAX_BYTES};
    TRY(store_open(&held, &sizes, (range){0, 2}, 0, fuzz_command()->kernel, error));
    TRY(shards_load(&held, &saved, true, NULL, error));
    for (size_t i = 0; i < held.tables.count; i++) {
        table_remove_where(&held.tables.at[i]->rows, 0, is_odd, NULL);
    }
    TRY(store_take_snapshot(&held, fuzz_directory(), error));
    const layer_job job = {.run = fuzz_directory(),
                           .directory = fuzz_directory(),
                           .step = STEP + 1,
                           .layer = 1,
                           .may_skip_sync = true};
    return shards_write(&held, &job, NULL, NULL, saved.shards, error);
}
