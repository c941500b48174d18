/* Formulas that the CPU and the GPU share are written once, in headers that are valid C and C++. */
#ifndef MUSTER_BASE_ANYWHERE_H
#define MUSTER_BASE_ANYWHERE_H

/* Before a function in such a header: GPU kernels may call it too. */
#ifdef __CUDACC__
#define ANYWHERE __host__ __device__
#else
#define ANYWHERE
#endif

#endif
