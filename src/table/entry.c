#include "table/entry.h"

#include "base/random.h"

#include <math.h>
#include <string.h>

void entry_first_weights(const entry_rules *rules, uint64_t key, float *weights)
{
    weights[0] = 0;
    if (rules->width == 1) {
        return;
    }
    const uint64_t stream = random_stream(rules->seed, RANDOM_EMBEDDING, key);
    const float deviation = rules->deviation;
    const size_t dim = rules->width - 1;
    uint16_t draws[KERNEL_MAX_DIM];
    for (size_t k = 0; k < dim; k += 4) {
        const uint64_t bits = random_at(stream, k);
        memcpy(draws + k, &bits, sizeof bits);
    }
    for (size_t k = 0; k < dim; k++) {
        weights[1 + k] = deviation * random_centred(draws[k]);
    }
}

/* Sets the optimizer's state around the weights that are there. */
static void set_state(const entry_rules *rules, float linear, float embedding, entry *out)
{
    const size_t width = rules->width;
    float *floats = out->floats;
    floats[width] = linear;
    for (size_t k = 1; k < width; k++) {
        floats[width + k] = embedding;
    }
    if (rules->optimizer != OPTIMIZER_FTRL) {
        return;
    }
    /* The duals from which FTRL would derive exactly these weights. */
    for (size_t k = 0; k < width; k++) {
        floats[2 * width + k] =
            -floats[k] * (sqrtf(floats[width + k]) / rules->rates.rate + rules->rates.l2);
    }
    floats[2 * width] -= floats[0] != 0 ? copysignf(rules->rates.l1, floats[0]) : 0;
}

void entry_start(const entry_rules *rules, uint64_t key, entry *out)
{
    out->key = key;
    out->idle_runs = 0;
    entry_first_weights(rules, key, out->floats);
    set_state(rules, rules->accumulator, rules->accumulator, out);
}

void entry_summarise(const entry_rules *rules, const entry *from, float *summary)
{
    const size_t width = rules->width;
    summary[0] = from->floats[width];
    if (width > 1) {
        float sum = 0;
        for (size_t k = 1; k < width; k++) {
            sum += from->floats[width + k];
        }
        summary[1] = sum / (float)(width - 1);
    }
}

void entry_resume(const entry_rules *rules, const float *weights, const float *summary, entry *out)
{
    memcpy(out->floats, weights, rules->width * sizeof *weights);
    set_state(rules, summary[0], summary[entry_summary_width(rules->width) - 1], out);
}
