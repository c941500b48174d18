/* A cluster whose members are jobs on threads, which puts every link under the sanitizers. */
#include "support.h"

#include "base/json.h"
#include "base/machine.h"
#include "cluster/run_file.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define ROWS 3000

typedef struct {
    muster_job *job;
    pthread_t thread;
    muster_status status;
    muster_error error;
} runner;

static void write_clicks(const char *name)
{
    FILE *out = fopen(name, "we");
    EXPECT(out != NULL, "cannot create %s", name);
    fputs("label,user,item\n", out);
    dice luck = {.seed = 1};
    for (size_t row = 0; row < ROWS; row++) {
        const size_t item = roll_below(&luck, 40);
        fprintf(out, "%d,u%zu,i%zu\n", roll_below(&luck, 40) < item, row % 500, item);
    }
    assert_int_equal(fclose(out), 0);
}

/* `settings` alternates names and values, and ends in NULL. */
static void set_all(muster_job *job, const char *const *settings)
{
    for (; settings[0] != NULL; settings += 2) {
        EXPECT_OK(muster_job_set(job, settings[0], settings[1], &last_error));
    }
}

#define SET(job, ...) set_all(job, (const char *const[]){__VA_ARGS__, NULL})

static muster_job *new_job(const char *name, const char *operand)
{
    muster_job *job;
    EXPECT_OK(muster_job_create(name, &job, &last_error));
    if (operand != NULL) {
        EXPECT_OK(muster_job_add(job, operand, &last_error));
    }
    return job;
}

static muster_job *new_training(const char *directory, const char *run)
{
    const path data = path_join(directory, "clicks.csv");
    write_clicks(data.text);
    muster_job *job = new_job("train", data.text);
    SET(job, "out", run, "label", "label", "dim", "4", "hidden", "8", "batch", "128", "slice", "32",
        "epochs", "2", "threads", "2", "checkpoint-every", "10steps");
    return job;
}

static void *run_job(void *context)
{
    runner *self = context;
    self->status = muster_job_run(self->job, &self->error);
    return NULL;
}

static void begin(runner *self, muster_job *job)
{
    self->job = job;
    assert_int_equal(pthread_create(&self->thread, NULL, run_job, self), 0);
}

/* The caller releases the result. */
static json_t *finish(runner *self)
{
    assert_int_equal(pthread_join(self->thread, NULL), 0);
    EXPECT(self->status == MUSTER_OK, "%s", self->error.text);
    json_t *result = json_loads(muster_job_result(self->job), 0, NULL);
    muster_job_free(self->job);
    return result;
}

static void wait_for_members(const char *run, size_t count)
{
    for (size_t present = 0; present < count; clock_sleep_ms(5)) {
        muster_job *job = new_job("status", run);
        if (muster_job_run(job, &last_error) == MUSTER_OK) {
            json_t *status = json_loads(muster_job_result(job), 0, NULL);
            present = json_array_size(json_object_get(status, "members"));
            json_decref(status);
        }
        muster_job_free(job);
    }
}

/* Two servers, a worker on the Unix socket and one on TLS. Returns the number of steps. */
static uint64_t train_on_cluster(const char *directory, const char *run, const char *mode)
{
    runner coordinator;
    runner members[4];
    muster_job *training = new_training(directory, run);
    SET(training, "workers", "0", "wait-for", "2", "mode", mode);
    begin(&members[0], new_job("worker", run));
    begin(&coordinator, training);
    begin(&members[1], new_job("server", run));
    begin(&members[2], new_job("server", run));
    wait_for_members(run, 4);

    run_record record;
    EXPECT_OK(run_file_read(run, &record, &last_error));
    muster_job *distant = new_job("worker", NULL);
    SET(distant, "coordinator", endpoint_format(&record.address).text, "key",
        path_join(run, RUN_KEY_NAME).text);
    begin(&members[3], distant);

    json_t *result = finish(&coordinator);
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        json_decref(finish(&members[i]));
    }
    assert_int_equal(json_count_at(result, "servers"), 2);
    assert_int_equal(json_count_at(result, "workers"), 2);
    assert_true(json_real_at(result, "valid_auc") > 0.7);
    const uint64_t steps = json_count_at(result, "steps");
    json_decref(result);
    return steps;
}

static byte_array model_of(const char *run)
{
    byte_array bytes = {0};
    EXPECT_OK(file_load(path_join(run, "model.safetensors").text, SIZE_MAX, &bytes, &last_error));
    return bytes;
}

static void test_a_cluster_trains_as_one_process_does(void **state)
{
    const path alone = path_join(*state, "alone");
    const path exact = path_join(*state, "exact");
    runner single;
    begin(&single, new_training(*state, alone.text));
    json_t *result = finish(&single);
    const uint64_t steps = json_count_at(result, "steps");
    json_decref(result);
    assert_int_equal(train_on_cluster(*state, exact.text, "exact"), steps);
    assert_int_equal(train_on_cluster(*state, path_join(*state, "async").text, "async"), steps);

    const byte_array one = model_of(alone.text);
    const byte_array other = model_of(exact.text);
    assert_true(one.count == other.count && same_bytes(one.at, other.at, one.count));
    free(one.at);
    free(other.at);
}

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {
        TEST_IN_DIRECTORY(test_a_cluster_trains_as_one_process_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
