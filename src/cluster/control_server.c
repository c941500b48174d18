#include "cluster/control_server.h"

#include "base/machine.h"
#include "base/thread.h"
#include "cluster/local_members.h"
#include "cluster/placement.h"
#include "net/event_loop.h"
#include "net/listener.h"
#include "net/own_address.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#define TICK_MS 100
#define QUIET_WAIT_MS 1000 /* A wait for members is announced after so long. */
/* The end waits little for a member that is stuck: the model is already safe. */
#define EXIT_BARRIER_MS 2000
#define EXITING_MS 2000
#define LATE_RANKS_MS 10000

/* A process that has said hello. It is on the roster once it has said that it is ready. */
typedef struct {
    roster_entry entry; /* First, so that a pointer to it points to the member too. */
    listener_client *link;
    listener_client *calls; /* A program's channel for calls, or NULL. It has the same `user`. */
    short_text host;
    uint64_t pid;
    endpoint address;       /* A server's. */
    void *worker;           /* What the handler has made for a worker, or NULL. */
    void *task_worker;      /* What the handler of tasks has made for it, or NULL. */
    uint64_t config_number; /* Of the last worker config that it was sent. */
    bool is_summoned;       /* To the exit barrier. */
    bool wants_to_leave;
} member;

typedef enum {
    PHASE_SERVING,
    PHASE_EXIT_BARRIER,
    PHASE_EXITING, /* The outcome is out, and local processes are exiting. */
    PHASE_CLOSED,
} server_phase;

/* Once it is open, only the server's own thread touches the loop, the channels and the children's
 * processes. */
struct control_server {
    control_server_settings settings;
    served_run run;
    run_record record;   /* What this server wrote to run.json. */
    run_record previous; /* What run.json said before. Its generation is 0 if there was none. */
    secret_key key;
    path directory; /* The run's, as an absolute path. */
    strings child_arguments;
    pthread_t thread;
    bool has_thread;
    event_loop loop;
    listener listener;

    pthread_mutex_t lock; /* Guards every field below. */
    pthread_cond_t changed;
    local_members children;

    roster roster;
    strings names_seen;    /* Of all that have ever joined. */
    char lost_server[256]; /* Constant while the roster has_lost_shards, and then needs no lock. */
    wait_text missing;     /* Who control_server_await() is waiting for, or empty. */
    byte_array worker_config;
    byte_array config_payload; /* Goes with `worker_config`. */
    uint64_t config_number;    /* 0 before the first worker config. */

    server_phase phase;
    _Atomic bool is_closing; /* Set before run.json tells of the end, and so before the barrier. */
    uint64_t phase_deadline_ms;
    muster_status outcome;
    muster_error reason;
};

/* Set on the thread that a control server starts. */
static _Thread_local const control_server *server_of_thread;

static void assert_locked_on_own_thread(control_server *self)
{
    assert(server_of_thread == self);
    thread_assert_locked(&self->lock);
}

/* Takes the lock for a public function, and returns it. A handler's hook that called one would
 * deadlock. */
static pthread_mutex_t *lock_as_caller(control_server *self)
{
    assert(server_of_thread != self);
    pthread_mutex_lock(&self->lock);
    return &self->lock;
}

static member *member_at(const control_server *self, size_t index)
{
    return (member *)self->roster.members.at[index];
}

/* Members leaving. */

static void send_outcome(const control_server *self, listener_client *to, muster_status status,
                         const char *reason, bool may_retry)
{
    const control_handler *handler = self->run.handlers.jobs;
    const span payload =
        self->phase == PHASE_EXITING ? handler->final_payload(handler->context) : span_of("");
    Wire__RunOutcome outcome = WIRE__RUN_OUTCOME__INIT;
    outcome.status = status;
    outcome.reason = (char *)reason;
    outcome.may_retry = may_retry;
    SEND_TO_MEMBER(to->channel, RUN_OUTCOME, run_outcome, &outcome, &payload);
}

static void forget_call_channel(control_server *self, member *whose)
{
    const control_handler *handler = self->run.handlers.jobs;
    handler->on_call_channel(handler->context, whose->worker, NULL);
    whose->calls->user = NULL;
    whose->calls = NULL;
}

