#include "gpu/gpu.h"

#include "base/text.h"
#include "gpu/batch.h"
#include "gpu/loader.h"

#define AMPERE_GENERATION 8

/* What crosses the bus. It lies alike in pinned memory and on the device. */
typedef struct {
    gpu_slice slice;
    float *dense;           /* [dense_count] */
    float *logits;          /* [rows][heads] and later their gradients. Only the host's is used. */
    float *dense_gradients; /* [dense_count] */
} slice_buffers;

typedef struct {
    accelerator base;
    const gpu_module *module;
    size_t device;
    gpu_lane *lane;
    const slice *slice; /* In progress. */
    slice_buffers on_host;
    slice_buffers on_device;
    graph_pass pass; /* Its tensors are on the device. */
} gpu;

muster_status gpu_count(size_t wanted, size_t *count, muster_error *error)
{
    const gpu_module *module;
    TRY(gpu_load(&module, error));
    int found = 0;
    const char *failure = module->count(&found);
    if (failure != NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "cannot use a GPU: %s. Does `nvidia-smi` list one, and does "
                    "CUDA_VISIBLE_DEVICES allow it?",
                    failure);
    }
    *count = (size_t)found;
    return wanted <= *count ? MUSTER_OK
                            : FAIL(error, MUSTER_INVALID,
                                   "%zu GPU workers need a GPU each, and this process can see %d",
                                   wanted, found);
}

static muster_status check(size_t device, const char *failure, muster_error *error)
{
    if (failure != NULL && strcmp(failure, GPU_OUT_OF_MEMORY) == 0) {
        return FAIL(error, MUSTER_NO_MEMORY, "GPU %zu is out of memory; lower --slice or --threads",
                    device);
    }
    return failure == NULL ? MUSTER_OK
                           : FAIL(error, MUSTER_IO, "GPU %zu failed: %s", device, failure);
}

muster_status gpu_check_alike(size_t count, muster_error *error)
{
    const gpu_module *module;
    TRY(gpu_load(&module, error));
    char names[2][GPU_NAME_SIZE];
    for (size_t device = 0; device < count; device++) {
        TRY(check(device, module->describe((int)device, names[device > 0]), error));
        if (device > 0 && strcmp(names[0], names[1]) != 0) {
            return FAIL(error, MUSTER_INVALID,
                        "GPU 0 (%s) and GPU %zu (%s) would not give the same bytes; choose GPUs of "
                        "one model with CUDA_VISIBLE_DEVICES, or use --mode async",
                        names[0], device, names[1]);
        }
    }
    return MUSTER_OK;
}

muster_status gpu_check_bf16(muster_error *error)
{
    const gpu_module *module;
    TRY(gpu_load(&module, error));
    int generation;
    TRY(check(0, module->generation(0, &generation), error));
    return generation >= AMPERE_GENERATION
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "--precision bf16 needs a GPU of the Ampere generation or later");
}

/* Floats and indices both have four bytes. */
static void *take(block_cursor *block, size_t count)
{
    return block_take(block, count, sizeof(float));
}

/* Buffers that cross the bus together are neighbours, so that one copy takes them. */
static slice_buffers lay_out(const graph *of, const slice *rows, block_cursor *block)
{
    const size_t values = slice_value_count(rows);
    const size_t cells = rows->rows * of->fields;
    slice_buffers out = {.slice = {.fields = of->fields, .dim = of->dim, .value_count = values}};
    out.slice.values = take(block, values * (1 + of->dim));
    out.dense = take(block, of->dense_count);
    out.slice.ones = take(block, rows->rows);
    out.slice.refs = take(block, cells);

    out.slice.cells = take(block, cells);
    out.slice.starts = take(block, values + 1);

    out.slice.value_gradients = take(block, values * (1 + of->dim));
    out.dense_gradients = take(block, of->dense_count);

    out.logits = take(block, rows->rows * graph_heads(of));
    out.slice.runs = take(block, cells / GPU_RUN_CELLS * (1 + of->dim));
    return out;
}

static size_t bytes_between(const void *first, const void *end)
{
    return (size_t)((const char *)end - (const char *)first);
}

