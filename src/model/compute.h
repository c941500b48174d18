/* The work of one slice, wherever it runs: pull, the three phases, push. */
#ifndef MUSTER_MODEL_COMPUTE_H
#define MUSTER_MODEL_COMPUTE_H

#include "model/network.h"
#include "model/pairs.h"

typedef struct {
    shape shape;
    uint64_t seed;
    float dropout;
    float weight_scale;
    float flip; /* The chance that each label was flipped. */
} compute_plan;

/* Which of the phases a job is. All but the first are for two parties. */
typedef enum {
    PART_WHOLE,
    PART_SHARE,    /* Makes sums, and pushes nothing. */
    PART_HEAD,     /* The whole, with another party's sums. If it trains, makes their gradients. */
    PART_BACKWARD, /* Receives the gradients of its sums. */
    PART_COUNT,
} slice_part;

/* A part that trains may be done in stages, so that a party can work while a message is on its way.
 * They must come in order, on one computer, with no change to the parameters between them. */
typedef enum {
    STAGE_ALL,
    STAGE_SHARE,    /* All of PART_SHARE, or PART_HEAD until it needs what it receives. */
    STAGE_HEAD,     /* PART_HEAD from there, until it has made what it makes. */
    STAGE_BACKWARD, /* The rest of PART_HEAD, or PART_BACKWARD after PART_SHARE. */
} slice_stage;

typedef struct {
    slice_tag tag;
    const uint64_t *const *rows;
    size_t count;
    size_t first_row; /* Within the batch. */
    slice_part part;
    const float *received; /* [count][part_received()] */
    float *made;           /* [count][part_made()] */
    slice_stage stage;
} slice_job;

static inline size_t part_received(slice_part part, const shape *of)
{
    return part == PART_HEAD || part == PART_BACKWARD ? sums_width(of) : 0;
}

/* A job that gets as far as logits, and does not train, makes them. */
static inline size_t part_made(slice_part part, bool trains, const shape *of)
{
    if (part == PART_SHARE || (part == PART_HEAD && trains)) {
        return sums_width(of);
    }
    return trains ? 0 : 1;
}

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
    pair_count pairs; /* Of a few training slices, for an estimate of their AUC. */
} slice_result;

/* A device that takes the network's place, for whole slices. The loss is left to the host. */
typedef struct accelerator accelerator;
struct accelerator {
    /* Borrows `rows`, and lends room for their values. */
    muster_status (*begin)(accelerator *self, const shape *of, const slice *rows, float **values,
                           muster_error *error);
    /* `training` is NULL unless `backward` follows. */
    muster_status (*forward)(accelerator *self, const float *dense, const head_training *training,
                             float *logits, muster_error *error);
    /* Fills `sparse` and `dense`, which have room. */
    muster_status (*backward)(accelerator *self, const float *slopes, gradients *out,
                              muster_error *error);
    void (*free)(accelerator *self);
};

/* One thread's scratch. Starts as all zeros. */
typedef struct {
    slice slice;
    network network;
    gradients gradients;
    accelerator *accelerator; /* Owned, or NULL. */
    f32_array judged;         /* With one: the logits, and then the slopes. */
} computer;

/* A pure function of the job, its earlier stages and the parameters. */
MUST_USE muster_status compute_slice(computer *self, const compute_plan *plan, const kernel *loops,
                                     params *source, const slice_job *job, slice_result *out,
                                     muster_error *error);

void computer_free(computer *self);

#endif
