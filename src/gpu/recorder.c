#include "gpu/recorder.h"

#include "features/smooth.h"

#define MOST_ELEMENTS ((size_t)INT32_MAX) /* The fused kernels count in 32 bits. */

static_assert(KERNEL_MAX_DIM <= 256, "a block's threads must cover an embedding");

static size_t members_of(const row_layout *layout, size_t number)
{
    if (number < layout->singles + layout->smooths) {
        return number < layout->singles ? 1 : SMOOTH_MEMBERS;
    }
    const size_t numeric = number - layout->singles;
    return numeric < layout->smooths + layout->vectors ? layout->numerics[numeric].length : 0;
}

static size_t members_per_row(const row_layout *of)
{
    size_t count = 0;
    for (size_t number = 0; number < row_fields(of); number++) {
        count += members_of(of, number);
    }
    return count;
}

static void describe_fields(const compute_plan *plan, gpu_field *fields, gpu_member_rule *rules)
{
    const row_layout *layout = &plan->layout;
    uint32_t member = 0;
    for (uint32_t number = 0, word = 1; number < plan->graph.fields; number++) {
        const uint32_t count = (uint32_t)members_of(layout, number);
        gpu_member_rule rule = {.kind = GPU_MEMBER_KEY, .field = number, .word = word};
        if (number < layout->singles) {
            word++;
        } else if (count > 0) {
            const numeric_field *numeric = &layout->numerics[number - layout->singles];
            rule.kind = numeric->length > 0 ? GPU_MEMBER_VECTOR : GPU_MEMBER_SMOOTH;
            rule.seed = numeric->seed;
            word += (uint32_t)numeric_field_words(numeric);
        }
        fields[number] = (gpu_field){
            .first_member = member,
            .member_count = count,
            .scale = plan->graph.has_field_scales ? plan->graph.field_scales[number] : 1};
        for (; rule.index < count; rule.index++) {
            rules[member++] = rule;
        }
    }
}

static muster_status upload_constants(step_recorder *self, size_t one_count, muster_error *error)
{
    const gpu_members *members = &self->common.members;
    const size_t field_count = self->common.fields;
    AUTO_FREE gpu_field *fields = NULL;
    AUTO_FREE gpu_member_rule *rules = NULL;
    AUTO_FREE float *ones = NULL;
    TRY(ALLOCATE(&fields, field_count, error));
    TRY(ALLOCATE(&rules, members->per_row, error));
    TRY(ALLOCATE(&ones, one_count, error));
    describe_fields(self->plan, fields, rules);
    for (size_t i = 0; i < one_count; i++) {
        ones[i] = 1;
    }
    TRY(gpu_device_write(self->device, members->fields, fields, field_count * sizeof *fields,
                         error));
    TRY(gpu_device_write(self->device, members->rules, rules, members->per_row * sizeof *rules,
                         error));
    return gpu_device_write(self->device, self->ones, ones, one_count * sizeof *ones, error);
}

static pass_sizes pass_sizes_of(const graph *of, const step_shape *shape)
{
    pass_sizes sizes = {.rows = shape->rows, .features = shape->rows * of->fields};
    for (size_t i = 0; i < MAX_SEQUENCES; i++) {
        sizes.events[i] = shape->events[i];
    }
    return sizes;
}

step_shape recorder_shape(const gpu_batch_job *job, const batch_sizes *sizes, bool averages)
{
    step_shape shape = {.trains = job->trains,
                        .averages = averages,
                        .has_lineup = job->lineup != NULL,
                        .rows = (uint32_t)sizes->rows};
    for (size_t i = 0; i < MAX_SEQUENCES; i++) {
        shape.events[i] = (uint32_t)sizes->events[i];
    }
    return shape;
}

static pass_sizes most_pass_sizes(const graph *of, const batch_sizes *room)
{
    const step_shape largest = recorder_shape(&(gpu_batch_job){0}, room, false);
    return pass_sizes_of(of, &largest);
}

static size_t listed_values(const row_layout *layout, const batch_sizes *room)
{
    size_t count = room->rows * (layout->multis + layout->sequences);
    for (size_t i = 0; i < layout->sequences; i++) {
        count += room->events[i];
    }
    return count;
}

