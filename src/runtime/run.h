/* A process's part in a run, from joining to finishing. The public functions in api/ work on it,
 * and muster/run.h has their contracts. */
#ifndef MUSTER_RUNTIME_RUN_H
#define MUSTER_RUNTIME_RUN_H

#include "runtime/chief.h"
#include "runtime/farm_worker.h"
#include "runtime/tables.h"

#include <locale.h>

struct muster_run {
    locale_t plain; /* For its threads and its sinks, whatever the caller's locale. */
    run_session session;
    chief *chief; /* NULL in every process but rank 0. */
    bool has_gpu;
    tables tables;
    pthread_mutex_t bind_lock; /* Held while binding, and taken before `lock`. */
    atomic_bool is_bound;      /* See run_bind(). */
    atomic_bool is_worker;     /* It has asked the farm for jobs. */
    atomic_bool has_finished;

    pthread_mutex_t lock; /* Guards every field below it, and is held throughout a call. */
    rpc_client rpc;
    shm_barrier barrier;
    uint64_t barriers; /* How many this rank has passed. */
    farm_worker worker;
};

MUST_USE muster_status run_join(const run_settings *settings, muster_run **out,
                                muster_error *error);

/* Takes `lock` for the caller to release, or fails if this process has finished. */
MUST_USE muster_status run_enter(muster_run *self, muster_error *error);

/* One call to the chief. The reply's payload goes to `out`, unless that is NULL. */
MUST_USE muster_status run_call(muster_run *self, const Calls__Request *request, span payload,
                                muster_bytes *out, muster_error *error);

/* As run_call(), for a caller that holds the lock. */
MUST_USE muster_status run_call_locked(muster_run *self, const Calls__Request *request,
                                       span payload, muster_bytes *out, muster_error *error);

/* Says that this rank can no longer be replaced alone. Call it before a barrier, a checkpoint or a
 * change to a table, which a replacement would repeat. */
MUST_USE muster_status run_bind(muster_run *self, muster_error *error);

MUST_USE muster_status run_finish(muster_run *self, const char *failure, muster_error *error);
/* For a run that has finished, or was never joined. */
void run_free(muster_run *self);

#endif