static void remove_member(control_server *self, member *leaving, const char *why, bool is_lost)
{
    assert_locked_on_own_thread(self);
    const roster_entry *entry = &leaving->entry;
    if (entry->holds_shards && !self->roster.has_lost_shards) {
        snprintf(self->lost_server, sizeof self->lost_server, "%s (%s)", entry->name.text, why);
    }
    listener_client *calls = leaving->calls;
    if (calls != NULL) {
        forget_call_channel(self, leaving);
        listener_disconnect(calls, true);
    }
    if (leaving->worker != NULL || (entry->holds_shards && self->phase == PHASE_SERVING)) {
        const departure lost = {.name = entry->name.text,
                                .why = why,
                                .fell_silent = channel_fell_silent(leaving->link->channel),
                                .asked_to_leave = leaving->wants_to_leave};
        const control_handler *handler = self->run.handlers.jobs;
        handler->on_leave(handler->context, leaving->worker,
                          is_lost || entry->holds_shards ? &lost : NULL);
    }
    if (leaving->task_worker != NULL) {
        const control_handler *tasks = self->run.handlers.tasks;
        tasks->on_leave(tasks->context, leaving->task_worker, NULL);
    }
    roster_leave(&self->roster, entry->id);
    leaving->link->user = NULL;
    free(leaving);
}

/* Whether it is for the server to tell the user that this member has joined or gone. */
static bool reports_on(const control_server *self, const member *which)
{
    return which->entry.role != ROLE_WORKER || !self->run.handlers.jobs->takes_programs;
}

/* Tells a member why it must go, and forgets it. */
static void send_away(control_server *self, member *leaving, muster_status status,
                      const char *reason)
{
    listener_client *link = leaving->link;
    if (self->phase == PHASE_SERVING && reports_on(self, leaving)) {
        job_events_warn(self->settings.events, "refused %s: %s", leaving->entry.name.text, reason);
    }
    /* MUSTER_BUSY: a coordinator that has been replaced sends its members on to the new one. */
    const bool may_retry =
        status == MUSTER_BUSY || (status == MUSTER_LOST && leaving->entry.role == ROLE_WORKER &&
                                  self->run.handlers.jobs->takes_programs);
    send_outcome(self, link, status, reason, may_retry);
    remove_member(self, leaving, reason, false);
    listener_disconnect(link, true);
}

static bool is_local_server(const control_server *self, const member *which)
{
    return which->entry.role == ROLE_SERVER &&
           local_members_contain(&self->children, which->entry.name.text, which->pid);
}

/* The local servers that have not joined, or whose death is not yet known. */
static size_t count_starting_servers(const control_server *self)
{
    size_t count = self->children.alive[ROLE_SERVER];
    for (size_t i = 0; i < self->roster.members.count; i++) {
        count -= is_local_server(self, member_at(self, i));
    }
    return count;
}

static void lose_member(control_server *self, member *lost, const char *why)
{
    const char *name = lost->entry.name.text;
    if (lost->wants_to_leave) {
        job_events_note(self->settings.events, "%s has left", name);
    } else if (lost->entry.id != 0 && reports_on(self, lost)) {
        job_events_warn(self->settings.events, "lost %s (process %" PRIu64 " on %s)%s: %s", name,
                        lost->pid, lost->host.text, self->is_closing ? " at the exit barrier" : "",
                        why);
    }
    if (channel_fell_silent(lost->link->channel)) {
        local_members_replace(&self->children, name, lost->pid);
    }
    remove_member(self, lost, why, true);
}

/* Lets go of the members that want to leave and can be spared. */
static void release_members(control_server *self)
{
    const control_handler *handler = self->run.handlers.jobs;
    for (size_t i = self->roster.members.count; i-- > 0;) {
        member *next = member_at(self, i);
        if (next->wants_to_leave &&
            (next->worker == NULL || handler->may_leave(handler->context, next->worker))) {
            listener_client *link = next->link;
            send_outcome(self, link, MUSTER_STOPPED, "", false);
            lose_member(self, next, "it left");
            listener_disconnect(link, true);
        }
    }
}

/* Members joining. */

static short_text printable(const char *text)
{
    short_text out = text_format("%s", text);
    text_make_printable(out.text);
    return out;
}

static void send_welcome(const control_server *self, const member *to)
{
    const control_server_settings *settings = &self->settings;
    Wire__Welcome message = WIRE__WELCOME__INIT;
    message.claim = (char *)claim_within_run(self->run.owner, self->run.owner->directory.text);
    message.directory = (char *)self->directory.text;
    message.host = (char *)self->record.host.text;
    message.pid = (uint32_t)self->record.pid;
    message.bind_host = (char *)self->listener.bound.host;
    message.timeout_ms = settings->timeout_ms;
    message.kernel = (char *)settings->kernel;
    message.threads =
        is_local_server(self, to) ? settings->local_server_threads : settings->threads;
    message.max_memory = settings->max_memory;
    SEND_TO_MEMBER(to->link->channel, WELCOME, welcome, &message, NULL);
    channel_watch(to->link->channel, settings->timeout_ms);
}

