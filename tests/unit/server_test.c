/* A parameter server on several threads, over sockets on this host. */
#include "support.h"

#include "base/background.h"
#include "checkpoint/records.h"
#include "net/listener_threads.h"
#include "ps/client.h"
#include "ps/server.h"

#define CLIENTS ((size_t)4)
#define WIDTH ((size_t)8)
#define DENSE ((size_t)100)
#define KEYS ((size_t)1920) /* In each slice. */
#define STEPS ((uint64_t)12)

static const secret_key KEY = {{1}};
static job_events unheard = {.lock = PTHREAD_MUTEX_INITIALIZER};

static muster_status never_cancel(void *context, muster_error *error)
{
    return MUSTER_OK;
}

static void open_client(ps_client *self, endpoint address)
{
    const ps_client_settings settings = {.key = &KEY, .timeout_ms = 60000, .check = never_cancel};
    EXPECT_OK(ps_client_init(self, &settings, &last_error));
    ps_client_use(self, &(ps_team){.assignment_id = 1,
                                   .width = WIDTH,
                                   .dense_count = DENSE,
                                   .count = 1,
                                   .addresses = {address}});
}

/* One client, and what its thread is to do next. */
typedef struct {
    ps_client client;
    background thread;
    slice_tag tag;
    layer_job job;
    shard_record records[SHARD_COUNT];
} caller;

/* Its gradients depend on what it pulls. Each step has some keys that are new. */
static muster_status compute(void *context, muster_error *error)
{
    caller *self = context;
    uint64_t keys[KEYS];
    float values[KEYS * WIDTH];
    float dense[DENSE];
    gradients made = {.list.keys.at = keys, .sparse.at = values, .dense.at = dense};
    for (size_t i = 0; i < KEYS; i++) {
        const size_t shard = i / (KEYS / SHARD_COUNT);
        const uint64_t variant = i % 2 == 0 ? 0 : self->tag.step * CLIENTS + self->tag.index;
        keys[i] = (uint64_t)shard << (64 - SHARD_BITS) | random_at(variant, i) >> SHARD_BITS;
        made.list.starts[shard + 1] = (uint32_t)i + 1;
    }
    TRY(ps_client_pull(&self->client, self->tag, &made.list, values, dense, error));
    dense[self->tag.index] += 1;
    return ps_client_push(&self->client, self->tag, &made, error);
}

static muster_status write_snapshot(void *context, muster_error *error)
{
    caller *self = context;
    return ps_client_write(&self->client, &self->job, self->records, error);
}

/* Trains, and saves halfway. Unless it is `concurrent`, the server and the clients do one thing at
 * a time. Gives the records of that save, and then of one at the end. */
