#include "cluster/leases.h"

static lease *at(leases *self, uint64_t job)
{
    return &self->window[job % LEASES_WINDOW];
}

uint64_t leases_add(leases *self)
{
    assert(leases_have_room(self));
    *at(self, self->next) = (lease){.phase = LEASE_WAITING};
    self->unfinished++;
    self->waiting++;
    return self->next++;
}

uint64_t leases_grant(leases *self, uint64_t holder, uint64_t now_ms)
{
    assert(self->waiting > 0);
    uint64_t job = self->oldest;
    while (at(self, job)->phase != LEASE_WAITING) {
        job++;
    }
    *at(self, job) = (lease){LEASE_HELD, holder, now_ms + self->ttl_ms};
    self->waiting--;
    return job;
}

const lease *leases_find(const leases *self, uint64_t job)
{
    const lease *found = &self->window[job % LEASES_WINDOW];
    return job >= self->oldest && job < self->next && found->phase != LEASE_FINISHED ? found : NULL;
}

bool leases_finish(leases *self, uint64_t job)
{
    if (leases_find(self, job) == NULL) {
        return false;
    }
    self->waiting -= at(self, job)->phase == LEASE_WAITING;
    self->unfinished--;
    at(self, job)->phase = LEASE_FINISHED;
    while (self->oldest < self->next && at(self, self->oldest)->phase == LEASE_FINISHED) {
        self->oldest++;
    }
    return true;
}

void leases_return(leases *self, uint64_t job, uint64_t holder)
{
    const lease *found = leases_find(self, job);
    if (found != NULL && found->phase == LEASE_HELD && found->holder == holder) {
        at(self, job)->phase = LEASE_WAITING;
        self->waiting++;
        self->reissued++;
    }
}

void leases_revoke(leases *self, uint64_t holder)
{
    for (uint64_t job = self->oldest; job < self->next; job++) {
        leases_return(self, job, holder);
    }
}

void leases_expire(leases *self, uint64_t now_ms)
{
    for (uint64_t job = self->oldest; job < self->next; job++) {
        if (now_ms >= at(self, job)->deadline_ms) {
            leases_return(self, job, at(self, job)->holder);
        }
    }
}

void leases_cancel(leases *self)
{
    self->oldest = self->next;
    self->unfinished = self->waiting = 0;
}
