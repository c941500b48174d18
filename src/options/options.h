/* Options' values. The command line's flags, its help, the library's muster_job_set() and the
 * settings stored in models and checkpoints all come from the one table in option_table.c. */
#ifndef MUSTER_OPTIONS_OPTIONS_H
#define MUSTER_OPTIONS_OPTIONS_H

#include "base/json.h"
#include "base/text.h"
#include "zoo/zoo.h"

typedef enum {
    FOR_TRAIN = 1 << 0,
    FOR_PREDICT = 1 << 1,
    FOR_EVAL = 1 << 2,
    FOR_WORKER = 1 << 3,
    FOR_SERVER = 1 << 4,
    FOR_CONTROL = 1 << 5, /* Commands with no options. */
    FOR_JOIN = 1 << 6,
    FOR_RUN = 1 << 7,
    FOR_SERVE = 1 << 8,
    FOR_EXPORT = 1 << 12,
    FOR_RECOMMEND = 1 << 13,
} command_bit;

/* What a number is until it is set. No option takes a negative value. */
#define UNSET (-1)

typedef struct {
    int64_t count;
    size_t at[ZOO_MAX_LAYERS];
} width_list;

/* At most one field is set. */
typedef struct {
    int64_t steps;
    int64_t milliseconds;
} interval;

/* One field for each flag, which option_table.c describes. It owns its strings, which are NULL
 * until set. */
typedef struct {
    strings labels;
    strings targets;
    char *out;
    bool fresh;
    strings keep;
    bool escape_formulas;
    int64_t explain;
    char *group;
    char *by;
    bool importance;
    char *onnx;
    char *embeddings;
    char *safetensors;
    int64_t top;
    char *like;
    bool include_seen;
    bool exact;

    strings categorical;
    strings numeric;
    strings multi;
    strings vector;
    strings ignore;
    strings features;
    strings add_features;
    strings missing;
    char *list_separator;
    char *weight;
    char *positive;
    strings positives;
    strings losses;
    double negative_rate;
    strings columns;
    char *separator;
    char *quoting;
    char *encoding;
    char *decimal;
    bool skip_bad_rows;
    bool no_shuffle;
    char *shuffle;

    char *user;
    char *item;
    strings sequences;
    char *users;
    char *items;

    char *model;
    int64_t recipe;
    char *numbers;
    int64_t dim;
    width_list hidden;
    int64_t depth;
    int64_t min_count;
    int64_t seed;
    char *optimizer;
    double learning_rate;
    double dense_rate;
    double accumulator;
    double init_scale;
    double l1;
    double l2;
    double dropout;
    double average;
    int64_t batch;
    int64_t slice;
    int64_t tune;

    int64_t epochs;
    int64_t trees;
    int64_t max_steps;
    int64_t patience;
    strings valid;
    double holdout;
    double holdout_last;
    int64_t eval_every;
    char *init_from;
    int64_t expire_after;
    bool follow;
    char *wait_for_marker;

    int64_t threads;
    int64_t max_memory;
    char *cache;
    bool verify_input;
    char *kernel;
    char *precision;
    interval checkpoint_every;
    int64_t keep_checkpoints;

    int64_t servers;
    int64_t workers;
    int64_t processes;
    int64_t cpu_workers;
    int64_t gpu_workers;
    bool gpu;
    char *gpu_table;
    int64_t wait_for;
    char *mode;
    char *bind;
    char *advertise;
    char *coordinator;
    char *key;
    int64_t timeout_ms;
    int64_t start_timeout_ms;
    int64_t max_restarts;

    strings ids;
    strings normalize;
    char *role;
    char *match;
    char *blinded_set;
    char *duplicates;
    strings stats_by;
    char *time;
    int64_t within_ms;
    double negatives;
    strings negative_fill;
    bool keep_unjoined;
    char *listen;
    char *connect;
    bool compress;
    char *secret;
    int64_t partner_depth;
    int64_t pipeline;
    double label_epsilon;
    bool no_own_model;

    strings metrics;
    int64_t metrics_every_ms;
    double sample_events;
    strings event_columns;
    char *event_time;
    char *http;

    char *name;
    char *token_file;
    char *cert;
    char *cert_key;
    strings rows;
    double max_rate;
    int64_t partner_timeout_ms;
} options;

void options_init(options *self);
void options_free(options *self);

/* The value of a whole-number option, or `usual` if it was not given. */
static inline uint64_t option_or(int64_t given, uint64_t usual)
{
    return given != UNSET ? (uint64_t)given : usual;
}

/* Whether an option that takes one of several words was given as `word`. */
static inline bool option_is(const char *given, const char *word)
{
    return given != NULL && strcmp(given, word) == 0;
}

/* Whether --listen or --connect names another party. */
static inline bool options_have_link(const options *self)
{
    return self->listen != NULL || self->connect != NULL;
}

/* Option number `index` of a command, or NULL. */
const muster_option_info *options_describe(command_bit command, size_t index);

MUST_USE muster_status options_set(options *self, command_bit command, const char *name,
                                   const char *text, muster_error *error);

/* Sets an option of `train` or `join` unless it has been set. */
MUST_USE muster_status options_default(options *self, const char *name, const char *text,
                                       muster_error *error);

/* The options that decide a model's bytes at a given step and are set, each as its text. */
json_t *options_settings(const options *self);

/* A hash of the options of `train` that say how its input is read, or what is said of it. */
uint64_t options_hash_reading(const options *self);

/* The options that two parties must agree on and that are set, each as its text. */
json_t *options_agreed(const options *self);

/* Sets the options that two parties must agree on from such an object, and no others. */
MUST_USE muster_status options_adopt(options *self, const json_t *agreed, muster_error *error);

#endif
