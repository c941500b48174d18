/* The encoded rows of --users or --items, found by the key of their id. It never changes. */
#ifndef MUSTER_FEATURES_SIDE_TABLE_H
#define MUSTER_FEATURES_SIDE_TABLE_H

#include "base/sort.h"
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
    const size_t index = sorted_find(self->keys, self->count, key);
    return index < self->count ? self->words + self->starts[index] : NULL;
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
