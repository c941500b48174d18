/* Scores a request's rows with the label holder's half and the partner's cuts. A row that gets no
 * cut is scored by the label holder's own model (party/fallback.h). Either way the score is that of
 * two-party `predict`, bit for bit. */
#ifndef MUSTER_ONLINE_ONLINE_SCORER_H
#define MUSTER_ONLINE_ONLINE_SCORER_H

#include "online/online_ids.h"
#include "online/partner_client.h"
#include "score/engine.h"

/* Starts as all zeros, and must not move. Once it is open, any number of threads may use it. */
typedef struct {
    const engine *half;      /* Borrowed. */
    partner_client *partner; /* Borrowed. */
    bool has_own;            /* The half holds a model of the label holder's own. */
    model own;               /* That model. */
    engine own_engine;       /* Of that model. */
    online_ids id;           /* Makes the id that the partner is asked for. */

    /* What a request gives: the half's columns, and then any others of the own model and of the id.
     * It owns only its array of fields. */
    schema columns;
    u32_array half_places; /* For each of the half's fields, its number in `columns`. */
    u32_array own_places;  /* The same for the own model's fields. */
    u32_array id_places;   /* The same for the id's columns. */
} online_scorer;

/* The memory in which one thread scores. Starts as all zeros, and can be reused. */
typedef struct {
    engine_workspace joint;    /* For the half. */
    engine_workspace own;      /* For the own model. */
    ARRAY(const char *) cells; /* The rows, with the columns of one of those. */
    id_reader reader;
    lookup lookup;
    u32_array asked_at;  /* For each row, the place of its id in `lookup`, or UINT32_MAX. */
    f32_array cuts;      /* Those of the rows in `joint`. */
    byte_array outcomes; /* The result: a lookup_outcome for each row. */
} online_workspace;

/* A request's cells, as encoder_add_cells() takes them. */
typedef struct {
    const char *const *cells;    /* [count][the scorer's columns] */
    const char *const *defaults; /* One more such row, for their absent cells, or NULL. */
    size_t count;
} online_rows;

/* Close `self` even after a failure. */
MUST_USE muster_status online_scorer_open(online_scorer *self, const engine *half,
                                          partner_client *partner, id_flags id,
                                          muster_error *error);

/* Sets predictions[rows][heads] and the workspace's outcomes. With no own model, a row that gets no
 * cut has NaN. The thread must have the C locale. */
MUST_USE muster_status online_scorer_score(const online_scorer *self, online_rows rows,
                                           online_workspace *work, float *predictions,
                                           muster_error *error);

/* Accepts one that was never opened. */
void online_scorer_close(online_scorer *self);

/* Frees its arrays. */
void online_workspace_free(online_workspace *self);

#endif