static void on_hello(control_server *self, listener_client *from, const Wire__Hello *hello)
{
    const bool is_stale =
        hello->run_id[0] != '\0' && (strcmp(hello->run_id, self->record.id.text) != 0 ||
                                     hello->generation != self->record.generation);
    const char *refusal = NULL;
    muster_error ignored;
    member *joining = NULL;
    if (is_stale) {
        refusal = "its run.json is of another run, or of an earlier start of this one";
    } else if (!self->settings.takes_members) {
        refusal =
            "this run trains in one process; start it with --workers or --wait-for to take members";
    } else if (hello->role != ROLE_WORKER && hello->role != ROLE_SERVER) {
        refusal = "its role is unknown";
    } else if (hello->revision != MEMBER_REVISION &&
               (hello->role == ROLE_SERVER || !hello->is_program)) {
        refusal =
            "it is of another release of Muster than the coordinator; run the same everywhere";
    } else if (hello->role == ROLE_WORKER &&
               hello->is_program != self->run.handlers.jobs->takes_programs) {
        refusal = hello->is_program
                      ? "this run is of `muster train`, whose workers take no PROGRAM"
                      : "this run is of a program; name it, as in `muster worker RUN -- PROGRAM`";
    } else if (self->phase >= PHASE_EXITING) {
        send_outcome(self, from, self->outcome, self->reason.text, false);
        listener_disconnect(from, true);
        return;
    } else if (ALLOCATE(&joining, 1, &ignored) != MUSTER_OK) {
        refusal = "the coordinator is out of memory";
    }
    if (refusal != NULL) {
        send_outcome(self, from, MUSTER_IO, refusal, is_stale);
        listener_drop(from, refusal);
        return;
    }
    *joining = (member){.entry = {.role = hello->role, .name = printable(hello->name)},
                        .link = from,
                        .host = printable(hello->host),
                        .pid = hello->pid};
    from->user = joining;
    send_welcome(self, joining);
}

/* A copy of the directory would pass any test of reading, so the server has written to it. */
static bool can_write_to_run(const control_server *self, const char *probe)
{
    const path name = path_join(self->run.owner->directory.text, probe);
    return strncmp(probe, "probe-", strlen("probe-")) == 0 && strchr(probe, '/') == NULL &&
           unlink(name.text) == 0;
}

static muster_status admit(control_server *self, member *from, const Wire__Ready *ready,
                           muster_error *error)
{
    const control_handler *handler = self->run.handlers.jobs;
    const short_text name = from->entry.name;
    if (from->entry.role == ROLE_WORKER) {
        const joining_worker joining = {
            .id = self->roster.last_id + 1, .name = name, .link = from->link->channel};
        TRY(handler->admit(handler->context, &joining, ready, &from->worker, error));
        const control_handler *tasks = self->run.handlers.tasks;
        if (tasks != NULL) {
            TRY(tasks->admit(tasks->context, &joining, ready, &from->task_worker, error));
        }
    } else if (ready->address != NULL && can_write_to_run(self, ready->probe)) {
        from->address = wire_endpoint(ready->address, "");
    } else {
        return FAIL(error, MUSTER_IO,
                    "its run directory is not shared with the coordinator's, %s on %s; servers "
                    "write checkpoints there, so both need the same directory on a shared file "
                    "system",
                    self->directory.text, self->record.host.text);
    }
    member *older = (member *)roster_find_name(&self->roster, name.text);
    if (older != NULL) {
        send_away(self, older, MUSTER_IO, "a newer process has joined under the same name");
    }
    if (strings_find(&self->names_seen, name.text) == self->names_seen.count) {
        TRY(strings_add(&self->names_seen, span_of(name.text), error));
    }
    TRY(roster_join(&self->roster, &from->entry, error));
    if (self->config_number > 0 && self->phase == PHASE_SERVING && reports_on(self, from)) {
        job_events_note(self->settings.events, "%s has joined (process %" PRIu64 " on %s)",
                        name.text, from->pid, from->host.text);
    }
    return MUSTER_OK;
}

static void attach_call_channel(control_server *self, listener_client *from,
                                const Wire__Attach *caller)
{
    const control_handler *handler = self->run.handlers.jobs;
    member *whose = (member *)roster_find_name(&self->roster, caller->name);
    if (!handler->takes_programs || whose == NULL || whose->worker == NULL ||
        whose->pid != caller->pid || whose->calls != NULL) {
        listener_disconnect(from, true); /* It was sent away just now, and its link says why. */
        return;
    }
    whose->calls = from;
    from->user = whose;
    handler->on_call_channel(handler->context, whose->worker, from->channel);
}

