#include "table/joint_pull.h"

static size_t keys_in_shard(const key_list *list, size_t shard)
{
    return list->starts[shard + 1] - list->starts[shard];
}

static muster_status number_keys(const joint_pull *self, size_t shard, distinct *numbering,
                                 pulled_shard *out, muster_error *error)
{
    const slice_pull *const end = self->slices + self->count;
    size_t limit = 0;
    for (const slice_pull *at = self->slices; at < end; at++) {
        limit += keys_in_shard(at->list, shard);
    }
    TRY(distinct_reset(numbering, limit, error));
    TRY(ARRAY_RESERVE(&out->numbers, limit, error));
    out->keys.count = out->numbers.count = 0;
    for (const slice_pull *at = self->slices; at < end; at++) {
        const uint64_t *keys = at->list->keys.at + at->list->starts[shard];
        const size_t count = keys_in_shard(at->list, shard);
        /* Another core has written the keys, and the next shard's follow these. */
        for (size_t i = count; i <= 2 * count; i += 8) {
            __builtin_prefetch(keys + i);
        }
        distinct_add(numbering, keys, count, out->numbers.at + out->numbers.count);
        out->numbers.count += count;
    }
    return ARRAY_APPEND(&out->keys, numbering->keys.at, numbering->keys.count, error);
}

muster_status joint_pull_shard(const joint_pull *self, size_t shard, distinct *numbering,
                               f32_array *scratch, pulled_shard *out, muster_error *error)
{
    const size_t width = self->table->rules.width;
    TRY(number_keys(self, shard, numbering, out, error));
    TRY(ARRAY_RESERVE(&out->entries, out->keys.count, error));
    TRY(ARRAY_RESERVE(scratch, out->keys.count * width, error));
    table_pull_keys(self->table, self->kernel, out->keys.at, out->keys.count, self->view,
                    scratch->at, out->entries.at);
    const uint32_t *numbers = out->numbers.at;
    for (const slice_pull *at = self->slices; at < self->slices + self->count; at++) {
        const kernel_choice own = {.numbers = numbers,
                                   .count = keys_in_shard(at->list, shard),
                                   .width = width,
                                   .step = width};
        self->kernel->take_chosen(own, scratch->at, at->values + at->list->starts[shard] * width);
        numbers += own.count;
    }
    return MUSTER_OK;
}

void pulled_shard_free(pulled_shard *self)
{
    free(self->keys.at);
    free(self->numbers.at);
    free(self->entries.at);
}
