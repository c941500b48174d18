#include "follow/kept_layer.h"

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

/* A path within the run. */
static path layer_name(file_numbers files)
{
    return files.first == 1
               ? path_format(KEPT_STORE_DIRECTORY "/%" PRIu64, files.last)
               : path_format(KEPT_STORE_DIRECTORY "/%" PRIu64 "-%" PRIu64, files.first, files.last);
}

muster_status kept_layer_list(const char *run, file_numbers_list *out, muster_error *error)
{
    SCOPED(strings_free) strings names = {0};
    TRY(directory_list(path_join(run, KEPT_STORE_DIRECTORY).text, &names, error));
    for (size_t i = 0; i < names.count; i++) {
        char *end;
        const uint64_t number = strtoull(names.items[i], &end, 10);
        const file_numbers files = *end == '-' ? (file_numbers){number, strtoull(end + 1, NULL, 10)}
                                               : (file_numbers){1, number};
        const path name = layer_name(files);
        const bool is_ours =
            files.first > 0 && files.first <= files.last &&
            strcmp(basename(name.text), names.items[i]) == 0 &&
            path_exists(path_join(path_join(run, name.text).text, CONTENTS_FILE_NAME).text);
        TRY(is_ours ? ARRAY_APPEND(out, &files, 1, error) : MUSTER_OK);
    }
    return MUSTER_OK;
}

uint64_t kept_layer_longest(const file_numbers_list *among, uint64_t last)
{
    uint64_t first = 0;
    for (size_t i = 0; i < among->count; i++) {
        if (among->at[i].last == last && (first == 0 || among->at[i].first < first)) {
            first = among->at[i].first;
        }
    }
    return first;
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

static muster_status write_draft(const kept_layer *self, bool has_history, const char *draft,
                                 muster_error *error)
{
    SCOPED(tensor_list_free) tensor_list tensors = {0};
    const named_tensor last_files = {.name = LAST_FILES,
                                     .type = TENSOR_U32,
                                     .rows = self->last_files.count,
                                     .data = self->last_files.at};
    TRY(store_layer_tensors(&self->content, has_history, &tensors, error));
    TRY(has_history ? ARRAY_APPEND(&tensors, &last_files, 1, error) : MUSTER_OK);
    json_auto_t *arrays = json_array();
    TRY(tensor_files_save(draft, &tensors, arrays, error));
    TRY(sync_files(draft, error));
    TRY(document_save(&FORMAT, path_join(draft, CONTENTS_FILE_NAME).text,
                      json_pack("{sO sI sO}", "feature_store", self->description, "users",
                                (json_int_t)self->users, "arrays", arrays),
                      error));
    return directory_sync(draft, error);
}

muster_status kept_layer_save(const kept_layer *self, bool has_history, const claim *owner,
                              muster_error *error)
{
    const path draft = claim_draft(owner, KEPT_STORE_DIRECTORY);
    if (mkdir(draft.text, 0777) != 0) {
        return FAIL_SYSTEM(error, "create the directory", draft.text);
    }
    TRY(write_draft(self, has_history, draft.text, error));
    TRY(directory_make(path_join(owner->run.text, KEPT_STORE_DIRECTORY).text, error));
    return claim_commit(owner, draft.text, layer_name(self->files).text, error);
}

static muster_status load_last_files(kept_layer *self, muster_error *error)
{
    const named_tensor *found = tensor_list_find(&self->loaded, LAST_FILES, TENSOR_U32, 0);
    if (found == NULL || found->rows != self->content.events.user_count) {
        return FAIL(error, MUSTER_DAMAGED, "its users' last files are malformed");
    }
    return ARRAY_APPEND(&self->last_files, (const uint32_t *)found->data, found->rows, error);
}

muster_status kept_layer_load(kept_layer *self, const feature_store *of, const char *run,
                              muster_error *error)
{
    const path directory = path_join(run, layer_name(self->files).text);
    json_auto_t *root = NULL;
    TRY(document_load(&FORMAT, path_join(directory.text, CONTENTS_FILE_NAME).text, &root, error));
    TRY(tensor_files_load(directory.text, json_object_get(root, "arrays"), &self->loaded, error));
    TRY(store_layer_load(&self->content, of, &self->loaded, error));
    self->description = json_incref(json_object_get(root, "feature_store"));
    self->users =
        self->files.first == 1 ? self->content.events.user_count : json_count_at(root, "users");
    return of->has_history ? load_last_files(self, error) : MUSTER_OK;
}

muster_status kept_layer_remove(file_numbers files, const claim *owner, muster_error *error)
{
    return claim_remove(owner, layer_name(files).text, error);
}

void kept_layer_free(kept_layer *self)
{
    store_layer_free(&self->content);
    free(self->last_files.at);
    json_decref(self->description);
    tensor_files_free(&self->loaded);
    *self = (kept_layer){0};
}
