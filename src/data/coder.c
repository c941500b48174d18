#include "data/coder.h"

#include <stdio.h>

static size_t bin_of(const field *of, double value)
{
    if (of->edge_count == 0) {
        return 0;
    }
    size_t low = 0;
    for (size_t count = of->edge_count; count > 1; count -= count / 2) {
        low += (of->edges[low + count / 2 - 1] <= value) * (count / 2);
    }
    return low + (of->edges[low] <= value);
}

void coder_prepare(field_coder *self, const field *of)
{
    self->field = of;
    self->kind = of->kind;
    self->seed = XXH3_64bits(of->name, strlen(of->name));
    self->missing_key = self->bin_keys[0] = coder_text_key(self, span_of(""));
    if (of->kind != FIELD_NUMBER) {
        return;
    }
    for (size_t bin = 0; bin <= of->edge_count; bin++) {
        char digits[24];
        snprintf(digits, sizeof digits, "%zu", bin);
        self->bin_keys[1 + bin] = coder_text_key(self, span_of(digits));
    }
    self->small_bins[0] = 0;
    for (size_t count = 0; count < CODER_SMALL_COUNTS; count++) {
        self->small_bins[1 + count] = (uint16_t)(1 + bin_of(of, (double)count));
    }
}

uint64_t coder_number_key(const field_coder *self, double value)
{
    return self->bin_keys[1 + bin_of(self->field, value)];
}
