#include "model/sorted_ids.h"

#include "model/tensor_memory.h"

#define KEYS_AT_ONCE ((size_t)64)          /* Their cache misses overlap. */
#define COPIED_AT_ONCE ((uint64_t)1 << 18) /* Rows, before a merge gives memory back. */

muster_status sorted_ids_reserve(sorted_ids *self, const graph *of, uint64_t count, bool has_state,
                                 uint64_t *bytes, muster_error *error)
{
    const model_layout layout = model_layout_of(of, count, NULL);
    *bytes = has_state ? layout.dense_start : layout.starts[ID_ACCUMULATORS];
    *self = (sorted_ids){.count = count, .width = 1 + of->dim, .tensors = self->tensors};
    TRY(tensor_memory_reserve(MAX(*bytes, 1), &self->tensors, error));
    const char *data = self->tensors.at;
    self->keys = (const uint64_t *)(data + layout.starts[ID_KEYS]);
    self->weights = (const float *)(data + layout.starts[ID_WEIGHTS]);
    if (has_state) {
        self->accumulators = (const float *)(data + layout.starts[ID_ACCUMULATORS]);
        self->idle_runs = (const uint32_t *)(data + layout.starts[ID_IDLE_RUNS]);
    }
    return MUSTER_OK;
}

muster_status sorted_ids_index(sorted_ids *self, muster_error *error)
{
    self->prefix_bits = 63 - (unsigned)__builtin_clzll(self->count / 2 | 2);
    const size_t prefixes = (size_t)1 << self->prefix_bits;
    TRY(ALLOCATE(&self->prefix_starts, prefixes + 1, error));
    for (uint64_t i = 0; i < self->count; i++) {
        if (i > 0 && self->keys[i] <= self->keys[i - 1]) {
            return FAIL(error, MUSTER_DAMAGED, "its keys are out of order");
        }
        self->prefix_starts[(self->keys[i] >> (64 - self->prefix_bits)) + 1]++;
    }
    for (size_t prefix = 0; prefix < prefixes; prefix++) {
        self->prefix_starts[prefix + 1] += self->prefix_starts[prefix];
    }
    return MUSTER_OK;
}

/* --- Pulling --- */

/* Looks in one layer for the keys at the `count` places in `wanted`. Leaves there the places of
 * those that it lacks, and returns how many they are. */
static size_t pull_from(const sorted_ids *layer, const uint64_t *keys, uint8_t *wanted,
                        size_t count, float *values)
{
    const size_t width = layer->width;
    for (size_t i = 0; i < count; i++) {
        const uint64_t guess = sorted_ids_guess(layer, keys[wanted[i]]);
        __builtin_prefetch(layer->keys + guess);
    }
    const float *found[KEYS_AT_ONCE];
    uint8_t places[KEYS_AT_ONCE];
    size_t found_count = 0;
    for (size_t i = 0; i < count; i++) {
        const uint8_t place = wanted[i];
        const float *weights = sorted_ids_find(layer, keys[place]);
        if (weights != NULL) {
            __builtin_prefetch(weights);
            __builtin_prefetch(weights + width - 1);
            found[found_count] = weights;
            places[found_count++] = place;
        } else {
            wanted[i - found_count] = place;
        }
    }
    for (size_t i = 0; i < found_count; i++) {
        memcpy(values + places[i] * width, found[i], width * sizeof *values);
    }
    return count - found_count;
}

void sorted_ids_pull(const sorted_ids *const *layers, size_t layer_count, const uint64_t *keys,
                     size_t count, float *values)
{
    const size_t width = layers[0]->width;
    for (size_t first = 0; first < count; first += KEYS_AT_ONCE) {
        uint8_t wanted[KEYS_AT_ONCE];
        size_t left = MIN(KEYS_AT_ONCE, count - first);
        for (size_t i = 0; i < left; i++) {
            wanted[i] = (uint8_t)i;
        }
        for (size_t layer = layer_count; layer-- > 0;) {
            left = pull_from(layers[layer], keys + first, wanted, left, values + first * width);
        }
        for (size_t i = 0; i < left; i++) {
            memset(values + (first + wanted[i]) * width, 0, width * sizeof *values);
        }
    }
}

/* --- Merging --- */

