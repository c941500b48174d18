#include "runtime/run.h"

#include "base/thread.h"

static muster_status start(muster_run *self, const run_settings *settings, muster_error *error)
{
    run_session *joined = &self->session;
    TRY(run_session_open(joined, settings, error));
    /* The other ranks of a job that has finished will not come again. Its chief's replacement then
     * only finds, as they would, that there is nothing to do. */
    if (settings->rank == 0 &&
        !(settings->may_be_replacement && member_job_has_finished(settings->directory))) {
        const bool holds_signal = sigpipe_hold(joined->sigpipe);
        const muster_status status =
            chief_open(settings, &joined->events, &joined->supervisor, &self->chief, error);
        sigpipe_drop(holds_signal);
        TRY(status);
    }
    TRY(run_session_join(joined, settings, error));
    TRY(rpc_client_open(&self->rpc, joined, error));
    shm_barrier_attach(&self->barrier, joined->config.size, &joined->config.barrier);
    return tables_open(&self->tables, joined, &self->rpc.passed, error);
}

/* The run is over for the others before the chief's sinks are flushed. */
static muster_status end_as_chief(muster_run *self, muster_status own, const char *reason,
                                  muster_error *error)
{
    rpc_client_hang_up(&self->rpc);
    const muster_status outcome = chief_end(self->chief, own, reason, error);
    run_session_leave(&self->session, true);
    const locale_t callers = uselocale(self->plain);
    chief_release(self->chief);
    uselocale(callers);
    return outcome;
}

muster_status run_join(const run_settings *settings, muster_run **out, muster_error *error)
{
    muster_run *self;
    TRY(ALLOCATE(&self, 1, error));
    self->has_gpu = settings->has_gpu;
    self->bind_lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    self->lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    self->plain = newlocale(LC_ALL_MASK, "C", NULL);
    const locale_t callers = uselocale(self->plain);
    const muster_status status = start(self, settings, error);
    uselocale(callers);
    if (status == MUSTER_OK) {
        *out = self;
        return MUSTER_OK;
    }
    if (!self->session.has_thread) {
        supervisor_channel_send(&self->session.supervisor, REPORT_ENDED, status, error->text);
    }
    muster_error ignored;
    if (self->chief != NULL) {
        end_as_chief(self, status, error->text, &ignored);
    }
    run_free(self);
    return status;
}

muster_status run_enter(muster_run *self, muster_error *error)
{
    return self->has_finished ? FAIL(error, MUSTER_INVALID, "this process has finished the run")
                              : run_session_lock(&self->session, &self->lock, error);
}

muster_status run_call_locked(muster_run *self, const Calls__Request *request, span payload,
                              muster_bytes *out, muster_error *error)
{
    thread_assert_locked(&self->lock);
    TRY(rpc_client_call(&self->rpc, request, payload, RUN_SESSION_GRACE_MS, error));
    return out != NULL ? bytes_adopt(&self->rpc.payload, out, error) : MUSTER_OK;
}

muster_status run_call(muster_run *self, const Calls__Request *request, span payload,
                       muster_bytes *out, muster_error *error)
{
    TRY(run_enter(self, error));
    UNLOCK_AT_SCOPE_END(&self->lock);
    return run_call_locked(self, request, payload, out, error);
}

static bool is_replaceable(const muster_run *self)
{
    return self->is_worker || self->session.rank == MUSTER_NO_RANK;
}

/* The supervisor is told first, so that it never replaces alone a rank that the chief counts on. */
static muster_status report_bound(muster_run *self, muster_error *error)
{
    TRY(run_enter(self, error));
    UNLOCK_AT_SCOPE_END(&self->lock);
    supervisor_channel_send(&self->session.supervisor, REPORT_BOUND, MUSTER_OK, "");
    TRY(run_call_locked(self, RPC_REQUEST(BIND, .name = ""), span_of(""), NULL, error));
    self->is_bound = true;
    return MUSTER_OK;
}

/* Barriers and checkpoints bind first too, so a thread that has yet to bind never finds the lock
 * held by one. */
muster_status run_bind(muster_run *self, muster_error *error)
{
    if (self->is_bound || is_replaceable(self)) {
        return MUSTER_OK;
    }
    TRY(run_session_lock(&self->session, &self->bind_lock, error));
    UNLOCK_AT_SCOPE_END(&self->bind_lock);
    return self->is_bound ? MUSTER_OK : report_bound(self, error);
}

static muster_status end_as_member(muster_run *self, muster_status own, const char *failure,
                                   muster_error *error)
{
    run_session *joined = &self->session;
    muster_error reason;
    error_format(&reason, "%s", failure);
    /* If either fails, the outcome says why. */
    if (farm_worker_flush(&self->worker, &self->rpc, error) == MUSTER_OK) {
        const muster_status told =
            run_call_locked(self, RPC_REQUEST(FINISH, .name = reason.text, .number = own),
                            span_of(""), NULL, error);
        if (told != MUSTER_OK && !joined->has_ended) {
            run_session_leave(joined, false);
            return told;
        }
    }
    rpc_client_hang_up(&self->rpc);
    const muster_status outcome = run_session_await_end(joined, error);
    run_session_leave(joined, false);
    const bool was_only_dropped =
        own == MUSTER_FAILED && outcome == MUSTER_LOST && is_replaceable(self);
    return was_only_dropped ? MUSTER_FAILED : outcome;
}

/* Ends the call that another thread is in. For a worker that is its own loss, and not the run's
 * failure. */
static void abandon(muster_run *self, const char *reason)
{
    run_session *joined = &self->session;
    if (joined->events.stop_wanted) {
        joined->should_quit = true;
    } else if (self->chief != NULL) {
        chief_service_abandon(chief_get_service(self->chief), reason);
    } else {
        run_session_abandon(joined, is_replaceable(self) ? MUSTER_LOST : MUSTER_FAILED, reason);
    }
}

muster_status run_finish(muster_run *self, const char *failure, muster_error *error)
{
    run_session *joined = &self->session;
    muster_error reason;
    error_format(&reason, "%s failed: %s", joined->name.text, failure != NULL ? failure : "");
    if (failure == NULL || self->has_finished) {
        TRY(run_enter(self, error));
    } else if (pthread_mutex_trylock(&self->lock) != 0) {
        /* A failure does not queue behind another thread's wait. */
        abandon(self, reason.text);
        if (pthread_mutex_lock(&self->lock) != 0) {
            return run_session_lock(joined, &self->lock, error);
        }
    }
    UNLOCK_AT_SCOPE_END(&self->lock);
    self->has_finished = true;
    const muster_status own = joined->events.stop_wanted ? MUSTER_STOPPED
                              : failure != NULL          ? MUSTER_FAILED
                                                         : MUSTER_OK;
    if (own == MUSTER_OK) {
        supervisor_channel_send(&joined->supervisor, REPORT_FINISHING, MUSTER_OK, "");
    }
    if (self->chief == NULL) {
        return end_as_member(self, own, failure != NULL ? failure : "", error);
    }
    return end_as_chief(self, own == MUSTER_FAILED ? own : MUSTER_OK, reason.text, error);
}

void run_free(muster_run *self)
{
    tables_close(&self->tables);
    farm_worker_free(&self->worker);
    rpc_client_close(&self->rpc);
    shm_barrier_free(&self->barrier);
    run_session_close(&self->session);
    chief_free(self->chief);
    pthread_mutex_destroy(&self->bind_lock);
    pthread_mutex_destroy(&self->lock);
    freelocale(self->plain);
    free(self);
}
