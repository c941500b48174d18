#include "support.h"

#include "train/schedule.h"

#define LEAST_GAIN 0.01

/* One story, told in order. A row's index is its step. */
static const struct {
    const char *claim;
    double logloss;
    uint64_t best_step;
    uint64_t stale;
    uint64_t most_stale;
} ROWS[] = {
    {"the first validation is the best", 0.7, 0, 0, 0},
    {"a gain renews patience", 0.6, 1, 0, 0},
    {"a loss uses some up", 0.65, 1, 1, 0},
    {"a tie keeps the earlier model", 0.6, 1, 2, 1},
    {"a small gain is the best, but does not renew it", 0.594, 4, 3, 2},
    {"small gains add up", 0.588, 5, 0, 3},
    {"the longest wait is remembered", 0.9, 5, 1, 3},
};

static void tell_story(bool restarts)
{
    stopping it = STOPPING_START;
    for (uint64_t step = 0; step < COUNT_OF(ROWS); step++) {
        if (restarts) {
            json_t *saved = stopping_to_json(&it);
            it = stopping_from_json(saved, it.best_step);
            json_decref(saved);
        }
        const evaluation scored = {.loss = ROWS[step].logloss, .heads = {{.auc = (double)step}}};
        stopping_go_on(&it);
        stopping_record(&it, step, &scored, LEAST_GAIN);
        const uint64_t best = ROWS[step].best_step;
        EXPECT(it.best_step == best && it.best.loss == ROWS[best].logloss &&
                   it.best.heads[0].auc == (double)best && it.stale == ROWS[step].stale &&
                   it.most_stale == ROWS[step].most_stale,
               "%s", ROWS[step].claim);
    }
}

static void patience_runs_from_the_last_real_gain(void **state)
{
    tell_story(false);
}

static void a_restart_at_any_point_changes_nothing(void **state)
{
    tell_story(true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patience_runs_from_the_last_real_gain),
        cmocka_unit_test(a_restart_at_any_point_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
