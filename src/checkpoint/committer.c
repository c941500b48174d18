#include "checkpoint/committer.h"

#include "base/machine.h"

/* The checkpoint before it must stay, for a power cut to fall back on. */
static bool may_skip_sync(const commit_request *request)
{
    return request->is_last && request->keep > 1 &&
           request->taken.sizes.base_bytes >= MERGING_LEAST_BYTES;
}

static muster_status save(void *context, muster_error *error)
{
    committer *self = context;
    const commit_request *request = &self->request;
    const uint64_t start_ns = clock_ns();
    SCOPED(manifest_free)
    manifest draft = {
        .step = request->step, .best_step = request->best_step, .state = request->state};
    const muster_status written =
        checkpoint_write(request->owner, &draft, &request->taken, may_skip_sync(request), error);
    TRY(checkpoint_commit(request->owner, &draft, written, request->keep, error));
    self->duration_ns = clock_ns() - start_ns;
    registry_time(request->metrics, "checkpoint_write_seconds", NULL, self->duration_ns);
    metric_add(registry_metric(request->metrics, METRIC_COUNTER, "checkpoint_bytes", NULL),
               manifest_layer_bytes(&draft, draft.delta_count));
    metric_set(request->durable, (double)draft.step);
    return MUSTER_OK;
}

muster_status committer_save(committer *self, const commit_request *request, bool in_background,
                             muster_error *error)
{
    assert(!self->thread.is_started);
    self->request = *request;
    if (!in_background) {
        return save(self, error);
    }
    const muster_status status = background_start(&self->thread, save, self, error);
    if (status != MUSTER_OK) {
        json_decref(request->state);
    }
    return status;
}

static muster_status prune(void *context, muster_error *error)
{
    const committer *self = context;
    return checkpoint_prune(self->request.owner, self->request.best_step, self->request.keep,
                            error);
}

muster_status committer_prune(committer *self, size_t keep, bool in_background, muster_error *error)
{
    assert(!self->thread.is_started);
    self->request.keep = keep;
    return in_background ? background_start(&self->thread, prune, self, error) : prune(self, error);
}
