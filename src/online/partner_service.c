#include "online/partner_service.h"

#include "base/machine.h"
#include "base/thread.h"
#include "online/online_link.h"

/* A token bucket that holds one second's ids, and at least one. */
typedef struct {
    double per_second;
    double tokens;
    uint64_t filled_ns; /* When `tokens` was last brought up to date. */
} rate_limit;

struct partner_service {
    online_link *link;
    metric *ids[OUTCOME_OTHER_MODEL + 1]; /* Those that were asked for, by outcome. */
    metric *links;                        /* The count of the label holder's servers. */
    atomic_uint_least64_t asked;          /* The count of ids, with any outcome. */

    /* Used only by the link's thread. */
    rate_limit rate;
    lookup current;

    pthread_mutex_t lock;                /* Guards `tables`. */
    partner_table tables[ONLINE_MODELS]; /* The newest comes first. An unused one has no ids. */
};

/* Returns how many of `wanted` ids may be answered now. */
static size_t take_tokens(rate_limit *self, size_t wanted)
{
    if (isinf(self->per_second)) {
        return wanted;
    }
    const uint64_t now_ns = clock_ns();
    const double earned = self->per_second * (double)(now_ns - self->filled_ns) / NS_PER_SECOND;
    self->tokens = MIN(self->tokens + earned, MAX(self->per_second, 1));
    self->filled_ns = now_ns;
    const size_t taken = MIN(wanted, (size_t)self->tokens);
    self->tokens -= (double)taken;
    return taken;
}

/* Sets the payload of the reply, which stays empty if there is no table for the model. */
static muster_status look_up(partner_service *self, uint64_t model_id, span parts[2],
                             muster_error *error)
{
    lookup *asked = &self->current;
    LOCK_SCOPE(&self->lock);
    for (const partner_table *at = self->tables; at < self->tables + ONLINE_MODELS; at++) {
        if (at->ids.count > 0 && at->model == model_id) {
            TRY(partner_table_answer(at, asked, take_tokens(&self->rate, asked->ids.count), error));
            for (size_t i = 0; i < asked->ids.count; i++) {
                metric_add(self->ids[(uint8_t)asked->outcomes.at[i]], 1);
            }
            lookup_reply_parts(asked, parts);
            return MUSTER_OK;
        }
    }
    metric_add(self->ids[OUTCOME_OTHER_MODEL], asked->ids.count);
    return MUSTER_OK;
}

static muster_status answer(void *context, online_peer *from, const Wire__Online *message,
                            span payload, muster_error *error)
{
    partner_service *self = context;
    if (message->body_case != WIRE__ONLINE__BODY_LOOKUP) {
        return FAIL(error, MUSTER_DAMAGED, "it sent something that is not a lookup");
    }
    TRY(lookup_read_ids(&self->current, payload, error));
    self->asked += self->current.ids.count;
    span parts[] = {span_of(""), span_of("")};
    TRY(look_up(self, message->lookup->model, parts, error));
    Wire__LookupReply body = WIRE__LOOKUP_REPLY__INIT;
    body.number = message->lookup->number;
    Wire__Online reply = WIRE__ONLINE__INIT;
    reply.body_case = WIRE__ONLINE__BODY_REPLY;
    reply.reply = &body;
    channel_send(from->channel, &reply.base, parts, COUNT_OF(parts));
    return MUSTER_OK;
}

static void count_links(void *context, const online_link *link)
{
    const partner_service *self = context;
    metric_set(self->links, (double)online_link_count(link));
}

/* Puts `next` first, and leaves in it the table of the same model, or else the oldest. */
static model_ids rotate_tables(partner_service *self, partner_table *next)
{
    LOCK_SCOPE(&self->lock);
    const uint64_t added = next->model;
    for (size_t i = 0; i < ONLINE_MODELS && (i == 0 || next->model != added); i++) {
        const partner_table displaced = self->tables[i];
        self->tables[i] = *next;
        *next = displaced;
    }
    model_ids held = {.count = 0};
    for (; held.count < ONLINE_MODELS && self->tables[held.count].ids.count > 0; held.count++) {
        held.ids[held.count] = self->tables[held.count].model;
    }
    return held;
}

muster_status partner_service_start(const link_settings *link, partner_table *first,
                                    double max_rate, registry *metrics, partner_service **out,
                                    muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    partner_service *self = *out;
    self->links = registry_metric(metrics, METRIC_GAUGE, "party_links", NULL);
    self->rate =
        (rate_limit){.per_second = max_rate, .tokens = MAX(max_rate, 1), .filled_ns = clock_ns()};
    pthread_mutex_init(&self->lock, NULL);
    metric_set(self->links, 0);
    for (lookup_outcome outcome = 0; outcome < COUNT_OF(self->ids); outcome++) {
        self->ids[outcome] = registry_metric(metrics, METRIC_COUNTER, "ids_asked",
                                             TAGS("outcome", lookup_outcome_name(outcome)));
        metric_reach(self->ids[outcome], 0);
    }
    const online_handler handler = {
        .context = self, .on_message = answer, .after_turn = count_links};
    return online_link_start(link, handler, rotate_tables(self, first), &self->link, error);
}

void partner_service_add(partner_service *self, partner_table *next)
{
    online_link_announce(self->link, rotate_tables(self, next));
}

uint64_t partner_service_asked(partner_service *self)
{
    return self->asked;
}

void partner_service_stop(partner_service *self)
{
    if (self == NULL) {
        return;
    }
    online_link_stop(self->link);
    for (size_t i = 0; i < ONLINE_MODELS; i++) {
        partner_table_free(&self->tables[i]);
    }
    lookup_free(&self->current);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
