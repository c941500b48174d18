/* Two threads share a bridge. The caller writes to the stream and takes from it. The bridge's own
 * thread runs the event loop, which makes connections, pairs the two parties' sessions, and moves
 * the stream over them. A session is one start of a party's work.
 *
 * The functions that need `lock` assert it. It is released while the loop runs, so the loop's
 * callbacks take it. */
#include "net/bridge.h"

#include "base/machine.h"
#include "base/thread.h"
#include "metrics/registry.h"
#include "net/bridge.pb-c.h"
#include "net/event_loop.h"
#include "net/listener.h"
#include "net/sigpipe.h"
#include "net/stream.h"

#include <sched.h>
#include <zstd.h>

#define TICK_MS 20
#define FIRST_REDIAL_MS 10
#define LONGEST_REDIAL_MS 500
#define INLINE_MS 10 /* How long the thread stays parked after the caller last ran the loop. */
#define PAUSE_MS 100
#define POLL_MS 3
#define QUIET_WAIT_MS 2000
#define QUIET_WORK_MS 10000
/* A client with another key is most likely the peer, which will not call again. */
#define AFTER_OTHER_KEY_MS 5000
#define FAILURE_NOTICE_MS 3000
/* Once the peer has finished, only its last acknowledgement can be missing. */
#define LAST_ACKNOWLEDGEMENT_MS 2000

/* A message's last byte gives its kind. At the end, it can be added and removed without a copy. */
enum {
    KIND_PLAIN,
    KIND_COMPRESSED,
    KIND_END,
};

struct bridge {
    bridge_settings settings;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;  /* Wakes the caller. */
    pthread_cond_t unparked; /* Wakes the parked thread. */

    /* Guarded by `lock`. */
    stream stream;
    short_text session;
    short_text peer_session; /* Empty until paired. */
    bool is_peer_new;        /* The peer has another session than the one paired with. */
    bool is_up;              /* The sessions are paired over the current connection. */
    bool was_ever_up;
    bool is_link_stale;        /* The connection was made before bridge_restart(). */
    bool is_finishing;         /* This side has written its KIND_END. */
    bridge_figures earlier;    /* The counts of earlier connections and sessions. */
    uint64_t waiting_since_ns; /* When the caller began to wait for a message, or 0. */
    uint64_t down_since_ns;
    uint64_t other_key_at_ns;   /* When a client with another key was first turned away, or 0. */
    muster_error obstacle;      /* Why there is no connection. */
    bool has_failed;            /* Connecting again cannot help. */
    muster_error failure;       /* Why it cannot. */
    const char *failure_notice; /* What to tell the peer of this side's failure, or NULL. */
    bool has_sent_notice;
    bool should_end;          /* The thread is to return. */
    uint64_t inline_until_ns; /* Until then the caller wants to run the loop itself. */
    bool is_parked;           /* The thread has left the loop to the caller. */
    bool is_caller_in_loop;

    /* Used only by the caller. */
    byte_array packed; /* The message that was taken last, as it was sent. */
    metric *wait_time;
    uint64_t stop_grace_ms;
    uint64_t stop_seen_ns; /* When a request to stop was first seen, or 0. */
    bool has_thread;
    bool has_said_waiting;
    bool is_lockstep;
    sigpipe sigpipe;

    /* Used only by the thread that runs the loop. */
    event_loop loop;
    listener listener;
    channel_rules rules;     /* For the side that dials. */
    channel *link;           /* The current connection, or NULL. */
    listener_client *client; /* The owner of `link`, on the side that listens. */
    bool is_ticking;
    uint64_t progress_shown; /* The stream's progress when the caller was last woken. */
    uint64_t taken_told;     /* The acknowledgement that was sent last. */
    uint64_t dial_at_ns;
    uint64_t redial_ms; /* The pause before dialling again, which doubles. */
};

/* Connections and sessions. */

static void send_message(bridge *self, channel *to, Wire__Crossing *message, span payload)
{
    thread_assert_locked(&self->lock);
    message->taken = self->is_up ? self->stream.taken : 0;
    channel_send(to, &message->base, &payload, 1);
}

