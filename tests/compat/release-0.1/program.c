/* Written against release 0.1, and never to be changed: it must build and pass with every later
 * one. Usage: muster run -n 2 -- program CLICKS.csv ADDRESS, in a directory with pair.key. */
#include <muster/bridge.h>
#include <muster/model.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(MUSTER_INVALID == 1 && MUSTER_STOPPED == 4 && MUSTER_TIMEOUT == 8, "statuses");
_Static_assert(MUSTER_SGD == 1 && MUSTER_FTRL == 3 && MUSTER_INT32 == 5 && MUSTER_BOOL == 11,
               "kinds");
_Static_assert(sizeof(muster_error) == 1024 && sizeof(muster_tensor) == 96 &&
                   sizeof(muster_farm_result) == 32 && sizeof(muster_farm_job) == 32,
               "what callers allocate or index");
_Static_assert(offsetof(muster_run_options, user) == 32 &&
                   offsetof(muster_farm_options, timeout_ms) == 24 &&
                   offsetof(muster_table_options, is_exact) == 56 &&
                   offsetof(muster_farm_batch, count) == 40,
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

static void count_epochs(void *user, const char *kind, const char *json)
{
    *(int *)user += strcmp(kind, "epoch") == 0 && strstr(json, "\"train_logloss\"") != NULL;
}

static void train(const char *data)
{
    static const char *const flags[][2] = {{"label", "label"},    {"out", "model"},
                                           {"model", "lr"},       {"epochs", "2"},
                                           {"ignore", "id,tags"}, {"fresh", NULL}};
    muster_job *job;
    int epochs = 0;
    CHECK(muster_version()[0] != '\0' && muster_command_at(0)->name != NULL &&
          muster_option_at("train", 0)->help != NULL);
    OK(muster_job_create("train", &job, &error));
    OK(muster_job_add(job, data, &error));
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++) {
        OK(muster_job_set(job, flags[i][0], flags[i][1], &error));
    }
    CHECK(muster_job_set(job, "dim", "many", &error) == MUSTER_INVALID);
    muster_job_listen(job, count_epochs, &epochs);
    muster_job_output(job, 1);
    muster_job_program(job, "muster");
    OK(muster_job_run(job, &error));
    CHECK(epochs == 2 && strstr(muster_job_result(job), "\"valid_auc\"") != NULL);
    muster_job_stop(job);
    muster_job_free(job);
}

static void score(const char *data)
{
    muster_model *model;
    const char *cells[2];
    float lima;
    OK(muster_model_open("model", &model, &error));
    const size_t city = muster_model_find_column(model, "City");
    CHECK(muster_model_column_count(model) == 2 && city < 2);
    CHECK(strcmp(muster_model_column_at(model, city)->kind, "category") == 0);
    cells[city] = "Lima";
    cells[1 - city] = "5";
    OK(muster_model_score(model, cells, 1, &lima, &error));
    CHECK(lima > 0.5f && lima < 1);

    muster_job *job;
    size_t count;
    OK(muster_model_job(model, &job, &error));
    OK(muster_job_add(job, data, &error));
    OK(muster_job_run(job, &error));
    CHECK(muster_job_probabilities(job, &count)[0] > 0 && count == 160);
    muster_job_free(job);
    muster_model_free(model);
}

static void use_a_table(muster_run *run)
{
    const muster_table_options options = {
        .size = sizeof options, .dim = 1, .optimizer = MUSTER_SGD, .learning_rate = 0.5f};
    const uint64_t id = 7;
    muster_table *table;
    muster_bytes ids;
    float value = 3;
    OK(muster_table_open(run, "weights", &options, &table, &error));
    OK(muster_table_set(table, &id, 1, &value, &error));
    OK(muster_table_push(table, &id, 1, &(float){2}, &error));
    OK(muster_table_pull(table, &id, 1, &value, &error));
    OK(muster_table_ids(table, &ids, &error));
    CHECK(value == 2 && ids.size == sizeof id);
    muster_bytes_free(&ids);
}

