#include "runtime/farm_service.h"

#include "base/machine.h"
#include "base/thread.h"

#define QUIET_WAIT_MS 3000 /* A wait for a worker is announced after so long. */

void farm_service_on_become_worker(chief_service *self, program_process *worker)
{
    if (!worker->takes_jobs) {
        farm_join(&self->farm, &worker->worker, worker->has_gpu);
    }
    worker->takes_jobs = self->has_had_worker[false] = self->has_had_worker[worker->has_gpu] = true;
    if (worker->rank > 0) {
        self->ranks[worker->rank].is_worker = true;
    }
    service_reply(self, worker, NULL, NULL, 0);
}

bool farm_service_on_answers(chief_service *self, program_process *from, span records)
{
    const uint64_t now_ns = clock_ns();
    muster_error error;
    for (record next; records_next(&records, &next);) {
        const muster_status status = farm_answer(&self->farm, &from->worker, next, now_ns, &error);
        if (status != MUSTER_OK) {
            service_fail(self, status, error.text);
        }
    }
    service_reply(self, from, NULL, NULL, 0);
    pthread_cond_broadcast(&self->changed);
    return records.size == 0;
}

static void grant_jobs(chief_service *self, program_process *to, uint64_t now_ns)
{
    muster_error error;
    if (service_check(self, &error) != MUSTER_OK) {
        service_reply_status(self, to, MUSTER_STOPPED, error.text);
        return;
    }
    if (self->is_closing) {
        to->knows_jobs_ended = true;
        service_reply(self, to, NULL, NULL, 0);
        return;
    }
    const farm_model *model =
        farm_grant(&self->farm, &to->worker, to->most_jobs, now_ns, &self->batch);
    if (self->batch.count == 0) {
        self->has_idle_worker[false] = self->has_idle_worker[to->has_gpu] = true;
        return;
    }
    Calls__Reply reply = CALLS__REPLY__INIT;
    reply.number = model != NULL ? model->version : 0;
    reply.record_bytes = self->batch.count;
    const bool sends_model = model != NULL && model->version != to->number;
    const span parts[] = {{self->batch.at, self->batch.count},
                          sends_model ? (span){model->bytes, model->size} : span_of("")};
    service_reply(self, to, &reply, parts, COUNT_OF(parts));
}

void farm_service_answer_workers(chief_service *self)
{
    const uint64_t now_ns = clock_ns();
    self->has_idle_worker[false] = self->has_idle_worker[true] = false;
    for (size_t i = 0; i < self->processes.count; i++) {
        program_process *next = self->processes.at[i];
        const uint64_t overrun_ms =
            next->takes_jobs ? farm_expire(&self->farm, &next->worker, now_ns) : 0;
        if (overrun_ms > 0 && next->why_sent_away.text[0] == '\0') {
            error_format(&next->why_sent_away, "%s took over the job's timeout of %g s",
                         next->name.text, (double)overrun_ms / 1000);
            job_events_warn(self->settings.events, "%s", next->why_sent_away.text);
        }
    }
    for (size_t i = 0; i < self->processes.count; i++) {
        if (self->processes.at[i]->awaits == AWAITS_JOBS) {
            grant_jobs(self, self->processes.at[i], now_ns);
        }
    }
}

static muster_status check_open(const chief_service *self, muster_error *error)
{
    TRY(service_check(self, error));
    return self->is_closing ? FAIL(error, MUSTER_INVALID, "this process has finished the run")
                            : MUSTER_OK;
}

muster_status chief_service_publish(chief_service *self, span model, uint64_t *version,
                                    muster_error *error)
{
    farm_model *made;
    TRY(farm_model_create(model, &made, error));
    LOCK_SCOPE(&self->lock);
    *version = farm_publish(&self->farm, made);
    return check_open(self, error);
}

