/* The kernels for any processor: no intrinsics, and no fused multiply-add. */
#include "base/bits.h"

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

/* One bit for each of 64 bytes from `low` to `high`. */
static inline uint64_t bytes_within(const char *text, signed char low, signed char high)
{
    uint64_t bits = 0;
    for (unsigned at = 0; at < 64; at += 16) {
        byte_vector bytes;
        memcpy(&bytes, text + at, sizeof bytes);
        const byte_vector hits = (bytes >= low) & (bytes <= high) & 1;
        uint64_t halves[2];
        memcpy(halves, &hits, sizeof halves);
        bits |= bits_of_bytes(halves[0]) << at;
        bits |= bits_of_bytes(halves[1]) << (at + 8);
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

#define OFFSETS_AT_ONCE 10

/* Writes several at a time, since a branch for each would be mispredicted in every block. */
static inline void write_offsets(uint32_t *out, uint32_t base, uint64_t bits)
{
    do {
        for (int i = 0; i < OFFSETS_AT_ONCE; i++) {
            out[i] = base + (uint32_t)bits_lowest(bits | UINT64_C(1) << 63);
            bits &= bits - 1;
        }
        out += OFFSETS_AT_ONCE;
    } while (bits != 0);
}

#include "kernel/loops.h"