static void train(const char *run, bool is_concurrent, bool uses_tcp,
                  shard_record out[2][SHARD_COUNT])
{
    ps_server_settings settings = {.run = run,
                                   .key = &KEY,
                                   .bind.host = "127.0.0.1",
                                   .threads = is_concurrent ? 3 : 1,
                                   .max_bytes = UINT64_MAX,
                                   .events = &unheard};
    ps_server *server;
    EXPECT_OK(kernel_choose(NULL, &settings.kernel, &last_error));
    EXPECT_OK(ps_server_start(&settings, &server, &last_error));
    endpoint address = ps_server_address(server);
    if (uses_tcp) {
        address.socket[0] = '\0';
    }
    caller *callers = zeroed(CLIENTS + 1, sizeof *callers);
    for (size_t i = 0; i <= CLIENTS; i++) {
        open_client(&callers[i].client, address);
    }
    ps_client *first = &callers[0].client;
    caller *writer = &callers[CLIENTS];
    const store_plan plan = {
        .rules = {.width = WIDTH, .rates.rate = 0.1f, .accumulator = 1, .deviation = 0.1f},
        .dense_count = DENSE,
        .dense_rate = 0.1f};
    EXPECT_OK(ps_client_assign(first, &plan, 0, false, NULL, (float[DENSE]){0}, &last_error));
    for (uint64_t step = 0; step < 2 * STEPS; step++) {
        for (uint32_t i = 0; i < CLIENTS; i++) {
            callers[i].tag = (slice_tag){.step = step, .index = i, .trains = true};
            EXPECT_OK(is_concurrent
                          ? background_start(&callers[i].thread, compute, &callers[i], &last_error)
                          : compute(&callers[i], &last_error));
        }
        for (size_t i = 0; i < CLIENTS; i++) {
            EXPECT_OK(background_finish(&callers[i].thread, &last_error));
        }
        EXPECT_OK(ps_client_apply(first, step, CLIENTS, &(uint64_t){0}, &last_error));
        if (step == STEPS - 1) {
            EXPECT_OK(ps_client_snapshot(first, STEPS, ".", &(snapshot_sizes){0}, &last_error));
        }
        if (step == STEPS - 1 + is_concurrent) {
            writer->job = (layer_job){.directory = "."};
            EXPECT_OK(is_concurrent
                          ? background_start(&writer->thread, write_snapshot, writer, &last_error)
                          : write_snapshot(writer, &last_error));
        }
    }
    EXPECT_OK(background_finish(&writer->thread, &last_error));
    memcpy(out[0], writer->records, sizeof writer->records);
    path_remove(records_base_file(run, 0).text);
    EXPECT_OK(ps_client_snapshot(first, 2 * STEPS, ".", &(snapshot_sizes){0}, &last_error));
    EXPECT_OK(ps_client_write(first, &writer->job, out[1], &last_error));
    path_remove(records_base_file(run, 0).text);
    ps_server_stop(server);
    for (size_t i = 0; i <= CLIENTS; i++) {
        ps_client_close(&callers[i].client);
    }
    free(callers);
}

static void requests_and_a_save_side_by_side_give_the_bytes_of_one_at_a_time(void **state)
{
    shard_record want[2][SHARD_COUNT];
    train(*state, false, false, want);
    assert_true(want[0][0].entries > 0 && want[1][0].entries > want[0][0].entries);
    for (int uses_tcp = 0; uses_tcp < 2; uses_tcp++) {
        shard_record got[2][SHARD_COUNT];
        train(*state, true, uses_tcp, got);
        assert_memory_equal(got, want, sizeof want);
    }
}

/* Answers with the number of the thread, where a server would count its ids. */
static void tell_thread(void *context, listener_client *from, const ProtobufCMessage *message,
                        span payload)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.ids = listener_threads_number(from);
    channel_send(from->channel, &reply.base, NULL, 0);
}

static void clients_are_dealt_evenly_to_the_threads(void **state)
{
    const listener_rules rules = {.key = KEY,
                                  .incoming = &wire__request__descriptor,
                                  .events = &unheard,
                                  .on_message = tell_thread};
    listener_threads *listening;
    EXPECT_OK(listener_threads_start(&(endpoint){0}, &rules, 3, &listening, &last_error));
    ps_client *clients = zeroed(6, sizeof *clients);
    for (size_t i = 0; i < 6; i++) {
        open_client(&clients[i], listener_threads_address(listening));
        uint64_t thread = UINT64_MAX;
        /* Thread 0 answers until the connection has moved. */
        for (int calls = 0; thread != i % 3; calls++) {
            EXPECT(calls < 1000, "client %zu stays on thread %zu", i, (size_t)thread);
            EXPECT_OK(ps_client_apply(&clients[i], 0, 0, &thread, &last_error));
        }
    }
    for (size_t i = 0; i < 6; i++) {
        ps_client_close(&clients[i]);
    }
    listener_threads_stop(listening);
    free(clients);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_DIRECTORY(requests_and_a_save_side_by_side_give_the_bytes_of_one_at_a_time),
        cmocka_unit_test(clients_are_dealt_evenly_to_the_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