static void send_hello(bridge *self, channel *to)
{
    Wire__SessionHello hello = WIRE__SESSION_HELLO__INIT;
    hello.session = self->session.text;
    hello.peer_session = self->peer_session.text;
    hello.timeout_ms = self->settings.timeout_ms;
    Wire__Crossing message = WIRE__CROSSING__INIT;
    message.body_case = WIRE__CROSSING__BODY_HELLO;
    message.hello = &hello;
    send_message(self, to, &message, span_of(""));
}

/* Marks the link as down, and sets when to dial again. */
static void forget_link(bridge *self, const char *why)
{
    thread_assert_locked(&self->lock);
    if (self->is_up) {
        self->down_since_ns = clock_ns();
    }
    error_format(&self->obstacle, "%s", why);
    self->is_up = false;
    self->link = NULL;
    self->client = NULL;
    self->dial_at_ns = clock_ns() + self->redial_ms * NS_PER_MS;
    self->redial_ms = MIN(2 * self->redial_ms, LONGEST_REDIAL_MS);
}

static void disconnect(bridge *self, const char *why)
{
    if (self->client != NULL) {
        listener_disconnect(self->client, true);
    } else if (self->link != NULL) {
        channel_shut_down(self->link);
    }
    forget_link(self, why);
}

static void on_hello(bridge *self, const Wire__SessionHello *theirs)
{
    const bool is_paired = self->peer_session.text[0] != '\0';
    self->is_peer_new |= is_paired && strcmp(theirs->session, self->peer_session.text) != 0;
    /* One of the two still works with a session that is over. It has now been told, and will begin
     * again. */
    if (self->is_peer_new || (theirs->peer_session[0] != '\0' &&
                              strcmp(theirs->peer_session, self->session.text) != 0)) {
        disconnect(self, "it is starting again");
        return;
    }
    self->peer_session = text_excerpt(span_of(theirs->session));
    registry_time(self->settings.events->metrics, "bridge_connect_seconds", NULL,
                  clock_ns() - self->down_since_ns);
    self->earlier.reconnections += self->was_ever_up;
    self->is_up = self->was_ever_up = true;
    self->redial_ms = FIRST_REDIAL_MS;
    self->taken_told = 0;
    self->progress_shown = UINT64_MAX;
    stream_reconnect(&self->stream);
    /* Both use the shorter timeout, since each must send heartbeats as often as the other expects.
     */
    channel_watch(self->link, MAX(TICK_MS, MIN(self->settings.timeout_ms, theirs->timeout_ms)));
}

static muster_status handle_message(bridge *self, const Wire__Crossing *message, span payload,
                                    muster_error *error)
{
    thread_assert_locked(&self->lock);
    if (message->body_case == WIRE__CROSSING__BODY_HELLO && !self->is_up) {
        on_hello(self, message->hello);
        return MUSTER_OK;
    }
    if (!self->is_up) {
        return FAIL(error, MUSTER_DAMAGED, "it did not begin with a greeting");
    }
    TRY(stream_on_acknowledgement(&self->stream, message->taken, error));
    if (message->body_case == WIRE__CROSSING__BODY_FAILURE) {
        self->has_failed = true;
        error_format(&self->failure, "the other party gave up: %s", message->failure);
    }
    return message->body_case == WIRE__CROSSING__BODY_NUMBER
               ? stream_on_message(&self->stream, message->number, payload, error)
               : MUSTER_OK;
}

/* After bridge_restart(), what still comes over the old connection is of the old session. */
static void drop_stale_link(bridge *self)
{
    if (self->is_link_stale) {
        self->is_link_stale = false;
        disconnect(self, "this side is starting again");
    }
}

static void handle_or_disconnect(bridge *self, const ProtobufCMessage *message, span payload)
{
    muster_error error;
    drop_stale_link(self);
    if (self->link != NULL &&
        handle_message(self, (const Wire__Crossing *)message, payload, &error) != MUSTER_OK) {
        job_events_warn(self->settings.events, "connecting to the other party again, because %s",
                        error.text);
        disconnect(self, error.text);
    }
}