static muster_status check_room(const step_recorder *self, const batch_sizes *room,
                                muster_error *error)
{
    const graph *of = &self->plan->graph;
    const row_layout *layout = &self->plan->layout;
    const size_t members = room->rows * members_per_row(layout);
    size_t widest = layout->has_towers ? self->slice_rows : 1;
    for (const graph_tensor *at = of->tensors; at < of->tensors + of->tensor_count; at++) {
        widest = MAX(widest, at->width);
    }
    const size_t values = members + MAX(room->keys, listed_values(layout, room)) +
                          room->rows * row_history_fields(layout);
    if (values * (1 + of->dim) > MOST_ELEMENTS || room->rows * widest > MOST_ELEMENTS ||
        members + room->members >= GPU_MOST_TERMS) {
        return FAIL(error, MUSTER_INVALID,
                    "a batch of %zu rows is too large for one step on a GPU; %s", room->rows,
                    self->advice);
    }
    return MUSTER_OK;
}

static gpu_head describe_head(const step_recorder *self)
{
    const fusion *fused = self->fused;
    gpu_head head = {.heads = (uint32_t)graph_heads(&fused->graph),
                     .term_count = (uint32_t)fused->term_count,
                     .squares_summed = fused->squares_summed,
                     .has_bias = fused->bias != FUSION_NONE,
                     .flip = self->plan->flip};
    head.centred_rows = self->plan->centres && head.heads == 1 ? (uint32_t)self->slice_rows : 0;
    head.bias = head.has_bias ? fused->graph.nodes[fused->bias].weight_offset : 0;
    memcpy(head.rules, self->plan->heads, sizeof head.rules);
    return head;
}

static gpu_step describe_model(const step_recorder *self)
{
    const graph *of = &self->fused->graph;
    const row_layout *layout = &self->plan->layout;
    const size_t layers = self->fused->layer_count;
    return (gpu_step){
        .keeps_rows_apart = self->keeps_rows_apart,
        .fields = (uint32_t)of->fields,
        .dim = (uint32_t)of->dim,
        .weight_scale = self->plan->weight_scale,
        .members.per_row = (uint32_t)members_per_row(layout),
        .listed = {.first_word = (uint32_t)row_fixed_words(layout),
                   .multis = (uint32_t)layout->multis,
                   .sequence_count = (uint32_t)layout->sequences,
                   .fields = (uint32_t)(layout->multis + row_history_fields(layout))},
        .bottom.is_fm = of->nodes[0].op == OP_FM_LOOKUP,
        .perceptron = {.layer_count = (uint32_t)layers,
                       .is_bf16 = self->is_bf16 && layers > 0,
                       .output_weights =
                           layers > 0 ? of->nodes[self->fused->output].weight_offset : 0},
        .head = describe_head(self),
        .towers = {.width = graph_has_towers(of) ? (uint32_t)graph_tower_width(of) : 0,
                   .slice_rows = (uint32_t)self->slice_rows}};
}

/* What must start as zeros comes first, and it returns the bytes up to its end. */
static size_t lay_out(step_recorder *self, const batch_sizes *room, block_cursor *block)
{
    gpu_step *step = &self->common;
    const graph *of = &self->fused->graph;
    const size_t width = 1 + of->dim;
    const size_t members = room->rows * step->members.per_row;
    const size_t values = listed_values(&self->plan->layout, room);
    BLOCK_TAKE(block, step->members.sums, (members + room->keys) * width);
    BLOCK_TAKE(block, step->listed.gradients, values * of->dim);
    const size_t sum_bytes = block->used;

    step->members.room = (uint32_t)room->keys; /* Each graph adds its own rows' members. */
    BLOCK_TAKE(block, step->members.rules, step->members.per_row);
    BLOCK_TAKE(block, step->members.fields, of->fields);
    BLOCK_TAKE(block, step->members.slots, members);
    BLOCK_TAKE(block, step->members.weights, members);
    BLOCK_TAKE(block, step->members.places, members + room->keys);
    BLOCK_TAKE(block, step->listed.pools, values);
    BLOCK_TAKE(block, step->listed.rows, values);
    BLOCK_TAKE(block, step->listed.refs, values);
    BLOCK_TAKE(block, step->listed.values, values * width);
    const size_t inputs = step->perceptron.layer_count > 0 ? room->rows * of->fields * of->dim : 0;
    step->perceptron.x = block_take(block, self->is_bf16 ? inputs : 0, sizeof(uint16_t));
    step->perceptron.dx =
        block_take(block, inputs, self->is_bf16 ? sizeof(uint16_t) : sizeof(float));
    BLOCK_TAKE(block, step->head.logits, room->rows * step->head.heads);
    BLOCK_TAKE(block, step->head.dlogits, room->rows * step->head.heads);
    BLOCK_TAKE(block, step->head.truths, room->rows * (1 + step->head.heads));
    const size_t tower_rows = graph_has_towers(of) ? room->rows : 0;
    BLOCK_TAKE(block, step->towers.scores, tower_rows * self->slice_rows);
    BLOCK_TAKE(block, step->towers.shares, tower_rows);
    const pass_sizes sizes = most_pass_sizes(of, room);
    BLOCK_TAKE(block, self->ones, gpu_most_rows(&sizes));
    BLOCK_TAKE(block, self->tensors, pass_floats(of, &sizes));
    return sum_bytes;
}

