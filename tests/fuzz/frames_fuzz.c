/* The bytes of a link. Each frame goes to a parameter server, to a worker and to a bridge's stream,
 * and is unpacked as every other kind of message. It is accepted if the first two take any frame.
 */
#include "support.h"

#include "cluster/cluster.pb-c.h"
#include "executor/slice_wire.h"
#include "net/bridge.pb-c.h"
#include "net/frame.h"
#include "net/stream.h"
#include "ps/service.h"

typedef struct {
    service server;
    worker_config worker_config;
    row_list rows;
    slice slice;
    key_list keys;
    stream stream;
    size_t taken;
} readers;

static void *unpack(const ProtobufCMessageDescriptor *kind, const frame *from)
{
    return protobuf_c_message_unpack(kind, NULL, from->message.size,
                                     (const uint8_t *)from->message.data);
}

static void give_to_server(readers *self, const frame *next, muster_error *error)
{
    Wire__Request *request = unpack(&wire__request__descriptor, next);
    if (request != NULL && request->body_case == WIRE__REQUEST__BODY_OPEN) {
        request->open->max_bytes = 0; /* A coordinator may ask for more than a fuzzer has. */
    }
    SCOPED(service_reply_free) service_reply reply = {0};
    self->taken += request != NULL && service_answer(&self->server, request, next->payload, &reply,
                                                     error) == MUSTER_OK;
    wire__request__free_unpacked(request, NULL);
}

static void give_to_worker(readers *self, const frame *next, muster_error *error)
{
    const compute_plan *of = &self->worker_config.plan;
    worker_config offered = {0};
    if (worker_config_read(next->message, next->payload, "localhost", &offered, error) ==
        MUSTER_OK) {
        worker_config_copy(&offered, &self->worker_config);
    }
    received_job given;
    const bool is_job = slice_job_read(next->message, next->payload, &given, error) == MUSTER_OK;
    for (size_t i = 0; is_job && i < given.slices.count; i++) {
        slice_job *job = &given.slices.at[i].job;
        self->taken += slice_job_take_rows(job, given.slices.at[i].data, of, &self->rows, error) ==
                           MUSTER_OK &&
                       slice_build(&self->slice, &of->layout, (dropout_draws){0}, job->rows,
                                   job->count, &self->keys, error) == MUSTER_OK;
    }
    received_job_free(&given);
    step_report report = {0};
    const muster_status status = slice_result_add(next->message, &report, error);
    (void)status;
}

static void give_to_stream(readers *self, const frame *next, muster_error *error)
{
    Wire__Crossing *message = unpack(&wire__crossing__descriptor, next);
    if (message != NULL && message->body_case == WIRE__CROSSING__BODY_NUMBER &&
        (stream_on_acknowledgement(&self->stream, message->taken, error) != MUSTER_OK ||
         stream_on_message(&self->stream, message->number, next->payload, error) != MUSTER_OK)) {
        stream_reconnect(&self->stream);
    }
    wire__crossing__free_unpacked(message, NULL);
}

static muster_status read_all(readers *self, span bytes, muster_error *error)
{
    const ProtobufCMessageDescriptor *const others[] = {
        &wire__to_coordinator__descriptor, &wire__to_member__descriptor, &wire__reply__descriptor};
    for (frame next;; bytes = (span){bytes.data + next.size, bytes.size - next.size}) {
        TRY(frame_decode(bytes, FUZZ_MAX_BYTES, &next, error));
        if (next.size == 0) {
            return self->taken > 1 ? MUSTER_OK : FAIL(error, MUSTER_IO, "nobody took two frames");
        }
        if (next.is_heartbeat) {
            continue;
        }
        give_to_server(self, &next, error);
        give_to_worker(self, &next, error);
        give_to_stream(self, &next, error);
        for (size_t i = 0; i < COUNT_OF(others); i++) {
            protobuf_c_message_free_unpacked(unpack(others[i], &next), NULL);
        }
    }
}

muster_status fuzz_one(span bytes, muster_error *error)
{
    readers *self;
    TRY(ALLOCATE(&self, 1, error));
    service_init(&self->server, &(service_settings){.run = fuzz_directory(),
                                                    .kernel = fuzz_command()->kernel,
                                                    .threads = fuzz_command()->threads,
                                                    .max_bytes = FUZZ_MAX_BYTES});
    const muster_status status = read_all(self, bytes, error);
    service_close(&self->server);
    stream_reset(&self->stream);
    slice_free(&self->slice);
    free(self->rows.at);
    free(self->keys.keys.at);
    free(self);
    return status;
}