static void lose_link(bridge *self, const char *why)
{
    if (self->is_up && !self->has_failed && !self->is_finishing) {
        job_events_warn(self->settings.events, "lost the link to the other party: %s", why);
    }
    forget_link(self, why);
}

static void on_server_message(channel *from, const ProtobufCMessage *message, span payload)
{
    bridge *self = channel_user(from);
    LOCK_SCOPE(&self->lock);
    handle_or_disconnect(self, message, payload);
}

static void on_close(channel *from, muster_status status, const char *why)
{
    bridge *self = channel_user(from);
    LOCK_SCOPE(&self->lock);
    if (status == MUSTER_INVALID) {
        self->has_failed = true;
        error_format(&self->failure, "cannot work with the party at %s: %s", channel_peer(from),
                     why);
    }
    lose_link(self, why);
}

static void on_client_message(void *context, listener_client *from, const ProtobufCMessage *message,
                              span payload)
{
    bridge *self = context;
    LOCK_SCOPE(&self->lock);
    /* The peer would not call again unless the old connection were dead. */
    if (from != self->client) {
        self->is_link_stale = false;
        disconnect(self, "it has connected again");
        from->user = self;
        self->client = from;
        self->link = from->channel;
        send_hello(self, self->link);
    }
    handle_or_disconnect(self, message, payload);
}

static void on_leave(void *context, listener_client *from, const char *why)
{
    bridge *self = context;
    LOCK_SCOPE(&self->lock);
    lose_link(self, why);
}

static void dial(bridge *self)
{
    muster_error error;
    if (channel_dial(&self->loop.uv, &self->settings.address, &self->rules, self, &self->link,
                     &error) != MUSTER_OK) {
        forget_link(self, error.text);
        return;
    }
    send_hello(self, self->link);
    channel_watch(self->link, self->settings.timeout_ms);
}

static void transmit(bridge *self)
{
    Wire__Crossing message = WIRE__CROSSING__INIT;
    span payload;
    message.body_case = WIRE__CROSSING__BODY_NUMBER;
    while (stream_next(&self->stream, &message.number, &payload)) {
        send_message(self, self->link, &message, payload);
        self->taken_told = self->stream.taken;
    }
    message.body_case = WIRE__CROSSING__BODY__NOT_SET;
    if (self->failure_notice != NULL && !self->has_sent_notice) {
        message.body_case = WIRE__CROSSING__BODY_FAILURE;
        message.failure = (char *)self->failure_notice;
        self->has_sent_notice = true;
    } else if (self->taken_told == self->stream.taken) {
        return;
    }
    send_message(self, self->link, &message, span_of(""));
    self->taken_told = self->stream.taken;
}

/* Runs between turns of the loop. */
static void do_due_work(bridge *self)
{
    thread_assert_locked(&self->lock);
    assert(self->is_parked == self->is_caller_in_loop); /* One thread has the loop at a time. */
    drop_stale_link(self);
    if (self->listener.mismatch.text[0] != '\0' && self->other_key_at_ns == 0) {
        self->other_key_at_ns = clock_ns();
        self->obstacle = self->listener.mismatch;
    }
    if (self->is_up) {
        transmit(self);
    } else if (!self->settings.listens && self->link == NULL && !self->has_failed &&
               !self->is_peer_new && !self->should_end && clock_ns() >= self->dial_at_ns) {
        dial(self);
    }
    /* The loop ticks only while there is no connection. */
    if (self->is_ticking == self->is_up) {
        self->is_ticking = !self->is_up;
        event_loop_tick(&self->loop, self->is_ticking ? TICK_MS : 0);
    }
    /* A long message comes in many turns, and waking the caller for each would slow them. */
    const uint64_t progress = self->stream.received + self->stream.acknowledged;
    if (progress != self->progress_shown || !self->is_up || self->has_failed ||
        self->failure_notice != NULL) {
        self->progress_shown = progress;
        pthread_cond_broadcast(&self->changed);
    }
}

