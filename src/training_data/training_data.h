/* Everything that training reads: the schema, and the encoded rows to train and validate on. */
#ifndef MUSTER_TRAINING_DATA_TRAINING_DATA_H
#define MUSTER_TRAINING_DATA_TRAINING_DATA_H

#include "cache/cache.h"
#include "columns/schema_inference.h"
#include "dataset/load.h"
#include "dataset/order.h"
#include "model/model.h"
#include "party/joined_input.h"
#include "retrieval/interactions.h"
#include "status/watch.h"
#include "training_data/head_totals.h"
#include "training_data/holdout.h"
#include "training_data/split_load.h"

/* Everything is borrowed. */
typedef struct {
    const strings *train; /* The names of the input. */
    const strings *valid; /* Those of --valid, if any. */
    const char *users;    /* The file, folder or table of --users, or NULL. */
    const char *items;    /* That of --items, or NULL. */
    input_settings input;
    column_flags columns;
    double flip;           /* The chance that each label is flipped. */
    double holdout_last;   /* The fraction of --holdout-last, or at most 0 without it. */
    uint64_t memory_bytes; /* Rows beyond this go to disk. */
    const char *run;       /* The directory for those rows. */
    bool is_fresh;         /* The encoding rules of the run in that directory do not apply. */
    rules_version rules;   /* The version of the encoding rules to read with. */
    bool is_unversioned;   /* As in a schema: release 0.1 began the run. */
    watch_settings watch;
    cache_settings cache;
    split_workers workers; /* Who may encode the input, if its rows are kept. */
} data_settings;

/* Starts as all zeros. training_data.c reads it, and division.c divides it. */
typedef struct {
    joined_input joins;
    joined_input valid_joins;
    double flip;         /* The chance that each label was flipped. */
    size_t peer_fields;  /* How many fields the other party has, or 0. */
    uint64_t peer_width; /* Their width (dataset/width.h). */
    bool has_peer;       /* There is another party. */
    bool has_parent;     /* There is a model of --init-from, whose targets' scales are kept. */
    /* That model's events, or NULL. They are borrowed until the rows have been divided. */
    const event_log *parent_events;
    schema schema;
    feature_store store; /* It has completed the rows, and goes into the model. */
    dataset rows;
    dataset valid_rows; /* From --valid. */
    timeline times;     /* Of `rows`, with --event-time. */
    input source; /* Of `rows`. With --sample-events it stays open, and may be closed early. */
    /* What two towers train and validate on, in place of `train` and `valid`. */
    interactions events;
    input_cache cache;
    row_set train;
    row_set valid;
    uint64_t train_count;
    uint64_t valid_count;
    head_totals totals; /* Of the training rows. */
    double weight;      /* The sum of the training rows' weights. */
    double base_loss;   /* What training_data_base_loss() gives. */
} training_data;

/* Reads the files under the schema of `parent`, the model of --init-from, or infers one if that is
 * NULL. `secret` is NULL unless there is another party. `self` must not move. */
MUST_USE muster_status training_data_open(training_data *self, const data_settings *settings,
                                          const model *parent, const secret_key *secret,
                                          muster_error *error);

/* In place of that, for a worker: takes the rows that the coordinator has kept in the run's
 * directory. It reads no input, and `joins` stays empty. */
MUST_USE muster_status training_data_open_kept(training_data *self, const data_settings *settings,
                                               const model *parent, muster_error *error);

/* Sets the validation rows aside, and weighs the rest. Unless there is a parent, it gives the
 * schema's targets their means and deviations. It refuses a head with nothing to learn from. */
MUST_USE muster_status training_data_divide(training_data *self, const holdout_settings *holdout,
                                            job_events *events, muster_error *error);

/* Call it after that, once the run has been accepted and holds `owner`. See cache_settle(). */
MUST_USE muster_status training_data_keep(training_data *self, const claim *owner,
                                          muster_error *error);

/* The logit with which a new model's head number `head` predicts its mean for every row. */
float training_data_first_logit(const training_data *self, size_t head);

/* The training loss of always predicting those means, summed over the heads. */
double training_data_base_loss(const training_data *self);

/* A column that every training file has. */
const char *training_data_known_column(const training_data *self);

/* Bytes of rows that are in memory. */
uint64_t training_data_resident_bytes(const training_data *self);
MUST_USE muster_status training_data_spill(training_data *self, const char *directory,
                                           muster_error *error);

/* Frees all but the schema and the store, which the export needs. */
void training_data_release_rows(training_data *self);

void training_data_free(training_data *self);

#endif