/* The answer to `muster status`. */

static wait_text coordinator_wait(const control_server *self)
{
    if (self->phase != PHASE_SERVING) {
        return (wait_text){"the members to exit"};
    }
    wait_text out = self->missing;
    const char *waiting_for = self->run.activity->waiting_for;
    if (out.text[0] == '\0' && waiting_for != NULL) {
        text_append(out.text, sizeof out.text, "%s", waiting_for);
    }
    if (self->config_number > 0) {
        self->run.handlers.jobs->describe_wait(self->run.handlers.jobs->context, NULL, &out);
    }
    return out;
}

static wait_text member_wait(const control_server *self, const member *which)
{
    const control_handler *handler = self->run.handlers.jobs;
    wait_text out = {"the first step"};
    if (self->phase != PHASE_SERVING && reports_on(self, which)) {
        out = (wait_text){"the exit barrier"};
    } else if (which->worker != NULL) {
        handler->describe_wait(handler->context, which->worker, &out);
        if (which->task_worker != NULL) {
            const control_handler *tasks = self->run.handlers.tasks;
            tasks->describe_wait(tasks->context, which->task_worker, &out);
        }
    } else if (self->config_number > 0) {
        out = which->entry.holds_shards ? (wait_text){"pulls and pushes"}
                                        : (wait_text){"a server to be lost: it is a spare"};
    }
    return out;
}

static json_t *describe_process(member_role role, const char *name, const char *host, uint64_t pid,
                                const char *waiting_for)
{
    return json_pack("{ss ss ss sI ss}", "role", role_name(role), "name", name, "host", host, "pid",
                     (json_int_t)pid, "waiting_for", waiting_for);
}

static json_t *describe_members(const control_server *self)
{
    json_t *members = json_array();
    json_array_append_new(members,
                          describe_process(ROLE_COORDINATOR, "coordinator", self->record.host.text,
                                           self->record.pid, coordinator_wait(self).text));
    for (member_role role = ROLE_SERVER; role >= ROLE_WORKER; role--) {
        for (size_t i = 0; i < self->roster.members.count; i++) {
            const member *next = member_at(self, i);
            const wait_text wait = member_wait(self, next);
            if (next->entry.role == role && wait.text[0] != '\0') {
                json_array_append_new(members,
                                      describe_process(role, next->entry.name.text, next->host.text,
                                                       next->pid, wait.text));
            }
        }
    }
    return members;
}

static void send_status(const control_server *self, listener_client *to)
{
    json_t *status =
        json_pack("{ss sI sI ss sI so}", "state", run_state_name(RUN_RUNNING), "step",
                  (json_int_t)*self->run.step, "generation", (json_int_t)self->record.generation,
                  "address", endpoint_format(&self->record.address).text, "timeout_ms",
                  (json_int_t)self->settings.timeout_ms, "members", describe_members(self));
    char *text = json_dumps(status, JSON_COMPACT);
    const span payload = span_of(text != NULL ? text : "");
    SEND_TO_MEMBER(to->channel, STATUS, status, &(Wire__Nothing)WIRE__NOTHING__INIT, &payload);
    free(text);
    json_decref(status);
}

/* The server's thread. */

static muster_status on_member_message(control_server *self, member *from, bool is_call_channel,
                                       const Wire__ToCoordinator *message, span payload,
                                       muster_error *error)
{
    const control_handler *handler = self->run.handlers.jobs;
    const Wire__ToCoordinator__BodyCase kind = message->body_case;
    if (is_call_channel && kind != WIRE__TO_COORDINATOR__BODY_CALL) {
        return FAIL(error, MUSTER_IO, "it sent a call that is malformed or out of turn");
    }
    if (from->entry.id == 0) {
        if (kind == WIRE__TO_COORDINATOR__BODY_READY) {
            return admit(self, from, message->ready, error);
        }
    } else if (kind == WIRE__TO_COORDINATOR__BODY_LEAVING) {
        from->wants_to_leave = true;
        return MUSTER_OK;
    } else if (kind == WIRE__TO_COORDINATOR__BODY_ARRIVAL) {
        roster_arrive(&from->entry, message->arrival->name, message->arrival->generation,
                      self->record.generation);
        return MUSTER_OK;
    } else if (kind == WIRE__TO_COORDINATOR__BODY_METRICS) {
        registry_merge(self->settings.events->metrics,
                       TAGS("role", role_name(from->entry.role), "member", from->entry.name.text),
                       payload);
        return from->worker != NULL
                   ? handler->on_message(handler->context, from->worker, message, payload, error)
                   : MUSTER_OK;
    } else if (from->task_worker != NULL && kind == WIRE__TO_COORDINATOR__BODY_RESULT &&
               (message->result->id & TASK_ID_BIT) != 0) {
        const control_handler *tasks = self->run.handlers.tasks;
        return tasks->on_message(tasks->context, from->task_worker, message, payload, error);
    } else if (from->worker != NULL &&
               (is_call_channel || kind == WIRE__TO_COORDINATOR__BODY_RESULT)) {
        return handler->on_message(handler->context, from->worker, message, payload, error);
    }
    return FAIL(error, MUSTER_IO, "it sent a message out of turn");
}