/* Running the loop.
 *
 * Waking the thread to send, and then it and the caller to receive, takes as long as a message
 * takes over loopback. So a caller in lockstep runs the loop inline, and the thread stays parked
 * for as long as the caller keeps coming back. */

/* Reconnecting and finishing a long write need a thread that can block in the loop. */
static bool can_run_inline(const bridge *self)
{
    return self->is_up && !self->is_link_stale && !self->has_failed &&
           !channel_is_writing(self->link);
}

static void park_thread(bridge *self)
{
    self->is_parked = true;
    while (self->is_caller_in_loop || clock_ns() < self->inline_until_ns) {
        thread_pause(&self->unparked, &self->lock, INLINE_MS);
    }
    self->is_parked = false;
}

static void unpark_thread(bridge *self)
{
    thread_assert_locked(&self->lock);
    self->inline_until_ns = 0;
    pthread_cond_signal(&self->unparked);
}

static void run_thread(void *context)
{
    bridge *self = context;
    pthread_mutex_lock(&self->lock);
    for (do_due_work(self); !self->should_end; do_due_work(self)) {
        if (clock_ns() < self->inline_until_ns && can_run_inline(self)) {
            park_thread(self);
            continue;
        }
        pthread_mutex_unlock(&self->lock);
        event_loop_turn(&self->loop);
        pthread_mutex_lock(&self->lock);
    }
    disconnect(self, "");
    pthread_mutex_unlock(&self->lock);
}

/* Asks the thread to park. If it has, sends and receives what can be without waiting. */
static void run_inline(bridge *self)
{
    thread_assert_locked(&self->lock);
    self->inline_until_ns = clock_ns() + INLINE_MS * NS_PER_MS;
    if (!self->is_parked) {
        return;
    }
    if (can_run_inline(self)) {
        const bool holds_signal = sigpipe_hold(self->sigpipe);
        self->is_caller_in_loop = true;
        do_due_work(self);
        pthread_mutex_unlock(&self->lock);
        uv_run(&self->loop.uv, UV_RUN_NOWAIT);
        pthread_mutex_lock(&self->lock);
        self->is_caller_in_loop = false;
        sigpipe_drop(holds_signal);
    }
    if (!can_run_inline(self)) {
        unpark_thread(self);
    }
}

/* The caller's side. */

muster_status bridge_open(const bridge_settings *settings, bridge **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    bridge *self = *out;
    self->settings = *settings;
    self->wait_time =
        registry_metric(settings->events->metrics, METRIC_TIMER, "bridge_wait_seconds", NULL);
    self->session = random_name();
    self->down_since_ns = clock_ns();
    error_format(&self->obstacle, "it has not connected");
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    pthread_cond_init(&self->unparked, NULL);
    self->redial_ms = FIRST_REDIAL_MS;
    self->rules = (channel_rules){.key = settings->key,
                                  .incoming = &wire__crossing__descriptor,
                                  .max_payload = 2 * BRIDGE_MAX_MESSAGE,
                                  .on_message = on_server_message,
                                  .on_close = on_close};
    TRY(event_loop_open(&self->loop, error));
    if (settings->listens) {
        const listener_rules rules = {.key = settings->key,
                                      .incoming = self->rules.incoming,
                                      .max_payload = self->rules.max_payload,
                                      .events = settings->events,
                                      .context = self,
                                      .on_message = on_client_message,
                                      .on_leave = on_leave};
        TRY(listener_open(&self->listener, &self->loop.uv, &settings->address, &rules, error));
    }
    TRY(thread_start(&self->thread, run_thread, self, error));
    self->has_thread = true;
    return MUSTER_OK;
}

static uint64_t ms_since(uint64_t start_ns)
{
    return (clock_ns() - start_ns) / NS_PER_MS;
}

void bridge_set_stop_grace(bridge *self, uint64_t grace_ms)
{
    self->stop_grace_ms = grace_ms;
    self->stop_seen_ns = 0;
}

void bridge_set_lockstep(bridge *self)
{
    self->is_lockstep = true;
    self->sigpipe = sigpipe_find();
}

