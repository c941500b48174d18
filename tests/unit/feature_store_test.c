/* Reads small files as training does, and looks at the rows that come of them. */
#include "support.h"

#include "feature_store/stored.h"
#include "training_data/training_data.h"

#define HEADER "label,user,item,time,n\n"
#define USERS "user,country,age\nann,NO,31.5\nbob,PE,48.5\ncy,IN,22.5\n"
#define ITEMS "item,country,tags,shape\na,NO,x|y,1|2|3\nb,PE,y,0|1|5\nc,NO,,4|4|1\n"
#define MOST_ROWS 16

/* Ann's rows are out of order, and two of her events share a time. */
static const char *const LOG[][5] = {
    {"1", "ann", "c", "300", "1.5"}, {"1", "ann", "a", "100", "2.5"},
    {"0", "ann", "d", "150", "3.5"}, {"1", "ann", "b", "300", "4.5"},
    {"0", "ann", "a", "400", "5.5"}, {"1", "bob", "b", "50", "6.5"},
    {"1", "", "a", "10", "7.5"},     {"0", "", "b", "20", "8.5"},
    {"1", "bob", "", "60", "9.5"},   {"0", "bob", "c", "70", "1.5"},
    {"1", "zed", "a", "70", "2.5"},
};

typedef struct {
    training_data data;
    job_events events;
    pool *threads;
    u64_array words;
    const uint64_t *rows[MOST_ROWS];
} loaded;

static strings one_name(const char *const *name)
{
    return (strings){.items = (char **)name, .count = 1};
}

/* Reads LOG, and then the rows of `more`. */
static loaded *load(const char *directory, const char *more)
{
    char text[1000] = HEADER;
    for (size_t i = 0; i < COUNT_OF(LOG); i++) {
        text_append(text, sizeof text, "%s,%s,%s,%s,%s\n", LOG[i][0], LOG[i][1], LOG[i][2],
                    LOG[i][3], LOG[i][4]);
    }
    text_append(text, sizeof text, "%s", more);
    const path names[] = {path_join(directory, "log.csv"), path_join(directory, "users.csv"),
                          path_join(directory, "items.csv")};
    const char *const contents[] = {text, USERS, ITEMS};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        EXPECT_OK(file_save(names[i].text, span_of(contents[i]), &last_error));
    }
    loaded *out = zeroed(1, sizeof *out);
    pthread_mutex_init(&out->events.lock, NULL);
    EXPECT_OK(pool_create(1, &out->threads, &last_error));
    const char *const words[] = {names[0].text, "tags", "shape", "n", "label"};
    const strings lists[] = {one_name(&words[0]), one_name(&words[1]), one_name(&words[2]),
                             one_name(&words[3]), one_name(&words[4])};
    const strings none = {0};
    const cpu_kernel *kernel = NULL;
    EXPECT_OK(kernel_choose("portable", &kernel, &last_error));
    const data_settings settings = {.train = &lists[0],
                                    .valid = &none,
                                    .users = names[1].text,
                                    .items = names[2].text,
                                    .input = {.columns = &none,
                                              .memory_bytes = (uint64_t)64 << 20,
                                              .kernel = kernel,
                                              .threads = out->threads,
                                              .events = &out->events},
                                    .columns = {.labels = &lists[4],
                                                .user = "user",
                                                .item = "item",
                                                .time = "time",
                                                .multi = &lists[1],
                                                .vector = &lists[2],
                                                .ignore = more[0] != '\0' ? &lists[3] : NULL,
                                                .numbers = NUMBERS_SMOOTH},
                                    .run = directory,
                                    .rules = RULES_LATEST};
    EXPECT_OK(training_data_open(&out->data, &settings, NULL, NULL, &last_error));
    const dataset *rows = &out->data.rows;
    SCOPED(byte_array_free) byte_array scratch = {0};
    EXPECT_OK(ARRAY_RESERVE(&out->words, rows->words, &last_error));
    EXPECT_OK(dataset_read_block(rows, 0, &scratch, out->words.at, &last_error));
    const uint64_t *row = out->words.at;
    for (size_t i = 0; i < rows->rows; i++, row += row_words(row)) {
        EXPECT(row_is_whole(row, rows->words, &rows->layout), "row %zu", i);
        out->rows[i] = row;
    }
    return out;
}

