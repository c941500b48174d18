/* What training measures, and when that is written. docs/training.md lists it. */
#ifndef MUSTER_TRAIN_METERS_H
#define MUSTER_TRAIN_METERS_H

#include "checkpoint/claim.h"
#include "metrics/jsonl.h"
#include "model/score.h"
#include "train/crew.h"
#include "train/task.h"

/* Rows trained, their loss and the time that took, since some point. */
typedef struct {
    uint64_t rows;
    double loss;
    uint64_t duration_ns;
} tally;

/* Starts as all zeros. */
typedef struct {
    registry *registry;
    tally total;        /* By this process. */
    tally since_report; /* The caller resets this one. */

    task *job;
    const claim *owner;
    file out;
    size_t entry_bytes;
    uint64_t next_write_ns;
    uint64_t written_step; /* A step is written once. */
    tally since_write;
    metric *rows;
    metric *step_time;
    metric *phase_times[PHASE_COUNT + 1];
    metric *ids;
    metric *table_bytes;
} meters;

/* Opens the run's metrics.jsonl for a process that starts at `step`. */
MUST_USE muster_status meters_open(meters *self, task *job, const claim *owner, const plan *steps,
                                   uint64_t step, muster_error *error);

/* Forgets what was written after `step`, to which the run has gone back. */
MUST_USE muster_status meters_rewind(meters *self, uint64_t step, muster_error *error);

void meters_record_step(meters *self, const step_report *report, uint64_t duration_ns);
void meters_record_validation(meters *self, const score_report *scored, uint64_t duration_ns);
void meters_record_checkpoint(meters *self, uint64_t duration_ns);

/* Writes what is new, if that is due or `at_once`. A failure is a warning, given once. */
void meters_write(meters *self, uint64_t step, bool at_once);

void meters_close(meters *self);

#endif