static muster_status check_stop(bridge *self, bool is_up, muster_error *error)
{
    const muster_status status = job_events_check(self->settings.events, error);
    if (status == MUSTER_OK || !is_up) {
        return status;
    }
    self->stop_seen_ns = self->stop_seen_ns != 0 ? self->stop_seen_ns : clock_ns();
    return ms_since(self->stop_seen_ns) < self->stop_grace_ms ? MUSTER_OK : status;
}

/* Waits for a change, unless there is a reason to wait no more. */
static muster_status pause_or_fail(bridge *self, muster_error *error)
{
    thread_assert_locked(&self->lock);
    const bridge_settings *settings = &self->settings;
    const endpoint_text address = endpoint_format(&settings->address);
    TRY(check_stop(self, self->is_up, error));
    if (self->has_failed) {
        return FAIL(error, MUSTER_INVALID, "%s", self->failure.text);
    }
    if (self->is_peer_new) {
        return FAIL(error, MUSTER_LOST, "the other party was restarted");
    }
    if (!self->was_ever_up && self->other_key_at_ns != 0 &&
        ms_since(self->other_key_at_ns) >= AFTER_OTHER_KEY_MS) {
        return FAIL(error, MUSTER_INVALID, "cannot work with the party that called %s: %s",
                    address.text, self->obstacle.text);
    }
    const uint64_t down_ms = self->is_up ? 0 : ms_since(self->down_since_ns);
    const uint64_t limit_ms = self->was_ever_up ? settings->timeout_ms : settings->start_timeout_ms;
    if (down_ms >= limit_ms) {
        return FAIL(error, MUSTER_TIMEOUT,
                    "no link to the other party at %s for %g s (%s): %s. The same commands, "
                    "leaving out any --fresh, go on from here",
                    address.text, (double)limit_ms / 1000,
                    self->was_ever_up ? "--timeout" : "--start-timeout", self->obstacle.text);
    }
    if (down_ms >= QUIET_WAIT_MS && !self->was_ever_up && !self->has_said_waiting) {
        self->has_said_waiting = true;
        job_events_note(settings->events, "waiting for the other party at %s: %s", address.text,
                        self->obstacle.text);
    }
    unpark_thread(self);
    thread_pause(&self->changed, &self->lock, PAUSE_MS);
    return MUSTER_OK;
}

static muster_status write_when_there_is_room(bridge *self, byte_array *message,
                                              muster_error *error)
{
    muster_status status = MUSTER_OK;
    pthread_mutex_lock(&self->lock);
    while (status == MUSTER_OK && !stream_has_room(&self->stream)) {
        status = pause_or_fail(self, error);
    }
    if (status == MUSTER_OK) {
        stream_write(&self->stream, message);
    }
    if (self->is_lockstep) {
        run_inline(self);
    }
    pthread_mutex_unlock(&self->lock);
    event_loop_wake(&self->loop);
    free(message->at);
    return status;
}

static muster_status check_sendable(bridge *self, size_t size, muster_error *error)
{
    if (size > BRIDGE_MAX_MESSAGE) {
        return FAIL(error, MUSTER_INVALID, "a message to the other party is over the limit of %s",
                    text_size(BRIDGE_MAX_MESSAGE).text);
    }
    return check_stop(self, true, error); /* A fast peer never makes this side wait. */
}

muster_status bridge_send(bridge *self, span message, muster_error *error)
{
    TRY(check_sendable(self, message.size, error));
    byte_array packed = {0};
    TRY(ARRAY_RESERVE(&packed, message.size + BRIDGE_SPARE_BYTES, error));
    /* Given no more room than the message takes, zstd fails on one that it cannot shrink. */
    const size_t size = self->settings.compresses
                            ? ZSTD_compress(packed.at, message.size, message.data, message.size, 1)
                            : 0;
    const bool is_compressed = size > 0 && !ZSTD_isError(size);
    packed.count = is_compressed ? size : message.size;
    if (!is_compressed && message.size > 0) {
        memcpy(packed.at, message.data, message.size);
    }
    packed.at[packed.count++] = is_compressed ? KIND_COMPRESSED : KIND_PLAIN;
    return write_when_there_is_room(self, &packed, error);
}

