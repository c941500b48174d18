/* The optimizers. Each takes one step on a weight w with its gradient g.
 *
 * SGD      g += l2 w;  w -= rate g
 *
 * Adagrad  g += l2 w;  n += g^2;  w -= rate g / sqrt(n)
 *          Duchi, Hazan and Singer, 2011. The accumulator n starts above zero.
 *
 * FTRL     z += g - (sqrt(n + g^2) - sqrt(n)) w / rate;  n += g^2;
 *          w = -sign(z) max(|z| - l1, 0) / (sqrt(n) / rate + l2)
 *          McMahan and others, 2013, algorithm 1, with beta folded into the first n. The dual is z.
 *          Only an entry's first weight has the l1.
 *
 * Adam     g += l2 w;  m += (1 - beta1) (g - m);  v += (1 - beta2) (g^2 - v);
 *          w -= rate (m / (1 - beta1^t)) / (sqrt(v / (1 - beta2^t)) + epsilon)
 *          Kingma and Ba, 2015, algorithm 1. Each entry counts its own steps t.
 *
 * kernel/optimizer_formulas.h has Adagrad, FTRL and Adam as code, for the CPU and the GPU. */
#ifndef MUSTER_TABLE_OPTIMIZER_H
#define MUSTER_TABLE_OPTIMIZER_H

#include "table/table.h"

/* Starts an entry's optimizer afresh around the weights that it has. `first` is the accumulator of
 * its first weight, and `others` that of each later one. */
void optimizer_reset(const entry_rules *rules, float first, float others, entry *out);

/* Steps 1 to TABLE_FIND_AT_ONCE entries with sums[count][width], which it may overwrite. */
void optimizer_step(const entry_rules *rules, const cpu_kernel *kernel, entry *const *entries,
                    float *sums, size_t count);

/* The constants of Adam's step number `t`, counted from 1, with both corrections folded in. */
kernel_adam optimizer_adam_at(double rate, uint64_t t);

#endif
