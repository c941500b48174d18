#include "cluster/member.h"

#include "base/machine.h"
#include "cluster/placement.h"
#include "cluster/run_file.h"
#include "net/event_loop.h"

#include <inttypes.h>
#include <unistd.h>

#define FIRST_PAUSE_MS 5
#define LONGEST_PAUSE_MS 200
#define QUIET_WAIT_MS 2000
#define BRIEF_WAIT_MS 10000 /* For IF_FINISHED_WAIT_BRIEFLY. */
#define STOP_POLL_MS 100
#define LEAVING_MS 2000 /* For which an idle member waits to be let go. */

/* How one attempt to join a coordinator and serve it has ended. */
typedef struct {
    bool is_final; /* The status is the member's own. If not, it may try again. */
    bool was_welcomed;
    uint64_t timeout_ms;    /* How long to look for a coordinator again. Set if it was welcomed. */
    short_text coordinator; /* For messages. Set if it was welcomed. */
} session_end;

/* A job's result, on its way from the role's thread to the link's. */
typedef struct answer {
    struct answer *next;
    Wire__Result result;
    span payload;
    char bytes[]; /* The payload, the body and the failure. */
} answer;

struct session {
    const member_settings *settings;
    const run_record *target;
    uint64_t deadline_ns; /* For the welcome. */
    channel_rules rules;
    event_loop loop;
    channel *link;
    endpoint coordinator;
    path directory;
    bool has_begun;       /* The role's `begin` has been called. */
    bool has_begun_tasks; /* So has that of its tasks. */
    bool has_config;      /* A worker config has come. */
    bool has_taken_stop;  /* The coordinator has been told of a signal. */
    bool is_leaving;
    uint64_t needed_ns; /* When a member that is leaving last had a job. */
    size_t jobs_open;   /* Received and not yet answered. */
    uint64_t next_metrics_ns;

    bool is_over;
    muster_status status;
    muster_error *error;
    session_end *end;

    pthread_mutex_t lock; /* Guards `answers` and `has_lost_answer`, for the role's threads. */
    answer *answers;
    bool has_lost_answer; /* There was no memory for one. */
};

static void finish(session *self, muster_status status, bool is_final)
{
    self->is_over = true;
    self->status = status;
    self->end->is_final = is_final || (self->settings->is_program && self->has_config);
    /* A program that is turned away has lost nothing. */
    self->end->was_welcomed &= !self->settings->is_program;
    if (self->link != NULL) {
        channel_close(self->link);
    }
    self->link = NULL;
}

void session_answer(session *self, uint64_t id, muster_status status, const char *failure,
                    span body, span payload)
{
    const span reason = span_of(status != MUSTER_OK ? failure : "");
    answer *made = malloc(sizeof *made + payload.size + body.size + reason.size + 1);
    pthread_mutex_lock(&self->lock);
    self->has_lost_answer |= made == NULL;
    if (made != NULL) {
        *made = (answer){.next = self->answers,
                         .result = WIRE__RESULT__INIT,
                         .payload = {made->bytes, payload.size}};
        made->result.id = id;
        made->result.status = status;
        made->result.body = (ProtobufCBinaryData){
            .len = body.size, .data = mempcpy(made->bytes, payload.data, payload.size)};
        made->result.failure = mempcpy(made->result.body.data, body.data, body.size);
        memcpy(made->result.failure, reason.data, reason.size + 1);
        self->answers = made;
    }
    pthread_mutex_unlock(&self->lock);
    event_loop_wake(&self->loop);
}

static void send_answers(session *self)
{
    pthread_mutex_lock(&self->lock);
    answer *next = self->answers;
    const bool has_lost_answer = self->has_lost_answer;
    self->answers = NULL;
    pthread_mutex_unlock(&self->lock);
    while (next != NULL) {
        answer *sent = next;
        next = sent->next;
        if (self->link != NULL) {
            SEND_TO_COORDINATOR(self->link, RESULT, result, &sent->result, &sent->payload);
        }
        self->jobs_open--;
        self->needed_ns = clock_ns();
        free(sent);
    }
    if (has_lost_answer && !self->is_over) {
        finish(self, FAIL_MEMORY(self->error), true);
    }
}

