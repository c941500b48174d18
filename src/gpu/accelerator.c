/* Runs a slice's graph on a GPU while the host or the servers hold the table. The slice's values
 * go up, and their gradients come down. */
#include "gpu/gpu.h"

#include "gpu/device.h"

#define SLICE_ADVICE "lower --slice or --threads"

/* One sequence, as in graph/event_list.h. */
typedef struct {
    uint32_t *starts; /* [rows + 1] */
    uint32_t *rows;   /* [events] */
    uint32_t *refs;   /* Its part of the slice's: the rows' own items, and then the events'. */
} sequence_buffers;

/* What crosses the bus. It lies alike in pinned memory and on the device. */
typedef struct {
    gpu_slice slice;
    sequence_buffers sequences[MAX_SEQUENCES];
    float *dense;           /* [dense_count] */
    float *dense_gradients; /* [dense_count] */
    float *outputs;         /* The graph's, and later their gradients. Only the host's are used. */
} slice_buffers;

typedef struct {
    accelerator base;
    gpu_device device;
    gpu_block pinned;   /* Holds `on_host`. */
    gpu_block memory;   /* Holds `on_device`, and the pass's tensors. */
    const slice *slice; /* In progress. */
    slice_buffers on_host;
    slice_buffers on_device;
    graph_pass pass;
} gpu;

/* A product needs rows, so a sequence with no events gets a spare one. */
static pass_sizes sizes_of(const graph *of, const slice *rows)
{
    pass_sizes sizes = {.rows = rows->rows, .features = rows->rows * of->fields};
    for (size_t i = 0; i < of->sequences; i++) {
        sizes.events[i] = MAX(rows->sequences[i].events.count, 1);
    }
    return sizes;
}

/* Buffers that cross the bus together are neighbours, so that one copy takes them. */
static slice_buffers lay_out(const graph *of, const slice *rows, block_cursor *block)
{
    const pass_sizes sizes = sizes_of(of, rows);
    const size_t values = slice_value_count(rows);
    slice_buffers out = {
        .slice = {.dim = of->dim, .value_count = values, .ref_count = sizes.features}};
    BLOCK_TAKE(block, out.slice.values, values * (1 + of->dim));
    BLOCK_TAKE(block, out.dense, of->dense_count);
    BLOCK_TAKE(block, out.slice.ones, gpu_most_rows(&sizes));
    for (size_t i = 0; i < of->sequences; i++) {
        BLOCK_TAKE(block, out.sequences[i].starts, sizes.rows + 1);
        BLOCK_TAKE(block, out.sequences[i].rows, sizes.events[i]);
        out.slice.ref_count += sizes.rows + sizes.events[i];
    }
    BLOCK_TAKE(block, out.slice.refs, out.slice.ref_count);
    for (size_t i = 0, ref = sizes.features; block->base != NULL && i < of->sequences; i++) {
        out.sequences[i].refs = out.slice.refs + ref;
        ref += sizes.rows + sizes.events[i];
    }
    out.slice.item_refs = out.sequences[0].refs;

    BLOCK_TAKE(block, out.slice.ordered, out.slice.ref_count);
    BLOCK_TAKE(block, out.slice.starts, values + 1);

    BLOCK_TAKE(block, out.slice.value_gradients, values * (1 + of->dim));
    BLOCK_TAKE(block, out.dense_gradients, of->dense_count);

    BLOCK_TAKE(block, out.outputs, sizes.rows * graph_output_width(of));
    return out;
}

static size_t item_floats(const gpu_slice *of, const pass_sizes *sizes)
{
    return (of->ref_count - sizes->features) * of->dim;
}

/* The device has those buffers, and some more. It gives where the tensors are. */
static float *lay_out_device(gpu *self, const graph *of, block_cursor *block)
{
    const pass_sizes sizes = sizes_of(of, self->slice);
    gpu_slice *out = &self->on_device.slice;
    self->on_device = lay_out(of, self->slice, block);
    BLOCK_TAKE(block, out->item_gradients, item_floats(out, &sizes));
    BLOCK_TAKE(block, out->runs, out->ref_count / GPU_RUN_REFS * (1 + of->dim));
    return block_take(block, pass_floats(of, &sizes), sizeof(float));
}

static muster_status begin(accelerator *base, const graph *of, const slice *rows, float **values,
                           muster_error *error)
{
    gpu *self = (gpu *)base;
    const gpu_device *device = &self->device;
    self->slice = rows;
    block_cursor pinned = {0};
    block_cursor memory = {0};
    lay_out(of, rows, &pinned);
    lay_out_device(self, of, &memory);
    TRY(gpu_block_grow(&self->pinned, device, pinned.used, SLICE_ADVICE, error));
    TRY(gpu_block_grow(&self->memory, device, memory.used, SLICE_ADVICE, error));
    self->on_host = lay_out(of, rows, &(block_cursor){.base = self->pinned.at});
    float *tensors = lay_out_device(self, of, &(block_cursor){.base = self->memory.at});
    device->module->set_slice(device->lane, &self->on_device.slice);

    const pass_sizes sizes = sizes_of(of, rows);
    pass_begin(&self->pass, of, &sizes, tensors);
    self->pass.device_ops = device->module->ops;
    self->pass.call.lane = device->lane;
    self->pass.dense = self->on_device.dense;
    self->pass.dense_gradients = self->on_device.dense_gradients;
    for (size_t i = 0; i < of->sequences; i++) {
        const sequence_buffers *sequence = &self->on_device.sequences[i];
        self->pass.events[i] = (event_list){.starts = sequence->starts,
                                            .rows = sequence->rows,
                                            .own_items = sequence->refs,
                                            .items = sequence->refs + rows->rows};
    }
    *values = self->on_host.slice.values;
    return MUSTER_OK;
}

