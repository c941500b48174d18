#include "base/array.h"

#include <string.h>

/* `at_field` is the address of a pointer of unknown type, so it is read and written as bytes. */

muster_status array_reserve(void *at_field, size_t *capacity, size_t wanted, size_t item_size,
                            muster_error *error)
{
    if (wanted <= *capacity && *capacity > 0) {
        return MUSTER_OK;
    }
    const size_t grown = MAX(wanted, *capacity + *capacity / 2 + 1);
    void *at;
    memcpy(&at, at_field, sizeof at);
    at = reallocarray(at, grown, item_size);
    if (at == NULL) {
        return FAIL_MEMORY(error);
    }
    memcpy(at_field, &at, sizeof at);
    *capacity = grown;
    return MUSTER_OK;
}

muster_status array_append(void *at_field, size_t *count, size_t *capacity, const void *items,
                           size_t added, size_t item_size, muster_error *error)
{
    TRY(array_reserve(at_field, capacity, *count + added, item_size, error));
    char *at;
    memcpy(&at, at_field, sizeof at);
    if (added > 0) {
        memcpy(at + *count * item_size, items, added * item_size);
    }
    *count += added;
    return MUSTER_OK;
}
