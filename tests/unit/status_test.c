/* What the page is drawn from. */
#include "support.h"

#include "base/machine.h"
#include "features/row.h"
#include "graph/loss.h"
#include "model/evaluation.h"
#include "status/history.h"
#include "status/plots.h"
#include "status/progress.h"

static double item(const json_t *object, const char *key, size_t index)
{
    return json_number_value(json_array_get(json_object_get(object, key), index));
}

static void a_long_curve_keeps_its_shape_and_its_end_in_bounded_memory(void **state)
{
    curve it = {0};
    for (int x = 1; x <= 100000; x++) {
        curve_add(&it, x, x + (x % 2 ? 1000 : -1000));
    }
    assert_in_range(it.count, CURVE_MAX_POINTS / 2, CURVE_MAX_POINTS);
    assert_true(it.points[it.count - 1].x == 100000);
    for (size_t i = 0; i < it.count; i++) {
        const double mean = it.points[i].x - ((double)it.points[i].weight - 1) / 2;
        EXPECT(is_near(it.points[i].y, mean, 1e-3), "point %zu", i);
    }
}

static void a_curve_takes_a_step_again_only_after_it_was_cut_back(void **state)
{
    curve it = {0};
    for (int x = 1; x <= 5; x++) {
        curve_add(&it, x, 1);
    }
    curve_add(&it, 5, 2);
    curve_add(&it, 6, NAN);
    assert_int_equal(it.count, 5);
    curve_cut_after(&it, 3);
    curve_add(&it, 4, 2);
    assert_true(it.count == 4 && it.points[3].y == 2);
}

#define LINE(day, step, name, rest)                                                                \
    "{\"time\":\"1970-01-0" day ".000Z\",\"step\":" #step ",\"name\":\"" name "\"," rest "}\n"

static void history_is_read_up_to_a_step_and_leaves_out_the_pause_between_processes(void **state)
{
    /* clang-format off */
    static const char lines[] =
        LINE("1T00:00:02", 0, "start", "\"fields\":{\"opened\":1}")
        LINE("1T00:00:11", 10, "rows_per_second", "\"value\":7")
        LINE("1T00:00:11", 10, "phase_seconds", "\"tags\":{\"phase\":\"pull\"},\"sum\":2")
        LINE("2T00:00:01", 10, "start", "\"fields\":{\"opened\":86400}")
        LINE("2T00:00:02", 10, "start", "\"tags\":{\"member\":\"a\"},\"fields\":{}")
        LINE("2T00:00:05", 20, "rows_per_second", "\"value\":8")
        LINE("2T00:00:05", 20, "phase_seconds", "\"tags\":{\"phase\":\"pull\"},\"sum\":3")
        LINE("2T00:00:05", 20, "auc", "\"tags\":{\"split\":\"valid\"},\"value\":0.75")
        LINE("2T00:00:09", 30, "auc", "\"tags\":{\"split\":\"valid\"},\"value\":0.5");
    /* clang-format on */
    const path name = path_join(*state, "metrics.jsonl");
    EXPECT_OK(file_save(name.text, span_of(lines), &last_error));
    history it;
    history_init(&it);
    history_load(&it, name.text, 25);
    json_t *got = history_to_json(&it, HISTORY_LATEST);
    json_t *want =
        json_loads("{\"rows_per_second\":[[10.0,7.0],[15.0,8.0]],\"valid_auc\":[[20.0,0.75]],"
                   "\"train_auc\":[],\"train_logloss\":[],\"valid_logloss\":[],"
                   "\"valid_recall\":[],\"valid_ndcg\":[]}",
                   0, NULL);
    EXPECT(json_equal(json_object_get(got, "curves"), want), "%s", json_dumps(got, 0));
    assert_true(json_real_at(json_object_get(got, "spent"), "pull") == 5);
    assert_true(json_real_at(got, "seconds") >= 15 && json_real_at(got, "seconds") < 3600);
    json_decref(got);
    json_decref(want);
    history_free(&it);
}

static void history_keeps_the_warnings_and_the_checkpoint_that_follow_its_step(void **state)
{
    /* clang-format off */
    static const char lines[] =
        LINE("1T00:00:02", 12, "checkpoint", "\"type\":\"event\",\"fields\":{\"step\":10}")
        LINE("1T00:00:03", 15, "message", "\"type\":\"event\",\"fields\":{\"text\":\"lost\"}")
        LINE("1T00:00:04", 22, "checkpoint", "\"type\":\"event\",\"fields\":{\"step\":20}");
    /* clang-format on */
    const path name = path_join(*state, "metrics.jsonl");
    EXPECT_OK(file_save(name.text, span_of(lines), &last_error));
    history it;
    history_init(&it);
    history_load(&it, name.text, 10);
    assert_int_equal(json_array_size(it.checkpoints), 1);
    assert_string_equal(json_text_at(json_array_get(it.messages, 0), "text"), "lost");
    history_free(&it);
}

