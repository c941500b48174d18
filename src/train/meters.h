/* What the step loop measures, and when that is published. docs/watching.md lists it. */
#ifndef MUSTER_TRAIN_METERS_H
#define MUSTER_TRAIN_METERS_H

#include "status/plots.h"
#include "train/train.h"

/* Rows trained, their loss and the time that took, since some point. */
typedef struct {
    uint64_t rows;
    double loss;
    pair_count pairs;
    uint64_t duration_ns;
} tally;

/* The parts of a step besides its slices' phases. */
enum {
    SPENT_FEED = PHASE_COUNT,
    SPENT_APPLY,
    SPENT_PEER,
    SPENT_WAITING,
    SPENT_COUNT,
};

typedef struct {
    const train_settings *settings;
    const training_data *data;
    const training_plan *plan;
    publisher *publisher;
    control_server *control;
    tally total;           /* Since this process began. */
    tally since_report;    /* Since the loop last showed an epoch. The loop resets it. */
    tally since_write;     /* Since the metrics were last written. */
    uint64_t written_step; /* The step at which that was. A step is written once. */
    uint64_t rollbacks;
    plots *plots;          /* One for each head. The loop fills them while it validates. */
    uint64_t plotted_step; /* The step of that validation, or UINT64_MAX. */
    int64_t idle_ns;       /* Negative while results have come in ahead of their time. */
    metric *durable;       /* The committer sets it to each step that it has committed. */
    metric *rows;
    metric *step_time;
    metric *spent[SPENT_COUNT];
    metric *ids;
    metric *table_bytes;
} meters;

/* For a process that starts at `step`. Borrows its arguments. */
MUST_USE muster_status meters_open(meters *self, const train_settings *settings,
                                   const training_data *data, const training_plan *planned,
                                   publisher *sinks, control_server *control, uint64_t step,
                                   muster_error *error);

/* Accepts meters that are all zeros. */
void meters_free(meters *self);

/* A run that can go back calls this with 0 as it begins, so that the counter has a sample. */
void meters_count_rollbacks(meters *self, uint64_t added);

/* Counts a roll-back, and forgets what was written after `step`, to which the run has gone back. */
void meters_rewind(meters *self, uint64_t step);

void meters_record_step(meters *self, const step_report *report, uint64_t duration_ns);
/* `scored` is NULL for a party without labels. */
void meters_record_validation(meters *self, uint64_t step, const evaluation *scored,
                              uint64_t duration_ns);
/* For a validation that is the best so far. Does nothing if another process made it. */
void meters_record_best(meters *self, uint64_t step, const evaluation *scored);
void meters_record_checkpoint(meters *self, uint64_t step, uint64_t duration_ns);

/* Publishes what is new, if that is due or `at_once`. */
void meters_write(meters *self, uint64_t step, bool at_once);

#endif
