/* The kernels for any processor: no intrinsics, and no fused multiply-add. */
#include <stdint.h>
#include <string.h>

#define KERNEL kernel_portable
#define KERNEL_NAME "portable"
#define LANES 4
#define TILE_ROWS 4
#define TILE_VECTORS 2

typedef float vector __attribute__((vector_size(16)));
typedef signed char byte_vector __attribute__((vector_size(16)));

static inline vector multiply_add(float a, vector b, vector c)
{
    return a * b + c;
}

static inline uint64_t nonzero_bits(vector floats)
{
    uint64_t bits = 0;
    for (int i = 0; i < LANES; i++) {
        bits |= (uint64_t)(floats[i] != 0) << i;
    }
    return bits;
}

/* One bit for each of 64 bytes from `low` to `high`. The product moves eight bytes' low bits into
 * its top byte. */
static inline uint64_t bytes_within(const char *text, signed char low, signed char high)
{
    uint64_t bits = 0;
    for (unsigned at = 0; at < 64; at += 16) {
        byte_vector bytes;
        memcpy(&bytes, text + at, sizeof bytes);
        const byte_vector hits = (bytes >= low) & (bytes <= high) & 1;
        uint64_t halves[2];
        memcpy(halves, &hits, sizeof halves);
        bits |= (halves[0] * UINT64_C(0x0102040810204080) >> 56) << at;
        bits |= (halves[1] * UINT64_C(0x0102040810204080) >> 56) << (at + 8);
    }
    return bits;
}

static inline uint64_t bytes_equal(const char *text, char byte)
{
    return bytes_within(text, (signed char)byte, (signed char)byte);
}

static inline uint64_t bytes_unusual(const char *text)
{
    return bytes_within(text, INT8_MIN, 0);
}

static inline uint32_t lowest_bit(uint64_t bits)
{
    return (uint32_t)__builtin_ctzll(bits | UINT64_C(1) << 63);
}

#include "kernel/loops.h"
