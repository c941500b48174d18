#include "table/entry.h"

#include "base/random.h"
#include "table/optimizer.h"

typedef float four_floats __attribute__((vector_size(16)));
typedef int32_t four_integers __attribute__((vector_size(16)));
typedef uint16_t four_draws __attribute__((vector_size(8)));

/* What random_centred() gives for each 16 bits of a word, lowest first. */
static four_floats four_centred(uint64_t bits)
{
    const four_integers draws = __builtin_convertvector((four_draws)bits, four_integers);
    return (__builtin_convertvector(draws, four_floats) - 32767.5f) * (1.7320508f / 32768);
}

void entry_first_weights(const entry_rules *rules, uint64_t key, float *weights)
{
    const float deviation = rules->deviation;
    weights[0] = 0;
    if (rules->width == 1 && !rules->is_all_embedding) {
        return;
    }
    const uint64_t stream = random_stream(rules->seed, RANDOM_EMBEDDING, key);
    if (rules->is_all_embedding) {
        for (size_t k = 0; k < rules->width; k++) {
            weights[k] = deviation > 0 ? deviation * random_centred(random_at(stream, k)) : 0;
        }
        return;
    }
    const size_t dim = rules->width - 1;
    size_t k = 0;
    for (; k + 4 <= dim; k += 4) {
        const four_floats some = deviation * four_centred(random_at(stream, k));
        memcpy(weights + 1 + k, &some, sizeof some);
    }
    for (uint64_t bits = k < dim ? random_at(stream, k) : 0; k < dim; k++, bits >>= 16) {
        weights[1 + k] = deviation * random_centred(bits);
    }
}

void entry_start(const entry_rules *rules, uint64_t key, entry *out)
{
    out->key = key;
    entry_first_weights(rules, key, out->floats);
    optimizer_reset(rules, rules->accumulator, rules->accumulator, out);
    if (rules->average_share > 0) {
        memset(out->floats + entry_optimizer_floats(rules), 0,
               rules->width * sizeof(float) + sizeof(double));
    }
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
    optimizer_reset(rules, summary[0], summary[entry_summary_width(rules->width) - 1], out);
}
