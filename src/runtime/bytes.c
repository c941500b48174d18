#include "runtime/bytes.h"

muster_status bytes_copy(span from, muster_bytes *out, muster_error *error)
{
    char *copy = malloc(from.size + 1);
    if (copy == NULL) {
        return FAIL_MEMORY(error);
    }
    *(char *)mempcpy(copy, from.data, from.size) = '\0';
    *out = (muster_bytes){copy, from.size};
    return MUSTER_OK;
}

muster_status bytes_adopt(byte_array *from, muster_bytes *out, muster_error *error)
{
    TRY(ARRAY_APPEND(from, "", 1, error));
    *out = (muster_bytes){from->at, from->count - 1};
    *from = (byte_array){0};
    return MUSTER_OK;
}

void muster_bytes_free(muster_bytes *bytes)
{
    free(bytes->data);
    *bytes = (muster_bytes){0};
}
