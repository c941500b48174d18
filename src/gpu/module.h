/* What libmuster-gpu.so offers. It is the only part that needs CUDA, and is loaded at run time.
 *
 * Each function gives NULL, or a constant text that says what went wrong. */
#ifndef MUSTER_GPU_MODULE_H
#define MUSTER_GPU_MODULE_H

#include <stddef.h>
#include <stdint.h>

#define GPU_MODULE_FILE "libmuster-gpu.so"
#define GPU_MODULE_SYMBOL "muster_gpu_module"
#define GPU_MODULE_VERSION 1 /* Of everything in this file. */
#define GPU_MAX_LAYERS 9
#define GPU_NAME_SIZE 256

/* As in model/shape.h. */
typedef struct {
    size_t inputs;
    size_t outputs;
    size_t weights;
    size_t biases;
} gpu_layer;

typedef struct {
    size_t rows;
    size_t fields;
    size_t dim;
    size_t value_count;
    size_t dense_count;
    size_t layer_count; /* Hidden layers. The output layer comes after them. */
    gpu_layer layers[GPU_MAX_LAYERS];
} gpu_sizes;

/* As in model/network.h. A rate of 0 is none. */
typedef struct {
    float rate;
    uint64_t stream;
    size_t first_row;
} gpu_dropout;

/* What crosses the bus, in the order in which it does. */
typedef struct {
    float *values;  /* [value_count][1 + dim] */
    float *dense;   /* [dense_count] */
    uint32_t *refs; /* [rows][fields] */

    float *logits; /* [rows] */

    float *slopes;    /* [rows] of the loss, by the logit */
    uint32_t *cells;  /* [rows * fields] places in `refs`, ordered by value and then by place */
    uint32_t *starts; /* [value_count + 1] where each value's are */

    float *value_gradients;
    float *dense_gradients;
} gpu_buffers;

/* A stream on one device, with its memory. One thread at a time. */
typedef struct gpu_lane gpu_lane;

typedef struct {
    int version;
    const char *(*count)(int *devices);
    const char *(*describe)(int device, char name[GPU_NAME_SIZE]);
    /* Close *out even after a failure. */
    const char *(*open)(int device, gpu_lane **out);
    /* Lends pinned memory for a slice, until the next call. */
    const char *(*begin)(gpu_lane *self, const gpu_sizes *sizes, gpu_buffers *out);
    /* These two queue the copies and the work, and return. The first makes the logits, and the
     * second the gradients. */
    const char *(*forward)(gpu_lane *self, gpu_dropout dropout);
    const char *(*backward)(gpu_lane *self);
    const char *(*wait)(gpu_lane *self);
    void (*close)(gpu_lane *self);
} gpu_module;

#endif
