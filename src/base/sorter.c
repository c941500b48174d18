#include "base/sorter.h"

#define PARTITION_SHIFT 54
/* Growing arrays hold up to half as much again, and the allocator keeps some of what is freed. */
#define BUDGET_PER_HELD_BYTE 3

static size_t record_bytes(size_t size)
{
    return sizeof(sorted_record) + round_up(size, 8);
}

static muster_status spill(sorter *self, muster_error *error)
{
    if (!self->scratch.is_open) {
        TRY(file_scratch(&self->scratch, self->directory, error));
    }
    for (size_t i = 0; i < SORTER_PARTITIONS; i++) {
        sorter_partition *part = &self->partitions[i];
        const sort_pair piece = {self->scratch_bytes, part->held.count};
        if (part->held.count > 0) {
            TRY(file_write(&self->scratch, part->held.at, part->held.count, error));
            TRY(ARRAY_APPEND(&part->spilled, &piece, 1, error));
        }
        self->scratch_bytes += part->held.count;
        free(part->held.at);
        part->held = (byte_array){0};
    }
    self->held_bytes = 0;
    return MUSTER_OK;
}

muster_status sorter_add(sorter *self, wide_key key, span bytes, muster_error *error)
{
    assert(self->next_partition == 0); /* Reading has not begun. */
    if (self->partitions == NULL) {
        TRY(ALLOCATE(&self->partitions, SORTER_PARTITIONS, error));
    }
    byte_array *held = &self->partitions[key.high >> PARTITION_SHIFT].held;
    const size_t size = record_bytes(bytes.size);
    TRY(ARRAY_RESERVE(held, held->count + size, error));
    sorted_record *added = (sorted_record *)(held->at + held->count);
    memset(held->at + held->count + size - 8, 0, 8);
    added->key = key;
    added->size = bytes.size;
    memcpy(added->bytes, bytes.data, bytes.size);
    held->count += size;
    self->held_bytes += size;
    return self->held_bytes > self->max_bytes / BUDGET_PER_HELD_BYTE ? spill(self, error)
                                                                     : MUSTER_OK;
}

void sorter_rewind(sorter *self)
{
    self->next_partition = self->next_record = self->order.count = 0;
}

static muster_status load(sorter *self, const sorter_partition *part, span *out,
                          muster_error *error)
{
    uint64_t size = part->held.count;
    *out = (span){part->held.at, size};
    if (part->spilled.count == 0) {
        return MUSTER_OK;
    }
    for (size_t i = 0; i < part->spilled.count; i++) {
        size += part->spilled.at[i].value;
    }
    if (size > self->max_bytes / BUDGET_PER_HELD_BYTE) {
        return FAIL(
            error, MUSTER_NO_MEMORY,
            "a partition of the rows takes %s, too much for --max-memory; does one id have a "
            "great many rows?",
            text_size(size).text);
    }
    TRY(ARRAY_RESERVE(&self->loaded, size, error));
    self->loaded.count = 0;
    for (size_t i = 0; i < part->spilled.count; self->loaded.count += part->spilled.at[i++].value) {
        TRY(file_read_at(&self->scratch, part->spilled.at[i].key,
                         self->loaded.at + self->loaded.count, part->spilled.at[i].value, error));
    }
    TRY(ARRAY_APPEND(&self->loaded, part->held.at, part->held.count, error));
    *out = (span){self->loaded.at, size};
    return MUSTER_OK;
}

static const sorted_record *record_at(const sorter *self, size_t index)
{
    return (const sorted_record *)(self->base + self->order.at[index].value);
}

static muster_status sort_partition(sorter *self, const sorter_partition *part, muster_error *error)
{
    span bytes;
    TRY(load(self, part, &bytes, error));
    self->base = bytes.data;
    self->order.count = self->next_record = 0;
    for (size_t at = 0; at < bytes.size;) {
        const sorted_record *record = (const sorted_record *)(bytes.data + at);
        /* The next 32 bits tell nearly all keys apart, and the loop below orders the rest. */
        const sort_pair place = {(uint32_t)(record->key.high >> (PARTITION_SHIFT - 32)), at};
        TRY(ARRAY_APPEND(&self->order, &place, 1, error));
        at += record_bytes(record->size);
    }
    sort_pair *order = self->order.at;
    TRY(sort_pairs(order, self->order.count, error));
    for (size_t i = 1; i < self->order.count; i++) {
        for (size_t j = i;
             j > 0 && order[j].key == order[j - 1].key &&
             wide_key_compare(record_at(self, j)->key, record_at(self, j - 1)->key) < 0;
             j--) {
            const sort_pair earlier = order[j];
            order[j] = order[j - 1];
            order[j - 1] = earlier;
        }
    }
    return MUSTER_OK;
}

muster_status sorter_next(sorter *self, muster_error *error)
{
    self->group.count = 0;
    while (self->next_record == self->order.count) {
        if (self->partitions == NULL || self->next_partition == SORTER_PARTITIONS) {
            return MUSTER_OK;
        }
        TRY(sort_partition(self, &self->partitions[self->next_partition++], error));
    }
    const wide_key key = record_at(self, self->next_record)->key;
    for (; self->next_record < self->order.count &&
           wide_key_compare(record_at(self, self->next_record)->key, key) == 0;
         self->next_record++) {
        const sorted_record *record = record_at(self, self->next_record);
        TRY(ARRAY_APPEND(&self->group, &record, 1, error));
    }
    return MUSTER_OK;
}

void sorter_free(sorter *self)
{
    for (size_t i = 0; self->partitions != NULL && i < SORTER_PARTITIONS; i++) {
        free(self->partitions[i].held.at);
        free(self->partitions[i].spilled.at);
    }
    free(self->partitions);
    free(self->loaded.at);
    free(self->order.at);
    free(self->group.at);
    file_close(&self->scratch);
    *self = sorter_make(self->directory, self->max_bytes);
}
