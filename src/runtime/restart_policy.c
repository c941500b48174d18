#include "runtime/restart_policy.h"

#include "net/key.h"

#include <signal.h>

/* How long a process gets to say what went wrong and exit by itself. */
#define FAILURE_GRACE_MS 2000
/* How long a worker that the finished run did not wait for gets to exit. */
#define STRAGGLER_MS 500

static void begin_attempt(restart_policy *self)
{
    self->phase = ATTEMPT_RUNNING;
    self->has_listened = self->wants_rerun = false;
    self->terminate_at_ms = 0;
    self->outcome = MUSTER_OK;
    for (process_slot *next = self->slots; next < self->slots + self->count; next++) {
        *next = (process_slot){
            .kind = next->kind, .name = next->name, .wants_start = next->kind != SLOT_SERVER};
    }
}

static process_slot plan_slot(const supervisor_plan *plan, size_t index, short_text prefix)
{
    process_slot made = {.kind = plan->ranks > 0 ? SLOT_SERVER : SLOT_ADDED};
    if (index < plan->ranks) {
        made.kind = plan->first_rank + index == 0 ? SLOT_CHIEF : SLOT_RANK;
        made.name = rank_name(plan->first_rank + index);
    } else if (made.kind == SLOT_SERVER) {
        made.name = text_format("server-%zu", index - plan->ranks + 1);
    } else {
        made.name = text_format("%.6s-%s-%zu", prefix.text,
                                index < plan->cpu_workers ? "worker" : "gpu-worker", index + 1);
    }
    return made;
}

muster_status restart_policy_init(restart_policy *self, const supervisor_plan *plan,
                                  muster_error *error)
{
    const size_t count = plan->ranks + plan->servers + plan->cpu_workers + plan->devices.count;
    const short_text prefix = random_name();
    *self = (restart_policy){.plan = plan, .count = count};
    TRY(ALLOCATE(&self->slots, count, error));
    for (size_t i = 0; i < count; i++) {
        self->slots[i] = plan_slot(plan, i, prefix);
    }
    begin_attempt(self);
    return MUSTER_OK;
}

void restart_policy_on_start(process_slot *started)
{
    assert(!started->now.is_alive);
    memset(&started->now, 0, sizeof started->now);
    started->now.is_alive = true;
}

static void schedule_kill(process_slot *which, uint64_t at_ms)
{
    which->now.kill_at_ms = which->now.kill_at_ms != 0 ? MIN(which->now.kill_at_ms, at_ms) : at_ms;
}

/* Has the processes killed by `at_ms`, and starts no more. */
static void schedule_kills(restart_policy *self, uint64_t at_ms, bool spares_finishers)
{
    for (process_slot *next = self->slots; next < self->slots + self->count; next++) {
        next->wants_start = false;
        if (!spares_finishers || !next->now.is_finishing) {
            schedule_kill(next, at_ms);
        }
    }
}

/* Losing a process is only a symptom, so any other reason replaces that one. */
static void note_outcome(restart_policy *self, muster_status status, const char *reason)
{
    if (self->outcome == MUSTER_OK || (self->outcome == MUSTER_LOST && status != MUSTER_LOST)) {
        self->outcome = FAIL(&self->reason, status, "%s", reason);
    }
}

/* Every process gets SIGTERM after `grace_ms`, and SIGKILL after the timeout. */
static void end_attempt(restart_policy *self, uint64_t grace_ms, uint64_t now_ms)
{
    if (self->phase == ATTEMPT_RUNNING) {
        self->phase = ATTEMPT_ENDING;
        self->terminate_at_ms = now_ms + grace_ms;
        schedule_kills(self, self->terminate_at_ms + self->plan->timeout_ms, false);
    }
}

void restart_policy_fail(restart_policy *self, muster_status status, const char *reason,
                         uint64_t now_ms)
{
    note_outcome(self, status, reason);
    end_attempt(self, 0, now_ms);
}

void restart_policy_on_stop(restart_policy *self, uint64_t now_ms)
{
    self->is_stopped = true;
    self->phase = ATTEMPT_ENDING;
    self->terminate_at_ms = 0;
    note_outcome(self, MUSTER_STOPPED, "");
    schedule_kills(self, now_ms + self->plan->timeout_ms, false);
}

