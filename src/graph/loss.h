/* What a head's logit means: the prediction, and the loss against the truth. */
#ifndef MUSTER_GRAPH_LOSS_H
#define MUSTER_GRAPH_LOSS_H

#include "features/head.h"
#include "kernel/logistic.h"

#define LOSS_LOGIT_CLIP 7.0f

static inline float sigmoid(float logit)
{
    return logistic_loss(logit, 1).prediction;
}

/* For a label that was flipped with the chance `flip`: a loss whose mean over the flips is the true
 * label's. That loss has no floor, so it stops at a logit of LOSS_LOGIT_CLIP. The gradient is
 * scaled by 1 - 2 * flip, which keeps it within 1 as usual. */
row_loss flipped_logistic_loss(float logit, bool label, float flip);

/* The loss of a target. It is half the deviance, in units that give every target about the
 * gradients of a label. Always predicting the mean then costs about 0.5. */
row_loss target_loss(const head_rule *rule, float logit, float target);

/* Under a log link, the rise in the prediction's logarithm for each unit of the logit. */
static inline double target_log_slope(const head_rule *rule)
{
    return MIN((double)rule->deviation / rule->mean / 2, 1);
}

/* The second derivative of target_loss() by the logit, for a target that equals the prediction. */
float target_hessian(const head_rule *rule, float prediction);

/* The loss that training lowers. A label's rows are taken as they were sampled. */
static inline row_loss head_loss(const head_rule *rule, float logit, float truth, float flip)
{
    if (rule->loss != LOSS_LOGISTIC) {
        return target_loss(rule, logit, truth);
    }
    return flip > 0 ? flipped_logistic_loss(logit, truth != 0, flip) : logistic_loss(logit, truth);
}

/* The logit that a label would have if its negatives had not been sampled. A target's
 * is unchanged. */
static inline float head_unsampled_logit(const head_rule *rule, float logit)
{
    return rule->negative_rate > 0 ? logit + (float)repeatable_log(rule->negative_rate) : logit;
}

/* The logit that predicts under the rule `to` what `logit` does under `from`. The rules differ at
 * most in a target's mean and deviation. */
float head_convert_logit(const head_rule *from, const head_rule *to, float logit);

/* What `predict` writes for a logit. */
static inline float head_prediction(const head_rule *rule, float logit)
{
    return rule->loss == LOSS_LOGISTIC ? sigmoid(head_unsampled_logit(rule, logit))
                                       : target_loss(rule, logit, rule->mean).prediction;
}

#endif
