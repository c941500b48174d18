#include "support.h"

#include "base/checksum.h"

#include <sys/wait.h>
#include <unistd.h>

static void save(const char *directory, const char *name, const char *text)
{
    EXPECT_OK(file_save(path_join(directory, name).text, span_of(text), &last_error));
}

static void expect_listing(const char *directory, const char *want)
{
    strings names = {0};
    char got[256] = "";
    EXPECT_OK(directory_list(directory, &names, &last_error));
    for (size_t i = 0; i < names.count; i++) {
        text_append(got, sizeof got, "%s;", names.items[i]);
    }
    strings_free(&names);
    assert_string_equal(got, want);
}

static void many_processes_create_one_nested_directory_at_once(void **state)
{
    enum {
        PROCESSES = 12
    };
    for (int round = 0; round < 5; round++) {
        const path name = path_format("%s/%d/a/b//c/d/", (char *)*state, round);
        int gate[2];
        assert_int_equal(pipe(gate), 0);
        pid_t children[PROCESSES];
        for (size_t i = 0; i < PROCESSES; i++) {
            children[i] = fork();
            assert_true(children[i] >= 0);
            if (children[i] == 0) {
                char byte;
                close(gate[1]);
                _exit(read(gate[0], &byte, 1) != 0 ||
                      directory_make(name.text, &last_error) != MUSTER_OK ||
                      !path_is_directory(name.text));
            }
        }
        close(gate[0]);
        close(gate[1]); /* Starts them all. */
        for (size_t i = 0; i < PROCESSES; i++) {
            int outcome;
            assert_int_equal(waitpid(children[i], &outcome, 0), children[i]);
            assert_int_equal(outcome, 0);
        }
    }
}

static void a_directory_that_cannot_be_made_is_an_error(void **state)
{
    save(*state, "file", "");
    const path too_long = path_format("%s/%0*d", (char *)*state, PATH_MAX, 0);
    EXPECT_FAILURE(directory_make(path_join(*state, "file").text, &last_error), MUSTER_IO, "file");
    EXPECT_FAILURE(directory_make(path_join(*state, "file/a").text, &last_error), MUSTER_IO,
                   "file");
    EXPECT_FAILURE(directory_make(too_long.text, &last_error), MUSTER_IO, "cannot create");
    EXPECT_FAILURE(directory_make("", &last_error), MUSTER_IO, "cannot create");
}

static void a_commit_replaces_the_file_or_changes_nothing(void **state)
{
    const path draft = path_join(*state, "draft");
    const path name = path_join(*state, "name");
    save(*state, "name", "the old text");
    save(*state, "draft", "new");
    EXPECT_OK(file_commit(draft.text, name.text, &last_error));
    EXPECT_FAILURE(file_commit(draft.text, name.text, &last_error), MUSTER_IO, name.text);
    expect_listing(*state, "name;");
    byte_array text = {0};
    EXPECT_OK(file_load(name.text, 3, &text, &last_error));
    assert_true(text.count == 3 && same_bytes(text.at, "new", 3));
    EXPECT_FAILURE(file_load(name.text, 2, &text, &last_error), MUSTER_DAMAGED, "larger than");
    free(text.at);
}

static void a_scratch_file_has_no_name_and_reads_exactly(void **state)
{
    file it;
    char got[4];
    EXPECT_OK(file_scratch(&it, *state, &last_error));
    expect_listing(*state, "");
    EXPECT_OK(file_write(&it, "abcdef", 6, &last_error));
    EXPECT_OK(file_write_at(&it, 3, "X", 1, &last_error));
    EXPECT_OK(file_read_at(&it, 2, got, 4, &last_error));
    assert_memory_equal(got, "cXef", 4);
    EXPECT_FAILURE(file_read_at(&it, 3, got, 4, &last_error), MUSTER_DAMAGED, "cut short");
    file_close(&it);
}

static void a_checksum_is_the_same_in_pieces_and_from_a_file(void **state)
{
    const size_t size = 300000;
    char *bytes = (char *)roll_floats(&(dice){.seed = 1}, size / sizeof(float));
    file it;
    uint64_t got;
    EXPECT_OK(file_scratch(&it, *state, &last_error));
    EXPECT_OK(file_write(&it, bytes, size, &last_error));
    EXPECT_OK(checksum_of_file(&it, 7, size - 7, &got, &last_error));
    const span parts[] = {{bytes + 7, 93}, {bytes + 100, size - 100}};
    assert_int_equal(checksum_of(parts, 2), got);
    bytes[size - 1] ^= 1;
    assert_int_not_equal(checksum_of(parts, 2), got);
    file_close(&it);
    free(bytes);
}

static void removing_a_tree_follows_no_links(void **state)
{
    const path kept = path_join(*state, "kept");
    EXPECT_OK(directory_make(kept.text, &last_error));
    EXPECT_OK(directory_make(path_join(*state, "tree/a/b").text, &last_error));
    save(kept.text, "b", "");
    save(kept.text, "Z", "");
    save(kept.text, ".a", "");
    assert_int_equal(symlink(kept.text, path_join(*state, "tree/a/link").text), 0);
    path_remove(path_join(*state, "tree").text);
    expect_listing(*state, "kept;");
    expect_listing(kept.text, ".a;Z;b;");
    expect_listing(path_join(*state, "tree").text, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_DIRECTORY(many_processes_create_one_nested_directory_at_once),
        TEST_IN_DIRECTORY(a_directory_that_cannot_be_made_is_an_error),
        TEST_IN_DIRECTORY(a_commit_replaces_the_file_or_changes_nothing),
        TEST_IN_DIRECTORY(a_scratch_file_has_no_name_and_reads_exactly),
        TEST_IN_DIRECTORY(a_checksum_is_the_same_in_pieces_and_from_a_file),
        TEST_IN_DIRECTORY(removing_a_tree_follows_no_links),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
