#include "party/leak.h"

#define EVERY_ROWS 8
/* Bins of the squared norm: four for each power of 2 from 2^-48 on, read off the float's bits. */
#define BIN_SHIFT 21
#define LOWEST_BIN ((127 - 48) * 4)

static size_t norm_bin(const float *gradient, size_t width)
{
    float squares = 0;
    for (size_t i = 0; i < width; i++) {
        squares += gradient[i] * gradient[i];
    }
    uint32_t bits;
    memcpy(&bits, &squares, sizeof bits);
    return MIN(MAX(bits >> BIN_SHIFT, LOWEST_BIN) - LOWEST_BIN, LEAK_BINS - 1);
}

void leak_record(leak *self, const row_list *batch, const float *sent, size_t width)
{
    for (size_t row = 0; row < batch->count; row += EVERY_ROWS) {
        const float *gradient = sent + row * width;
        const bool label = row_true_label(batch->at[row]);
        self->counts[LEAK_BY_NORM][norm_bin(gradient, width)][label]++;
        self->counts[LEAK_BY_DIRECTION][(gradient[0] < 0) + (gradient[0] <= 0)][label]++;
    }
}

double leak_auc(const leak *self, leak_guess guess)
{
    double below[2] = {0};
    double ordered = 0;
    for (size_t bin = 0; bin < LEAK_BINS; bin++) {
        const uint64_t *tied = self->counts[guess][bin];
        ordered += (double)tied[1] * (below[0] + (double)tied[0] / 2);
        below[0] += (double)tied[0];
        below[1] += (double)tied[1];
    }
    const double auc = below[0] > 0 && below[1] > 0 ? ordered / (below[0] * below[1]) : NAN;
    return auc < 0.5 ? 1 - auc : auc; /* A guess that is mostly wrong can be turned round. */
}

json_t *leak_to_json(const leak *self)
{
    json_t *bins = json_array();
    for (int i = 0; i < LEAK_GUESSES * LEAK_BINS; i++) {
        const uint64_t *counts = self->counts[i / LEAK_BINS][i % LEAK_BINS];
        if (counts[0] + counts[1] > 0) {
            json_array_append_new(
                bins, json_pack("[iII]", i, (json_int_t)counts[0], (json_int_t)counts[1]));
        }
    }
    return bins;
}

void leak_from_json(leak *self, const json_t *from)
{
    *self = (leak){0};
    for (size_t i = 0; i < json_array_size(from); i++) {
        int bin;
        json_int_t counts[2];
        if (json_unpack(json_array_get(from, i), "[iII]", &bin, &counts[0], &counts[1]) == 0 &&
            bin >= 0 && bin < LEAK_GUESSES * LEAK_BINS) {
            memcpy(self->counts[bin / LEAK_BINS][bin % LEAK_BINS], counts, sizeof counts);
        }
    }
}
