#include "runtime/collective.h"

#include "base/machine.h"
#include "base/thread.h"

#include <inttypes.h>

#define NAMES_SHOWN 8
/* The end waits little for a worker that is still at a job that nobody needs, or after a stop. */
#define STRAGGLER_MS 1000

static bool find_setting(const chief_service *self, const char *name, record *out)
{
    for (span rest = {self->published.at, self->published.count}; records_next(&rest, out);) {
        if (strcmp(out->text, name) == 0) {
            return true;
        }
    }
    return false;
}

muster_status collective_add_setting(chief_service *self, const char *name, span value,
                                     muster_error *error)
{
    return find_setting(self, name, &(record){0})
               ? FAIL(error, MUSTER_INVALID, "the setting \"%s\" has been published already", name)
               : records_add(&self->published, (record){.text = name, .data = value}, error);
}

static void answer_setting(chief_service *self, program_process *asker, uint64_t now_ms)
{
    record found;
    if (find_setting(self, asker->subject, &found)) {
        service_reply(self, asker, NULL, &found.data, 1);
        return;
    }
    muster_error error;
    muster_status status = service_check(self, &error);
    if (status == MUSTER_OK && (self->is_closing || asker->rank == 0)) {
        status = FAIL(&error, MUSTER_INVALID, "the chief has not published the setting \"%s\"",
                      asker->subject);
    } else if (status == MUSTER_OK && now_ms - asker->since_ms >= asker->timeout_ms) {
        status =
            FAIL(&error, MUSTER_TIMEOUT,
                 "the chief has not published the setting \"%s\" within %g s (--start-timeout)",
                 asker->subject, (double)asker->timeout_ms / 1000);
    }
    if (status != MUSTER_OK) {
        service_reply_status(self, asker, status, error.text);
    }
}

/* Whether that rank is at the barrier or checkpoint at which `waiter` is, or need not be. */
static bool has_arrived(const chief_service *self, size_t rank, const program_process *waiter)
{
    const rank_state *other = &self->ranks[rank];
    if (waiter->awaits == AWAITS_SAVERS && other->is_worker) {
        return true;
    }
    return other->present != NULL && other->present->awaits == waiter->awaits &&
           (waiter->awaits == AWAITS_SAVERS
                ? other->present->number == waiter->number
                : strcmp(other->present->subject, waiter->subject) == 0);
}

static bool is_complete(const chief_service *self, const program_process *waiter)
{
    size_t rank = 0;
    while (rank < self->settings.size && has_arrived(self, rank, waiter)) {
        rank++;
    }
    return rank == self->settings.size;
}

static bool is_given_up(const chief_service *self, const rank_state *rank, uint64_t now_ms)
{
    return rank->present == NULL && rank->left_ms != 0 &&
           now_ms - rank->left_ms >= self->settings.replacement_ms;
}

static void describe_absence(const rank_state *absent, size_t rank, muster_error *out)
{
    text_append(out->text, sizeof out->text, "rank %zu (", rank);
    if (absent->has_finished) {
        text_append(out->text, sizeof out->text, "has finished)");
    } else if (absent->present == NULL) {
        text_append(out->text, sizeof out->text,
                    absent->left_ms != 0 ? "was lost)" : "has not joined)");
    } else if (absent->present->awaits == AWAITS_NOTHING) {
        text_append(out->text, sizeof out->text, "is computing)");
    } else {
        text_append(out->text, sizeof out->text, "waits for %s)",
                    service_describe_call(absent->present).text);
    }
}

/* Fails the waiter's call if the others will not come, or have not in time. */
static void end_hopeless_wait(chief_service *self, program_process *waiter, uint64_t now_ms)
{
    const bool is_late = now_ms - waiter->since_ms >= waiter->timeout_ms;
    muster_status status = is_late ? MUSTER_TIMEOUT : MUSTER_OK;
    for (size_t rank = 0; rank < self->settings.size; rank++) {
        const rank_state *other = &self->ranks[rank];
        if ((other->has_finished || is_given_up(self, other, now_ms)) &&
            !has_arrived(self, rank, waiter)) {
            status = other->has_finished ? MUSTER_INVALID : MUSTER_LOST;
        }
    }
    if (status == MUSTER_OK) {
        return;
    }
    muster_error names = {""};
    size_t missing = 0;
    for (size_t rank = 0; rank < self->settings.size; rank++) {
        if (!has_arrived(self, rank, waiter) && missing++ < NAMES_SHOWN) {
            text_append(names.text, sizeof names.text, "%s", missing > 1 ? ", " : "");
            describe_absence(&self->ranks[rank], rank, &names);
        }
    }
    if (missing > NAMES_SHOWN) {
        text_append(names.text, sizeof names.text, " and %zu more", missing - NAMES_SHOWN);
    }
    muster_error error;
    error_format(&error, "gave up on %s after %.1f s; missing: %s",
                 service_describe_call(waiter).text, (double)(now_ms - waiter->since_ms) / 1000,
                 names.text);
    service_reply_status(self, waiter, service_is_stopping(self) ? MUSTER_STOPPED : status,
                         error.text);
}

