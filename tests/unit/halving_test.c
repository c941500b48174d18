#include "support.h"

#include "tuning/halving.h"

#include <math.h>

static void each_round_keeps_a_third_and_trains_three_times_as_long(void **state)
{
    assert_int_equal(halving_rounds(1), 1);
    assert_int_equal(halving_rounds(3), 1);
    assert_int_equal(halving_rounds(4), 2);
    assert_int_equal(halving_rounds(20), 3);
    assert_int_equal(halving_rows(20, 0, 180000, 1024), 360000);
    assert_int_equal(halving_rows(20, 1, 180000, 1024), 1080000);
    assert_int_equal(halving_rows(20, 2, 180000, 1024), UINT64_MAX);
}

static void a_slow_starter_and_the_defaults_go_on_but_only_the_lowest_loss_wins(void **state)
{
    standing trials[] = {
        {.is_in = true, .loss = 0.9, .outlook = 0.9}, {.is_in = true, .loss = NAN, .outlook = NAN},
        {.is_in = true, .loss = 0.5, .outlook = 0.5}, {.is_in = true, .loss = 0.6, .outlook = 0.6},
        {.is_in = true, .loss = 0.7, .outlook = 0.4}, {.is_in = false, .loss = 0.1, .outlook = 0.1},
    };
    halving_advance(trials, COUNT_OF(trials), 0);
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        assert_int_equal(trials[i].is_in, i == 0 || i == 2 || i == 4);
    }
    halving_advance(trials, COUNT_OF(trials), 1);
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        assert_int_equal(trials[i].is_in, i == 2);
    }
}

static void the_defaults_win_if_every_trial_diverges(void **state)
{
    standing trials[] = {{.is_in = true, .loss = NAN}, {.is_in = true, .loss = NAN}};
    halving_advance(trials, COUNT_OF(trials), 0);
    assert_true(trials[0].is_in && !trials[1].is_in);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_round_keeps_a_third_and_trains_three_times_as_long),
        cmocka_unit_test(a_slow_starter_and_the_defaults_go_on_but_only_the_lowest_loss_wins),
        cmocka_unit_test(the_defaults_win_if_every_trial_diverges),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
