#include "join/directory.h"

#include "base/document.h"
#include "checkpoint/run_directory.h"
#include "join/journal.h"
#include "listing/join_files.h"

#include <errno.h>
#include <sys/stat.h>

#define METRICS_NAME "_metrics.jsonl"
#define REPORT_NAME "_report.html"
#define RECORD_NAME "muster-join.json"

static const document_format FORMAT = {
    .name = "muster-join-work", .title = "join work", .version = 1, .max_bytes = 4096};

bool join_directory_is_side_file(const char *name)
{
    return strcmp(name, JOIN_MANIFEST_NAME) == 0 || strcmp(name, METRICS_NAME) == 0 ||
           strcmp(name, REPORT_NAME) == 0;
}

static bool is_own_file(const char *work, const char *name)
{
    return (strcmp(name, RECORD_NAME) == 0 || journal_owns_name(name)) &&
           !path_is_directory(path_join(work, name).text);
}

/* `has_owner` says that Muster has used `directory`, which vouches for a _work that is empty. */
static muster_status inspect_work(const char *directory, bool has_owner, join_directory *out,
                                  muster_error *error)
{
    const path work = path_join(directory, JOINED_WORK);
    struct stat info;
    if (lstat(work.text, &info) != 0) {
        return errno == ENOENT ? MUSTER_OK : FAIL_SYSTEM(error, "examine", work.text);
    }
    if (!S_ISDIR(info.st_mode)) {
        out->foreign_work = work;
        return MUSTER_OK;
    }
    SCOPED(strings_free) strings names = {0};
    TRY(directory_list(work.text, &names, error));
    for (size_t i = 0; i < names.count && out->foreign_work.text[0] == '\0'; i++) {
        if (!is_own_file(work.text, names.items[i])) {
            out->foreign_work = path_join(work.text, names.items[i]);
        }
    }
    const bool has_foreign = out->foreign_work.text[0] != '\0';
    out->has_work = strings_find(&names, RECORD_NAME) < names.count || journal_is_among(&names) ||
                    (has_owner && !has_foreign);
    if (!out->has_work && !has_foreign) {
        out->foreign_work = work;
    }
    return MUSTER_OK;
}

static muster_status inspect(const char *directory, join_directory *out, muster_error *error)
{
    const path manifest = path_join(directory, JOIN_MANIFEST_NAME);
    *out = (join_directory){0};
    TRY(joined_count_blocks(directory, &out->blocks, error));
    out->was_claimed = claim_was_taken(directory);
    if (path_exists(manifest.text) && !path_is_directory(manifest.text)) {
        TRY(run_directory_has_format(directory, JOIN_MANIFEST_NAME, JOINED_FORMAT,
                                     &out->has_manifest, error));
        /* Damage may have taken the format's name. */
        out->has_manifest |= out->was_claimed && out->blocks > 0;
    }
    const bool has_owner = out->was_claimed || out->has_manifest;
    TRY(inspect_work(directory, has_owner, out, error));
    out->has_metrics =
        (has_owner || out->has_work) && path_exists(path_join(directory, METRICS_NAME).text);
    return MUSTER_OK;
}

static muster_status fail_foreign(const char *directory, const char *name, muster_error *error)
{
    return FAIL(error, MUSTER_INVALID,
                "%s holds %s, which is not part of a join; move that away, or give --out a "
                "directory of its own",
                directory, name);
}

/* Sets *count to how many blocks, from the first on, are a join's. */
static muster_status count_own_blocks(const char *directory, const join_directory *found,
                                      bool is_fresh, size_t *count, muster_error *error)
{
    if (found->has_work && !found->has_manifest) {
        *count = SIZE_MAX; /* A join was writing or removing them, so any of them may be left. */
        return MUSTER_OK;
    }
    /* Without a manifest that says, they are a join's if its manifest is damaged, or if one was
     * here and the user asks for it to be replaced. */
    const bool trusts_names = found->has_manifest || (found->was_claimed && is_fresh);
    *count = trusts_names ? found->blocks : 0;
    if (!found->has_manifest) {
        return MUSTER_OK;
    }
    json_t *manifest;
    const muster_status status = joined_read(directory, CHECK_MANIFEST, &manifest, error);
    if (manifest != NULL) {
        *count = json_array_size(json_object_get(manifest, "blocks"));
    }
    json_decref(manifest);
    return status == MUSTER_IO ? status : MUSTER_OK;
}

static bool is_in_the_way(const char *directory, const char *name, const join_directory *found,
                          size_t own_blocks)
{
    size_t index;
    if (join_block_index(name, &index)) {
        return index >= own_blocks || path_is_directory(path_join(directory, name).text);
    }
    if (strcmp(name, JOIN_MANIFEST_NAME) == 0) {
        return !found->has_manifest;
    }
    const bool has_begun = found->has_manifest || found->has_work;
    return !has_begun && name[0] != '.' && name[0] != '_';
}

