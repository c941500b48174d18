#include "party/fallback.h"

#include "base/checksum.h"

#include <fcntl.h>

#define TENSOR_NAME "fallback.model"
#define WORK_DIRECTORY ".fallback"
#define PARENT_NAME "parent.safetensors"

bool fallback_is_in(const model *half)
{
    return json_object_get(json_object_get(half->metadata, "party"), FALLBACK_KEY) != NULL;
}

/* The joins' ids cover the unjoined rows, which the two parties' model does not depend on. */
muster_status fallback_name(const char *model_id, const json_t *agreed, const joined_input *rows,
                            const joined_input *valid, short_text *out, muster_error *error)
{
    json_auto_t *all = json_pack("[sOOO]", model_id, agreed, rows->joins, valid->joins);
    AUTO_FREE char *text = json_dumps(all, JSON_SORT_KEYS);
    if (text == NULL) {
        return FAIL_MEMORY(error);
    }
    *out = text_hex(checksum_of(&(span){text, strlen(text)}, 1));
    return MUSTER_OK;
}

static muster_status find_bytes(const model *half, span *out, muster_error *error)
{
    const named_tensor *found = tensor_list_find(&half->extras, TENSOR_NAME, TENSOR_U8, 0);
    if (found == NULL) {
        return FAIL(error, MUSTER_DAMAGED, "%s lacks its tensor " TENSOR_NAME, half->name.text);
    }
    *out = (span){found->data, found->rows};
    return MUSTER_OK;
}

/* Sets *out to the file that the fallback goes on from. A half that holds no fallback is itself a
 * model of the label holder's columns, whose top has yet to learn to do without the partner. */
static muster_status find_parent(const model *half, const char *work, path *out,
                                 muster_error *error)
{
    if (!fallback_is_in(half)) {
        *out = half->name;
        return MUSTER_OK;
    }
    span bytes;
    TRY(find_bytes(half, &bytes, error));
    *out = path_join(work, PARENT_NAME);
    return file_save(out->text, bytes, error);
}

/* Each name has runs of its own, so one that was left by other data or flags is never resumed. */
static path run_of(const fallback *self, const claim *owner, const secret_key *as_party)
{
    return path_format("%s/" WORK_DIRECTORY "/%s%s", owner->run.text, self->name.text,
                       as_party != NULL ? "-joined" : "");
}

static muster_status train(const fallback *self, const claim *owner, const secret_key *as_party,
                           json_t **result, muster_error *error)
{
    const path run = run_of(self, owner, as_party);
    path parent;
    TRY(path_exists(run.text) ? MUSTER_OK : claim_remove(owner, WORK_DIRECTORY, error));
    TRY(directory_make(run.text, error));
    if (self->parent != NULL) {
        TRY(find_parent(self->parent, path_join(owner->run.text, WORK_DIRECTORY).text, &parent,
                        error));
    }
    const fallback_run alone = {.run = run.text,
                                .init_from = self->parent != NULL ? parent.text : NULL,
                                .agreed = self->agreed,
                                .as_party = as_party,
                                .is_quiet = as_party != NULL || !self->has_unjoined_rows};
    return self->trainer.train(self->trainer.context, alone, result, error);
}

muster_status fallback_make(fallback *self, const claim *owner, muster_error *error)
{
    if (self->trainer.train == NULL) {
        return MUSTER_OK;
    }
    TRY(train(self, owner, NULL, &self->result, error));
    const path name = path_join(run_of(self, owner, NULL).text, MODEL_FILE_NAME);
    TRY(file_open(&self->trained, name.text, O_RDONLY, error));
    self->tensor = (named_tensor){.name = TENSOR_NAME, .type = TENSOR_U8, .disk = &self->trained};
    return file_size(&self->trained, &self->tensor.rows, error);
}

muster_status fallback_validate(fallback *self, const claim *owner, const secret_key *as_party,
                                json_t **out, muster_error *error)
{
    json_auto_t *result = as_party == NULL ? json_incref(self->result) : NULL;
    fallback_close(self); /* The half has the file, and the next run removes it. */
    TRY(result != NULL ? MUSTER_OK : train(self, owner, as_party, &result, error));
    *out = json_object();
    const char *name;
    json_t *value;
    json_object_foreach (result, name, value) {
        if (strncmp(name, "valid_", strlen("valid_")) == 0 || strcmp(name, "heads") == 0) {
            TRY(json_object_set(*out, name, value) == 0 ? MUSTER_OK : FAIL_MEMORY(error));
        }
    }
    return MUSTER_OK;
}

muster_status fallback_end(fallback *self, const claim *owner, muster_error *error)
{
    fallback_close(self); /* NFS keeps a directory in which a file is open. */
    return path_exists(path_join(owner->run.text, WORK_DIRECTORY).text)
               ? claim_remove(owner, WORK_DIRECTORY, error)
               : MUSTER_OK;
}

void fallback_close(fallback *self)
{
    file_close(&self->trained);
    json_decref(self->result);
    self->result = NULL;
}

muster_status fallback_open(const model *half, model *out, muster_error *error)
{
    span bytes;
    TRY(find_bytes(half, &bytes, error));
    TRY(model_open_bytes(out, bytes, half->name.text, error));
    bool is_fit = !out->is_half && out->outputs.count == half->outputs.count;
    for (size_t head = 0; is_fit && head < half->outputs.count; head++) {
        is_fit = out->heads[head].loss == half->heads[head].loss;
    }
    return is_fit ? MUSTER_OK
                  : FAIL(error, MUSTER_DAMAGED,
                         "the label holder's own model in %s has other heads than the half",
                         half->name.text);
}
