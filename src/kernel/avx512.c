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

#include "kernel/bf16_pairs.h"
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
