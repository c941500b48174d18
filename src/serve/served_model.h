/* A model that is ready for requests, and the memory in which one request to it is answered. */
#ifndef MUSTER_SERVE_SERVED_MODEL_H
#define MUSTER_SERVE_SERVED_MODEL_H

#include "base/sort.h"
#include "model/shared_model.h"
#include "net/http_server.h"
#include "online/online_scorer.h"
#include "recommend/query_list.h"
#include "recommend/recommender.h"
#include "score/candidates.h"
#include "serve/request_rows.h"

#define SERVE_MAX_BODY_BYTES ((size_t)16 << 20)
#define SERVE_MAX_ROWS ((size_t)10000) /* Or candidates, in one request. */

/* What a model is served with. Everything is borrowed. */
typedef struct {
    const cpu_kernel *kernel;
    partner_client *partner; /* If it is set, the model must be the label holder's half. */
    id_flags id;             /* Of the id that the partner is asked for. */
} served_settings;

/* Any number of threads may read it. */
typedef struct {
    shared_model layers; /* Owns the memory of `file`. */
    model file;
    engine engine;
    recommender recommender; /* Only a two-tower model's is open. */
    online_scorer online;    /* Only a half's is open. */
    const schema *columns;   /* Those that a request gives. */
    short_text id;           /* Names the content: the checksum that `inspect` shows. */
    strings quoted_outputs;  /* The outputs' names, as JSON strings. */
} served_model;

/* One thread's. It serves one request after another, all for one model. */
typedef struct {
    const served_model *model; /* Borrowed. */
    value_list values;         /* Of the request's JSON. */
    request_rows rows;
    candidate_workspace candidates;
    online_workspace online;
    f32_array predictions;     /* [rows][heads] */
    pair_array order;          /* The candidates, with the best first. */
    query_list queries;        /* The user that is recommended for. */
    recommend_workspace lists; /* That user's items. */
} request_workspace;

/* Reads and checks the model `name`, and scores with it once. It shares the layers that it has in
 * common with `before`, which may be NULL. */
MUST_USE muster_status served_model_open(const char *name, const served_model *before,
                                         const served_settings *settings, served_model **out,
                                         muster_error *error);

/* Accepts NULL. */
void served_model_free(served_model *self);

/* The number of the output that the JSON string `name` names, or the number of outputs. */
size_t served_model_find_output(const served_model *self, const request_value *name);

MUST_USE muster_status request_workspace_create(const served_model *of, request_workspace **out,
                                                muster_error *error);

/* Starts `count` rows, or refuses more than SERVE_MAX_ROWS. `extra` further rows do not count. */
MUST_USE muster_status request_begin_rows(request_workspace *self, size_t count, size_t extra,
                                          muster_error *error);

/* Sets `predictions` to those of `rows`, bit for bit as `predict` gives them. */
MUST_USE muster_status request_score_rows(request_workspace *self, muster_error *error);

/* The same for candidates, whose rows follow that of their context. */
MUST_USE muster_status request_score_candidates(request_workspace *self, muster_error *error);

/* The key under which a half's replies say why rows were scored without the partner. */
#define SERVE_FALLBACK "fallback"

/* That reason for a row or candidate that was scored, as JSON. It is `none` if the partner took
 * part. */
short_text request_fallback_json(const request_workspace *self, size_t row, const char *none);

/* Appends an array of the reasons of all the rows. */
MUST_USE muster_status request_write_fallbacks(const request_workspace *self, const char *none,
                                               byte_array *out, muster_error *error);

/* Whether a large request has left it with more memory than is worth keeping. */
bool request_workspace_is_large(const request_workspace *self);

/* Accepts NULL. */
void request_workspace_free(request_workspace *self);

#endif
