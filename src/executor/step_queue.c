#include "executor/step_queue.h"

#include "base/machine.h"

/* A series is to take so long. A longer one costs the coordinator less, but a checkpoint, a new
 * worker and the metrics all wait for its end. */
#define SERIES_NS (200 * NS_PER_MS)
#define SERIES_MAX_STEPS (STEP_LOG_STEPS / SERIES_IN_FLIGHT)
/* The rows in its jobs, which are in memory several times over. The coordinator's cost is in
 * sending those, so a long series would save little. */
#define SERIES_MAX_ROW_BYTES ((size_t)1 << 20)
/* While the workers are idle, they get so small a part of a series, which is ready sooner. */
#define FIRST_SERIES_DIVISOR 8

static series *series_at(step_queue *self, size_t age)
{
    return &self->in_flight[(self->oldest + age) % SERIES_IN_FLIGHT];
}

static size_t full_slices(const step_queue *self)
{
    return divide_up(self->plan->batch_rows, self->plan->slice_rows);
}

void step_queue_clear(step_queue *self)
{
    self->sent = self->reports.count = self->taken = self->step_ns = 0;
    self->is_drafting = false;
}

size_t step_queue_room(const step_queue *self)
{
    if (self->sent == SERIES_IN_FLIGHT) {
        return 0;
    }
    size_t steps = self->step_ns > 0 ? MIN(SERIES_NS / self->step_ns, SERIES_MAX_STEPS) : 1;
    steps = MIN(steps, self->steps_that_fit);
    steps = MIN(steps, JOB_MAX_SLICES / full_slices(self));
    return MAX(self->sent == 0 ? steps / FIRST_SERIES_DIVISOR : steps, 1);
}

static muster_status begin_series(step_queue *self, series *next, uint64_t step,
                                  muster_error *error)
{
    next->first_step = step;
    next->started_ns = self->sent == 0 ? clock_ns() : 0;
    next->jobs =
        slice_queue_share_out(self->slices, full_slices(self), next->shares, &next->at_once);
    while (self->drafts.count < next->jobs) {
        TRY(ARRAY_APPEND(&self->drafts, &(job_draft){.spans_steps = true}, 1, error));
    }
    for (size_t i = 0; i < next->jobs; i++) {
        job_draft_clear(&self->drafts.at[i]);
    }
    self->is_drafting = true;
    return MUSTER_OK;
}

static muster_status send_series(step_queue *self, series *next, muster_error *error)
{
    const size_t shares = next->jobs;
    size_t bytes = 0;
    next->jobs = 0;
    for (size_t i = 0; i < shares; i++) {
        if (self->drafts.at[i].headers.count == 0) { /* Its steps are too few, or too short. */
            continue;
        }
        submitted_job job;
        TRY(slice_queue_submit(self->slices, &self->drafts.at[i], next->shares[i].worker, &job,
                               error));
        next->first_id = job.id - next->jobs;
        next->shares[next->jobs++] = next->shares[i];
        bytes += job.bytes;
    }
    slice_queue_flush(self->slices);
    if (next->last_slices == full_slices(self)) {
        self->steps_that_fit =
            SERIES_MAX_ROW_BYTES * (next->end_step - next->first_step) / MAX(bytes, 1);
    }
    self->is_drafting = false;
    self->sent++;
    return MUSTER_OK;
}

muster_status step_queue_add(step_queue *self, const batch_job *job, muster_error *error)
{
    assert(self->sent < SERIES_IN_FLIGHT && job->trains);
    series *next = series_at(self, self->sent);
    TRY(self->is_drafting ? MUSTER_OK : begin_series(self, next, job->step, error));
    next->end_step = job->step + 1;
    next->last_slices = plan_slice_count(self->plan, job);
    for (size_t i = 0, share = 0; i < next->last_slices; i++) {
        const slice_job added = plan_slice(self->plan, job, i);
        while (i == next->shares[share].slices[job->step % 2].end) {
            share++;
        }
        TRY(job_draft_add(&self->drafts.at[share], &added, &self->plan->compute.graph, job->place,
                          error));
    }
    return job->precedes_pause ? send_series(self, next, error) : MUSTER_OK;
}

