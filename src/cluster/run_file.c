#include "cluster/run_file.h"

#include <stdio.h>

#define FORMAT "muster-run"
#define VERSION 1
#define MAX_BYTES ((size_t)64 << 10)

static const char *const STATE_NAMES[] = {"running", "finished", "stopped", "failed"};

const char *run_state_name(run_state state)
{
    return STATE_NAMES[state];
}

static muster_status parse(const json_t *root, const char *name, run_record *out,
                           muster_error *error)
{
    if (json_count_at(root, "version") > VERSION) {
        return FAIL(error, MUSTER_INVALID,
                    "%s has format %s, and this Muster reads up to %d; upgrade Muster", name,
                    text_count(json_count_at(root, "version")).text, VERSION);
    }
    *out = (run_record){.id = text_excerpt(span_of(json_text_at(root, "run_id"))),
                        .generation = json_count_at(root, "generation"),
                        .step = json_count_at(root, "step"),
                        .pid = json_count_at(root, "pid")};
    snprintf(out->host.text, sizeof out->host.text, "%s", json_text_at(root, "host"));
    snprintf(out->address.socket, sizeof out->address.socket, "%s", json_text_at(root, "socket"));
    while (out->state < RUN_FAILED &&
           strcmp(json_text_at(root, "state"), STATE_NAMES[out->state]) != 0) {
        out->state++;
    }
    if (strcmp(json_text_at(root, "format"), FORMAT) != 0 || out->id.text[0] == '\0' ||
        endpoint_parse(json_text_at(root, "address"), "", &out->address, error) != MUSTER_OK) {
        return FAIL(error, MUSTER_DAMAGED, "%s is not whole", name);
    }
    return MUSTER_OK;
}

muster_status run_file_read(const char *run, run_record *out, muster_error *error)
{
    const path name = path_join(run, RUN_FILE_NAME);
    /* NFS remembers for up to a minute that a name was missing. Listing the directory refreshes it.
     */
    strings names = {0};
    const bool is_there = directory_list(run, &names, error) == MUSTER_OK &&
                          strings_find(&names, RUN_FILE_NAME) < names.count;
    strings_free(&names);
    if (!is_there) {
        return FAIL(error, MUSTER_DAMAGED, "%s does not exist", name.text);
    }
    byte_array text = {0};
    muster_status status =
        file_load(name.text, MAX_BYTES, &text, error) == MUSTER_OK ? MUSTER_OK : MUSTER_DAMAGED;
    if (status == MUSTER_OK) {
        json_t *root = json_loadb(text.at, text.count, 0, NULL);
        status = parse(root, name.text, out, error);
        json_decref(root);
    }
    free(text.at);
    return status;
}

muster_status run_file_write(const claim *owner, const run_record *record, muster_error *error)
{
    json_t *root =
        json_pack("{ss si ss sI ss sI ss ss ss sI}", "format", FORMAT, "version", VERSION, "run_id",
                  record->id.text, "generation", (json_int_t)record->generation, "state",
                  STATE_NAMES[record->state], "step", (json_int_t)record->step, "address",
                  endpoint_format(&record->address).text, "socket", record->address.socket, "host",
                  record->host.text, "pid", (json_int_t)record->pid);
    const path draft = claim_draft(owner, RUN_FILE_NAME);
    TRY(file_save_json(draft.text, root, error));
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