static void leave(session *self)
{
    finish(self,
           FAIL(self->error, MUSTER_STOPPED, "%s has left the run", self->settings->name.text),
           true);
}

/* A member whose signal stops the run stays until the outcome: the checkpoint needs the servers. */
static void take_stop(session *self)
{
    const role_hooks *hooks = &self->settings->hooks;
    Wire__Nothing nothing = WIRE__NOTHING__INIT;
    if (self->has_begun && !self->has_taken_stop) {
        self->needed_ns = clock_ns();
        self->has_taken_stop = true;
        self->is_leaving = !hooks->signal_stops_run(hooks->context);
        if (self->is_leaving) {
            SEND_TO_COORDINATOR(self->link, LEAVING, leaving, &nothing, NULL);
        } else {
            SEND_TO_COORDINATOR(self->link, STOP, stop, &nothing, NULL);
        }
    }
    if (!self->has_begun || (self->is_leaving && self->jobs_open == 0 &&
                             clock_ns() - self->needed_ns >= LEAVING_MS * NS_PER_MS)) {
        leave(self);
    }
}

static void send_metrics(session *self, bool is_last)
{
    const member_settings *settings = self->settings;
    if (!self->has_begun || self->is_over || (!is_last && clock_ns() < self->next_metrics_ns)) {
        return;
    }
    self->next_metrics_ns = clock_ns() + STOP_POLL_MS / 2 * NS_PER_MS;
    byte_array measured = {0};
    settings->measure(settings->measure_context, is_last, &measured);
    const span payload = {measured.at, measured.count};
    if (payload.size > 0) {
        SEND_TO_COORDINATOR(self->link, METRICS, metrics, &(Wire__Nothing)WIRE__NOTHING__INIT,
                            &payload);
    }
    free(measured.at);
}

/* Runs between turns of the loop. */
static void do_due_work(session *self)
{
    send_answers(self);
    send_metrics(self, false);
    if (!self->is_over && self->settings->events->stop_wanted) {
        take_stop(self);
    }
    if (!self->is_over && self->settings->should_quit != NULL && *self->settings->should_quit) {
        leave(self);
    }
    if (!self->is_over && !self->has_begun && clock_ns() >= self->deadline_ns) {
        finish(self, FAIL(self->error, MUSTER_LOST, "it does not answer"), false);
    }
}

/* The coordinator will look for this file. If it cannot be made, the coordinator says why that
 * matters. */
static short_text make_probe(const session *self, const char *claim_name)
{
    const short_text name = text_format("probe-%s", random_name().text);
    muster_error ignored;
    const path place = path_format("%s/%s/%s", self->directory.text, claim_name, name.text);
    path_refresh(place.text);
    return file_save(place.text, span_of(""), &ignored) == MUSTER_OK ? name : (short_text){""};
}

