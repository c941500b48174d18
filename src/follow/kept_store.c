#include "follow/kept_store.h"

#include "base/document.h"
#include "cache/tensor_files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#define CONTENTS_FILE_NAME "store.json"
#define LAST_FILES "events.last_files"

static const document_format FORMAT = {.name = "muster-feature-store",
                                       .title = "feature store",
                                       .version = 1,
                                       .max_bytes = (size_t)128 << 20};

/* Sets last_files[i] for each user of `log`, which has all the users and events of `earlier`. */
static void find_last_files(const kept_store *self, const event_log *log, const event_log *earlier,
                            uint32_t number, uint32_t *last_files)
{
    for (size_t i = 0, old = 0; i < log->user_count; i++) {
        const bool is_known = old < earlier->user_count && earlier->users[old] == log->users[i];
        const bool is_idle = is_known && earlier->starts[old + 1] - earlier->starts[old] ==
                                             log->starts[i + 1] - log->starts[i];
        last_files[i] = is_idle ? self->last_files.at[old] : number;
        old += is_known;
    }
}

muster_status kept_store_trim(kept_store *self, feature_store *store, const event_log *earlier,
                              uint32_t number, uint64_t expire_after, muster_error *error)
{
    const size_t users = store->events.user_count;
    AUTO_FREE uint32_t *last_files = NULL;
    AUTO_FREE bool *stays = NULL;
    TRY(ALLOCATE(&last_files, users, error));
    TRY(ALLOCATE(&stays, users, error));
    find_last_files(self, &store->events, earlier, number, last_files);
    TRY(ARRAY_RESERVE(&self->last_files, users, error));
    self->last_files.count = 0;
    for (size_t i = 0; i < users; i++) {
        stays[i] = number - last_files[i] < expire_after;
        self->last_files.at[self->last_files.count] = last_files[i];
        self->last_files.count += stays[i];
    }
    return event_log_keep_latest(&store->events, KEPT_EVENTS, stays,
                                 (event_storage){.memory_bytes = UINT64_MAX}, error);
}

/* A path within the run. */
static path store_name(uint64_t number)
{
    return path_format(KEPT_STORE_DIRECTORY "/%" PRIu64, number);
}

static muster_status sync_files(const char *directory, muster_error *error)
{
    SCOPED(strings_free) strings names = {0};
    TRY(directory_list(directory, &names, error));
    for (size_t i = 0; i < names.count; i++) {
        SCOPED(file_close) file written = {0};
        TRY(file_open(&written, path_join(directory, names.items[i]).text, O_WRONLY, error));
        TRY(file_finish(&written, error));
    }
    return MUSTER_OK;
}

static void free_list(tensor_list *borrowing)
{
    free(borrowing->at);
}

static muster_status write_draft(const kept_store *self, const feature_store *store,
                                 const char *draft, muster_error *error)
{
    SCOPED(free_list) tensor_list tensors = {0};
    const named_tensor last_files = {.name = LAST_FILES,
                                     .type = TENSOR_U32,
                                     .rows = self->last_files.count,
                                     .data = self->last_files.at};
    TRY(feature_store_tensors(store, &tensors, error));
    TRY(store->has_history ? ARRAY_APPEND(&tensors, &last_files, 1, error) : MUSTER_OK);
    json_auto_t *arrays = json_array();
    json_auto_t *description = NULL;
    TRY(feature_store_describe(store, &description, error));
    TRY(tensor_files_save(draft, &tensors, arrays, error));
    TRY(sync_files(draft, error));
    TRY(document_save(&FORMAT, path_join(draft, CONTENTS_FILE_NAME).text,
                      json_pack("{sO sO}", "feature_store", description, "arrays", arrays), error));
    return directory_sync(draft, error);
}

/* Removes the stores that are not of the files from `first` to `last`, and nothing else. */
static muster_status prune(const claim *owner, uint64_t first, uint64_t last, muster_error *error)
{
    SCOPED(strings_free) strings names = {0};
    TRY(directory_list(path_join(owner->run.text, KEPT_STORE_DIRECTORY).text, &names, error));
    for (size_t i = 0; i < names.count; i++) {
        const uint64_t number = strtoull(names.items[i], NULL, 10);
        const path name = store_name(number);
        const path whole = path_join(owner->run.text, name.text);
        const bool is_ours = strcmp(basename(name.text), names.items[i]) == 0 &&
                             path_exists(path_join(whole.text, CONTENTS_FILE_NAME).text);
        TRY(is_ours && (number < first || number > last) ? claim_remove(owner, name.text, error)
                                                         : MUSTER_OK);
    }
    return MUSTER_OK;
}

muster_status kept_store_save(const kept_store *self, const feature_store *store,
                              const claim *owner, uint64_t number, uint64_t keep,
                              muster_error *error)
{
    if (number > 1 && !store->has_history) {
        return MUSTER_OK;
    }
    /* One of this file or a later one is from before a restart, or from a run that was replaced. */
    TRY(prune(owner, number - MIN(number, keep), number - 1, error));
    if (feature_store_is_empty(store)) {
        return MUSTER_OK;
    }
    const path draft = claim_draft(owner, KEPT_STORE_DIRECTORY);
    if (mkdir(draft.text, 0777) != 0) {
        return FAIL_SYSTEM(error, "create the directory", draft.text);
    }
    TRY(write_draft(self, store, draft.text, error));
    TRY(directory_make(path_join(owner->run.text, KEPT_STORE_DIRECTORY).text, error));
    return claim_commit(owner, draft.text, store_name(number).text, error);
}

static muster_status load_last_files(kept_store *self, const feature_store *store,
                                     muster_error *error)
{
    const named_tensor *found = tensor_list_find(&self->tensors, LAST_FILES, TENSOR_U32, 0);
    if (found == NULL || found->disk != NULL || found->rows != store->events.user_count) {
        return FAIL(error, MUSTER_DAMAGED, "its users' last files are malformed");
    }
    return ARRAY_APPEND(&self->last_files, (const uint32_t *)found->data, found->rows, error);
}

static muster_status load(kept_store *self, feature_store *store, const schema *main,
                          const char *directory, muster_error *error)
{
    json_auto_t *root = NULL;
    TRY(document_load(&FORMAT, path_join(directory, CONTENTS_FILE_NAME).text, &root, error));
    TRY(tensor_files_load(directory, json_object_get(root, "arrays"), &self->tensors, error));
    TRY(feature_store_load(store, main, json_object_get(root, "feature_store"), &self->tensors,
                           error));
    return store->has_history ? load_last_files(self, store, error) : MUSTER_OK;
}

muster_status kept_store_load(kept_store *self, feature_store *store, const schema *main,
                              const json_t *description, const char *run, uint64_t number,
                              muster_error *error)
{
    if (description == NULL) {
        return feature_store_prepare(store, main, error);
    }
    const path directory = path_join(run, store_name(schema_has_history(main) ? number : 1).text);
    const muster_status status = load(self, store, main, directory.text, error);
    return status != MUSTER_DAMAGED
               ? status
               : FAIL(error, status,
                      "the feature store in %s is damaged: %s. Go on from the model with "
                      "--init-from %s and another --out",
                      directory.text, error->text, run);
}

void kept_store_free(kept_store *self)
{
    tensor_files_free(&self->tensors);
    free(self->last_files.at);
}
