#include "executor/party_executor.h"

/* A batch whose cut has been sent, and whose gradients have not come back. */
typedef struct {
    const row_list *rows; /* The loop's own list, or `copy` if the loop moves on meanwhile. */
    row_list copy;
    u64_array words; /* What the rows of `copy` point into. */
} pending_batch;

typedef struct {
    executor executor;
    executor *inner;
    peer *peer;
    const plan *plan;
    const job_events *events;
    activity *activity;
    const committer *saving; /* Writes this party's checkpoints. */

    uint64_t applied; /* Steps applied by the partner, which sends ahead of them. */
    pending_batch pending[MAX_PIPELINE]; /* By step, modulo the pipeline's depth. */
} party_executor;

static muster_status begin(executor *base, const manifest *from, muster_error *error)
{
    party_executor *self = (party_executor *)base;
    self->applied = from != NULL ? from->step : 0;
    return self->inner->begin(self->inner, from, error);
}

static muster_status receive(party_executor *self, exchange_header *header, step_report *report,
                             muster_error *error)
{
    exchange *link = &self->peer->exchange;
    activity_set(self->activity, "the other party");
    TRY(exchange_receive(link, header, error));
    activity_set(self->activity, "nothing: it is training");
    report->wait_ns += link->wait_ns;
    link->wait_ns = 0;
    return MUSTER_OK;
}

static exchange_header header_of(exchange_kind kind, uint64_t step, const row_list *batch)
{
    return (exchange_header){
        .kind = (uint16_t)kind, .rows = (uint32_t)batch->count, .number = step};
}

/* For work on rows that a later job will count. */
static muster_status compute_uncounted(party_executor *self, const batch_job *job,
                                       step_report *report, muster_error *error)
{
    const size_t rows = report->rows;
    TRY(self->inner->compute(self->inner, job, report, error));
    report->rows = rows;
    return MUSTER_OK;
}

/* In stages, only the top lies between the partner's cut and its gradients. */
static muster_status compute_with_labels(executor *base, const batch_job *job, step_report *report,
                                         muster_error *error)
{
    party_executor *self = (party_executor *)base;
    peer *other = self->peer;
    const bool is_staged = self->plan->has_stages && job->trains;
    batch_job joint = *job;
    joint.kind = SLICE_HOLDER_WHOLE;
    if (is_staged) {
        joint.kind = SLICE_STAGED_HOLDER_FORWARD;
        TRY(compute_uncounted(self, &joint, report, error));
        joint.kind = SLICE_STAGED_HOLDER_TOP;
    }
    exchange_header header = header_of(EXCHANGE_CUT, job->step, job->batch);
    TRY(receive(self, &header, report, error));
    other->wants_stop |= (header.flags & CUT_WANTS_STOP) != 0;
    other->is_saving = (header.flags & CUT_IS_SAVING) != 0;
    joint.received = exchange_floats(&other->exchange);
    if (!job->trains) {
        return self->inner->compute(self->inner, &joint, report, error);
    }
    TRY(exchange_draft(&other->exchange, job->batch->count, &joint.made, error));
    TRY(self->inner->compute(self->inner, &joint, report, error));
    leak_record(&other->leak, job->batch, joint.made, other->exchange.width);
    TRY(exchange_send(&other->exchange, header_of(EXCHANGE_GRADIENTS, job->step, job->batch),
                      error));
    joint.kind = SLICE_STAGED_HOLDER_BACKWARD;
    joint.made = NULL;
    return is_staged ? compute_uncounted(self, &joint, report, error) : MUSTER_OK;
}

static muster_status apply_with_labels(executor *base, const batch_job *job, step_report *report,
                                       muster_error *error)
{
    party_executor *self = (party_executor *)base;
    report->has_peer = true;
    return self->inner->apply(self->inner, job, report, error);
}

