/* Logloss, and exact AUC overall and by group. */
#ifndef MUSTER_MODEL_SCORE_H
#define MUSTER_MODEL_SCORE_H

#include "base/sort.h"

#include <math.h>

/* Memory that scoring takes for each row, at its peak. */
#define SCORE_BYTES_PER_ROW (2 * sizeof(sort_pair))
#define SCORE_CLIP 7.0f

typedef struct {
    float probability;
    float slope; /* Of the loss, by the logit. */
    double loss;
} outcome;

/* Computed in double and then rounded, so that libm's last bit does not reach the model. */
static inline outcome score_logit(float logit, bool label)
{
    const double smaller = exp(-fabs((double)logit)); /* The odds of the less likely label. */
    const double wrong_by = label ? -(double)logit : (double)logit;
    const float probability = (float)((logit >= 0 ? 1 : smaller) / (1 + smaller));
    return (outcome){probability, probability - (float)label, MAX(wrong_by, 0) + log(1 + smaller)};
}

/* For a label that was flipped with the chance `flip`: a loss whose mean over the flips is the true
 * label's. That loss has no floor, so it stops at a logit of SCORE_CLIP. The slope is scaled by
 * 1 - 2 * flip, which keeps it within 1 as usual. */
static inline outcome score_flipped(float logit, bool label, float flip)
{
    if (flip == 0) {
        return score_logit(logit, label);
    }
    const float clipped = logit > SCORE_CLIP    ? SCORE_CLIP
                          : logit < -SCORE_CLIP ? -SCORE_CLIP
                                                : logit;
    outcome judged = score_logit(logit, label);
    judged.slope += flip * (1 - 2 * judged.probability);
    judged.slope = clipped != logit && judged.slope * logit < 0 ? 0 : judged.slope;
    /* The other label's loss differs from this one's by the logit. */
    judged.loss = score_logit(clipped, label).loss -
                  (double)(label ? clipped : -clipped) * flip / (1 - 2 * (double)flip);
    return judged;
}

/* Starts as all zeros, but for `flip`. Rows are summed in the order in which they are added. */
typedef struct {
    float flip; /* The chance that each label was flipped. */
    pair_array rows;
    double loss;
    double weight;
} scores;

/* A figure that the rows do not define, such as AUC with one class, is NaN. */
typedef struct {
    uint64_t rows;
    double logloss;
    double auc;      /* Of the probabilities as floats; a tie counts half. */
    double gauc;     /* The mean of the groups' AUCs by weight, over those with both classes. */
    uint64_t groups; /* How many those are. */
} score_report;

/* `group` is a hash, and may be the same for every row. */
MUST_USE muster_status scores_add(scores *self, float logit, bool label, float weight,
                                  uint64_t group, muster_error *error);

/* Empties `self`. */
MUST_USE muster_status scores_finish(scores *self, score_report *out, muster_error *error);

void scores_free(scores *self);

#endif
