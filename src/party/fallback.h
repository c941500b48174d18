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
    const char *init_from; /* The file of the fallback to go on from, or NULL. */
    json_t *agreed;        /* The flags that the two parties agreed on. */
} fallback_run;

/* Carries out such a run. */
typedef struct {
    muster_status (*train)(void *context, fallback_run run, muster_error *error);
    void *context; /* The first argument of `train`. */
} fallback_trainer;

/* The making of one half's fallback. All zeros makes none. */
typedef struct {
    fallback_trainer trainer; /* Its `train` is NULL unless a fallback is wanted. */
    json_t *agreed;           /* Borrowed, for the run. */
    const model *parent;      /* Borrowed: the half of --init-from, with its tensors, or NULL. */
    short_text name;          /* From fallback_name(). */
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

/* Removes that directory, once the half is committed. */
MUST_USE muster_status fallback_end(fallback *self, const claim *owner, muster_error *error);

/* Closes the model's file. */
void fallback_close(fallback *self);

/* Opens the fallback in `half` for scoring, as model_open_for() opens a model. */
MUST_USE muster_status fallback_open(const model *half, model *out, muster_error *error);

#endif
