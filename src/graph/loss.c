#include "graph/loss.h"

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