static muster_status begin(session *self, const Wire__Welcome *welcome)
{
    const member_settings *settings = self->settings;
    session_end *end = self->end;
    end->was_welcomed = self->has_begun = true;
    end->timeout_ms = settings->timeout_ms > 0 ? settings->timeout_ms : welcome->timeout_ms;
    end->coordinator = text_format("process %" PRIu32 " on %s", welcome->pid, welcome->host);
    self->directory = path_format("%s", settings->run != NULL ? settings->run : welcome->directory);
    /* Heartbeats must come at the coordinator's pace, whatever this member's own patience. */
    channel_watch(self->link, welcome->timeout_ms);

    self->coordinator = self->target->address;
    if (self->coordinator.host[0] == '\0') { /* Only a socket was named. */
        snprintf(self->coordinator.host, sizeof self->coordinator.host, "%s", welcome->bind_host);
    }
    const member_link link = {.session = self,
                              .key = &self->rules.key,
                              .coordinator = &self->coordinator,
                              .directory = self->directory.text,
                              .timeout_ms = end->timeout_ms,
                              .welcome = welcome,
                              .channel = self->link};
    role_offer offer = {.kernel = ""};
    TRY(settings->hooks.begin(settings->hooks.context, &link, &offer, self->error));
    self->has_begun_tasks = settings->tasks != NULL;
    if (self->has_begun_tasks) {
        TRY(settings->tasks->begin(settings->tasks->context, &link, &offer, self->error));
    }
    short_text probe =
        settings->role == ROLE_SERVER ? make_probe(self, welcome->claim) : (short_text){""};
    Wire__Address address = wire_address(&offer.address);
    Wire__Ready ready = WIRE__READY__INIT;
    ready.slots = offer.slots;
    ready.kernel = (char *)offer.kernel;
    ready.address = &address;
    ready.probe = probe.text;
    ready.introduction = (ProtobufCBinaryData){.len = offer.introduction.size,
                                               .data = (uint8_t *)offer.introduction.data};
    SEND_TO_COORDINATOR(self->link, READY, ready, &ready, NULL);
    return MUSTER_OK;
}

static void take_run_outcome(session *self, const Wire__RunOutcome *run_outcome, span final_payload)
{
    const char *name = self->settings->name.text;
    if (self->is_leaving && run_outcome->status == MUSTER_STOPPED) {
        leave(self);
        return;
    }
    muster_status status = MUSTER_OK;
    if (run_outcome->may_retry) {
        status = FAIL(self->error, MUSTER_LOST, "%s", run_outcome->reason);
    } else if (self->settings->is_program) {
        self->settings->on_run_end(self->settings->hooks.context, final_payload, false);
        status = FAIL(self->error, run_outcome->status, "%s", run_outcome->reason);
    } else if (run_outcome->status == MUSTER_STOPPED) {
        /* The coordinator gives the message, once for all members. */
        status = FAIL(self->error, MUSTER_STOPPED, "%s", "");
    } else if (run_outcome->status != MUSTER_OK) {
        status = FAIL(self->error, MUSTER_IO, "%s was sent away by the coordinator: %s", name,
                      run_outcome->reason);
    }
    finish(self, status, !run_outcome->may_retry);
}

muster_status role_refuse_job(void *context, uint64_t id, span body, span payload,
                              muster_error *error)
{
    return FAIL(error, MUSTER_IO, "the coordinator sent a message out of turn");
}

static muster_status on_coordinator_message(session *self, const Wire__ToMember *message,
                                            span payload)
{
    const role_hooks *hooks = &self->settings->hooks;
    if (message->body_case == WIRE__TO_MEMBER__BODY_RUN_OUTCOME) {
        take_run_outcome(self, message->run_outcome, payload);
    } else if (message->body_case == WIRE__TO_MEMBER__BODY_WELCOME && !self->has_begun) {
        return begin(self, message->welcome);
    } else if (message->body_case == WIRE__TO_MEMBER__BODY_SUMMONS) {
        send_metrics(self, true);
        SEND_TO_COORDINATOR(self->link, ARRIVAL, arrival, message->summons, NULL);
    } else if (message->body_case == WIRE__TO_MEMBER__BODY_WORKER_CONFIG && self->has_begun) {
        self->has_config = true;
        return hooks->on_worker_config(hooks->context, wire_span(message->worker_config->body),
                                       payload, self->error);
    } else if (message->body_case == WIRE__TO_MEMBER__BODY_JOB && self->has_begun) {
        self->jobs_open++;
        const Wire__Job *job = message->job;
        const bool is_task = (job->id & TASK_ID_BIT) != 0 && self->has_begun_tasks;
        const role_hooks *to = is_task ? self->settings->tasks : hooks;
        return to->on_job(to->context, job->id, wire_span(job->body), payload, self->error);
    } else {
        return FAIL(self->error, MUSTER_IO, "the coordinator sent a message out of turn");
    }
    return MUSTER_OK;
}