muster_status bridge_send_owned(bridge *self, byte_array *message, muster_error *error)
{
    if (self->settings.compresses) {
        return bridge_send(self, (span){message->at, message->count}, error);
    }
    TRY(check_sendable(self, message->count, error));
    TRY(ARRAY_APPEND(message, &(char){KIND_PLAIN}, 1, error));
    byte_array taken = *message;
    *message = (byte_array){0};
    return write_when_there_is_room(self, &taken, error);
}

/* Yields the core between polls, since the peer or the bridge's thread may need it. */
static void poll_for_message(bridge *self, uint64_t start_ns)
{
    while (self->is_up && stream_peek(&self->stream) == NULL && ms_since(start_ns) < POLL_MS) {
        pthread_mutex_unlock(&self->lock);
        sched_yield();
        pthread_mutex_lock(&self->lock);
        run_inline(self);
    }
}

static muster_status take_next(bridge *self, muster_error *error)
{
    muster_status status = MUSTER_OK;
    const uint64_t start_ns = clock_ns();
    bool has_said = false;
    pthread_mutex_lock(&self->lock);
    self->waiting_since_ns = start_ns;
    if (self->is_lockstep) {
        poll_for_message(self, start_ns);
    }
    while (status == MUSTER_OK && !stream_take(&self->stream, &self->packed)) {
        if (!has_said && self->is_up && ms_since(start_ns) >= QUIET_WORK_MS) {
            has_said = true;
            job_events_note(self->settings.events,
                            "the other party is connected, and still working");
        }
        status = pause_or_fail(self, error);
    }
    self->waiting_since_ns = 0;
    pthread_mutex_unlock(&self->lock);
    event_loop_wake(&self->loop);
    metric_time(self->wait_time, clock_ns() - start_ns);
    return status;
}

muster_status bridge_await(bridge *self, uint64_t timeout_ms, bridge_arrival *out,
                           muster_error *error)
{
    muster_status status = MUSTER_OK;
    const uint64_t start_ns = clock_ns();
    const byte_array *next;
    LOCK_SCOPE(&self->lock);
    while ((next = stream_peek(&self->stream)) == NULL && status == MUSTER_OK &&
           ms_since(start_ns) < timeout_ms) {
        status = pause_or_fail(self, error);
    }
    *out = next == NULL                                  ? BRIDGE_NOTHING
           : next->count == 1 && next->at[0] == KIND_END ? BRIDGE_END
                                                         : BRIDGE_MESSAGE;
    return status;
}

muster_status bridge_fail_malformed(muster_error *error)
{
    return FAIL(error, MUSTER_IO,
                "the other party sent a message that is malformed or out of turn");
}

muster_status bridge_receive(bridge *self, byte_array *out, muster_error *error)
{
    TRY(take_next(self, error));
    byte_array *packed = &self->packed;
    out->count = 0;
    const int kind = packed->count > 0 ? packed->at[--packed->count] : KIND_END;
    if (kind == KIND_PLAIN) {
        const byte_array spare = *out;
        *out = *packed;
        *packed = spare;
        return MUSTER_OK;
    }
    const uint64_t size =
        kind == KIND_COMPRESSED ? ZSTD_getFrameContentSize(packed->at, packed->count) : UINT64_MAX;
    if (size > BRIDGE_MAX_MESSAGE) {
        return bridge_fail_malformed(error);
    }
    TRY(ARRAY_RESERVE(out, size, error));
    if (ZSTD_decompress(out->at, size, packed->at, packed->count) != size) {
        return bridge_fail_malformed(error);
    }
    out->count = size;
    return MUSTER_OK;
}

muster_status bridge_swap_json(bridge *self, json_t *ours, json_t **theirs, muster_error *error)
{
    AUTO_FREE char *text = json_dumps(ours, JSON_COMPACT);
    json_decref(ours);
    *theirs = NULL;
    TRY(text != NULL ? bridge_send(self, span_of(text), error) : FAIL_MEMORY(error));
    SCOPED(byte_array_free) byte_array answer = {0};
    TRY(bridge_receive(self, &answer, error));
    *theirs = json_loadb(answer.at, answer.count, 0, NULL);
    return json_is_object(*theirs) ? MUSTER_OK : bridge_fail_malformed(error);
}

