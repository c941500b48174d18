#include "train/old_model.h"

#include "base/document.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/run_directory.h"
#include "train/identity.h"

#include <sys/stat.h>

#define FILE_NAME ".old-model.json"

static const document_format FORMAT = {
    .name = "muster-old-model", .title = "record", .version = 1, .max_bytes = 4096};

muster_status old_model_check_names(const char *run, bool is_fresh, muster_error *error)
{
    TRY(run_directory_check_file(run, FILE_NAME, error));
    /* A rerun may find that the model behind a link needs no replacing. The export checks again. */
    const path name = path_join(run, MODEL_FILE_NAME);
    struct stat info;
    const bool is_link = lstat(name.text, &info) == 0 && S_ISLNK(info.st_mode);
    return is_link && !is_fresh && path_exists(name.text)
               ? MUSTER_OK
               : run_directory_check_file(run, MODEL_FILE_NAME, error);
}

muster_status old_model_read(const char *run, old_model *out, muster_error *error)
{
    const path name = path_join(run, FILE_NAME);
    json_t *root;
    const muster_status status = document_load(&FORMAT, name.text, &root, error);
    if (json_is_true(json_object_get(root, "is_discarded"))) {
        *out = OLD_MODEL_DISCARDED;
    } else { /* A damaged record must not cost the model. */
        *out = path_exists(name.text) ? OLD_MODEL_PROTECTED : OLD_MODEL_OF_THIS_RUN;
    }
    json_decref(root);
    return status == MUSTER_DAMAGED ? MUSTER_OK : status;
}

muster_status old_model_read_identity(const char *run, json_t **out, muster_error *error)
{
    manifest newest = {0};
    old_model standing;
    *out = NULL;
    TRY(old_model_read(run, &standing, error));
    TRY(checkpoint_peek(run, &newest, error));
    *out = json_incref(json_object_get(newest.state, "identity"));
    manifest_free(&newest);
    if (*out != NULL || standing == OLD_MODEL_DISCARDED) {
        return MUSTER_OK;
    }
    model existing;
    muster_error ignored; /* old_model_check() reports a model that does not open. */
    if (model_open_for(&existing, run, MODEL_INSPECTING, &ignored) == MUSTER_OK) {
        *out = json_incref(existing.metadata);
    }
    model_close(&existing);
    return MUSTER_OK;
}

muster_status old_model_record(const claim *owner, old_model standing, muster_error *error)
{
    if (standing == OLD_MODEL_OF_THIS_RUN) {
        return claim_remove(owner, FILE_NAME, error);
    }
    const path draft = claim_draft(owner, FILE_NAME);
    TRY(document_save(&FORMAT, draft.text,
                      json_pack("{sb}", "is_discarded", standing == OLD_MODEL_DISCARDED), error));
    return claim_commit(owner, draft.text, FILE_NAME, error);
}

muster_status old_model_refuse(const char *run, uint64_t old_step, uint64_t new_step,
                               muster_error *error)
{
    return FAIL(error, MUSTER_INVALID,
                "%s is a finished model of step %s whose checkpoint is gone, and this run would "
                "replace it by one of step %s. Move it away, choose another --out, or replace it "
                "with --fresh",
                path_join(run, MODEL_FILE_NAME).text, text_count(old_step).text,
                text_count(new_step).text);
}

/* With validation the exported step is the best one, which is not known in advance. */
static muster_status check_length(const char *run, uint64_t old_step, const schedule *planned,
                                  bool has_checkpoint, muster_error *error)
{
    const bool may_go_further = has_checkpoint || planned->validate_every != SCHEDULE_NEVER;
    return planned->last_step == old_step || (planned->last_step > old_step && may_go_further)
               ? MUSTER_OK
               : old_model_refuse(run, old_step, planned->last_step, error);
}

muster_status old_model_check(const char *run, json_t *identity, const schedule *planned,
                              const manifest *newest, bool *needs_protection, muster_error *error)
{
    const bool has_checkpoint = newest->state != NULL;
    old_model standing;
    *needs_protection = false;
    TRY(old_model_read(run, &standing, error));
    if (standing == OLD_MODEL_DISCARDED || !path_exists(path_join(run, MODEL_FILE_NAME).text)) {
        return MUSTER_OK;
    }
    model existing;
    muster_status status = model_open_for(&existing, run, MODEL_INSPECTING, error);
    if (status == MUSTER_OK) {
        status = identity_check(existing.metadata, identity, run, error);
        *needs_protection = !has_checkpoint;
    } else if (status == MUSTER_DAMAGED && has_checkpoint) { /* The export will mend it. */
        model_close(&existing);
        return run_directory_check_file(run, MODEL_FILE_NAME, error);
    } else {
        error_format(error, "%s. Choose another --out, or replace it with --fresh", error->text);
    }
    const uint64_t old_step = json_count_at(existing.metadata, "step");
    model_close(&existing);
    TRY(status);
    return check_length(run, old_step, planned, has_checkpoint, error);
}

/* Leaves `out` as it is if the run has no model that opens, or if --fresh has given its model up.
 * The trainer reports a model that does not open when it compares the two runs. */
static muster_status follow_model(const char *run, schema *out, muster_error *error)
{
    old_model standing;
    TRY(old_model_read(run, &standing, error));
    if (standing == OLD_MODEL_DISCARDED) {
        return MUSTER_OK;
    }
    model existing;
    muster_error ignored;
    if (model_open_for(&existing, run, MODEL_INSPECTING, &ignored) == MUSTER_OK) {
        out->rules = existing.schema.rules;
        out->is_unversioned = existing.schema.is_unversioned;
    }
    model_close(&existing);
    return MUSTER_OK;
}

muster_status old_model_read_rules(const char *run, schema *out, muster_error *error)
{
    SCOPED(manifest_free) manifest newest = {0};
    TRY(checkpoint_peek(run, &newest, error));
    const json_t *stored = json_object_get(json_object_get(newest.state, "identity"), "schema");
    return stored != NULL ? schema_read_rules(out, stored, error) : follow_model(run, out, error);
}