static muster_status send_cut(executor *base, const batch_job *job, step_report *report,
                              muster_error *error)
{
    party_executor *self = (party_executor *)base;
    exchange *link = &self->peer->exchange;
    batch_job forward = {.step = self->applied,
                         .batch = job->batch,
                         .trains = job->trains,
                         .kind = SLICE_PARTNER_FORWARD};
    TRY(exchange_draft(link, job->batch->count, &forward.made, error));
    TRY(compute_uncounted(self, &forward, report, error));
    exchange_header header = header_of(EXCHANGE_CUT, job->step, job->batch);
    header.flags = (uint16_t)((self->events->stop_wanted ? CUT_WANTS_STOP : 0) |
                              (committer_is_busy(self->saving) ? CUT_IS_SAVING : 0));
    return exchange_send(link, header, error);
}

static muster_status keep_rows(pending_batch *self, muster_error *error)
{
    const row_list *batch = self->rows;
    self->words.count = 0;
    for (size_t i = 0; i < batch->count; i++) {
        TRY(ARRAY_APPEND(&self->words, batch->at[i], row_words(batch->at[i]), error));
    }
    TRY(ARRAY_RESERVE(&self->copy, batch->count, error));
    const uint64_t *row = self->words.at;
    for (self->copy.count = 0; self->copy.count < batch->count; row += row_words(row)) {
        self->copy.at[self->copy.count++] = row;
    }
    self->rows = &self->copy;
    return MUSTER_OK;
}

static muster_status apply_oldest(party_executor *self, step_report *report, muster_error *error)
{
    const row_list *batch = self->pending[self->applied % self->plan->pipeline].rows;
    exchange_header header = header_of(EXCHANGE_GRADIENTS, self->applied, batch);
    TRY(receive(self, &header, report, error));
    const batch_job backward = {
        .step = self->applied,
        .batch = batch,
        .trains = true,
        .kind = self->plan->has_stages ? SLICE_STAGED_PARTNER_BACKWARD : SLICE_PARTNER_BACKWARD,
        .received = exchange_floats(&self->peer->exchange),
    };
    TRY(self->inner->compute(self->inner, &backward, report, error));
    TRY(self->inner->apply(self->inner, &backward, report, error));
    self->applied++;
    return MUSTER_OK;
}

/* How many gradients to wait for depends on the step alone, and never on which have arrived. */
static muster_status take_gradients(executor *base, const batch_job *job, step_report *report,
                                    muster_error *error)
{
    party_executor *self = (party_executor *)base;
    const uint64_t sent = job->step + 1;
    const size_t ahead = job->precedes_pause ? 0 : self->plan->pipeline - 1;
    pending_batch *newest = &self->pending[job->step % self->plan->pipeline];
    newest->rows = job->batch;
    if (ahead > 0) {
        TRY(keep_rows(newest, error));
    }
    while (self->applied + ahead < sent) {
        TRY(apply_oldest(self, report, error));
    }
    report->has_peer = true;
    report->slices.loss = NAN;
    return MUSTER_OK;
}

static muster_status take_snapshot(executor *base, const claim *owner, uint64_t step, bool goes_on,
                                   snapshot_source *out, muster_error *error)
{
    party_executor *self = (party_executor *)base;
    return self->inner->snapshot(self->inner, owner, step, goes_on, out, error);
}

static void free_executor(executor *base)
{
    party_executor *self = (party_executor *)base;
    self->inner->free(self->inner);
    for (size_t i = 0; i < COUNT_OF(self->pending); i++) {
        free(self->pending[i].words.at);
        free(self->pending[i].copy.at);
    }
    free(self);
}

muster_status party_executor_wrap(peer *other, const plan *steps, const job_events *events,
                                  activity *waiting, const committer *saving, executor **inner,
                                  muster_error *error)
{
    party_executor *self;
    TRY(ALLOCATE(&self, 1, error));
    *self = (party_executor){
        .executor = {.begin = begin,
                     .compute = other->has_labels ? compute_with_labels : send_cut,
                     .apply = other->has_labels ? apply_with_labels : take_gradients,
                     .drain = executor_drain_nothing,
                     .snapshot = take_snapshot,
                     .free = free_executor},
        .inner = *inner,
        .peer = other,
        .plan = steps,
        .events = events,
        .activity = waiting,
        .saving = saving,
    };
    *inner = &self->executor;
    return MUSTER_OK;
}
