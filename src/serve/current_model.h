/* The model that requests are answered with, which one thread replaces while others use it.
 *
 * A request borrows a workspace, which belongs to one model, and does all its work with that. So no
 * reply mixes two models, and no request waits for a replacement. */
#ifndef MUSTER_SERVE_CURRENT_MODEL_H
#define MUSTER_SERVE_CURRENT_MODEL_H

#include "serve/served_model.h"

/* Made by current_model_make(). */
typedef struct {
    pthread_mutex_t lock;    /* Guards the other fields. The replacing thread may read `model`. */
    pthread_cond_t returned; /* Signalled when the last workspace of the old model comes back. */
    served_model *model;     /* Owned. */
    ARRAY(request_workspace *) spares; /* The model's workspaces that no request has. */
    size_t lent;                       /* Its workspaces that requests have. */
    size_t lent_of_old;                /* Those of the model before it. */
} current_model;

static inline current_model current_model_make(void)
{
    return (current_model){.lock = PTHREAD_MUTEX_INITIALIZER, .returned = PTHREAD_COND_INITIALIZER};
}

/* Lends a workspace. Its model stays open until current_model_return(). */
MUST_USE muster_status current_model_borrow(current_model *self, request_workspace **out,
                                            muster_error *error);
void current_model_return(current_model *self, request_workspace *work);

/* Consumes `next`, which every later request gets. Waits for the requests that have the old model,
 * and frees that. */
void current_model_replace(current_model *self, served_model *next);

/* No request may be running. */
void current_model_free(current_model *self);

#endif
