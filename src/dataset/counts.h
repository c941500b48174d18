/* A row whose weight counts events stands for that many rows of a log. A random holdout of that log
 * would take some of the events, and so the row is in both sets, each time with a part of its
 * count.
 */
#ifndef MUSTER_DATASET_COUNTS_H
#define MUSTER_DATASET_COUNTS_H

#include <stdint.h>

/* How many of `count` events are held out, if each is with the chance `fraction`, which is below 1.
 * It is a binomial draw that depends only on the arguments. */
uint64_t counts_held_out(uint64_t count, double fraction, uint64_t seed, uint64_t row);

#endif