static void plots_agree_with_the_exact_auc_and_show_a_calibrated_model_as_such(void **state)
{
    plots *it = zeroed(1, sizeof *it);
    evaluator exact = {0};
    const head_rule plain = {0};
    evaluator_reset(&exact, &(evaluator_settings){.heads = &plain, .head_count = 1});
    dice draws = {.seed = 1};
    for (size_t i = 0; i < 200000; i++) {
        const float logit = 3 * roll_float(&draws) - 2;
        const bool label = (roll_float(&draws) + 1) / 2 < sigmoid(logit);
        const float weight = (float)(1 + i % 3);
        plots_add(it, logit, label, weight);
        const uint64_t row = row_header(1, label, weight);
        EXPECT_OK(evaluator_add(&exact, &row, &logit, (row_place){0}, &last_error));
    }
    evaluation scored;
    EXPECT_OK(evaluator_finish(&exact, &scored, &last_error));
    json_t *got = plots_to_json(it, true);
    double area = 0;
    for (size_t i = 1; i < json_array_size(json_object_get(got, "true_positives")); i++) {
        area += (item(got, "false_positives", i) - item(got, "false_positives", i - 1)) *
                (item(got, "true_positives", i) + item(got, "true_positives", i - 1)) / 2;
    }
    EXPECT(is_near(area, scored.heads[0].auc, 0.001), "%g against %g", area, scored.heads[0].auc);
    assert_int_equal(json_array_size(json_object_get(got, "predicted")), 20);
    for (size_t i = 0; i < 20; i++) {
        EXPECT(is_near(item(got, "observed", i), item(got, "predicted", i), 0.02), "group %zu", i);
    }
    json_decref(got);
    evaluator_free(&exact);
    free(it);
}

static void any_logit_has_a_place_and_one_class_has_no_roc(void **state)
{
    static const float logits[] = {NAN, INFINITY, -INFINITY, 1e30f, 16, -16};
    plots *it = zeroed(1, sizeof *it);
    for (size_t i = 0; i < COUNT_OF(logits); i++) {
        plots_add(it, logits[i], true, 1);
    }
    json_t *got = plots_to_json(it, true);
    assert_int_equal(json_array_size(json_object_get(got, "true_positives")), 0);
    assert_true(item(got, "predicted", 0) < 1e-6 && item(got, "predicted", 1) > 1 - 1e-6);
    json_decref(got);
    free(it);
}

static void time_left_follows_the_stage_and_standing_still_shows(void **state)
{
    static const struct {
        uint64_t second;
        const char *stage;
        int done;
        double left;
        double idle;
    } rows[] = {
        {1, "reading", 0, NAN, 0},     {2, "reading", 50, 1, 0},    {3, "training", 20, NAN, 0},
        {5, "training", 40, 6, 0},     {9, "training", 40, 18, 4},  {10, "training", 10, NAN, 0},
        {11, "validating", 0, NAN, 0}, {14, "training", 30, 14, 0}, {15, "training", 100, NAN, 0},
    };
    progress it = {0};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        json_t *event =
            json_pack("{ss si si}", "stage", rows[i].stage, "done", rows[i].done, "total", 100);
        progress_update(&it, event, rows[i].second * NS_PER_SECOND);
        json_t *got = progress_to_json(&it, rows[i].second * NS_PER_SECOND);
        EXPECT(is_near(json_real_at(got, "seconds_left"), rows[i].left, 1e-9) &&
                   json_real_at(got, "idle_seconds") == rows[i].idle,
               "row %zu", i);
        json_decref(got);
        json_decref(event);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_curve_keeps_its_shape_and_its_end_in_bounded_memory),
        cmocka_unit_test(a_curve_takes_a_step_again_only_after_it_was_cut_back),
        TEST_IN_DIRECTORY(history_is_read_up_to_a_step_and_leaves_out_the_pause_between_processes),
        TEST_IN_DIRECTORY(history_keeps_the_warnings_and_the_checkpoint_that_follow_its_step),
        cmocka_unit_test(plots_agree_with_the_exact_auc_and_show_a_calibrated_model_as_such),
        cmocka_unit_test(any_logit_has_a_place_and_one_class_has_no_roc),
        cmocka_unit_test(time_left_follows_the_stage_and_standing_still_shows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
