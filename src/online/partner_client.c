#include "online/partner_client.h"

#include "base/machine.h"
#include "base/thread.h"
#include "online/online_link.h"

/* One lookup in flight. It lives on the stack of the thread that waits for it. */
typedef struct {
    lookup *asked;
    uint64_t number;
    const online_peer *sent_to; /* NULL until it is sent, and again if that peer leaves. */
    bool is_done;               /* `asked` has its outcomes. */
    pthread_cond_t done;
} call;

struct partner_client {
    online_link *link;
    job_events *events;
    uint64_t timeout_ms;
    metric *rows[OUTCOME_COUNT]; /* The rows that were scored, by outcome. */
    metric *seconds;             /* The time of each lookup that was answered. */
    metric *waiting;             /* The count of `calls`. */
    metric *links;               /* The count of the partner's servers that are connected. */

    pthread_mutex_t lock; /* Guards the fields below, and each call. */
    ARRAY(call *) calls;
    uint64_t next_number;
    uint64_t lacking_model; /* The last one that the log said the partner lacks. */
};

static void finish(call *ended)
{
    ended->is_done = true;
    pthread_cond_signal(&ended->done);
}

static muster_status take_reply(void *context, online_peer *from, const Wire__Online *message,
                                span payload, muster_error *error)
{
    partner_client *self = context;
    if (message->body_case != WIRE__ONLINE__BODY_REPLY) {
        return FAIL(error, MUSTER_DAMAGED, "it sent something that is not a reply");
    }
    LOCK_SCOPE(&self->lock);
    for (size_t i = 0; i < self->calls.count; i++) { /* A reply that is late finds no call. */
        call *waiting = self->calls.at[i];
        if (waiting->number == message->reply->number && waiting->sent_to == from) {
            TRY(lookup_read_reply(waiting->asked, payload, error));
            finish(waiting);
        }
    }
    return MUSTER_OK;
}

/* Its calls go to another of the partner's servers, if there is one. */
static void take_back_calls(void *context, const online_peer *from)
{
    partner_client *self = context;
    LOCK_SCOPE(&self->lock);
    for (size_t i = 0; i < self->calls.count; i++) {
        if (self->calls.at[i]->sent_to == from) {
            self->calls.at[i]->sent_to = NULL;
        }
    }
}

static void send_call(call *next, const online_peer *to)
{
    Wire__Lookup body = WIRE__LOOKUP__INIT;
    body.number = next->number;
    body.model = next->asked->model;
    Wire__Online message = WIRE__ONLINE__INIT;
    message.body_case = WIRE__ONLINE__BODY_LOOKUP;
    message.lookup = &body;
    const span ids = {(const char *)next->asked->ids.at, next->asked->ids.count * sizeof(id_hash)};
    channel_send(to->channel, &message.base, &ids, 1);
    next->sent_to = to;
}

static void end_unsent(partner_client *self, call *next, bool is_linked)
{
    lookup_end_all(next->asked, is_linked ? OUTCOME_OTHER_MODEL : OUTCOME_DOWN);
    if (is_linked && self->lacking_model != next->asked->model) {
        self->lacking_model = next->asked->model;
        job_events_warn(self->events,
                        "the other party lacks its half of model_id %s, so this party scores alone",
                        text_hex(self->lacking_model).text);
    }
    finish(next);
}

/* A call stays here while its peer's socket is full, so a frozen partner makes no queue grow. */
static void send_calls(void *context, const online_link *link)
{
    partner_client *self = context;
    metric_set(self->links, (double)online_link_count(link));
    LOCK_SCOPE(&self->lock);
    for (size_t i = 0; i < self->calls.count; i++) {
        call *next = self->calls.at[i];
        if (next->sent_to != NULL || next->is_done) {
            continue;
        }
        const online_peer *to = online_link_find(link, next->asked->model);
        if (to == NULL) {
            end_unsent(self, next, online_link_count(link) > 0);
        } else if (to->has_room) {
            send_call(next, to);
        }
    }
}

muster_status partner_client_start(const link_settings *link, uint64_t timeout_ms,
                                   registry *metrics, partner_client **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    partner_client *self = *out;
    *self =
        (partner_client){.events = link->events,
                         .timeout_ms = timeout_ms,
                         .seconds = registry_metric(metrics, METRIC_TIMER, "partner_seconds", NULL),
                         .waiting = registry_metric(metrics, METRIC_GAUGE, "lookups_waiting", NULL),
                         .links = registry_metric(metrics, METRIC_GAUGE, "party_links", NULL),
                         .lock = PTHREAD_MUTEX_INITIALIZER};
    metric_set(self->links, 0);
    metric_set(self->waiting, 0);
    for (lookup_outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++) {
        self->rows[outcome] = registry_metric(metrics, METRIC_COUNTER, "partner_rows",
                                              TAGS("outcome", lookup_outcome_name(outcome)));
        metric_reach(self->rows[outcome], 0);
    }
    const online_handler handler = {.has_labels = true,
                                    .context = self,
                                    .on_message = take_reply,
                                    .on_leave = take_back_calls,
                                    .after_turn = send_calls};
    return online_link_start(link, handler, (model_ids){.count = 0}, &self->link, error);
}

static void wait_for_reply(partner_client *self, call *mine)
{
    const uint64_t start_ns = clock_ns();
    const uint64_t end_ns = start_ns + self->timeout_ms * NS_PER_MS;
    for (uint64_t now_ns = start_ns; !mine->is_done && now_ns < end_ns; now_ns = clock_ns()) {
        thread_pause(&mine->done, &self->lock, divide_up(end_ns - now_ns, NS_PER_MS));
    }
    if (!mine->is_done) {
        lookup_end_all(mine->asked, OUTCOME_LATE);
    } else if (mine->sent_to != NULL) {
        metric_time(self->seconds, clock_ns() - start_ns);
    }
}

muster_status partner_client_ask(partner_client *self, lookup *asked, muster_error *error)
{
    if (online_link_count(self->link) == 0) { /* Its thread may be waiting for a name server. */
        lookup_end_all(asked, OUTCOME_DOWN);
        return MUSTER_OK;
    }
    LOCK_SCOPE(&self->lock);
    call mine = {.asked = asked, .number = self->next_number++, .done = PTHREAD_COND_INITIALIZER};
    TRY(ARRAY_APPEND(&self->calls, &(call *){&mine}, 1, error));
    metric_set(self->waiting, (double)self->calls.count);
    online_link_wake(self->link);
    wait_for_reply(self, &mine);
    size_t at = 0;
    while (self->calls.at[at] != &mine) {
        at++;
    }
    self->calls.at[at] = self->calls.at[--self->calls.count];
    metric_set(self->waiting, (double)self->calls.count);
    pthread_cond_destroy(&mine.done);
    return MUSTER_OK;
}

void partner_client_count(partner_client *self, lookup_outcome outcome)
{
    metric_add(self->rows[outcome], 1);
}

void partner_client_stop(partner_client *self)
{
    if (self == NULL) {
        return;
    }
    online_link_stop(self->link);
    free(self->calls.at);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
