#include "features/members.h"

#include "base/random.h"
#include "features/side_table.h"
#include "features/smooth.h"

#include <math.h>

static muster_status make_room(member_list *self, size_t more, muster_error *error)
{
    TRY(ARRAY_RESERVE(&self->keys, self->keys.count + more, error));
    return ARRAY_RESERVE(&self->weights, self->keys.count + more, error);
}

muster_status members_add_keys(member_list *self, const uint64_t *keys, size_t count, float scale,
                               muster_error *error)
{
    TRY(make_room(self, count, error));
    const size_t first = self->keys.count;
    const float weight = scale / sqrtf((float)count);
    for (size_t i = 0; i < count; i++) {
        self->keys.at[first + i] = keys[i];
        self->weights.at[first + i] = weight;
    }
    self->keys.count = self->weights.count = first + count;
    return MUSTER_OK;
}

muster_status members_add_numeric(member_list *self, const numeric_field *of, const uint64_t *cell,
                                  float scale, muster_error *error)
{
    TRY(make_room(self, MAX(of->length, SMOOTH_MEMBERS), error));
    uint64_t *keys = self->keys.at + self->keys.count;
    float *weights = self->weights.at + self->keys.count;
    size_t count = of->length;
    if (count == 0) {
        count = smooth_members(*cell, of->seed, keys, weights);
    } else {
        memcpy(weights, cell, count * sizeof *weights);
        for (size_t i = 0; i < count; i++) {
            keys[i] = random_at(of->seed, i);
        }
    }
    for (size_t i = 0; i < count; i++) {
        weights[i] *= scale;
    }
    self->keys.count = self->weights.count += count;
    return MUSTER_OK;
}

muster_status members_add_row(member_list *self, const row_layout *layout, const uint64_t *row,
                              float scale, muster_error *error)
{
    const uint64_t *word = row + 1;
    for (size_t i = 0; i < layout->singles; i++) {
        TRY(members_add_keys(self, word++, 1, scale, error));
    }
    for (size_t i = 0; i < layout->smooths + layout->vectors; i++) {
        TRY(members_add_numeric(self, &layout->numerics[i], word, scale, error));
        word += numeric_field_words(&layout->numerics[i]);
    }
    for (size_t i = 0; i < layout->multis + layout->sequences; i++, word += 1 + *word) {
        TRY(members_add_keys(self, word + 1, *word, scale, error));
    }
    return MUSTER_OK;
}

muster_status members_add_item(member_list *self, const side_table *items, uint64_t key,
                               muster_error *error)
{
    TRY(members_add_keys(self, &key, 1, 1, error));
    const uint64_t *columns = items != NULL ? side_table_find(items, key) : NULL;
    return columns != NULL ? members_add_row(self, &items->layout, columns,
                                             1 / (float)MAX(1, row_fields(&items->layout)), error)
                           : MUSTER_OK;
}
