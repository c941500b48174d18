/* Streams files through the engine, alone or as one of two parties. Its memory does not grow with
 * the rows, and a row's logit does not depend on the rows around it. */
#ifndef MUSTER_SCORE_SCORER_H
#define MUSTER_SCORE_SCORER_H

#include "columns/label_spellings.h"
#include "party/cut_stream.h"
#include "score/explanation.h"
#include "score/fallback_scorer.h"

/* One thread's current chunk. */
typedef struct {
    engine_workspace good;  /* The chunk's rows that are not bad, and their logits. */
    engine_workspace alone; /* Their logits from the fallback, if the sink or the rows need it. */
    explanation explained;  /* Of those rows, if the sink wants it. */
    byte_array text;        /* For the sink's use. */
} scored_chunk;

typedef struct scorer scorer;

/* Where the scores go. */
typedef struct {
    encode_scope scope;
    const strings *extras;  /* Further columns that it reads, or NULL. */
    bool explains;          /* Whether it wants the rows explained. */
    bool compares_fallback; /* The half's fallback, if it has one, scores every row too. */
    bool needs_no_logits;   /* It only reads the encoded rows of a whole model. */
    void *context;
    /* Called on many threads at once. May be NULL. */
    muster_status (*work)(const scorer *from, scan_chunk *chunk, scored_chunk *scored,
                          muster_error *error);
    /* Called after `work`, for one chunk at a time in file order. */
    muster_status (*commit)(const scorer *from, scan_chunk *chunk, scored_chunk *scored,
                            muster_error *error);
} scorer_sink;

/* All borrowed. */
typedef struct {
    const char *model_name; /* A run directory or a model file. */
    const model *loaded;    /* That model, if it is open already, or NULL. */
    const char *positive;   /* The positive label, in place of the model's, or NULL. */
    const char *weight;     /* The column of weights, for a sink that reads them, or NULL. */
    strings files;
    input_settings input;
    scorer_sink sink;
} scorer_settings;

/* Starts as all zeros. */
struct scorer {
    scorer_sink sink;
    const model *model; /* The settings' `loaded`, or `own_model`. */
    model own_model;
    schema spellings; /* Owns the spellings of missing values and lists: the settings', or else the
                         model's. */
    schema layout;    /* The model's schema, with what the settings replace. It owns nothing. */
    strings weight_name; /* Owns the settings' column of weights, spelled as a schema has it. */
    joined_input joins;
    cut_stream cut; /* Open if there is a peer. */
    input input;
    engine engine;
    fallback_scorer fallback;   /* Open if the sink or the rows need it. */
    ARRAY(scored_chunk) chunks; /* One for each thread. */
    scan_totals totals;
    side_matches matches;
    drift drift;
    label_spellings labels;
};

/* Sets *layout to `of` with the spellings of missing values and lists that `reading` gives, and
 * makes `reading` follow it. It borrows from `of` and from `spellings`, which the caller frees. */
MUST_USE muster_status scorer_respell(const schema *of, input_settings *reading, schema *spellings,
                                      schema *layout, muster_error *error);

/* Opens the link, if there is a peer. Call it first, so that the peer is told of any
 * later failure. */
MUST_USE muster_status scorer_connect(scorer *self, const link_settings *link, muster_error *error);

/* Opens the model and lists the files. Close `self` even after a failure. */
MUST_USE muster_status scorer_open(scorer *self, const scorer_settings *settings,
                                   muster_error *error);

/* If not, the label holder gets the scores, and scorer_run() leaves the sink alone. */
static inline bool scorer_gets_scores(const scorer *self)
{
    return self->model->outputs.count > 0;
}

/* Whether the label holder's own model takes part. */
static inline bool scorer_has_fallback(const scorer *self)
{
    return self->fallback.half != NULL;
}

/* The chunk's number for column `index` of the sink's extras. */
static inline size_t scorer_extra_column(const scorer *self, size_t index)
{
    return self->engine.encoder.first_extra + index;
}

MUST_USE muster_status scorer_run(scorer *self, muster_error *error);

/* `status` is how the command ended. Returns the command's result: the counts of rows, the link's
 * figures, and `figures`, which it consumes and which may be NULL. */
json_t *scorer_close(scorer *self, muster_status status, json_t *figures);

#endif
