/* What libmuster-gpu.so offers: memory, copies, and the CUDA pair of each op. It is the only part
 * of Muster that needs CUDA, and is loaded at run time.
 *
 * A function that can fail gives NULL, or a constant text that says what went wrong. Work is queued
 * on the lane's stream, so the failure of a copy or an op shows at the next `wait`. */
#ifndef MUSTER_GPU_MODULE_H
#define MUSTER_GPU_MODULE_H

#include "graph/op_call.h"

#define GPU_MODULE_FILE "libmuster-gpu.so"
#define GPU_MODULE_SYMBOL "muster_gpu_module"
#define GPU_MODULE_VERSION 5 /* Of this file, graph/op_call.h and the numbers of the ops. */
#define GPU_NAME_SIZE 256

/* A frequent value is in every row, so its cells' gradients are first summed in runs this long. */
#define GPU_RUN_CELLS ((size_t)64)

/* A slice in the device's memory. On a GPU every cell is a feature of its own, so a per-feature
 * tensor is [rows * fields][width]. */
typedef struct {
    size_t fields;
    size_t dim;
    size_t value_count;
    float *values;          /* [value_count][1 + dim] */
    uint32_t *refs;         /* [rows][fields] each cell's value */
    uint32_t *cells;        /* [rows * fields] places in `refs`, by value and then by place */
    uint32_t *starts;       /* [value_count + 1] where each value's cells begin in `cells` */
    float *ones;            /* [rows] for summing rows with a matrix product */
    float *runs;            /* [rows * fields / GPU_RUN_CELLS][1 + dim] scratch */
    float *value_gradients; /* [value_count][1 + dim] */
} gpu_slice;

/* A stream on one device, with its memory. One thread at a time may use it. */
typedef struct gpu_lane gpu_lane;

typedef struct {
    int version;
    const char *(*count)(int *devices);
    const char *(*describe)(int device, char name[GPU_NAME_SIZE]);
    /* Close *out even after a failure. */
    const char *(*open)(int device, gpu_lane **out);
    /* Lends a block of pinned host memory and a block of the device's, until the next call. */
    const char *(*reserve)(gpu_lane *self, size_t pinned_size, size_t device_size, char **pinned,
                           char **device);
    /* Says which slice the ops that follow work on. */
    void (*set_slice)(gpu_lane *self, const gpu_slice *slice);
    void (*upload)(gpu_lane *self, void *device, const void *pinned, size_t size);
    void (*download)(gpu_lane *self, void *pinned, const void *device, size_t size);
    /* By op_kind. An op that has no CUDA pair has two NULLs. */
    const op_pair *ops;
    const char *(*wait)(gpu_lane *self);
    void (*close)(gpu_lane *self);
} gpu_module;

#endif