void bridge_restart(bridge *self)
{
    pthread_mutex_lock(&self->lock);
    self->earlier.resent += self->stream.resent;
    self->earlier.sent += self->stream.written;
    self->earlier.received += self->stream.received;
    stream_reset(&self->stream);
    self->session = random_name();
    self->peer_session = (short_text){""};
    self->is_peer_new = self->is_finishing = self->is_up = false;
    self->is_link_stale = true;
    self->down_since_ns = clock_ns();
    pthread_mutex_unlock(&self->lock);
    event_loop_wake(&self->loop);
}

muster_status bridge_say_end(bridge *self, muster_error *error)
{
    if (self->is_finishing) {
        return MUSTER_OK;
    }
    byte_array end = {0};
    TRY(ARRAY_APPEND(&end, &(char){KIND_END}, 1, error));
    pthread_mutex_lock(&self->lock);
    self->is_finishing = true;
    pthread_mutex_unlock(&self->lock);
    return write_when_there_is_room(self, &end, error);
}

muster_status bridge_finish(bridge *self, muster_error *error)
{
    const uint64_t start_ns = clock_ns();
    TRY(bridge_say_end(self, error));
    TRY(take_next(self, error));
    if (self->packed.count != 1 || self->packed.at[0] != KIND_END) {
        return bridge_fail_malformed(error);
    }
    muster_status status = MUSTER_OK;
    pthread_mutex_lock(&self->lock);
    while (status == MUSTER_OK && self->stream.acknowledged < self->stream.written &&
           (self->is_up || ms_since(self->down_since_ns) < LAST_ACKNOWLEDGEMENT_MS)) {
        status = pause_or_fail(self, error);
    }
    pthread_mutex_unlock(&self->lock);
    registry_time(self->settings.events->metrics, "bridge_drain_seconds", NULL,
                  clock_ns() - start_ns);
    return status == MUSTER_TIMEOUT ? MUSTER_OK : status;
}

bridge_figures bridge_count(bridge *self)
{
    LOCK_SCOPE(&self->lock);
    return (bridge_figures){
        .was_ever_up = self->was_ever_up,
        .reconnections = self->earlier.reconnections,
        .resent = self->earlier.resent + self->stream.resent,
        .sent = self->earlier.sent + self->stream.written,
        .received = self->earlier.received + self->stream.received,
        .unacknowledged = self->stream.written - self->stream.acknowledged,
        .waiting_ns = self->waiting_since_ns != 0 ? clock_ns() - self->waiting_since_ns : 0,
        .is_up = self->is_up,
        .obstacle = self->obstacle,
    };
}

static void send_failure_notice(bridge *self, const char *failure)
{
    thread_assert_locked(&self->lock);
    const uint64_t start_ns = clock_ns();
    self->failure_notice = failure;
    event_loop_wake(&self->loop);
    while (!self->has_sent_notice && !self->has_failed && !self->is_peer_new &&
           ms_since(start_ns) < FAILURE_NOTICE_MS) {
        thread_pause(&self->changed, &self->lock, PAUSE_MS);
    }
}

void bridge_close(bridge *self, const char *failure)
{
    if (self == NULL) {
        return;
    }
    if (self->has_thread) {
        pthread_mutex_lock(&self->lock);
        unpark_thread(self);
        /* A peer with another key has left, and could not be told anyway. */
        if (failure != NULL && (self->was_ever_up || self->other_key_at_ns == 0)) {
            send_failure_notice(self, failure);
        }
        self->should_end = true;
        pthread_mutex_unlock(&self->lock);
        event_loop_wake(&self->loop);
        pthread_join(self->thread, NULL);
    }
    listener_close(&self->listener);
    event_loop_close(&self->loop);
    stream_reset(&self->stream);
    free(self->packed.at);
    pthread_cond_destroy(&self->changed);
    pthread_cond_destroy(&self->unparked);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