static muster_status begin(accelerator *base, const graph *of, const slice *rows, float **values,
                           muster_error *error)
{
    gpu *self = (gpu *)base;
    if (of->sequences > 0) {
        return FAIL(error, MUSTER_INVALID, "a model that reads a history needs --gpu-table device");
    }
    const size_t cells = rows->rows * of->fields;
    const pass_sizes sizes = {.rows = rows->rows, .features = cells};
    const size_t tensor_floats = pass_floats(of, &sizes);
    block_cursor measured = {0};
    lay_out(of, rows, &measured);
    block_cursor pinned = {0};
    block_cursor device = {0};
    TRY(check(self->device,
              self->module->reserve(self->lane, measured.used,
                                    measured.used + tensor_floats * sizeof(float), &pinned.base,
                                    &device.base),
              error));
    self->slice = rows;
    self->on_host = lay_out(of, rows, &pinned);
    self->on_device = lay_out(of, rows, &device);
    self->module->set_slice(self->lane, &self->on_device.slice);
    pass_begin(&self->pass, of, &sizes, take(&device, tensor_floats));
    self->pass.device_ops = self->module->ops;
    self->pass.call.lane = self->lane;
    self->pass.dense = self->on_device.dense;
    self->pass.dense_gradients = self->on_device.dense_gradients;
    *values = self->on_host.slice.values;
    return MUSTER_OK;
}

/* A counting sort, which gives the gradients' sums their fixed order. */
static void order_cells(const gpu_slice *of, size_t rows)
{
    const size_t count = rows * of->fields;
    memset(of->starts, 0, (of->value_count + 1) * sizeof *of->starts);
    for (size_t cell = 0; cell < count; cell++) {
        of->starts[of->refs[cell]]++;
    }
    for (size_t value = 0; value < of->value_count; value++) {
        of->starts[value + 1] += of->starts[value];
    }
    for (size_t cell = count; cell-- > 0;) {
        of->cells[--of->starts[of->refs[cell]]] = (uint32_t)cell;
    }
}

static muster_status forward(accelerator *base, const float *dense, dropout_draws dropout,
                             bool trains, float *logits, muster_error *error)
{
    gpu *self = (gpu *)base;
    const graph *of = self->pass.graph;
    const slice_buffers *host = &self->on_host;
    const size_t logit_bytes = self->slice->rows * graph_heads(of) * sizeof *logits;
    memcpy(host->dense, dense, of->dense_count * sizeof *dense);
    batch_list_values(self->slice, host->slice.refs);
    for (size_t row = 0; row < self->slice->rows; row++) {
        host->slice.ones[row] = 1;
    }
    self->module->upload(self->lane, self->on_device.slice.values, host->slice.values,
                         bytes_between(host->slice.values, host->slice.cells));
    self->pass.call.dropout = dropout;
    pass_forward(&self->pass, GRAPH_BOTTOM);
    pass_forward(&self->pass, GRAPH_TOP);
    self->module->download(self->lane, host->logits, self->pass.values[of->logit], logit_bytes);
    if (trains) { /* While the device is busy. */
        order_cells(&host->slice, self->slice->rows);
    }
    TRY(check(self->device, self->module->wait(self->lane), error));
    memcpy(logits, host->logits, logit_bytes);
    return MUSTER_OK;
}

static muster_status backward(accelerator *base, const float *dlogits, gradients *out,
                              muster_error *error)
{
    gpu *self = (gpu *)base;
    const graph *of = self->pass.graph;
    const slice_buffers *host = &self->on_host;
    const size_t logit_bytes = self->slice->rows * graph_heads(of) * sizeof *dlogits;
    memcpy(host->logits, dlogits, logit_bytes);
    self->module->upload(self->lane, self->pass.gradients[of->logit], host->logits, logit_bytes);
    self->module->upload(self->lane, self->on_device.slice.cells, host->slice.cells,
                         bytes_between(host->slice.cells, host->slice.value_gradients));
    pass_backward(&self->pass, GRAPH_TOP);
    pass_backward(&self->pass, GRAPH_BOTTOM);
    self->module->download(self->lane, host->slice.value_gradients,
                           self->on_device.slice.value_gradients,
                           bytes_between(host->slice.value_gradients, host->logits));
    TRY(check(self->device, self->module->wait(self->lane), error));
    memcpy(out->sparse.at, host->slice.value_gradients,
           host->slice.value_count * (1 + of->dim) * sizeof(float));
    memcpy(out->dense.at, host->dense_gradients, of->dense_count * sizeof(float));
    return MUSTER_OK;
}

static void free_gpu(accelerator *base)
{
    gpu *self = (gpu *)base;
    self->module->close(self->lane);
    free(self);
}

muster_status gpu_attach(slice_workspace *user, size_t device, muster_error *error)
{
    const gpu_module *module;
    TRY(gpu_load(&module, error));
    gpu *self;
    TRY(ALLOCATE(&self, 1, error));
    *self =
        (gpu){.base = {.begin = begin, .forward = forward, .backward = backward, .free = free_gpu},
              .module = module,
              .device = device};
    user->accelerator = &self->base;
    return check(device, module->open((int)device, &self->lane), error);
}
