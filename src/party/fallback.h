/* The label holder's own model, which scores the rows that the partner does not know.
 *
 * It is a whole model of the label holder's columns, trained alone on all of its rows once the two
 * parties have finished. Its file is kept byte for byte inside the label holder's half, as one
 * tensor, so nothing here depends on what kind of model either of them is. */
#ifndef MUSTER_PARTY_FALLBACK_H
#define MUSTER_PARTY_FALLBACK_H

#include "checkpoint/claim.h"
#include "model/model.h"
#include "party/joined_input.h"

/* The member of a half's "party" metadata that says that it has a fallback. */
#define FALLBACK_KEY "fallback"

/* A run of the label holder's command without the other party. Everything is borrowed. */
typedef struct {
    const char *run;       /* Its directory. A run that is there already is resumed. */
    const char *init_from; /* The model file to go on from, or NULL. It may be a half. */
    json_t *agreed;        /* The flags that the two parties agreed on. */
    /* NULL to read all rows. With the label holder's secret, it reads only those of the two
     * parties' run, and holds out the same ones. */
    const secret_key *as_party;
    bool is_quiet; /* Its warnings would repeat those that the user has had. */
} fallback_run;

/* Carries out such a run. The caller owns *result, which is that of `muster train`. */
typedef struct {
    muster_status (*train)(void *context, fallback_run run, json_t **result, muster_error *error);
    void *context; /* The first argument of `train`. */
} fallback_trainer;

/* The making of one half's fallback. All zeros makes none. */
typedef struct {
    fallback_trainer trainer; /* Its `train` is NULL unless a fallback is wanted. */
    json_t *agreed;           /* Borrowed, for the run. */
    const model *parent;      /* Borrowed: the half of --init-from, with its tensors, or NULL. */
    short_text name;          /* From fallback_name(). */
    bool has_unjoined_rows;   /* It reads rows that the two parties' run has left out. */
    json_t *result;           /* Of its run, or NULL unless this process has made it. */
    file trained;             /* The model's file, once it is made. */
    named_tensor tensor;      /* That file, for the half. Until then it has no rows. */
} fallback;

/* Whether this half holds a fallback. */
bool fallback_is_in(const model *half);

/* Sets *out to a hash of what a fallback depends on, beside the model with the id `model_id`. */
MUST_USE muster_status fallback_name(const char *model_id, const json_t *agreed,
                                     const joined_input *rows, const joined_input *valid,
                                     short_text *out, muster_error *error);

/* Trains it in a hidden directory of the run that `owner` holds, or goes on with that, and sets
 * `tensor`. */
MUST_USE muster_status fallback_make(fallback *self, const claim *owner, muster_error *error);

/* Sets *out, which the caller owns, to the validation figures of a run's result. The run is the
 * fallback's own if `as_party` is NULL, and otherwise one more, as fallback_run describes it. */
MUST_USE muster_status fallback_validate(fallback *self, const claim *owner,
                                         const secret_key *as_party, json_t **out,
                                         muster_error *error);

/* Removes that directory, once the half is committed. */
MUST_USE muster_status fallback_end(fallback *self, const claim *owner, muster_error *error);

/* Closes the model's file, and frees the result. */
void fallback_close(fallback *self);

/* Opens the fallback in `half` for scoring, as model_open_for() opens a model. */
MUST_USE muster_status fallback_open(const model *half, model *out, muster_error *error);

#endif
