/* The cursor of a followed run, and the walks that find its files. */
#include "support.h"

#include "follow/finder.h"

static file_standing classify(const cursor *self, const char *name, int64_t modified_ns)
{
    return cursor_classify(self, &(listed_file){.name = (char *)name, .modified_ns = modified_ns});
}

static void decide(cursor *self, const char *name, int64_t modified_ns, const char *reason)
{
    const listed_file listed = {.name = (char *)name, .modified_ns = modified_ns};
    EXPECT_OK(cursor_decide(self, &listed, reason, &last_error));
}

static void a_cursor_of_fixed_size_tells_late_files_from_old_ones(void **state)
{
    SCOPED(cursor_free) cursor it = {0};
    for (int i = 1; i <= 1000; i++) {
        decide(&it, text_format("%04d", i).text, i, NULL);
        EXPECT_OK(cursor_consume(&it, text_format("%04d", i).text, (uint64_t)i, &last_error));
    }
    assert_int_equal(it.recent.count, CURSOR_MOST_DECISIONS);
    for (int i = 1; i <= 1000; i++) {
        assert_int_equal(classify(&it, text_format("%04d", i).text, i), FILE_KNOWN);
    }
    assert_int_equal(classify(&it, "1001", 0), FILE_NEW);
    assert_int_equal(classify(&it, "0900x", 0), FILE_LATE);
    assert_int_equal(classify(&it, "0001x", 2000), FILE_LATE);
    decide(&it, "0001x", 2000, "late");
    assert_int_equal(classify(&it, "0001x", 2000), FILE_KNOWN);
    assert_int_equal(classify(&it, "0900x", 0), FILE_LATE);
}

static void a_file_that_is_yet_to_be_learned_is_never_forgotten(void **state)
{
    SCOPED(cursor_free) cursor it = {0};
    decide(&it, "a", 1, NULL);
    for (int i = 0; i < 2 * CURSOR_MOST_DECISIONS + CURSOR_MOST_AHEAD; i++) {
        decide(&it, text_format("b%d", i).text, 1, "bad");
    }
    assert_string_equal(cursor_taken_after(&it, NULL)->file.name, "a");
    assert_int_equal(classify(&it, "ab", 1), FILE_NEW);
}

static void a_folder_of_bad_files_with_later_names_makes_no_file_late(void **state)
{
    SCOPED(cursor_free) cursor it = {0};
    decide(&it, "day=1/a", 1, NULL);
    EXPECT_OK(cursor_consume(&it, "day=1/a", 1, &last_error));
    for (int i = 0; i < 4 * CURSOR_MOST_DECISIONS; i++) {
        decide(&it, text_format("other/%04d", i).text, 1, "bad");
    }
    assert_int_equal(classify(&it, "day=2/a", 2), FILE_NEW);
    assert_int_equal(classify(&it, "other/0000", 1), FILE_KNOWN);
    assert_int_equal(classify(&it, "other/0000", 2), FILE_NEW);
    /* A run that goes back to an earlier checkpoint must find the file again. */
    assert_non_null(cursor_taken_after(&it, NULL));
    for (int i = 0; i < CURSOR_MOST_AHEAD; i++) {
        decide(&it, text_format("others/%04d", i).text, 1, "bad");
    }
    assert_int_equal(it.recent.count, CURSOR_MOST_DECISIONS + CURSOR_MOST_AHEAD);
}

static void add_file(const followed_directory *to, const char *folder, const char *name)
{
    const path whole = followed_directory_path(to, folder);
    EXPECT_OK(directory_make(whole.text, &last_error));
    EXPECT_OK(file_save(path_join(whole.text, name).text, span_of(""), &last_error));
}

static void a_look_enters_no_folder_before_the_cursor_unless_it_is_a_full_one(void **state)
{
    followed_directory top;
    EXPECT_OK(followed_directory_open(&top, *state, NULL, "run", &last_error));
    add_file(&top, "1/a/a/a/a/a/a/a/a/a/a/a/a/a/a/a/a/a", "too-deep.csv");
    add_file(&top, "2", "a.csv");
    add_file(&top, "2", "c.csv");
    add_file(&top, "2-b", "a.csv");
    add_file(&top, "_temporary", "a.csv");
    SCOPED(cursor_free) cursor decided = {0};
    decide(&decided, "2/b.csv", 0, NULL);
    SCOPED(finder_clear) finder it = {.full_ns = UINT64_MAX};
    EXPECT_OK(finder_look(&it, &top, &decided, &last_error));
    assert_int_equal(finder_backlog(&it), 2);
    assert_string_equal(it.waiting.files.at[0].name, "2/c.csv");
    assert_string_equal(it.waiting.files.at[1].name, "2-b/a.csv");
    it.full_ns = 0;
    EXPECT_FAILURE(finder_look(&it, &top, &decided, &last_error), MUSTER_INVALID, "nest more");
    assert_int_equal(finder_backlog(&it), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cursor_of_fixed_size_tells_late_files_from_old_ones),
        cmocka_unit_test(a_file_that_is_yet_to_be_learned_is_never_forgotten),
        cmocka_unit_test(a_folder_of_bad_files_with_later_names_makes_no_file_late),
        TEST_IN_DIRECTORY(a_look_enters_no_folder_before_the_cursor_unless_it_is_a_full_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
