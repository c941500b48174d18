#include "runtime/payload.h"

#define ALIGNMENT 8

typedef struct {
    uint64_t id;
    uint32_t text_size; /* With its NUL. */
    uint32_t data_size;
} record_header;

static size_t size_of(record_header header)
{
    return sizeof header + round_up(header.text_size, ALIGNMENT) +
           round_up(header.data_size, ALIGNMENT);
}

static char *put(char *at, const void *data, size_t size)
{
    if (size > 0) {
        memset(at + round_up(size, ALIGNMENT) - ALIGNMENT, 0, ALIGNMENT);
        memcpy(at, data, size);
    }
    return at + round_up(size, ALIGNMENT);
}

muster_status records_add(byte_array *to, record added, muster_error *error)
{
    assert(added.data.size <= UINT32_MAX);
    const record_header header = {.id = added.id,
                                  .text_size = (uint32_t)strlen(added.text) + 1,
                                  .data_size = (uint32_t)added.data.size};
    TRY(ARRAY_RESERVE(to, to->count + size_of(header), error));
    char *at = put(to->at + to->count, &header, sizeof header);
    put(put(at, added.text, header.text_size), added.data.data, header.data_size);
    to->count += size_of(header);
    return MUSTER_OK;
}

bool records_next(span *from, record *out)
{
    record_header header;
    if (from->size < sizeof header) {
        return false;
    }
    memcpy(&header, from->data, sizeof header);
    const char *text = from->data + sizeof header;
    if (size_of(header) > from->size || header.text_size == 0 ||
        text[header.text_size - 1] != '\0') {
        return false;
    }
    *out = (record){.id = header.id,
                    .text = text,
                    .data = {text + round_up(header.text_size, ALIGNMENT), header.data_size}};
    *from = (span){from->data + size_of(header), from->size - size_of(header)};
    return true;
}

muster_status bytes_copy(span from, muster_bytes *out, muster_error *error)
{
    char *copy = malloc(from.size + 1);
    if (copy == NULL) {
        return FAIL_MEMORY(error);
    }
    *(char *)mempcpy(copy, from.data, from.size) = '\0';
    *out = (muster_bytes){.data = copy, .size = from.size};
    return MUSTER_OK;
}

muster_status bytes_adopt(byte_array *from, muster_bytes *out, muster_error *error)
{
    TRY(ARRAY_APPEND(from, "", 1, error));
    *out = (muster_bytes){.data = from->at, .size = from->count - 1};
    *from = (byte_array){0};
    return MUSTER_OK;
}

void muster_bytes_free(muster_bytes *bytes)
{
    free(bytes->data);
    *bytes = (muster_bytes){0};
}
