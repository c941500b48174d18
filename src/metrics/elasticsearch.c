/* The sink for Elasticsearch and OpenSearch: one document a sample, through `_bulk`.
 *
 * A document is created under an id that is settled before its first try, so a conflict means that
 * it is there. The id of a step's sample depends only on the run, the series and the step, so a
 * step that is replayed adds nothing. */
#include "metrics/sink.h"

#include "base/hash.h"
#include "base/machine.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define REQUEST_MS 30000L
#define POLL_MS 50
#define LONGEST_ANSWER ((size_t)8 << 20)
#define VARIABLE(name) "MUSTER_ELASTICSEARCH_" name
#define INDEX_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789._-"
#define LONGEST_INDEX 200
#define TEMPLATE_PRIORITY 150 /* Above the servers' own templates, such as metrics-*-*. */

typedef struct {
    sink sink;
    path server;
    char index[LONGEST_INDEX + 1];
    path run;
    bool has_template;

    CURL *handle; /* Keeps the connection between requests. */
    struct curl_slist *headers;
    CURLM *transfers;  /* Runs a request in turns, so that it can be abandoned. */
    byte_array body;   /* The body of the next request. */
    long status;       /* The HTTP status of the last answer. */
    byte_array answer; /* The body of the last answer. */

    short_text run_id;
    uint64_t start_step; /* Only later ones can be replays. */
    json_t *seen;        /* By series: its last step, and how many samples that has had. */
    uint64_t process;    /* Tells this process from others, in ids that must not repeat. */
    uint64_t serial;     /* Tells such ids of this process from each other. */
} elasticsearch;

#define KEYWORD "{\"type\": \"keyword\", \"ignore_above\": 1024}"
#define DOUBLE "{\"type\": \"double\"}"

/* The dynamic templates alone would do, but each field that they add makes the server update its
 * cluster state, so the usual fields are listed. */
static const char mappings[] =
    "{\"date_detection\": false, \"dynamic_templates\": ["
    "  {\"text\": {\"match_mapping_type\": \"string\", \"mapping\": " KEYWORD "}},"
    "  {\"counts\": {\"match_mapping_type\": \"long\", \"mapping\": " DOUBLE "}},"
    "  {\"reals\": {\"match_mapping_type\": \"double\", \"mapping\": " DOUBLE "}}],"
    " \"properties\": {\"@timestamp\": {\"type\": \"date\"}, \"event_time\": {\"type\": \"date\"},"
    "  \"step\": {\"type\": \"long\"}, \"count\": {\"type\": \"long\"},"
    "  \"name\": " KEYWORD ", \"type\": " KEYWORD ", \"run\": " KEYWORD ", \"run_id\": " KEYWORD ","
    "  \"value\": " DOUBLE ", \"sum\": " DOUBLE ", \"max\": " DOUBLE ","
    "  \"p50\": " DOUBLE ", \"p90\": " DOUBLE ", \"p99\": " DOUBLE ","
    "  \"fields\": {\"properties\": {\"event_time\": {\"type\": \"date\"}}}}}";

static size_t keep_answer(const char *data, size_t unit, size_t count, void *context)
{
    byte_array *answer = context;
    muster_error ignored;
    const bool is_kept = answer->count + count <= LONGEST_ANSWER &&
                         ARRAY_APPEND(answer, data, count, &ignored) == MUSTER_OK;
    return is_kept ? count : 0;
}

