/* How samples are spelled for StatsD and Prometheus. */
#include "support.h"

#include "metrics/latest.h"
#include "metrics/registry.h"
#include "metrics/sink.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <unistd.h>

#define GAUGE(value, tags)                                                                         \
    "{\"name\":\"g\",\"type\":\"gauge\",\"tags\":" tags ",\"value\":" value "}"
#define COUNTER(value) "{\"name\":\"c\",\"type\":\"counter\",\"tags\":{},\"value\":" value "}"
#define TIMER                                                                                      \
    "{\"name\":\"t\",\"type\":\"timer\",\"tags\":{},\"count\":4,\"sum\":2,\"p50\":0.25,"           \
    "\"p90\":0.5,\"p99\":0.75,\"max\":1}"
#define EVENT "{\"name\":\"e\",\"type\":\"event\",\"tags\":{},\"fields\":{\"cell\":\"secret\"}}"
#define HOSTILE "{\"a b\":\"x|c\\n:1,k=#\\\"\\\\é\"}"

/* Sends the samples, which it consumes, and returns a socket with the datagrams waiting. */
static int send_to_statsd(const char *query, json_t *samples)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int listener = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    sink *it;
    const path url = path_format("statsd://127.0.0.1:%d%s", ntohs(address.sin_port), query);
    EXPECT_OK(statsd_create(url.text, "r", &it, &last_error));
    atomic_bool never = false;
    delivery given = {samples, 0, &never};
    EXPECT_OK(it->write(it, &given, &last_error));
    it->free(it);
    json_decref(samples);
    return listener;
}

static void statsd_lines_follow_their_dialect(void **state)
{
    static const char *const rows[][3] = {
        {"", GAUGE("1.5", "{\"k\":\"v\"}"), "muster.g:1.5|g|#run:r,k:v"},
        {"?tags=influx", GAUGE("1.5", "{\"k\":\"v\"}"), "muster.g,run=r,k=v:1.5|g"},
        {"?tags=none", GAUGE("1.5", "{\"k\":\"v\"}"), "muster.g.v:1.5|g"},
        {"?tags=none", GAUGE("-2", "{}"), "muster.g:0|g\nmuster.g:-2|g"},
        {"?tags=none", GAUGE("null", "{}") "," GAUGE("1", "{}"), "muster.g:1|g"},
        {"?tags=none", COUNTER("5") "," COUNTER("12"), "muster.c:5|c\nmuster.c:7|c"},
        {"?tags=none", EVENT, "muster.e.events:1|c"},
        {"?tags=none", TIMER,
         "muster.t.count:4|c\nmuster.t.mean:0.5|g\nmuster.t.p50:0.25|g\nmuster.t.p90:0.5|g\n"
         "muster.t.p99:0.75|g\nmuster.t.max:1|g"},
        {"", GAUGE("1", HOSTILE), "muster.g:1|g|#run:r,a_b:x_c__1_k____é"},
        {"?tags=influx", GAUGE("1", HOSTILE), "muster.g,run=r,a_b=x_c__1_k____é:1|g"},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const int listener =
            send_to_statsd(rows[i][0], json_loads(path_format("[%s]", rows[i][1]).text, 0, NULL));
        char got[2000] = "";
        assert_true(recv(listener, got, sizeof got - 1, 0) > 0);
        assert_string_equal(got, rows[i][2]);
        close(listener);
    }
}

static void statsd_datagrams_are_full_and_hold_whole_lines(void **state)
{
    json_t *samples = json_array();
    for (size_t i = 0; i < 500; i++) {
        json_array_append_new(samples, json_loads(GAUGE("1", "{}"), 0, NULL));
    }
    const int listener = send_to_statsd("?tags=none", samples);
    const size_t line = sizeof "muster.g:1|g";
    size_t lines = 0;
    char got[2000];
    for (ssize_t size; (size = recv(listener, got, sizeof got, 0)) > 0;) {
        lines += ((size_t)size + 1) / line;
        assert_int_equal(((size_t)size + 1) % line, 0);
        assert_in_range(size, lines < 500 ? 1432 - line : 1, 1432);
    }
    assert_int_equal(lines, 500);
    close(listener);
}

#define HEAD(name, type) "# HELP " name " See Muster's manual.\n# TYPE " name " " type "\n"

/* Of a list of samples without its brackets. The caller frees it. */
static char *scrape(const char *list)
{
    json_t *samples = json_loads(path_format("[%s]", list).text, 0, NULL);
    json_t *table = json_object();
    for (size_t i = 0; i < json_array_size(samples); i++) {
        latest_add(table, json_array_get(samples, i));
    }
    byte_array text = {0};
    EXPECT_OK(latest_to_prometheus(table, &text, &last_error));
    EXPECT_OK(ARRAY_APPEND(&text, "", 1, &last_error));
    json_decref(table);
    json_decref(samples);
    return text.at;
}

