/* Keeps a GPU busy with steps. While one trains, the next few are written and uploaded, each into
 * a stage of its own. A step is one upload and one CUDA graph, and its result is read only when
 * its stage is needed again.
 *
 * A graph freezes its pointers and shapes. So there is one for each stage and shape, recorded when
 * it is first needed, and all are dropped whenever memory moves. */
#ifndef MUSTER_GPU_QUEUE_H
#define MUSTER_GPU_QUEUE_H

#include "gpu/recorder.h"

#define QUEUE_STAGES GPU_MARKS
#define QUEUE_USUAL_ROWS ((size_t)1024) /* Fewer at once would leave a GPU mostly idle. */
#define QUEUE_SHAPES 32                 /* With more, the graphs are dropped and recorded again. */

/* What a step that is under way uses. */
typedef struct {
    batch_arrays pinned;     /* Its batch, as the host writes it. */
    batch_arrays on_device;  /* Its batch, as it is uploaded. */
    gpu_step_result *result; /* In pinned memory. */
    bool is_busy;            /* A step has been queued in it, and has not been waited for. */
    size_t rows;             /* That this step trains on. It is 0 if the step only scores. */
} queue_stage;

/* The graphs of one shape. */
typedef struct {
    step_shape shape;                /* That they were recorded for. */
    gpu_graph *graphs[QUEUE_STAGES]; /* NULL until recorded. */
    const float *output;             /* Where they leave the model's output. */
} shape_graphs;

/* What the steps that have ended add up to. */
typedef struct {
    size_t rows;         /* That they trained on. */
    slice_result result; /* Its loss is NaN if training has diverged. */
} queue_totals;

/* Set `parameters`, and in `recorder` the fields that it asks for but `device` and `items`. The
 * rest are zero. It must not move once it is open. */
typedef struct {
    device_store *parameters; /* Borrowed. Its device runs the graphs. */
    step_recorder recorder;   /* Records the graphs. */

    gpu_device *device;                /* That of `parameters`. */
    batch_writer writer;               /* Writes the batches. */
    held_items items;                  /* Those of the plan's layout. */
    gpu_block workspaces;              /* For cuBLAS. */
    gpu_device uploader;               /* A lane that does not wait for the steps. */
    batch_sizes room;                  /* In each stage. */
    gpu_block pinned;                  /* Holds the stages' batches and results on the host. */
    gpu_block uploaded;                /* Holds the stages' batches on the device. */
    gpu_block outputs;                 /* Pinned. Gets the outputs of a call that wants them. */
    size_t scored_at_once;             /* The most rows in a step that scores. */
    queue_stage stages[QUEUE_STAGES];  /* They are used in turn. */
    size_t next_stage;                 /* The oldest. */
    shape_graphs shapes[QUEUE_SHAPES]; /* In the order in which they were met. */
    size_t shape_count;                /* That are in use. */
    uint64_t store_version;            /* That the graphs were recorded for. */

    gpu_counters counters; /* After the last step that has ended. The owner sets them at a load. */
    queue_totals ended;    /* The owner takes these, and sets them to zero. */
} gpu_queue;

/* Makes room for batches of so many rows, which is also how many it scores at once. Free `self`
 * even after a failure. */
MUST_USE muster_status gpu_queue_open(gpu_queue *self, size_t rows, muster_error *error);

/* Gives the device the table of --items again, which may have changed. */
MUST_USE muster_status gpu_queue_reload_items(gpu_queue *self, muster_error *error);

/* The most entries that the steps under way can add. */
size_t gpu_queue_spare_entries(const gpu_queue *self);

/* Where a call's results go. One that is not wanted is NULL, but scoring always gives outputs. */
typedef struct {
    float *outputs; /* [rows][graph_output_width()] */
    float *truths;  /* As in gpu_head. Only scoring gives them, and not for two towers. */
} queue_outputs;

/* Queues a step that trains, and may first wait for an earlier one. If the outputs of its forward
 * pass are wanted, it waits for this one too. */
MUST_USE muster_status gpu_queue_train(gpu_queue *self, const gpu_batch_job *job, queue_outputs out,
                                       muster_error *error);

/* Scores any number of rows with the parameters that the queued steps leave. It writes some rows
 * while the GPU scores others. */
MUST_USE muster_status gpu_queue_score(gpu_queue *self, const gpu_batch_job *job, queue_outputs out,
                                       muster_error *error);

/* Waits for every queued step. */
MUST_USE muster_status gpu_queue_drain(gpu_queue *self, muster_error *error);

/* The device must have no work queued. */
void gpu_queue_free(gpu_queue *self);

#endif
