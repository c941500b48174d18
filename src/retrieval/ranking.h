/* Validates two towers: ranks the item of each case among all that its user has not had. */
#ifndef MUSTER_RETRIEVAL_RANKING_H
#define MUSTER_RETRIEVAL_RANKING_H

#include "gpu/gpu_search.h"
#include "graph/towers.h"
#include "model/evaluation.h"
#include "retrieval/interactions.h"

#define RANKING_TOP 10 /* Recall and NDCG count the first so many items. */

/* One validation. Everything is borrowed. */
typedef struct {
    const interactions *log;  /* Has at least one case. */
    towers *vectors;          /* Computes vectors with the parameters that are validated. */
    const cpu_kernel *kernel; /* Computes the scores. */
    pool *threads;            /* They share the cases. */
    gpu_search *gpu;          /* If not NULL, it computes the scores in their place. */
} ranking_job;

/* Sets out->top and out->popular_top, and out->loss to 1 - NDCG with no cut-off. That moves with
 * every rank, so it is steadier to stop on than a measure of the top alone. */
MUST_USE muster_status ranking_evaluate(const ranking_job *job, evaluation *out,
                                        muster_error *error);

/* The memory that a validation takes, for vectors of `width` floats. */
uint64_t ranking_bytes(const interactions *log, size_t width);

#endif
