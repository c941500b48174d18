/* Checkpoints as a base and deltas, written while the store is stepped. */
#include "support.h"

#include "base/checksum.h"
#include "checkpoint/committer.h"
#include "checkpoint/records.h"
#include "checkpoint/shards.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define WIDTH ((size_t)17)
#define DENSE ((size_t)300)
#define IDS ((size_t)22000) /* With so many, the table is large enough to get deltas. */

static const store_plan PLAN = {
    .rules = {.width = WIDTH,
              .rates = {.rate = 0.1f},
              .accumulator = 1,
              .deviation = 0.2f,
              .average_share = 0.25f},
    .dense_count = DENSE,
    .dense_rate = 0.01f,
    .max_bytes = UINT64_MAX,
};

static const cpu_kernel *kernel;
static pool *threads;

/* A run on one store. */
typedef struct {
    claim owner;
    store store;
    committer committer;
    dice luck;
} small_run;

static uint64_t key_at(size_t number)
{
    return (uint64_t)number << (64 - SHARD_BITS) | random_at(1, number) >> 26 << 20 | number;
}

/* Steps `count` ids, each `every` after the last, from number `first` on. */
static void take_step(small_run *self, size_t first, size_t count, size_t every)
{
    gradients made = {.sparse.at = roll_floats(&self->luck, count * WIDTH + 1),
                      .dense.at = roll_floats(&self->luck, DENSE)};
    EXPECT_OK(ARRAY_RESERVE(&made.list.keys, count, &last_error));
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        for (size_t number = first; number < first + count * every; number += every) {
            if (number % SHARD_COUNT == shard) {
                made.list.keys.at[made.list.keys.count++] = key_at(number);
            }
        }
        made.list.starts[shard + 1] = (uint32_t)made.list.keys.count;
    }
    params *to = &self->store.params;
    EXPECT_OK(to->push(to, (slice_tag){.step = self->store.step, .count = 1}, &made, &last_error));
    gradients_free(&made);
    EXPECT_OK(store_apply(&self->store, 1, threads, &last_error));
}

static bool is_multiple(void *context, const entry *candidate)
{
    return candidate->key % (1 << 20) % *(size_t *)context == 0;
}

static uint64_t remove_multiples(small_run *self, size_t of)
{
    uint64_t removed = 0;
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        removed += table_remove_where(store_table(&self->store), shard, is_multiple, &of);
    }
    return removed;
}

/* The checksum that a shard has in a base, from the bytes that docs/formats.md lists. */
static uint64_t checksum_of_shard(const store *held, size_t shard)
{
    const table *rows = store_table(held);
    const range piece = shard_dense_range((range){shard, shard + 1}, DENSE);
    const float *const vectors[] = {held->weights, held->means, held->squares, held->averages};
    XXH3_state_t hash;
    XXH3_64bits_reset(&hash);
    for (size_t i = 0; i < rows->counts[shard]; i++) {
        XXH3_64bits_update(&hash, table_entry(rows, shard, i), rows->stride);
    }
    for (size_t i = 0; i < COUNT_OF(vectors); i++) {
        XXH3_64bits_update(&hash, vectors[i] + (piece.begin - held->dense.begin),
                           (piece.end - piece.begin) * sizeof(float));
    }
    return checksum_of_stream(&hash);
}

static muster_status write_layer(void *context, const layer_job *job, shard_record *records,
                                 muster_error *error)
{
    store *held = context;
    return shards_write(held, job, held->snapshot->is_concurrent ? NULL : threads, NULL, records,
                        error);
}

/* What a checkpoint should hold. */
typedef struct {
    uint64_t step;
    uint64_t checksums[SHARD_COUNT];
    uint64_t base_bytes;
} expectation;

