/* The heads' losses, and the exp and log under them. */
#include "support.h"

#include "graph/loss.h"

#include <float.h>

static void exp_and_log_agree_with_libm(void **state)
{
    dice luck = {.seed = 1};
    for (size_t i = 0; i < 200000; i++) {
        const double x = ldexp((double)(int64_t)roll(&luck), -63) * (i % 2 == 0 ? 700 : 2);
        EXPECT(is_near(repeatable_exp(x), exp(x), 2 * DBL_EPSILON * exp(x)), "exp(%a)", x);
        const double y = exp(x);
        EXPECT(is_near(repeatable_log(y), log(y), 2 * DBL_EPSILON * fabs(log(y))), "log(%a)", y);
    }
    assert_true(repeatable_exp(0) == 1 && repeatable_log(1) == 0);
    assert_true(repeatable_exp(-1e4) == 0 && isinf(repeatable_exp(1e4)));
    assert_true(isnan(repeatable_exp(NAN)) && isnan(repeatable_log(NAN)));
}

static const head_rule RULES[] = {
    {.loss = LOSS_LOGISTIC},
    {.loss = LOSS_SQUARED, .mean = -3, .deviation = 2},
    {.loss = LOSS_POISSON, .mean = 0.6f, .deviation = 0.5f},
    {.loss = LOSS_POISSON, .mean = 0.1f, .deviation = 0.9f},
    {.loss = LOSS_TWEEDIE, .mean = 0.4f, .deviation = 1.5f},
};

static void each_gradient_is_the_slope_of_its_loss(void **state)
{
    static const float truths[] = {0, 0.25f, 1};
    const float step = 1.0f / 128;
    for (size_t i = 0; i < COUNT_OF(RULES) * COUNT_OF(truths); i++) {
        const head_rule *rule = &RULES[i / COUNT_OF(truths)];
        const float truth = truths[i % COUNT_OF(truths)];
        for (int half = -6; half <= 6; half++) {
            const float logit = (float)half / 2;
            const double slope = (head_loss(rule, logit + step, truth, 0).loss -
                                  head_loss(rule, logit - step, truth, 0).loss) /
                                 (2 * step);
            EXPECT(is_near(head_loss(rule, logit, truth, 0).dlogit, slope, 1e-4), "case %zu at %g",
                   i, logit);
        }
    }
}

static void a_targets_loss_is_least_where_it_predicts_the_target(void **state)
{
    for (const head_rule *rule = RULES + 1; rule < RULES + COUNT_OF(RULES); rule++) {
        assert_true(is_near(head_prediction(rule, 0), rule->mean, 1e-6));
        const row_loss exact = target_loss(rule, 1.5f, head_prediction(rule, 1.5f));
        assert_true(is_near(exact.loss, 0, 1e-9) && is_near(exact.dlogit, 0, 1e-6));
        assert_true(isfinite(target_loss(rule, 1e4f, 0).loss));
        assert_true(isnan(target_loss(rule, NAN, 1).loss));
    }
}

/* One positive in 11 kept rows, where one negative in 10 was kept, is one in 101. */
static void a_sampled_label_predicts_the_rate_before_sampling(void **state)
{
    const head_rule sampled = {.negative_rate = 0.1f};
    assert_true(is_near(head_prediction(&sampled, logf(0.1f)), 1.0 / 101, 1e-7));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp_and_log_agree_with_libm),
        cmocka_unit_test(each_gradient_is_the_slope_of_its_loss),
        cmocka_unit_test(a_targets_loss_is_least_where_it_predicts_the_target),
        cmocka_unit_test(a_sampled_label_predicts_the_rate_before_sampling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
