/* `muster train` with another party, from the greeting to this party's half of the model. */
#ifndef MUSTER_TRAIN_TRAIN_LINKED_H
#define MUSTER_TRAIN_TRAIN_LINKED_H

#include "train/trainer.h"

/* `probed` is what claim_probe() found. */
MUST_USE muster_status train_linked(trainer *run, uint64_t probed, muster_error *error);

#endif
