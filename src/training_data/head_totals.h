/* The weighted sums of the labels and targets of a set of rows. */
#ifndef MUSTER_TRAINING_DATA_HEAD_TOTALS_H
#define MUSTER_TRAINING_DATA_HEAD_TOTALS_H

#include "dataset/row_set.h"

/* Over the rows that observe one head and have a weight above zero. */
typedef struct {
    double weight;  /* The sum of their weights. */
    double sum;     /* The weighted sum of their labels or targets. */
    double squares; /* The weighted sum of the squared distances from the mean, for a target. */
    float least;    /* Of their labels or targets. */
    float most;
} head_total;

typedef struct {
    double weight; /* The sum of all the rows' weights. */
    head_total heads[MAX_HEADS];
} head_totals;

/* Adds up the rows of `set`. If `are_unweighted`, every row's weight is known to be 1, which may
 * save a pass over them. */
MUST_USE muster_status head_totals_of(const row_set *set, bool are_unweighted, head_totals *out,
                                      muster_error *error);

/* Sets *out to the sum over the targets of their mean loss, if every row of `set` is predicted to
 * be the mean. `totals` are those of the set, and `rules` those of training, which give the loss
 * its units. */
MUST_USE muster_status head_totals_target_loss(const row_set *set, const head_totals *totals,
                                               const head_rule *rules, double *out,
                                               muster_error *error);

static inline double head_total_mean(const head_total *self)
{
    return self->sum / self->weight;
}

/* `rule` with the mean and the deviation of these rows. */
static inline head_rule head_total_fit(const head_total *self, head_rule rule)
{
    rule.mean = (float)head_total_mean(self);
    rule.deviation = (float)sqrt(self->squares / self->weight);
    return rule;
}

#endif
