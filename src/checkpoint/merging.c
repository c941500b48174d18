#include "checkpoint/merging.h"

size_t merging_choose_layer(const manifest *parent, snapshot_sizes sizes)
{
    uint64_t total = sizes.delta_bytes;
    for (size_t layer = 0; layer <= parent->delta_count; layer++) {
        total += manifest_layer_bytes(parent, layer);
    }
    size_t layer = parent->delta_count + 1;
    uint64_t written = sizes.delta_bytes; /* At most: an entry that is in several counts once. */
    if (layer > MANIFEST_MAX_DELTAS) {
        /* An older delta is written again only with as much that is newer, so that happens seldom
         * to each entry. */
        do {
            written += manifest_layer_bytes(parent, --layer);
        } while (layer > 1 && manifest_layer_bytes(parent, layer - 1) <= written);
    }
    const uint64_t half = sizes.base_bytes / 2;
    const bool is_worth_it = sizes.base_bytes >= MERGING_LEAST_BYTES && written <= half &&
                             total <= sizes.base_bytes + half;
    return is_worth_it ? layer : 0;
}