static void write_sequence(const slice_sequence *from, size_t rows, const sequence_buffers *to)
{
    uint32_t *events = to->refs + rows;
    events[0] = 0; /* If it is spare, it adds a gradient of zero to that value. */
    memcpy(to->starts, from->starts.at, (rows + 1) * sizeof *to->starts);
    for (uint32_t row = 0; row < rows; row++) {
        to->refs[row] = from->own_items.at[row];
        for (uint32_t event = to->starts[row]; event < to->starts[row + 1]; event++) {
            events[event] = from->events.at[event];
            to->rows[event] = row;
        }
    }
}

static void write_refs(const gpu *self)
{
    const slice *from = self->slice;
    uint32_t *next = self->on_host.slice.refs;
    for (size_t row = 0; row < from->rows; row++) {
        for (size_t i = 0; i < from->fields; i++) {
            *next++ = from->places.at[from->refs.at[i * from->stride + row]];
        }
    }
    for (size_t i = 0; i < self->pass.graph->sequences; i++) {
        write_sequence(&from->sequences[i], from->rows, &self->on_host.sequences[i]);
    }
}

/* A counting sort, which gives the gradients' sums their fixed order. */
static void order_refs(const gpu_slice *of)
{
    memset(of->starts, 0, (of->value_count + 1) * sizeof *of->starts);
    for (size_t ref = 0; ref < of->ref_count; ref++) {
        of->starts[of->refs[ref]]++;
    }
    for (size_t value = 0; value < of->value_count; value++) {
        of->starts[value + 1] += of->starts[value];
    }
    for (size_t ref = of->ref_count; ref-- > 0;) {
        of->ordered[--of->starts[of->refs[ref]]] = (uint32_t)ref;
    }
}

/* Queues a copy of the bytes from `from` up to `end`. */
static void copy_up_to(const gpu *self, void *to, const void *from, const void *end)
{
    self->device.module->copy(self->device.lane, to, from,
                              (size_t)((const char *)end - (const char *)from));
}

static muster_status forward(accelerator *base, const float *dense, dropout_draws dropout,
                             bool trains, float *logits, muster_error *error)
{
    gpu *self = (gpu *)base;
    const graph *of = self->pass.graph;
    const slice_buffers *host = &self->on_host;
    const size_t outputs = self->slice->rows * graph_output_width(of);
    memcpy(host->dense, dense, of->dense_count * sizeof *dense);
    write_refs(self);
    for (size_t i = 0, count = gpu_most_rows(&self->pass.sizes); i < count; i++) {
        host->slice.ones[i] = 1;
    }
    copy_up_to(self, self->on_device.slice.values, host->slice.values, host->slice.ordered);
    self->pass.call.dropout = dropout;
    pass_forward(&self->pass, GRAPH_BOTTOM);
    pass_forward(&self->pass, GRAPH_ITEMS);
    pass_forward(&self->pass, GRAPH_TOP);
    const float *made = self->pass.values[of->logit];
    copy_up_to(self, host->outputs, made, made + outputs);
    if (trains) { /* While the device is busy. */
        order_refs(&host->slice);
    }
    TRY(gpu_device_wait(&self->device, error));
    memcpy(logits, host->outputs, outputs * sizeof *logits);
    return MUSTER_OK;
}

static muster_status backward(accelerator *base, const float *dlogits, gradients *out,
                              muster_error *error)
{
    gpu *self = (gpu *)base;
    const graph *of = self->pass.graph;
    const slice_buffers *host = &self->on_host;
    const gpu_slice *there = &self->on_device.slice;
    const size_t outputs = self->slice->rows * graph_output_width(of);
    memcpy(host->outputs, dlogits, outputs * sizeof *dlogits);
    copy_up_to(self, self->pass.gradients[of->logit], host->outputs, host->outputs + outputs);
    copy_up_to(self, there->ordered, host->slice.ordered, host->slice.value_gradients);
    if (of->sequences > 0) {
        self->device.module->clear(self->device.lane, there->item_gradients,
                                   item_floats(there, &self->pass.sizes) * sizeof(float));
    }
    pass_backward(&self->pass, GRAPH_TOP);
    pass_backward(&self->pass, GRAPH_ITEMS);
    pass_backward(&self->pass, GRAPH_BOTTOM);
    copy_up_to(self, host->slice.value_gradients, there->value_gradients, self->on_device.outputs);
    TRY(gpu_device_wait(&self->device, error));
    memcpy(out->sparse.at, host->slice.value_gradients,
           there->value_count * (1 + of->dim) * sizeof(float));
    memcpy(out->dense.at, host->dense_gradients, of->dense_count * sizeof(float));
    return MUSTER_OK;
}

static void free_gpu(accelerator *base)
{
    gpu *self = (gpu *)base;
    gpu_block_free(&self->pinned, &self->device);
    gpu_block_free(&self->memory, &self->device);
    gpu_device_close(&self->device);
    free(self);
}

muster_status gpu_attach(slice_workspace *user, size_t device, muster_error *error)
{
    gpu *self;
    TRY(ALLOCATE(&self, 1, error));
    self->base =
        (accelerator){.begin = begin, .forward = forward, .backward = backward, .free = free_gpu};
    self->pinned.kind = GPU_MEMORY_PINNED;
    user->accelerator = &self->base;
    return gpu_device_open(&self->device, device, error);
}
