/* Rounds floats to bfloat16, two to the place of one float, with AVX-512 BF16. The file that
 * includes this has declared the intrinsics, or an emulation of them. */
#ifndef MUSTER_KERNEL_BF16_PAIRS_H
#define MUSTER_KERNEL_BF16_PAIRS_H

#include <stddef.h>
#include <stdint.h>

/* The first `count` floats, and zeros after them. */
static inline __m512 load_some(const float *from, size_t count)
{
    return _mm512_maskz_loadu_ps((__mmask16)(count < 16 ? (1u << count) - 1 : UINT16_MAX), from);
}

/* Rounds to the nearest, and to even from halfway. A NaN stays one, so divergence is noticed. */
static inline __m512 pair_along(__m512 first, __m512 next)
{
    return (__m512)_mm512_cvtne2ps_pbh(next, first);
}

/* Each float of `first` with the one beside it in `next`. */
static inline __m512 pair_across(__m512 first, __m512 next)
{
    static const uint16_t order[32] = {0,  16, 1,  17, 2,  18, 3,  19, 4,  20, 5,
                                       21, 6,  22, 7,  23, 8,  24, 9,  25, 10, 26,
                                       11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    return (__m512)_mm512_permutexvar_epi16(_mm512_loadu_si512(order),
                                            (__m512i)pair_along(first, next));
}

#endif