static void on_message(channel *from, const ProtobufCMessage *message, span payload)
{
    session *self = channel_user(from);
    const muster_status status =
        on_coordinator_message(self, (const Wire__ToMember *)message, payload);
    if (status != MUSTER_OK) {
        finish(self, status, true);
    }
}

static void on_close(channel *from, muster_status status, const char *why)
{
    session *self = channel_user(from);
    /* The port in an old run.json may be another run's by now. A socket's name never is. */
    const bool is_certain =
        self->settings->coordinator != NULL || channel_is_unix(from) || channel_is_trusted(from);
    if (status == MUSTER_INVALID && is_certain) {
        finish(self,
               FAIL(self->error, MUSTER_IO, "cannot join the coordinator at %s: %s",
                    channel_peer(from), why),
               true);
    } else if (self->settings->is_program && self->has_config) {
        self->settings->on_run_end(self->settings->hooks.context, span_of(""),
                                   channel_fell_silent(from));
        finish(self,
               FAIL(self->error, MUSTER_LOST, "%s lost the chief (%s): %s",
                    self->settings->name.text, self->end->coordinator.text, why),
               true);
    } else {
        finish(self, FAIL(self->error, MUSTER_LOST, "%s", why), false);
    }
}

static muster_status serve(session *self, muster_error *error)
{
    const member_settings *settings = self->settings;
    TRY(event_loop_open(&self->loop, error));
    TRY(channel_dial(&self->loop.uv, &self->target->address, &self->rules, self, &self->link,
                     error));
    short_text host = machine_host();
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.role = settings->role;
    hello.revision = MEMBER_REVISION;
    hello.is_program = self->settings->is_program;
    hello.name = (char *)settings->name.text;
    hello.host = host.text;
    hello.pid = (uint32_t)getpid();
    hello.run_id = (char *)self->target->id.text;
    hello.generation = self->target->generation;
    SEND_TO_COORDINATOR(self->link, HELLO, hello, &hello, NULL);
    channel_watch(self->link, CHANNEL_HANDSHAKE_MS);
    event_loop_tick(&self->loop, STOP_POLL_MS);
    while (!self->is_over) {
        event_loop_turn(&self->loop);
        do_due_work(self);
    }
    return self->status;
}

/* `target` has an empty id if it did not come from run.json. Gives up at `deadline_ns` unless it
 * has been welcomed by then. */
static muster_status session_run(const member_settings *settings, const run_record *target,
                                 const secret_key *key, uint64_t deadline_ns, session_end *out,
                                 muster_error *error)
{
    *out = (session_end){.is_final = true};
    session self = {.settings = settings,
                    .target = target,
                    .deadline_ns = deadline_ns,
                    .rules = {.key = *key,
                              .incoming = &wire__to_member__descriptor,
                              .max_payload = FRAME_MAX_PAYLOAD,
                              .on_message = on_message,
                              .on_close = on_close},
                    .error = error,
                    .end = out,
                    .lock = PTHREAD_MUTEX_INITIALIZER};
    const muster_status status = serve(&self, error);
    if (self.has_begun_tasks) {
        settings->tasks->end(settings->tasks->context);
    }
    if (self.has_begun) {
        settings->hooks.end(settings->hooks.context);
    }
    self.is_over = true;
    send_answers(&self);
    event_loop_close(&self.loop);
    return status;
}

/* The search for a coordinator, over all of a member's attempts. */
typedef struct {
    const member_settings *settings;
    uint64_t start_ns;
    uint64_t deadline_ns;
    bool has_looked;
    run_record first;          /* What run.json said at the first look, or all zeros. */
    bool sees_earlier_finish;  /* run.json says "finished", and did so before this member came. */
    session_end lost;          /* The last link that was up. */
    muster_error last_failure; /* Why the last attempt did not reach a coordinator. */
} member_search;