muster_status chief_service_submit(chief_service *self, span data,
                                   const muster_farm_options *options, uint64_t *id,
                                   muster_error *error)
{
    LOCK_SCOPE(&self->lock);
    TRY(check_open(self, error));
    TRY(farm_submit(&self->farm, data, options, id, error));
    if (self->has_idle_worker[options->needs_gpu]) {
        self->has_idle_worker[options->needs_gpu] = false;
        control_server_wake(self->control);
    }
    return MUSTER_OK;
}

typedef struct {
    uint64_t start_ms;
    uint64_t had_worker_ms; /* When there was last a worker for it. */
    bool has_said;
} job_wait;

static muster_status check_has_worker(const chief_service *self, uint64_t id, job_wait *wait,
                                      muster_error *error)
{
    bool needs_gpu;
    const uint64_t now_ms = clock_ms();
    if (!farm_lacks_worker(&self->farm, id, &needs_gpu)) {
        wait->had_worker_ms = now_ms;
        return MUSTER_OK;
    }
    const chief_service_settings *settings = &self->settings;
    const bool had_one = self->has_had_worker[needs_gpu];
    const uint64_t limit_ms = had_one ? settings->replacement_ms : settings->start_timeout_ms;
    const char *kind = needs_gpu ? "GPU worker" : "worker";
    const char *flag = needs_gpu ? " --gpu" : "";
    if (now_ms - wait->had_worker_ms >= limit_ms) {
        return FAIL(error, MUSTER_TIMEOUT,
                    "jobs have had no %s for %g s (%s); `muster worker RUN%s -- PROGRAM` adds one",
                    kind, (double)limit_ms / 1000, had_one ? "--timeout" : "--start-timeout", flag);
    }
    if (!wait->has_said && now_ms - wait->had_worker_ms >= QUIET_WAIT_MS) {
        wait->has_said = true;
        job_events_note(settings->events,
                        "jobs are waiting for a %s; `muster worker RUN%s -- PROGRAM` adds one",
                        kind, flag);
    }
    return MUSTER_OK;
}

static muster_status fail_late(const chief_service *self, uint64_t timeout_ms, muster_error *error)
{
    muster_error names = {""};
    for (size_t i = 0; i < self->processes.count; i++) {
        const program_process *next = self->processes.at[i];
        if (next->takes_jobs && next->awaits == AWAITS_NOTHING) {
            text_append(names.text, sizeof names.text, names.text[0] != '\0' ? ", %s" : "%s",
                        next->name.text);
        }
    }
    return FAIL(error, MUSTER_TIMEOUT, "no result came within %g s; at work: %s",
                (double)timeout_ms / 1000, names.text[0] != '\0' ? names.text : "no worker");
}

muster_status chief_service_collect(chief_service *self, uint64_t id, uint64_t timeout_ms,
                                    muster_farm_result *out, muster_error *error)
{
    LOCK_SCOPE(&self->lock);
    for (job_wait wait = {0};; service_pause(self)) {
        TRY(check_open(self, error));
        const muster_status status = farm_collect(&self->farm, id, out, error);
        if (status != MUSTER_BUSY) {
            return status;
        }
        if (wait.start_ms == 0) {
            wait.start_ms = wait.had_worker_ms = clock_ms();
        }
        TRY(check_has_worker(self, id, &wait, error));
        if (timeout_ms > 0 && clock_ms() - wait.start_ms >= timeout_ms) {
            return fail_late(self, timeout_ms, error);
        }
    }
}

void farm_service_measure(void *context, registry *into)
{
    chief_service *self = context;
    LOCK_SCOPE(&self->lock);
    const farm *jobs = &self->farm;
    if (jobs->first_id + jobs->by_id.count > 1) {
        registry_reach(into, "jobs_done", jobs->finished);
        registry_reach(into, "jobs_failed", jobs->failed);
        registry_reach(into, "jobs_reissued", jobs->reissued);
        registry_set(into, "jobs_waiting", NULL,
                     (double)(jobs->waiting[false].count + jobs->waiting[true].count));
    }
}
