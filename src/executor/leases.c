#include "executor/leases.h"

#include <math.h>

/* Timings are noisy, so a worker counts as slow only from so many times the fastest one's. */
#define LEAST_SLOWNESS 2.0
/* One that is too slow for any share is thought this much faster each time, and so is
 * tried again. */
#define IDLE_DISCOUNT 0.98

static lease *at(leases *self, uint64_t job)
{
    return &self->window[job % LEASES_WINDOW];
}

void leases_init(leases *self, uint64_t ttl_ms)
{
    *self = (leases){.ttl_ms = ttl_ms};
}

/* The pointer in the list that points to `worker`, which is NULL for the list's end. */
static lease_worker **link_to(leases *self, const lease_worker *worker)
{
    lease_worker **link = &self->workers;
    while (*link != worker) {
        link = &(*link)->next;
    }
    return link;
}

void leases_add_worker(leases *self, lease_worker *worker)
{
    *link_to(self, NULL) = worker;
}

static void return_all(leases *self, uint64_t holder)
{
    for (uint64_t job = self->oldest; job < self->next; job++) {
        leases_return(self, job, holder);
    }
}

void leases_remove_worker(leases *self, const lease_worker *worker)
{
    *link_to(self, worker) = worker->next;
    return_all(self, worker->id);
}

size_t leases_count_workers(const leases *self)
{
    size_t count = 0;
    for (const lease_worker *worker = self->workers; worker != NULL; worker = worker->next) {
        count += !worker->is_leaving;
    }
    return count;
}

size_t leases_count_slots(const leases *self)
{
    size_t slots = 0;
    for (const lease_worker *worker = self->workers; worker != NULL; worker = worker->next) {
        slots += worker->is_leaving ? 0 : worker->slots;
    }
    return slots;
}

static bool takes_jobs(const lease_worker *worker, uint64_t now_ms)
{
    return !worker->is_leaving && !worker->is_overdue && now_ms >= worker->rests_until_ms;
}

lease_worker *leases_pick_worker(leases *self, uint64_t now_ms)
{
    lease_worker *best = NULL;
    for (lease_worker *worker = self->workers; worker != NULL; worker = worker->next) {
        if (worker->busy >= worker->slots || !takes_jobs(worker, now_ms)) {
            continue;
        }
        if (best == NULL || worker->busy < best->busy ||
            (worker->busy == best->busy && worker->last_picked < best->last_picked)) {
            best = worker;
        }
    }
    if (best != NULL) {
        best->busy++;
        best->last_picked = ++self->picks;
    }
    return best;
}

bool leases_note_answer(lease_worker *worker, bool has_failed, uint64_t now_ms)
{
    worker->busy -= worker->busy > 0;
    worker->is_overdue = false;
    if (!has_failed) {
        worker->failures = 0;
    } else if (now_ms >= worker->rests_until_ms) {
        /* All its slots failing at once is one failure. */
        worker->failures++;
        worker->rests_until_ms = now_ms + LEASES_REST_MS;
    }
    return worker->failures < LEASES_MAX_FAILURES;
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
    *at(self, job) =
        (lease){.phase = LEASE_HELD, .holder = holder, .deadline_ms = now_ms + self->ttl_ms};
    self->waiting--;
    return job;
}

void leases_grant_spanning(leases *self, uint64_t job, uint64_t holder)
{
    assert(leases_find(self, job) != NULL && at(self, job)->phase == LEASE_WAITING);
    *at(self, job) = (lease){.phase = LEASE_HELD, .holder = holder, .deadline_ms = UINT64_MAX};
    self->waiting--;
}

/* When a worker would be done with a step if it had one more slice, in the fastest one's slices. */
static double time_with_one_more(const lease_worker *worker, size_t parity, double fastest_row_ns)
{
    const double slowness = worker->row_ns / fastest_row_ns;
    const uint32_t turns = worker->shares[parity] / worker->slots + 1;
    return turns * (slowness >= LEAST_SLOWNESS ? slowness : 1);
}

/* Among equals the slices are spread, so that spare threads form teams. */
static bool is_better_for_share(const lease_worker *one, const lease_worker *other, size_t parity,
                                double fastest_row_ns)
{
    const double lead = time_with_one_more(other, parity, fastest_row_ns) -
                        time_with_one_more(one, parity, fastest_row_ns);
    if (lead != 0) {
        return lead > 0;
    }
    if (one->shares[parity] != other->shares[parity]) {
        return one->shares[parity] < other->shares[parity];
    }
    return one->shares[!parity] != other->shares[!parity]
               ? one->shares[!parity] < other->shares[!parity]
               : one->last_picked < other->last_picked;
}