static muster_status find_by_flags(const member_settings *settings, run_record *target,
                                   secret_key *key, muster_error *error)
{
    *target = (run_record){.state = RUN_RUNNING};
    TRY(endpoint_parse(settings->coordinator, "--coordinator", &target->address, error));
    if (target->address.port == 0 && target->address.socket[0] == '\0') {
        return FAIL(error, MUSTER_INVALID,
                    "--coordinator takes HOST:PORT or [IPV6]:PORT, and \"%s\" has no port",
                    settings->coordinator);
    }
    path_refresh(settings->key_file);
    if (!path_exists(settings->key_file)) { /* The coordinator may be about to make it. */
        return FAIL(error, MUSTER_DAMAGED, "%s does not exist", settings->key_file);
    }
    return key_read(settings->key_file, key, error);
}

/* MUSTER_DAMAGED if there is nothing to try yet. */
static muster_status find(member_search *self, run_record *target, secret_key *key,
                          muster_error *error)
{
    const member_settings *settings = self->settings;
    if (settings->coordinator != NULL) {
        return find_by_flags(settings, target, key, error);
    }
    const muster_status status = run_file_read(settings->run, target, error);
    if (!self->has_looked && status == MUSTER_OK) {
        self->first = *target;
    }
    self->has_looked = true;
    TRY(status);
    if (settings->job.text[0] != '\0' && strcmp(settings->job.text, target->job.text) != 0) {
        return FAIL(error, MUSTER_DAMAGED,
                    "%s/" RUN_FILE_NAME " is of another job than %s (MUSTER_JOB_ID)", settings->run,
                    settings->job.text);
    }
    return key_read(path_join(settings->run, RUN_KEY_NAME).text, key, error) == MUSTER_OK
               ? MUSTER_OK
               : MUSTER_DAMAGED;
}

/* Whether the end that run.json tells of came before this member did. A start that is refused puts
 * the record of the one before it back. */
static bool is_earlier_end(const member_search *self, const run_record *target)
{
    const run_record *first = &self->first;
    return strcmp(target->id.text, first->id.text) == 0 &&
           (target->generation < first->generation ||
            (target->generation == first->generation && first->state != RUN_RUNNING));
}

static muster_status end_with_nothing_to_do(const member_settings *settings)
{
    job_events_note(settings->events, "%s has finished, so %s has nothing to do", settings->run,
                    settings->name.text);
    return MUSTER_OK;
}

/* Whether run.json tells of an end that is this member's too. If so, *status is the outcome. */
static bool has_ended(const member_search *self, const run_record *target, muster_status *status,
                      muster_error *error)
{
    const member_settings *settings = self->settings;
    const bool is_new_end = !is_earlier_end(self, target);
    /* find() has passed over the records of other jobs. */
    if (target->state == RUN_FINISHED && (is_new_end || settings->job.text[0] != '\0')) {
        *status = end_with_nothing_to_do(settings);
        return true;
    }
    if (target->state == RUN_RUNNING || !is_new_end) {
        return false;
    }
    *status = FAIL(error, target->state == RUN_STOPPED ? MUSTER_STOPPED : MUSTER_IO,
                   "the run in %s has %s; its coordinator says why", settings->run,
                   run_state_name(target->state));
    return true;
}

