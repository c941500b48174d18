#include "gpu/device_store.h"

#include "base/text.h"
#include "table/aging.h"

#define MOST_ENTRIES ((size_t)1 << 30) /* So that twice as many slots have numbers of 32 bits. */

static_assert(offsetof(entry, idle_runs) == GPU_ENTRY_AGE * sizeof(uint32_t) &&
                  offsetof(entry, floats) == GPU_ENTRY_FLOATS * sizeof(uint32_t),
              "the kernels read entries by these offsets");

static gpu_table table_for(const entry_rules *rules)
{
    assert(rules->optimizer == MUSTER_ADAGRAD || rules->optimizer == MUSTER_FTRL);
    return (gpu_table){.stride = (uint32_t)(entry_bytes(rules) / sizeof(uint32_t)),
                       .width = (uint32_t)rules->width,
                       .average_offset =
                           rules->average_share > 0 ? (uint32_t)entry_optimizer_floats(rules) : 0,
                       .is_ftrl = rules->optimizer == MUSTER_FTRL,
                       .is_closed = rules->is_closed,
                       .rates = rules->rates,
                       .ceiling = aging_ceiling(rules),
                       .accumulator = rules->accumulator,
                       .deviation = rules->deviation,
                       .seed = rules->seed};
}

static void lay_out_fixed(device_store *self, block_cursor *block)
{
    const size_t count = self->aligned->dense_count;
    gpu_dense *dense = &self->dense;
    *dense = (gpu_dense){.count = count, .rounded = block_take(block, count, sizeof(uint16_t))};
    BLOCK_TAKE(block, self->table.counters, 1);
    BLOCK_TAKE(block, dense->weights, count);
    BLOCK_TAKE(block, dense->means, count);
    BLOCK_TAKE(block, dense->squares, count);
    BLOCK_TAKE(block, dense->gradients, count);
    BLOCK_TAKE(block, dense->sums, count);
    if (self->plan->rules.average_share > 0) {
        BLOCK_TAKE(block, dense->averages, count);
    }
}

/* `here` has the host's vectors as a store has them. The first that is NULL ends them. */
static muster_status copy_dense(device_store *self, float *const here[STORE_DENSE_VECTORS],
                                bool uploads, muster_error *error)
{
    float *const there[STORE_DENSE_VECTORS] = {self->dense.weights, self->dense.means,
                                               self->dense.squares, self->dense.averages};
    const size_t size = self->dense.count * sizeof(float);
    AUTO_FREE float *aligned = NULL;
    TRY(ALLOCATE(&aligned, self->dense.count, error));
    for (size_t vector = 0; vector < STORE_DENSE_VECTORS && here[vector] != NULL; vector++) {
        TRY(uploads ? MUSTER_OK
                    : gpu_device_read(self->device, aligned, there[vector], size, error));
        for (size_t i = 0; i < self->model->node_count; i++) {
            const graph_node *node = &self->model->nodes[i];
            float *packed = here[vector] + node->weight_offset;
            float *padded = aligned + self->aligned->nodes[i].weight_offset;
            memcpy(uploads ? padded : packed, uploads ? packed : padded,
                   node->weight_rows * node->weight_columns * sizeof(float));
        }
        TRY(uploads ? gpu_device_write(self->device, there[vector], aligned, size, error)
                    : MUSTER_OK);
    }
    return MUSTER_OK;
}

muster_status device_store_read_dense(device_store *self, store *into, muster_error *error)
{
    float *const dense[] = {into->weights, into->means, into->squares, into->averages};
    return copy_dense(self, dense, false, error);
}

/* A table starts with room for its first steps. One that has entries gets room for all that are
 * expected, since growing needs the old memory and the new at once. */
static size_t capacity_for(const device_store *self, size_t count, size_t spare)
{
    if (count == 0 || self->plan->rules.is_closed) {
        return count + spare;
    }
    return MAX(self->expected_ids + self->expected_ids / 8, count + count / 4) + spare;
}

static void lay_out_index(gpu_table *of, size_t capacity, block_cursor *block)
{
    of->slot_mask = (uint32_t)(gpu_slots_for(capacity) - 1);
    BLOCK_TAKE(block, of->slots, gpu_slots_for(capacity) + 1);
    BLOCK_TAKE(block, of->changed, capacity);
}

uint64_t device_store_expected_bytes(const device_store *self, size_t spare)
{
    const size_t capacity = capacity_for(self, 1, spare);
    return capacity * entry_bytes(&self->plan->rules) + gpu_slots_for(capacity) * sizeof(gpu_slot);
}

/* The blocks of a table. Starts as all zeros but for `device`. */
typedef struct {
    const gpu_device *device;
    gpu_block index;
    gpu_block entries;
} table_blocks;

static void table_blocks_free(table_blocks *self)
{
    gpu_block_free(&self->index, self->device);
    gpu_block_free(&self->entries, self->device);
}

static void exchange_blocks(gpu_block *one, gpu_block *other)
{
    const gpu_block first = *one;
    *one = *other;
    *other = first;
}

/* The host's store has a copy of every entry too. That, the new block and an old one that is pinned
 * must all fit into its limit. */