static void prometheus_gets_families_totals_and_escaped_labels(void **state)
{
    static const char *const rows[][2] = {
        {GAUGE("1", HOSTILE),
         HEAD("muster_g", "gauge") "muster_g{a_b=\"x|c\\n:1,k=#\\\"\\\\é\"} 1\n"},
        {GAUGE("1", "{\"k\":\"a\"}") "," COUNTER("5") "," COUNTER("12") "," GAUGE("null", "{}"),
         HEAD("muster_g", "gauge") "muster_g{k=\"a\"} 1\nmuster_g NaN\n" HEAD(
             "muster_c_total", "counter") "muster_c_total 12\n"},
        {GAUGE("1", "{\"quantile\":\"a\",\"__name__\":\"b\"}"),
         HEAD("muster_g", "gauge") "muster_g{tag_quantile=\"a\",tag___name__=\"b\"} 1\n"},
        {EVENT "," EVENT, HEAD("muster_e_events_total", "counter") "muster_e_events_total 2\n"},
        {TIMER "," TIMER,
         HEAD("muster_t",
              "summary") "muster_t{quantile=\"0.5\"} 0.25\nmuster_t{quantile=\"0.9\"} 0.5\n"
                         "muster_t{quantile=\"0.99\"} 0.75\nmuster_t_sum 4\nmuster_t_count 8\n"},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        char *text = scrape(rows[i][0]);
        assert_string_equal(text, rows[i][1]);
        free(text);
    }
}

#define NAMED(name) "{\"name\":\"" name "\",\"type\":\"gauge\",\"tags\":{},\"value\":1}"
#define HASH "_????????????????"

static void names_that_prometheus_would_confuse_are_told_apart(void **state)
{
    static const char *const rows[][2] = {
        {NAMED("a.b") "," NAMED("a_b"), "*\nmuster_a_b 1\n*\nmuster_a_b" HASH " 1\n"},
        {NAMED("да") "," NAMED("но"), "*\nmuster_____ 1\n*\nmuster_____" HASH " 1\n"},
        {NAMED("c_total") "," COUNTER("2"), "*\nmuster_c_total 1\n*\nmuster_c" HASH "_total 2\n"},
        {TIMER "," NAMED("t"), "*\nmuster_t_count 4\n*\nmuster_t" HASH " 1\n"},
        {NAMED("t_sum") "," TIMER, "*\nmuster_t_sum 1\n*\nmuster_t" HASH "_sum 2\n*"},
        {GAUGE("1", "{\"a.b\":\"x\",\"a_b\":\"y\"}"), "*{a_b=\"x\",a_b" HASH "=\"y\"} 1\n"},
        {GAUGE("1", "{\"a.b\":\"x\"}") "," GAUGE("2", "{\"a_b\":\"x\"}"),
         "*{a_b=\"x\"} 1\n*{a_b" HASH "=\"x\"} 2\n"},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        char *text = scrape(rows[i][0]);
        EXPECT(fnmatch(rows[i][1], text, 0) == 0, "row %zu:\n%s", i, text);
        free(text);
    }
}

static void events_get_no_new_series_past_the_limit_but_metrics_do(void **state)
{
    json_t *table = json_object();
    json_t *event = json_loads(EVENT, 0, NULL);
    json_t *gauge = json_loads(NAMED("g"), 0, NULL);
    for (size_t i = 0; i < REGISTRY_MAX_METRICS + 2; i++) {
        const size_t id = i % (REGISTRY_MAX_METRICS + 1); /* The last is the first again. */
        json_object_set_new(event, "tags", json_pack("{ss}", "id", text_hex(id).text));
        EXPECT(latest_add(table, event) == (id < REGISTRY_MAX_METRICS), "event %zu", i);
    }
    assert_true(latest_add(table, gauge));
    assert_int_equal(json_object_size(table), REGISTRY_MAX_METRICS + 1);
    json_decref(gauge);
    json_decref(event);
    json_decref(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(statsd_lines_follow_their_dialect),
        cmocka_unit_test(statsd_datagrams_are_full_and_hold_whole_lines),
        cmocka_unit_test(prometheus_gets_families_totals_and_escaped_labels),
        cmocka_unit_test(names_that_prometheus_would_confuse_are_told_apart),
        cmocka_unit_test(events_get_no_new_series_past_the_limit_but_metrics_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
