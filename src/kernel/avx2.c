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

static inline uint32_t lowest_bit(uint64_t bits)
{
    return (uint32_t)_tzcnt_u64(bits);
}

#include "kernel/loops.h"