static void unload(loaded *self)
{
    training_data_free(&self->data);
    pool_free(self->threads);
    free(self->words.at);
    free(self);
}

static bool have_same_features(const uint64_t *one, const uint64_t *other)
{
    return row_words(one) == row_words(other) &&
           same_bytes(one + 1, other + 1, (row_words(one) - 1) * sizeof *one);
}

static uint64_t key_of(const schema *layout, const char *column, span text)
{
    return XXH3_64bits_withSeed(text.data, text.size, schema_seed(layout, column));
}

static void a_history_has_only_earlier_positive_events_of_its_user(void **state)
{
    loaded *it = load(*state, "");
    const schema *main = &it->data.schema;
    const bool b_is_first = key_of(main, "item", span_of("b")) < key_of(main, "item", span_of("c"));
    const char *const histories[] = {"a", "",  "a", "a", b_is_first ? "abc" : "acb", "", "",
                                     "",  "b", "b", ""};
    for (size_t i = 0; i < COUNT_OF(LOG); i++) {
        const size_t count = strlen(histories[i]);
        const uint64_t *cell = it->rows[i] + row_words(it->rows[i]) - count - 2;
        EXPECT(cell[0] == count + 1 && cell[count + 1] == key_of(main, "item", span_of(LOG[i][2])),
               "row %zu", i);
        for (size_t event = 0; event < count; event++) {
            EXPECT(cell[1 + event] ==
                       key_of(main, "item", (span){.data = histories[i] + event, .size = 1}),
                   "row %zu, event %zu", i, event);
        }
    }
    unload(it);
}

static void only_an_earlier_event_changes_a_row(void **state)
{
    const struct {
        const char *added;
        bool changes; /* The row of Ann at the time 400. */
    } rows[] = {{"1,ann,b,401,1\n", false},
                {"1,ann,b,400,1\n", false},
                {"0,ann,b,399,1\n", false},
                {"1,bob,b,399,1\n", false},
                {"1,ann,b,399,1\n", true}};
    loaded *before = load(*state, "0,zed,a,1,1\n");
    for (size_t r = 0; r < COUNT_OF(rows); r++) {
        loaded *after = load(*state, rows[r].added);
        for (size_t i = 0; i < COUNT_OF(LOG); i++) {
            EXPECT(have_same_features(before->rows[i], after->rows[i]) ==
                       !(i == 4 && rows[r].changes),
                   "%s, row %zu", rows[r].added, i);
        }
        unload(after);
    }
    unload(before);
}

static void equal_cells_of_two_side_tables_have_different_keys(void **state)
{
    loaded *it = load(*state, "");
    const feature_store *store = &it->data.store;
    const uint64_t *sides = it->rows[1] + 1 + it->data.schema.layout.singles;
    const size_t user_singles = store->sides[SIDE_USERS].table.layout.singles;
    assert_int_equal(sides[user_singles - 1],
                     key_of(&store->sides[SIDE_USERS].schema, "country", span_of("NO")));
    assert_int_equal(sides[user_singles],
                     key_of(&store->sides[SIDE_ITEMS].schema, "country", span_of("NO")));
    assert_int_not_equal(sides[user_singles - 1], sides[user_singles]);
    unload(it);
}

/* A store as a model file has it. The tensors' data are copies, which a test may damage. */
typedef struct {
    json_t *description;
    tensor_list tensors;
} saved;

static saved save(const feature_store *store)
{
    saved out = {0};
    EXPECT_OK(feature_store_describe(store, &out.description, &last_error));
    EXPECT_OK(feature_store_tensors(store, &out.tensors, &last_error));
    for (named_tensor *next = out.tensors.at; next < out.tensors.at + out.tensors.count; next++) {
        next->data = memcpy(zeroed(1, tensor_bytes(next)), next->data, tensor_bytes(next));
    }
    return out;
}