static expectation start_save(small_run *self, bool goes_on)
{
    expectation want = {.step = self->store.step};
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        want.checksums[shard] = checksum_of_shard(&self->store, shard);
    }
    commit_request request = {.owner = &self->owner,
                              .step = want.step,
                              .best_step = MANIFEST_NO_STEP,
                              .state = json_object(),
                              .taken = {.write = write_layer, .context = &self->store},
                              .keep = 1};
    EXPECT_OK(shards_snapshot(&self->store, goes_on ? self->owner.directory.text : NULL,
                              &request.taken.sizes, &last_error));
    want.base_bytes = request.taken.sizes.base_bytes;
    EXPECT_OK(committer_save(&self->committer, &request, goes_on, &last_error));
    return want;
}

/* Waits for the save, and gives its manifest once two stores have loaded the right bytes. */
static manifest finish_save(small_run *self, const expectation *want)
{
    manifest saved = {0};
    EXPECT_OK(background_finish(&self->committer.thread, &last_error));
    EXPECT_OK(checkpoint_read(self->owner.run.text, want->step, &saved, &last_error));
    const size_t cut = 1 + roll_below(&self->luck, SHARD_COUNT - 1);
    const range parts[] = {{0, cut}, {cut, SHARD_COUNT}};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        SCOPED(store_close) store loaded = {0};
        EXPECT_OK(store_open(&loaded, &PLAN, parts[i], 0, kernel, &last_error));
        EXPECT_OK(shards_load(&loaded, &saved, false, threads, &last_error));
        for (size_t shard = parts[i].begin; shard < parts[i].end; shard++) {
            EXPECT(checksum_of_shard(&loaded, shard) == want->checksums[shard],
                   "step %zu, shard %zu", (size_t)want->step, shard);
        }
    }
    manifest_free(&saved); /* Only its records are wanted. */
    return saved;
}

static manifest save(small_run *self)
{
    const expectation want = start_save(self, false);
    return finish_save(self, &want);
}

static void resume(small_run *self, const manifest *from)
{
    store_close(&self->store);
    EXPECT_OK(store_open(&self->store, &PLAN, ALL_SHARDS, 0, kernel, &last_error));
    EXPECT_OK(shards_load(&self->store, from, true, threads, &last_error));
}

/* A run that has saved a base of IDS ids. */
static small_run *start_run(const char *directory, manifest *base)
{
    small_run *self = zeroed(1, sizeof *self);
    EXPECT_OK(claim_take(&self->owner, directory, 0, &last_error));
    EXPECT_OK(store_open(&self->store, &PLAN, ALL_SHARDS, 0, kernel, &last_error));
    take_step(self, 0, IDS, 1);
    *base = save(self);
    assert_int_equal(base->delta_count, 0);
    return self;
}

static void end_run(small_run *self)
{
    store_close(&self->store);
    claim_release(&self->owner);
    free(self);
}

static uint64_t total_bytes(const manifest *of)
{
    uint64_t total = 0;
    for (size_t layer = 0; layer <= of->delta_count; layer++) {
        total += manifest_layer_bytes(of, layer);
    }
    return total;
}

static void a_save_holds_its_own_step_whatever_happens_meanwhile(void **state)
{
    manifest saved;
    small_run *it = start_run(*state, &saved);
    size_t merges = 0;
    size_t bases = 0;
    for (size_t round = 0, ids = IDS; round < 26; round++) {
        const size_t deltas_before = saved.delta_count;
        take_step(it, roll_below(&it->luck, 97), ids / 97, 97);
        const expectation want = start_save(it, true);
        take_step(it, ids, 150, 1);
        ids += 150;
        if (round % 3 == 0) {
            assert_true(remove_multiples(it, 200 + round) > 0);
        }
        if (round >= 22) { /* Enough to be spilled, and to call for a base. */
            take_step(it, 0, ids, 1);
        }
        saved = finish_save(it, &want);
        assert_true(total_bytes(&saved) <= want.base_bytes * 3 / 2);
        merges += saved.delta_count > 0 && saved.delta_count <= deltas_before;
        bases += saved.delta_count == 0;
        if (round % 7 == 6) {
            uint64_t checksums[SHARD_COUNT];
            EXPECT_OK(shards_checksums(&saved, &PLAN, checksums, &last_error));
            assert_memory_equal(checksums, want.checksums, sizeof checksums);
            resume(it, &saved);
        }
    }
    assert_true(merges > 0);
    assert_int_equal(bases, 3);
    end_run(it);
}

