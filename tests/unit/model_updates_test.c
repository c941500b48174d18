/* A followed run's model as a base and deltas, compared with the store that it comes from. */
#include "support.h"

#include "checkpoint/shards.h"
#include "export/model_updater.h"
#include "model/shared_model.h"
#include "zoo/zoo.h"

#include <unistd.h>

#define DIM ((size_t)63)
#define WIDTH (1 + DIM)
#define IDS ((size_t)17000) /* With so many, the model is large enough to get deltas. */
#define SCHEMA "{\"fields\": [{\"name\": \"item\", \"kind\": \"category\"}], \"label\": \"y\"}"

static pool *threads;
static const feature_store no_store;

typedef struct {
    claim owner;
    graph graph;
    store store;
    json_t *identity;
    model_updater updater;
    dice luck;
    size_t issued; /* Ids with lower numbers than this have been in the table. */
} small_run;

static uint64_t key_at(size_t number)
{
    return random_at(7, number) >> 20 << 20 | number;
}

/* Changes or adds `count` ids, each `every` after the last, from number `first` on. */
static void take_step(small_run *self, size_t first, size_t count, size_t every)
{
    table *rows = store_table(&self->store);
    for (size_t number = first; number < first + count * every; number += every) {
        entry *found = table_find_one(rows, key_at(number));
        snapshot_note_changes(rows, shard_of(key_at(number)), &found, 1);
        found = found != NULL ? found : table_add(rows, key_at(number));
        found->floats[roll_below(&self->luck, 2 * WIDTH)] = 2 + roll_float(&self->luck);
        found->idle_runs = (uint32_t)roll(&self->luck);
        self->issued = MAX(self->issued, number + 1);
    }
    self->store.weights[0] = roll_float(&self->luck);
    self->store.step++;
}

static bool is_in_range(void *context, const entry *candidate)
{
    const range *numbers = context;
    return candidate->key % (1 << 20) - numbers->begin < numbers->end - numbers->begin;
}

static void remove_ids(small_run *self, size_t first, size_t count)
{
    range numbers = {first, first + count};
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        table_remove_where(store_table(&self->store), shard, is_in_range, &numbers);
    }
}

static muster_status write_layer(void *context, const layer_job *job, shard_record *records,
                                 muster_error *error)
{
    return shards_write(context, job, threads, NULL, records, error);
}

static void save(small_run *self)
{
    SCOPED(manifest_free)
    manifest draft = {
        .step = self->store.step, .best_step = MANIFEST_NO_STEP, .state = json_object()};
    snapshot_source taken = {.write = write_layer, .context = &self->store};
    EXPECT_OK(shards_snapshot(&self->store, NULL, &taken.sizes, &last_error));
    const muster_status written = checkpoint_write(&self->owner, &draft, &taken, true, &last_error);
    EXPECT_OK(checkpoint_commit(&self->owner, &draft, written, 3, &last_error));
}

/* Reads the store if `saved` is NULL. */
static muster_status update_from(small_run *self, const manifest *saved, bool is_whole)
{
    const uint64_t step = saved != NULL ? saved->step : self->store.step;
    json_auto_t *progress = json_pack("{sI}", "files", (json_int_t)step);
    const model_origin origin = {.from = saved,
                                 .held = saved != NULL ? NULL : &self->store,
                                 .plan = &self->store.plan,
                                 .graph = &self->graph,
                                 .threads = threads};
    const model_update wanted = {.owner = &self->owner,
                                 .origin = &origin,
                                 .identity = self->identity,
                                 .progress = progress,
                                 .store = &no_store,
                                 .is_whole = is_whole};
    return model_updater_apply(&self->updater, &wanted, &last_error);
}

static muster_status update_to(small_run *self, uint64_t step, bool is_whole)
{
    SCOPED(manifest_free) manifest saved = {0};
    EXPECT_OK(checkpoint_read(self->owner.run.text, step, &saved, &last_error));
    return update_from(self, &saved, is_whole);
}

/* Two times in three as a run in one process does, and otherwise as a cluster does. */
static void publish(small_run *self)
{
    if (self->store.step % 3 != 0) {
        EXPECT_OK(update_from(self, NULL, false));
    }
    save(self);
    EXPECT_OK(update_to(self, self->store.step, false));
}

