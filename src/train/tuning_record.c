#include "train/tuning_record.h"

#include "base/document.h"
#include "checkpoint/run_directory.h"
#include "train/identity.h"

#define FILE_NAME "tuning.json"

static const document_format FORMAT = {.name = "muster-tuning",
                                       .title = "record of tuning",
                                       .version = 1,
                                       .max_bytes = (size_t)128 << 20};

/* A run without --tune may have a file of the user's under the record's name. */
static bool has_record(const char *run)
{
    bool is_ours = false;
    muster_error ignored;
    return run_directory_has_format(run, FILE_NAME, FORMAT.name, &is_ours, &ignored) == MUSTER_OK &&
           is_ours;
}

muster_status tuning_record_read(const train_settings *settings, json_t **out, muster_error *error)
{
    const path name = path_join(settings->run, FILE_NAME);
    *out = NULL;
    TRY(settings->trials > 0 ? run_directory_check_file(settings->run, FILE_NAME, error)
                             : MUSTER_OK);
    if (settings->is_fresh || !has_record(settings->run)) {
        return MUSTER_OK;
    }
    const muster_status status = document_load(&FORMAT, name.text, out, error);
    if (status == MUSTER_DAMAGED) {
        job_events_warn(settings->events, "%s, and is passed over", error->text);
        return MUSTER_OK;
    }
    return status;
}

/* NULL if memory runs out. */
static json_t *given_flags(const train_settings *settings)
{
    json_t *given = json_copy(settings->proposal);
    if (settings->trials > 0) {
        json_object_set_new(given, "tune", json_sprintf("%zu", settings->trials));
    }
    return given;
}

muster_status tuning_record_create(const train_settings *settings, const training_plan *defaults,
                                   json_t **out, muster_error *error)
{
    *out = json_pack("{sO so s[]}", "identity", defaults->identity, "given", given_flags(settings),
                     "trials");
    return *out != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

muster_status tuning_record_add_trial(json_t *record, json_t *flags, muster_error *error)
{
    return json_array_append_new(json_object_get(record, "trials"),
                                 json_pack("{so s[]}", "flags", flags, "results")) == 0
               ? MUSTER_OK
               : FAIL_MEMORY(error);
}

muster_status tuning_record_check(const json_t *record, const train_settings *settings,
                                  const training_plan *defaults, muster_error *error)
{
    TRY(identity_check(json_object_get(record, "identity"), defaults->identity, settings->run,
                       error));
    json_t *before = json_pack("{sO*}", "settings", json_object_get(record, "given"));
    json_t *now = json_pack("{so}", "settings", given_flags(settings));
    const muster_status status = before != NULL && now != NULL
                                     ? identity_check(before, now, settings->run, error)
                                     : FAIL_MEMORY(error);
    json_decref(before);
    json_decref(now);
    TRY(status);
    const bool is_whole = json_array_size(json_object_get(record, "trials")) == settings->trials &&
                          json_count_at(record, "winner") < settings->trials;
    return is_whole ? MUSTER_OK
                    : FAIL(error, MUSTER_DAMAGED, "%s is not whole",
                           path_join(settings->run, FILE_NAME).text);
}

muster_status tuning_record_write(json_t *record, const claim *owner, muster_error *error)
{
    const path draft = claim_draft(owner, FILE_NAME);
    json_t *members =
        json_pack("{sO sO sO sO*}", "identity", json_object_get(record, "identity"), "given",
                  json_object_get(record, "given"), "trials", json_object_get(record, "trials"),
                  "winner", json_object_get(record, "winner"));
    TRY(document_save(&FORMAT, draft.text, members, error));
    return claim_commit(owner, draft.text, FILE_NAME, error);
}

muster_status tuning_record_remove(const claim *owner, muster_error *error)
{
    return has_record(owner->run.text) ? claim_remove(owner, FILE_NAME, error) : MUSTER_OK;
}
