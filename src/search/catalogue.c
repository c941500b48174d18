#include "search/catalogue.h"

#include "base/array.h"

#include <math.h>
#include <string.h>

size_t catalogue_floats(size_t count, size_t dim)
{
    return round_up(count, CATALOGUE_PANEL) * dim;
}

float *catalogue_allocate(size_t count, size_t dim)
{
    return aligned_alloc(64, catalogue_floats(MAX(count, (size_t)1), dim) * sizeof(float));
}

catalogue_lengths catalogue_lengths_of(const catalogue *self)
{
    const bool has_index = self->lists > 0;
    return (catalogue_lengths){.panels = catalogue_floats(self->count, self->dim),
                               .centroids = catalogue_floats(self->lists, self->dim),
                               .list_starts = has_index ? self->lists + 1 : 0,
                               .items = has_index ? self->count : 0,
                               .slots = has_index ? self->count : 0};
}

/* Where element `element` of a slot's vector is among the panels. */
static size_t place_of(size_t slot, size_t element, size_t dim)
{
    return (slot / CATALOGUE_PANEL * dim + element) * CATALOGUE_PANEL + slot % CATALOGUE_PANEL;
}

void catalogue_pack(const float *vectors, size_t count, size_t dim, const uint32_t *items,
                    float *panels)
{
    for (size_t slot = 0; slot < round_up(count, CATALOGUE_PANEL); slot++) {
        const size_t item = items != NULL && slot < count ? items[slot] : slot;
        for (size_t i = 0; i < dim; i++) {
            panels[place_of(slot, i, dim)] = slot < count ? vectors[item * dim + i] : 0;
        }
    }
}

void catalogue_vector(const catalogue *self, uint32_t item, float *out)
{
    assert(item < self->count);
    const size_t slot = catalogue_slot(self, item);
    for (size_t i = 0; i < self->dim; i++) {
        out[i] = self->panels[place_of(slot, i, self->dim)];
    }
}

catalogue catalogue_of_centroids(const catalogue *self)
{
    return (catalogue){.count = self->lists, .dim = self->dim, .panels = self->centroids};
}

/* Checks the contents of the index's arrays, whose lengths are known to be right. */
static muster_status check_index(const catalogue *self, muster_error *error)
{
    if (self->probes == 0 || self->probes > self->lists) {
        return FAIL(error, MUSTER_DAMAGED, "the item index probes %zu of its %zu lists",
                    self->probes, self->lists);
    }
    bool is_covered = self->list_starts[0] == 0 && self->list_starts[self->lists] == self->count;
    for (size_t list = 0; list < self->lists; list++) {
        is_covered &= self->list_starts[list] <= self->list_starts[list + 1];
    }
    if (!is_covered) {
        return FAIL(error, MUSTER_DAMAGED, "the item index's lists do not cover its %zu items",
                    self->count);
    }
    for (size_t slot = 0; slot < self->count; slot++) {
        if (self->items[slot] >= self->count || self->slots[self->items[slot]] != slot) {
            return FAIL(error, MUSTER_DAMAGED, "the item index does not hold each item once");
        }
    }
    for (size_t i = 0; i < catalogue_floats(self->lists, self->dim); i++) {
        if (!isfinite(self->centroids[i])) {
            return FAIL(error, MUSTER_DAMAGED, "the item index has a centroid that is not finite");
        }
    }
    return MUSTER_OK;
}

muster_status catalogue_check(const catalogue *self, catalogue_lengths found, muster_error *error)
{
    if (self->count > CATALOGUE_MAX_ITEMS || self->dim == 0 || self->dim > CATALOGUE_MAX_DIM ||
        self->lists > self->count) {
        return FAIL(error, MUSTER_DAMAGED,
                    "a catalogue cannot have %zu items of %zu floats in %zu lists", self->count,
                    self->dim, self->lists);
    }
    const catalogue_lengths wanted = catalogue_lengths_of(self);
    if (memcmp(&found, &wanted, sizeof found) != 0) {
        return FAIL(error, MUSTER_DAMAGED,
                    "the catalogue's arrays have the wrong lengths for %zu items of %zu floats in "
                    "%zu lists",
                    self->count, self->dim, self->lists);
    }
    return self->lists > 0 ? check_index(self, error) : MUSTER_OK;
}