static size_t share_out_step(leases *self, size_t slices, size_t parity, double fastest_row_ns,
                             uint64_t now_ms)
{
    size_t at_once = 0;
    for (; slices > 0; slices--) {
        lease_worker *best = NULL;
        for (lease_worker *worker = self->workers; worker != NULL; worker = worker->next) {
            if (takes_jobs(worker, now_ms) &&
                (best == NULL || is_better_for_share(worker, best, parity, fastest_row_ns))) {
                best = worker;
            }
        }
        at_once += best != NULL && best->shares[parity]++ < best->slots;
    }
    return at_once;
}

size_t leases_share_out(leases *self, size_t slices, uint64_t now_ms)
{
    double fastest_row_ns = INFINITY;
    for (lease_worker *worker = self->workers; worker != NULL; worker = worker->next) {
        worker->shares[0] = worker->shares[1] = 0;
        fastest_row_ns = worker->row_ns > 0 ? MIN(fastest_row_ns, worker->row_ns) : fastest_row_ns;
    }
    const size_t at_once = share_out_step(self, slices, 0, fastest_row_ns, now_ms);
    /* Two sets of jobs must fit in the window, so there may be no room for other workers. */
    const bool alternates = slices <= LEASES_WINDOW / 4;
    share_out_step(self, alternates ? slices : 0, 1, fastest_row_ns, now_ms);
    for (lease_worker *worker = self->workers; worker != NULL; worker = worker->next) {
        worker->shares[1] = worker->shares[alternates];
        const bool is_slow = worker->row_ns >= LEAST_SLOWNESS * fastest_row_ns;
        worker->row_ns *= is_slow && worker->shares[0] + worker->shares[1] == 0 ? IDLE_DISCOUNT : 1;
    }
    return at_once;
}

static size_t count_held(leases *self, const lease_worker *worker)
{
    size_t count = 0;
    for (uint64_t job = self->oldest; job < self->next; job++) {
        count += at(self, job)->phase == LEASE_HELD && at(self, job)->holder == worker->id;
    }
    return count;
}

/* A worker that has just replaced a lost one holds fewer jobs than the others, and so gets what the
 * lost one has left. NULL if no worker takes jobs. */
static lease_worker *find_least_loaded(leases *self, uint64_t now_ms)
{
    lease_worker *best = NULL;
    size_t least = SIZE_MAX;
    for (lease_worker *worker = self->workers; worker != NULL; worker = worker->next) {
        if (!takes_jobs(worker, now_ms)) {
            continue;
        }
        const size_t held = count_held(self, worker);
        if (best == NULL || held < least ||
            (held == least && worker->last_picked < best->last_picked)) {
            best = worker;
            least = held;
        }
    }
    return best;
}

lease_worker *leases_pick_for_spanning(leases *self, uint64_t job, uint64_t preferred,
                                       uint64_t now_ms)
{
    lease_worker *best = NULL;
    lease_worker *last_resort = NULL;
    for (lease_worker *worker = self->workers; worker != NULL; worker = worker->next) {
        if (worker->id == preferred && takes_jobs(worker, now_ms)) {
            best = worker;
        }
        /* An overdue worker that had the job still has it. */
        if (worker->is_overdue && !worker->is_leaving && worker->id != at(self, job)->holder) {
            last_resort = worker;
        }
    }
    best = best != NULL ? best : find_least_loaded(self, now_ms);
    best = best != NULL ? best : last_resort;
    if (best != NULL) {
        best->last_picked = ++self->picks;
    }
    return best;
}

const lease_worker *leases_note_overdue(leases *self, uint64_t job)
{
    const lease *found = leases_find(self, job);
    for (lease_worker *worker = self->workers; worker != NULL; worker = worker->next) {
        if (found != NULL && found->phase == LEASE_HELD && found->holder == worker->id) {
            worker->is_overdue = true;
            return_all(self, worker->id);
            return worker;
        }
    }
    return NULL;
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
    for (lease_worker *worker = self->workers; worker != NULL; worker = worker->next) {
        worker->failures = 0;
    }
}
