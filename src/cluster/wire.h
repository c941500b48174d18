/* Builds the messages of cluster.proto in place. */
#ifndef MUSTER_CLUSTER_WIRE_H
#define MUSTER_CLUSTER_WIRE_H

#include "cluster/cluster.pb-c.h"
#include "net/channel.h"

#include <stdio.h>

/* Rises whenever a server's or a trainer's worker's messages change their meaning. */
#define MEMBER_REVISION 2

/* Set in the id of a job that is a task (tasks/task_queue.h). The control server and the member
 * both route by it. */
#define TASK_ID_BIT (UINT64_C(1) << 63)

/* A job with this id asks a worker to give up its task. Both get an answer. */
#define TASK_CANCEL_ID UINT64_MAX

/* Sends a Wire__ToMember or Wire__ToCoordinator whose `member` is `value`, and a payload of one
 * span or NULL. */
#define SEND_TO_MEMBER(to, CASE, member, value, payload)                                           \
    channel_send(to,                                                                               \
                 &(Wire__ToMember){.base = PROTOBUF_C_MESSAGE_INIT(&wire__to_member__descriptor),  \
                                   .body_case = WIRE__TO_MEMBER__BODY_##CASE,                      \
                                   .member = (value)}                                              \
                      .base,                                                                       \
                 payload, (payload) != NULL)
#define SEND_TO_COORDINATOR(to, CASE, member, value, payload)                                      \
    channel_send(                                                                                  \
        to,                                                                                        \
        &(Wire__ToCoordinator){.base = PROTOBUF_C_MESSAGE_INIT(&wire__to_coordinator__descriptor), \
                               .body_case = WIRE__TO_COORDINATOR__BODY_##CASE,                     \
                               .member = (value)}                                                  \
             .base,                                                                                \
        payload, (payload) != NULL)

static inline ProtobufCBinaryData wire_bytes(const byte_array *bytes)
{
    return (ProtobufCBinaryData){.len = bytes->count, .data = (uint8_t *)bytes->at};
}

static inline ProtobufCBinaryData wire_data(const void *data, size_t size)
{
    return (ProtobufCBinaryData){.len = size, .data = (uint8_t *)data};
}

static inline span wire_span(ProtobufCBinaryData bytes)
{
    return (span){(const char *)bytes.data, bytes.len};
}

/* A repeated field of bytes that borrows the strings. The caller frees it. NULL if memory runs
 * out. */
static inline ProtobufCBinaryData *wire_strings(const strings *from)
{
    ProtobufCBinaryData *out = calloc(from->count + 1, sizeof *out);
    for (size_t i = 0; out != NULL && i < from->count; i++) {
        out[i] = wire_data(from->items[i], strlen(from->items[i]));
    }
    return out;
}

/* Appends copies of such a field's `count` strings. */
MUST_USE static inline muster_status
wire_take_strings(const ProtobufCBinaryData *from, size_t count, strings *out, muster_error *error)
{
    for (size_t i = 0; i < count; i++) {
        TRY(strings_add(out, from[i].len > 0 ? wire_span(from[i]) : span_of(""), error));
    }
    return MUSTER_OK;
}

/* Borrows `from`. */
static inline Wire__Address wire_address(const endpoint *from)
{
    Wire__Address out = WIRE__ADDRESS__INIT;
    out.socket = (char *)from->socket;
    out.host = (char *)from->host;
    out.port = from->port;
    return out;
}

/* `same_host` stands in for an empty host. */
static inline endpoint wire_endpoint(const Wire__Address *from, const char *same_host)
{
    endpoint out = {.port = (uint16_t)from->port};
    snprintf(out.socket, sizeof out.socket, "%s", from->socket);
    snprintf(out.host, sizeof out.host, "%s", from->host[0] != '\0' ? from->host : same_host);
    return out;
}

#endif
