/* The step loop: train, validate and save.
 *
 * The step number is the whole data position, and all that happens at a step is decided by it and
 * by what a checkpoint holds. So a run that returns to any checkpoint repeats itself exactly. */
#ifndef MUSTER_TRAIN_LOOP_H
#define MUSTER_TRAIN_LOOP_H

#include "checkpoint/committer.h"
#include "party/peer.h"
#include "train/feed.h"
#include "train/meters.h"
#include "train/validator.h"

/* What differs between a run alone (alone.c) and one with another party (two_party.c). */
typedef struct {
    void *context;
    bool stops_at_once;      /* A request to stop is obeyed anywhere, and not only by `decide`. */
    size_t keep_checkpoints; /* How many each commit leaves. */
    /* Calls loop_advance(), and deals with its failures. */
    muster_status (*run)(void *context, muster_error *error);
    /* May change what the loop has decided to do at a pause. */
    muster_status (*decide)(void *context, step_decision *decided, muster_error *error);
    /* Adds to the state of a checkpoint that is about to be saved. */
    void (*save_state)(void *context, json_t *state);
    /* Runs after each save, before the loop counts on it. `saved` has only its steps. */
    muster_status (*confirm_save)(void *context, const manifest *saved, muster_error *error);
} loop_hooks;

typedef struct {
    const train_settings *settings;
    const training_data *data;
    const training_plan *plan;
    coordinator *host; /* Has the claim, and is told what the loop waits for. */
    meters *meters;
    loop_hooks hooks;
    executor *executor;        /* Owned. NULL until the trainer has made it. */
    const manifest *start;     /* The checkpoint that it last went to, or NULL. */
    bool is_executor_prepared; /* The executor has been given the first parameters already. */
    bool has_begun;            /* The executor holds this step's parameters. */
    _Atomic uint64_t step;     /* Steps applied so far. The control server's thread reads it. */
    stopping stopping;
    uint64_t validated_step; /* The step of `validation`. */
    evaluation validation;
    uint64_t saved_step;
    uint64_t saved_at_ns;
    committer committer; /* While it is at work, `saved_step` is not yet durable. */
    feed train_rows;
    validator validator;
} loop;

/* Borrows its arguments, which need not be filled in until the loop is first used. */
loop loop_create(const train_settings *settings, const training_data *data,
                 const training_plan *planned, coordinator *host, meters *measured,
                 loop_hooks hooks);

/* A manifest's state for the loop as it stands. NULL if memory runs out. */
json_t *loop_state(const loop *self);

/* Goes to a checkpoint, which it borrows, or to the very start if from->state is NULL. */
void loop_go_to(loop *self, const manifest *from);

/* Whether it stands at the end of its schedule, with nothing left to validate. */
bool loop_is_over(const loop *self);

/* Trains to the end of the schedule. Then the last step is saved, and stopping.best_step is the
 * checkpoint to export, though only a label holder knows it. The executor is not begun if it has
 * nothing to do. */
MUST_USE muster_status loop_advance(loop *self, muster_error *error);

/* Saves the current step, unless it is saved. It is durable on return, unless training `goes_on`.
 */
MUST_USE muster_status loop_save(loop *self, bool goes_on, muster_error *error);

/* Frees the memory of its batches and validations, and keeps the executor. */
void loop_release_rows(loop *self);

void loop_free(loop *self);

#endif