/* Lists the jobs of a series that have an unconfirmed slice in the step that the servers are at. */
static muster_status list_awaited(step_queue *self, const series *current, u64_array *out,
                                  muster_error *error)
{
    const step_progress *now = &self->progress;
    const size_t slices =
        now->step + 1 == current->end_step ? current->last_slices : full_slices(self);
    for (size_t i = 0; i < current->jobs; i++) {
        const range share = current->shares[i].slices[now->step % 2];
        const size_t count = MIN(share.end, slices) - MIN(share.begin, slices);
        if (memchr(now->is_confirmed + share.begin, 0, count) != NULL) {
            TRY(ARRAY_APPEND(out, &(uint64_t){current->first_id + i}, 1, error));
        }
    }
    return MUSTER_OK;
}

static muster_status ask_progress(void *context, job_progress *out, muster_error *error)
{
    step_queue *self = context;
    const step_progress before = self->progress;
    TRY(ps_client_progress(self->servers, &self->progress, error));
    out->has_advanced = memcmp(&before, &self->progress, sizeof before) != 0;
    out->awaited.count = 0;
    for (size_t age = 0; age < self->sent; age++) {
        const series *next = series_at(self, age);
        if (self->progress.step < next->end_step) {
            return list_awaited(self, next, &out->awaited, error);
        }
        out->end_done = next->first_id + next->jobs;
    }
    return MUSTER_OK;
}

/* Workers prepare their next slices while a step is applied. That time counts as theirs, so that
 * the parts of a step add up to no more than it. */
static step_report report_of(const step_record *from, size_t at_once)
{
    uint64_t rest_ns = from->duration_ns;
    for (size_t i = 0; i < PHASE_COUNT; i++) {
        rest_ns -= MIN(rest_ns, from->slices.result.phase_ns[i] / at_once);
    }
    return (step_report){.rows = from->slices.rows,
                         .slices = from->slices.result,
                         .apply_ns = MIN(from->apply_ns, rest_ns),
                         .ids = from->ids,
                         .duration_ns = from->duration_ns};
}

/* Gets the reports of a series' steps before `end_step`, once those are applied. */
static muster_status fetch_reports(step_queue *self, const series *of, uint64_t end_step,
                                   muster_error *error)
{
    step_record records[SERIES_MAX_STEPS];
    const size_t count = end_step - of->first_step;
    assert(count > 0 && count <= COUNT_OF(records));
    TRY(ps_client_records(self->servers, end_step, count, records, error));
    uint64_t later_ns = 0;
    for (size_t i = 1; i < count; i++) {
        later_ns += records[i].duration_ns;
    }
    if (of->started_ns != 0) { /* The servers have counted the pause before it too. */
        const uint64_t whole_ns = clock_ns() - of->started_ns;
        records[0].duration_ns = MIN(records[0].duration_ns, whole_ns - MIN(whole_ns, later_ns));
    }
    self->step_ns = 1 + (records[0].duration_ns + later_ns) / count;
    for (size_t i = 0; i < count; i++) {
        const step_report next = report_of(&records[i], of->at_once);
        TRY(ARRAY_APPEND(&self->reports, &next, 1, error));
    }
    return MUSTER_OK;
}

static void drop_oldest(step_queue *self)
{
    self->oldest = (self->oldest + 1) % SERIES_IN_FLIGHT;
    self->sent--;
}

muster_status step_queue_take(step_queue *self, step_report *report, muster_error *error)
{
    if (self->taken == self->reports.count) {
        assert(self->sent > 0);
        const series *next = series_at(self, 0);
        self->taken = self->reports.count = 0;
        TRY(slice_queue_await(self->slices, next->first_id + next->jobs, ask_progress, self,
                              error));
        TRY(fetch_reports(self, next, next->end_step, error));
        drop_oldest(self);
    }
    *report = self->reports.at[self->taken++];
    return MUSTER_OK;
}

muster_status step_queue_halt(step_queue *self, uint64_t *step, muster_error *error)
{
    slice_queue_cancel(self->slices);
    TRY(ps_client_halt(self->servers, step, error));
    for (; self->sent > 0; drop_oldest(self)) {
        const series *next = series_at(self, 0);
        if (*step > next->first_step) {
            TRY(fetch_reports(self, next, MIN(*step, next->end_step), error));
        }
    }
    self->is_drafting = false;
    return MUSTER_OK;
}

void step_queue_free(step_queue *self)
{
    for (size_t i = 0; i < self->drafts.count; i++) {
        job_draft_free(&self->drafts.at[i]);
    }
    free(self->drafts.at);
    free(self->reports.at);
}
