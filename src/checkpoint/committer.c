#include "checkpoint/committer.h"

#include "base/pool.h"

static void commit(void *context)
{
    committer *self = context;
    const muster_status synced = file_finish(&self->unsynced, &self->error);
    self->status = checkpoint_commit(self->owner, &self->draft, synced, self->keep, &self->error);
    metric_set(self->status == MUSTER_OK ? self->durable : NULL, (double)self->draft.step);
    self->is_done = true;
}

muster_status committer_start(committer *self, const claim *owner, const manifest *draft,
                              const file *unsynced, size_t keep, metric *durable,
                              muster_error *error)
{
    assert(!self->is_started);
    *self = (committer){
        .owner = owner, .draft = *draft, .unsynced = *unsynced, .keep = keep, .durable = durable};
    const muster_status status = thread_start(&self->thread, commit, self, error);
    self->is_started = status == MUSTER_OK;
    if (!self->is_started) {
        file_close(&self->unsynced);
        manifest_free(&self->draft);
    }
    return status;
}

muster_status committer_finish(committer *self, muster_error *error)
{
    if (!self->is_started) {
        return MUSTER_OK;
    }
    pthread_join(self->thread, NULL);
    self->is_started = false;
    manifest_free(&self->draft);
    return self->status == MUSTER_OK ? MUSTER_OK
                                     : FAIL(error, self->status, "%s", self->error.text);
}
