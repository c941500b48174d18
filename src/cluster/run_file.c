#include "cluster/run_file.h"

#include "base/document.h"

#include <stdio.h>

static const document_format FORMAT = {.name = "muster-run",
                                       .title = "run",
                                       .version = 1,
                                       .max_bytes = (size_t)64 << 10,
                                       .may_lack_checksum = true};

static const char *const STATE_NAMES[] = {"running", "finished", "stopped", "failed"};

const char *run_state_name(run_state state)
{
    return STATE_NAMES[state];
}

static muster_status parse(const json_t *root, const char *name, run_record *out,
                           muster_error *error)
{
    *out = (run_record){.id = text_excerpt(span_of(json_text_at(root, "run_id"))),
                        .generation = json_count_at(root, "generation"),
                        .step = json_count_at(root, "step"),
                        .host = text_format("%s", json_text_at(root, "host")),
                        .pid = json_count_at(root, "pid"),
                        .job = text_format("%s", json_text_at(root, "job_id"))};
    snprintf(out->address.socket, sizeof out->address.socket, "%s", json_text_at(root, "socket"));
    while (out->state < RUN_FAILED &&
           strcmp(json_text_at(root, "state"), STATE_NAMES[out->state]) != 0) {
        out->state++;
    }
    if (out->id.text[0] == '\0' ||
        endpoint_parse(json_text_at(root, "address"), "", &out->address, error) != MUSTER_OK) {
        return FAIL(error, MUSTER_DAMAGED, "%s is not whole", name);
    }
    return MUSTER_OK;
}

muster_status run_file_read(const char *run, run_record *out, muster_error *error)
{
    const path name = path_join(run, RUN_FILE_NAME);
    /* An NFSv4 client that holds a delegation for the file does not look its name up again. A
     * listing corrects that too. If the listing fails, opening the file says why. */
    strings names = {0};
    const muster_status listed = directory_list(run, &names, error);
    (void)listed;
    strings_free(&names);
    json_auto_t *root = NULL;
    const muster_status status = document_load(&FORMAT, name.text, &root, error);
    if (status != MUSTER_OK) {
        /* On NFS a read fails if the file is replaced meanwhile, so members must try again. */
        return status == MUSTER_IO ? MUSTER_DAMAGED : status;
    }
    return parse(root, name.text, out, error);
}

muster_status run_file_write(const claim *owner, const run_record *record, muster_error *error)
{
    json_t *root =
        json_pack("{ss sI ss sI ss ss ss sI ss}", "run_id", record->id.text, "generation",
                  (json_int_t)record->generation, "state", STATE_NAMES[record->state], "step",
                  (json_int_t)record->step, "address", endpoint_format(&record->address).text,
                  "socket", record->address.socket, "host", record->host.text, "pid",
                  (json_int_t)record->pid, "job_id", record->job.text);
    const path draft = claim_draft(owner, RUN_FILE_NAME);
    TRY(document_save(&FORMAT, draft.text, root, error));
    return claim_commit(owner, draft.text, RUN_FILE_NAME, error);
}

muster_status run_key_provide(const claim *owner, secret_key *out, muster_error *error)
{
    const path name = path_join(owner->run.text, RUN_KEY_NAME);
    if (!path_exists(name.text)) {
        const path draft = claim_draft(owner, RUN_KEY_NAME);
        TRY(key_create(draft.text, error));
        TRY(claim_commit(owner, draft.text, RUN_KEY_NAME, error));
    }
    return key_read(name.text, out, error);
}
