/* Scores chunks with the label holder's own model (party/fallback.h), in the scan of its half. The
 * two have schemas of their own, so the fallback's columns are extras of the half's encoder. */
#ifndef MUSTER_SCORE_FALLBACK_SCORER_H
#define MUSTER_SCORE_FALLBACK_SCORER_H

#include "score/engine.h"

/* Starts as all zeros, and must not move. */
typedef struct {
    const model *half; /* Borrowed. NULL until it is open. */
    model model;       /* The fallback. */
    schema layout;     /* Its schema, with the spellings of the scan. It owns nothing. */
    engine engine;     /* Of that model and schema. */
    strings extras;    /* For the half's encoder: the caller's extras, and then its own columns. */
    size_t first_column; /* The chunk's number for the first of its own columns. */
} fallback_scorer;

/* `half` is what the half's engine is about to be opened with. Adds the fallback's columns to its
 * extras. Close `self` even after a failure. */
MUST_USE muster_status fallback_scorer_open(fallback_scorer *self, engine_settings *half,
                                            muster_error *error);

/* Sets the logits of `work` for the chunk's rows, in the units of the half's heads. Any number of
 * threads may call it at once. */
MUST_USE muster_status fallback_scorer_score(const fallback_scorer *self, scan_chunk *chunk,
                                             engine_workspace *work, muster_error *error);

/* The same for rows that `own`, an engine of the fallback in `half`, has encoded already. */
MUST_USE muster_status fallback_compute_logits(const engine *own, const model *half,
                                               engine_workspace *work, muster_error *error);

/* Accepts one that was never opened. */
void fallback_scorer_close(fallback_scorer *self);

#endif
