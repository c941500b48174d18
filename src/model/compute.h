/* The work of one slice, wherever it runs: pull, the three phases, push. */
#ifndef MUSTER_MODEL_COMPUTE_H
#define MUSTER_MODEL_COMPUTE_H

#include "model/network.h"

typedef struct {
    shape shape;
    uint64_t seed;
    float dropout;
    float weight_scale;
} compute_plan;

typedef struct {
    slice_tag tag;
    const uint64_t *const *rows;
    size_t count;
    size_t first_row; /* Within the batch. */
} slice_job;

/* Where slices spend their time. */
typedef enum {
    PHASE_DEDUPE,
    PHASE_PULL,
    PHASE_COMPUTE,
    PHASE_PUSH,
    PHASE_COUNT,
} phase;

typedef struct {
    double loss; /* Summed over the rows, if the slice trains. */
    uint64_t phase_ns[PHASE_COUNT];
} slice_result;

/* One thread's scratch. Starts as all zeros. */
typedef struct {
    slice slice;
    network network;
    gradients gradients;
} computer;

/* A pure function of the job and the parameters. Afterwards network.logits holds the rows'. */
MUST_USE muster_status compute_slice(computer *self, const compute_plan *plan, const kernel *loops,
                                     params *source, const slice_job *job, slice_result *out,
                                     muster_error *error);

void computer_free(computer *self);

#endif
