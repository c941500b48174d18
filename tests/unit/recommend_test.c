/* A two-tower model through the public header, which puts recommending under the sanitizers. */
#include "support.h"

#include "base/json.h"

#include <muster/recommend.h>

#include <pthread.h>
#include <stdio.h>

#define USERS ((size_t)120)
#define ITEMS ((size_t)40)
#define EVENTS_EACH ((size_t)5)
#define TOP ((size_t)6)

typedef struct {
    void *directory;
    path events;
    muster_model *model;
} fixture;

static void write_text(const char *name, const char *text)
{
    EXPECT_OK(file_save(name, span_of(text), &last_error));
}

/* `settings` alternates names and values, and ends in NULL. */
static void run_job(muster_job *job, const char *operand, const char *const *settings)
{
    if (operand != NULL) {
        EXPECT_OK(muster_job_add(job, operand, &last_error));
    }
    for (; settings[0] != NULL; settings += 2) {
        EXPECT_OK(muster_job_set(job, settings[0], settings[1], &last_error));
    }
    EXPECT_OK(muster_job_run(job, &last_error));
}

static muster_job *run_command(const fixture *self, const char *name, const char *operand,
                               const char *const *settings)
{
    muster_job *job;
    EXPECT_OK(muster_model_command(self->model, name, &job, &last_error));
    run_job(job, operand, settings);
    return job;
}

/* Trains on a log in which a user's items have the user's parity, and removes the model's file. */
static int train_model(void **state)
{
    static fixture self;
    assert_int_equal(scratch_make(&self.directory), 0);
    self.events = path_join(self.directory, "events.csv");
    FILE *out = fopen(self.events.text, "we");
    EXPECT(out != NULL, "cannot create %s", self.events.text);
    fputs("user,item,time\n", out);
    for (size_t i = 0; i < USERS * EVENTS_EACH; i++) {
        const size_t user = i / EVENTS_EACH;
        fprintf(out, "u%zu,i%zu,%zu\n", user, (user + 6 * (i % EVENTS_EACH)) % ITEMS, i);
    }
    assert_int_equal(fclose(out), 0);
    const path items = path_join(self.directory, "items.csv");
    write_text(items.text, "item,colour\ni0,red\ni1,blue\ni2,red\n");
    const path run = path_join(self.directory, "run");
    muster_job *job;
    EXPECT_OK(muster_job_create("train", &job, &last_error));
    run_job(job, self.events.text,
            (const char *[]){"user", "user", "item", "item", "time", "time", "items", items.text,
                             "dim", "8", "epochs", "3", "holdout", "0", "out", run.text, NULL});
    muster_job_free(job);
    EXPECT_OK(muster_model_open(run.text, &self.model, &last_error));
    path_remove(run.text);
    *state = &self;
    return 0;
}

static int remove_model(void **state)
{
    fixture *self = *state;
    muster_model_free(self->model);
    return scratch_remove(&self->directory);
}

static size_t recommend(const fixture *self, muster_query query, muster_recommendation *found)
{
    query.size = sizeof query;
    size_t count;
    EXPECT_OK(muster_model_recommend(self->model, &query, found, &count, &last_error));
    return count;
}

/* One of the threads that compare a job's lists with those of single calls. */
typedef struct {
    const muster_model *model;
    const muster_recommendations *lists;
    size_t agreed; /* The items that were the same, with the same score. */
} comparer;

static void *compare_lists(void *context)
{
    comparer *self = context;
    const muster_recommendations *all = self->lists;
    for (size_t list = 0; list < all->lists; list++) {
        const muster_query query = {.size = sizeof query,
                                    .user = muster_model_user_at(self->model, all->users[list]),
                                    .top = TOP};
        muster_recommendation found[TOP];
        size_t count;
        if (muster_model_recommend(self->model, &query, found, &count, NULL) != MUSTER_OK) {
            break;
        }
        for (size_t i = 0, at = list * TOP; i < count; i++, at++) {
            self->agreed += found[i].item == muster_model_item_at(self->model, all->items[at]) &&
                            found[i].score == all->scores[at];
        }
    }
    return NULL;
}

