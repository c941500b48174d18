#include "join/joined.h"

#include "base/checksum.h"
#include "base/document.h"
#include "base/replacement.h"
#include "listing/join_files.h"

#include <fcntl.h>

/* Format 2 added ids of several columns, and unjoined rows. A join with neither keeps format 1, so
 * that release 0.1 can read it. */
static const document_format FORMAT = {.name = JOINED_FORMAT,
                                       .title = "join",
                                       .version = 2,
                                       .max_bytes = (size_t)1 << 30,
                                       .may_lack_checksum = true};

static muster_status check_block(const char *directory, const json_t *block, muster_error *error)
{
    const path name = path_join(directory, json_text_at(block, "name"));
    SCOPED(file_close) file in = {0};
    uint64_t size;
    uint64_t checksum;
    if (!path_exists(name.text)) {
        return FAIL(error, MUSTER_DAMAGED, "%s is missing", name.text);
    }
    TRY(file_open(&in, name.text, O_RDONLY, error));
    TRY(file_size(&in, &size, error));
    TRY(checksum_of_file(&in, 0, size, &checksum, error));
    return checksum == json_hex_at(block, "checksum")
               ? MUSTER_OK
               : FAIL(error, MUSTER_DAMAGED, "%s does not match its checksum", name.text);
}

muster_status joined_count_blocks(const char *directory, size_t *count, muster_error *error)
{
    strings names = {0};
    const muster_status status = directory_list(directory, &names, error);
    *count = 0;
    for (size_t i = 0, index; i < names.count; i++) {
        *count += join_block_index(names.items[i], &index);
    }
    strings_free(&names);
    return status;
}

static muster_status check_blocks(const char *directory, const json_t *blocks, muster_error *error)
{
    const size_t listed = json_array_size(blocks);
    for (size_t i = 0; i < listed; i++) {
        TRY(check_block(directory, json_array_get(blocks, i), error));
    }
    size_t found;
    TRY(joined_count_blocks(directory, &found, error));
    return found == listed ? MUSTER_OK
                           : FAIL(error, MUSTER_DAMAGED,
                                  "%s holds %zu blocks, and its " JOIN_MANIFEST_NAME " lists %zu",
                                  directory, found, listed);
}

/* A manifest of release 0.1 has no checksum, but it states twice most of what steers training. */
static bool agrees_with_itself(const json_t *manifest)
{
    const json_t *blocks = json_object_get(manifest, "blocks");
    const json_t *report = json_object_get(manifest, "report");
    const json_t *identity = json_object_get(manifest, "identity");
    const size_t shared_blocks = joined_shared_blocks(manifest);
    uint64_t rows = 0;
    uint64_t unjoined = 0;
    for (size_t i = 0; i < json_array_size(blocks); i++) {
        const json_t *block = json_array_get(blocks, i);
        if (strcmp(json_text_at(block, "name"), join_block_name(i).text) != 0) {
            return false;
        }
        rows += json_count_at(block, "rows");
        unjoined += i >= shared_blocks ? json_count_at(block, "rows") : 0;
    }
    const uint64_t negatives = json_count_at(report, "negatives");
    const double rate = json_real_at(manifest, "negative_rate");
    const double given_rate = json_real_at(identity, "--negatives"); /* Negative if not given. */
    return rows > 0 && rows == json_count_at(report, "rows") &&
           rows == json_count_at(report, "joined") + negatives + unjoined &&
           (negatives == 0 || (rate > 0 && rate <= 1)) && (given_rate < 0 || given_rate == rate) &&
           json_equal(json_object_get(manifest, "id_column"), json_object_get(identity, "--id")) &&
           strcmp(json_text_at(manifest, "join_id"), json_text_at(report, "join_id")) == 0;
}

muster_status joined_read(const char *directory, joined_check check, json_t **out,
                          muster_error *error)
{
    const path name = path_join(directory, JOIN_MANIFEST_NAME);
    json_auto_t *manifest = NULL;
    const muster_status status = document_load(&FORMAT, name.text, &manifest, error);
    *out = NULL;
    if (status != MUSTER_OK) {
        return status == MUSTER_DAMAGED && !path_exists(name.text) ? MUSTER_OK : status;
    }
    if (!agrees_with_itself(manifest)) {
        return FAIL(error, MUSTER_DAMAGED, "%s is damaged: its fields contradict each other",
                    name.text);
    }
    if (check == CHECK_BLOCKS) {
        TRY(check_blocks(directory, json_object_get(manifest, "blocks"), error));
    }
    *out = json_incref(manifest);
    return MUSTER_OK;
}

rules_version joined_rules(const json_t *manifest)
{
    const uint64_t rules = json_count_at(manifest, "rules"); /* Release 0.1 wrote none. */
    return (rules_version)MAX(RULES_1, MIN(rules, RULES_LATEST));
}

bool joined_keeps_unjoined(const json_t *manifest)
{
    return json_is_true(json_object_get(json_object_get(manifest, "identity"), "--keep-unjoined"));
}

size_t joined_shared_blocks(const json_t *manifest)
{
    const json_t *blocks = json_object_get(manifest, "blocks");
    size_t count = json_array_size(blocks);
    while (count > 0 &&
           json_is_false(json_object_get(json_array_get(blocks, count - 1), JOINED_MARK))) {
        count--;
    }
    return count;
}

muster_status joined_prepare(const claim *owner, const char *drafts, json_t *manifest,
                             muster_error *error)
{
    const path first_block = path_join(owner->run.text, join_block_name(0).text);
    for (size_t i = 0; i < json_array_size(json_object_get(manifest, "blocks")); i++) {
        replacement_keep_permissions(path_join(drafts, join_block_name(i).text).text,
                                     first_block.text);
    }
    const path draft = path_join(drafts, JOIN_MANIFEST_NAME);
    document_format format = FORMAT;
    if (json_is_string(json_object_get(manifest, "id_column")) &&
        !joined_keeps_unjoined(manifest)) {
        format.version = 1;
    }
    TRY(document_save(&format, draft.text, json_incref(manifest), error));
    replacement_keep_permissions(draft.text, path_join(owner->run.text, JOIN_MANIFEST_NAME).text);
    return MUSTER_OK;
}

muster_status joined_commit(const claim *owner, const char *drafts, size_t blocks,
                            muster_error *error)
{
    for (size_t i = 0; i < blocks; i++) {
        const short_text name = join_block_name(i);
        TRY(claim_commit(owner, path_join(drafts, name.text).text, name.text, error));
    }
    return claim_commit(owner, path_join(drafts, JOIN_MANIFEST_NAME).text, JOIN_MANIFEST_NAME,
                        error);
}

muster_status joined_clear(const claim *owner, muster_error *error)
{
    TRY(claim_remove(owner, JOIN_MANIFEST_NAME, error));
    TRY(directory_sync(owner->run.text, error));
    SCOPED(strings_free) strings names = {0};
    TRY(directory_list(owner->run.text, &names, error));
    for (size_t i = 0; i < names.count; i++) {
        size_t index;
        if (join_block_index(names.items[i], &index)) {
            TRY(claim_remove(owner, names.items[i], error));
        }
    }
    return MUSTER_OK;
}