static small_run *begin_run(const char *directory)
{
    small_run *self = zeroed(1, sizeof *self);
    EXPECT_OK(directory_make(directory, &last_error));
    EXPECT_OK(claim_take(&self->owner, directory, 0, &last_error));
    EXPECT_OK(zoo_build("fm", &(model_sizes){.fields = 1, .dim = DIM}, &self->graph, &last_error));
    const store_plan sizes = {.rules = {.width = WIDTH, .accumulator = 1, .deviation = 0.1f},
                              .dense_count = self->graph.dense_count,
                              .max_bytes = UINT64_MAX};
    EXPECT_OK(store_open(&self->store, &sizes, ALL_SHARDS, IDS / 16, NULL, &last_error));
    self->identity =
        json_pack("{so s{} s{}}", "schema", json_loads(SCHEMA, 0, NULL), "settings", "data");
    take_step(self, 0, IDS, 1);
    publish(self);
    return self;
}

static void end_run(small_run *self)
{
    model_updater_free(&self->updater);
    json_decref(self->identity);
    store_close(&self->store);
    claim_release(&self->owner);
    free(self);
}

/* Pulls every id that the table has ever had. */
static void expect_pulls(const small_run *self, model *opened)
{
    key_list list = {.keys = {.at = zeroed(self->issued, sizeof(uint64_t)), .count = self->issued}};
    for (size_t i = 0; i < self->issued; i++) {
        list.keys.at[i] = key_at(i);
    }
    float *values = zeroed(self->issued * WIDTH, sizeof *values);
    const float *dense;
    EXPECT_OK(
        opened->params.pull(&opened->params, (slice_tag){0}, &list, values, &dense, &last_error));
    for (size_t i = 0; i < self->issued; i++) {
        static const float zeros[WIDTH];
        const entry *held = table_find_one(store_table(&self->store), key_at(i));
        EXPECT(same_bytes(values + i * WIDTH, held != NULL ? held->floats : zeros, sizeof zeros),
               "id %zu differs at step %zu", i, (size_t)self->store.step);
    }
    assert_true(dense[0] == self->store.weights[0]);
    assert_int_equal(opened->ids, table_count(store_table(&self->store)));
    assert_int_equal(opened->checksum, self->updater.id);
    assert_int_equal(json_count_at(json_object_get(opened->metadata, "follow"), "files"),
                     self->store.step);
    free(list.keys.at);
    free(values);
}

static void expect_current(const small_run *self)
{
    SCOPED(model_close) model opened;
    EXPECT_OK(model_open_for(&opened, self->owner.run.text, MODEL_SCORING, &last_error));
    expect_pulls(self, &opened);
}

static path in_run(const small_run *self, const char *name)
{
    return path_join(self->owner.run.text, name);
}

static size_t count_layer_files(const small_run *self)
{
    SCOPED(strings_free) strings names = {0};
    EXPECT_OK(directory_list(in_run(self, MODEL_LAYERS_DIRECTORY).text, &names, &last_error));
    return names.count;
}

static void expect_same_files(const char *one, const char *other)
{
    SCOPED(byte_array_free) byte_array first = {0};
    SCOPED(byte_array_free) byte_array second = {0};
    EXPECT_OK(file_load(one, SIZE_MAX, &first, &last_error));
    EXPECT_OK(file_load(other, SIZE_MAX, &second, &last_error));
    assert_true(first.count == second.count && same_bytes(first.at, second.at, first.count));
}

