#include "support.h"

#include "checkpoint/checkpoint.h"
#include "checkpoint/records.h"

#define SECOND_FILE 40 /* The first shard of the second server. */

/* A draft in which each shard is one byte, in two files, with an attachment of three. */
static void begin(const claim *owner, uint64_t step, manifest *draft)
{
    static const char bytes[SHARD_COUNT] = "";
    *draft = (manifest){.step = step,
                        .best_step = MANIFEST_NO_STEP,
                        .state = json_object(),
                        .attachment = {.file = SHARD_COUNT, .size = 3}};
    EXPECT_OK(checkpoint_begin(owner, draft, &last_error));
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        const size_t first = shard < SECOND_FILE ? 0 : SECOND_FILE;
        draft->shards[shard] = (shard_record){.file = first, .offset = shard - first, .size = 1};
    }
    const size_t starts[] = {0, SECOND_FILE, SHARD_COUNT, SHARD_COUNT + 3};
    for (size_t i = 0; i + 1 < COUNT_OF(starts); i++) {
        EXPECT_OK(file_save(records_base_file(draft->directory.text, starts[i]).text,
                            (span){.data = bytes, .size = starts[i + 1] - starts[i]}, &last_error));
    }
}

static void a_draft_with_a_short_or_missing_file_is_not_committed(void **state)
{
    claim owner = {0};
    manifest draft;
    EXPECT_OK(claim_take(&owner, *state, 0, &last_error));
    begin(&owner, 1, &draft);
    const path first = draft.directory;
    EXPECT_OK(checkpoint_commit(&owner, &draft, MUSTER_OK, 1, &last_error));
    manifest_free(&draft);

    const uint64_t files[] = {0, SECOND_FILE, SHARD_COUNT};
    for (size_t i = 0; i < 2 * COUNT_OF(files); i++) {
        begin(&owner, 2, &draft);
        assert_string_not_equal(draft.directory.text, first.text);
        const path name = records_base_file(draft.directory.text, files[i / 2]);
        if (i % 2 == 0) {
            path_remove(name.text);
        } else {
            EXPECT_OK(file_save(name.text, span_of("ab"), &last_error));
        }
        EXPECT_FAILURE(checkpoint_commit(&owner, &draft, MUSTER_OK, 1, &last_error), MUSTER_IO,
                       name.text);
        manifest_free(&draft);
    }
    EXPECT_OK(checkpoint_peek(*state, &draft, &last_error));
    assert_int_equal(draft.step, 1);
    manifest_free(&draft);
    claim_release(&owner);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_DIRECTORY(a_draft_with_a_short_or_missing_file_is_not_committed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
