/* The kernels of --precision bf16, for x86-64 with AVX-512 BF16. Only the matrix
 * product differs. */
#define KERNEL_PAIRS

#include "kernel/avx512.c" /* NOLINT(bugprone-suspicious-include): the same source is the point. */
