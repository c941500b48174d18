#include "runtime/run_session.h"

#include "base/machine.h"
#include "base/thread.h"
#include "runtime/chief_service.pb-c.h"
#include "runtime/payload.h"

#include <errno.h>

#define PING_MS 1000

static void forward_event(void *user, const char *kind, const char *json)
{
    const run_session *self = user;
    json_t *event = json_loads(json, 0, NULL);
    if (json_text_at(event, "text")[0] != '\0') {
        supervisor_channel_send(&self->supervisor,
                                strcmp(kind, "warning") == 0 ? REPORT_WARNING : REPORT_NOTE,
                                MUSTER_OK, json_text_at(event, "text"));
    }
    json_decref(event);
}

muster_status run_session_open(run_session *self, const run_settings *settings, muster_error *error)
{
    *self = (run_session){.events = job_events_make(forward_event, self),
                          .sigpipe = sigpipe_find(),
                          .supervisor = supervisor_channel_open(),
                          .rank = settings->rank,
                          .name = settings->name,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER};
    interrupts_attach(&self->interrupts, &self->events, settings->interrupt, settings->user);
    if (settings->listener != NULL) {
        TRY(event_queue_create(settings->listener, settings->user, &self->queue, error));
        self->events.listener = event_queue_add;
        self->events.user = self->queue;
    }
    return registry_create(&self->measures, error);
}

static muster_status begin(void *context, const member_link *link, role_offer *out,
                           muster_error *error)
{
    run_session *self = context;
    self->key = *link->key;
    self->chief = *link->coordinator;
    self->timeout_ms = link->timeout_ms;
    out->introduction = (span){self->introduction.at, self->introduction.count};
    return MUSTER_OK;
}

static void set_and_wake(run_session *self, atomic_bool *what)
{
    LOCK_SCOPE(&self->lock);
    *what = true;
    pthread_cond_broadcast(&self->changed);
}

static muster_status on_worker_config(void *context, span body, span payload, muster_error *error)
{
    run_session *self = context;
    if (self->has_joined) {
        return FAIL(error, MUSTER_IO, "the chief sent a second configuration");
    }
    TRY(run_config_read(body, self->chief.host, &self->config, error));
    set_and_wake(self, &self->has_joined);
    return MUSTER_OK;
}

static bool signal_stops_run(void *context)
{
    const run_session *self = context;
    return self->rank != MUSTER_NO_RANK;
}

/* A program's threads are its own, so there is nothing to end with the link. */
static void end(void *context)
{
}

static void on_run_end(void *context, span merged_metrics, bool fell_silent)
{
    run_session *self = context;
    muster_error ignored;
    if (fell_silent) {
        supervisor_channel_send(&self->supervisor, REPORT_SILENCE, MUSTER_OK,
                                "the chief fell silent");
    }
    if (merged_metrics.size > 0 &&
        bytes_copy(merged_metrics, &self->merged_metrics, &ignored) != MUSTER_OK) {
        job_events_warn(&self->events, "there is no memory for the merged metrics");
    }
}

/* A process dies with its supervisor, but not if a shell or a script stands between them. */
static void measure(void *context, bool is_last, byte_array *out)
{
    run_session *self = context;
    registry_export(self->measures, out);
    if (clock_ns() >= self->next_ping_ns) {
        self->next_ping_ns = clock_ns() + PING_MS * NS_PER_MS;
        if (!supervisor_channel_send(&self->supervisor, REPORT_ALIVE, MUSTER_OK, "")) {
            self->events.stop_wanted = true;
        }
    }
}

static void serve(void *context)
{
    run_session *self = context;
    self->outcome = member_run(&self->member, &self->reason);
    pthread_mutex_lock(&self->lock);
    if (self->outcome == MUSTER_STOPPED && self->own_failure != MUSTER_OK) {
        self->outcome = FAIL(&self->reason, self->own_failure, "%s", self->own_reason.text);
    }
    pthread_mutex_unlock(&self->lock);
    if (self->outcome == MUSTER_STOPPED && self->reason.text[0] == '\0') {
        error_format(&self->reason, "the run was stopped");
    }
    supervisor_channel_send(&self->supervisor, REPORT_ENDED, self->outcome, self->reason.text);
    set_and_wake(self, &self->has_ended);
}

static muster_status await(run_session *self, const atomic_bool *what, muster_error *error)
{
    run_session_wait wait = {.session = self, .grace_ms = RUN_SESSION_GRACE_MS};
    muster_status status = MUSTER_OK;
    while (!*what && (status = run_session_wait_check(&wait, error)) == MUSTER_OK) {
        pthread_mutex_lock(&self->lock);
        if (!*what && !self->has_ended) {
            thread_pause(&self->changed, &self->lock, RUN_SESSION_PAUSE_MS);
        }
        pthread_mutex_unlock(&self->lock);
    }
    return *what ? MUSTER_OK : status;
}

