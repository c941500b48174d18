/* Times the matrix products of a graph's layers, to tell whether a kernel suits the model. */
#ifndef MUSTER_GRAPH_PRODUCT_TIMING_H
#define MUSTER_GRAPH_PRODUCT_TIMING_H

#include "graph/op.h"

/* Sets `ratio` to the time that the layers of a training slice take with `chosen`, over their time
 * with `usual`. It is 1 if the graph has no layers. This takes as long as a few slices. */
MUST_USE muster_status product_time_ratio(const graph *of, size_t rows, const cpu_kernel *chosen,
                                          const cpu_kernel *usual, double *ratio,
                                          muster_error *error);

#endif