muster_status recorder_reserve(step_recorder *self, const batch_sizes *room, muster_error *error)
{
    TRY(check_room(self, room, error));
    self->common = describe_model(self);
    block_cursor measured = {0};
    const size_t sum_bytes = lay_out(self, room, &measured);
    TRY(gpu_block_reserve(&self->block, self->device, measured.used, self->advice, error));
    lay_out(self, room, &(block_cursor){.base = self->block.at});
    if (sum_bytes > 0) {
        self->device->module->clear(self->device->lane, self->block.at, sum_bytes);
    }
    const pass_sizes sizes = most_pass_sizes(&self->fused->graph, room);
    return upload_constants(self, gpu_most_rows(&sizes), error);
}

/* Points the fused kernels at the tensors that they share with the other nodes. */
static void connect_bottom(const step_recorder *self, gpu_step *step)
{
    const fusion *fused = self->fused;
    const graph_pass *pass = &self->pass;
    const graph_tensor *tensors = fused->graph.tensors;
    gpu_bottom *bottom = &step->bottom;
    if (tensors[LOOKUP_WEIGHTS].uses > 0) {
        bottom->weights = pass->values[LOOKUP_WEIGHTS];
        bottom->dweights = pass->gradients[LOOKUP_WEIGHTS];
    }
    if (tensors[LOOKUP_EMBEDDINGS].uses > 0) {
        bottom->dembeddings = pass->gradients[LOOKUP_EMBEDDINGS];
    }
    if (tensors[LOOKUP_EMBEDDINGS].uses > 0 || !step->perceptron.is_bf16) {
        bottom->embeddings = pass->values[LOOKUP_EMBEDDINGS];
    }
    const tensor_id linear = fused->sums[LOOKUP_WEIGHTS];
    if (linear != FUSION_NONE) {
        bottom->linear = pass->values[linear];
        bottom->dlinear = pass->gradients[linear];
    }
    const tensor_id summed = fused->sums[LOOKUP_EMBEDDINGS];
    if (summed != FUSION_NONE) {
        bottom->summed = pass->values[summed];
        bottom->dsummed = fused->squares_summed ? NULL : pass->gradients[summed];
    }
}

static void connect_top(const step_recorder *self, gpu_step *step)
{
    const fusion *fused = self->fused;
    const graph_pass *pass = &self->pass;
    gpu_perceptron *perceptron = &step->perceptron;
    perceptron->dropout = pass->call.dropout.rate;
    perceptron->x = perceptron->is_bf16 ? perceptron->x : pass->values[LOOKUP_EMBEDDINGS];
    for (size_t i = 0; i < fused->layer_count; i++) {
        const graph_node *linear = &fused->graph.nodes[fused->layers[i].linear];
        const graph_node *relu = &fused->graph.nodes[fused->layers[i].relu];
        perceptron->layers[i] = (gpu_layer){.inputs = (uint32_t)linear->weight_rows,
                                            .units = (uint32_t)linear->weight_columns,
                                            .ordinal = (uint32_t)relu->ordinal,
                                            .weights = linear->weight_offset,
                                            .biases = relu->weight_offset,
                                            .y = pass->values[relu->outputs[0]],
                                            .dy = pass->gradients[relu->outputs[0]]};
    }
    for (size_t i = 0; i < fused->term_count; i++) {
        step->head.terms[i] = pass->values[fused->terms[i]];
        step->head.dterms[i] = pass->gradients[fused->terms[i]];
    }
    step->towers.vectors = pass->values[fused->graph.logit];
    step->towers.gradients = pass->gradients[fused->graph.logit];
}