static void a_delta_of_one_id_in_a_hundred_is_small_and_shares_the_base(void **state)
{
    manifest base;
    small_run *it = start_run(*state, &base);
    struct stat before;
    struct stat after;
    assert_int_equal(stat(records_base_file(base.directory.text, 0).text, &before), 0);
    take_step(it, 0, IDS / 101, 101);
    const manifest saved = save(it);
    assert_int_equal(saved.delta_count, 1);
    assert_true(manifest_layer_bytes(&saved, 1) < manifest_layer_bytes(&base, 0) / 80);
    assert_int_equal(stat(records_base_file(saved.directory.text, 0).text, &after), 0);
    assert_int_equal(after.st_ino, before.st_ino);
    assert_false(path_exists(base.directory.text));
    EXPECT_OK(checkpoint_check_removable(*state, saved.step, &last_error));
    end_run(it);
}

static void a_large_table_that_stands_still_gets_a_file_for_each_thread(void **state)
{
    manifest saved;
    small_run *it = start_run(*state, &saved);
    assert_int_equal(saved.shards[SHARD_COUNT - 1].file, 0);
    take_step(it, 0, 2 * IDS, 1);
    saved = save(it);
    assert_int_equal(saved.delta_count, 0);
    assert_int_equal(saved.shards[SHARD_COUNT - 1].file, SHARD_COUNT / 2);
    take_step(it, 0, 10, 1);
    assert_int_equal(save(it).delta_count, 1);
    end_run(it);
}

static void a_parent_that_is_gone_or_cut_short_is_followed_by_a_base(void **state)
{
    manifest saved;
    small_run *it = start_run(*state, &saved);
    for (int fault = 0; fault < 3; fault++) {
        const path name = records_base_file(saved.directory.text, 0);
        if (fault == 0) {
            assert_int_equal(truncate(name.text, 100), 0);
        } else {
            path_remove(fault == 1 ? name.text : saved.directory.text);
        }
        take_step(it, 0, 10, 1);
        saved = save(it);
        assert_int_equal(saved.delta_count, 0);
    }
    end_run(it);
}

static void a_save_after_one_that_failed_misses_no_change(void **state)
{
    manifest saved;
    small_run *it = start_run(*state, &saved);
    take_step(it, 0, 10, 1);
    EXPECT_OK(store_take_snapshot(&it->store, NULL, &last_error));
    const layer_job job = {.run = *state, .directory = "/dev/null", .step = 2, .layer = 1};
    EXPECT_FAILURE(write_layer(&it->store, &job, saved.shards, &last_error), MUSTER_IO, "delta-");
    take_step(it, 10, 10, 1);
    assert_int_equal(save(it).delta_count, 0);
    end_run(it);
}

static void a_parent_of_the_right_step_and_other_bytes_is_not_trusted(void **state)
{
    manifest saved;
    small_run *it = start_run(*state, &saved);
    it->store.step--;
    take_step(it, 0, 500, 1); /* Another step 1, written to a draft that is never committed. */
    snapshot_source taken = {.write = write_layer, .context = &it->store};
    EXPECT_OK(shards_snapshot(&it->store, NULL, &taken.sizes, &last_error));
    EXPECT_OK(checkpoint_write(&it->owner, &(manifest){.step = 1}, &taken, true, &last_error));
    take_step(it, 500, 10, 1);
    assert_int_equal(save(it).delta_count, 1);
    end_run(it);
}