static muster_status fail_lost_manifest(const char *directory, const char *advice,
                                        muster_error *error)
{
    return FAIL(error, MUSTER_INVALID,
                "%s has the blocks of a join but not its manifest, " JOIN_MANIFEST_NAME
                ", which says what the rows mean; put that back, or %s",
                directory, advice);
}

muster_status join_directory_check_writable(const char *directory, join_directory *found,
                                            bool is_fresh, muster_error *error)
{
    TRY(inspect(directory, found, error));
    if (found->foreign_work.text[0] != '\0') {
        return fail_foreign(directory, found->foreign_work.text, error);
    }
    TRY(run_directory_check_file(directory, METRICS_NAME, error));
    TRY(run_directory_check_file(directory, REPORT_NAME, error));
    size_t own_blocks;
    TRY(count_own_blocks(directory, found, is_fresh, &own_blocks, error));
    if (found->was_claimed && found->blocks > 0 && own_blocks == 0) {
        return fail_lost_manifest(directory, "have both parties join again with --fresh", error);
    }
    SCOPED(strings_free) strings names = {0};
    TRY(directory_list(directory, &names, error));
    for (size_t i = 0; i < names.count; i++) {
        if (is_in_the_way(directory, names.items[i], found, own_blocks)) {
            return fail_foreign(directory, names.items[i], error);
        }
    }
    return MUSTER_OK;
}

muster_status join_directory_check_readable(const char *directory, join_directory *found,
                                            muster_error *error)
{
    TRY(inspect(directory, found, error));
    join_work work = {0};
    if (found->has_manifest && found->has_work) {
        TRY(join_work_read(directory, &work, error));
    }
    if (work.replaces) {
        return FAIL(error, MUSTER_INVALID,
                    "the join that is to replace the one in %s has not finished; run it again, or "
                    "remove " JOINED_WORK " there to keep the earlier one",
                    directory);
    }
    if (found->has_manifest) {
        return MUSTER_OK;
    }
    if (found->has_work || (found->has_metrics && found->blocks == 0)) {
        return FAIL(error, MUSTER_INVALID,
                    "the join in %s has not finished; run it again, or leave that directory out",
                    directory);
    }
    if (found->blocks == 0) {
        return MUSTER_OK;
    }
    /* A manifest that is damaged past recognition is named as such when it is read. */
    return path_exists(path_join(directory, JOIN_MANIFEST_NAME).text)
               ? MUSTER_OK
               : fail_lost_manifest(directory,
                                    "join again. If they are plain tables, give them other names",
                                    error);
}

muster_status join_work_read(const char *directory, join_work *out, muster_error *error)
{
    const path name = path_join(directory, JOINED_WORK "/" RECORD_NAME);
    json_t *record;
    const muster_status status = document_load(&FORMAT, name.text, &record, error);
    *out = (join_work){.rules = joined_rules(record),
                       .replaces = json_is_true(json_object_get(record, "replaces"))};
    json_decref(record);
    return status == MUSTER_DAMAGED && !path_exists(name.text) ? MUSTER_OK : status;
}

static muster_status save_record(const char *name, join_work record, muster_error *error)
{
    return document_save(
        &FORMAT, name,
        json_pack("{si sb}", "rules", (int)record.rules, "replaces", record.replaces), error);
}

muster_status join_work_write(const claim *owner, join_work record, muster_error *error)
{
    const path draft = claim_draft(owner, JOINED_WORK);
    if (path_exists(path_join(owner->run.text, JOINED_WORK).text)) {
        TRY(save_record(draft.text, record, error));
        return claim_commit(owner, draft.text, JOINED_WORK "/" RECORD_NAME, error);
    }
    /* The directory appears with its record, or it would pass for one of release 0.1. */
    if (mkdir(draft.text, 0777) != 0) {
        return FAIL_SYSTEM(error, "create the directory", draft.text);
    }
    TRY(save_record(path_join(draft.text, RECORD_NAME).text, record, error));
    TRY(directory_sync(draft.text, error));
    return claim_commit(owner, draft.text, JOINED_WORK, error);
}

muster_status join_work_end(const claim *owner, muster_error *error)
{
    const path work = path_join(owner->run.text, JOINED_WORK);
    join_directory found = {0};
    TRY(inspect_work(owner->run.text, true, &found, error));
    if (!found.has_work) {
        return MUSTER_OK;
    }
    /* A kill after the rename would leave the secret where no rerun looks. */
    journal_forget(work.text);
    const bool is_shared = found.foreign_work.text[0] != '\0';
    TRY(claim_remove(owner, is_shared ? JOINED_WORK "/" RECORD_NAME : JOINED_WORK, error));
    return directory_sync(is_shared ? work.text : owner->run.text, error);
}