static void want_rerun(restart_policy *self, uint64_t now_ms)
{
    if (supervisor_has_all_ranks(self->plan) && self->phase != ATTEMPT_FINISHED &&
        !self->is_stopped && self->outcome != MUSTER_STOPPED) {
        self->wants_rerun = true;
        end_attempt(self, 0, now_ms);
        schedule_kills(self, now_ms, false);
    }
}

static void on_ended(restart_policy *self, process_slot *from, const report *heard, uint64_t now_ms)
{
    const muster_status status = (muster_status)heard->status;
    from->now.has_ended = true;
    from->now.status = status;
    if (status == MUSTER_OK &&
        (self->phase == ATTEMPT_RUNNING || self->outcome == MUSTER_STOPPED)) {
        self->phase = ATTEMPT_FINISHED;
        self->outcome = MUSTER_OK;
        self->terminate_at_ms = 0;
        schedule_kills(self, now_ms + STRAGGLER_MS, true);
    } else if (status == MUSTER_OK || self->phase == ATTEMPT_FINISHED || from->now.was_terminated) {
        return;
    } else if (status == MUSTER_LOST && from->now.is_working) {
        /* The chief dropped it, and it may be stuck in its job. */
        schedule_kill(from, now_ms + FAILURE_GRACE_MS);
    } else if (from->kind == SLOT_ADDED) {
        note_outcome(self, status, status == MUSTER_STOPPED ? "" : heard->text.text);
        schedule_kill(from, now_ms + self->plan->timeout_ms);
    } else {
        note_outcome(self, status, status == MUSTER_STOPPED ? "" : heard->text.text);
        end_attempt(self, status == MUSTER_STOPPED ? self->plan->timeout_ms : FAILURE_GRACE_MS,
                    now_ms);
    }
}

void restart_policy_on_report(restart_policy *self, process_slot *from, const report *heard,
                              uint64_t now_ms)
{
    if (from->now.was_killed && heard->kind <= REPORT_WARNING) {
        return; /* It would only say that it has lost the others, which were killed first. */
    }
    if (heard->kind == REPORT_NOTE) {
        job_events_note(self->plan->events, "%s", heard->text.text);
    } else if (heard->kind == REPORT_WARNING) {
        job_events_warn(self->plan->events, "%s", heard->text.text);
    } else if (heard->kind == REPORT_LISTENING && self->phase == ATTEMPT_RUNNING) {
        self->has_listened = true;
        self->has_ever_listened |= heard->status == MUSTER_OK;
        for (process_slot *next = self->slots; next < self->slots + self->count; next++) {
            next->wants_start |= next->kind == SLOT_SERVER && !next->now.is_alive;
        }
    } else if (heard->kind == REPORT_SILENCE && supervisor_has_all_ranks(self->plan)) {
        note_outcome(self, MUSTER_LOST, heard->text.text);
        want_rerun(self, now_ms);
    } else if (heard->kind == REPORT_ENDED) {
        on_ended(self, from, heard, now_ms);
    }
    from->now.is_bound |= heard->kind == REPORT_BOUND;
    from->now.is_working |= heard->kind == REPORT_WORKING;
    from->now.is_finishing |= heard->kind == REPORT_FINISHING;
    from->has_worked |= from->now.is_working;
}

static bool is_replaceable(const restart_policy *self, const process_slot *which, process_end how)
{
    if (how.code == 0 || which->kind == SLOT_CHIEF || which->kind == SLOT_SERVER ||
        (which->now.has_ended && which->now.status != MUSTER_LOST) ||
        (self->plan->events->stop_wanted && process_status_is_stop(how.code))) {
        return false;
    }
    return which->now.is_working || (which->has_worked && how.signal != 0) ||
           (how.signal == SIGKILL && !which->now.is_bound);
}

static bool may_restart(restart_policy *self, const char *what_happened, const char *whom)
{
    if (self->restarts == self->plan->max_restarts) {
        job_events_warn(self->plan->events, "%s; not restarting %s: --max-restarts is %s",
                        what_happened, whom, text_count(self->plan->max_restarts).text);
        return false;
    }
    job_events_note(self->plan->events, "%s; restarting %s (%s of at most %s restarts)",
                    what_happened, whom, text_count(++self->restarts).text,
                    text_count(self->plan->max_restarts).text);
    return true;
}

