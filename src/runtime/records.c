#include "runtime/records.h"

#define ALIGNMENT 8

typedef struct {
    uint64_t id;
    uint32_t text_size; /* With its NUL. */
    uint32_t data_size;
} record_head;

static size_t size_of(record_head head)
{
    return sizeof head + round_up(head.text_size, ALIGNMENT) + round_up(head.data_size, ALIGNMENT);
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
    const record_head head = {added.id, (uint32_t)strlen(added.text) + 1,
                              (uint32_t)added.data.size};
    TRY(ARRAY_RESERVE(to, to->count + size_of(head), error));
    char *at = put(to->at + to->count, &head, sizeof head);
    put(put(at, added.text, head.text_size), added.data.data, head.data_size);
    to->count += size_of(head);
    return MUSTER_OK;
}

bool records_next(span *from, record *out)
{
    record_head head;
    if (from->size < sizeof head) {
        return false;
    }
    memcpy(&head, from->data, sizeof head);
    const char *text = from->data + sizeof head;
    if (size_of(head) > from->size || head.text_size == 0 || text[head.text_size - 1] != '\0') {
        return false;
    }
    *out = (record){head.id, text, {text + round_up(head.text_size, ALIGNMENT), head.data_size}};
    *from = (span){from->data + size_of(head), from->size - size_of(head)};
    return true;
}
