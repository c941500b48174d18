/* A training run as a command sees it: its settings, which are constant, and the calls that
 * run it. */
#ifndef MUSTER_TRAIN_TRAIN_H
#define MUSTER_TRAIN_TRAIN_H

#include "executor/cluster_executor.h"
#include "executor/process_executor.h"
#include "party/fallback.h"
#include "party/link.h"
#include "train/memory.h"
#include "train/schedule.h"
#include "training_data/training_data.h"

struct trainer;

/* What a run with --tune does differently. It is passed in, since a search is made of runs. */
typedef struct {
    /* Takes the place of trainer_accept_plan(), when the run's plan has the default settings.
     * Searches, or finds the winner in the record, and accepts the winner's plan. It takes the
     * directory if it has to search. */
    muster_status (*choose_plan)(struct trainer *run, muster_error *error);
    /* Adds the winner to the run's result. */
    void (*report)(struct trainer *run);
} tuner;

/* What is known from the flags alone. All pointers are borrowed. */
typedef struct {
    const char *run;       /* The run's directory. */
    bool is_fresh;         /* What is in it is replaced, and not resumed. */
    const char *init_from; /* The name of the parent model, or NULL. */
    size_t trials;         /* How many settings --tune tries, or 0 without it. */
    const tuner *tuner;    /* Tries them. */
    const strings *flags;  /* The command's, as --NAME=VALUE, for the workers' tasks. */
    job_events *events;
    pool *threads;
    const cpu_kernel *kernel;
    bool uses_gpus; /* Here or in workers. */
    memory_settings memory;
    uint64_t save_every_steps; /* Or 0, to go by `save_every_ms`. */
    uint64_t save_every_ms;
    size_t keep_checkpoints;
    watch_settings watch;
    bool is_cluster;
    bool is_async;  /* Servers apply each batch as it arrives. */
    size_t servers; /* With none, this process holds the table. */
    cluster_settings cluster;
    link_settings link;
    const char *secret_file; /* This party's own secret, or NULL to keep one in the run. */
    fallback_trainer alone;  /* Trains the label holder's own model, unless its `train` is NULL. */
    /* For a run with no link: as fallback_run has it, and otherwise NULL. */
    const secret_key *as_party;
    bool is_lockstep; /* This party has not asked for a pipeline. */
    json_t *proposal; /* The flags that two parties must agree on, as given: text by flag name. */
} train_settings;

/* For an executor in this process. */
static inline executor_settings
train_executor_settings(const train_settings *self, const training_data *data, const plan *steps)
{
    return (executor_settings){.steps = steps,
                               .rows = &data->rows,
                               .store = &data->store,
                               .kernel = self->kernel,
                               .threads = self->threads,
                               .events = self->events};
}

/* What is fixed once the input has been read. */
typedef struct {
    plan steps;
    schedule schedule;
    bool shuffles;         /* Each epoch takes the rows in another order. */
    size_t run_rows;       /* The shuffle keeps so many neighbours together. */
    uint64_t min_count;    /* An id is learned only if it is in so many training rows. */
    uint64_t expire_after; /* The model drops ids that so many runs left idle, or UINT64_MAX. */
    bool has_last_pass;    /* The best checkpoint learns the held-out rows before its export. */
    bool may_refit;        /* In place of that pass, a short run may train again on all rows. */
    json_t *identity;      /* Owned. See identity.h. */
    /* With --follow, the number of the file that the schedule is for, from 1. Otherwise 0. */
    uint32_t period;
} training_plan;

/* The plan's settings: text by flag name. */
static inline json_t *training_plan_settings(const training_plan *self)
{
    return json_object_get(self->identity, "settings");
}

/* What a run may take settings from, beside its flags. */
typedef struct {
    const model *parent; /* The model of --init-from, or NULL. */
    uint64_t recipe;     /* That of the run that is resumed, or 0 for a new run. */
    size_t peer_heads;   /* How many heads the other party has, or 0. */
    bool has_agreed;     /* The flags include those of the other party. */
} run_origin;

/* Resolves the settings that depend on the parent model, the other party or the data. The trainer
 * calls the functions in this order. Results borrow from the resolver and from its origin. */
typedef struct settings_resolver settings_resolver;
struct settings_resolver {
    /* How to read the input. `agreed` is train_settings.proposal, with whatever the other party has
     * added to it, so two parties call this again after their handshake. Borrows `agreed`. */
    muster_status (*choose_input)(settings_resolver *self, run_origin origin, const json_t *agreed,
                                  data_settings *out, muster_error *error);
    /* Checks all of the model that needs no data, and says which rows to hold out. */
    muster_status (*choose_model)(settings_resolver *self, holdout_settings *out,
                                  muster_error *error);
    /* Chooses the rest from the data. Leaves out->steps.store.max_bytes to the budget. `changes` is
     * NULL at first. A later call may give more flags in it, as text by name, for another plan. */
    muster_status (*choose_plan)(settings_resolver *self, const training_data *data,
                                 const json_t *changes, training_plan *out, muster_error *error);
    /* In place of the two above, for a run of --follow whose first rows are gone. The origin's
     * parent stands for that run, and gives all that the data would choose. `data` has only its
     * schema, its store and the first rows' count and weight. out->identity has only
     * the settings. */
    muster_status (*recall_plan)(settings_resolver *self, const training_data *data,
                                 training_plan *out, muster_error *error);
};

/* Trains and writes the model. The caller owns *result, which is NULL until the model is there. */
MUST_USE muster_status train_alone(const train_settings *settings, settings_resolver *resolver,
                                   json_t **result, muster_error *error);

/* Trains over settings->link, and writes this party's half. *result is as for train_alone(). */
MUST_USE muster_status train_two_party(const train_settings *settings, settings_resolver *resolver,
                                       json_t **result, muster_error *error);

#endif
