#include "serve/follower.h"

#include <malloc.h>

static void warn_if_no_own_model(const follower *self, const served_model *of)
{
    if (of->file.is_half && !of->online.has_own) {
        job_events_warn(self->events,
                        "%s holds no model of this party's own, so a row's score is null whenever "
                        "the partner does not answer for it; a model that this release trains "
                        "without --no-own-model has one",
                        self->run);
    }
}

muster_status follower_start(follower *self, muster_error *error)
{
    served_model *first;
    self->watch = model_watch_start(self->run);
    TRY(served_model_open(self->run, NULL, &self->settings, &first, error));
    current_model_replace(self->current, first);
    warn_if_no_own_model(self, first);
    return request_contract_open(&self->contract, first, error);
}

/* The new file may hold the model that is being served, whose deltas have been merged. */
static muster_status take_new_file(follower *self, muster_error *error)
{
    const short_text old_id = self->current->model->id;
    served_model *next;
    TRY(served_model_open(self->run, self->current->model, &self->settings, &next, error));
    if (request_contract_check(&self->contract, next, error) != MUSTER_OK) {
        error_format(error,
                     "the new model %s would break this server's clients, since %s. To serve it, "
                     "start a new server",
                     next->id.text, error->text);
        served_model_free(next);
        return MUSTER_DAMAGED; /* Reading it again cannot help. */
    }
    current_model_replace(self->current, next);
    shared_model_make_room(&next->layers);
    if (strcmp(next->id.text, old_id.text) == 0) {
        return MUSTER_OK;
    }
    self->replacements++;
    warn_if_no_own_model(self, next);
    job_events_note(self->events, "now serving model %s, in place of %s", next->id.text,
                    old_id.text);
    return MUSTER_OK;
}

void follower_poll(follower *self)
{
    if (!model_watch_poll(&self->watch)) {
        return;
    }
    muster_error error;
    const muster_status status = take_new_file(self, &error);
    if (status != MUSTER_OK && model_watch_refuse(&self->watch, status, &error)) {
        self->refusals++;
        job_events_warn(self->events, "still serving model %s: %s", self->current->model->id.text,
                        error.text);
    }
    malloc_trim(0); /* The allocator would keep much of the model that was freed. */
}

void follower_free(follower *self)
{
    request_contract_free(&self->contract);
}
