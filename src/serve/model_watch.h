/* Notices a new model file in RUN, once that has stopped changing. */
#ifndef MUSTER_SERVE_MODEL_WATCH_H
#define MUSTER_SERVE_MODEL_WATCH_H

#include "base/error.h"

#define MODEL_WATCH_POLL_MS 5

/* What tells one state of a file from another. All zeros stands for a file that is not there. */
typedef struct {
    uint64_t device;
    uint64_t inode;
    uint64_t links; /* How many names it has. */
    uint64_t size;
    uint64_t modified_ns; /* When its content last changed. */
    uint64_t changed_ns;  /* When its content or its attributes last changed. */
} file_version;

/* Made by model_watch_start(). */
typedef struct {
    const char *run;      /* Borrowed. A run directory or a model file. */
    file_version seen;    /* At the latest poll. */
    uint64_t seen_ms;     /* Since when it has been so. */
    file_version tried;   /* When the file was last read. */
    muster_error refusal; /* Why that version was last refused, or "". */
    uint64_t retry_ms;    /* When to read it again though it has not changed, or 0. */
    uint64_t polls;       /* How many there have been. */
} model_watch;

/* Call it before the first model is read. */
model_watch model_watch_start(const char *run);

/* Call it every MODEL_WATCH_POLL_MS. Returns whether the caller is to read the file now, which is
 * when a new one has stopped changing. */
bool model_watch_poll(model_watch *self);

/* Notes why the file that was just read is not served. Unless `status` is MUSTER_DAMAGED, the cause
 * may pass, so the file is read again in some seconds. Returns whether to warn, which is when the
 * file or the cause is new. */
bool model_watch_refuse(model_watch *self, muster_status status, const muster_error *why);

#endif
