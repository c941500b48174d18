#include "train/export.h"

#include "checkpoint/run_directory.h"
#include "export/model_updater.h"
#include "feature_store/stored.h"
#include "model/model.h"
#include "model/model_writer.h"
#include "recommend/catalogue_export.h"
#include "train/old_model.h"
#include "trees/tree_state.h"

typedef struct {
    const export_request *request;
    const train_settings *settings;
    const plan *plan;
    model_origin origin;
    tensor_list extras; /* The feature store's tensors. */
    uint64_t ids;       /* In the model. */
} export;

/* Lists the tensors that any kind of model may have. */
static muster_status list_extras(export *self, muster_error *error)
{
    TRY(feature_store_tensors(&self->request->data->store, &self->extras, error));
    const named_tensor *fallback_file = self->request->fallback;
    TRY(fallback_file->rows > 0 ? ARRAY_APPEND(&self->extras, fallback_file, 1, error) : MUSTER_OK);
    return MUSTER_OK;
}

static muster_status write_trees(export *self, const char *name, json_t *metadata,
                                 muster_error *error)
{
    SCOPED(tree_state_free) tree_state state = {0};
    TRY(tree_state_load(&state, self->origin.from, error));
    const binning *ids = &state.forest.binning;
    named_tensor tensors[FOREST_TENSORS];
    forest_tensors(&state.forest, tensors);
    TRY(list_extras(self, error));
    TRY(ARRAY_APPEND(&self->extras, tensors, FOREST_TENSORS, error));
    self->ids = ids->keys.count;
    SCOPED(model_writer_close) model_writer writer = {0};
    TRY(model_writer_open(&writer, name, &self->plan->compute.graph, ids->keys.count, &self->extras,
                          metadata, error));
    TRY(model_writer_codes(&writer, ids, error));
    return model_writer_finish(&writer, error);
}

static muster_status write_draft(export *self, const char *name, json_t *metadata,
                                 muster_error *error)
{
    pool *threads = self->settings->threads;
    TRY(list_extras(self, error));
    const whole_model_request request = {.origin = &self->origin,
                                         .name = name,
                                         .metadata = metadata,
                                         .expire_after = self->request->plan->expire_after,
                                         .while_syncing = self->request->while_syncing,
                                         .context = self->request->context};
    written_model written;
    TRY(whole_model_write(&request, &written, error));
    self->ids = written.ids;
    const catalogue_request catalogued = {.draft = name,
                                          .metadata = metadata,
                                          .kernel = self->settings->kernel,
                                          .threads = threads,
                                          .events = self->settings->events};
    return graph_has_towers(&self->plan->compute.graph) ? catalogue_export(&catalogued, error)
                                                        : MUSTER_OK;
}

static muster_status write_model(export *self, const claim *owner, json_t *metadata,
                                 muster_error *error)
{
    TRY(run_directory_check_file(owner->run.text, MODEL_FILE_NAME, error));
    self->origin = (model_origin){.plan = &self->plan->store,
                                  .graph = &self->plan->compute.graph,
                                  .extras = &self->extras,
                                  .threads = self->settings->threads};
    TRY(self->request->find_weights(self->request->context, &self->origin, error));
    const path draft = claim_draft(owner, MODEL_FILE_NAME);
    muster_status status =
        (plan_has_trees(self->plan) ? write_trees : write_draft)(self, draft.text, metadata, error);
    if (status == MUSTER_OK) {
        status = claim_commit(owner, draft.text, MODEL_FILE_NAME, error);
    }
    path_remove(draft.text);
    TRY(status);
    return model_updater_prune(owner, NULL, error); /* A followed run may have been here. */
}

/* Whether the model that is there is the one of `metadata` already. If so, sets *ids. */
static muster_status find_exported(const char *run, old_model standing, json_t *metadata,
                                   bool *is_exported, uint64_t *ids, muster_error *error)
{
    model existing = {0};
    muster_error ignored;
    const bool is_sound = standing != OLD_MODEL_DISCARDED &&
                          model_open_for(&existing, run, MODEL_INSPECTING, &ignored) == MUSTER_OK;
    const uint64_t old_step = json_count_at(existing.metadata, "step");
    *is_exported = is_sound && json_equal(existing.metadata, metadata);
    *ids = existing.ids;
    model_close(&existing);
    return is_sound && !*is_exported && standing == OLD_MODEL_PROTECTED
               ? old_model_refuse(run, old_step, json_count_at(metadata, "step"), error)
               : MUSTER_OK;
}

static muster_status export_if_needed(export *self, const claim *owner, json_t *metadata,
                                      uint64_t *ids, muster_error *error)
{
    old_model standing;
    bool is_exported;
    TRY(old_model_read(owner->run.text, &standing, error));
    TRY(find_exported(owner->run.text, standing, metadata, &is_exported, ids, error));
    if (!is_exported) {
        TRY(write_model(self, owner, metadata, error));
        *ids = self->ids;
    }
    return standing == OLD_MODEL_OF_THIS_RUN
               ? MUSTER_OK
               : old_model_record(owner, OLD_MODEL_OF_THIS_RUN, error);
}

/* The run's identity, and what says which of its models this is. NULL if memory runs out. */
static json_t *make_metadata(const export_request *request)
{
    json_t *metadata = json_copy(request->plan->identity);
    json_t *added =
        json_pack("{sI sO*}", "step", (json_int_t)request->step, "party", request->party);
    int failures = json_object_update_new(metadata, added);
    if (request->plan->has_last_pass) {
        failures |= json_object_set_new(metadata, "last_pass_rows",
                                        json_integer((json_int_t)request->data->valid_count));
    }
    if (failures != 0) {
        json_decref(metadata);
        return NULL;
    }
    return metadata;
}

muster_status export_model(const export_request *request, uint64_t *ids, muster_error *error)
{
    const train_settings *settings = request->settings;
    json_t *metadata = make_metadata(request);
    export self = {.request = request, .settings = settings, .plan = &request->plan->steps};
    const muster_status status = metadata != NULL
                                     ? export_if_needed(&self, request->owner, metadata, ids, error)
                                     : FAIL_MEMORY(error);
    free(self.extras.at);
    json_decref(metadata);
    return status;
}
