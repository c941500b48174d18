/* What libmuster-gpu.so offers: memory, copies, the CUDA pair of each op, and the kernels of a
 * whole step and of a search. It is the only part of Muster that needs CUDA, and is loaded at run
 * time.
 *
 * A function that can fail gives NULL, or a constant text that says what went wrong. Work is queued
 * on the lane's stream, so the failure of a copy or an op shows at the next `wait`. */
#ifndef MUSTER_GPU_MODULE_H
#define MUSTER_GPU_MODULE_H

#include "gpu/scan.h"
#include "gpu/step.h"
#include "graph/op_call.h"

#define GPU_MODULE_FILE "libmuster-gpu.so"
#define GPU_MODULE_SYMBOL "muster_gpu_module"
/* Of this file, those that it includes, and the numbers of the ops. */
#define GPU_MODULE_VERSION 8
#define GPU_NAME_SIZE 256
#define GPU_OUT_OF_MEMORY "out of memory" /* CUDA's own text for that failure. */
#define GPU_MARKS 4                       /* The places in its stream that a lane can remember. */
/* For cuBLAS, on each of a step's two streams. It is what NVIDIA advises for Hopper. */
#define GPU_WORKSPACE_BYTES ((size_t)32 << 20)

/* A frequent value is in every row, so its refs' gradients are first summed in runs this long. */
#define GPU_RUN_REFS ((size_t)64)

/* What the ops read beside their tensors, in the device's memory. On a GPU every cell is a feature
 * of its own, so a per-feature tensor is [rows * fields][width].
 *
 * A ref is one use of a value: by a cell, or by an event or a row's own item in a sequence. The
 * items of an event_list are a part of `item_refs`, and each ref has a gradient of its own. */
typedef struct {
    size_t dim;                /* The floats in an embedding. */
    float *values;             /* [value_count][1 + dim] */
    const uint32_t *item_refs; /* The value of each of the sequences' refs. */
    float *item_gradients;     /* [item_refs][dim] They start as zeros, and the ops add to them. */
    float *ones;               /* As many as any tensor has rows, for summing those in a product. */

    /* The fields below are for the lookup, so a step needs none of them. */
    size_t value_count;     /* Of `values`. */
    size_t ref_count;       /* Of `refs`. */
    uint32_t *refs;         /* The value of each of [rows][fields], and then `item_refs`. */
    uint32_t *ordered;      /* [ref_count] places in `refs`, by value and then by place */
    uint32_t *starts;       /* [value_count + 1] where each value's refs begin in `ordered` */
    float *runs;            /* [ref_count / GPU_RUN_REFS][1 + dim] scratch */
    float *value_gradients; /* [value_count][1 + dim] */
} gpu_slice;

/* A stream on one device, with its memory. One thread at a time may use it. */
typedef struct gpu_lane gpu_lane;

/* Work that was recorded once, and is queued as a whole: a CUDA graph. */
typedef struct gpu_graph gpu_graph;

typedef enum {
    GPU_MEMORY_DEVICE,
    GPU_MEMORY_PINNED, /* The host's. Kernels can use it too, across the bus. */
} gpu_memory_kind;

typedef struct {
    /* GPU_MODULE_VERSION, as it was built. */
    int version;
    /* How many GPUs the process can see. */
    const char *(*count)(int *devices);
    /* The name of a GPU's model. */
    const char *(*describe)(int device, char name[GPU_NAME_SIZE]);
    /* The major number of its compute capability. */
    const char *(*generation)(int device, int *out);
    /* Close *out even after a failure. */
    const char *(*open)(int device, gpu_lane **out);
    /* By op_kind. */
    const op_pair *ops;
    /* Says which slice the ops that follow work on, outside a step. */
    void (*set_slice)(gpu_lane *self, const gpu_slice *slice);
    /* Waits for all the lane's work. */
    const char *(*wait)(gpu_lane *self);
    /* Waits for it too. Accepts NULL. */
    void (*close)(gpu_lane *self);

    /* Memory. */

    /* Running out of memory here does not harm the lane. */
    const char *(*allocate)(gpu_lane *self, gpu_memory_kind kind, size_t size, char **out);
    /* `device` is that of the lane that allocated it. No queued work may still use it. */
    void (*release)(int device, gpu_memory_kind kind, char *at);
    /* The bytes that the device has left. */
    const char *(*measure)(gpu_lane *self, size_t *free_bytes);
    /* Queues the writing of zeros. */
    void (*clear)(gpu_lane *self, void *device, size_t size);
    /* Queues a copy between memory of any kinds. */
    void (*copy)(gpu_lane *self, void *to, const void *from, size_t size);

    /* The order between lanes. */

    /* Remembers the end of the work so far, under a number below GPU_MARKS. */
    void (*mark)(gpu_lane *self, size_t number);
    /* Later work waits until another lane has reached its mark. It shares that lane's failure. */
    void (*follow)(gpu_lane *self, const gpu_lane *other, size_t number);
    /* Waits until the lane has reached a mark. */
    const char *(*wait_for_mark)(gpu_lane *self, size_t number);

    /* Graphs. */

    /* Makes a lane ready to record steps. With `is_bf16`, its products use the tensor cores.
     * It borrows `workspaces`, which are twice GPU_WORKSPACE_BYTES on the device. */
    const char *(*prepare_steps)(gpu_lane *self, bool is_bf16, char *workspaces);
    /* From here to `end_graph`, which the same thread must call, work is recorded and not queued.
     * That thread may call nothing else meanwhile, and any other's `close` waits. */
    void (*begin_graph)(gpu_lane *self);
    /* Sets *out to NULL if it fails. */
    const char *(*end_graph)(gpu_lane *self, gpu_graph **out);
    /* Queues a graph. */
    void (*run_graph)(gpu_lane *self, gpu_graph *recorded);
    /* It may not be queued. */
    void (*free_graph)(gpu_graph *recorded);

    /* A step is these three calls. The ops that are not fused run forwards after the first, and
     * backwards after the second. */

    /* Looks the rows up, and runs the fused nodes below the head. `ones` has as many as any tensor
     * has rows. */
    void (*step_forward)(gpu_lane *self, const gpu_step *step, float *ones);
    /* Makes the logits. To train, it also finds the loss, and goes back through the perceptron. */
    void (*step_head)(gpu_lane *self);
    /* Sums each key's gradients, steps both optimizers, and writes the result. Only to train. */
    void (*step_update)(gpu_lane *self);

    /* The table, between steps. */

    /* Enters the first `count` entries in an index that is all zeros. */
    void (*index_entries)(gpu_lane *self, const gpu_table *table, size_t count);
    /* Adds the number of changed entries among the first `count` to counters->collected. Those that
     * find a place below `room` are copied to `out`, and no longer count as changed. */
    void (*collect_changes)(gpu_lane *self, const gpu_table *table, size_t count, uint32_t *out,
                            size_t room);

    /* Searches. */

    /* Fills job->best. */
    void (*scan_top)(gpu_lane *self, const gpu_scan *job);
    /* Fills job->ranks. */
    void (*scan_ranks)(gpu_lane *self, const gpu_scan *job);
} gpu_module;

#endif
