/* The matrix product of --precision bf16 on processors with AMX, which multiplies tiles of 16 rows
 * of 64 bytes. The tests also build this file over an emulation of the tiles.
 *
 * Both factors are rounded and copied into tiles, with zeros beyond their edges. An element of c
 * grows by 32 products at a time, in order of k. So it does not depend on the rows or columns
 * around it, or on the sizes of the blocks below, and a team may divide a product in any way. */
#ifdef SIMDE_ENABLE_NATIVE_ALIASES
#define SYMBOL(name) name##_emulated
#else
#include <immintrin.h>
#define SYMBOL(name) name
#endif

#include "base/array.h"
#include "kernel/bf16_pairs.h"
#include "kernel/kernel.h"

#include <string.h>

#define SIDE ((size_t)16)         /* The rows of a tile, and the floats or pairs in each. */
#define DEPTH (2 * SIDE)          /* The factors of each sum that a tile holds. */
#define DEPTH_TILES ((size_t)16)  /* So deep, two rows of a's tiles fit the first-level cache. */
#define BLOCK_TILES ((size_t)384) /* Of b, which stay in the second-level cache. */

typedef struct {
    __m512 rows[SIDE];
} tile;

/* The processor's description of its eight tile registers. */
static const _Alignas(64) struct {
    uint8_t palette;
    uint8_t reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} REGISTERS = {.palette = 1,
               .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
               .rows = {16, 16, 16, 16, 16, 16, 16, 16}};

/* Interleaving the two halves of the rows rotates the 8 bits of an element's place by one. */
static void transpose(tile *self)
{
    const __m512i low = _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    for (size_t round = 0; round < 4; round++) {
        const tile from = *self;
        for (size_t i = 0; i < SIDE / 2; i++) {
            self->rows[2 * i] = _mm512_permutex2var_ps(from.rows[i], low, from.rows[i + SIDE / 2]);
            self->rows[2 * i + 1] =
                _mm512_permutex2var_ps(from.rows[i], high, from.rows[i + SIDE / 2]);
        }
    }
}

/* A factor as lines that each feed some sums: the rows of a, or the columns of b. */
typedef struct {
    kernel_matrix lines; /* [count][depth] */
    size_t count;
    size_t depth;
    bool is_right; /* The tiles of b have a row for each pair, and those of a one for each line. */
} factor;

/* Fills a tile from line number `line` and element number `first` on. */
static void pack_tile(tile *to, const factor *from, size_t line, size_t first)
{
    const size_t count = MIN(SIDE, from->count - line);
    const size_t depth = MIN(DEPTH, from->depth - first);
    const kernel_matrix in = from->lines;
    const float *at = in.at + line * in.row_step + first * in.column_step;
    const __m512 zeros = _mm512_setzero_ps();
    const bool has_row_for_line = in.column_step == 1;
    assert(has_row_for_line || in.row_step == 1);
    for (size_t i = 0; has_row_for_line && i < SIDE; i++) {
        const float *row = at + MIN(i, count - 1) * in.row_step;
        const __m512 next = depth > SIDE ? load_some(row + SIDE, depth - SIDE) : zeros;
        to->rows[i] = i < count ? pair_along(load_some(row, depth), next) : zeros;
    }
    for (size_t p = 0; !has_row_for_line && p < DEPTH; p += 2) {
        to->rows[p / 2] =
            pair_across(p < depth ? load_some(at + p * in.column_step, count) : zeros,
                        p + 1 < depth ? load_some(at + (p + 1) * in.column_step, count) : zeros);
    }
    if (has_row_for_line == from->is_right) {
        transpose(to);
    }
}

/* Fills to[lines / SIDE][tiles], from line number `line` and element number `first` on. */
static void pack(tile *to, const factor *from, size_t line, size_t lines, size_t first,
                 size_t tiles)
{
    for (size_t i = line; i < line + lines; i += SIDE) {
        for (size_t p = 0; p < tiles; p++) {
            pack_tile(to++, from, i, first + p * DEPTH);
        }
    }
    __asm__ volatile("" ::: "memory"); /* GCC does not know that loading a tile reads memory. */
}

/* Up to two by two tiles of c, and the factors that make them. */
typedef struct {
    const tile *left;  /* [rows / SIDE][tiles] */
    const tile *right; /* [columns / SIDE][tiles] */
    size_t tiles;      /* Along the depth. */
    size_t rows;
    size_t columns;
    bool adds; /* The sums go on from what c holds. */
} square;

/* An instruction names its registers by constants, so these two are macros. */
#define START_SUMS(sums, at)                                                                       \
    if (in->adds) {                                                                                \
        _tile_loadd(sums, at, step * sizeof *c);                                                   \
    } else {                                                                                       \
        _tile_zero(sums);                                                                          \
    }