muster_status run_session_join(run_session *self, const run_settings *settings, muster_error *error)
{
    Calls__Introduction introduction = CALLS__INTRODUCTION__INIT;
    introduction.rank = settings->rank;
    introduction.size = (uint32_t)settings->size;
    introduction.has_gpu = settings->has_gpu;
    TRY(message_pack(&self->introduction, &introduction.base, error));
    self->member = (member_settings){.role = ROLE_WORKER,
                                     .name = settings->name,
                                     .run = settings->directory,
                                     .coordinator = settings->coordinator,
                                     .key_file = settings->key_file,
                                     .start_timeout_ms = settings->start_timeout_ms,
                                     .if_finished = settings->if_finished,
                                     .job = settings->job,
                                     .events = &self->events,
                                     .hooks = {.context = self,
                                               .begin = begin,
                                               .on_worker_config = on_worker_config,
                                               .on_job = role_refuse_job,
                                               .signal_stops_run = signal_stops_run,
                                               .end = end},
                                     .measure = measure,
                                     .measure_context = self,
                                     .on_run_end = on_run_end,
                                     .is_program = true,
                                     .should_quit = &self->should_quit};
    TRY(thread_start(&self->thread, serve, self, error));
    self->has_thread = true;
    return await(self, &self->has_joined, error);
}

muster_status run_session_check(const run_session *self, muster_error *error)
{
    if (!self->has_ended) {
        return MUSTER_OK;
    }
    return self->outcome == MUSTER_OK ? FAIL(error, MUSTER_STOPPED, "the run has finished")
                                      : FAIL(error, self->outcome, "%s", self->reason.text);
}

muster_status run_session_wait_check(void *context, muster_error *error)
{
    run_session_wait *wait = context;
    run_session *self = wait->session;
    if (!wait->has_begun) {
        wait->has_begun = true;
        wait->interrupts_before = self->interrupts.count;
        wait->give_up_ns = UINT64_MAX;
    }
    TRY(run_session_check(self, error));
    if (job_events_check(&self->events, error) == MUSTER_OK) {
        return MUSTER_OK;
    }
    /* Someone who presses Ctrl-C does not want to wait for even a checkpoint. */
    const bool is_interrupted = self->interrupts.count != wait->interrupts_before;
    const uint64_t now_ns = clock_ns();
    wait->give_up_ns =
        MIN(wait->give_up_ns,
            now_ns + (is_interrupted ? RUN_SESSION_GRACE_MS : wait->grace_ms) * NS_PER_MS);
    return now_ns < wait->give_up_ns ? MUSTER_OK
                                     : FAIL(error, MUSTER_STOPPED, "the run was stopped");
}

muster_status run_session_await_end(run_session *self, muster_error *error)
{
    TRY(await(self, &self->has_ended, error));
    *error = self->reason;
    return self->outcome;
}

muster_status run_session_explain(run_session *self, uint64_t patience_ms, muster_error *error)
{
    run_session_wait wait = {.session = self};
    const uint64_t deadline_ns = clock_ns() + patience_ms * NS_PER_MS;
    for (; clock_ns() < deadline_ns; clock_sleep_ms(2)) {
        TRY(run_session_wait_check(&wait, error));
    }
    return MUSTER_LOST;
}

muster_status run_session_lock(run_session *self, pthread_mutex_t *lock, muster_error *error)
{
    run_session_wait wait = {.session = self, .grace_ms = 2 * RUN_SESSION_GRACE_MS};
    int cause = pthread_mutex_trylock(lock);
    while (cause == EBUSY || cause == ETIMEDOUT) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        const uint64_t later_ns = (uint64_t)until.tv_nsec + RUN_SESSION_PAUSE_MS * NS_PER_MS;
        until = (struct timespec){.tv_sec = until.tv_sec + (time_t)(later_ns / NS_PER_SECOND),
                                  .tv_nsec = (long)(later_ns % NS_PER_SECOND)};
        cause = pthread_mutex_timedlock(lock, &until);
        if (cause == ETIMEDOUT) {
            TRY(run_session_wait_check(&wait, error));
        }
    }
    return cause == 0 ? MUSTER_OK
                      : FAIL(error, MUSTER_INVALID,
                             "this thread is already in a call; from a signal handler, only a stop "
                             "is allowed");
}

void run_session_abandon(run_session *self, muster_status status, const char *reason)
{
    pthread_mutex_lock(&self->lock);
    self->own_failure = FAIL(&self->own_reason, status, "%s", reason);
    pthread_mutex_unlock(&self->lock);
    self->should_quit = true;
}

void run_session_leave(run_session *self, bool expects_outcome)
{
    if (self->has_thread) {
        pthread_mutex_lock(&self->lock);
        if (!self->has_ended && expects_outcome) {
            thread_pause(&self->changed, &self->lock, RUN_SESSION_GRACE_MS);
        }
        pthread_mutex_unlock(&self->lock);
        self->should_quit = true;
        pthread_join(self->thread, NULL);
    }
    self->has_thread = false;
}

void run_session_close(run_session *self)
{
    run_session_leave(self, false);
    event_queue_free(self->queue);
    supervisor_channel_close(&self->supervisor);
    registry_free(self->measures);
    free(self->introduction.at);
    free(self->merged_metrics.data);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
}
