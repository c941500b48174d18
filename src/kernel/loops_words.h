/* Loops over cells of at most 8 bytes, each in a word, a vector of words at a time. Part of
 * loops.h. A comparison of vectors gives all ones in each element where it holds. */

#define WORD_LANES (LANES / 2)
#define COLUMN_VECTORS (KERNEL_COLUMN_ROWS / WORD_LANES)
#define EACH_VECTOR(i)                                                                             \
    UNROLL(1)                                                                                      \
    for (size_t i = 0; (i) < COLUMN_VECTORS; (i)++)
#define EVERY_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

/* One vector, seen as elements of several sizes. */
typedef uint64_t word_vector __attribute__((vector_size(sizeof(vector))));
typedef int64_t i64_vector __attribute__((vector_size(sizeof(vector))));
typedef uint32_t u32_vector __attribute__((vector_size(sizeof(vector))));
typedef uint16_t u16_vector __attribute__((vector_size(sizeof(vector))));
typedef int16_t i16_vector __attribute__((vector_size(sizeof(vector))));
typedef int8_t i8_vector __attribute__((vector_size(sizeof(vector))));

/* The cells of WORD_LANES rows. */
typedef struct {
    word_vector starts; /* The 8 bytes that each begins with, and whatever follows a shorter one. */
    word_vector sizes;  /* Each whole cell's length in bytes. */
} cell_words;

INLINE word_vector every_word(uint64_t word)
{
    return (word_vector){0} + word;
}

INLINE cell_words load_cells(kernel_column in, size_t first)
{
    word_vector starts = {0};
    word_vector bounds = {0};
    UNROLLED (i, WORD_LANES) {
        const uint32_t *bound = in.bounds + in.firsts[first + i];
        uint64_t both;
        uint64_t start;
        memcpy(&both, bound, sizeof both);
        memcpy(&start, in.text + (uint32_t)(*bound + 1), sizeof start);
        bounds[i] = both;
        starts[i] = start;
    }
    return (cell_words){.starts = starts, .sizes = (bounds + (~bounds << 32)) >> 32};
}

/* Moves the last byte of each cell of 1 to 8 bytes to the top, with zeros before its first. */
INLINE word_vector to_top(word_vector starts, word_vector sizes)
{
    return starts << (-(sizes << 3) & 63);
}

INLINE word_vector rotate_left(word_vector bits, unsigned count)
{
    return bits << count | bits >> (64 - count);
}

/* Which cells are short names, as kernel.h defines them. `ends` has a cell's last four bytes, and
 * above them its first four. */
INLINE i64_vector are_names(word_vector ends, word_vector sizes)
{
    /* Bytes outside ASCII are negative here. */
    const i8_vector least = (i8_vector)every_word((uint64_t)('#' << 8 | '#') << 24);
    /* Adding to the last two bytes makes the endings ",0" to "00" the five lowest numbers. */
    const i16_vector ending = (i16_vector)((u16_vector)ends + (0x8000 - ('0' << 8 | ',')));
    const i16_vector least_ending = (i16_vector)every_word(UINT64_C(0x8000800080058000));
    const i64_vector is_low = (i64_vector)(ends & UINT64_C(0xff) << 32) < (int64_t)':' << 32;
    /* Of the characters after the quote, the marks up to / lack both of the bits 0x50. */
    const i8_vector is_mark = (i8_vector)(~ends & EVERY_BYTE(0x50)) == 0x50;
    const i64_vector length = (i64_vector)sizes;
    const i64_vector faults = (i64_vector)((i8_vector)ends < least) |
                              (i64_vector)(ending < least_ending) |
                              ((i64_vector)is_mark & is_low & INT64_C(0xffffff) << 32) |
                              (length - is_low - is_low < 6) | (length > 8);
    return faults == 0;
}

/* The hash is XXH3-64 of 4 to 8 bytes, by its specification, since the library does one text at a
 * time. Each stage has a loop of its own: in one loop, a vector's long chain of steps would fill
 * the processor's queue before the next vector's could begin. */
static void hash_names(kernel_column in, uint64_t seed, uint64_t empty, uint64_t *keys)
{
    const uint64_t salt = seed ^ (uint64_t)__builtin_bswap32((uint32_t)seed) << 32;
    const uint64_t factor = UINT64_C(0x9fb21c651e98df25);
    word_vector ends[COLUMN_VECTORS];
    word_vector sizes[COLUMN_VECTORS];
    word_vector mixed[COLUMN_VECTORS];
    EACH_VECTOR (i) {
        const cell_words cells = load_cells(in, i * WORD_LANES);
        ends[i] = cells.starts << 32 | to_top(cells.starts, cells.sizes) >> 32;
        sizes[i] = cells.sizes;
    }
    EACH_VECTOR (i) {
        const word_vector salted = ends[i] ^ (UINT64_C(0xc73ab174c5ecd5a2) - salt);
        mixed[i] = (salted ^ rotate_left(salted, 49) ^ rotate_left(salted, 24)) * factor;
    }
    EACH_VECTOR (i) {
        mixed[i] = (mixed[i] ^ ((mixed[i] >> 35) + sizes[i])) * factor;
    }
    EACH_VECTOR (i) {
        const word_vector found =
            ((mixed[i] ^ mixed[i] >> 28) & (word_vector)are_names(ends[i], sizes[i])) |
            ((word_vector)(sizes[i] == 0) & empty);
        memcpy(keys + i * WORD_LANES, &found, sizeof found);
    }
}

static void read_counts(kernel_column in, uint64_t *counts)
{
    word_vector values[COLUMN_VECTORS];
    word_vector sizes[COLUMN_VECTORS];
    EACH_VECTOR (i) {
        const cell_words cells = load_cells(in, i * WORD_LANES);
        values[i] = to_top(cells.starts ^ EVERY_BYTE('0'), cells.sizes);
        sizes[i] = cells.sizes;
    }
    EACH_VECTOR (i) {
        const word_vector digits = values[i];
        const word_vector over_nine = ((digits + EVERY_BYTE(0x76)) | digits) & EVERY_BYTE(0x80);
        const u16_vector twos = (u16_vector)digits * (10 << 8 | 1) >> 8;
        const word_vector fours = (word_vector)((u32_vector)twos * (100 << 16 | 1) >> 16);
        const word_vector number = (word_vector)((u32_vector)fours * 10000) << 32 >> 32;
        const word_vector is_other = (word_vector)((over_nine != 0) | ((i64_vector)sizes[i] > 8));
        const word_vector found =
            ((number + (fours >> 32) + 1) | is_other) & (word_vector)(sizes[i] != 0);
        memcpy(counts + i * WORD_LANES, &found, sizeof found);
    }
}