static muster_status add_header(elasticsearch *self, const char *header, muster_error *error)
{
    struct curl_slist *longer = curl_slist_append(self->headers, header);
    self->headers = longer != NULL ? longer : self->headers;
    return longer != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

static CURLcode transfer(elasticsearch *self, const atomic_bool *is_abandoned)
{
    int running = 0;
    while (curl_multi_perform(self->transfers, &running) == CURLM_OK && running > 0 &&
           !*is_abandoned) {
        curl_multi_poll(self->transfers, NULL, 0, POLL_MS, NULL);
    }
    const CURLMsg *outcome = curl_multi_info_read(self->transfers, &(int){0});
    return outcome != NULL ? outcome->data.result : CURLE_OPERATION_TIMEDOUT;
}

/* Sends `body`. Succeeds with any answer, whatever its status. Redirections are not followed. */
static muster_status send_request(elasticsearch *self, const char *method, const char *url,
                                  const atomic_bool *is_abandoned, muster_error *error)
{
    curl_easy_setopt(self->handle, CURLOPT_URL, url);
    curl_easy_setopt(self->handle, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(self->handle, CURLOPT_HTTPHEADER, self->headers);
    curl_easy_setopt(self->handle, CURLOPT_POSTFIELDS, self->body.at);
    curl_easy_setopt(self->handle, CURLOPT_POSTFIELDSIZE, (long)self->body.count);
    self->answer.count = 0;
    curl_multi_add_handle(self->transfers, self->handle);
    const CURLcode outcome = transfer(self, is_abandoned);
    curl_multi_remove_handle(self->transfers, self->handle);
    curl_easy_getinfo(self->handle, CURLINFO_RESPONSE_CODE, &self->status);
    /* The longer message that libcurl can give may quote a proxy's URL, with its password. */
    return outcome == CURLE_OK ? MUSTER_OK
                               : FAIL(error, MUSTER_IO, "%s", curl_easy_strerror(outcome));
}

static bool is_transient(long status)
{
    return status == 408 || status == 429 || status >= 500;
}

/* A template that is there already is the user's to change, and an account that may only write
 * documents can do without. */
static muster_status put_template(elasticsearch *self, delivery *given, muster_error *error)
{
    json_auto_t *template =
        json_pack("{s[s] si s{so}}", "index_patterns", self->index, "priority", TEMPLATE_PRIORITY,
                  "template", "mappings", json_loads(mappings, 0, NULL));
    self->body.count = 0;
    if (!sample_append_line(&self->body, template)) {
        return FAIL_MEMORY(error);
    }
    const path url =
        path_format("%s/_index_template/muster-%s?create=true", self->server.text, self->index);
    TRY(send_request(self, "PUT", url.text, given->is_abandoned, error));
    self->has_template = !is_transient(self->status) && self->status != 401;
    return MUSTER_OK;
}

static json_t *make_id(elasticsearch *self, const json_t *sample)
{
    const uint64_t step = json_count_at(sample, "step");
    if (self->run_id.text[0] == '\0' || step <= self->start_step || sample_is(sample, "event")) {
        return json_sprintf("%s-%" PRIu64, text_hex(self->process).text, self->serial++);
    }
    const short_text series = sample_series(sample);
    const json_t *last = json_object_get(self->seen, series.text);
    const uint64_t before = json_count_at(last, "step") == step ? json_count_at(last, "count") : 0;
    json_object_set_new(
        self->seen, series.text,
        json_pack("{sI sI}", "step", (json_int_t)step, "count", (json_int_t)before + 1));
    const uint64_t run = XXH3_64bits(self->run_id.text, strlen(self->run_id.text));
    return json_sprintf("%s-%s-%" PRIu64 "-%" PRIu64, text_hex(run).text, series.text, step,
                        before);
}

/* The server reads a dot in a key as a path, and refuses a blank key. Those are written as in a
 * URL. */
static path escape_key(const char *key)
{
    path out = {""};
    const bool is_blank = key[strspn(key, " \t\r\n")] == '\0';
    for (const char *next = key; *next != '\0'; next++) {
        const bool escapes = is_blank || *next == '.' || *next == '%';
        text_append(out.text, sizeof out.text, escapes ? "%%%02X" : "%c", *next);
    }
    return key[0] != '\0' ? out : (path){"%"};
}

static json_t *escape_keys(json_t *value) /* NOLINT(misc-no-recursion): as deep as JSON is read. */
{
    if (!json_is_object(value)) {
        return json_incref(value);
    }
    json_t *out = json_object();
    const char *key;
    json_t *member;
    json_object_foreach (value, key, member) {
        json_object_set_new(out, escape_key(key).text, escape_keys(member));
    }
    return out;
}

static bool append_request(elasticsearch *self, json_t *sample)
{
    if (json_object_get(sample, "_id") == NULL) {
        json_object_set_new(sample, "_id", make_id(self, sample));
    }
    json_auto_t *action = json_pack("{s{sO}}", "create", "_id", json_object_get(sample, "_id"));
    json_auto_t *document = escape_keys(sample);
    json_object_set(document, "@timestamp", json_object_get(sample, "time"));
    json_object_set_new(document, "run", json_string(self->run.text));
    if (self->run_id.text[0] != '\0') {
        json_object_set_new(document, "run_id", json_string(self->run_id.text));
    }
    json_object_del(document, "time");
    json_object_del(document, "_id");
    return sample_append_line(&self->body, action) && sample_append_line(&self->body, document);
}

/* Only the type of an error is repeated. Its reason may quote a cell or a user's name. */
static muster_status fail_refused(long status, const json_t *answer, muster_error *error)
{
    const char *type = json_text_at(json_object_get(answer, "error"), "type");
    const char *hint = "; check " VARIABLE("USER") " and _PASSWORD, or _API_KEY";
    return FAIL(error, MUSTER_IO, "it answers HTTP %ld%s%.*s%s", status, type[0] != '\0' ? " " : "",
                (int)MIN(strspn(type, INDEX_LETTERS), 80), type,
                status == 401 || status == 403 ? hint : "");
}

/* The request's status says nothing of the documents: each has its own. */
static muster_status read_items(const json_t *items, delivery *given, muster_error *error)
{
    muster_status outcome = MUSTER_OK;
    json_auto_t *again = json_array();
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_object_get(json_array_get(items, i), "create");
        const long status = (long)json_count_at(item, "status");
        if (is_transient(status)) {
            json_array_append(again, json_array_get(given->samples, i));
        } else if (status / 100 != 2 && status != 409) {
            outcome = fail_refused(status, item, error);
            given->lost++;
        }
    }
    json_array_clear(given->samples);
    json_array_extend(given->samples, again);
    return outcome;
}

static muster_status read_answer(const elasticsearch *self, delivery *given, muster_error *error)
{
    json_auto_t *answer = json_loadb(self->answer.at, self->answer.count, 0, NULL);
    const json_t *items = json_object_get(answer, "items");
    if (self->status == 200 && json_array_size(items) == json_array_size(given->samples)) {
        return read_items(items, given, error);
    }
    if (!is_transient(self->status)) {
        delivery_give_up(given);
    }
    if (self->status == 200) {
        return FAIL(error, MUSTER_IO, "its answer is not that of Elasticsearch");
    }
    return self->status == 429 ? MUSTER_OK : fail_refused(self->status, answer, error);
}

static muster_status send_samples(sink *base, delivery *given, muster_error *error)
{
    elasticsearch *self = (elasticsearch *)base;
    if (!self->has_template) {
        TRY(put_template(self, given, error));
        if (!self->has_template) {
            return read_answer(self, given, error);
        }
    }
    self->body.count = 0;
    for (size_t i = 0; i < json_array_size(given->samples); i++) {
        if (!append_request(self, json_array_get(given->samples, i))) {
            return FAIL_MEMORY(error);
        }
    }
    const path url =
        path_format("%s/%s/_bulk?filter_path=error.type,items.*.status,items.*.error.type",
                    self->server.text, self->index);
    TRY(send_request(self, "POST", url.text, given->is_abandoned, error));
    return read_answer(self, given, error);
}

static muster_status restart(sink *base, const run_identity *run, uint64_t step,
                             muster_error *error)
{
    elasticsearch *self = (elasticsearch *)base;
    self->run_id = run->id;
    self->start_step = step;
    json_object_clear(self->seen);
    return MUSTER_OK;
}

static void release(sink *base)
{
    elasticsearch *self = (elasticsearch *)base;
    curl_easy_cleanup(self->handle);
    curl_multi_cleanup(self->transfers);
    curl_slist_free_all(self->headers);
    free(self->answer.at);
    json_decref(self->seen);
    free(self->body.at);
    free(self);
}

static const char *setting(const char *variable)
{
    const char *value = getenv(variable);
    return value != NULL && value[0] != '\0' ? value : NULL;
}

static muster_status open_client(elasticsearch *self, muster_error *error)
{
    const char *key = setting(VARIABLE("API_KEY"));
    self->handle = curl_easy_init();
    self->transfers = curl_multi_init();
    if (self->handle == NULL || self->transfers == NULL) {
        return FAIL_MEMORY(error);
    }
    curl_easy_setopt(self->handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(self->handle, CURLOPT_TIMEOUT_MS, REQUEST_MS);
    curl_easy_setopt(self->handle, CURLOPT_USERAGENT, "muster/" MUSTER_VERSION);
    curl_easy_setopt(self->handle, CURLOPT_WRITEFUNCTION, keep_answer);
    curl_easy_setopt(self->handle, CURLOPT_WRITEDATA, &self->answer);
    TRY(add_header(self, "Expect:", error)); /* Saves a round trip. */
    TRY(add_header(self, "Content-Type: application/x-ndjson", error));
    if (setting(VARIABLE("CA")) != NULL) {
        curl_easy_setopt(self->handle, CURLOPT_CAINFO, setting(VARIABLE("CA")));
        curl_easy_setopt(self->handle, CURLOPT_CAPATH, NULL); /* The system's directory. */
    }
    if (key != NULL) { /* One that was read from a file may end in a newline. */
        const path header =
            path_format("Authorization: ApiKey %.*s", (int)strcspn(key, "\r\n"), key);
        return add_header(self, header.text, error);
    }
    curl_easy_setopt(self->handle, CURLOPT_USERNAME, setting(VARIABLE("USER")));
    curl_easy_setopt(self->handle, CURLOPT_PASSWORD, setting(VARIABLE("PASSWORD")));
    return MUSTER_OK;
}

static muster_status check_url(const char *url, url_parts *parts, muster_error *error)
{
    const bool is_sound = url_split(url, parts) && parts->query[0] == '\0';
    if (parts->has_login) {
        return FAIL(error, MUSTER_INVALID,
                    "--metrics takes no credentials, since others can see a command line; set %s",
                    VARIABLE("USER") " and " VARIABLE("PASSWORD") ", or " VARIABLE("API_KEY"));
    }
    const char *index = is_sound ? strrchr(parts->path, '/') + 1 : "";
    const size_t size = strlen(index);
    if (size == 0 || size > LONGEST_INDEX || strspn(index, INDEX_LETTERS) < size ||
        strchr("._-", index[0]) != NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "--metrics takes elasticsearch+http(s)://HOST:PORT/INDEX, where INDEX is small "
                    "letters and digits, with . _ or - between them");
    }
    return MUSTER_OK;
}

muster_status elasticsearch_create(const char *url, const char *run, sink **out,
                                   muster_error *error)
{
    url_parts parts;
    TRY(check_url(url, &parts, error));
    elasticsearch *self;
    TRY(ALLOCATE(&self, 1, error));
    const char *slash = strrchr(url, '/');
    const path here = path_format("%s %d", machine_host().text, getpid());
    self->sink = (sink){.rewind = restart, .write = send_samples, .free = release};
    self->server = path_format("%.*s", (int)(slash - url), url);
    self->run = path_format("%s", run);
    self->seen = json_object();
    self->process = XXH3_64bits_withSeed(here.text, strlen(here.text), clock_ns());
    snprintf(self->index, sizeof self->index, "%s", strrchr(parts.path, '/') + 1);
    snprintf(self->sink.name, sizeof self->sink.name, "elasticsearch+%s", url);
    const muster_status status = open_client(self, error);
    if (status != MUSTER_OK) {
        release(&self->sink);
        return status;
    }
    *out = &self->sink;
    return MUSTER_OK;
}
