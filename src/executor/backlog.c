#include "executor/backlog.h"

muster_status held_job_create(uint64_t id, span body, span payload, held_job **out,
                              muster_error *error)
{
    held_job *self = *out = malloc(sizeof *self + payload.size);
    if (self == NULL) {
        return FAIL_MEMORY(error);
    }
    *self = (held_job){.id = id};
    memcpy(self->payload, payload.data, payload.size);
    TRY(slice_job_read(body, (span){(char *)self->payload, payload.size}, &self->given, error));
    return ALLOCATE(&self->is_begun, self->given.slices.count, error);
}

void held_job_fail(held_job *self, muster_status status, const muster_error *why)
{
    if (self->status == MUSTER_OK) {
        self->error = *why;
        self->status = status;
    }
}

void held_job_free(held_job *self)
{
    if (self != NULL) {
        received_job_free(&self->given);
        free(self->is_begun);
    }
    free(self);
}

void backlog_add(backlog *self, held_job *added)
{
    held_job **end = &self->jobs;
    while (*end != NULL) {
        end = &(*end)->next;
    }
    *end = added;
    added->serial = self->added++;
}

static bool has_waiting(const held_job *job)
{
    return job->status == MUSTER_OK && job->first_waiting < job->given.slices.count;
}

static uint64_t waiting_step(const held_job *job)
{
    return job->given.slices.at[job->first_waiting].job.tag.step;
}

static held_job *find_earliest(const backlog *self)
{
    held_job *earliest = NULL;
    for (held_job *job = self->jobs; job != NULL; job = job->next) {
        if (has_waiting(job) && (earliest == NULL || waiting_step(job) < waiting_step(earliest))) {
            earliest = job;
        }
    }
    return earliest;
}

uint64_t backlog_next_step(const backlog *self)
{
    const held_job *earliest = find_earliest(self);
    return earliest != NULL ? waiting_step(earliest) : UINT64_MAX;
}

taken_slice backlog_take(backlog *self)
{
    held_job *job = find_earliest(self);
    if (job == NULL) {
        return (taken_slice){0};
    }
    const taken_slice out = {.job = job, .slice = &job->given.slices.at[job->first_waiting]};
    job->is_begun[job->first_waiting] = true;
    job->in_hand++;
    while (job->first_waiting < job->given.slices.count && job->is_begun[job->first_waiting]) {
        job->first_waiting++;
    }
    return out;
}

void backlog_release(taken_slice released, bool is_done)
{
    held_job *job = released.job;
    const size_t index = (size_t)(released.slice - job->given.slices.at);
    job->in_hand--;
    if (!is_done) {
        job->is_begun[index] = false;
        job->first_waiting = MIN(job->first_waiting, index);
    }
}

held_job *backlog_remove_ended(backlog *self)
{
    for (held_job **link = &self->jobs; *link != NULL; link = &(*link)->next) {
        held_job *job = *link;
        if (job->in_hand == 0 && !has_waiting(job)) {
            *link = job->next;
            return job;
        }
    }
    return NULL;
}
