/* Which NVIDIA GPUs there are, and the arithmetic that a run does on them. They are
 * numbered as CUDA_VISIBLE_DEVICES leaves them. */
#ifndef MUSTER_GPU_GPU_H
#define MUSTER_GPU_GPU_H

#include "graph/compute.h"

/* The kinds of arithmetic, where a kernel's name would stand. Each has bytes of its own, and a
 * checkpoint records which it was made with. */
#define GPU_KERNEL "cuda"                         /* The host or the servers hold the table. */
#define GPU_DEVICE_KERNEL "cuda-device"           /* With --gpu-table device. */
#define GPU_DEVICE_BF16_KERNEL "cuda-device-bf16" /* With that and --precision bf16. */

/* Whether a run with this kernel multiplies in bf16 on its GPU. */
static inline bool gpu_kernel_is_bf16(const cpu_kernel *of)
{
    return strcmp(of->name, GPU_DEVICE_BF16_KERNEL) == 0;
}

/* Whether a run with this kernel has --gpu-table device. */
static inline bool gpu_kernel_holds_table(const cpu_kernel *of)
{
    return strcmp(of->name, GPU_DEVICE_KERNEL) == 0 || gpu_kernel_is_bf16(of);
}

/* Fails, and says why, unless at least `wanted` can be used. Gives how many can. */
MUST_USE muster_status gpu_count(size_t wanted, size_t *count, muster_error *error);

/* Fails unless the first `count` are of one model, and so give the same bits. */
MUST_USE muster_status gpu_check_alike(size_t count, muster_error *error);

/* Fails unless the first has tensor cores that multiply in bf16. */
MUST_USE muster_status gpu_check_bf16(muster_error *error);

/* From now on `user` computes on that device, in a stream of its own (gpu/accelerator.c). */
MUST_USE muster_status gpu_attach(slice_workspace *user, size_t device, muster_error *error);

#endif
