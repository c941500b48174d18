#include "checkpoint/checkpoint.h"

#include "checkpoint/records.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "step-"

path checkpoint_name(uint64_t step)
{
    return path_format(CHECKPOINT_DIRECTORY "/" PREFIX "%012" PRIu64, step);
}

/* Other files in the directory are not ours, and are left alone. */
muster_status checkpoint_list(const char *run, u64_array *steps, muster_error *error)
{
    strings names = {0};
    muster_status status = directory_list(path_join(run, CHECKPOINT_DIRECTORY).text, &names, error);
    for (size_t i = 0; status == MUSTER_OK && i < names.count; i++) {
        const char *name = names.items[i];
        const uint64_t step = strtoull(name + strcspn(name, "0123456789"), NULL, 10);
        if (strcmp(checkpoint_name(step).text, path_join(CHECKPOINT_DIRECTORY, name).text) == 0) {
            status = ARRAY_APPEND(steps, &step, 1, error);
        }
    }
    strings_free(&names);
    return status;
}

muster_status checkpoint_read(const char *run, uint64_t step, manifest *out, muster_error *error)
{
    TRY(manifest_read(out, path_join(run, checkpoint_name(step).text).text, error));
    if (out->step != step) {
        manifest_free(out);
        return FAIL(error, MUSTER_DAMAGED, "%s holds another step", out->directory.text);
    }
    return MUSTER_OK;
}

muster_status checkpoint_peek(const char *run, manifest *out, muster_error *error)
{
    u64_array steps = {0};
    muster_status status = checkpoint_list(run, &steps, error);
    manifest_free(out);
    while (status == MUSTER_OK && out->state == NULL && steps.count > 0) {
        status = checkpoint_read(run, steps.at[--steps.count], out, error);
        status = status == MUSTER_DAMAGED ? MUSTER_OK : status;
    }
    free(steps.at);
    return status;
}

/* NFS gives a name that begins with ".nfs" to a file that was removed while it was open. */
static bool is_checkpoint_file(const char *directory, const char *name)
{
    struct stat info;
    const bool has_our_name = strcmp(name, MANIFEST_FILE_NAME) == 0 || records_is_file_name(name) ||
                              strncmp(name, ".nfs", strlen(".nfs")) == 0;
    return has_our_name && lstat(path_join(directory, name).text, &info) == 0 &&
           S_ISREG(info.st_mode);
}

muster_status checkpoint_check_removable(const char *run, uint64_t step, muster_error *error)
{
    const path directory = path_join(run, checkpoint_name(step).text);
    struct stat info;
    if (lstat(directory.text, &info) != 0 ||
        (S_ISDIR(info.st_mode) && access(directory.text, X_OK) != 0)) {
        return FAIL_SYSTEM(error, "examine", directory.text);
    }
    if (!S_ISDIR(info.st_mode)) {
        return FAIL(error, MUSTER_INVALID,
                    "%s was not made by Muster, and has the name of a checkpoint; move it away",
                    directory.text);
    }
    strings names = {0};
    muster_status status = directory_list(directory.text, &names, error);
    for (size_t i = 0; status == MUSTER_OK && i < names.count; i++) {
        if (!is_checkpoint_file(directory.text, names.items[i])) {
            status = FAIL(error, MUSTER_INVALID,
                          "%s was not made by Muster, and is in a checkpoint that has to be "
                          "removed; move it away",
                          path_join(directory.text, names.items[i]).text);
        }
    }
    strings_free(&names);
    return status;
}

static muster_status remove_checkpoint(const claim *owner, uint64_t step, muster_error *error)
{
    TRY(checkpoint_check_removable(owner->run.text, step, error));
    return claim_remove(owner, checkpoint_name(step).text, error);
}

static muster_status verify(const char *run, uint64_t step, pool *threads, manifest *out,
                            muster_error *error)
{
    TRY(checkpoint_read(run, step, out, error));
    TRY(records_verify(out, threads, error));
    if (out->best_step == MANIFEST_NO_STEP || out->best_step == step) {
        return MUSTER_OK;
    }
    manifest best = {0};
    muster_status status = checkpoint_read(run, out->best_step, &best, error);
    if (status == MUSTER_OK) {
        status = records_verify(&best, threads, error);
    }
    manifest_free(&best);
    return status;
}

muster_status checkpoint_recover(const claim *owner, pool *threads, job_events *events,
                                 manifest *out, muster_error *error)
{
    u64_array steps = {0};
    muster_status status = checkpoint_list(owner->run.text, &steps, error);
    manifest_free(out);
    while (status == MUSTER_OK && out->state == NULL && steps.count > 0) {
        const uint64_t step = steps.at[--steps.count];
        status = verify(owner->run.text, step, threads, out, error);
        if (status == MUSTER_DAMAGED) {
            manifest_free(out);
            job_events_warn(
                events, "the checkpoint of step %" PRIu64 " is damaged (%s); falling back to %s",
                step, error->text, steps.count > 0 ? "an older one" : "the start");
            status = remove_checkpoint(owner, step, error);
        }
    }
    free(steps.at);
    TRY(status);
    /* If it was a run's last, it may not have been synced, and the next ones may build on it. */
    return out->state != NULL ? records_sync_newest_layer(out, error) : MUSTER_OK;
}

