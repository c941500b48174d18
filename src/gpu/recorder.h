/* Records a step as a CUDA graph, and owns the memory in which steps compute. */
#ifndef MUSTER_GPU_RECORDER_H
#define MUSTER_GPU_RECORDER_H

#include "gpu/batch.h"
#include "gpu/device_store.h"
#include "gpu/fusion.h"

/* All that a graph freezes of a batch. It has no padding, so memcmp() compares it. */
typedef struct {
    uint32_t trains;                /* 1 or 0, as in gpu_step. */
    uint32_t averages;              /* 1 or 0, as in gpu_step. */
    uint32_t has_lineup;            /* 1 if the rows refer to the lineup, and otherwise 0. */
    uint32_t rows;                  /* Of the batch. */
    uint32_t events[MAX_SEQUENCES]; /* As in batch_sizes. */
} step_shape;

/* Set the fields down to `keeps_rows_apart`, which are borrowed, and leave the others zero. */
typedef struct {
    gpu_device *device;       /* Its lane has been prepared for steps. */
    const compute_plan *plan; /* What is computed. */
    const fusion *fused;      /* Of the plan's graph. */
    const held_items *items;  /* What an item brings into a sequence. */
    const char *advice;       /* Ends the message for a batch that is too large. */
    size_t slice_rows;        /* Of two towers' softmax, or of centring. */
    bool is_bf16;             /* From --precision. */
    bool keeps_rows_apart;    /* As in gpu_step. */

    gpu_block block; /* Holds all that the fields below point to. */
    gpu_step common; /* The part that all graphs share. */
    float *tensors;  /* For the pass. */
    float *ones;     /* As many as any tensor has rows. */
    graph_pass pass; /* Of the graph that was last recorded. */
} step_recorder;

/* Makes room for batches of these sizes, which ends the use of all earlier graphs. The device must
 * have no work queued. */
MUST_USE muster_status recorder_reserve(step_recorder *self, const batch_sizes *room,
                                        muster_error *error);

/* The shape of a batch of these sizes. */
step_shape recorder_shape(const gpu_batch_job *job, const batch_sizes *sizes, bool averages);

/* Where one graph reads and writes. */
typedef struct {
    const device_store *parameters; /* The table and the dense weights. */
    const held_rows *held;          /* Needed if the shape has a lineup. */
    const batch_arrays *batch;      /* On the device. */
    gpu_step_result *result;        /* In pinned memory. */
} step_places;

/* Records a graph, which the caller frees. Sets *output to where it leaves the model's output. */
MUST_USE muster_status recorder_record(step_recorder *self, const step_shape *shape,
                                       step_places places, gpu_graph **out, const float **output,
                                       muster_error *error);

/* The device must have no work queued. */
void recorder_free(step_recorder *self);

#endif
