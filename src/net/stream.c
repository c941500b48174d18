#include "net/stream.h"

#include <inttypes.h>

static void move(byte_array *to, byte_array *from)
{
    free(to->at);
    *to = *from;
    *from = (byte_array){0};
}

void stream_write(stream *self, byte_array *message)
{
    assert(stream_has_room(self));
    self->queued_bytes += message->count;
    move(&self->outgoing[self->written++ % STREAM_WINDOW], message);
}

bool stream_next(stream *self, uint64_t *number, span *message)
{
    if (self->sent == self->written) {
        return false;
    }
    const byte_array *next = &self->outgoing[self->sent % STREAM_WINDOW];
    *number = self->sent++;
    *message = (span){next->at, next->count};
    return true;
}

void stream_reconnect(stream *self)
{
    self->resent += self->sent - self->acknowledged;
    self->sent = self->acknowledged;
}

muster_status stream_on_acknowledgement(stream *self, uint64_t taken, muster_error *error)
{
    if (taken > self->written) {
        return FAIL(error, MUSTER_DAMAGED, "it acknowledged %" PRIu64 " messages of %" PRIu64,
                    taken, self->written);
    }
    for (; self->acknowledged < taken; self->acknowledged++) {
        byte_array *done = &self->outgoing[self->acknowledged % STREAM_WINDOW];
        self->queued_bytes -= done->count;
        move(done, &(byte_array){0});
    }
    self->sent = MAX(self->sent, self->acknowledged);
    return MUSTER_OK;
}

muster_status stream_on_message(stream *self, uint64_t number, span message, muster_error *error)
{
    if (number < self->received) {
        return MUSTER_OK;
    }
    if (number > self->received || number - self->taken >= STREAM_WINDOW) {
        return FAIL(error, MUSTER_DAMAGED,
                    "message %" PRIu64 " came out of turn, after %" PRIu64 " others", number,
                    self->received);
    }
    TRY(ARRAY_APPEND(&self->incoming[number % STREAM_WINDOW], message.data, message.size, error));
    self->received++;
    return MUSTER_OK;
}

bool stream_take(stream *self, byte_array *out)
{
    if (self->taken == self->received) {
        return false;
    }
    move(out, &self->incoming[self->taken++ % STREAM_WINDOW]);
    return true;
}

void stream_reset(stream *self)
{
    for (size_t i = 0; i < STREAM_WINDOW; i++) {
        free(self->outgoing[i].at);
        free(self->incoming[i].at);
    }
    memset(self, 0, sizeof *self);
}
