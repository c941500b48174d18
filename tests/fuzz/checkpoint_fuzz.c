/* A checkpoint's manifest, a NUL, and its one file of shards, for an lr model with Adagrad. */
#include "support.h"

#include "checkpoint/records.h"
#include "checkpoint/shards.h"
#include "party/leak.h"
#include "train/identity.h"
#include "train/schedule.h"

static muster_status read_state(const manifest *saved, muster_error *error)
{
    static leak counts;
    leak_from_json(&counts, json_object_get(saved->state, "leak"));
    const schedule planned = {
        .last_step = SCHEDULE_NEVER, .patience = SCHEDULE_NEVER, .steps_per_epoch = 1};
    TRY(schedule_check(&planned, "--epochs", saved, "run", error));
    json_t *identity = json_object_get(saved->state, "identity");
    muster_error differences; /* With none at all, every part of it is spelled out. */
    const muster_status compared = identity_check(identity, NULL, "run", &differences);
    (void)compared;
    return identity_check(identity, identity, "run", error);
}

static muster_status load(manifest *saved, store *held, muster_error *error)
{
    const store_plan sizes = {.rules = {.width = 1}, .dense_count = 1, .max_bytes = FUZZ_MAX_BYTES};
    TRY(manifest_read(saved, fuzz_directory(), error));
    TRY(read_state(saved, error));
    TRY(records_verify(saved, NULL, error));
    TRY(store_open(held, &sizes, ALL_SHARDS, 0, fuzz_command()->kernel, error));
    return shards_load(held, saved, true, NULL, error);
}

muster_status fuzz_one(span bytes, muster_error *error)
{
    manifest saved = {0};
    store held = {0};
    fuzz_save("manifest.json", fuzz_take_text(&bytes));
    fuzz_save("shards-00.bin", bytes);
    const muster_status status = load(&saved, &held, error);
    store_close(&held);
    manifest_free(&saved);
    return status;
}
