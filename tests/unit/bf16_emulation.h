/* The AVX-512 intrinsics of the bf16 kernels, for processors that have only AVX2. */
#ifndef MUSTER_TESTS_BF16_EMULATION_H
#define MUSTER_TESTS_BF16_EMULATION_H

#define SIMDE_ENABLE_NATIVE_ALIASES

#include <simde/x86/avx512.h>
#include <string.h>

/* SIMDe 0.7 lacks these two. */
static __m512 load_masked(uint16_t mask, const float *from)
{
    float floats[16];
    for (int i = 0; i < 16; i++) {
        floats[i] = (mask >> i & 1) != 0 ? from[i] : 0;
    }
    return _mm512_loadu_ps(floats);
}

static __m512 round_both(__m512 high, __m512 low)
{
    uint32_t bits[32];
    uint16_t halves[32];
    memcpy(bits, &low, sizeof low);
    memcpy(bits + 16, &high, sizeof high);
    for (int i = 0; i < 32; i++) {
        const int is_nan = (bits[i] & 0x7fffffff) > 0x7f800000;
        const uint32_t rounded = bits[i] + 0x7fff + (bits[i] >> 16 & 1);
        halves[i] = (uint16_t)((is_nan ? bits[i] | 0x400000 : rounded) >> 16);
    }
    memcpy(&low, halves, sizeof low);
    return low;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): they stand in for the compiler's own. */
#undef _mm512_maskz_loadu_ps
#undef _mm512_cvtne2ps_pbh
#define _mm512_maskz_loadu_ps load_masked
#define _mm512_cvtne2ps_pbh round_both
/* NOLINTEND(bugprone-reserved-identifier) */

#endif
