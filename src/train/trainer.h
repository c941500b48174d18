/* The stages of a training run, which alone.c and two_party.c each go through in the order below.
 *
 * Checkpoints and the model are not touched until the input has been read and found to be the same
 * run, so neither bad input nor a mistyped flag can cost what is there. --fresh removes the old
 * checkpoints only when the new run is ready for its first step, and leaves the model to the
 * export. */
#ifndef MUSTER_TRAIN_TRAINER_H
#define MUSTER_TRAIN_TRAINER_H

#include "tasks/task_queue.h"
#include "train/loop.h"

#define LEAST_FUTILE_ROLLBACKS 10

/* Must not move once it is open. */
typedef struct trainer {
    const train_settings *settings;
    settings_resolver *resolver;
    uint64_t probed;     /* The claim's generation that was found in the directory. */
    bool is_accepted;    /* The input is good, and the run is this directory's. */
    bool has_workers;    /* trainer_await_workers() has seen them. */
    bool must_clear;     /* trainer_go_to_start() is to carry out --fresh. */
    bool protects_model; /* The directory has a model of this run, and no checkpoint. */
    bool keeps_parent;   /* The parent's tensors stay, since the run may yet start over. */
    model parent_file;
    const model *parent; /* The model of --init-from, or NULL. */
    json_t *stored;      /* The identity of the run that is resumed, or NULL for a new run. */
    json_t *tuning;      /* The record of --tune (tuning_record.h), or NULL. */
    training_data data;
    training_plan plan;
    peer *peer; /* Borrowed: the other party, or NULL. */
    coordinator coordinator;
    cluster_settings cluster; /* The settings', with the quorum that is still to be met. */
    slice_queue *slices;
    task_queue *tasks; /* Long work for single workers. */
    manifest start;    /* The checkpoint to go on from. Its state is NULL if there is none. */
    manifest best;     /* The checkpoint of the best step, once the export needs it. */
    manifest after_last_pass; /* The draft that the last pass has written, or all zeros. */
    uint64_t retries;         /* How often trainer_retry() has begun its work again. */
    fallback fallback;        /* What a label holder adds to its half, or all zeros. */
    monitor *monitor;
    meters meters;
    loop loop;
    uint64_t first_step; /* The step at which this process began. */
    uint64_t train_ns;   /* The time that it has spent in the loop. */
    json_t *result;      /* Set by trainer_export(). */
} trainer;

/* `self` is all zeros. Refuses a directory that is in use, or in which the run would replace
 * something of the user's. Close the trainer even after a failure. */
MUST_USE muster_status trainer_open(trainer *self, const train_settings *settings,
                                    settings_resolver *resolver, loop_hooks hooks,
                                    muster_error *error);

/* Claims the directory, and answers `muster status` from then on. It may also come later, at any
 * time before trainer_recover(), and does nothing a second time. */
MUST_USE muster_status trainer_take_directory(trainer *self, muster_error *error);

/* Waits for the members that a cluster starts with, unless it has done so. From then on the run
 * goes on with whoever is left. */
MUST_USE muster_status trainer_await_workers(trainer *self, muster_error *error);

/* Sets `parent`, `stored` and `tuning`. */
MUST_USE muster_status trainer_open_origin(trainer *self, muster_error *error);

run_origin trainer_origin(const trainer *self);

/* Fills `data`. `secret` is NULL unless there is another party. If the rows are to be kept in the
 * directory, it takes that. */
MUST_USE muster_status trainer_read_input(trainer *self, data_settings reading,
                                          const secret_key *secret, muster_error *error);

/* Once the caller has filled `data` and `plan`: fits the plan into memory, and unless the run is
 * --fresh, checks it against the directory. */
MUST_USE muster_status trainer_accept_plan(trainer *self, muster_error *error);

/* Takes the directory, and leaves this run's encoded rows there or else none. */
MUST_USE muster_status trainer_keep_input(trainer *self, muster_error *error);

/* Sets loop.executor, unless it is there already. */
MUST_USE muster_status trainer_create_executor(trainer *self, muster_error *error);

/* Finds the GPUs, waits for the members and makes the table, each of which may refuse the run. So
 * it comes before --fresh removes anything. */
MUST_USE muster_status trainer_prepare_executor(trainer *self, muster_error *error);

/* Carries out --fresh, once nothing is left that could refuse the new run before its first step.
 * `starts_empty` says that the loop may go on from the table that this makes. */
MUST_USE muster_status trainer_clear_old_run(trainer *self, bool starts_empty, muster_error *error);

/* Sets `start` to the newest checkpoint that is whole. */
MUST_USE muster_status trainer_recover(trainer *self, muster_error *error);

/* Takes the loop to `start`, or prepares step 0 if there is no checkpoint. */
MUST_USE muster_status trainer_go_to_start(trainer *self, muster_error *error);

/* Once for each process: starts the metrics, makes the executor and announces the run. One that
 * `had_ended` leaves its metrics as they are. */
MUST_USE muster_status trainer_begin(trainer *self, bool had_ended, muster_error *error);

/* In place of beginning and training, for a run that had ended at `start`. */
void trainer_recall(trainer *self);

/* For a run that ends with its export. Its last checkpoint need not be synced, and where that has
 * the model's parameters, it is saved while the disk takes the model. trainer_export() must then
 * follow a trainer_train() that succeeds. */
void trainer_shorten_end(trainer *self);

/* After MUSTER_LOST, the caller may go to a start and train again. */
MUST_USE muster_status trainer_train(trainer *self, muster_error *error);

/* Names the command that resumes this run, for a message. --fresh would discard its checkpoints. */
const char *trainer_same_command(const trainer *self);

/* How many times in a row a run may go back without getting further. */
static inline uint64_t trainer_most_rollbacks(const trainer *self)
{
    return MAX(self->settings->cluster.control.max_restarts, LEAST_FUTILE_ROLLBACKS);
}

typedef muster_status (*trainer_work)(void *context, muster_error *error);

/* Does work that saves nothing on its way, and begins it again whenever a server is lost. `what`
 * names it in messages. */
MUST_USE muster_status trainer_retry(trainer *self, trainer_work work, void *context,
                                     const char *what, muster_error *error);

/* For a run with no other party (alone.c). Calls `advance`, which runs the loop. Whenever a server
 * is lost, it takes the loop back to a checkpoint and calls it again. If it is stopped,
 * it saves. */
MUST_USE muster_status trainer_supervise(trainer *self, trainer_work advance, void *context,
                                         muster_error *error);

/* Makes the last pass, if the plan has one and the model is not there yet.
 * Writes the model, with `party` among its metadata unless that is NULL, and sets `result`. */
MUST_USE muster_status trainer_export(trainer *self, json_t *party, muster_error *error);

/* `status` is how the run ended. Gives the caller `result`. */
json_t *trainer_close(trainer *self, muster_status status, const muster_error *error);

#endif
