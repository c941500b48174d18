#include "support.h"

#include "options/options.h"

static muster_status set(options *self, const char *name, const char *text)
{
    return options_set(self, FOR_TRAIN, name, text, &last_error);
}

static void quantities_are_read_with_their_units(void **state)
{
    static const struct {
        const char *name;
        const char *text;
        size_t offset;
        int64_t want;
    } rows[] = {
        {"seed", "9223372036854775807", offsetof(options, seed), INT64_MAX},
        {"dim", "256", offsetof(options, dim), 256},
        {"max-memory", "1.5G", offsetof(options, max_memory), 3 << 29},
        {"max-memory", "512mib", offsetof(options, max_memory), 512 << 20},
        {"timeout", "2", offsetof(options, timeout_ms), 2000},
        {"timeout", "1.5m", offsetof(options, timeout_ms), 90000},
        {"checkpoint-every", "500steps", offsetof(options, checkpoint_every.steps), 500},
        {"checkpoint-every", "500steps", offsetof(options, checkpoint_every.milliseconds), UNSET},
        {"checkpoint-every", "30s", offsetof(options, checkpoint_every.milliseconds), 30000},
        {"hidden", "400,400,400", offsetof(options, hidden.count), 3},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        options it;
        options_init(&it);
        EXPECT_OK(set(&it, rows[i].name, rows[i].text));
        EXPECT(same_bytes((char *)&it + rows[i].offset, &rows[i].want, sizeof(int64_t)), "--%s %s",
               rows[i].name, rows[i].text);
        options_free(&it);
    }
}

static void a_bad_value_is_refused_by_name_and_changes_nothing(void **state)
{
    static const char *const rows[][2] = {
        {"dim", "0"},         {"dim", "257"},
        {"dim", "8x"},        {"dim", ""},
        {"dim", NULL},        {"seed", "-1"},
        {"dropout", "1"},     {"seed", "9223372036854775808"},
        {"l2", "nan"},        {"l2", "inf"},
        {"l2", "-0.1"},       {"l2", "0,1"},
        {"model", "f"},       {"model", "lr|fm"},
        {"hidden", "64,"},    {"hidden", "1,1,1,1,1,1,1,1,1"},
        {"max-memory", "4Q"}, {"max-memory", "1e30"},
        {"timeout", "1ms"},   {"checkpoint-every", "30"},
        {"fresh", "yes"},     {"checkpoint-every", "0steps"},
        {"group", "user"},    {"no-such-option", "1"},
    };
    options it;
    options before;
    options_init(&it);
    memcpy(&before, &it, sizeof it);
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        EXPECT(set(&it, rows[i][0], rows[i][1]) == MUSTER_INVALID &&
                   strstr(last_error.text, rows[i][0]) != NULL &&
                   same_bytes(&it, &before, sizeof it),
               "row %zu, --%s", i, rows[i][0]);
    }
    options_free(&it);
}

static void lists_grow_and_split_only_names_at_commas(void **state)
{
    static const char *const want[] = {"a", "b, c", "d e", "f"};
    options it;
    options_init(&it);
    EXPECT_OK(set(&it, "ignore", "a,\"b, c\",d e"));
    EXPECT_OK(set(&it, "ignore", "f"));
    EXPECT_OK(set(&it, "valid", "x,y.csv"));
    assert_true(it.ignore.count == COUNT_OF(want) && it.valid.count == 1);
    for (size_t i = 0; i < COUNT_OF(want); i++) {
        assert_string_equal(it.ignore.items[i], want[i]);
    }
    options_free(&it);
}

static void labels_add_up_a_second_user_is_refused_and_other_flags_take_the_last(void **state)
{
    options it;
    options_init(&it);
    EXPECT_OK(set(&it, "label", "click"));
    EXPECT_OK(set(&it, "label", "click"));
    EXPECT_OK(set(&it, "label", "buy"));
    assert_int_equal(it.labels.count, 2);
    assert_string_equal(it.labels.items[1], "buy");
    EXPECT_OK(set(&it, "user", "email"));
    EXPECT(set(&it, "user", "phone") == MUSTER_INVALID && strstr(last_error.text, "--user") != NULL,
           "%s", last_error.text);
    assert_string_equal(it.user, "email");
    EXPECT_OK(set(&it, "weight", "a"));
    EXPECT_OK(set(&it, "weight", "b"));
    assert_string_equal(it.weight, "b");
    options_free(&it);
}

static void only_the_list_of_missing_values_may_be_empty(void **state)
{
    options it;
    options_init(&it);
    EXPECT_OK(set(&it, "missing", ""));
    assert_true(it.missing.count == 1 && it.missing.items[0][0] == '\0');
    assert_true(set(&it, "features", "") == MUSTER_INVALID);
    options_free(&it);
}

static void settings_are_what_shapes_the_model_in_one_spelling(void **state)
{
    options it;
    options_init(&it);
    EXPECT_OK(set(&it, "l2", "0"));
    EXPECT_OK(set(&it, "learning-rate", "1.0e-1"));
    EXPECT_OK(set(&it, "hidden", "064,32"));
    EXPECT_OK(set(&it, "no-shuffle", NULL));
    EXPECT_OK(set(&it, "threads", "3"));
    EXPECT_OK(set(&it, "epochs", "3"));
    EXPECT_OK(options_default(&it, "l2", "5", &last_error));
    EXPECT_OK(options_default(&it, "model", "fm", &last_error));
    json_t *got = options_settings(&it);
    json_t *want = json_pack("{ss ss ss ss ss}", "l2", "0", "learning-rate", "0.1", "hidden",
                             "64,32", "no-shuffle", "on", "model", "fm");
    EXPECT(json_equal(got, want), "got %s", json_dumps(got, 0));
    json_decref(got);
    json_decref(want);
    options_free(&it);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantities_are_read_with_their_units),
        cmocka_unit_test(a_bad_value_is_refused_by_name_and_changes_nothing),
        cmocka_unit_test(lists_grow_and_split_only_names_at_commas),
        cmocka_unit_test(labels_add_up_a_second_user_is_refused_and_other_flags_take_the_last),
        cmocka_unit_test(only_the_list_of_missing_values_may_be_empty),
        cmocka_unit_test(settings_are_what_shapes_the_model_in_one_spelling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