static muster_error describe_end(const process_slot *which, process_end how)
{
    muster_error out;
    if (which->now.was_killed) {
        error_format(&out, "%s was stuck", which->name.text);
    } else if (how.signal != 0) {
        error_format(&out, "%s was killed by signal %d", which->name.text, how.signal);
    } else {
        error_format(&out, "%s exited with status %d%s", which->name.text, how.code,
                     how.code == 0 ? " without finishing the run" : "");
    }
    return out;
}

static void on_failure(restart_policy *self, const process_slot *from, process_end how,
                       uint64_t now_ms)
{
    const bool is_stop = process_status_is_stop(how.code);
    /* One that was out of the run before it exited was brought down by something else. */
    const bool is_symptom = from->now.has_ended || (from->kind == SLOT_SERVER && how.signal == 0);
    note_outcome(self,
                 is_symptom ? MUSTER_LOST
                 : is_stop  ? MUSTER_STOPPED
                            : MUSTER_FAILED,
                 is_stop && !is_symptom ? "" : describe_end(from, how).text);
    if (from->kind == SLOT_ADDED) {
        return;
    }
    end_attempt(self, self->has_listened && !is_stop ? FAILURE_GRACE_MS : 0, now_ms);
    if (how.signal == SIGKILL && !from->has_worked) {
        want_rerun(self, now_ms);
    }
}

void restart_policy_on_exit(restart_policy *self, process_slot *from, process_end how,
                            uint64_t now_ms)
{
    from->now.is_alive = false;
    for (size_t i = 0; from->kind == SLOT_CHIEF && i < self->count; i++) {
        if (self->slots[i].kind == SLOT_SERVER) { /* It would wait for another chief. */
            schedule_kill(&self->slots[i], now_ms + STRAGGLER_MS);
        }
    }
    const bool was_signalled = from->now.was_terminated || from->now.was_killed;
    if (self->phase == ATTEMPT_FINISHED) {
        if (how.code != 0 && from->now.is_finishing && (how.signal == 0 || !from->has_worked)) {
            muster_error reason = describe_end(from, how);
            text_append(reason.text, sizeof reason.text, ", after the run had finished");
            note_outcome(self, MUSTER_FAILED, reason.text);
        }
    } else if (self->phase == ATTEMPT_RUNNING && is_replaceable(self, from, how)) {
        from->wants_start = from->is_replacement =
            may_restart(self, describe_end(from, how).text, "it");
        if (!from->wants_start && (!supervisor_has_all_ranks(self->plan) || !from->has_worked)) {
            note_outcome(self, MUSTER_FAILED, describe_end(from, how).text);
            if (from->kind != SLOT_ADDED) {
                end_attempt(self, 0, now_ms);
            }
        }
    } else if (!was_signalled &&
               (how.code != 0 || (from->kind == SLOT_CHIEF && self->has_listened)) &&
               (self->phase == ATTEMPT_RUNNING || !from->has_worked)) {
        on_failure(self, from, how, now_ms);
    }
}

int restart_policy_signal_for(restart_policy *self, process_slot *which, uint64_t now_ms)
{
    if (!which->now.was_killed && which->now.kill_at_ms != 0 && now_ms >= which->now.kill_at_ms) {
        which->now.was_killed = true;
        return SIGKILL;
    }
    if (!which->now.was_terminated && self->terminate_at_ms != 0 &&
        now_ms >= self->terminate_at_ms) {
        which->now.was_terminated = true;
        return SIGTERM;
    }
    return 0;
}

bool restart_policy_is_over(restart_policy *self)
{
    for (const process_slot *next = self->slots; next < self->slots + self->count; next++) {
        if (next->now.is_alive || next->wants_start) {
            return false;
        }
    }
    if (self->wants_rerun && !self->is_stopped &&
        may_restart(self, self->reason.text, "every process")) {
        begin_attempt(self);
        return false;
    }
    return true;
}
