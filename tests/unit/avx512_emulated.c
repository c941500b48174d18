/* Defines kernel_avx512_emulated, which runs wherever the AVX2 kernel does. */
#define SIMDE_ENABLE_NATIVE_ALIASES

#include "kernel/avx512.c" /* NOLINT(bugprone-suspicious-include): the same source is the point. */
