/* The executor of --gpu-table device. One GPU holds the parameters and takes whole steps, so that
 * rows go up and a loss comes down. It does not divide a batch into slices.
 *
 * It is a few steps behind its caller: `apply` reports the steps that have ended, and `drain` the
 * rest. The host keeps a store too, which is brought up to date only for a checkpoint. */
#ifndef MUSTER_EXECUTOR_GPU_EXECUTOR_H
#define MUSTER_EXECUTOR_GPU_EXECUTOR_H

#include "dataset/dataset.h"
#include "executor/executor.h"

/* Everything is borrowed. */
typedef struct {
    const plan *steps;          /* What is trained. */
    const dataset *rows;        /* The training rows, which it keeps on the device if they fit. */
    const feature_store *store; /* Theirs. It has the events of two towers. */
    bool is_followed; /* The rows are one file's, and each is used once, so it keeps none. */
    bool is_trial;    /* Divergence shows in the reports' loss, and is no error. */
    const cpu_kernel *kernel; /* Its name says whether products are in bf16 (gpu/gpu.h). */
    pool *threads;            /* They load and write checkpoints. */
    job_events *events;       /* Is told where the rows and the table are. */
} executor_settings;

/* `device` is the GPU's number. If *out is set, free it even after a failure. */
MUST_USE muster_status gpu_executor_create(const executor_settings *settings, size_t device,
                                           executor **out, muster_error *error);

#endif
