/* A piece is the unit in which rows are stored, read and checked: some consecutive rows, packed.
 *
 *   header     16 bytes, as below
 *   literals   8 bytes each
 *   codes      2 bytes for each word of the rows, and zeros up to a multiple of 8 bytes
 */
#ifndef MUSTER_DATASET_PIECE_H
#define MUSTER_DATASET_PIECE_H

#include "base/text.h"
#include "dataset/packing.h"

#define PIECE_MAX_ROWS 128
#define PIECE_MAX_WORDS ((size_t)1 << 28) /* So that its size fits in 32 bits. */

typedef struct {
    uint64_t checksum; /* Of the bytes after it, or 0 in a piece that no other process reads. */
    uint32_t words;    /* Of the rows, once they are unpacked. */
    uint32_t literals; /* How many of those words the dictionary lacked. */
} piece_header;

/* Packed rows. It borrows its arrays. */
typedef struct {
    size_t words;
    size_t literal_count;
    const uint64_t *literals;
    const uint16_t *codes;
} packed_rows;

/* Where a row begins among packed rows. */
typedef struct {
    size_t word;
    size_t literal;
} row_start;

/* The rows from `begin` up to `end`. */
static inline packed_rows piece_part(const packed_rows *self, row_start begin, row_start end)
{
    return (packed_rows){.words = end.word - begin.word,
                         .literal_count = end.literal - begin.literal,
                         .literals = self->literals + begin.literal,
                         .codes = self->codes + begin.word};
}

/* Its size when it is stored. */
static inline size_t piece_bytes(const packed_rows *self)
{
    return sizeof(piece_header) + self->literal_count * sizeof *self->literals +
           round_up(self->words * sizeof *self->codes, sizeof(uint64_t));
}

/* Writes piece_bytes() at `out`, with no checksum. */
void piece_store(const packed_rows *self, char *out);

/* Gives a stored piece its checksum. `seed` ties it to its place. */
void piece_sign(char *stored, size_t size, uint64_t seed);

/* Whether `stored`, which is aligned for words, is a whole piece that was signed with `seed`. If
 * so, it is safe to unpack. */
bool piece_is_sound(span stored, uint64_t seed);

/* The piece that begins at `stored`, which it borrows. */
packed_rows piece_at(const char *stored);

/* Finds where each row begins, and puts the end after the last. `starts` has room for
 * PIECE_MAX_ROWS + 1. Returns the count of the rows, or 0 if their lengths do not add up. */
size_t piece_find_rows(const packed_rows *self, const dictionary *known, row_start *starts);

static inline void piece_unpack(const packed_rows *self, const dictionary *known, uint64_t *out)
{
    packing_unpack(known, self->codes, self->literals, self->words, out);
}

#endif
