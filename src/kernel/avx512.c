/* The kernels for x86-64 with AVX-512 F, BW and DQ. The tests also build this file over SIMDe's
 * emulation of the intrinsics, so that processors without them check it too. */
#ifdef SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#define SYMBOL(name) name##_emulated
#else
#include <immintrin.h>
#define SYMBOL(name) name
#endif
#include <stdint.h>

#define LANES 16
#define TILE_ROWS 6
#define TILE_VECTORS 4

typedef __m512 vector;

#ifdef KERNEL_PAIRS
#define KERNEL SYMBOL(kernel_avx512_bf16)
#define KERNEL_NAME KERNEL_BF16

static inline vector multiply_add(float a, vector b, vector c)
{
    return _mm512_dpbf16_ps(c, (__m512bh)_mm512_set1_ps(a), (__m512bh)b);
}

/* The first `count` floats, and zeros after them. */
static inline vector load_some(const float *from, size_t count)
{
    return _mm512_maskz_loadu_ps((__mmask16)(count < LANES ? (1u << count) - 1 : UINT16_MAX), from);
}

/* Rounds to the nearest, and to even from halfway. A NaN stays one, so divergence is noticed. */
static inline vector pair_along(vector first, vector next)
{
    return (vector)_mm512_cvtne2ps_pbh(next, first);
}

/* Each float of `first` with the one beside it in `next`. */
static inline vector pair_across(vector first, vector next)
{
    static const uint16_t order[2 * LANES] = {0,  16, 1,  17, 2,  18, 3,  19, 4,  20, 5,
                                              21, 6,  22, 7,  23, 8,  24, 9,  25, 10, 26,
                                              11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    return (vector)_mm512_permutexvar_epi16(_mm512_loadu_si512(order),
                                            (__m512i)pair_along(first, next));
}
#else
#define KERNEL SYMBOL(kernel_avx512)
#define KERNEL_NAME "avx512"

static inline vector multiply_add(float a, vector b, vector c)
{
    return _mm512_fmadd_ps(_mm512_set1_ps(a), b, c);
}
#endif

static inline uint64_t nonzero_bits(vector floats)
{
    return _mm512_test_epi32_mask((__m512i)floats, (__m512i)floats);
}

static inline uint64_t bytes_equal(const char *text, char byte)
{
    return _mm512_cmpeq_epi8_mask(_mm512_loadu_si512(text), _mm512_set1_epi8(byte));
}

static inline uint64_t bytes_unusual(const char *text)
{
    return _mm512_cmpgt_epi8_mask(_mm512_set1_epi8(1), _mm512_loadu_si512(text));
}

#define KERNEL_COMPRESSES

static inline void write_offsets(uint32_t *out, uint32_t base, uint64_t bits)
{
    __m512i offsets =
        _mm512_add_epi32(_mm512_set1_epi32((int)base),
                         _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0));
    for (int i = 0; i < 4; i++, bits >>= 16) {
        _mm512_storeu_si512(out, _mm512_maskz_compress_epi32((uint16_t)bits, offsets));
        out += __builtin_popcount((uint16_t)bits);
        offsets = _mm512_add_epi32(offsets, _mm512_set1_epi32(16));
    }
}

#include "kernel/loops.h"