static void calls_on_many_threads_give_the_lists_of_a_job(void **state)
{
    const fixture *self = *state;
    assert_true(muster_model_recommends(self->model));
    assert_int_equal(muster_model_user_count(self->model), USERS);
    assert_int_equal(muster_model_item_count(self->model), ITEMS);
    assert_null(muster_model_item_at(self->model, ITEMS));
    muster_job *job =
        run_command(self, "recommend", NULL, (const char *[]){"top", "6", "threads", "3", NULL});
    pthread_t threads[2];
    comparer comparers[COUNT_OF(threads)];
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        comparers[i] = (comparer){.model = self->model, .lists = muster_job_recommendations(job)};
        assert_int_equal(pthread_create(&threads[i], NULL, compare_lists, &comparers[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(comparers[i].agreed, USERS * TOP);
    }
    muster_job_free(job);
}

static void a_jobs_lists_match_the_rows_of_its_file(void **state)
{
    const fixture *self = *state;
    const path users = path_join(self->directory, "users.csv");
    write_text(users.text, "user,history\nnew,i3|i5\nbad,row,here\nnew,\n");
    muster_job *job = run_command(self, "recommend", users.text,
                                  (const char *[]){"top", "99", "skip-bad-rows", NULL, NULL});
    const muster_recommendations *all = muster_job_recommendations(job);
    assert_int_equal(all->lists, 3);
    assert_int_equal(all->top, ITEMS);
    assert_null(all->users);

    muster_recommendation found[ITEMS];
    const char *history[] = {"i3", NULL, " i5 "};
    const size_t count =
        recommend(self, (muster_query){.history = history, .history_count = 3, .top = 99}, found);
    assert_int_equal(count, ITEMS - 2);
    for (size_t i = 0; i < ITEMS; i++) {
        assert_ptr_equal(muster_model_item_at(self->model, all->items[i]),
                         i < count ? found[i].item : NULL);
        assert_int_equal(all->items[ITEMS + i], MUSTER_NO_ITEM);
        assert_true(all->items[2 * ITEMS + i] < ITEMS && isnan(all->scores[2 * ITEMS + i]));
    }
    muster_job_free(job);
}

static void a_recommended_item_has_that_score_and_its_explanation_adds_up(void **state)
{
    const fixture *self = *state;
    muster_recommendation best;
    assert_int_equal(recommend(self, (muster_query){.user = "u2", .top = 1}, &best), 1);
    const char *cells[4] = {0};
    assert_int_equal(muster_model_column_count(self->model), COUNT_OF(cells));
    cells[muster_model_find_column(self->model, "user")] = "u2";
    cells[muster_model_find_column(self->model, "item")] = best.item;
    float score;
    EXPECT_OK(muster_model_score(self->model, cells, 1, &score, &last_error));
    assert_memory_equal(&score, &best.score, sizeof score);

    float contributions[COUNT_OF(cells) + 2]; /* With the colour and the baseline. */
    assert_null(muster_model_explained_column(self->model, COUNT_OF(contributions) - 1));
    EXPECT_OK(muster_model_explain(self->model, cells, 1, contributions, &last_error));
    float sum = 0;
    for (size_t i = 0; i < COUNT_OF(contributions); i++) {
        sum += contributions[i];
    }
    assert_true(score > 0.1);
    assert_float_equal(sum, score, 1e-5);
}

static void a_loaded_model_is_evaluated_inspected_and_exported_without_its_file(void **state)
{
    const fixture *self = *state;
    const path graph_file = path_join(self->directory, "model.onnx");
    const path vectors = path_join(self->directory, "vectors.csv");
    const struct {
        const char *command;
        const char *operand;
        const char *settings[5];
        const char *field; /* Of the result. */
        size_t value;      /* That it must have. */
    } cases[] = {
        {"eval",
         self->events.text,
         {"importance", NULL, "by", "item"},
         "importance_rows",
         USERS * EVENTS_EACH},
        {"inspect", NULL, {NULL}, "items", ITEMS},
        {"export",
         NULL,
         {"onnx", graph_file.text, "embeddings", vectors.text},
         "embeddings",
         USERS + ITEMS},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        muster_job *job = run_command(self, cases[i].command, cases[i].operand, cases[i].settings);
        json_auto_t *result = json_loads(muster_job_result(job), 0, NULL);
        assert_int_equal(json_count_at(result, cases[i].field), cases[i].value);
        assert_null(muster_job_recommendations(job));
        muster_job_free(job);
    }
    muster_job *job;
    assert_int_equal(muster_model_command(self->model, "train", &job, NULL), MUSTER_INVALID);
    assert_null(job);
}

static void a_wrong_query_is_refused(void **state)
{
    const fixture *self = *state;
    const muster_query queries[] = {
        {.user = "u1", .top = 1},
        {.size = sizeof(muster_query), .top = 1},
        {.size = sizeof(muster_query), .user = "u1", .like = "i1", .top = 1},
        {.size = sizeof(muster_query), .like = "nothing", .top = 1},
        {.size = sizeof(muster_query), .user = "\xff", .top = 1},
    };
    muster_recommendation found;
    for (size_t i = 0; i < COUNT_OF(queries); i++) {
        size_t count = 1;
        assert_int_equal(muster_model_recommend(self->model, &queries[i], &found, &count, NULL),
                         MUSTER_INVALID);
        assert_int_equal(count, 0);
    }
    assert_int_equal(recommend(self, (muster_query){.like = "i1", .top = 1}, &found), 1);
    assert_int_equal(recommend(self, (muster_query){.user = "u1"}, NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_on_many_threads_give_the_lists_of_a_job),
        cmocka_unit_test(a_jobs_lists_match_the_rows_of_its_file),
        cmocka_unit_test(a_recommended_item_has_that_score_and_its_explanation_adds_up),
        cmocka_unit_test(a_loaded_model_is_evaluated_inspected_and_exported_without_its_file),
        cmocka_unit_test(a_wrong_query_is_refused),
    };
    return cmocka_run_group_tests(tests, train_model, remove_model);
}
