/* Defines kernel_take_amx_products_emulated(), whose products run wherever the AVX2 kernel does.
 * The tiles follow Intel's manual. Where a processor would fault, an assertion fails. */
#include "bf16_emulation.h"

#include <assert.h>
#include <math.h>
#include <stdbool.h>

static uint32_t registers[8][16][16];
static bool is_configured;

/* Takes only palette 1, with eight registers of the full size. */
static void configure(const void *description)
{
    uint8_t wanted[64] = {1};
    for (int i = 0; i < 8; i++) {
        wanted[16 + 2 * i] = 64;
        wanted[48 + i] = 16;
    }
    assert(memcmp(description, wanted, sizeof wanted) == 0);
    memset(registers, 0, sizeof registers);
    is_configured = true;
}

static void load_tile(int number, const void *from, size_t stride)
{
    assert(is_configured);
    for (size_t row = 0; row < 16; row++) {
        memcpy(registers[number][row], (const char *)from + row * stride, 64);
    }
}

static void store_tile(int number, void *to, size_t stride)
{
    assert(is_configured);
    for (size_t row = 0; row < 16; row++) {
        memcpy((char *)to + row * stride, registers[number][row], 64);
    }
}

static float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The first and the second halves of the pairs have a sum each. */
static void multiply_tiles(int sums, int left, int right)
{
    assert(is_configured && sums != left && sums != right && left != right);
    for (size_t at = 0; at < 256; at++) {
        float even = 0;
        float odd = 0;
        for (size_t pair = 0; pair < 16; pair++) {
            const uint32_t a = registers[left][at / 16][pair];
            const uint32_t b = registers[right][pair][at % 16];
            even = fmaf(float_of(a << 16), float_of(b << 16), even);
            odd = fmaf(float_of(a & 0xffff0000), float_of(b & 0xffff0000), odd);
        }
        const float sum = float_of(registers[sums][at / 16][at % 16]) + (even + odd);
        memcpy(&registers[sums][at / 16][at % 16], &sum, sizeof sum);
    }
}

/* NOLINTBEGIN(bugprone-reserved-identifier): they stand in for the compiler's own. */
#undef _tile_loadd
#undef _tile_stored
#undef _tile_zero
#undef _tile_dpbf16ps
#define _tile_loadconfig configure
#define _tile_release() (is_configured = false)
#define _tile_loadd load_tile
#define _tile_stored store_tile
#define _tile_zero(number) load_tile(number, (const char[64]){0}, 0)
#define _tile_dpbf16ps multiply_tiles
/* NOLINTEND(bugprone-reserved-identifier) */

#include "kernel/avx512_amx.c" /* NOLINT(bugprone-suspicious-include): as in avx512_emulated.c. */
