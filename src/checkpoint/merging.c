#include "checkpoint/merging.h"

size_t merging_choose_layer(const manifest *parent, snapshot_sizes sizes)
{
    uint64_t layer_bytes[1 + MANIFEST_MAX_DELTAS];
    for (size_t layer = 0; layer <= parent->delta_count; layer++) {
        layer_bytes[layer] = manifest_layer_bytes(parent, layer);
    }
    return merging_choose_among(layer_bytes, 1 + parent->delta_count, sizes);
}

size_t merging_choose_among(const uint64_t *layer_bytes, size_t count, snapshot_sizes sizes)
{
    uint64_t total = sizes.delta_bytes;
    for (size_t layer = 0; layer < count; layer++) {
        total += layer_bytes[layer];
    }
    size_t layer = count;
    uint64_t written = sizes.delta_bytes; /* At most: an entry that is in several counts once. */
    if (layer > MANIFEST_MAX_DELTAS) {
        /* An older delta is written again only with as much that is newer, so that happens seldom
         * to each entry. */
        do {
            written += layer_bytes[--layer];
        } while (layer > 1 && layer_bytes[layer - 1] <= written);
    }
    const uint64_t half = sizes.base_bytes / 2;
    const bool is_worth_it = sizes.base_bytes >= MERGING_LEAST_BYTES && written <= half &&
                             total <= sizes.base_bytes + half;
    return is_worth_it ? layer : 0;
}