static void lead(muster_run *run)
{
    const muster_farm_options options = {.size = sizeof options, .name = "a job", .tries = 2};
    muster_farm_result result;
    uint64_t ids[2];
    uint64_t step;
    use_a_table(run);
    OK(muster_farm_publish(run, "model", 5, NULL, &error));
    OK(muster_farm_submit(run, "good", 4, &options, &ids[0], &error));
    OK(muster_farm_submit(run, "bad", 3, NULL, &ids[1], &error));
    OK(muster_farm_collect(run, ids[0], 0, &result, &error));
    CHECK(result.version == 1 && strcmp(result.bytes.data, "model") == 0);
    muster_bytes_free(&result.bytes);
    CHECK(muster_farm_collect(run, MUSTER_ANY_JOB, 0, &result, &error) == MUSTER_FAILED &&
          result.id == ids[1]);
    OK(muster_checkpoint_load(run, &step, &result.bytes, &error));
    muster_bytes_free(&result.bytes);
    OK(muster_checkpoint_save(run, step + 1, "state", 5, &error));
    muster_metric_step(run, 1);
    muster_metric_set(run, "loss", NULL, 0.5);
    muster_metric_time(run, "round_seconds", NULL, 0.1);
    muster_metric_event(run, "round", NULL, "{}");
}

static void serve(muster_run *run)
{
    for (const muster_farm_batch *batch;;) {
        OK(muster_farm_take(run, 1, &batch, &error));
        if (batch == NULL) {
            return;
        }
        const muster_farm_job *job = &batch->jobs[0];
        muster_metric_add(run, "served", (const char *[]){"by", "c", NULL}, 1);
        OK(job->size == 4
               ? muster_farm_answer(run, job->id, batch->model, batch->model_size, &error)
               : muster_farm_fail(run, job->id, "it is bad", &error));
    }
}

static void cross(int rank, const char *address)
{
    char way[80];
    snprintf(way, sizeof way, "%s=%s", rank == 0 ? "listen" : "connect", address);
    const muster_run_options options = {.size = sizeof options,
                                        .flags = (const char *[]){way, "key=pair.key", NULL}};
    const muster_tensor ours = {MUSTER_INT32, 1, {1}, {&rank, sizeof rank}};
    muster_bridge *link;
    muster_tensor theirs;
    OK(muster_bridge_open(&options, &link, &error));
    OK(muster_bridge_send(link, "rank", 1, &ours, &error));
    OK(muster_bridge_receive(link, "rank", 1, 0, &theirs, &error));
    CHECK(theirs.axes == 1 && *(int *)theirs.bytes.data == 1 - rank);
    muster_bytes_free(&theirs.bytes);
    OK(muster_bridge_finish(link, &error));
    muster_bridge_stop(link);
    muster_bridge_free(link);
}

int main(int count, char **words)
{
    muster_run *run;
    muster_bytes setting;
    CHECK(count == 3);
    OK(muster_run_join(NULL, &run, &error));
    const int rank = muster_run_rank(run);
    CHECK(muster_run_size(run) == 2 && !muster_run_has_gpu(run));
    if (rank == 0) {
        train(words[1]);
        OK(muster_run_publish(run, "data", words[1], strlen(words[1]), &error));
    }
    OK(muster_run_setting(run, "data", &setting, &error));
    score(setting.data);
    muster_bytes_free(&setting);
    cross(rank, words[2]);
    OK(muster_run_barrier(run, "crossed", 0, &error));
    (rank == 0 ? lead : serve)(run);
    OK(muster_run_check(run, &error));
    OK(muster_run_finish(run, NULL, &error));
    CHECK(strstr(muster_run_metrics(run), "served") != NULL);
    muster_run_stop(run);
    muster_run_free(run);
    return puts("passed") < 0;
}
