#include "table/optimizer.h"

#include <math.h>

#define ADAM_EPSILON 1e-8

void optimizer_reset(const entry_rules *rules, float first, float others, entry *out)
{
    const size_t width = rules->width;
    float *floats = out->floats;
    out->idle_runs = 0;
    if (rules->optimizer == MUSTER_ADAM) {
        memset(floats + width, 0, 2 * width * sizeof *floats);
        return;
    }
    floats[width] = first;
    for (size_t k = 1; k < width; k++) {
        floats[width + k] = others;
    }
    if (rules->optimizer != MUSTER_FTRL) {
        return;
    }
    for (size_t k = 0; k < width; k++) {
        floats[2 * width + k] = ftrl_dual_of(floats[k], floats[width + k], rules->rates);
    }
    floats[2 * width] -= floats[0] != 0 ? copysignf(rules->rates.l1, floats[0]) : 0;
}

kernel_adam optimizer_adam_at(double rate, uint64_t t)
{
    const double mean_bias = 1 - pow(KERNEL_ADAM_BETA1, (double)t);
    const double root_bias = sqrt(1 - pow(KERNEL_ADAM_BETA2, (double)t));
    return (kernel_adam){.rate = (float)(rate * root_bias / mean_bias),
                         .epsilon = (float)(ADAM_EPSILON * root_bias)};
}

static void step_sgd(const entry_rules *rules, float *weights, const float *sum)
{
    for (size_t k = 0; k < rules->width; k++) {
        weights[k] -= rules->rates.rate * (sum[k] + rules->rates.l2 * weights[k]);
    }
}

static void step_adam(const entry_rules *rules, const cpu_kernel *kernel, entry *row, float *sum)
{
    const size_t width = rules->width;
    float *weights = row->floats;
    for (size_t k = 0; k < width; k++) {
        sum[k] += rules->rates.l2 * weights[k];
    }
    row->adam_steps += row->adam_steps < UINT32_MAX;
    kernel->adam(weights, weights + width, weights + 2 * width, sum, width,
                 optimizer_adam_at(rules->rates.rate, row->adam_steps));
}

void optimizer_step(const entry_rules *rules, const cpu_kernel *kernel, entry *const *entries,
                    float *sums, size_t count)
{
    assert(count > 0 && count <= TABLE_FIND_AT_ONCE);
    if (rules->optimizer == MUSTER_ADAM || rules->optimizer == MUSTER_SGD) {
        for (size_t i = 0; i < count; i++) {
            if (rules->optimizer == MUSTER_ADAM) {
                step_adam(rules, kernel, entries[i], sums + i * rules->width);
            } else {
                step_sgd(rules, entries[i]->floats, sums + i * rules->width);
            }
        }
        return;
    }
    float *rows[TABLE_FIND_AT_ONCE];
    for (size_t i = 0; i < count; i++) {
        rows[i] = entries[i]->floats;
    }
    (rules->optimizer == MUSTER_FTRL ? kernel->ftrl : kernel->adagrad)(rows, sums, count,
                                                                       rules->width, rules->rates);
    for (size_t i = 0; i < count; i++) {
        entries[i]->idle_runs = 0;
    }
}