#define EACH_SUMS(body)                                                                            \
    body(0, c);                                                                                    \
    if (is_wide) {                                                                                 \
        body(1, c + SIDE);                                                                         \
    }                                                                                              \
    if (is_tall) {                                                                                 \
        body(2, c + SIDE * step);                                                                  \
    }                                                                                              \
    if (is_wide && is_tall) {                                                                      \
        body(3, c + SIDE * step + SIDE);                                                           \
    }

/* Registers 0 to 3 hold the sums, 4 and 5 the left factor, and 6 and 7 the right one. This reads
 * and writes whole tiles of c. */
static void multiply_square(const square *in, float *c, size_t step)
{
    const bool is_tall = in->rows > SIDE;
    const bool is_wide = in->columns > SIDE;
    __asm__ volatile("" ::: "memory");
    EACH_SUMS(START_SUMS)
    for (size_t p = 0; p < in->tiles; p++) {
        _tile_loadd(4, in->left + p, sizeof(__m512));
        _tile_loadd(6, in->right + p, sizeof(__m512));
        _tile_dpbf16ps(0, 4, 6);
        if (is_wide) {
            _tile_loadd(7, in->right + in->tiles + p, sizeof(__m512));
            _tile_dpbf16ps(1, 4, 7);
        }
        if (is_tall) {
            _tile_loadd(5, in->left + in->tiles + p, sizeof(__m512));
            _tile_dpbf16ps(2, 5, 6);
        }
        if (is_wide && is_tall) {
            _tile_dpbf16ps(3, 5, 7);
        }
    }
#define STORE_SUMS(sums, at) _tile_stored(sums, at, step * sizeof *c)
    EACH_SUMS(STORE_SUMS)
}

/* For a square that ends inside a tile. It goes through whole ones. */
static void multiply_edge(const square *in, float *c, size_t step)
{
    _Alignas(64) float whole[2 * SIDE * 2 * SIDE];
    if (in->adds) {
        memset(whole, 0, sizeof whole);
        for (size_t i = 0; i < in->rows; i++) {
            memcpy(whole + i * 2 * SIDE, c + i * step, in->columns * sizeof *c);
        }
    }
    multiply_square(in, whole, 2 * SIDE);
    for (size_t i = 0; i < in->rows; i++) {
        memcpy(c + i * step, whole + i * 2 * SIDE, in->columns * sizeof *c);
    }
}

/* Computes a strip's rows in `columns` columns of c, square by square. */
static void multiply_strip(square next, float *c, size_t step, size_t columns)
{
    for (size_t j = 0; j < columns; j += 2 * SIDE) {
        square here = next;
        here.right += j / SIDE * here.tiles;
        here.columns = MIN(2 * SIDE, columns - j);
        const bool is_whole = here.rows % SIDE == 0 && here.columns % SIDE == 0;
        (is_whole ? multiply_square : multiply_edge)(&here, c + j, step);
    }
}

static void multiply_any(kernel_matrix a, kernel_matrix b, float *c, size_t step, size_t m,
                         size_t k, size_t n, bool adds)
{
    tile left[2 * DEPTH_TILES];
    tile right[BLOCK_TILES];
    const factor rows = {.lines = a, .count = m, .depth = k};
    const factor columns = {
        .lines = {.at = b.at, .row_step = b.column_step, .column_step = b.row_step},
        .count = n,
        .depth = k,
        .is_right = true};
    if (k == 0) {
        memset(c, 0, adds ? 0 : m * n * sizeof *c);
        return;
    }
    _tile_loadconfig(&REGISTERS); /* Another library in this thread may have changed them. */
    for (size_t p = 0; p < k; p += DEPTH_TILES * DEPTH) {
        const size_t tiles = MIN(DEPTH_TILES, divide_up(k - p, DEPTH));
        const size_t width = BLOCK_TILES / tiles / 2 * 2 * SIDE;
        for (size_t j = 0; j < n; j += width) {
            pack(right, &columns, j, MIN(width, n - j), p, tiles);
            for (size_t i = 0; i < m; i += 2 * SIDE) {
                const square strip = {.left = left,
                                      .right = right,
                                      .tiles = tiles,
                                      .rows = MIN(2 * SIDE, m - i),
                                      .adds = adds || p > 0};
                pack(left, &rows, i, strip.rows, p, tiles);
                multiply_strip(strip, c + i * step + j, step, MIN(width, n - j));
            }
        }
    }
    _tile_release();
}

#include "kernel/loops_products.h"

void SYMBOL(kernel_take_amx_products)(cpu_kernel *self);

void SYMBOL(kernel_take_amx_products)(cpu_kernel *self)
{
    self->name = KERNEL_AMX;
    self->multiply = multiply;
    self->multiply_onto = multiply_onto;
    self->multiply_part = multiply_part;
    self->multiply_part_onto = multiply_part_onto;
    self->multiply_sparse = multiply; /* A tile takes as long with zeros as without. */
}
