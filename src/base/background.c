#include "base/background.h"

#include "base/thread.h"

static void run(void *context)
{
    background *self = context;
    self->status = self->work(self->context, &self->error);
    self->is_done = true;
}

muster_status background_start(background *self, background_work work, void *context,
                               muster_error *error)
{
    assert(!self->is_started);
    *self = (background){.work = work, .context = context};
    TRY(thread_start(&self->thread, run, self, error));
    self->is_started = true;
    return MUSTER_OK;
}

void background_discard(background *self)
{
    if (self->is_started) {
        pthread_join(self->thread, NULL);
    }
    self->is_started = false;
}

muster_status background_finish(background *self, muster_error *error)
{
    const bool was_started = self->is_started;
    background_discard(self);
    return !was_started || self->status == MUSTER_OK
               ? MUSTER_OK
               : FAIL(error, self->status, "%s", self->error.text);
}