static void saved_free(saved *self)
{
    for (size_t i = 0; i < self->tensors.count; i++) {
        free((void *)self->tensors.at[i].data);
    }
    free(self->tensors.at);
    json_decref(self->description);
}

/* Loads the store, and completes the rows of LOG as scoring does. Gives how many are as they were
 * in training, or SIZE_MAX if the store is refused. */
static size_t count_rows_as_trained(const loaded *trained, const saved *from)
{
    static const char *const columns[] = {"label", "user", "item", "time", "n"};
    const schema *main = &trained->data.schema;
    feature_store store = {0};
    const muster_status status =
        feature_store_load(&store, main, from->description, &from->tensors, &last_error);
    EXPECT(status == MUSTER_OK || status == MUSTER_DAMAGED, "%s", last_error.text);
    size_t count = status == MUSTER_OK ? 0 : SIZE_MAX;
    encoder scoring;
    EXPECT_OK(encoder_open(&scoring, main, (encoder_settings){0}, &last_error));
    for (size_t i = 0; status == MUSTER_OK && i < COUNT_OF(LOG); i++) {
        const char *cells[COUNT_OF(columns)] = {0};
        for (size_t column = 1; column < COUNT_OF(columns); column++) {
            cells[schema_find(main, columns[column]) - main->fields.at] = LOG[i][column];
        }
        encoded row = {0};
        completed_rows completed = {0};
        EXPECT_OK(encoder_add_cells(&scoring, cells, &row, &last_error));
        EXPECT_OK(feature_store_complete(&store, &row, &completed, &last_error));
        EXPECT(row_is_whole(completed.words->at, completed.words->count, &store.layout), "row %zu",
               i);
        count += have_same_features(completed.words->at, trained->rows[i]);
        completed_rows_free(&completed);
        encoded_free(&row);
    }
    encoder_close(&scoring);
    feature_store_free(&store);
    return count;
}

static void a_stored_store_gives_the_rows_of_training(void **state)
{
    loaded *it = load(*state, "");
    const row_layout *layout = &it->data.rows.layout;
    assert_true(layout->smooths == 2 && layout->vectors == 1 && layout->multis == 2);
    saved stored = save(&it->data.store);
    assert_int_equal(count_rows_as_trained(it, &stored), COUNT_OF(LOG));
    saved_free(&stored);
    unload(it);
}

static void a_damaged_store_is_refused_or_gives_whole_rows(void **state)
{
    loaded *it = load(*state, "");
    saved stored = save(&it->data.store);
    for (named_tensor *next = stored.tensors.at; next < stored.tensors.at + stored.tensors.count;
         next++) {
        size_t refusals = 0;
        uint64_t *words = (uint64_t *)next->data;
        for (size_t i = 0; i < tensor_bytes(next) / sizeof *words; i++) {
            const uint64_t was = words[i];
            const uint64_t damage[] = {0, UINT64_MAX, was + 1, was + ((uint64_t)1 << 33),
                                       was ^ ROW_HAS_LABELS_BIT};
            for (size_t kind = 0; kind < COUNT_OF(damage); kind++) {
                words[i] = damage[kind];
                refusals += count_rows_as_trained(it, &stored) == SIZE_MAX;
            }
            words[i] = was;
        }
        next->rows--;
        EXPECT(refusals > 0 && count_rows_as_trained(it, &stored) == SIZE_MAX, "%s", next->name);
        next->rows++;
    }
    saved_free(&stored);
    unload(it);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_DIRECTORY(a_history_has_only_earlier_positive_events_of_its_user),
        TEST_IN_DIRECTORY(only_an_earlier_event_changes_a_row),
        TEST_IN_DIRECTORY(equal_cells_of_two_side_tables_have_different_keys),
        TEST_IN_DIRECTORY(a_stored_store_gives_the_rows_of_training),
        TEST_IN_DIRECTORY(a_damaged_store_is_refused_or_gives_whole_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
