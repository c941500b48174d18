/* The work of one slice, wherever it runs: pull its parameters, run the graph, push the gradients.
 *
 * The graph runs in three stages: forward_bottom, top (forwards, the loss, and backwards) and
 * backward_bottom. One party runs all three at once. Two parties meet between
 * them (graph/cut.h). */
#ifndef MUSTER_GRAPH_COMPUTE_H
#define MUSTER_GRAPH_COMPUTE_H

#include "features/head.h"
#include "graph/cpu_pass.h"
#include "graph/pairs.h"
#include "graph/slice_softmax.h"

/* All that a slice's result depends on, beside its rows and the parameters. */
typedef struct {
    graph graph;
    row_layout layout;
    head_rule heads[MAX_HEADS]; /* One for each of the graph's logits. */
    uint64_t seed;              /* For dropout. */
    float dropout;              /* The chance that training drops a hidden unit. */
    float history_dropout;      /* The chance that training hides a row's history. */
    float weight_scale;         /* Multiplies each row's weight. */
    float flip;                 /* The chance that each label was flipped. */
    /* Most of a slice's mean gradient is taken off the gradients of its logits. It needs one head.
     */
    bool centres;
} compute_plan;

/* The draws that drop a step's hidden units, for rows that begin at `first_row` of its batch. */
dropout_draws dropout_at(const compute_plan *plan, uint64_t step, bool trains, size_t first_row);

/* The draws that hide those rows' histories. */
dropout_draws history_dropout_at(const compute_plan *plan, uint64_t step, bool trains,
                                 size_t first_row);

/* What a job does. Where a job that trains would find gradients, one that scores makes logits. */
typedef enum {
    SLICE_WHOLE,            /* All three stages. */
    SLICE_PARTNER_FORWARD,  /* forward_bottom. Makes the cut. */
    SLICE_HOLDER_WHOLE,     /* All three. Receives the partner's cut, and makes its gradients. */
    SLICE_PARTNER_BACKWARD, /* backward_bottom, after a new pull. Receives the cut's gradients. */
    SLICE_WHOLE_SCORED,     /* As SLICE_WHOLE, for a job that trains and also makes its logits. */

    /* The kinds below let a party work while a message is on its way. They share a workspace with
     * the slice's earlier job, and the parameters must not change in between. Only threads can run
     * them, and only to train. */
    SLICE_FIRST_STAGED,
    SLICE_STAGED_HOLDER_FORWARD = SLICE_FIRST_STAGED, /* forward_bottom. */
    SLICE_STAGED_HOLDER_TOP,       /* top. Receives the partner's cut, and makes its gradients. */
    SLICE_STAGED_HOLDER_BACKWARD,  /* backward_bottom. */
    SLICE_STAGED_PARTNER_BACKWARD, /* backward_bottom, after SLICE_PARTNER_FORWARD. */
} slice_kind;

/* Whether such a job needs nothing of another party. */
static inline bool slice_is_whole(slice_kind kind)
{
    return kind == SLICE_WHOLE || kind == SLICE_WHOLE_SCORED;
}

/* Whether such a job begins with its rows and a pull, and not where an earlier one left off. */
bool slice_pulls(slice_kind kind);

/* The beginning of a slice's work, done ahead of the rest. Starts as all zeros. */
typedef struct {
    slice slice;      /* Its rows, arranged. */
    key_list keys;    /* Those that it pulls. */
    f32_array values; /* Room for [slice_value_count()][1 + dim]. */
    /* The owner may pull the keys' values itself, and then points this at the dense weights. */
    const float *dense;
} prepared_slice;

typedef struct {
    slice_kind kind;
    slice_tag tag;
    const uint64_t *const *rows;
    size_t count;          /* Of the rows. */
    size_t first_row;      /* Within the batch. */
    const float *received; /* [count][slice_received_width()] */
    float *made;           /* [count][slice_made_width()] */
    /* What prepare_slice() made of this job, or NULL. It is left with other arrays to reuse. */
    prepared_slice *prepared;
    const slice_team *team; /* Threads to share the work with, or NULL. */
} slice_job;

/* Floats that a job receives for each row. */
size_t slice_received_width(slice_kind kind, const graph *of);

/* Floats that a job makes for each row: the cut, its gradients, its logits or none. */
size_t slice_made_width(slice_kind kind, bool trains, const graph *of);

/* Where slices spend their time. */
typedef enum {
    PHASE_DEDUPE,
    PHASE_PULL,
    PHASE_COMPUTE,
    PHASE_PUSH,
    PHASE_COUNT,
} phase;

typedef struct {
    double loss; /* Summed over the rows and heads, if the slice trains. */
    uint64_t phase_ns[PHASE_COUNT];
    pair_count pairs; /* Of a few training slices, for an estimate of their AUC. */
} slice_result;

/* A device that runs the graph for jobs that are whole. Pooling and the loss stay on the host. */
typedef struct accelerator accelerator;
struct accelerator {
    /* Borrows `rows`, and lends room for their values. */
    muster_status (*begin)(accelerator *self, const graph *of, const slice *rows, float **values,
                           muster_error *error);
    /* From the values to the graph's output. `trains` says that `backward` will follow. */
    muster_status (*forward)(accelerator *self, const float *dense, dropout_draws dropout,
                             bool trains, float *logits, muster_error *error);
    /* From that output's gradients to out->sparse and out->dense, which have room. */
    muster_status (*backward)(accelerator *self, const float *dlogits, gradients *out,
                              muster_error *error);
    void (*free)(accelerator *self);
};

/* The last stage that a workspace has finished. */
typedef enum {
    STAGE_NONE,
    STAGE_FORWARD_BOTTOM,
    STAGE_TOP,
} slice_stage;

/* The memory in which one thread computes slices. Starts as all zeros. */
typedef struct {
    slice slice;
    float *values;      /* [slice_value_count()][1 + dim] as pulled */
    const float *dense; /* As pulled. */
    gradients gradients;
    cpu_pass cpu;
    slice_softmax softmax; /* For the loss of two towers. */
    slice_stage finished;
    accelerator *accelerator; /* Owned. If it is not NULL, it takes the place of `cpu`. */
    f32_array logits;         /* For the accelerator: the logits, and then their gradients. */
} slice_workspace;

/* Does the part of compute_slice() that needs no parameters, and so can run a step early. */
MUST_USE muster_status prepare_slice(prepared_slice *self, const compute_plan *plan,
                                     const slice_job *job, muster_error *error);

void prepared_slice_free(prepared_slice *self);

/* A pure function of the job, its earlier stages and the parameters. */
MUST_USE muster_status compute_slice(slice_workspace *self, const compute_plan *plan,
                                     const cpu_kernel *kernel, params *source, const slice_job *job,
                                     slice_result *out, muster_error *error);

void slice_workspace_free(slice_workspace *self);

#endif
