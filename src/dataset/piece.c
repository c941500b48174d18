#include "dataset/piece.h"

#include "base/checksum.h"
#include "features/row.h"

void piece_store(const packed_rows *self, char *out)
{
    const piece_header header = {.words = (uint32_t)self->words,
                                 .literals = (uint32_t)self->literal_count};
    memset(out + piece_bytes(self) - sizeof(uint64_t), 0, sizeof(uint64_t));
    out = mempcpy(out, &header, sizeof header);
    out = mempcpy(out, self->literals, self->literal_count * sizeof *self->literals);
    memcpy(out, self->codes, self->words * sizeof *self->codes);
}

static uint64_t checksum_of_piece(span stored, uint64_t seed)
{
    const span parts[] = {{stored.data + sizeof seed, stored.size - sizeof seed},
                          {(const char *)&seed, sizeof seed}};
    return checksum_of(parts, COUNT_OF(parts));
}

void piece_sign(char *stored, size_t size, uint64_t seed)
{
    const uint64_t checksum = checksum_of_piece((span){stored, size}, seed);
    memcpy(stored, &checksum, sizeof checksum);
}

packed_rows piece_at(const char *stored)
{
    const piece_header *header = (const piece_header *)stored;
    const uint64_t *literals = (const uint64_t *)(header + 1);
    return (packed_rows){.words = header->words,
                         .literal_count = header->literals,
                         .literals = literals,
                         .codes = (const uint16_t *)(literals + header->literals)};
}

bool piece_is_sound(span stored, uint64_t seed)
{
    const piece_header *header = (const piece_header *)stored.data;
    if (stored.size <= sizeof *header || header->checksum != checksum_of_piece(stored, seed) ||
        header->words == 0 || header->literals > stored.size / sizeof(uint64_t)) {
        return false;
    }
    const packed_rows found = piece_at(stored.data);
    return piece_bytes(&found) == stored.size &&
           packing_count_literals(found.codes, found.words) == found.literal_count;
}

size_t piece_find_rows(const packed_rows *self, const dictionary *known, row_start *starts)
{
    size_t rows = 0;
    starts[0] = (row_start){0};
    for (; starts[rows].word < self->words; rows++) {
        const row_start at = starts[rows];
        uint64_t header;
        packing_unpack(known, self->codes + at.word, self->literals + at.literal, 1, &header);
        const size_t words = row_words(&header);
        if (rows == PIECE_MAX_ROWS || words == 0 || words > self->words - at.word) {
            return 0;
        }
        starts[rows + 1] = (row_start){
            .word = at.word + words,
            .literal = at.literal + packing_count_literals(self->codes + at.word, words)};
    }
    return rows;
}
