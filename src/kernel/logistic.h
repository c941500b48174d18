/* The loss of a label. It has no branch that a compiler cannot turn into a choice between vectors,
 * so the kernels loop over it. */
#ifndef MUSTER_KERNEL_LOGISTIC_H
#define MUSTER_KERNEL_LOGISTIC_H

#include "base/error.h"
#include "base/exponential.h"

/* What one head makes of one row. */
typedef struct {
    float prediction; /* A label's probability, or a target's value. */
    float dlogit;     /* The gradient of the loss by the logit. */
    double loss;      /* Before the row's weight. */
} row_loss;

/* `label` is from 0 to 1. */
ANYWHERE static inline row_loss logistic_loss(float logit, float label)
{
    const double smaller = repeatable_exp(-fabs((double)logit)); /* The less likely label's odds. */
    const float probability = (float)((logit >= 0 ? 1 : smaller) / (1 + smaller));
    return (row_loss){.prediction = probability,
                      .dlogit = probability - label,
                      .loss = MAX(logit, 0) - (double)logit * label + repeatable_log(1 + smaller)};
}

#endif
