#include "onnx/writer.h"

#include "base/checksum.h"
#include "base/replacement.h"

#include <inttypes.h>

#define IR_VERSION 9            /* The version of the format that came with operator set 20. */
#define OPERATOR_SET 20         /* The first to have StringSplit. */
#define ML_OPERATOR_SET 2       /* The first in which LabelEncoder maps any strings. */
#define LEAST_EXTERNAL 1024     /* Smaller constants, such as shapes, stay in the graph. */
#define EXTERNAL_ALIGNMENT 4096 /* A runtime can map a tensor that begins a page. */
#define BUFFER_BYTES ((size_t)1 << 20)

static bool may_be_external(const Onnx__Tensor *tensor)
{
    return tensor->raw_data.len >= LEAST_EXTERNAL;
}

static uint64_t checksum_of_weights(const onnx_builder *b)
{
    uint64_t checksum = 0;
    for (size_t i = 0; i < b->constants.count; i++) {
        const ProtobufCBinaryData *bytes = &b->constants.at[i]->raw_data;
        checksum = XXH3_64bits_withSeed(bytes->data, bytes->len, checksum);
    }
    return checksum;
}

/* Makes the tensor say that its data is at `offset` in the file `location`, which is borrowed. */
static void point_to_file(onnx_builder *b, Onnx__Tensor *tensor, const char *location,
                          uint64_t offset)
{
    static const char *const keys[] = {"location", "offset", "length"};
    struct {
        Onnx__Pair pairs[COUNT_OF(keys)];
        Onnx__Pair *listed[COUNT_OF(keys)];
        short_text offset;
        short_text length;
    } *all = onnx_allocate(b, 1, sizeof *all);
    if (all == NULL) {
        return;
    }
    all->offset = text_format("%" PRIu64, offset);
    all->length = text_format("%zu", tensor->raw_data.len);
    const char *values[] = {location, all->offset.text, all->length.text};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        onnx__pair__init(&all->pairs[i]);
        all->pairs[i].key = (char *)keys[i];
        all->pairs[i].value = (char *)values[i];
        all->listed[i] = &all->pairs[i];
    }
    tensor->n_external_data = COUNT_OF(keys);
    tensor->external_data = all->listed;
    tensor->has_raw_data = false;
    tensor->has_data_location = true;
    tensor->data_location = 1;
}

/* Writes the large constants to `out`, and takes them out of the graph. */
static muster_status move_weights(onnx_builder *b, const file *out, const char *location,
                                  muster_error *error)
{
    uint64_t offset = 0;
    for (size_t i = 0; i < b->constants.count; i++) {
        Onnx__Tensor *tensor = b->constants.at[i];
        if (may_be_external(tensor)) {
            TRY(file_write_at(out, offset, tensor->raw_data.data, tensor->raw_data.len, error));
            point_to_file(b, tensor, location, offset);
            offset = round_up(offset + tensor->raw_data.len, EXTERNAL_ALIGNMENT);
        }
    }
    return onnx_check(b, error);
}

static muster_status write_data_file(onnx_builder *b, const Onnx__Model *whole, const onnx_file *to,
                                     path *name, muster_error *error)
{
    if (to->target == NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "the weights are too large for one ONNX file and need a second beside it, so "
                    "--onnx must name a regular file");
    }
    *name = path_format("%s.%s.data", to->target, text_hex(checksum_of_weights(b)).text);
    SCOPED(replacement_close) replacement data = {0};
    TRY(replacement_open(&data, name->text, error));
    TRY(move_weights(b, &data.draft, strrchr(name->text, '/') + 1, error));
    const size_t size = onnx__model__get_packed_size(whole);
    if (size > to->max_bytes) {
        return FAIL(error, MUSTER_INVALID,
                    "the texts of the ids take %s, and an ONNX file can hold only %s of them; "
                    "export with DATA that has fewer ids, or train with --min-count",
                    text_size(size).text, text_size(to->max_bytes).text);
    }
    return replacement_commit(&data, error);
}

/* Gathers the small pieces that protobuf-c gives into large writes. */
typedef struct {
    ProtobufCBuffer base;
    const file *out;
    byte_array held;      /* What has not been written yet. */
    muster_status status; /* Of the first write that failed. */
    muster_error *error;
} file_buffer;

static muster_status flush(file_buffer *self)
{
    const size_t size = self->held.count;
    self->held.count = 0;
    return file_write(self->out, self->held.at, size, self->error);
}

static muster_status add_piece(file_buffer *self, size_t size, const uint8_t *data)
{
    TRY(self->held.count + size > BUFFER_BYTES ? flush(self) : MUSTER_OK);
    return size > BUFFER_BYTES ? file_write(self->out, data, size, self->error)
                               : ARRAY_APPEND(&self->held, (const char *)data, size, self->error);
}

static void append(ProtobufCBuffer *base, size_t size, const uint8_t *data)
{
    file_buffer *self = (file_buffer *)base;
    if (self->status == MUSTER_OK && size > 0) {
        self->status = add_piece(self, size, data);
    }
}

static muster_status write_message(const Onnx__Model *whole, const file *out, muster_error *error)
{
    file_buffer buffer = {.base = {.append = append}, .out = out, .error = error};
    onnx__model__pack_to_buffer(whole, &buffer.base);
    const muster_status status = buffer.status == MUSTER_OK ? flush(&buffer) : buffer.status;
    free(buffer.held.at);
    return status;
}

muster_status onnx_write(onnx_builder *b, const onnx_file *to, path *data_file, muster_error *error)
{
    TRY(onnx_check(b, error));
    Onnx__Graph body = ONNX__GRAPH__INIT;
    body.name = "muster";
    body.n_node = b->nodes.count;
    body.node = b->nodes.at;
    body.n_initializer = b->constants.count;
    body.initializer = b->constants.at;
    body.n_input = b->inputs.count;
    body.input = b->inputs.at;
    body.n_output = b->outputs.count;
    body.output = b->outputs.at;

    Onnx__OperatorSet usual = ONNX__OPERATOR_SET__INIT;
    usual.domain = "";
    usual.version = OPERATOR_SET;
    Onnx__OperatorSet machine_learning = ONNX__OPERATOR_SET__INIT;
    machine_learning.domain = ONNX_ML_DOMAIN;
    machine_learning.version = ML_OPERATOR_SET;
    Onnx__OperatorSet *sets[] = {&usual, &machine_learning};

    Onnx__Model whole = ONNX__MODEL__INIT;
    whole.ir_version = IR_VERSION;
    whole.producer_name = "muster";
    whole.producer_version = MUSTER_VERSION;
    whole.doc_string = (char *)to->description;
    whole.graph = &body;
    whole.n_opset_import = COUNT_OF(sets);
    whole.opset_import = sets;

    data_file->text[0] = '\0';
    if (onnx__model__get_packed_size(&whole) > to->max_bytes) {
        TRY(write_data_file(b, &whole, to, data_file, error));
    }
    return write_message(&whole, to->out, error);
}