/* Where a merged id comes from: its layer, plus MODEL_MAX_LAYERS times its number there. */
typedef uint64_t id_source;

/* The last layer above the first whose next key is the least, or 0 if they have none left. */
static size_t next_layer(const sorted_ids *layers, size_t layer_count, const uint64_t *next)
{
    size_t best = 0;
    uint64_t least = UINT64_MAX;
    for (size_t i = 1; i < layer_count; i++) {
        if (next[i] < layers[i].count && layers[i].keys[next[i]] <= least) {
            least = layers[i].keys[next[i]];
            best = i;
        }
    }
    return best;
}

/* Lists the source of each merged id, in order of key, and returns their count. */
static uint64_t list_sources(const sorted_ids *layers, size_t layer_count, bool keeps_removed,
                             id_source *out)
{
    uint64_t next[MODEL_MAX_LAYERS] = {0};
    uint64_t count = 0;
    for (size_t top; (top = next_layer(layers, layer_count, next)) > 0;) {
        const uint64_t key = layers[top].keys[next[top]];
        while (next[0] < layers[0].count && layers[0].keys[next[0]] < key) {
            out[count++] = MODEL_MAX_LAYERS * next[0]++;
        }
        if (keeps_removed || layers[top].idle_runs[next[top]] != MODEL_REMOVED) {
            out[count++] = top + MODEL_MAX_LAYERS * next[top];
        }
        for (size_t i = 0; i <= top; i++) {
            next[i] += next[i] < layers[i].count && layers[i].keys[next[i]] == key;
        }
    }
    while (next[0] < layers[0].count) {
        out[count++] = MODEL_MAX_LAYERS * next[0]++;
    }
    return count;
}

static const char *tensor_of(const sorted_ids *self, id_tensor which)
{
    const void *const tensors[ID_TENSOR_COUNT] = {self->keys, self->weights, self->accumulators,
                                                  self->idle_runs};
    return tensors[which];
}

static void copy_tensor(const sorted_ids *layers, size_t layer_count, const id_source *sources,
                        id_tensor which, size_t row_bytes, const sorted_ids *out)
{
    const char *from[MODEL_MAX_LAYERS];
    for (size_t i = 0; i < layer_count; i++) {
        from[i] = tensor_of(&layers[i], which);
    }
    char *to = (char *)tensor_of(out, which);
    const char *passed = from[0]; /* The first layer is not needed before this address. */
    for (uint64_t i = 0; i < out->count; i++) {
        const size_t layer = sources[i] % MODEL_MAX_LAYERS;
        const char *row = from[layer] + sources[i] / MODEL_MAX_LAYERS * row_bytes;
        memcpy(to + i * row_bytes, row, row_bytes);
        passed = layer == 0 ? row : passed;
        if (i % COPIED_AT_ONCE == 0) {
            pages_release_front(&layers[0].tensors, (size_t)(passed - layers[0].tensors.at));
        }
    }
}

muster_status sorted_ids_merge(const sorted_ids *layers, size_t layer_count, const graph *of,
                               bool is_delta, sorted_ids *out, muster_error *error)
{
    assert(layer_count >= 1 && layer_count <= MODEL_MAX_LAYERS);
    uint64_t most = 0;
    for (size_t i = 0; i < layer_count; i++) {
        most += layers[i].count;
    }
    SCOPED(pages_free) pages listed = {0};
    TRY(tensor_memory_reserve(MAX(most, 1) * sizeof(id_source), &listed, error));
    id_source *sources = (id_source *)listed.at;
    const uint64_t count = list_sources(layers, layer_count, is_delta, sources);
    uint64_t bytes;
    TRY(sorted_ids_reserve(out, of, count, layers[0].accumulators != NULL, &bytes, error));
    const model_layout layout = model_layout_of(of, count, NULL);
    for (id_tensor which = 0; which < ID_TENSOR_COUNT && tensor_of(out, which) != NULL; which++) {
        copy_tensor(layers, layer_count, sources, which, layout.row_bytes[which], out);
    }
    return MUSTER_OK;
}

void sorted_ids_free(sorted_ids *self)
{
    pages_free(&self->tensors);
    free(self->prefix_starts);
    *self = (sorted_ids){0};
}