/* Points the fused kernels and the ops at the batch, and numbers its listed values. */
static void connect_batch(step_recorder *self, const step_shape *shape, step_places places,
                          gpu_step *step)
{
    const batch_arrays *batch = places.batch;
    gpu_listed *listed = &step->listed;
    step->header = batch->header;
    step->row_at = batch->row_at;
    step->towers.rows = batch->tower_rows;
    listed->items = self->items->members;
    listed->count = shape->rows * listed->multis;
    for (size_t i = 0; i < listed->sequence_count; i++) {
        const uint32_t first_event = listed->count + shape->rows;
        listed->sequences[i] =
            (gpu_sequence){.starts = batch->starts[i], .first_value = listed->count};
        self->pass.events[i] = (event_list){.starts = batch->starts[i],
                                            .own_items = listed->refs + listed->count,
                                            .items = listed->refs + first_event,
                                            .rows = listed->rows + first_event};
        listed->count = first_event + shape->events[i];
    }
    if (shape->has_lineup) {
        step->lineup = (gpu_lineup){.rows = batch->lineup_rows,
                                    .items = places.held->lineup_items,
                                    .keys = places.held->item_keys,
                                    .columns = batch->columns,
                                    .slot_mask = (uint32_t)gpu_slots_for(self->slice_rows) - 1};
    }
}

static void begin_pass(step_recorder *self, const step_shape *shape, step_places places)
{
    graph_pass *pass = &self->pass;
    const gpu_dense *dense = &places.parameters->dense;
    const pass_sizes sizes = pass_sizes_of(&self->fused->graph, shape);
    *pass = (graph_pass){.device_ops = self->device->module->ops,
                         .call = {.lane = self->device->lane,
                                  .dropout.rate = shape->trains ? self->plan->dropout : 0},
                         .dense = shape->averages ? dense->averages : dense->weights,
                         .dense_gradients = dense->gradients};
    pass_begin(pass, &self->fused->graph, &sizes, self->tensors);
}

static void record_step(step_recorder *self, const gpu_step *step)
{
    const gpu_module *module = self->device->module;
    gpu_lane *lane = self->device->lane;
    const size_t nodes = self->fused->graph.node_count;
    module->step_forward(lane, step, self->ones);
    for (size_t index = 0; index < nodes; index++) {
        if (!self->fused->is_fused[index]) {
            pass_forward_node(&self->pass, index);
        }
    }
    module->step_head(lane);
    if (!step->trains) {
        return;
    }
    for (size_t index = nodes; index-- > 0;) {
        if (!self->fused->is_fused[index]) {
            pass_backward_node(&self->pass, index);
        }
    }
    module->step_update(lane);
}

muster_status recorder_record(step_recorder *self, const step_shape *shape, step_places places,
                              gpu_graph **out, const float **output, muster_error *error)
{
    gpu_step step = self->common;
    step.trains = shape->trains;
    step.averages = shape->averages;
    step.rows = shape->rows;
    step.members.room += shape->rows * step.members.per_row;
    step.result = places.result;
    step.table = places.parameters->table;
    step.dense = places.parameters->dense;
    begin_pass(self, shape, places);
    connect_batch(self, shape, places, &step);
    connect_bottom(self, &step);
    connect_top(self, &step);
    *output = step.head.heads > 0 ? step.head.logits : step.towers.vectors;

    const gpu_device *device = self->device;
    device->module->begin_graph(device->lane);
    record_step(self, &step);
    return gpu_device_check(device, device->module->end_graph(device->lane, out), error);
}

void recorder_free(step_recorder *self)
{
    gpu_block_free(&self->block, self->device);
}