muster_status checkpoint_clear(const claim *owner, uint64_t first_step, muster_error *error)
{
    u64_array steps = {0};
    muster_status status = checkpoint_list(owner->run.text, &steps, error);
    /* Newest first, so that a crash leaves none without its best. */
    while (status == MUSTER_OK && steps.count > 0 && steps.at[steps.count - 1] >= first_step) {
        status = remove_checkpoint(owner, steps.at[--steps.count], error);
    }
    free(steps.at);
    const path directory = path_join(owner->run.text, CHECKPOINT_DIRECTORY);
    return status == MUSTER_OK && path_exists(directory.text)
               ? directory_sync(directory.text, error)
               : status;
}

muster_status checkpoint_begin(const claim *owner, manifest *draft, muster_error *error)
{
    draft->generation = owner->generation;
    draft->directory = claim_unique_draft(owner, "checkpoint");
    /* Not directory_make(), which would bring a lost claim's directory back. */
    return mkdir(draft->directory.text, 0777) == 0
               ? MUSTER_OK
               : FAIL_SYSTEM(error, "create the directory", draft->directory.text);
}

/* Sets *layer to the one to write. If that is a delta, begins the draft with the layers
 * below it. */
static muster_status begin_from_parent(const claim *owner, manifest *draft, snapshot_sizes sizes,
                                       size_t *layer, muster_error *error)
{
    SCOPED(manifest_free) manifest parent = {0};
    TRY(checkpoint_read(owner->run.text, sizes.parent_step, &parent, error));
    *layer = merging_choose_layer(&parent, sizes);
    if (*layer == 0) {
        return MUSTER_OK;
    }
    memcpy(draft->shards, parent.shards, sizeof draft->shards);
    memcpy(draft->deltas, parent.deltas, sizeof draft->deltas);
    draft->delta_count = *layer - 1;
    TRY(checkpoint_begin(owner, draft, error));
    muster_status status = records_link(draft, parent.directory.text, error);
    status = status == MUSTER_OK ? records_check_sizes(draft, error) : status;
    if (status != MUSTER_OK) {
        path_remove(draft->directory.text);
    }
    return status;
}

muster_status checkpoint_write(const claim *owner, manifest *draft, const snapshot_source *taken,
                               bool may_skip_sync, muster_error *error)
{
    size_t layer = 0;
    muster_error ignored; /* Whatever keeps a delta from being written, a base will do. */
    const bool has_parent =
        taken->sizes.parent_step < draft->step && taken->sizes.base_bytes >= MERGING_LEAST_BYTES;
    if (has_parent &&
        begin_from_parent(owner, draft, taken->sizes, &layer, &ignored) != MUSTER_OK) {
        layer = 0;
    }
    draft->delta_count = layer;
    shard_record *records = draft->shards;
    if (layer == 0) {
        TRY(checkpoint_begin(owner, draft, error));
    } else {
        draft->deltas[layer - 1].step = draft->step;
        records = draft->deltas[layer - 1].shards;
    }
    const layer_job job = {.run = owner->run.text,
                           .directory = draft->directory.text,
                           .step = draft->step,
                           .layer = layer,
                           .may_skip_sync = may_skip_sync};
    return taken->write(taken->context, &job, records, error);
}

/* A new best is always saved, so the best of each kept checkpoint is either kept anyway or is the
 * best of the oldest one. */
muster_status checkpoint_prune(const claim *owner, uint64_t best_step, size_t keep,
                               muster_error *error)
{
    u64_array steps = {0};
    manifest oldest = {.best_step = best_step};
    muster_status status = checkpoint_list(owner->run.text, &steps, error);
    const size_t spare = steps.count > keep ? steps.count - keep : 0;
    if (status == MUSTER_OK && spare > 0) {
        status = checkpoint_read(owner->run.text, steps.at[spare], &oldest, error);
        status = status == MUSTER_DAMAGED ? MUSTER_OK : status;
    }
    for (size_t i = 0; status == MUSTER_OK && i < spare; i++) {
        muster_error ignored; /* One that is unreadable or holds a user's file just stays. */
        if (steps.at[i] != oldest.best_step && steps.at[i] != best_step &&
            checkpoint_check_removable(owner->run.text, steps.at[i], &ignored) == MUSTER_OK) {
            status = claim_remove(owner, checkpoint_name(steps.at[i]).text, error);
        }
    }
    manifest_free(&oldest);
    free(steps.at);
    return status;
}

static muster_status publish(const claim *owner, const manifest *draft, muster_error *error)
{
    if (records_check_sizes(draft, error) != MUSTER_OK) {
        return FAIL(error, MUSTER_IO, "the checkpoint of step %" PRIu64 " was not saved: %s",
                    draft->step, error->text);
    }
    TRY(manifest_write(draft, error));
    TRY(directory_sync(draft->directory.text, error));
    TRY(directory_make(path_join(owner->run.text, CHECKPOINT_DIRECTORY).text, error));
    return claim_commit(owner, draft->directory.text, checkpoint_name(draft->step).text, error);
}

muster_status checkpoint_commit(const claim *owner, manifest *draft, muster_status written,
                                size_t keep, muster_error *error)
{
    const muster_status status = written == MUSTER_OK ? publish(owner, draft, error) : written;
    if (status != MUSTER_OK) {
        path_remove(draft->directory.text); /* On a full disk, give the space back. */
        return status;
    }
    draft->directory = path_join(owner->run.text, checkpoint_name(draft->step).text);
    return checkpoint_prune(owner, draft->best_step, keep, error);
}
