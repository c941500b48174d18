#include "cluster/inquiry.h"

#include "checkpoint/checkpoint.h"
#include "cluster/run_file.h"
#include "cluster/wire.h"
#include "net/event_loop.h"

#include <inttypes.h>

#define STOP_POLL_MS 100
#define ANSWER_MS 5000
#define LEAVING_ATTEMPTS 20 /* Each waits for one beat of the claim. */

typedef struct {
    channel_rules rules;
    event_loop loop;
    channel *link;
    bool stops;     /* It asks for a stop after the status. */
    json_t *answer; /* The status, or NULL. */
    bool fell_silent;
    muster_error why; /* Why the link closed. */
} inquiry;

static void on_message(channel *from, const ProtobufCMessage *base, span payload)
{
    inquiry *self = channel_user(from);
    if (self->answer == NULL &&
        ((const Wire__ToMember *)base)->body_case == WIRE__TO_MEMBER__BODY_STATUS) {
        self->answer = json_loadb(payload.data, payload.size, 0, NULL);
    }
    if (self->stops && self->answer != NULL) {
        /* The link closes when the run ends. Until then it has the run's heartbeats. */
        channel_watch(from, json_count_at(self->answer, "timeout_ms"));
        SEND_TO_COORDINATOR(from, STOP, stop, &(Wire__Nothing)WIRE__NOTHING__INIT, NULL);
    }
}

static void on_close(channel *from, muster_status status, const char *why)
{
    inquiry *self = channel_user(from);
    self->link = NULL;
    error_format(&self->why, "%s", why);
    self->fell_silent = channel_fell_silent(from);
}

static muster_status exchange_messages(inquiry *self, const run_record *record, job_events *events,
                                       muster_error *error)
{
    TRY(event_loop_open(&self->loop, error));
    TRY(channel_dial(&self->loop.uv, &record->address, &self->rules, self, &self->link, error));
    SEND_TO_COORDINATOR(self->link, ASK_STATUS, ask_status, &(Wire__Nothing)WIRE__NOTHING__INIT,
                        NULL);
    channel_watch(self->link, ANSWER_MS);
    event_loop_tick(&self->loop, STOP_POLL_MS);
    while (self->link != NULL && (self->stops || self->answer == NULL)) {
        TRY(job_events_check(events, error));
        event_loop_turn(&self->loop);
    }
    return MUSTER_OK;
}

static muster_status ask(inquiry *self, const char *run, const run_record *record,
                         job_events *events, muster_error *error)
{
    self->rules = (channel_rules){.incoming = &wire__to_member__descriptor,
                                  .max_payload = UINT32_MAX,
                                  .on_message = on_message,
                                  .on_close = on_close};
    TRY(key_read(path_join(run, RUN_KEY_NAME).text, &self->rules.key, error));
    const muster_status status = exchange_messages(self, record, events, error);
    if (self->link != NULL) {
        channel_close(self->link);
    }
    event_loop_close(&self->loop);
    return status;
}

/* Whether the owner of the directory still shows life, after it has had time to leave. */
static bool stays_alive(const char *run, int attempts)
{
    job_events no_listener = job_events_make(NULL, NULL);
    muster_error ignored;
    uint64_t generation;
    while (attempts-- > 0) {
        if (claim_probe(run, 0, &no_listener, &generation, &ignored) != MUSTER_BUSY) {
            return false;
        }
    }
    return true;
}

static muster_status describe_end(const char *run, const run_record *record, json_t **out,
                                  muster_error *error)
{
    manifest newest = {0};
    if (record->state != RUN_FINISHED) {
        TRY(checkpoint_peek(run, &newest, error));
    }
    const uint64_t step = newest.state != NULL ? newest.step : 0;
    manifest_free(&newest);
    *out = json_pack("{ss sI sI s[]}", "state",
                     record->state == RUN_RUNNING ? "lost" : run_state_name(record->state), "step",
                     (json_int_t)(record->state == RUN_FINISHED ? record->step : step),
                     "generation", (json_int_t)record->generation, "members");
    return *out != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

static muster_status read_record(const char *run, run_record *record, muster_error *error)
{
    const muster_status status = run_file_read(run, record, error);
    return status == MUSTER_DAMAGED
               ? FAIL(error, MUSTER_INVALID, "no run has started in %s: %s", run, error->text)
               : status;
}

muster_status inquiry_run(const char *run, bool stops, job_events *events, json_t **out,
                          muster_error *error)
{
    run_record record;
    TRY(read_record(run, &record, error));
    inquiry self = {.stops = stops};
    if (record.state == RUN_RUNNING) {
        const muster_status status = ask(&self, run, &record, events, error);
        if (status == MUSTER_OK && self.answer != NULL && !stops) {
            *out = self.answer;
            return MUSTER_OK;
        }
        json_decref(self.answer);
        TRY(status);
    }
    const bool has_answered = self.answer != NULL;
    const uint64_t asked = record.generation;
    const bool is_alive =
        (stops || record.state == RUN_RUNNING) &&
        stays_alive(run, has_answered || record.state != RUN_RUNNING ? LEAVING_ATTEMPTS : 1);
    TRY(read_record(run, &record, error));
    if (record.generation != asked) {
        return FAIL(error, MUSTER_BUSY, "%s has just been started again; ask once more", run);
    }
    if (record.state == RUN_RUNNING && (is_alive || self.fell_silent)) {
        return FAIL(error, MUSTER_IO,
                    "cannot reach the coordinator of %s (process %" PRIu64 " on %s) at %s: %s", run,
                    record.pid, record.host.text, endpoint_format(&record.address).text,
                    self.why.text);
    }
    return describe_end(run, &record, out, error);
}
