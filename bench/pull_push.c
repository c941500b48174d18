/* Prints the keys a second that one client pulls, pushes and has applied by one server on this
 * host, over the Unix socket that they would use in a run. */
#include "base/machine.h"
#include "base/random.h"
#include "graph/slice.h"
#include "ps/client.h"
#include "ps/server.h"

#include <stdio.h>

#define KEYS ((size_t)10000)
#define WIDTH ((size_t)16)
#define KEY_SETS ((size_t)100) /* A million ids in all, far more than the cache holds. */
#define ROUNDS ((size_t)1000)

static muster_status never_cancel(void *context, muster_error *error)
{
    return MUSTER_OK;
}

static muster_status make_keys(size_t set, key_list *out, muster_error *error)
{
    static uint64_t row[1 + KEYS];
    for (size_t i = 0; i < KEYS; i++) {
        row[1 + i] = random_at(set * KEYS + i, 0);
    }
    slice grouped = {0};
    const muster_status status =
        slice_build(&grouped, &(row_layout){.singles = KEYS}, (dropout_draws){0},
                    &(const uint64_t *){row}, 1, out, error);
    slice_free(&grouped);
    return status;
}

static muster_status measure(ps_client *client, double *keys_per_second, muster_error *error)
{
    static key_list lists[KEY_SETS];
    static float values[KEYS * WIDTH];
    float dense = 0;
    const store_plan plan = {.rules = {.width = WIDTH,
                                       .rates.rate = 0.1f,
                                       .accumulator = 1,
                                       .deviation = 0.01f,
                                       .seed = 1},
                             .dense_count = 1,
                             .dense_rate = 0.001f};
    TRY(ps_client_assign(client, &plan, KEY_SETS * KEYS, false, NULL, &dense, error));
    for (size_t set = 0; set < KEY_SETS; set++) {
        TRY(make_keys(set, &lists[set], error));
    }
    const uint64_t start_ns = clock_ns();
    for (size_t step = 0; step < ROUNDS; step++) {
        const slice_tag tag = {.step = step, .count = 1, .trains = true};
        const gradients pushed = {
            .list = lists[step % KEY_SETS], .sparse.at = values, .dense.at = &dense};
        uint64_t ids;
        TRY(ps_client_pull(client, tag, &pushed.list, values, NULL, error));
        TRY(ps_client_push(client, tag, &pushed, error));
        TRY(ps_client_apply(client, step, 1, (aging){0}, &ids, error));
    }
    *keys_per_second = (double)(ROUNDS * KEYS) * 1e9 / (double)(clock_ns() - start_ns);
    return MUSTER_OK;
}

static muster_status run(ps_server **server, ps_client *client, double *keys_per_second,
                         muster_error *error)
{
    static const secret_key key = {{1}};
    static job_events unheard = {.lock = PTHREAD_MUTEX_INITIALIZER};
    static ps_team team = {.assignment_id = 1, .width = WIDTH, .dense_count = 1, .count = 1};
    ps_server_settings settings = {
        .run = ".", .key = &key, .threads = 1, .max_bytes = UINT64_MAX, .events = &unheard};
    TRY(kernel_choose(NULL, &settings.kernel, error));
    TRY(ps_server_start(&settings, server, error));
    TRY(ps_client_init(
        client, &(ps_client_settings){.key = &key, .timeout_ms = 30000, .check = never_cancel},
        error));
    team.addresses[0] = ps_server_address(*server);
    ps_client_use(client, &team);
    return measure(client, keys_per_second, error);
}

int main(void)
{
    static ps_client client;
    ps_server *server = NULL;
    double keys_per_second = 0;
    muster_error error;
    const muster_status status = run(&server, &client, &keys_per_second, &error);
    ps_client_close(&client);
    ps_server_stop(server);
    if (status != MUSTER_OK) {
        fprintf(stderr, "%s\n", error.text);
        return 1;
    }
    printf("%.0f\n", keys_per_second);
    return 0;
}
