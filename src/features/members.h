/* The keys that a cell stands for. A single cell is one key. The value of any other cell is pooled:
 * it is a weighted sum of the values of several keys, which are its members. */
#ifndef MUSTER_FEATURES_MEMBERS_H
#define MUSTER_FEATURES_MEMBERS_H

#include "features/row.h"

/* Starts as all zeros. Both arrays have the same count. */
typedef struct {
    u64_array keys;
    f32_array weights;
} member_list;

/* Each function appends members, with their weights multiplied by `scale`. */

/* Each of `count` keys weighs one over the square root of their count, as in a multi cell. */
MUST_USE muster_status members_add_keys(member_list *self, const uint64_t *keys, size_t count,
                                        float scale, muster_error *error);

/* The cell of a smooth number or of a vector, which begins at `cell`. A vector has a key for each
 * of its places, which weighs as much as the float there. */
MUST_USE muster_status members_add_numeric(member_list *self, const numeric_field *of,
                                           const uint64_t *cell, float scale, muster_error *error);

/* Every cell of a row, in order. An item of a sequence comes without its side table's columns. */
MUST_USE muster_status members_add_row(member_list *self, const row_layout *layout,
                                       const uint64_t *row, float scale, muster_error *error);

/* An item of a sequence: its own key, and the mean of its columns in `items`, which may be NULL. */
MUST_USE muster_status members_add_item(member_list *self, const struct side_table *items,
                                        uint64_t key, muster_error *error);

/* The words that a cell of the field takes. */
static inline size_t numeric_field_words(const numeric_field *of)
{
    return MAX(1, row_float_words(of->length));
}

static inline void member_list_free(member_list *self)
{
    free(self->keys.at);
    free(self->weights.at);
    *self = (member_list){0};
}

#endif
