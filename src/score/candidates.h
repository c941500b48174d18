/* Scores many candidates in one context. Each candidate's row has its own cells, and the context's
 * for the columns that it does not give. The context is encoded once, and the columns that no
 * candidate changes go through the network once (score/shared_pass.h). */
#ifndef MUSTER_SCORE_CANDIDATES_H
#define MUSTER_SCORE_CANDIDATES_H

#include "score/shared_pass.h"

/* The most words that the context's encoded row, repeated for each candidate, may take. A value of
 * a list takes one. */
#define CANDIDATES_MAX_CONTEXT_WORDS ((size_t)1 << 26)

/* The memory in which one thread scores candidates. Starts as all zeros, and can be reused. */
typedef struct {
    encoded context;      /* The context's one row. */
    byte_array is_varied; /* For each of the schema's fields, whether some candidate gives it. */
    engine_workspace work;
    shared_pass pass;
} candidate_workspace;

/* Gives a whole model's predictions[count][heads]. `cells` is [1 + count][fields], with the context
 * first, as encoder_add_cells() takes them, except that a candidate's NULL stands for the context's
 * cell. A failure names the context or the candidate. The thread must have the C locale. */
MUST_USE muster_status candidates_score(candidate_workspace *self, const engine *with,
                                        const char *const *cells, size_t count, float *predictions,
                                        muster_error *error);

/* How messages name the candidate at `index`. */
short_text candidate_name(size_t index);

void candidate_workspace_free(candidate_workspace *self);

#endif
