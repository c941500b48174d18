/* Written against release 0.2, and never to be changed: it must build and pass with every later
 * one. It uses what that release added. Usage: program CLICKS.csv, in a directory to write in. */
#include <muster/recommend.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Static_assert(sizeof(muster_recommendation) == 16 && MUSTER_NO_ITEM == 0xffffffff,
               "what callers allocate or index");
_Static_assert(offsetof(muster_query, top) == 40 && offsetof(muster_query, exact) == 49 &&
                   offsetof(muster_recommendations, scores) == 32 &&
                   offsetof(muster_column_info, is_optional) == 17 &&
                   offsetof(muster_output_info, is_probability) == 16,
               "what may only grow at its end");

static muster_error error;

static void check(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "%s does not hold; the last message is: %s\n", what, error.text);
        abort();
    }
}

#define CHECK(condition) check(condition, #condition)
#define OK(call) check((call) == MUSTER_OK, #call)

/* `flags` has names and values in turn, and then NULL. */
static muster_model *train(const char *data, const char *const *flags)
{
    char out[32];
    muster_job *job;
    muster_model *model;
    snprintf(out, sizeof out, "%s-%d", flags[0], (int)getpid());
    OK(muster_job_create("train", &job, &error));
    OK(muster_job_add(job, data, &error));
    OK(muster_job_set(job, "out", out, &error));
    OK(muster_job_set(job, "epochs", "2", &error));
    for (; *flags != NULL; flags += 2) {
        OK(muster_job_set(job, flags[0], flags[1], &error));
    }
    OK(muster_job_run(job, &error));
    muster_job_free(job);
    OK(muster_model_open(out, &model, &error));
    return model;
}

static void score_two_heads(const char *data)
{
    muster_model *model = train(
        data, (const char *[]){"label", "label", "target", "price", "features", "city", NULL});
    const muster_output_info *price = muster_model_output_at(model, 1);
    CHECK(muster_model_output_count(model) == 2 && !muster_model_recommends(model));
    CHECK(strcmp(price->name, "price_prediction") == 0 && strcmp(price->column, "price") == 0);
    CHECK(!price->is_probability && !muster_model_column_at(model, 0)->is_optional);
    CHECK(strcmp(muster_model_explained_column(model, 0), "city") == 0);

    const char *cells[] = {"Lima"}; /* As the file's first row. */
    float outputs[2];
    float parts[2][2];
    OK(muster_model_score_all(model, cells, 1, outputs, &error));
    OK(muster_model_explain(model, cells, 1, parts[0], &error));
    CHECK(outputs[0] > 0 && outputs[0] < 1 && outputs[1] > 1 && outputs[1] < 9);

    muster_job *job;
    size_t count;
    OK(muster_model_command(model, "predict", &job, &error));
    OK(muster_job_add(job, data, &error));
    OK(muster_job_set(job, "explain", "1", &error));
    OK(muster_job_run(job, &error));
    CHECK(muster_job_outputs(job, &count)[1] == outputs[1] && count == 320);
    CHECK(muster_job_contributions(job, &count)[2] == parts[1][0] && count == 640);
    muster_job_free(job);
    muster_model_free(model);
}

static void recommend(void)
{
    char name[32];
    snprintf(name, sizeof name, "events-%d.csv", (int)getpid());
    FILE *events = fopen(name, "w");
    fputs("user,item\n", events);
    for (int at = 0; at < 200; at++) {
        fprintf(events, "u%d,i%d\n", at / 5, (at / 5 + at % 5) % 20);
    }
    CHECK(fclose(events) == 0);
    muster_model *model = train(name, (const char *[]){"user", "user", "item", "item", NULL});
    CHECK(muster_model_recommends(model));
    CHECK(muster_model_user_count(model) == 40 && muster_model_item_count(model) == 20);

    muster_job *job;
    OK(muster_model_command(model, "recommend", &job, &error));
    OK(muster_job_set(job, "top", "3", &error));
    OK(muster_job_run(job, &error));
    const muster_recommendations *all = muster_job_recommendations(job);
    CHECK(all->lists == 40 && all->top == 3);

    muster_recommendation found[3];
    size_t count;
    muster_query query = {
        .size = sizeof query, .user = muster_model_user_at(model, all->users[0]), .top = 3};
    OK(muster_model_recommend(model, &query, found, &count, &error));
    CHECK(count == 3 && strcmp(found[0].item, muster_model_item_at(model, all->items[0])) == 0);
    query.user = "a stranger";
    OK(muster_model_recommend(model, &query, found, &count, &error));
    CHECK(isnan(found[0].score));
    query.history = (const char *[]){"i1", "i2"};
    query.history_count = 2;
    query.include_seen = query.exact = true;
    OK(muster_model_recommend(model, &query, found, &count, &error));
    CHECK(found[0].score >= found[1].score);
    query = (muster_query){.size = sizeof query, .like = "no item", .top = 3};
    CHECK(muster_model_recommend(model, &query, found, &count, &error) == MUSTER_INVALID);
    muster_job_free(job);
    muster_model_free(model);
}

int main(int count, char **words)
{
    CHECK(count >= 2);
    score_two_heads(words[1]);
    recommend();
    return puts("passed") < 0;
}
