/* The one framing of every link: a header, a protobuf message padded to 8 bytes, and a payload of
 * raw numbers. One with no message at all is a heartbeat. No I/O. */
#ifndef MUSTER_NET_FRAME_H
#define MUSTER_NET_FRAME_H

#include "base/array.h"
#include "base/text.h"

#include <protobuf-c/protobuf-c.h>

/* Raise it with any change to the framing, or to what a message means. */
#define FRAME_VERSION 1
#define FRAME_MAX_MESSAGE ((size_t)1 << 20)
#define FRAME_MAX_PAYLOAD ((uint64_t)4 << 30)

typedef struct {
    bool is_heartbeat;
    span message;
    span payload; /* Aligned as the bytes that were decoded are. */
    size_t size;  /* Of the whole frame; 0 if it has not all arrived. */
} frame;

/* Replaces `out` with all of a frame but its payload. `message` may be NULL. The caller then sends
 * the payload, and frame_padding() of it. */
MUST_USE muster_status frame_begin(byte_array *out, const ProtobufCMessage *message,
                                   uint64_t payload_size, muster_error *error);
span frame_padding(uint64_t payload_size);

/* Finds the frame that `bytes` begin. Lengths are checked as soon as the header is there. Another
 * protocol version is MUSTER_INVALID, and anything else that is wrong MUSTER_DAMAGED. */
MUST_USE muster_status frame_decode(span bytes, uint64_t max_payload, frame *out,
                                    muster_error *error);

/* Replaces `out` with a message's bytes, for one that travels inside another. */
MUST_USE muster_status message_pack(byte_array *out, const ProtobufCMessage *message,
                                    muster_error *error);

#endif