static void on_message(void *context, listener_client *from, const ProtobufCMessage *base,
                       span payload)
{
    control_server *self = context;
    const Wire__ToCoordinator *message = (const Wire__ToCoordinator *)base;
    const Wire__ToCoordinator__BodyCase kind = message->body_case;
    member *sender = from->user;
    LOCK_SCOPE(&self->lock);
    const bool is_call_channel = sender != NULL && sender->calls == from;
    if (kind == WIRE__TO_COORDINATOR__BODY_STOP && !is_call_channel) {
        if (!atomic_exchange(&self->settings.events->stop_wanted, true)) {
            job_events_note(self->settings.events, "stopping, as %s asks",
                            sender != NULL ? sender->entry.name.text : "`muster stop`");
        }
        channel_watch(from->channel, self->settings.timeout_ms);
    } else if (kind == WIRE__TO_COORDINATOR__BODY_ASK_STATUS && !is_call_channel) {
        send_status(self, from);
    } else if (sender != NULL) {
        muster_error error;
        const muster_status status =
            on_member_message(self, sender, is_call_channel, message, payload, &error);
        if (status != MUSTER_OK) {
            send_away(self, sender, status, error.text);
        }
    } else if (kind == WIRE__TO_COORDINATOR__BODY_HELLO) {
        on_hello(self, from, message->hello);
    } else if (kind == WIRE__TO_COORDINATOR__BODY_ATTACH) {
        attach_call_channel(self, from, message->attach);
    } else {
        listener_drop(from, "it did not begin with a hello");
    }
}

static void on_leave(void *context, listener_client *from, const char *why)
{
    control_server *self = context;
    member *whose = from->user;
    LOCK_SCOPE(&self->lock);
    if (whose->calls == from) {
        forget_call_channel(self, whose);
    } else {
        lose_member(self, whose, why);
    }
}

/* An idle worker gets it too, so that it stops waiting for a server that has been given up. */
static void send_worker_configs(control_server *self)
{
    for (size_t i = 0; i < self->roster.members.count; i++) {
        member *to = member_at(self, i);
        if (to->entry.role == ROLE_WORKER && to->config_number != self->config_number) {
            Wire__WorkerConfig config = WIRE__WORKER_CONFIG__INIT;
            config.body = wire_bytes(&self->worker_config);
            const span payload = {self->config_payload.at, self->config_payload.count};
            SEND_TO_MEMBER(to->link->channel, WORKER_CONFIG, worker_config, &config, &payload);
            to->config_number = self->config_number;
        }
    }
}

static void let_handler_act(control_server *self, const control_handler *handler)
{
    muster_status status;
    muster_error reason;
    for (uint64_t id; (id = handler->act(handler->context, &status, &reason)) != 0;) {
        send_away(self, (member *)roster_find(&self->roster, id), status, reason.text);
    }
}

static void summon_to_exit_barrier(control_server *self)
{
    Wire__Barrier summons = WIRE__BARRIER__INIT;
    summons.name = (char *)EXIT_BARRIER_NAME;
    summons.generation = self->record.generation;
    for (size_t i = 0; i < self->roster.members.count; i++) {
        member *to = member_at(self, i);
        if (!to->is_summoned) {
            to->is_summoned = true;
            SEND_TO_MEMBER(to->link->channel, SUMMONS, summons, &summons, NULL);
        }
    }
}

