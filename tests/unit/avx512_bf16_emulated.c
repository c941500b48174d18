/* Defines kernel_avx512_bf16_emulated, which runs wherever the AVX2 kernel does. */
#include "bf16_emulation.h"

#include "kernel/avx512_bf16.c" /* NOLINT(bugprone-suspicious-include): as in avx512_emulated.c. */
