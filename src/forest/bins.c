#include "forest/bins.h"

#define SLOTS_PER_KEY 4

typedef struct code_slot {
    uint64_t key;
    uint32_t code; /* 0 in a slot that is empty. */
} code_slot;

/* The slot that has `key`, or the empty one where it would go. Keys are hashes already. */
static code_slot *find_slot(const binning *self, uint64_t key)
{
    const size_t mask = self->slots.count - 1;
    size_t place = key & mask;
    while (self->slots.at[place].key != key && self->slots.at[place].code != 0) {
        place = (place + 1) & mask;
    }
    return &self->slots.at[place];
}

static bool is_code(const binning *self, float stored)
{
    if (!(stored > 0 && stored < (float)(self->features.count * MAX_BINS))) {
        return false;
    }
    const uint32_t code = (uint32_t)stored;
    return code % MAX_BINS > 0 && code % MAX_BINS < self->features.at[code / MAX_BINS].bins;
}

muster_status binning_index(binning *self, muster_error *error)
{
    bool is_sound = self->features.count <= MAX_FEATURES && self->keys.count == self->codes.count &&
                    self->keys.count <= self->features.count * MAX_BINS;
    for (size_t i = 0; is_sound && i < self->codes.count; i++) {
        is_sound = is_code(self, self->codes.at[i]);
    }
    if (!is_sound) {
        return FAIL(error, MUSTER_DAMAGED, "its ids do not fit the features of its trees");
    }
    size_t size = 1;
    while (size <= SLOTS_PER_KEY * self->keys.count) {
        size *= 2;
    }
    TRY(ARRAY_RESERVE(&self->slots, size, error));
    self->slots.count = size;
    memset(self->slots.at, 0, size * sizeof *self->slots.at);
    for (size_t i = 0; i < self->keys.count; i++) {
        *find_slot(self, self->keys.at[i]) =
            (code_slot){.key = self->keys.at[i], .code = (uint32_t)self->codes.at[i]};
    }
    return MUSTER_OK;
}

static void apply_keys(const binning *self, const uint64_t *keys, size_t count, uint8_t *bins)
{
    for (size_t i = 0; i < count; i++) {
        const uint32_t code = find_slot(self, keys[i])->code;
        if (code != 0) {
            bins[code / MAX_BINS] = (uint8_t)(code % MAX_BINS);
        }
    }
}

void binning_apply(const binning *self, const row_layout *layout, const uint64_t *row,
                   uint8_t *bins)
{
    memset(bins, 0, self->features.count);
    apply_keys(self, row + 1, layout->singles, bins);
    const uint64_t *cell = row + row_fixed_words(layout);
    for (size_t i = 0; i < layout->multis; i++, cell += 1 + *cell) {
        apply_keys(self, cell + 1, *cell, bins);
    }
}

void binning_make_usual(const binning *self, const row_layout *layout, uint64_t *row)
{
    for (size_t i = 0; i < self->keys.count; i++) {
        const uint32_t code = (uint32_t)self->codes.at[i];
        const tree_feature *feature = &self->features.at[code / MAX_BINS];
        if (code % MAX_BINS == feature->usual_bin && feature->column < layout->singles) {
            row[1 + feature->column] = self->keys.at[i];
        }
    }
}

bool binning_is_complete(const binning *self)
{
    for (size_t i = 0; i < self->features.count; i++) {
        if (self->features.at[i].is_partial) {
            return false;
        }
    }
    return true;
}

void binning_free(binning *self)
{
    free(self->features.at);
    free(self->keys.at);
    free(self->codes.at);
    free(self->slots.at);
    *self = (binning){0};
}
