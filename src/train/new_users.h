/* How often a model will meet a user whom it has never seen. */
#ifndef MUSTER_TRAIN_NEW_USERS_H
#define MUSTER_TRAIN_NEW_USERS_H

#include "train/training_data.h"

/* Estimates the share of the validation rows whose user is in no training row. The schema must have
 * a user. The share is 0 if there are no validation rows. */
MUST_USE muster_status new_users_share(const training_data *data, double *share,
                                       muster_error *error);

#endif