/* Once all have arrived or the time is up, sends every member the run's outcome. */
static void try_exit_barrier(control_server *self)
{
    char names[256];
    const uint64_t now_ms = clock_ms();
    /* A rank that has not found the run yet would otherwise wait for it in vain. */
    const bool awaits_ranks =
        self->names_seen.count < self->settings.launched && self->outcome != MUSTER_STOPPED &&
        now_ms < self->phase_deadline_ms + MIN(LATE_RANKS_MS, self->settings.timeout_ms);
    const size_t absent = roster_list_absent(&self->roster, names, sizeof names);
    if (awaits_ranks || (absent > 0 && now_ms < self->phase_deadline_ms)) {
        return;
    }
    if (absent > 0) {
        job_events_warn(self->settings.events,
                        "%s did not reach the exit barrier; ending without them", names);
    }
    self->phase = PHASE_EXITING;
    self->phase_deadline_ms = now_ms + EXITING_MS;
    for (size_t i = self->listener.clients.count; i-- > 0;) {
        /* A member's call channel goes with it, and is later in the list than its link. */
        const listener_client *next = self->listener.clients.at[i];
        if (next->user != NULL && ((member *)next->user)->link == next) {
            send_away(self, next->user, self->outcome, self->reason.text);
        }
    }
}

/* Everything that the state calls for, after any event. */
static void act(control_server *self)
{
    assert_locked_on_own_thread(self);
    if (self->phase == PHASE_SERVING) {
        send_worker_configs(self);
        if (self->run.handlers.tasks != NULL) {
            let_handler_act(self, self->run.handlers.tasks);
        }
        let_handler_act(self, self->run.handlers.jobs);
        release_members(self);
    }
    /* Starting a process takes milliseconds, so a lost worker's jobs have gone to others first. */
    local_members_poll(&self->children);
    if (self->phase == PHASE_EXIT_BARRIER) {
        self->children.is_ending = true;
        summon_to_exit_barrier(self);
        try_exit_barrier(self);
    }
    if (self->phase == PHASE_EXITING && self->children.processes == 0) {
        self->phase = PHASE_CLOSED;
    } else if (self->phase == PHASE_EXITING && clock_ms() >= self->phase_deadline_ms) {
        local_members_signal(&self->children, SIGKILL);
    }
    pthread_cond_broadcast(&self->changed);
}