static void a_damaged_delta_is_found_and_a_merge_leaves_it_behind(void **state)
{
    manifest saved;
    small_run *it = start_run(*state, &saved);
    while (saved.delta_count < MANIFEST_MAX_DELTAS) {
        take_step(it, 64 * saved.delta_count, 64, 1);
        start_save(it, false);
        EXPECT_OK(checkpoint_read(*state, it->store.step, &saved, &last_error));
        manifest_free(&saved);
    }
    const path name = records_delta_file(saved.directory.text, saved.deltas[4].step, 0);
    SCOPED(file_close) file damaged = {0};
    EXPECT_OK(file_open(&damaged, name.text, O_WRONLY, &last_error));
    EXPECT_OK(file_write_at(&damaged, 16, "\1", 1, &last_error)); /* The first entry's number. */
    EXPECT_FAILURE(records_verify(&saved, threads, &last_error), MUSTER_DAMAGED, name.text);
    take_step(it, 5000, 64, 1);
    assert_int_equal(save(it).delta_count, 1);
    end_run(it);
}

/* Saves are imitated: each changes `changed` of the bytes, and no two change the same ones. */
static double mean_share_written(double changed)
{
    const uint64_t whole = (uint64_t)1 << 30;
    const snapshot_sizes sizes = {.base_bytes = whole,
                                  .delta_bytes = (uint64_t)(changed * (double)whole)};
    manifest chain = {.shards[0].size = whole};
    uint64_t written = 0;
    for (size_t round = 0; round < 2000; round++) {
        const size_t layer = merging_choose_layer(&chain, sizes);
        assert_true(layer <= MANIFEST_MAX_DELTAS);
        uint64_t size = sizes.delta_bytes;
        for (size_t merged = layer; layer > 0 && merged <= chain.delta_count; merged++) {
            size += manifest_layer_bytes(&chain, merged);
        }
        chain.delta_count = layer;
        if (layer > 0) {
            chain.deltas[layer - 1].shards[0].size = size;
        }
        written += layer > 0 ? size : whole;
        assert_true(total_bytes(&chain) <= whole + whole / 2);
    }
    return (double)written / 2000 / (double)whole;
}

static void merging_keeps_a_checkpoint_bounded_at_a_few_times_the_bytes_that_change(void **state)
{
    assert_true(mean_share_written(0.01) < 0.045);
    assert_true(mean_share_written(0.001) < 0.01);
    assert_true(mean_share_written(0.1) < 0.3);
    assert_true(mean_share_written(0.6) == 1);
    const manifest small = {.shards[0].size = MERGING_LEAST_BYTES - 1};
    assert_int_equal(
        merging_choose_layer(&small, (snapshot_sizes){.base_bytes = MERGING_LEAST_BYTES - 1}), 0);
}

static int start_pool(void **state)
{
    return kernel_choose(NULL, &kernel, &last_error) != MUSTER_OK ||
           pool_create(3, &threads, &last_error) != MUSTER_OK;
}

static int end_pool(void **state)
{
    pool_free(threads);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_DIRECTORY(a_save_holds_its_own_step_whatever_happens_meanwhile),
        TEST_IN_DIRECTORY(a_delta_of_one_id_in_a_hundred_is_small_and_shares_the_base),
        TEST_IN_DIRECTORY(a_large_table_that_stands_still_gets_a_file_for_each_thread),
        TEST_IN_DIRECTORY(a_parent_that_is_gone_or_cut_short_is_followed_by_a_base),
        TEST_IN_DIRECTORY(a_save_after_one_that_failed_misses_no_change),
        TEST_IN_DIRECTORY(a_parent_of_the_right_step_and_other_bytes_is_not_trusted),
        TEST_IN_DIRECTORY(a_damaged_delta_is_found_and_a_merge_leaves_it_behind),
        cmocka_unit_test(merging_keeps_a_checkpoint_bounded_at_a_few_times_the_bytes_that_change),
    };
    return cmocka_run_group_tests(tests, start_pool, end_pool);
}
