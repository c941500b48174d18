/* Watches RUN for a new model file, checks it, and makes it the current model. A file that fails a
 * check gets a warning, and the model that is being served stays. */
#ifndef MUSTER_SERVE_FOLLOWER_H
#define MUSTER_SERVE_FOLLOWER_H

#include "serve/current_model.h"
#include "serve/request_contract.h"

#define FOLLOWER_POLL_MS 5

/* What tells one state of a file from another. All zeros stands for a file that is not there. */
typedef struct {
    uint64_t device;
    uint64_t inode;
    uint64_t links; /* How many names it has. */
    uint64_t size;
    uint64_t modified_ns; /* When its content last changed. */
    uint64_t changed_ns;  /* When its content or its attributes last changed. */
} file_version;

/* Set the first four fields, which are borrowed, and leave the others zero. */
typedef struct {
    const char *run; /* A run directory or a model file. */
    const cpu_kernel *kernel;
    job_events *events;
    current_model *current;

    request_contract contract;
    file_version seen;     /* At the latest poll. */
    uint64_t seen_ms;      /* Since when it has been so. */
    file_version tried;    /* When the file was last read. */
    uint64_t retry_ms;     /* When to read it again though it has not changed, or 0. */
    uint64_t polls;        /* How many there have been. */
    uint64_t replacements; /* How often a new model has been taken. */
    uint64_t refusals;     /* How many new files have been refused. */
} follower;

/* Opens the first model. Free `self` even after a failure. */
MUST_USE muster_status follower_start(follower *self, muster_error *error);

/* Call it every FOLLOWER_POLL_MS. It reads a file once that has stopped changing. */
void follower_poll(follower *self);

void follower_free(follower *self);

#endif
