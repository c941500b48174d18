/* Typed arrays that grow. An array starts as all zeros and keeps its contents when it grows. */
#ifndef MUSTER_BASE_ARRAY_H
#define MUSTER_BASE_ARRAY_H

#include "base/error.h"

#include <stdlib.h>

#define ARRAY(type)                                                                                \
    struct {                                                                                       \
        type *at;                                                                                  \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

typedef ARRAY(char) byte_array;
typedef ARRAY(float) f32_array;
typedef ARRAY(uint32_t) u32_array;
typedef ARRAY(uint64_t) u64_array;

/* NOLINTBEGIN(bugprone-sizeof-expression): an item may be a pointer. */

/* Makes room for `wanted` items in all. `at` is never NULL afterwards; `count` is unchanged. */
#define ARRAY_RESERVE(array, wanted, error)                                                        \
    array_reserve(&(array)->at, &(array)->capacity, wanted, sizeof *(array)->at, error)

/* Appends `added` items copied from `items`. */
#define ARRAY_APPEND(array, items, added, error)                                                   \
    array_append(&(array)->at, &(array)->count, &(array)->capacity, 1 ? (items) : (array)->at,     \
                 added, sizeof *(array)->at, error)

/* Points `*pointer` at `count` zeroed items, which the caller frees. */
#define ALLOCATE(pointer, count, error)                                                            \
    ((*(pointer) = calloc(MAX(count, (size_t)1), sizeof **(pointer))) != NULL                      \
         ? MUSTER_OK                                                                               \
         : FAIL_MEMORY(error))

/* NOLINTEND(bugprone-sizeof-expression) */

MUST_USE muster_status array_reserve(void *at_field, size_t *capacity, size_t wanted,
                                     size_t item_size, muster_error *error);
MUST_USE muster_status array_append(void *at_field, size_t *count, size_t *capacity,
                                    const void *items, size_t added, size_t item_size,
                                    muster_error *error);

/* Before a local pointer, which starts as NULL: frees it wherever its block is left. */
#define AUTO_FREE SCOPED(free_pointer_at)

static inline void free_pointer_at(void *pointer)
{
    free(*(void **)pointer);
}

static inline void byte_array_free(byte_array *self)
{
    free(self->at);
}

static inline size_t divide_up(size_t amount, size_t unit)
{
    assert(unit > 0);
    return (amount + unit - 1) / unit;
}

static inline size_t round_up(size_t amount, size_t unit)
{
    return divide_up(amount, unit) * unit;
}

#endif