static void pass_barrier(chief_service *self, uint64_t number)
{
    bool are_on_one_host = self->barrier.memory != NULL;
    self->barriers = number;
    for (size_t rank = 0; rank < self->settings.size; rank++) {
        self->ranks[rank].is_bound = true;
        are_on_one_host &= self->ranks[rank].present->has_shm_barrier;
    }
    if (are_on_one_host) {
        shm_barrier_enable(&self->barrier, number);
    }
    for (size_t rank = 0; rank < self->settings.size; rank++) {
        service_reply(self, self->ranks[rank].present, NULL, NULL, 0);
    }
}

static void answer_barrier(chief_service *self, program_process *waiter, uint64_t now_ms)
{
    muster_error error;
    if (service_check(self, &error) != MUSTER_OK) {
        service_reply_status(self, waiter, MUSTER_STOPPED, error.text);
    } else if (waiter->number < service_count_barriers(self)) {
        /* A worker's replacement is catching up. */
        service_reply(self, waiter, NULL, NULL, 0);
    } else if (!is_complete(self, waiter)) {
        end_hopeless_wait(self, waiter, now_ms);
    } else {
        pass_barrier(self, waiter->number + 1);
    }
}

void collective_on_save(chief_service *self, program_process *from, span state)
{
    if (from->rank != MUSTER_NO_RANK && self->ranks[from->rank].is_worker &&
        from->number <= self->saved_step) { /* A worker's replacement is catching up. */
        service_reply(self, from, NULL, NULL, 0);
        return;
    }
    muster_error error;
    from->state.count = 0;
    const muster_status status =
        from->number > self->saved_step
            ? ARRAY_APPEND(&from->state, state.data, state.size, &error)
            : FAIL(&error, MUSTER_INVALID,
                   "a checkpoint's step must be above %" PRIu64 ", and this one's is %" PRIu64,
                   self->saved_step, from->number);
    if (status != MUSTER_OK) {
        service_reply_status(self, from, status, error.text);
    }
}

static muster_status gather_states(chief_service *self, muster_error *error)
{
    self->states.count = 0;
    for (size_t rank = 0; rank < self->settings.size; rank++) {
        program_process *saver = self->ranks[rank].present;
        const bool saves = saver != NULL && saver->awaits == AWAITS_SAVERS;
        const span state = saves ? (span){saver->state.at, saver->state.count} : span_of("");
        TRY(records_add(&self->states, (record){.id = rank, .text = "", .data = state}, error));
    }
    return MUSTER_OK;
}

static void answer_savers(chief_service *self, program_process *waiter, uint64_t now_ms)
{
    if (!is_complete(self, waiter)) {
        end_hopeless_wait(self, waiter, now_ms);
        return;
    }
    muster_error error;
    if (gather_states(self, &error) != MUSTER_OK) {
        service_reply_status(self, waiter, MUSTER_NO_MEMORY, error.text);
        return;
    }
    self->saving_step = waiter->number;
    self->saves++;
    for (size_t rank = 0; rank < self->settings.size; rank++) {
        program_process *saver = self->ranks[rank].present;
        if (saver != NULL && saver->awaits == AWAITS_SAVERS) {
            self->ranks[rank].is_bound = true;
            saver->awaits = AWAITS_COMMIT;
        }
    }
    service_reply(self, self->ranks[0].present, NULL, NULL, 0);
}

void collective_answer_waiters(chief_service *self, uint64_t now_ms)
{
    /* All savers are told at once, since one may already be asking for the next checkpoint. */
    for (size_t i = 0; self->has_ended_save && i < self->processes.count; i++) {
        if (self->processes.at[i]->awaits == AWAITS_COMMIT) {
            service_reply_status(self, self->processes.at[i], self->save_status,
                                 self->save_reason.text);
        }
    }
    self->has_ended_save = false;
    for (size_t i = 0; i < self->processes.count; i++) {
        program_process *next = self->processes.at[i];
        if (next->awaits == AWAITS_SETTING) {
            answer_setting(self, next, now_ms);
        } else if (next->awaits == AWAITS_BARRIER) {
            answer_barrier(self, next, now_ms);
        } else if (next->awaits == AWAITS_SAVERS) {
            answer_savers(self, next, now_ms);
        }
    }
}

