/* A process's calls to the chief's desk, made on whichever of its threads holds the line. */
#ifndef MUSTER_RUNTIME_LINE_H
#define MUSTER_RUNTIME_LINE_H

#include "net/events.h"
#include "runtime/desk.pb-c.h"
#include "runtime/presence.h"

#define LINE_REQUEST(VERB, ...)                                                                    \
    (&(Calls__Request){.base = PROTOBUF_C_MESSAGE_INIT(&calls__request__descriptor),               \
                       .verb = CALLS__REQUEST__VERB__##VERB,                                       \
                       __VA_ARGS__})

/* Starts as all zeros, and must not move. */
typedef struct {
    presence *presence;
    channel_rules rules;
    events events;
    channel *channel;
    byte_array packed;
    bool is_awaited;
    muster_status status;
    muster_error failure;

    /* Of the last reply. The caller may take the payload's content. */
    uint64_t number;
    size_t record_bytes;
    byte_array payload;
    _Atomic uint64_t passed;
} line;

/* Close it even after a failure. */
MUST_USE muster_status line_open(line *self, presence *member, muster_error *error);

/* Waits for the reply, and after a stop for at most `grace_ms` more. A call that is given up takes
 * the line with it, since its reply could pass for the next one's. */
MUST_USE muster_status line_call(line *self, const Calls__Request *request, span payload,
                                 uint64_t grace_ms, muster_error *error);

/* After the last call, so that the hub need not wait for a loop that nobody runs. */
void line_hang_up(line *self);
void line_close(line *self);

#endif
