#include "dataset/packing.h"

#include "base/bits.h"

#include <string.h>

#define CODES_AT_ONCE ((size_t)64)
#define WORDS_AHEAD ((size_t)256)
#define LINE_WORDS ((size_t)8)

/* The low bits of a key are random, and what varies in a row's head is in its upper half. Entries 0
 * and 1 stay empty: code 0 marks a literal, and code 1 is how the word 0 finds itself. */
static uint16_t code_of(uint64_t word)
{
    return (uint16_t)((word ^ word >> 32) + 1);
}

static uint64_t entry_of(const dictionary *known, uint16_t code)
{
    return atomic_load_explicit(&known->words[code], memory_order_relaxed);
}

/* Whether a word is frequent cannot be predicted, so no loop branches on it. They treat all words
 * as frequent, and then go through a bit for each of the few that are not. */

/* Packs at most CODES_AT_ONCE words, whose codes have been set as if all were frequent. Returns the
 * end of their literals. The dictionary does not stay in the nearer caches, so it asks for the
 * entries of the next words. */
static inline uint64_t *pack_some(const dictionary *known, const uint64_t *words, size_t count,
                                  uint16_t *codes, uint64_t *literals)
{
    uint64_t left = 0;
#pragma GCC unroll 64
    for (size_t i = count; i > 0; i--) {
        __builtin_prefetch(&known->words[codes[i - 1 + CODES_AT_ONCE]]);
        left += left + (entry_of(known, codes[i - 1]) != words[i - 1]);
    }
    for (; left != 0; left &= left - 1) {
        *literals++ = words[bits_lowest(left)];
        codes[bits_lowest(left)] = 0;
    }
    return literals;
}

muster_status packing_pack(const dictionary *known, const u64_array *words, packed *out,
                           muster_error *error)
{
    const size_t count = words->count;
    TRY(ARRAY_RESERVE(&out->codes, count + CODES_AT_ONCE, error));
    TRY(ARRAY_RESERVE(&out->literals, count, error));
    const uint64_t *from = words->at;
    uint16_t *codes = out->codes.at;
    uint64_t *literals = out->literals.at;
    for (size_t i = 0; i < count; i++) {
        codes[i] = code_of(from[i]);
    }
    memset(codes + count, 0, CODES_AT_ONCE * sizeof *codes);
    size_t at = 0;
    for (; at + CODES_AT_ONCE <= count; at += CODES_AT_ONCE) {
        literals = pack_some(known, from + at, CODES_AT_ONCE, codes + at, literals);
    }
    literals = pack_some(known, from + at, count - at, codes + at, literals);
    out->codes.count = count;
    out->literals.count = (size_t)(literals - out->literals.at);
    return MUSTER_OK;
}

void packing_learn(dictionary *known, const u64_array *literals)
{
    for (size_t i = 0; i < literals->count; i++) {
        const uint16_t code = code_of(literals->at[i]);
        if (entry_of(known, code) == 0 && code > 1) {
            atomic_store_explicit(&known->words[code], literals->at[i], memory_order_relaxed);
        }
    }
}

/* A bit for each of at most CODES_AT_ONCE codes that is 0. */
static inline uint64_t find_literals(const uint16_t *codes, size_t count)
{
    uint8_t is_literal[CODES_AT_ONCE] = {0};
    for (size_t i = 0; i < count; i++) {
        is_literal[i] = codes[i] == 0;
    }
    uint64_t bits = 0;
    for (size_t i = 0; i < CODES_AT_ONCE; i += sizeof bits) {
        uint64_t eight;
        memcpy(&eight, is_literal + i, sizeof eight);
        bits |= bits_of_bytes(eight) << i;
    }
    return bits;
}

/* Unpacks at most CODES_AT_ONCE words, and returns the end of their literals. */
static inline const uint64_t *unpack_some(const dictionary *known, const uint16_t *codes,
                                          const uint64_t *literals, size_t count, uint64_t *out)
{
    uint64_t left = find_literals(codes, count);
#pragma GCC unroll 64
    for (size_t i = 0; i < count; i++) {
        out[i] = entry_of(known, codes[i]);
    }
    for (; left != 0; left &= left - 1) {
        out[bits_lowest(left)] = *literals++;
    }
    return literals;
}

void packing_unpack(const dictionary *known, const uint16_t *codes, const uint64_t *literals,
                    size_t count, uint64_t *out)
{
    size_t at = 0;
    for (; at + CODES_AT_ONCE <= count; at += CODES_AT_ONCE) {
        const size_t later = MIN(at + WORDS_AHEAD, count - CODES_AT_ONCE);
        __builtin_prefetch(codes + later);
        __builtin_prefetch(codes + later + CODES_AT_ONCE / 2);
        for (size_t i = 0; i < CODES_AT_ONCE; i += LINE_WORDS) {
            __builtin_prefetch(out + later + i, 1);
        }
        literals = unpack_some(known, codes + at, literals, CODES_AT_ONCE, out + at);
    }
    unpack_some(known, codes + at, literals, count - at, out + at);
}

size_t packing_count_literals(const uint16_t *codes, size_t count)
{
    uint32_t literals = 0;
    for (size_t i = 0; i < count; i++) {
        literals += codes[i] == 0;
    }
    return literals;
}

void packed_free(packed *self)
{
    free(self->codes.at);
    free(self->literals.at);
}
