/* Defines kernel_avx512_bf16_emulated, which runs wherever the AVX2 kernel does. */
#define SIMDE_ENABLE_NATIVE_ALIASES

#include "kernel/avx512_bf16.c" /* NOLINT(bugprone-suspicious-include): as in avx512_emulated.c. */
