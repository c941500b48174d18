/* The ids of users or of items as they were written, in order of their keys. A retrieval model
 * keeps them, since its answers are ids. */
#ifndef MUSTER_FEATURE_STORE_ID_NAMES_H
#define MUSTER_FEATURE_STORE_ID_NAMES_H

#include "base/sort.h"
#include "base/text.h"

/* Starts as all zeros, which has no ids. An id's number is its place among `keys`. */
typedef struct {
    size_t count;           /* Of the ids. */
    const uint64_t *keys;   /* [count] ascending */
    const uint64_t *starts; /* [count + 1] where each id's name begins in `text` */
    const char *text;       /* The names in UTF-8, with nothing between them. */

    /* What the pointers above point at, unless they borrow from a model. */
    u64_array own_keys;
    u64_array own_starts;
    byte_array own_text;
} id_names;

/* The number of the id that has `key`, or self->count if there is none. */
static inline size_t id_names_find(const id_names *self, uint64_t key)
{
    return sorted_find(self->keys, self->count, key);
}

/* The name of id number `number`. It does not end in a NUL. */
static inline span id_names_at(const id_names *self, size_t number)
{
    return (span){.data = self->text + self->starts[number],
                  .size = self->starts[number + 1] - self->starts[number]};
}

/* Whether the keys ascend, and the names are UTF-8 and fill `text_bytes`. For names that borrow
 * from a model file. */
bool id_names_are_whole(const id_names *self, uint64_t text_bytes);

/* The memory that `self` owns. */
static inline uint64_t id_names_resident_bytes(const id_names *self)
{
    return (self->own_keys.count + self->own_starts.count) * sizeof(uint64_t) +
           self->own_text.count;
}

void id_names_free(id_names *self);

/* Gathers the first name of each key. Starts as all zeros. */
typedef struct {
    pair_array ids;  /* Each key, and its place in the order in which the keys came. */
    u64_array ends;  /* Where each of their names ends in `text`. */
    byte_array text; /* Their names. */
    u32_array slots; /* A hash table of places in `ids`, counted from 1. An empty slot has 0. */
} id_collector;

/* Keeps `name`, unless the key has one already. */
MUST_USE muster_status id_collector_add(id_collector *self, uint64_t key, span name,
                                        muster_error *error);

/* Does id_collector_add() for each id of `from`. */
MUST_USE muster_status id_collector_add_all(id_collector *self, const id_names *from,
                                            muster_error *error);

/* Fills `out`, which is all zeros. After that the collector can only be freed. */
MUST_USE muster_status id_collector_finish(id_collector *self, id_names *out, muster_error *error);

void id_collector_free(id_collector *self);

#endif
