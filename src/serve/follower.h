/* Watches RUN for a new model file, checks it, and makes it the current model. A file that fails a
 * check gets a warning, and the model that is being served stays. */
#ifndef MUSTER_SERVE_FOLLOWER_H
#define MUSTER_SERVE_FOLLOWER_H

#include "serve/current_model.h"
#include "serve/model_watch.h"
#include "serve/request_contract.h"

/* Set the first four fields, which are borrowed, and leave the others zero. */
typedef struct {
    const char *run; /* A run directory or a model file. */
    served_settings settings;
    job_events *events;
    current_model *current;

    request_contract contract;
    model_watch watch;
    uint64_t replacements; /* How often a new model has been taken. */
    uint64_t refusals;     /* How many new files have been refused. */
} follower;

/* Opens the first model. Free `self` even after a failure. */
MUST_USE muster_status follower_start(follower *self, muster_error *error);

/* Call it every MODEL_WATCH_POLL_MS. */
void follower_poll(follower *self);

void follower_free(follower *self);

#endif
