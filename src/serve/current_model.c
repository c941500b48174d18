#include "serve/current_model.h"

muster_status current_model_borrow(current_model *self, request_workspace **out,
                                   muster_error *error)
{
    LOCK_SCOPE(&self->lock);
    if (self->spares.count > 0) {
        *out = self->spares.at[--self->spares.count];
    } else {
        /* With this room, returning a workspace cannot fail. */
        TRY(ARRAY_RESERVE(&self->spares, self->lent + 1, error));
        TRY(request_workspace_create(self->model, out, error));
    }
    self->lent++;
    return MUSTER_OK;
}

/* Returns whether it keeps the workspace for a later request. */
static bool take_back(current_model *self, request_workspace *work)
{
    LOCK_SCOPE(&self->lock);
    if (work->model != self->model) {
        if (--self->lent_of_old == 0) {
            pthread_cond_signal(&self->returned);
        }
        return false;
    }
    self->lent--;
    if (request_workspace_is_large(work)) {
        return false;
    }
    self->spares.at[self->spares.count++] = work;
    return true;
}

void current_model_return(current_model *self, request_workspace *work)
{
    if (!take_back(self, work)) {
        request_workspace_free(work);
    }
}

/* Returns the old model, once no request has it. */
static served_model *exchange_model(current_model *self, served_model *next)
{
    LOCK_SCOPE(&self->lock);
    served_model *old = self->model;
    self->model = next;
    self->lent_of_old = self->lent;
    self->lent = 0;
    while (self->spares.count > 0) {
        request_workspace_free(self->spares.at[--self->spares.count]);
    }
    while (self->lent_of_old > 0) {
        pthread_cond_wait(&self->returned, &self->lock);
    }
    return old;
}

void current_model_replace(current_model *self, served_model *next)
{
    served_model_free(exchange_model(self, next));
}

void current_model_free(current_model *self)
{
    current_model_replace(self, NULL);
    free(self->spares.at);
    pthread_cond_destroy(&self->returned);
    pthread_mutex_destroy(&self->lock);
}
