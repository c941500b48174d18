/* A crew for one party of two. It has another crew compute this party's parts of each batch, and
 * trades sums and gradients with the other party between them. */
#ifndef MUSTER_TRAIN_PARTY_CREW_H
#define MUSTER_TRAIN_PARTY_CREW_H

#include "cluster/hub.h"
#include "train/crew.h"
#include "train/partner.h"
#include "train/schedule.h"

/* Wraps *inner, and puts itself in its place. Borrows the rest. */
MUST_USE muster_status party_crew_wrap(partner *other, const plan *steps, const schedule *planned,
                                       hub *links, crew **inner, muster_error *error);

#endif