static void serve(void *context)
{
    control_server *self = context;
    server_of_thread = self;
    pthread_mutex_lock(&self->lock);
    if (self->settings.takes_members) {
        event_loop_tick(&self->loop, TICK_MS);
    }
    for (act(self); self->phase != PHASE_CLOSED; act(self)) {
        pthread_mutex_unlock(&self->lock);
        event_loop_turn(&self->loop);
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
}

/* The caller's side. */

/* Listens, and gives the address that members are to use. */
static muster_status listen_for_members(control_server *self, endpoint *advertised,
                                        muster_error *error)
{
    const control_server_settings *settings = &self->settings;
    endpoint bind = settings->bind;
    endpoint outside = bind;
    if (settings->advertise != NULL) {
        outside.port = 0;
        TRY(endpoint_advertise(settings->advertise, &outside, error));
    } else if (endpoint_is_wildcard(&bind)) {
        outside = own_address_for_others();
    }
    own_address_match_family(&bind, &outside);
    const listener_rules rules = {.key = self->key,
                                  .incoming = &wire__to_coordinator__descriptor,
                                  .max_payload = self->run.handlers.jobs->max_payload,
                                  .events = settings->events,
                                  .context = self,
                                  .on_message = on_message,
                                  .on_leave = on_leave};
    TRY(listener_open(&self->listener, &self->loop.uv, &bind, &rules, error));
    *advertised = self->listener.bound;
    memcpy(advertised->host, outside.host, sizeof outside.host);
    advertised->port = outside.port != 0 ? outside.port : advertised->port;
    return MUSTER_OK;
}

static muster_status publish(control_server *self, const endpoint *advertised, muster_error *error)
{
    const muster_status found = run_file_read(self->run.owner->run.text, &self->previous, error);
    if (found == MUSTER_INVALID) {
        return found;
    }
    self->previous.generation = found == MUSTER_OK ? self->previous.generation : 0;
    self->record = (run_record){
        .id = found == MUSTER_OK && !self->settings.is_new_run ? self->previous.id : random_name(),
        .generation = self->run.owner->generation,
        .address = *advertised,
        .job = placement_job_id(),
        .host = machine_host(),
        .pid = (uint64_t)getpid()};
    return run_file_write(self->run.owner, &self->record, error);
}

/* Children are given the socket, not the directory, so that they can never join another run. */
static muster_status plan_children(control_server *self, muster_error *error)
{
    const control_server_settings *settings = &self->settings;
    path socket_name = path_format("@%s", self->listener.bound.socket);
    path key_name = path_join(self->directory.text, RUN_KEY_NAME);
    char *const words[] = {"--coordinator", socket_name.text, "--key", key_name.text};
    TRY(process_list_extend(&self->child_arguments, words, COUNT_OF(words), error));
    const local_members_settings children = {.loop = &self->loop.uv,
                                             .program = settings->program,
                                             .arguments = &self->child_arguments,
                                             .name_prefix = "",
                                             .signal_stops_run = true,
                                             .gpus = settings->local_gpus,
                                             .max_restarts = settings->max_restarts,
                                             .patience_ms = settings->timeout_ms + TICK_MS,
                                             .events = settings->events};
    local_members_init(&self->children, &children);
    return MUSTER_OK;
}

muster_status control_server_open(const control_server_settings *settings, const served_run *run,
                                  control_server **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    control_server *self = *out;
    self->settings = *settings;
    self->run = *run;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    if (realpath(self->run.owner->run.text, self->directory.text) == NULL) {
        return FAIL_SYSTEM(error, "find", self->run.owner->run.text);
    }
    TRY(run_key_provide(self->run.owner, &self->key, error));
    TRY(event_loop_open(&self->loop, error));
    endpoint advertised;
    TRY(listen_for_members(self, &advertised, error));
    TRY(publish(self, &advertised, error));
    TRY(plan_children(self, error));
    LOCK_SCOPE(&self->lock); /* The thread waits for it, and leaves the loop alone meanwhile. */
    TRY(thread_start(&self->thread, serve, self, error));
    self->has_thread = true;
    TRY(local_members_start(&self->children, ROLE_SERVER, settings->local_servers, error));
    return local_members_start(&self->children, ROLE_WORKER, settings->local_workers, error);
}

const secret_key *control_server_key(const control_server *self)
{
    return &self->key;
}

const char *control_server_run_id(const control_server *self)
{
    return self->record.id.text;
}

const endpoint *control_server_address(const control_server *self)
{
    return &self->listener.bound;
}

control_server_figures control_server_count(control_server *self)
{
    UNLOCK_AT_SCOPE_END(lock_as_caller(self));
    control_server_figures figures = {.workers = roster_count(&self->roster, ROLE_WORKER),
                                      .servers = roster_count(&self->roster, ROLE_SERVER),
                                      .restarts = self->children.restarts};
    const control_handlers *handlers = &self->run.handlers;
    handlers->jobs->count(handlers->jobs->context, &figures);
    if (handlers->tasks != NULL) {
        handlers->tasks->count(handlers->tasks->context, &figures);
    }
    return figures;
}

void control_server_measure(void *server, registry *into)
{
    control_server *self = server;
    if (!self->settings.takes_members) {
        return;
    }
    const control_server_figures figures = control_server_count(self);
    registry_set(into, "members", TAGS("role", "worker"), (double)figures.workers);
    registry_set(into, "members", TAGS("role", "server"), (double)figures.servers);
    registry_reach(into, "leases_reissued", figures.leases_reissued);
    registry_reach(into, "restarts", figures.restarts);
    self->run.handlers.jobs->measure(self->run.handlers.jobs->context, into);
}

void control_server_describe(void *server, json_t *state)
{
    control_server *self = server;
    UNLOCK_AT_SCOPE_END(lock_as_caller(self));
    json_object_set_new(state, "members", describe_members(self));
}

void control_server_wake(control_server *self)
{
    event_loop_wake(&self->loop);
}

/* Describes who is missing in self->missing, and returns whether anyone is. */
static bool lacks_members(control_server *self, const control_server_quorum *wanted,
                          uint64_t waited_ms)
{
    const bool is_patient = waited_ms < wanted->patience_ms;
    const size_t enough[] = {[ROLE_WORKER] = is_patient ? wanted->workers : wanted->least_workers,
                             [ROLE_SERVER] = is_patient ? wanted->servers : wanted->least_servers};
    char *text = self->missing.text;
    text[0] = '\0';
    for (member_role role = ROLE_SERVER; role >= ROLE_WORKER; role--) {
        const size_t present = roster_count(&self->roster, role);
        const size_t starting = role == ROLE_SERVER ? count_starting_servers(self) : 0;
        const size_t needed = MAX(enough[role], present + starting);
        if (present < needed) {
            text_append(text, sizeof self->missing.text, "%s%zu more %s%s (%zu of %zu have joined)",
                        text[0] != '\0' ? " and " : "", needed - present, role_name(role),
                        needed - present == 1 ? "" : "s", present, needed);
        }
    }
    return text[0] != '\0';
}

static muster_status await(control_server *self, const control_server_quorum *wanted,
                           muster_error *error)
{
    const uint64_t start_ms = clock_ms();
    for (bool has_said = false; lacks_members(self, wanted, clock_ms() - start_ms);
         thread_pause(&self->changed, &self->lock, TICK_MS)) {
        const uint64_t waited_ms = clock_ms() - start_ms;
        TRY(job_events_check(self->settings.events, error));
        TRY(claim_explain(self->run.owner, MUSTER_OK, error));
        if (waited_ms >= wanted->deadline_ms) {
            return FAIL(error, MUSTER_TIMEOUT,
                        "gave up waiting for %s after %g s (%s). `muster worker` and `muster "
                        "server` add members, which must see %s as the same "
                        "shared directory. The same command, without --fresh, resumes the run",
                        self->missing.text, (double)wanted->deadline_ms / 1000,
                        wanted->deadline_flag, self->directory.text);
        }
        if (!has_said && waited_ms >= QUIET_WAIT_MS) {
            has_said = true;
            job_events_note(self->settings.events, "waiting for %s at %s", self->missing.text,
                            endpoint_format(&self->record.address).text);
        }
    }
    return MUSTER_OK;
}

muster_status control_server_await(control_server *self, const control_server_quorum *wanted,
                                   muster_error *error)
{
    UNLOCK_AT_SCOPE_END(lock_as_caller(self));
    const muster_status status = await(self, wanted, error);
    self->missing.text[0] = '\0';
    return status;
}

size_t control_server_choose_servers(control_server *self, short_text *names, endpoint *addresses,
                                     size_t capacity)
{
    size_t count = 0;
    UNLOCK_AT_SCOPE_END(lock_as_caller(self));
    self->roster.has_lost_shards = false;
    for (size_t i = 0; i < self->roster.members.count; i++) {
        member *next = member_at(self, i);
        next->entry.holds_shards = next->entry.role == ROLE_SERVER && count < capacity;
        if (next->entry.holds_shards) {
            names[count] = next->entry.name;
            addresses[count++] = next->address;
        }
    }
    return count;
}

bool control_server_has_lost_shards(const control_server *self)
{
    return self->roster.has_lost_shards;
}

muster_status control_server_check(const control_server *self, muster_error *error)
{
    TRY(claim_explain(self->run.owner, MUSTER_OK, error));
    return self->roster.has_lost_shards ? FAIL(error, MUSTER_LOST, "lost %s", self->lost_server)
                                        : MUSTER_OK;
}

muster_status control_server_configure_workers(control_server *self, span config, span payload,
                                               muster_error *error)
{
    UNLOCK_AT_SCOPE_END(lock_as_caller(self));
    self->worker_config.count = self->config_payload.count = 0;
    self->config_number++;
    event_loop_wake(&self->loop);
    TRY(ARRAY_APPEND(&self->worker_config, config.data, config.size, error));
    return ARRAY_APPEND(&self->config_payload, payload.data, payload.size, error);
}

static void record_end(control_server *self, muster_status outcome, bool was_refused)
{
    run_record record = self->record;
    record.step = *self->run.step;
    record.state = outcome == MUSTER_OK ? RUN_FINISHED : RUN_FAILED;
    if (was_refused && self->previous.generation > 0) {
        record = self->previous;
    } else if (outcome == MUSTER_STOPPED) {
        record.state = RUN_STOPPED;
    }
    muster_error error;
    if (run_file_write(self->run.owner, &record, &error) != MUSTER_OK && outcome == MUSTER_OK) {
        job_events_warn(self->settings.events, "%s", error.text);
    }
}

void control_server_close(control_server *self, muster_status outcome, const char *reason,
                          bool was_refused)
{
    if (self == NULL) {
        return;
    }
    if (self->has_thread) {
        self->is_closing = true;
        record_end(self, outcome, was_refused);
        lock_as_caller(self);
        self->outcome = outcome;
        error_format(&self->reason, "%s", outcome != MUSTER_OK ? reason : "");
        self->phase = PHASE_EXIT_BARRIER;
        self->phase_deadline_ms = clock_ms() + EXIT_BARRIER_MS;
        pthread_mutex_unlock(&self->lock);
        event_loop_wake(&self->loop);
        pthread_join(self->thread, NULL);
    }
    listener_close(&self->listener);
    event_loop_close(&self->loop);
    free(self->worker_config.at);
    free(self->config_payload.at);
    roster_free(&self->roster);
    strings_free(&self->names_seen);
    strings_free(&self->child_arguments);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
