#include "runtime/run_config.h"

#include "runtime/chief_service.pb-c.h"

muster_status run_config_write(const run_config *from, byte_array *out, muster_error *error)
{
    Calls__Server servers[SHARD_COUNT];
    Calls__Server *listed[SHARD_COUNT];
    for (size_t i = 0; i < from->team.count; i++) {
        const endpoint *address = &from->team.addresses[i];
        servers[i] = (Calls__Server){.base = PROTOBUF_C_MESSAGE_INIT(&calls__server__descriptor),
                                     .name = (char *)from->team.names[i].text,
                                     .socket = (char *)address->socket,
                                     .host = (char *)address->host,
                                     .port = address->port};
        listed[i] = &servers[i];
    }
    Calls__RunConfig message = CALLS__RUN_CONFIG__INIT;
    message.size = (uint32_t)from->size;
    message.assignment_id = from->team.assignment_id;
    message.n_servers = from->team.count;
    message.servers = listed;
    message.start_timeout_ms = from->start_timeout_ms;
    message.barrier_pid = from->barrier.pid;
    message.barrier_descriptor = from->barrier.descriptor;
    message.barrier_name = (char *)from->barrier.name.text;
    return message_pack(out, &message.base, error);
}

muster_status run_config_read(span from, const char *chief_host, run_config *out,
                              muster_error *error)
{
    Calls__RunConfig *message =
        calls__run_config__unpack(NULL, from.size, (const uint8_t *)from.data);
    const bool is_sound =
        message != NULL && message->n_servers > 0 && message->n_servers <= SHARD_COUNT;
    if (is_sound) {
        out->size = message->size;
        out->start_timeout_ms = message->start_timeout_ms;
        out->barrier = (shm_barrier_address){.pid = message->barrier_pid,
                                             .descriptor = message->barrier_descriptor,
                                             .name = text_excerpt(span_of(message->barrier_name))};
        out->team.assignment_id = message->assignment_id;
        out->team.count = message->n_servers;
    }
    for (size_t i = 0; is_sound && i < message->n_servers; i++) {
        const Calls__Server *server = message->servers[i];
        endpoint *address = &out->team.addresses[i];
        snprintf(out->team.names[i].text, sizeof out->team.names[i].text, "%s", server->name);
        snprintf(address->socket, sizeof address->socket, "%s", server->socket);
        snprintf(address->host, sizeof address->host, "%s",
                 server->host[0] != '\0' ? server->host : chief_host);
        address->port = (uint16_t)server->port;
    }
    calls__run_config__free_unpacked(message, NULL);
    return is_sound ? MUSTER_OK : FAIL(error, MUSTER_IO, "the chief's configuration is malformed");
}
