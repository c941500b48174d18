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

/* What differs between a run alone (alone.c) and one with another party (two_party.c), and
 * what --follow adds (follow/follow.c). */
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
    /* Runs once the checkpoint of `saved_step` is durable, and before the next is begun. It may
     * give the committer work, which training does not wait for if it `goes_on`. */
    muster_status (*confirm_save)(void *context, bool goes_on, muster_error *error);
    /* May be NULL. Runs once a step is counted, with the logits that its rows had before it. */
    muster_status (*observe_step)(void *context, const row_list *rows, const float *logits,
                                  muster_error *error);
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
    uint64_t queued;           /* Steps after `step` that the executor is already at work on. */
    stopping stopping;
    uint64_t validated_step; /* The step of `validation`. */
    evaluation validation;
    uint64_t saved_step; /* Of the last snapshot. While it is unconfirmed, it may not be durable. */
    uint64_t saved_at_ns;   /* When that was taken, or the executor was begun. */
    uint64_t previous_step; /* What `saved_step` goes back to if that save fails. */
    bool is_unconfirmed;    /* `confirm_save` has yet to run for `saved_step`. */
    bool waits_for_saves;   /* Training stands still until each checkpoint is confirmed. */
    bool ends_run;          /* Its last save is the process's last (checkpoint/committer.h). */
    bool leaves_last_save;  /* loop_advance() leaves saving its last step to the caller. */
    committer committer;
    feed train_rows;
    bool is_fed;      /* `train_rows` stands at this step. */
    f32_array logits; /* For `observe_step`. */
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

/* Gives the executor this step's parameters, unless it has them. The first step would do so too. */
MUST_USE muster_status loop_begin(loop *self, muster_error *error);

/* Whether it stands at the end of its schedule, with nothing left to validate. */
bool loop_is_over(const loop *self);

/* Trains to the end of the schedule. Then the last step is saved, and stopping.best_step is the
 * checkpoint to export, though only a label holder knows it. If it `leaves_last_save`, it does
 * neither. The executor is not begun if it has nothing to do. The committer is idle on return, also
 * after a failure. */
MUST_USE muster_status loop_advance(loop *self, muster_error *error);

/* Saves the current step, unless it is saved. It is committed on return, unless training `goes_on`.
 * If steps are queued, training must not go on: the step is then however far the executor got. */
MUST_USE muster_status loop_save(loop *self, bool goes_on, muster_error *error);

/* Frees the memory of its batches and validations, and keeps the executor. The training rows and
 * the schedule may then be replaced. */
void loop_release_rows(loop *self);

void loop_free(loop *self);

#endif
