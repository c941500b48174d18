/* The encoded rows of --users or --items, found by the key of their id. It never changes. */
#ifndef MUSTER_FEATURES_SIDE_TABLE_H
#define MUSTER_FEATURES_SIDE_TABLE_H

#include "features/row.h"

/* Everything is borrowed. */
typedef struct side_table {
    row_layout layout; /* Of the columns other than the id. It has no sequences and no labels. */
    size_t count;
    const uint64_t *keys;   /* [count] ascending */
    const uint64_t *starts; /* [count + 1] where each key's row begins in `words` */
    const uint64_t *words;
} side_table;

/* The row of `key`, or NULL. */
static inline const uint64_t *side_table_find(const side_table *self, uint64_t key)
{
    if (self->count == 0) {
        return NULL;
    }
    size_t low = 0;
    for (size_t count = self->count; count > 1; count -= count / 2) {
        low += (self->keys[low + count / 2] <= key) * (count / 2);
    }
    return self->keys[low] == key ? self->words + self->starts[low] : NULL;
}

/* Whether the keys ascend and the `word_count` words are whole rows. For a table that was read from
 * a file or a socket. */
static inline bool side_table_is_whole(const side_table *self, size_t word_count)
{
    for (size_t i = 0; i < self->count; i++) {
        const uint64_t start = self->starts[i];
        if ((i > 0 && self->keys[i] <= self->keys[i - 1]) || start >= word_count ||
            !row_is_whole(self->words + start, word_count - start, &self->layout)) {
            return false;
        }
    }
    return self->starts[self->count] == word_count;
}

#endif
