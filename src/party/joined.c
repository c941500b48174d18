#include "party/joined.h"

#include "base/checksum.h"
#include "party/journal.h"

#include <fcntl.h>
#include <fnmatch.h>

#define MANIFEST_NAME "_join.json"
#define FORMAT "muster-join"
#define VERSION 1

static bool is_block_name(const char *name)
{
    return fnmatch("block-[0-9]*.csv.zst", name, FNM_PATHNAME) == 0;
}

static muster_status check_block(const char *directory, const json_t *block, muster_error *error)
{
    const path name = path_join(directory, json_text_at(block, "name"));
    file in;
    uint64_t size = 0;
    uint64_t checksum = 0;
    if (!is_block_name(json_text_at(block, "name")) || !path_exists(name.text)) {
        return FAIL(error, MUSTER_DAMAGED, "%s is missing", name.text);
    }
    TRY(file_open(&in, name.text, O_RDONLY, error));
    muster_status status = file_size(&in, &size, error);
    if (status == MUSTER_OK) {
        status = checksum_of_file(&in, 0, size, &checksum, error);
    }
    file_close(&in);
    TRY(status);
    return checksum == json_hex_at(block, "checksum")
               ? MUSTER_OK
               : FAIL(error, MUSTER_DAMAGED, "%s does not match its checksum", name.text);
}

static muster_status check_no_extra_blocks(const char *directory, size_t listed,
                                           muster_error *error)
{
    strings names = {0};
    const muster_status status = directory_list(directory, &names, error);
    size_t found = 0;
    for (size_t i = 0; i < names.count; i++) {
        found += is_block_name(names.items[i]);
    }
    strings_free(&names);
    TRY(status);
    return found == listed ? MUSTER_OK
                           : FAIL(error, MUSTER_DAMAGED,
                                  "%s holds %zu blocks, and its " MANIFEST_NAME " lists %zu",
                                  directory, found, listed);
}

static muster_status check(const char *directory, const char *name, const json_t *manifest,
                           muster_error *error)
{
    const json_t *blocks = json_object_get(manifest, "blocks");
    if (json_count_at(manifest, "version") > VERSION) {
        return FAIL(error, MUSTER_INVALID,
                    "%s has join format %s, and this Muster reads up to %d; upgrade Muster", name,
                    text_count(json_count_at(manifest, "version")).text, VERSION);
    }
    if (strcmp(json_text_at(manifest, "format"), FORMAT) != 0 || json_array_size(blocks) == 0) {
        return FAIL(error, MUSTER_DAMAGED, "%s is not whole", name);
    }
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        TRY(check_block(directory, json_array_get(blocks, i), error));
    }
    return check_no_extra_blocks(directory, json_array_size(blocks), error);
}

muster_status joined_check_place(const char *directory, muster_error *error)
{
    if (path_exists(path_join(directory, MANIFEST_NAME).text) ||
        path_exists(path_join(directory, JOINED_WORK).text)) {
        return MUSTER_OK;
    }
    strings names = {0};
    muster_status status = directory_list(directory, &names, error);
    for (size_t i = 0; status == MUSTER_OK && i < names.count; i++) {
        const char *name = names.items[i];
        if (name[0] != '.' && name[0] != '_' && !is_block_name(name)) {
            status =
                FAIL(error, MUSTER_INVALID,
                     "%s holds %s, which is not part of a join; give --out a directory of its own",
                     directory, name);
        }
    }
    strings_free(&names);
    return status;
}

muster_status joined_read(const char *directory, json_t **out, muster_error *error)
{
    const path name = path_join(directory, MANIFEST_NAME);
    *out = NULL;
    if (!path_exists(name.text)) {
        return MUSTER_OK;
    }
    json_t *manifest = json_load_file(name.text, 0, NULL);
    const muster_status status = check(directory, name.text, manifest, error);
    if (status == MUSTER_OK) {
        *out = json_incref(manifest);
    }
    json_decref(manifest);
    return status;
}

muster_status joined_commit(const claim *owner, const char *drafts, json_t *manifest,
                            muster_error *error)
{
    const json_t *blocks = json_object_get(manifest, "blocks");
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        const char *name = json_text_at(json_array_get(blocks, i), "name");
        TRY(claim_commit(owner, path_join(drafts, name).text, name, error));
    }
    json_t *whole = json_pack("{ss si}", "format", FORMAT, "version", VERSION);
    if (json_object_update(whole, manifest) != 0) {
        json_decref(whole);
        return FAIL_MEMORY(error);
    }
    const path draft = claim_draft(owner, MANIFEST_NAME);
    TRY(file_save_json(draft.text, whole, error));
    return claim_commit(owner, draft.text, MANIFEST_NAME, error);
}

muster_status joined_end_work(const claim *owner, muster_error *error)
{
    /* A kill after the rename would leave the secret where no rerun looks. */
    journal_forget(path_join(owner->run.text, JOINED_WORK).text);
    TRY(claim_remove(owner, JOINED_WORK, error));
    return directory_sync(owner->run.text, error);
}

muster_status joined_clear(const claim *owner, muster_error *error)
{
    TRY(claim_remove(owner, MANIFEST_NAME, error));
    TRY(directory_sync(owner->run.text, error));
    strings names = {0};
    muster_status status = directory_list(owner->run.text, &names, error);
    for (size_t i = 0; status == MUSTER_OK && i < names.count; i++) {
        if (is_block_name(names.items[i])) {
            status = claim_remove(owner, names.items[i], error);
        }
    }
    strings_free(&names);
    return status;
}