static void every_reader_has_the_store_through_deltas_removals_and_merges(void **state)
{
    small_run *it = begin_run(*state);
    const uint64_t whole = it->updater.written_bytes;
    SCOPED(shared_model_close) shared_model served = {0};
    size_t merges = 0;
    size_t bases = 0;
    for (size_t round = 0; round < 24; round++) {
        const size_t changed = round < 19 ? 60 : 1000;
        const size_t layers_before = it->updater.layers.count;
        take_step(it, roll_below(&it->luck, IDS / 2), changed, 3); /* Brings removed ids back. */
        take_step(it, it->issued, changed / 2, 1);
        remove_ids(it, roll_below(&it->luck, IDS / 2), changed / 2);
        publish(it);
        const layer_list *layers = &it->updater.layers;
        merges += layers->count > 1 && layers->count <= layers_before;
        bases += layers->count == 1;
        if (layers->count > layers_before) {
            assert_true(it->updater.written_bytes < 2000 + 2 * changed * whole / IDS);
        }
        assert_true(layers->count < MODEL_MAX_LAYERS && layer_list_bytes(layers) < whole * 8 / 5);
        assert_int_equal(count_layer_files(it), layers->count);
        expect_current(it);

        shared_model next = {0};
        model view;
        EXPECT_OK(shared_model_open(&next, *state, &served, &view, &last_error));
        assert_true((next.layers[0] == served.layers[0]) == (round > 0 && layers->count > 1));
        shared_model_close(&served);
        served = next;
        expect_pulls(it, &view);
    }
    assert_true(merges > 0 && bases > 0);
    end_run(it);
}

static void the_id_and_the_whole_file_do_not_depend_on_the_layers(void **state)
{
    small_run *const runs[] = {begin_run(path_join(*state, "calm").text),
                               begin_run(path_join(*state, "rough").text)};
    for (size_t round = 0; round < 6; round++) {
        for (size_t i = 0; i < COUNT_OF(runs); i++) {
            take_step(runs[i], round * 50, 100, 2);
            remove_ids(runs[i], round * 70, 30);
        }
        publish(runs[0]);
        save(runs[1]);
        if (round == 1 || round == 4) { /* A new process, which finds an old model. */
            model_updater_free(&runs[1]->updater);
        }
        if (round != 2) {
            EXPECT_OK(update_to(runs[1], runs[1]->store.step, false));
            assert_int_equal(runs[0]->updater.id, runs[1]->updater.id);
            expect_current(runs[1]);
        }
    }
    assert_true(runs[0]->updater.layers.count == 7 && runs[1]->updater.layers.count == 2);
    const path copy = path_join(*state, "copy");
    SCOPED(model_close) model opened;
    SCOPED(file_close) file out = {0};
    EXPECT_OK(model_open_for(&opened, runs[0]->owner.run.text, MODEL_TRAINING, &last_error));
    EXPECT_OK(file_create(&out, copy.text, &last_error));
    EXPECT_OK(model_write_whole(&opened, &out, &last_error));
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        EXPECT_OK(update_to(runs[i], runs[i]->store.step, true));
        assert_false(path_exists(in_run(runs[i], MODEL_LAYERS_DIRECTORY).text));
        expect_same_files(copy.text, in_run(runs[i], MODEL_FILE_NAME).text);
        expect_current(runs[i]);
        end_run(runs[i]);
    }
}

static void a_new_process_goes_on_from_a_model_that_is_current(void **state)
{
    small_run *it = begin_run(*state);
    for (int is_stopped = 0; is_stopped < 2; is_stopped++) {
        take_step(it, 0, 10, 1);
        publish(it);
        EXPECT_OK(update_to(it, it->store.step, is_stopped));
        model_updater_free(&it->updater);
        EXPECT_OK(update_to(it, it->store.step, false));
        assert_int_equal(it->updater.written_bytes, 0);
        take_step(it, 5, 10, 1);
        publish(it);
        assert_in_range(it->updater.written_bytes, 1, 5000);
        expect_current(it);
    }
    end_run(it);
}

static void a_delta_comes_before_its_checkpoint_unless_another_came_between(void **state)
{
    small_run *it = begin_run(*state);
    for (int has_saved = 0; has_saved < 2; has_saved++) {
        take_step(it, 0, 10, 1);
        if (has_saved) {
            save(it);
        }
        remove_ids(it, 20 * (size_t)has_saved + 5, 10);
        take_step(it, it->issued, 20, 1);
        const size_t layers = it->updater.layers.count;
        EXPECT_OK(update_from(it, NULL, false));
        assert_int_equal(it->updater.layers.count, layers + !has_saved);
        save(it);
        EXPECT_OK(update_to(it, it->store.step, false));
        assert_int_equal(it->updater.layers.count, layers + 1);
        expect_current(it);
    }
    end_run(it);
}

