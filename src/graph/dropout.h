/* Which units dropout removes. That depends only on the step, the row's place in its batch, the
 * layer and the unit, so every slice size, thread and GPU drops the same ones. */
#ifndef MUSTER_GRAPH_DROPOUT_H
#define MUSTER_GRAPH_DROPOUT_H

#include "base/random.h"
#include "graph/op_call.h"

/* A row has a stream of its own for each of so many layers. Further layers start over in another
 * stream of the step. */
#define DROPOUT_LAYERS 8

/* The random bits for one row of one layer. */
ANYWHERE static inline uint64_t dropout_stream(dropout_draws draws, size_t row, size_t layer)
{
    return random_at(draws.stream + layer / DROPOUT_LAYERS,
                     (draws.first_row + row) * DROPOUT_LAYERS + layer % DROPOUT_LAYERS);
}

/* Four draws of 16 bits, lowest first, for the four units that `unit` is among. */
ANYWHERE static inline uint64_t dropout_four_draws(uint64_t stream, size_t unit)
{
    return random_at(stream, unit - unit % 4);
}

/* A unit is dropped if its draw is below this. */
ANYWHERE static inline uint32_t dropout_threshold(dropout_draws draws)
{
    return (uint32_t)(draws.rate * 65536);
}

/* Whether training hides a row's history, by the draws of history_dropout_at(). */
static inline bool dropout_hides_history(dropout_draws draws, size_t row)
{
    return (uint16_t)random_at(draws.stream, draws.first_row + row) < dropout_threshold(draws);
}

/* What the units that stay are multiplied by, which keeps their mean. */
ANYWHERE static inline float dropout_gain(dropout_draws draws)
{
    return 1 / (1 - draws.rate);
}

#endif