/* Returns whether the member is done. If not, `last_failure` says why. */
static bool attempt(member_search *self, muster_status *status, muster_error *error)
{
    const member_settings *settings = self->settings;
    run_record target;
    secret_key key;
    self->sees_earlier_finish = false;
    *status = find(self, &target, &key, error);
    if (*status != MUSTER_OK) {
        self->last_failure = *error;
        return *status != MUSTER_DAMAGED;
    }
    session_end end;
    *status = session_run(settings, &target, &key, self->deadline_ns, &end, error);
    if (end.is_final) {
        return true;
    }
    /* Only now, since a coordinator that has ended may still be waiting to tell this member so. */
    if (has_ended(self, &target, status, error)) {
        return true;
    }
    self->sees_earlier_finish = target.state == RUN_FINISHED;
    if (target.state == RUN_RUNNING) {
        error_format(&self->last_failure, "at %s, %s", endpoint_format(&target.address).text,
                     error->text);
    } else {
        error_format(&self->last_failure, "the last start of %s has %s, and no new one has begun",
                     settings->run, run_state_name(target.state));
    }
    if (end.was_welcomed) {
        self->lost = end;
        self->deadline_ns = clock_ns() + end.timeout_ms * NS_PER_MS;
        job_events_warn(
            settings->events, "%s lost the coordinator (%s): %s; waiting %g s for it or a new one",
            settings->name.text, end.coordinator.text, error->text, (double)end.timeout_ms / 1000);
    }
    return false;
}

/* Whether the member has waited long enough for a finished run to start again. */
static bool accepts_earlier_finish(const member_search *self, uint64_t now_ns)
{
    const finished_policy policy = self->settings->if_finished;
    if (!self->sees_earlier_finish || policy == IF_FINISHED_EXPECT_START) {
        return false;
    }
    return now_ns >= self->deadline_ns || (policy == IF_FINISHED_WAIT_BRIEFLY &&
                                           now_ns - self->start_ns >= BRIEF_WAIT_MS * NS_PER_MS);
}

static muster_status give_up(const member_search *self, muster_error *error)
{
    const member_settings *settings = self->settings;
    if (self->lost.was_welcomed) {
        return FAIL(error, MUSTER_TIMEOUT,
                    "%s lost the coordinator (%s), and none came back within %g s (--timeout): %s",
                    settings->name.text, self->lost.coordinator.text,
                    (double)self->lost.timeout_ms / 1000, self->last_failure.text);
    }
    return FAIL(
        error, MUSTER_TIMEOUT, "%s found no coordinator within %g s (--start-timeout): %s%s",
        settings->name.text, (double)settings->start_timeout_ms / 1000, self->last_failure.text,
        settings->coordinator == NULL ? ". Is the directory really shared with the coordinator's?"
                                      : "");
}

muster_status member_run(const member_settings *settings, muster_error *error)
{
    member_search self = {.settings = settings, .start_ns = clock_ns()};
    self.deadline_ns = self.start_ns + settings->start_timeout_ms * NS_PER_MS;
    bool has_said = false;
    for (uint64_t pause_ms = FIRST_PAUSE_MS;;
         pause_ms = MIN(LONGEST_PAUSE_MS, pause_ms + pause_ms / 4 + 1)) {
        muster_status status;
        if (attempt(&self, &status, error)) {
            return status;
        }
        TRY(job_events_check(settings->events, error));
        if (settings->should_quit != NULL && *settings->should_quit) {
            return FAIL(error, MUSTER_STOPPED, "%s has left", settings->name.text);
        }
        const uint64_t now_ns = clock_ns();
        if (accepts_earlier_finish(&self, now_ns)) {
            return end_with_nothing_to_do(settings);
        }
        if (now_ns >= self.deadline_ns) {
            return give_up(&self, error);
        }
        if (!has_said && !self.lost.was_welcomed &&
            clock_ns() - self.start_ns >= QUIET_WAIT_MS * NS_PER_MS) {
            has_said = true;
            job_events_note(settings->events, "%s is waiting for the coordinator: %s%s",
                            settings->name.text, self.last_failure.text,
                            settings->coordinator == NULL ? ". The directory must be shared with it"
                                                          : "");
        }
        clock_sleep_ms(pause_ms);
    }
}

bool member_job_has_finished(const char *run)
{
    const short_text job = placement_job_id();
    run_record record;
    muster_error ignored;
    return job.text[0] != '\0' && run_file_read(run, &record, &ignored) == MUSTER_OK &&
           record.state == RUN_FINISHED && strcmp(record.job.text, job.text) == 0;
}
