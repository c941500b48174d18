/* The crew of a cluster: workers reached through the hub, and the parameters on servers. */
#ifndef MUSTER_TRAIN_CLUSTER_CREW_H
#define MUSTER_TRAIN_CLUSTER_CREW_H

#include "train/crew.h"
#include "train/topology.h"

/* Borrows its arguments. If *out is set, free it even after a failure. */
MUST_USE muster_status cluster_crew_create(task *job, const topology *layout, const plan *steps,
                                           const claim *owner, hub *links, crew **out,
                                           muster_error *error);

#endif
