/* Carries the graph and the dense weights of the model of --init-from, the parent, over to a run
 * that has added or dropped columns.
 *
 * A weight is the parent's if its node's name, and the fields that its row and column stand for,
 * are the parent's. A layer that reads one sequence follows that column, whose number may change.
 * Any other weight starts as in a new model. An added column's ids are unknown and so score as
 * zeros, which leaves every prediction as it was until they are learned. An added sequence is the
 * exception, since it lists ids that the parent knows. */
#ifndef MUSTER_INHERIT_COLUMNS_H
#define MUSTER_INHERIT_COLUMNS_H

#include "graph/initial_weights.h"
#include "model/model.h"

/* Completes `network`, which the zoo has built for the rows of `store`, with the field scales of a
 * new model if the parent has any. If its fields are the parent's, it becomes the parent's graph,
 * since the zoo's function may have changed. Otherwise the fields that stay get the parent's
 * scales. */
MUST_USE muster_status inherit_graph(const model *parent, const feature_store *store,
                                     graph *network, muster_error *error);

/* Writes all the dense weights of the graph that inherit_graph() has given. */
MUST_USE muster_status inherit_dense(const model *parent, const feature_store *store,
                                     const graph *network, weight_initializer how, float *out,
                                     muster_error *error);

/* Tells the user of each column that `store` has and the parent lacks, or the other way round. */
MUST_USE muster_status inherit_report_columns(const model *parent, const feature_store *store,
                                              job_events *events, muster_error *error);

#endif
