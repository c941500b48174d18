/* The vectors of the items that a search chooses among, with or without an inverted-file index.
 *
 * Each item has a slot. The vectors are stored once, by slot, in panels of CATALOGUE_PANEL slots.
 * A panel is a matrix with one column for each slot, which is the form that the matrix product
 * reads fastest. Without an index, an item's slot is its number. With an index, the items of each
 * list have consecutive slots. Model files hold these arrays as they are, so the layout
 * is fixed. */
#ifndef MUSTER_SEARCH_CATALOGUE_H
#define MUSTER_SEARCH_CATALOGUE_H

#include "base/error.h"

#define CATALOGUE_PANEL ((size_t)32)
#define CATALOGUE_MAX_ITEMS ((size_t)INT32_MAX)
#define CATALOGUE_MAX_DIM ((size_t)4096)

/* A view of arrays that someone else owns. Without an index, all fields after `panels` are zero. */
typedef struct {
    size_t count;                /* The number of items, which are numbered from 0. */
    size_t dim;                  /* The number of floats in a vector. */
    const float *panels;         /* [panel][dim][CATALOGUE_PANEL] the items' vectors */
    size_t lists;                /* The number of lists in the index. */
    size_t probes;               /* The number of lists that a search for ten items scans. */
    const float *centroids;      /* Each list's centroid, in panels like the items' vectors. */
    const uint32_t *list_starts; /* [lists + 1] each list's first slot, and then `count` */
    const uint32_t *items;       /* [count] the item in each slot */
    const uint32_t *slots;       /* [count] the slot of each item */
} catalogue;

/* The number of elements in each array of a catalogue. */
typedef struct {
    size_t panels;      /* Of catalogue.panels. */
    size_t centroids;   /* Of catalogue.centroids. */
    size_t list_starts; /* Of catalogue.list_starts. */
    size_t items;       /* Of catalogue.items. */
    size_t slots;       /* Of catalogue.slots. */
} catalogue_lengths;

/* The number of floats in the panels that hold `count` vectors. */
size_t catalogue_floats(size_t count, size_t dim);

/* Room for the panels of `count` vectors, which the caller frees, or NULL if memory is short. It
 * begins on a cache line. Panels may lie anywhere, but are read fastest if they do. */
float *catalogue_allocate(size_t count, size_t dim);

/* The lengths that the catalogue's count, dim and lists call for. */
catalogue_lengths catalogue_lengths_of(const catalogue *self);

/* Fills `panels` from vectors[count][dim], with zeros after the last slot. `items` gives the item
 * for each slot, or is NULL for a catalogue with no index. */
void catalogue_pack(const float *vectors, size_t count, size_t dim, const uint32_t *items,
                    float *panels);

/* Copies an item's vector to out[dim]. */
void catalogue_vector(const catalogue *self, uint32_t item, float *out);

/* The index's centroids, as a catalogue whose items are the lists. */
catalogue catalogue_of_centroids(const catalogue *self);

/* Checks a catalogue that was read from a file, whose arrays have the lengths `found`. A catalogue
 * that passes is safe to search. The items' vectors are not read, since no value in them can do
 * harm. The failure is MUSTER_DAMAGED, and the caller adds the file's name to the message. */
MUST_USE muster_status catalogue_check(const catalogue *self, catalogue_lengths found,
                                       muster_error *error);

/* The item in a slot. */
static inline uint32_t catalogue_item(const catalogue *self, size_t slot)
{
    return self->lists > 0 ? self->items[slot] : (uint32_t)slot;
}

/* The slot of an item. */
static inline size_t catalogue_slot(const catalogue *self, uint32_t item)
{
    return self->lists > 0 ? self->slots[item] : item;
}

#endif
