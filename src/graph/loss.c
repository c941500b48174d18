#include "graph/loss.h"

#define MOST_LOG_RATIO 30 /* Of a prediction to the mean, under a log link. */

row_loss flipped_logistic_loss(float logit, bool label, float flip)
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

/* prediction = mean + logit * deviation / 2 */
static row_loss squared_loss(const head_rule *rule, float logit, float target)
{
    const double prediction = rule->mean + (double)logit * rule->deviation / 2;
    const double error = (prediction - target) / rule->deviation;
    return (row_loss){
        .prediction = (float)prediction, .dlogit = (float)(error / 2), .loss = error * error / 2};
}

/* prediction = mean * exp(logit * slope). Near the mean, the slope and the loss's unit make this
 * agree with squared_loss(). Below, y is the target and mu the prediction, both over the mean. */
static row_loss log_link_loss(const head_rule *rule, float logit, float target)
{
    const double variation = (double)rule->deviation / rule->mean;
    const double slope = target_log_slope(rule);
    const double unit = 2 * variation * slope;
    const double log_mu = MAX(-MOST_LOG_RATIO, MIN(logit * slope, MOST_LOG_RATIO));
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

float target_hessian(const head_rule *rule, float prediction)
{
    if (rule->loss == LOSS_SQUARED) {
        return 0.25f;
    }
    const double mu = (double)prediction / rule->mean;
    const double variation = (double)rule->deviation / rule->mean;
    return (float)((rule->loss == LOSS_TWEEDIE ? sqrt(mu) : mu) * target_log_slope(rule) /
                   (2 * variation));
}

row_loss target_loss(const head_rule *rule, float logit, float target)
{
    return rule->loss == LOSS_SQUARED ? squared_loss(rule, logit, target)
                                      : log_link_loss(rule, logit, target);
}

float head_convert_logit(const head_rule *from, const head_rule *to, float logit)
{
    if (from->loss == LOSS_LOGISTIC) {
        return logit;
    }
    const double prediction = head_prediction(from, logit);
    return (float)(to->loss == LOSS_SQUARED
                       ? (prediction - to->mean) * 2 / to->deviation
                       : repeatable_log(prediction / to->mean) / target_log_slope(to));
}
