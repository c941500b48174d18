#include "online/online_link.h"

#include "base/machine.h"
#include "base/thread.h"
#include "cell/rules.h"
#include "net/event_loop.h"
#include "online/lookup.h"

#define PROTOCOL 1
#define TICK_MS 20
#define LONGEST_REDIAL_MS 500
#define LEAST_TIMEOUT_MS 100

struct online_link {
    link_settings settings; /* Its text is not valid after the start. */
    online_handler handler;
    pthread_t thread;
    bool has_thread;
    atomic_bool should_end;
    atomic_size_t greeted; /* How many of `peers` are. */

    pthread_mutex_t lock; /* Guards the next two fields. */
    model_ids models;
    bool has_new_models; /* The peers have yet to be told. */

    /* Used only by the link's thread, while that runs. */
    event_loop loop;
    endpoint address;
    listener listener;          /* For the side that listens. */
    channel_rules rules;        /* For the side that dials. */
    ARRAY(online_peer *) peers; /* In order of arrival. */
    uint64_t dial_at_ms;
    uint64_t redial_ms;    /* The pause before dialling again, which doubles. */
    muster_error obstacle; /* Why the last attempt to connect failed, which is logged only once. */
};

static void send_hello(online_link *self, const online_peer *to)
{
    LOCK_SCOPE(&self->lock);
    Wire__OnlineHello hello = WIRE__ONLINE_HELLO__INIT;
    hello.protocol = PROTOCOL;
    hello.id_rules = RULES_LATEST;
    hello.has_labels = self->handler.has_labels;
    hello.timeout_ms = self->settings.timeout_ms;
    hello.models = self->models.ids;
    hello.n_models = self->models.count;
    Wire__Online message = WIRE__ONLINE__INIT;
    message.body_case = WIRE__ONLINE__BODY_HELLO;
    message.hello = &hello;
    channel_send(to->channel, &message.base, NULL, 0);
}

muster_status online_hello_read(const Wire__OnlineHello *theirs, bool has_labels, model_ids *models,
                                muster_error *error)
{
    if (theirs->protocol != PROTOCOL || theirs->id_rules != RULES_LATEST ||
        theirs->n_models > ONLINE_MODELS) {
        return FAIL(error, MUSTER_INVALID,
                    "it has another version of Muster, which this one cannot work with");
    }
    if ((theirs->has_labels != 0) == has_labels) {
        return FAIL(error, MUSTER_INVALID,
                    "both parties serve the %s's half of a model; each needs its own",
                    has_labels ? "label holder" : "partner");
    }
    for (models->count = 0; models->count < theirs->n_models; models->count++) {
        models->ids[models->count] = theirs->models[models->count];
    }
    return MUSTER_OK;
}

static muster_status take_hello(online_link *self, online_peer *from,
                                const Wire__OnlineHello *theirs, muster_error *error)
{
    TRY(online_hello_read(theirs, self->handler.has_labels, &from->models, error));
    /* Both use the shorter timeout, since each must beat as often as the other expects. */
    channel_watch(from->channel,
                  MAX(LEAST_TIMEOUT_MS, MIN(self->settings.timeout_ms, theirs->timeout_ms)));
    short_text models = {""};
    for (size_t i = 0; i < from->models.count; i++) {
        text_append(models.text, sizeof models.text, i == 0 ? ", which has model_id %s" : " and %s",
                    text_hex(from->models.ids[i]).text);
    }
    self->greeted += !from->is_greeted;
    from->is_greeted = true;
    self->redial_ms = TICK_MS;
    self->obstacle.text[0] = '\0';
    job_events_note(self->settings.events, "linked to the other party at %s%s",
                    channel_peer(from->channel), models.text);
    return MUSTER_OK;
}

static void report_obstacle(online_link *self, const char *why)
{
    if (strcmp(why, self->obstacle.text) != 0) {
        error_format(&self->obstacle, "%s", why);
        job_events_warn(self->settings.events, "no link to the other party yet: %s", why);
    }
    self->dial_at_ms = clock_ms() + self->redial_ms;
    self->redial_ms = MIN(2 * self->redial_ms, LONGEST_REDIAL_MS);
}

/* Consumes a peer whose channel is closed or closing. */
static void forget(online_peer *leaving, const char *why)
{
    online_link *self = leaving->link;
    size_t at = 0;
    while (self->peers.at[at] != leaving) {
        at++;
    }
    memmove(self->peers.at + at, self->peers.at + at + 1,
            (--self->peers.count - at) * sizeof(online_peer *));
    if (leaving->is_greeted) {
        self->greeted--;
        self->dial_at_ms = clock_ms() + TICK_MS;
        job_events_warn(self->settings.events, "lost the link to the other party: %s", why);
    } else {
        report_obstacle(self, why);
    }
    if (self->handler.on_leave != NULL) {
        self->handler.on_leave(self->handler.context, leaving);
    }
    free(leaving);
}

static muster_status handle(online_peer *from, const Wire__Online *message, span payload,
                            muster_error *error)
{
    online_link *self = from->link;
    if (message->body_case == WIRE__ONLINE__BODY_HELLO) {
        return take_hello(self, from, message->hello, error);
    }
    return from->is_greeted
               ? self->handler.on_message(self->handler.context, from, message, payload, error)
               : FAIL(error, MUSTER_INVALID, "it runs another command than `muster serve`");
}

static void handle_or_disconnect(online_peer *from, const ProtobufCMessage *message, span payload)
{
    muster_error error;
    if (handle(from, (const Wire__Online *)message, payload, &error) == MUSTER_OK) {
        return;
    }
    if (from->client != NULL) {
        listener_disconnect(from->client, true);
    } else {
        channel_shut_down(from->channel);
    }
    forget(from, error.text);
}

