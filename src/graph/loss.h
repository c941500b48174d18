/* What a head's logit means: the prediction, and the loss against the truth. The GPU module
 * includes this header too, so it must stay valid C++. */
#ifndef MUSTER_GRAPH_LOSS_H
#define MUSTER_GRAPH_LOSS_H

#include "features/head.h"
#include "kernel/logistic.h"

#define LOSS_LOGIT_CLIP 7.0f
/* Centring takes a slice's mean gradient as if it had so many more rows with none. That leaves the
 * bias some gradient, and a very small slice nearly all of its own. */
#define CENTRING_SPARE_WEIGHT 32
#define LOSS_MOST_LOG_RATIO 30 /* Of a prediction to the mean, under a log link. */

static inline float sigmoid(float logit)
{
    return logistic_loss(logit, 1).prediction;
}

/* For a label that was flipped with the chance `flip`: a loss whose mean over the flips is the true
 * label's. That loss has no floor, so it stops at a logit of LOSS_LOGIT_CLIP. The gradient is
 * scaled by 1 - 2 * flip, which keeps it within 1 as usual. */
ANYWHERE static inline row_loss flipped_logistic_loss(float logit, bool label, float flip)
{
    row_loss out = logistic_loss(logit, label);
    if (flip == 0) {
        return out;
    }
    const float clipped = logit > LOSS_LOGIT_CLIP    ? LOSS_LOGIT_CLIP
                          : logit < -LOSS_LOGIT_CLIP ? -LOSS_LOGIT_CLIP
                                                     : logit;
    out.dlogit += flip * (1 - 2 * out.prediction);
    out.dlogit = clipped != logit && out.dlogit * logit < 0 ? 0 : out.dlogit;
    /* The other label's loss differs from this one's by the logit. */
    out.loss = logistic_loss(clipped, label).loss -
               (double)(label ? clipped : -clipped) * flip / (1 - 2 * (double)flip);
    return out;
}

/* Under a log link, the rise in the prediction's logarithm for each unit of the logit. */
ANYWHERE static inline double target_log_slope(const head_rule *rule)
{
    return MIN((double)rule->deviation / rule->mean / 2, 1);
}

/* prediction = mean + logit * deviation / 2 */
ANYWHERE static inline row_loss squared_loss(const head_rule *rule, float logit, float target)
{
    const double prediction = rule->mean + (double)logit * rule->deviation / 2;
    const double error = (prediction - target) / rule->deviation;
    return (row_loss){
        .prediction = (float)prediction, .dlogit = (float)(error / 2), .loss = error * error / 2};
}

/* prediction = mean * exp(logit * slope). Near the mean, the slope and the loss's unit make this
 * agree with squared_loss(). Below, y is the target and mu the prediction, both over the mean. */
ANYWHERE static inline row_loss log_link_loss(const head_rule *rule, float logit, float target)
{
    const double variation = (double)rule->deviation / rule->mean;
    const double slope = target_log_slope(rule);
    const double unit = 2 * variation * slope;
    const double log_mu = MAX(-LOSS_MOST_LOG_RATIO, MIN(logit * slope, LOSS_MOST_LOG_RATIO));
    const double mu = isnan(logit) ? NAN : repeatable_exp(log_mu);
    const double y = (double)target / rule->mean;
    double loss = mu - y + (y > 0 ? y * (repeatable_log(y) - log_mu) : 0);
    double dlog_mu = mu - y;
    if (rule->loss == LOSS_TWEEDIE) {
        const double gap = sqrt(y) - sqrt(mu);
        loss = 2 * gap * gap / sqrt(mu);
        dlog_mu /= sqrt(mu);
    }
    return (row_loss){.prediction = (float)(rule->mean * mu),
                      .dlogit = (float)(dlog_mu * slope / unit),
                      .loss = loss / unit};
}

/* The loss of a target. It is half the deviance, in units that give every target about the
 * gradients of a label. Always predicting the mean then costs about 0.5. */
ANYWHERE static inline row_loss target_loss(const head_rule *rule, float logit, float target)
{
    return rule->loss == LOSS_SQUARED ? squared_loss(rule, logit, target)
                                      : log_link_loss(rule, logit, target);
}

/* The second derivative of target_loss() by the logit, for a target that equals the prediction. */
float target_hessian(const head_rule *rule, float prediction);

/* The loss that training lowers. A label's rows are taken as they were sampled. */
ANYWHERE static inline row_loss head_loss(const head_rule *rule, float logit, float truth,
                                          float flip)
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
