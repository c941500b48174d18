#include "party/cut_stream.h"

#include "party/half.h"

muster_status cut_stream_open(cut_stream *self, const link_settings *link, muster_error *error)
{
    self->events = link->events;
    return link_connect(link, false, &self->exchange.bridge, error);
}

muster_status cut_stream_prepare(cut_stream *self, const model *half, const joined_input *rows,
                                 muster_error *error)
{
    self->has_labels = half_has_labels(half);
    self->exchange.width = half_cut_width(half);
    self->handshake = handshake_create("score", self->has_labels, rows, NULL, half);
    return self->handshake != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

static muster_status agree(cut_stream *self, muster_error *error)
{
    if (self->has_labels) {
        json_object_set_new(self->handshake, "next_row", json_integer((json_int_t)self->next_row));
    }
    json_auto_t *theirs = NULL;
    TRY(bridge_swap_json(self->exchange.bridge, json_incref(self->handshake), &theirs, error));
    const muster_status status = handshake_check(self->handshake, theirs, error);
    self->is_mutual = status != MUSTER_OK;
    self->next_row = self->has_labels ? self->next_row : json_count_at(theirs, "next_row");
    return status;
}

static muster_status agree_and_act(void *context, muster_error *error)
{
    cut_stream *self = context;
    TRY(self->is_agreed ? MUSTER_OK : agree(self, error));
    muster_status status = self->action(self->context, error);
    if (status == MUSTER_OK && !self->has_labels) { /* The partner's one action sends every row. */
        status = bridge_finish(self->exchange.bridge, error);
    }
    self->is_agreed = status == MUSTER_OK;
    return status;
}

muster_status cut_stream_serve(cut_stream *self, link_session *action, void *context,
                               muster_error *error)
{
    self->action = action;
    self->context = context;
    return link_run_session(self->exchange.bridge, self->events, agree_and_act, self, NULL, error);
}

muster_status cut_stream_send(cut_stream *self, size_t rows, muster_error *error)
{
    const exchange_header message = {
        .kind = EXCHANGE_ROWS, .rows = (uint32_t)rows, .number = self->next_row};
    self->next_row += rows;
    return exchange_send(&self->exchange, message, error);
}

static muster_status do_nothing(void *context, muster_error *error)
{
    return MUSTER_OK;
}

muster_status cut_stream_start(cut_stream *self, muster_error *error)
{
    return cut_stream_serve(self, do_nothing, NULL, error);
}

static muster_status receive(void *context, muster_error *error)
{
    cut_stream *self = context;
    exchange_header message = {.kind = EXCHANGE_ROWS, .number = self->next_row};
    TRY(exchange_receive(&self->exchange, &message, error));
    self->next_row += message.rows;
    self->rows = message.rows;
    self->taken = 0;
    return MUSTER_OK;
}

muster_status cut_stream_take(cut_stream *self, size_t *rows, const float **cut,
                              muster_error *error)
{
    if (self->taken == self->rows) {
        TRY(cut_stream_serve(self, receive, self, error));
    }
    *rows = MIN(*rows, self->rows - self->taken);
    *cut = exchange_floats(&self->exchange) + self->taken * self->exchange.width;
    self->taken += *rows;
    return MUSTER_OK;
}

static muster_status finish(void *context, muster_error *error)
{
    return bridge_finish(context, error);
}

void cut_stream_finish(cut_stream *self)
{
    muster_error error;
    if (cut_stream_serve(self, finish, self->exchange.bridge, &error) != MUSTER_OK) {
        job_events_note(self->events,
                        "every row is scored, but the other party left without a word");
    }
}

void cut_stream_close(cut_stream *self, muster_status status)
{
    link_close(self->exchange.bridge, status, self->is_mutual);
    exchange_free(&self->exchange);
    json_decref(self->handshake);
    *self = (cut_stream){0};
}