static muster_status reserve_entries(const device_store *self, size_t size, gpu_block *out,
                                     muster_error *error)
{
    const muster_status status = gpu_block_reserve(out, self->device, size, self->advice, error);
    const size_t old_size = self->entries.kind == GPU_MEMORY_PINNED ? self->entries.size : 0;
    if (status != MUSTER_NO_MEMORY || 2 * size + old_size > self->plan->max_bytes) {
        return status;
    }
    out->kind = GPU_MEMORY_PINNED;
    TRY(gpu_block_reserve(out, self->device, size, self->advice, error));
    job_events_warn(self->events,
                    "the table's %s do not fit on GPU %zu, so it reads them from the host's "
                    "memory; that is slower, and gives the same result",
                    text_size(size).text, self->device->number);
    return MUSTER_OK;
}

/* Moves the first `kept` entries to a table for `capacity`, and leaves its index empty. */
static muster_status move_table(device_store *self, size_t kept, size_t capacity,
                                muster_error *error)
{
    if (capacity > MOST_ENTRIES) {
        return FAIL(error, MUSTER_NO_MEMORY, "a table on a GPU has room for %s ids; %s",
                    text_count(MOST_ENTRIES).text, self->advice);
    }
    const gpu_device *device = self->device;
    const size_t stride = self->table.stride * sizeof(uint32_t);
    SCOPED(table_blocks_free) table_blocks other = {.device = device};
    gpu_table moved = self->table;
    block_cursor measured = {0};
    lay_out_index(&moved, capacity, &measured);
    TRY(gpu_block_reserve(&other.index, device, measured.used, self->advice, error));
    TRY(reserve_entries(self, capacity * stride, &other.entries, error));
    lay_out_index(&moved, capacity, &(block_cursor){.base = other.index.at});
    moved.entries = (uint32_t *)other.entries.at;
    device->module->clear(device->lane, other.index.at, measured.used);
    if (kept > 0) {
        device->module->copy(device->lane, moved.entries, self->table.entries, kept * stride);
        device->module->copy(device->lane, moved.changed, self->table.changed, kept);
    }
    TRY(gpu_device_wait(device, error));

    exchange_blocks(&self->index, &other.index);
    exchange_blocks(&self->entries, &other.entries);
    self->table = moved;
    self->capacity = capacity;
    self->version++;
    return MUSTER_OK;
}

static muster_status index_entries(device_store *self, size_t count, muster_error *error)
{
    self->device->module->index_entries(self->device->lane, &self->table, count);
    return gpu_device_wait(self->device, error);
}

muster_status device_store_grow(device_store *self, size_t count, size_t spare, muster_error *error)
{
    TRY(move_table(self, count, capacity_for(self, count, spare), error));
    return index_entries(self, count, error);
}

/* Starts afresh with these dense vectors, and a table for `count` entries that are yet to be
 * written. */
static muster_status begin_load(device_store *self, gpu_table rules, float *const *dense,
                                size_t count, size_t spare, muster_error *error)
{
    device_store_free(self);
    self->table = rules;
    block_cursor measured = {0};
    lay_out_fixed(self, &measured);
    TRY(gpu_block_reserve(&self->fixed, self->device, measured.used, "lower --hidden", error));
    lay_out_fixed(self, &(block_cursor){.base = self->fixed.at});
    self->device->module->clear(self->device->lane, self->fixed.at, measured.used);
    TRY(copy_dense(self, dense, true, error));
    const gpu_counters counters = {.entries = (uint32_t)count};
    TRY(gpu_device_write(self->device, self->table.counters, &counters, sizeof counters, error));
    return move_table(self, 0, capacity_for(self, count, spare), error);
}

muster_status device_store_load(device_store *self, const store *from, size_t spare,
                                muster_error *error)
{
    const table *rows = store_table(from);
    float *const dense[] = {from->weights, from->means, from->squares, from->averages};
    TRY(begin_load(self, table_for(&self->plan->rules), dense, table_count(rows), spare, error));
    gpu_writer writer = {.device = self->device, .to = self->entries.at};
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        for (size_t number = 0; number < rows->counts[shard]; number++) {
            TRY(gpu_writer_add(&writer, table_entry(rows, shard, number), rows->stride, error));
        }
    }
    TRY(gpu_writer_flush(&writer, error));
    return index_entries(self, table_count(rows), error);
}

muster_status device_store_load_model(device_store *self, const model *from, muster_error *error)
{
    const sorted_ids *ids = &from->learned;
    const gpu_table rules = {.stride = GPU_ENTRY_FLOATS + (uint32_t)ids->width,
                             .width = (uint32_t)ids->width};
    assert(from->pulled_count == 1 && self->plan->rules.is_closed);
    TRY(begin_load(self, rules, (float *[STORE_DENSE_VECTORS]){from->dense}, ids->count, 0, error));
    gpu_writer writer = {.device = self->device, .to = self->entries.at};
    for (size_t i = 0; i < ids->count; i++) {
        TRY(gpu_writer_add(&writer, &(entry){.key = ids->keys[i]}, sizeof(entry), error));
        TRY(gpu_writer_add(&writer, ids->weights + i * ids->width, ids->width * sizeof(float),
                           error));
    }
    TRY(gpu_writer_flush(&writer, error));
    return index_entries(self, ids->count, error);
}

void device_store_free(device_store *self)
{
    gpu_block_free(&self->fixed, self->device);
    gpu_block_free(&self->index, self->device);
    gpu_block_free(&self->entries, self->device);
    self->capacity = 0;
}