static void room_that_was_made_ahead_holds_a_delta_of_any_size(void **state)
{
    static const size_t changed[] = {7800, 10, 8000};
    for (size_t second = 1; second < COUNT_OF(changed); second++) {
        small_run *it = begin_run(path_join(*state, text_count(second).text).text);
        take_step(it, IDS, IDS, 1);
        publish(it);
        shared_model served[2] = {0};
        for (size_t i = 0; i < COUNT_OF(served); i++) {
            assert_int_equal(it->updater.room.is_open, i);
            take_step(it, 0, changed[i * second], 1);
            publish(it);
            model view;
            EXPECT_OK(shared_model_open(&served[i], it->owner.run.text, i > 0 ? served : NULL,
                                        &view, &last_error));
            assert_int_equal(view.layers.count, 2 + i);
            expect_pulls(it, &view);
            model_updater_make_room(&it->updater, &it->owner);
            shared_model_make_room(&served[i]);
        }
        shared_model_close(&served[0]);
        shared_model_close(&served[1]);
        end_run(it);
    }
}

static void an_earlier_checkpoint_takes_the_model_back(void **state)
{
    small_run *it = begin_run(*state);
    take_step(it, 0, 10, 1);
    publish(it);
    const uint64_t id = it->updater.id;
    take_step(it, IDS - 10, 20, 1);
    remove_ids(it, 5, 10);
    publish(it);
    assert_int_not_equal(it->updater.id, id);
    EXPECT_OK(update_to(it, it->store.step - 1, false));
    assert_int_equal(it->updater.id, id);
    SCOPED(model_close) model opened;
    EXPECT_OK(model_open_for(&opened, *state, MODEL_SCORING, &last_error));
    assert_true(model_has(&opened, key_at(7)) && !model_has(&opened, key_at(IDS)));
    end_run(it);
}

static void a_missing_or_damaged_layer_is_refused_and_then_mended(void **state)
{
    small_run *it = begin_run(*state);
    for (size_t layer = 0; layer < 2; layer++) {
        for (size_t round = 0; round < 2; round++) {
            take_step(it, 0, 10, 1);
            publish(it);
        }
        const path name = in_run(it, model_layer_name(it->updater.layers.checksums[layer]).text);
        assert_int_equal(truncate(name.text, (off_t)it->updater.layers.bytes[layer] - 4), 0);
        model opened;
        EXPECT_FAILURE(model_open_for(&opened, *state, MODEL_INSPECTING, &last_error),
                       MUSTER_DAMAGED, name.text);
        model_close(&opened);
        path_remove(name.text);
        EXPECT_FAILURE(model_open_for(&opened, *state, MODEL_SCORING, &last_error), MUSTER_INVALID,
                       "--safetensors");
        model_close(&opened);
        take_step(it, 0, 10, 1);
        publish(it);
        expect_current(it);
    }
    end_run(it);
}

static void a_users_file_among_the_layers_stays(void **state)
{
    small_run *it = begin_run(*state);
    const path name = in_run(it, MODEL_LAYERS_DIRECTORY "/mine.safetensors");
    EXPECT_OK(file_save(name.text, span_of("mine"), &last_error));
    EXPECT_OK(update_to(it, it->store.step, true));
    assert_true(path_exists(name.text) && count_layer_files(it) == 1);
    end_run(it);
}

static int start_pool(void **state)
{
    return pool_create(2, &threads, &last_error) != MUSTER_OK;
}

static int end_pool(void **state)
{
    pool_free(threads);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_DIRECTORY(every_reader_has_the_store_through_deltas_removals_and_merges),
        TEST_IN_DIRECTORY(the_id_and_the_whole_file_do_not_depend_on_the_layers),
        TEST_IN_DIRECTORY(a_new_process_goes_on_from_a_model_that_is_current),
        TEST_IN_DIRECTORY(a_delta_comes_before_its_checkpoint_unless_another_came_between),
        TEST_IN_DIRECTORY(room_that_was_made_ahead_holds_a_delta_of_any_size),
        TEST_IN_DIRECTORY(an_earlier_checkpoint_takes_the_model_back),
        TEST_IN_DIRECTORY(a_missing_or_damaged_layer_is_refused_and_then_mended),
        TEST_IN_DIRECTORY(a_users_file_among_the_layers_stays),
    };
    return cmocka_run_group_tests(tests, start_pool, end_pool);
}
