#include "train/joined_input.h"

#include "party/joined.h"

static muster_status check_one(task *job, const char *name, bool trains, muster_error *error)
{
    json_t *manifest;
    TRY(joined_read(name, &manifest, error));
    if (manifest == NULL && path_exists(path_join(name, JOINED_WORK).text)) {
        return FAIL(error, MUSTER_INVALID, "the join in %s has not finished; run it again", name);
    }
    if (manifest == NULL || !trains) {
        json_decref(manifest);
        return MUSTER_OK;
    }
    if (json_real_at(manifest, "negative_rate") > 0 &&
        json_real_at(manifest, "negative_rate") < 1) {
        watcher_warn(&job->watcher,
                     "%s keeps only a share of %g of the unjoined rows, and the probabilities are "
                     "not corrected for that",
                     name, json_real_at(manifest, "negative_rate"));
    }
    const muster_status status =
        strings_add(&job->options.ignore, span_of(json_text_at(manifest, "id_column")), error);
    json_decref(manifest);
    return status;
}

muster_status joined_input_check(task *job, bool trains, muster_error *error)
{
    for (size_t i = trains ? 0 : 1; i < job->operands.count; i++) {
        TRY(check_one(job, job->operands.items[i], trains, error));
    }
    for (size_t i = 0; i < job->options.valid.count; i++) {
        TRY(check_one(job, job->options.valid.items[i], false, error));
    }
    return MUSTER_OK;
}
