#include "model/pairs.h"

pair_count pairs_count(const uint64_t *const *rows, const float *logits, size_t count)
{
    float by_label[2][PAIRS_MAX_ROWS];
    size_t counts[2] = {0};
    for (size_t i = 0; i < MIN(count, PAIRS_MAX_ROWS); i++) {
        const bool label = row_label(rows[i]);
        by_label[label][counts[label]++] = logits[i];
    }
    uint32_t halves = 0;
    for (size_t positive = 0; positive < counts[1]; positive++) {
        const float logit = by_label[1][positive];
        for (size_t i = 0; i < counts[0]; i++) {
            halves += (uint32_t)(logit > by_label[0][i]) + (uint32_t)(logit >= by_label[0][i]);
        }
    }
    return (pair_count){(double)(counts[0] * counts[1]), halves / 2.0};
}