void chief_service_take_states(chief_service *self, byte_array *out)
{
    LOCK_SCOPE(&self->lock);
    free(out->at);
    *out = self->states;
    self->states = (byte_array){0};
}

void chief_service_end_save(chief_service *self, bool is_saved, muster_status status,
                            const char *reason)
{
    LOCK_SCOPE(&self->lock);
    self->has_ended_save = true;
    self->saved_step = is_saved ? self->saving_step : self->saved_step;
    self->save_status = FAIL(&self->save_reason, status, "%s", status != MUSTER_OK ? reason : "");
    control_server_wake(self->control);
}

void collective_on_load(chief_service *self, program_process *from)
{
    span states = {self->resumed_states.at, self->resumed_states.count};
    record next;
    span own = span_of("");
    while (records_next(&states, &next)) {
        own = next.id == (uint64_t)from->rank ? next.data : own;
    }
    Calls__Reply reply = CALLS__REPLY__INIT;
    reply.number = self->resumed_step;
    service_reply(self, from, &reply, &own, 1);
}

muster_status chief_service_begin(chief_service *self, control_server *control, uint64_t step,
                                  byte_array *states, muster_error *error)
{
    span rest = {states->at, states->count};
    size_t ranks = 0;
    bool is_only_the_chiefs = true;
    for (record next; records_next(&rest, &next); ranks++) {
        is_only_the_chiefs &= ranks == 0 || next.data.size == 0;
    }
    if (ranks != self->settings.size && !is_only_the_chiefs) {
        return FAIL(error, MUSTER_INVALID,
                    "the checkpoint of step %" PRIu64
                    " holds the states of %zu ranks, and this run has %zu; start as many, or "
                    "remove it with --fresh",
                    step, ranks, self->settings.size);
    }
    LOCK_SCOPE(&self->lock);
    self->control = control;
    self->resumed_step = self->saved_step = step;
    self->resumed_states = *states;
    *states = (byte_array){0};
    return MUSTER_OK;
}

/* Whether the run's end must wait for that rank. If the rank will never come, fails the run. */
static bool is_awaited_at_end(chief_service *self, size_t number, uint64_t waited_ms)
{
    const rank_state *rank = &self->ranks[number];
    if (rank->has_finished || rank->is_worker) {
        return false;
    }
    const bool never_came =
        rank->present == NULL && rank->left_ms == 0 && waited_ms >= self->settings.start_timeout_ms;
    if (never_came || is_given_up(self, rank, clock_ms())) {
        muster_error reason = {"the run cannot finish without "};
        describe_absence(rank, number, &reason);
        service_fail(self, never_came ? MUSTER_TIMEOUT : MUSTER_LOST, reason.text);
    }
    return true;
}

static bool lacks_finishers(chief_service *self, uint64_t waited_ms)
{
    bool lacks = false;
    for (size_t rank = 1; rank < self->settings.size; rank++) {
        lacks |= is_awaited_at_end(self, rank, waited_ms);
    }
    for (size_t i = 0; i < self->processes.count; i++) {
        const program_process *next = self->processes.at[i];
        lacks |= next->rank != 0 && next->awaits != AWAITS_END &&
                 (next->knows_jobs_ended || waited_ms < STRAGGLER_MS);
    }
    return lacks;
}

muster_status chief_service_finish(chief_service *self, muster_status own, const char *reason,
                                   muster_error *error)
{
    const uint64_t start_ms = clock_ms();
    LOCK_SCOPE(&self->lock);
    if (own != MUSTER_OK) {
        service_fail(self, own, reason);
    }
    self->is_closing = self->ranks[0].has_finished = true;
    service_wake(self);
    uint64_t deadline_ms = own == MUSTER_OK ? UINT64_MAX : start_ms;
    while (clock_ms() < deadline_ms && lacks_finishers(self, clock_ms() - start_ms) &&
           self->status == MUSTER_OK) {
        service_pause(self);
        deadline_ms =
            service_is_stopping(self) ? MIN(deadline_ms, clock_ms() + STRAGGLER_MS) : deadline_ms;
    }
    self->control = NULL;
    return service_check(self, error);
}
