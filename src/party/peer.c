#include "party/peer.h"

#include "party/handshake.h"

#define MOST_SWAPS 2 /* The second follows a party's reading its input again. */

/* "expects" is the mark that a party agreed with before. */
static bool is_unexpected(const json_t *handshake, const json_t *other)
{
    const char *expected = json_text_at(other, "expects");
    return expected[0] != '\0' && strcmp(expected, json_text_at(handshake, "mark")) != 0;
}

/* One swap of handshakes. It owns its members. */
typedef struct {
    json_t *sent;
    json_t *theirs;
    json_t *settings; /* The flags of both. */
} handshake_swap;

static void swap_free(handshake_swap *self)
{
    json_decref(self->sent);
    json_decref(self->theirs);
    json_decref(self->settings);
    *self = (handshake_swap){0};
}

static muster_status check_marks(const handshake_swap *swap, muster_error *error)
{
    const bool is_ours = is_unexpected(swap->sent, swap->theirs);
    return is_ours || is_unexpected(swap->theirs, swap->sent)
               ? FAIL(error, MUSTER_INVALID,
                      "%s party was restarted with other data, columns or secret than the run "
                      "began with",
                      is_ours ? "this" : "the other")
               : MUSTER_OK;
}

static muster_status swap_handshakes(peer *self, handshake_swap *out, muster_error *error)
{
    swap_free(out);
    out->sent = json_copy(self->ours);
    if (self->theirs != NULL) {
        json_object_update_new(out->sent,
                               json_pack("{sO sb ss}", "settings", self->settings, "is_settled",
                                         true, "expects", json_text_at(self->theirs, "mark")));
    }
    TRY(bridge_swap_json(self->exchange.bridge, json_incref(out->sent), &out->theirs, error));
    muster_status status = handshake_check(out->sent, out->theirs, error);
    if (status == MUSTER_OK) {
        status = handshake_merge_settings(out->sent, out->theirs, &out->settings, error);
    }
    self->is_mutual = status == MUSTER_INVALID;
    return status;
}

static muster_status agree(peer *self, peer_adapter adapt, void *context, handshake_swap *swap,
                           muster_error *error)
{
    bool repeats = true;
    for (int swaps = 0; repeats; swaps++) {
        TRY(swaps < MOST_SWAPS ? swap_handshakes(self, swap, error) : bridge_fail_malformed(error));
        TRY(adapt(context, swap->theirs, swap->settings, &repeats, error));
    }
    const muster_status status = check_marks(swap, error);
    self->is_mutual = status != MUSTER_OK;
    return status;
}

muster_status peer_agree(peer *self, peer_adapter adapt, void *context, muster_error *error)
{
    SCOPED(swap_free) handshake_swap swap = {0};
    const muster_status status = agree(self, adapt, context, &swap, error);
    if (status == MUSTER_OK && self->theirs == NULL) {
        self->theirs = json_incref(swap.theirs);
        self->settings = json_incref(swap.settings);
    }
    self->wants_stop = self->is_saving = false;
    return status;
}

muster_status peer_decide(peer *self, uint64_t step, step_decision *decided, muster_error *error)
{
    bool *const parts[] = {&decided->is_best, &decided->ends, &decided->saves, &decided->stops,
                           &decided->confirms};
    exchange_header message = {.kind = EXCHANGE_DECISION, .number = step};
    if (self->has_labels) {
        decided->stops |= self->wants_stop;
        decided->confirms &= !self->is_saving;
        for (size_t i = 0; i < COUNT_OF(parts); i++) {
            message.flags |= (uint16_t)(*parts[i] << i);
        }
        return exchange_send(&self->exchange, message, error);
    }
    TRY(exchange_receive(&self->exchange, &message, error));
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        *parts[i] = message.flags >> i & 1;
    }
    return MUSTER_OK;
}

void peer_free(peer *self)
{
    exchange_free(&self->exchange);
    json_decref(self->ours);
    json_decref(self->theirs);
    json_decref(self->settings);
}
