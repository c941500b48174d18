#include "gpu/held_items.h"

#include "features/members.h"

/* Counts the distinct keys of the items' columns. Each item's first member is its own key. */
static muster_status measure_columns(held_items *self, const member_list *all,
                                     const uint64_t *starts, size_t items, muster_error *error)
{
    AUTO_FREE sort_pair *keys = NULL;
    TRY(ALLOCATE(&keys, all->keys.count - items, error));
    size_t count = 0;
    for (size_t item = 0; item < items; item++) {
        self->most_columns = MAX(self->most_columns, starts[item + 1] - starts[item] - 1);
        for (size_t i = starts[item] + 1; i < starts[item + 1]; i++) {
            keys[count++].key = all->keys.at[i];
        }
    }
    TRY(sort_pairs(keys, count, error));
    for (size_t i = 0; i < count; i++) {
        self->column_keys += i == 0 || keys[i].key != keys[i - 1].key;
    }
    return MUSTER_OK;
}

static void lay_out(gpu_item_members *out, size_t members, block_cursor *block)
{
    BLOCK_TAKE(block, out->keys, out->count);
    BLOCK_TAKE(block, out->starts, out->count + 1);
    BLOCK_TAKE(block, out->members, members);
    BLOCK_TAKE(block, out->weights, members);
}

muster_status held_items_load(held_items *self, gpu_device *device, const side_table *from,
                              muster_error *error)
{
    SCOPED(member_list_free) member_list all = {0};
    AUTO_FREE uint64_t *starts = NULL;
    *self = (held_items){.block = self->block};
    TRY(ALLOCATE(&starts, from->count + 1, error));
    for (size_t item = 0; item < from->count; item++) {
        TRY(members_add_item(&all, from, from->keys[item], error));
        starts[item + 1] = all.keys.count;
    }
    TRY(measure_columns(self, &all, starts, from->count, error));

    gpu_item_members *out = &self->members;
    const size_t count = all.keys.count;
    out->count = (uint32_t)from->count;
    block_cursor measured = {0};
    lay_out(out, count, &measured);
    TRY(gpu_block_reserve(&self->block, device, measured.used,
                          "that is for the columns of --items, so leave some out", error));
    lay_out(out, count, &(block_cursor){.base = self->block.at});
    TRY(gpu_device_write(device, out->keys, from->keys, from->count * sizeof *out->keys, error));
    TRY(gpu_device_write(device, out->starts, starts, (from->count + 1) * sizeof *starts, error));
    TRY(gpu_device_write(device, out->members, all.keys.at, count * sizeof *out->members, error));
    return gpu_device_write(device, out->weights, all.weights.at, count * sizeof(float), error);
}
