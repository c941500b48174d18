/* How often a model will meet a user whom it has never seen. */
#ifndef MUSTER_TRAINING_DATA_NEW_USERS_H
#define MUSTER_TRAINING_DATA_NEW_USERS_H

#include "training_data/training_data.h"

/* Estimates the share of the validation rows whose user is new: in no training row, and at first
 * without a history. So a user is not new whose history comes from the model of --init-from, or
 * from a column. The rows must have histories. The share is 0 if there are no validation rows. */
MUST_USE muster_status new_users_share(const training_data *data, double *share,
                                       muster_error *error);

#endif
