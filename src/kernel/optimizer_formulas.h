/* The optimizers' steps on one weight. The CPU's loops and the GPU's kernels both call these.
 * table/optimizer.h has the mathematics and its sources. */
#ifndef MUSTER_KERNEL_OPTIMIZER_FORMULAS_H
#define MUSTER_KERNEL_OPTIMIZER_FORMULAS_H

#include "base/anywhere.h"

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

#define KERNEL_ADAM_BETA1 0.9f
#define KERNEL_ADAM_BETA2 0.999f

/* The settings of Adagrad and FTRL. */
typedef struct {
    float rate; /* The learning rate. */
    float l1;   /* FTRL only, and only on a row's first weight. */
    float l2;   /* On every weight. */
} kernel_rates;

/* The constants of one step of Adam. Both have the correction for the moments' bias in them. */
typedef struct {
    float rate;    /* The learning rate. */
    float epsilon; /* Keeps the divisor above zero. */
} kernel_adam;

ANYWHERE static inline void adagrad_step(float *weight, float *accumulator, float gradient,
                                         kernel_rates rates)
{
    const float penalised = gradient + rates.l2 * *weight;
    *accumulator += penalised * penalised;
    *weight -= rates.rate * penalised / sqrtf(*accumulator);
}

/* A step of FTRL-Proximal with no l1. */
ANYWHERE static inline void ftrl_step(float *weight, float *accumulator, float *dual,
                                      float gradient, kernel_rates rates)
{
    const float before = sqrtf(*accumulator);
    *accumulator += gradient * gradient;
    const float after = sqrtf(*accumulator);
    *dual += gradient - (after - before) / rates.rate * *weight;
    *weight = -*dual / (after / rates.rate + rates.l2);
}

/* After ftrl_step(), the weight that the l1 leaves. */
ANYWHERE static inline float ftrl_sparse_weight(float accumulator, float dual, kernel_rates rates)
{
    const float excess = fabsf(dual) - rates.l1;
    const float scale = sqrtf(accumulator) / rates.rate + rates.l2;
    return excess > 0 ? -copysignf(excess, dual) / scale : 0;
}

/* The dual from which FTRL would derive exactly this weight, with no l1. */
ANYWHERE static inline float ftrl_dual_of(float weight, float accumulator, kernel_rates rates)
{
    return -weight * (sqrtf(accumulator) / rates.rate + rates.l2);
}

/* Lowers those of an entry's accumulators that have passed a ceiling. `floats` has `width` weights,
 * as many accumulators, and under FTRL as many duals, which must go on giving the same weights. */
ANYWHERE static inline void limit_accumulators(float *floats, size_t width, bool is_ftrl,
                                               float ceiling, kernel_rates rates)
{
    float *accumulators = floats + width;
    for (size_t k = 0; is_ftrl && k < width; k++) {
        if (accumulators[k] > ceiling) {
            floats[2 * width + k] +=
                floats[k] * (sqrtf(accumulators[k]) - sqrtf(ceiling)) / rates.rate;
        }
    }
    for (size_t k = 0; k < width; k++) {
        accumulators[k] = accumulators[k] < ceiling ? accumulators[k] : ceiling;
    }
}

ANYWHERE static inline void adam_step(float *weight, float *mean, float *square, float gradient,
                                      kernel_adam step)
{
    *mean += (1 - KERNEL_ADAM_BETA1) * (gradient - *mean);
    *square += (1 - KERNEL_ADAM_BETA2) * (gradient * gradient - *square);
    *weight -= step.rate * *mean / (sqrtf(*square) + step.epsilon);
}

/* The average of a weight over the steps (table/average.h). The steps that `average` covers have
 * the share `kept` in it, and all later ones have had `weight`. */
ANYWHERE static inline float average_with(float average, float weight, float kept)
{
    return weight + (average - weight) * kept;
}

#endif