/* Makes room for a peer, which joins `peers` once it has a channel. */
static muster_status prepare_peer(online_link *self, online_peer **out, muster_error *error)
{
    TRY(ARRAY_RESERVE(&self->peers, self->peers.count + 1, error));
    TRY(ALLOCATE(out, 1, error));
    (*out)->link = self;
    return MUSTER_OK;
}

static void greet(online_link *self, online_peer *arrival)
{
    self->peers.at[self->peers.count++] = arrival;
    send_hello(self, arrival);
    channel_watch(arrival->channel, self->settings.timeout_ms);
}

static void on_client_message(void *context, listener_client *from, const ProtobufCMessage *message,
                              span payload)
{
    if (from->user == NULL) {
        online_peer *arrival;
        muster_error error;
        if (prepare_peer(context, &arrival, &error) != MUSTER_OK) {
            listener_drop(from, error.text);
            return;
        }
        arrival->channel = from->channel;
        arrival->client = from;
        from->user = arrival;
        greet(context, arrival);
    }
    handle_or_disconnect(from->user, message, payload);
}

static void on_client_leave(void *context, listener_client *from, const char *why)
{
    forget(from->user, why);
}

static void on_server_message(channel *from, const ProtobufCMessage *message, span payload)
{
    handle_or_disconnect(channel_user(from), message, payload);
}

static void on_server_close(channel *from, muster_status status, const char *why)
{
    forget(channel_user(from), why);
}

static void dial(online_link *self)
{
    online_peer *arrival = NULL;
    muster_error error;
    if (prepare_peer(self, &arrival, &error) == MUSTER_OK &&
        channel_dial(&self->loop.uv, &self->address, &self->rules, arrival, &arrival->channel,
                     &error) == MUSTER_OK) {
        greet(self, arrival);
    } else {
        free(arrival);
        report_obstacle(self, error.text);
    }
}

static bool take_new_models(online_link *self)
{
    LOCK_SCOPE(&self->lock);
    const bool has_new = self->has_new_models;
    self->has_new_models = false;
    return has_new;
}

static void run(void *context)
{
    online_link *self = context;
    while (!self->should_end) {
        if (!self->settings.listens && self->peers.count == 0 && clock_ms() >= self->dial_at_ms) {
            dial(self);
        }
        event_loop_turn(&self->loop);
        const bool announces = take_new_models(self);
        for (size_t i = 0; i < self->peers.count; i++) {
            self->peers.at[i]->has_room = !channel_is_writing(self->peers.at[i]->channel);
            if (announces) {
                send_hello(self, self->peers.at[i]);
            }
        }
        if (self->handler.after_turn != NULL) {
            self->handler.after_turn(self->handler.context, self);
        }
    }
}

static muster_status open_sockets(online_link *self, muster_error *error)
{
    const uint64_t max_payload =
        self->handler.has_labels ? FRAME_MAX_PAYLOAD : LOOKUP_MAX_IDS * sizeof(id_hash);
    self->rules = (channel_rules){.incoming = &wire__online__descriptor,
                                  .max_payload = max_payload,
                                  .on_message = on_server_message,
                                  .on_close = on_server_close};
    TRY(link_read_settings(&self->settings, &self->address, &self->rules.key, error));
    TRY(event_loop_open(&self->loop, error));
    if (!self->settings.listens) {
        event_loop_tick(&self->loop, TICK_MS);
        return MUSTER_OK;
    }
    const listener_rules rules = {.key = self->rules.key,
                                  .incoming = self->rules.incoming,
                                  .max_payload = max_payload,
                                  .events = self->settings.events,
                                  .context = self,
                                  .on_message = on_client_message,
                                  .on_leave = on_client_leave};
    return listener_open(&self->listener, &self->loop.uv, &self->address, &rules, error);
}

muster_status online_link_start(const link_settings *settings, online_handler handler,
                                model_ids models, online_link **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    online_link *self = *out;
    self->settings = *settings;
    self->handler = handler;
    self->models = models;
    self->redial_ms = TICK_MS;
    pthread_mutex_init(&self->lock, NULL);
    TRY(open_sockets(self, error));
    TRY(thread_start(&self->thread, run, self, error));
    self->has_thread = true;
    return MUSTER_OK;
}

void online_link_announce(online_link *self, model_ids models)
{
    LOCK_SCOPE(&self->lock);
    self->models = models;
    self->has_new_models = true;
    online_link_wake(self);
}

void online_link_wake(online_link *self)
{
    event_loop_wake(&self->loop);
}

size_t online_link_count(const online_link *self)
{
    return self->greeted;
}

online_peer *online_link_find(const online_link *self, uint64_t model)
{
    for (size_t i = self->peers.count; i-- > 0;) {
        const model_ids *theirs = &self->peers.at[i]->models;
        for (size_t j = 0; j < theirs->count; j++) {
            if (theirs->ids[j] == model) {
                return self->peers.at[i];
            }
        }
    }
    return NULL;
}

void online_link_stop(online_link *self)
{
    if (self == NULL) {
        return;
    }
    if (self->has_thread) {
        self->should_end = true;
        online_link_wake(self);
        pthread_join(self->thread, NULL);
    }
    for (size_t i = 0; i < self->peers.count; i++) {
        if (self->peers.at[i]->client == NULL) {
            channel_close(self->peers.at[i]->channel);
        }
        free(self->peers.at[i]);
    }
    listener_close(&self->listener);
    event_loop_close(&self->loop);
    free(self->peers.at);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
