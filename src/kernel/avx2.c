/* The kernels for x86-64 with AVX2 and FMA. */
#include <immintrin.h>
#include <stdint.h>

#define KERNEL kernel_avx2
#define KERNEL_NAME "avx2"
#define LANES 8
#define TILE_ROWS 6
#define TILE_VECTORS 2

typedef __m256 vector;

static inline vector multiply_add(float a, vector b, vector c)
{
    return _mm256_fmadd_ps(_mm256_set1_ps(a), b, c);
}

static inline uint64_t nonzero_bits(vector floats)
{
    return (uint32_t)_mm256_movemask_ps(_mm256_cmp_ps(floats, _mm256_setzero_ps(), _CMP_NEQ_UQ));
}

static inline uint64_t bits_of(__m256i low, __m256i high)
{
    return (uint32_t)_mm256_movemask_epi8(low) | (uint64_t)_mm256_movemask_epi8(high) << 32;
}

static inline __m256i load_half(const char *text)
{
    return _mm256_loadu_si256((const __m256i *)text);
}

static inline uint64_t bytes_equal(const char *text, char byte)
{
    const __m256i wanted = _mm256_set1_epi8(byte);
    return bits_of(_mm256_cmpeq_epi8(load_half(text), wanted),
                   _mm256_cmpeq_epi8(load_half(text + 32), wanted));
}

static inline uint64_t bytes_unusual(const char *text)
{
    const __m256i one = _mm256_set1_epi8(1);
    return bits_of(_mm256_cmpgt_epi8(one, load_half(text)),
                   _mm256_cmpgt_epi8(one, load_half(text + 32)));
}

/* PLACES[byte] lists the places of a byte's set bits, one in each byte of the word from its low
 * end. Bit `i` comes after as many as are set below it. */
#define PLACE(byte, i)                                                                             \
    ((uint64_t)((byte) >> (i)&1) * (i) << 8 * __builtin_popcount((byte) & ((1 << (i)) - 1)))
#define PLACES_1(byte)                                                                             \
    (PLACE(byte, 1) | PLACE(byte, 2) | PLACE(byte, 3) | PLACE(byte, 4) | PLACE(byte, 5) |          \
     PLACE(byte, 6) | PLACE(byte, 7))
#define PLACES_4(at) PLACES_1(at), PLACES_1((at) + 1), PLACES_1((at) + 2), PLACES_1((at) + 3)
#define PLACES_16(at) PLACES_4(at), PLACES_4((at) + 4), PLACES_4((at) + 8), PLACES_4((at) + 12)
#define PLACES_64(at)                                                                              \
    PLACES_16(at), PLACES_16((at) + 16), PLACES_16((at) + 32), PLACES_16((at) + 48)
static const uint64_t PLACES[256] = {PLACES_64(0), PLACES_64(64), PLACES_64(128), PLACES_64(192)};

/* A loop over the set bits would be mispredicted in every block. */
static inline void write_offsets(uint32_t *out, uint32_t base, uint64_t bits)
{
    __m256i first = _mm256_set1_epi32((int)base);
#pragma GCC unroll 8
    for (unsigned at = 0; at < 64; at += 8, bits >>= 8) {
        const __m256i places =
            _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)&PLACES[bits & 0xff]));
        _mm256_storeu_si256((__m256i *)out, _mm256_add_epi32(first, places));
        out += __builtin_popcountll(bits & 0xff);
        first = _mm256_add_epi32(first, _mm256_set1_epi32(8));
    }
}

#include "kernel/loops.h"
