/* A container's limits, read from a made-up /proc and /sys. */
#include "support.h"

#include "base/machine.h"

/* NULL makes no file. */
static void put(const char *root, const char *directory, const char *name, const char *text)
{
    const path place = path_join(root, directory);
    EXPECT_OK(directory_make(place.text, &last_error));
    if (text != NULL) {
        EXPECT_OK(file_save(path_join(place.text, name).text, span_of(text), &last_error));
    }
}

static void the_limit_is_the_lowest_of_the_group_and_those_above_it(void **state)
{
    static const struct {
        const char *claim;
        const char *groups;
        const char *top, *pod, *own;
        uint64_t limit;
    } rows[] = {
        {"no control groups", NULL, "1\n", NULL, NULL, UINT64_MAX},
        {"no file", "0::/pod/own\n", NULL, NULL, NULL, UINT64_MAX},
        {"no quota", "0::/pod/own\n", NULL, "max 100000\n", "max 100000\n", UINT64_MAX},
        {"a container's own root", "0::/\n", "200000 100000\n", "1 1\n", NULL, 2},
        {"a part of a core rounds up", "0::/pod/own\n", NULL, NULL, "150000 100000\n", 2},
        {"a small quota is one core", "0::/pod/own\n", NULL, NULL, "1000 100000\n", 1},
        {"a parent's is lower", "0::/pod/own\n", "9 1\n", "300000 100000\n", "8 1\n", 3},
        {"bytes have no period", "0::/pod/own\n", NULL, "8589934592\n", "max\n", 8589934592},
        {"an empty file", "0::/pod/own\n", NULL, NULL, "", UINT64_MAX},
        {"among version 1", "2:cpu:/a\n0::/pod\n1:pids:/b\n", NULL, "4 1\n", "1 1\n", 4},
        {"only version 1", "1::/pod\n", NULL, "4 1\n", NULL, UINT64_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const path root = path_format("%s/%zu", (const char *)*state, i);
        put(root.text, "proc/self", "cgroup", rows[i].groups);
        put(root.text, "sys/fs/cgroup", "limit", rows[i].top);
        put(root.text, "sys/fs/cgroup/pod", "limit", rows[i].pod);
        put(root.text, "sys/fs/cgroup/pod/own", "limit", rows[i].own);
        EXPECT(machine_group_limit(root.text, "limit") == rows[i].limit, "%s", rows[i].claim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_DIRECTORY(the_limit_is_the_lowest_of_the_group_and_those_above_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
