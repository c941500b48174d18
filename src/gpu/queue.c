#include "gpu/queue.h"

#include "table/average.h"
#include "table/optimizer.h"

#include <math.h>

/* For the estimate of the AUC, which costs the host more than a step does. */
#define STEPS_PER_SAMPLE 16

static pair_count count_pairs(const gpu_step_result *sample, size_t count)
{
    const uint64_t *rows[PAIRS_MAX_ROWS];
    for (size_t i = 0; i < PAIRS_MAX_ROWS; i++) {
        rows[i] = &sample->row_headers[i];
    }
    return pairs_count(rows, sample->logits, count);
}

/* Waits for the step in a stage, if there is one, and adds its result. */
static muster_status end_stage(gpu_queue *self, size_t number, muster_error *error)
{
    queue_stage *stage = &self->stages[number];
    const gpu_device *device = self->device;
    if (!stage->is_busy) {
        return MUSTER_OK;
    }
    TRY(gpu_device_check(device, device->module->wait_for_mark(device->lane, number), error));
    stage->is_busy = false;
    if (stage->rows == 0) {
        return MUSTER_OK;
    }
    const double loss = (double)(long long)stage->result->loss * GPU_FIXED_UNIT / GPU_LOSS_SCALE;
    self->counters = stage->result->counters;
    self->ended.rows += stage->rows;
    self->ended.result.loss += self->counters.has_diverged ? NAN : loss;
    if (stage->pinned.header->wants_sample) {
        pairs_add(&self->ended.result.pairs, count_pairs(stage->result, stage->rows));
    }
    return MUSTER_OK;
}

muster_status gpu_queue_drain(gpu_queue *self, muster_error *error)
{
    for (size_t i = 0; i < QUEUE_STAGES; i++) {
        TRY(end_stage(self, (self->next_stage + i) % QUEUE_STAGES, error));
    }
    return MUSTER_OK;
}

/* No step may be under way. */
static void drop_graphs(gpu_queue *self)
{
    for (; self->shape_count > 0; self->shape_count--) {
        gpu_graph **graphs = self->shapes[self->shape_count - 1].graphs;
        for (size_t i = 0; i < QUEUE_STAGES; i++) {
            if (graphs[i] != NULL) {
                self->device->module->free_graph(graphs[i]);
            }
        }
    }
}

static void lay_out_stages(gpu_queue *self, const batch_sizes *room, block_cursor *pinned,
                           block_cursor *uploaded)
{
    for (queue_stage *stage = self->stages; stage < self->stages + QUEUE_STAGES; stage++) {
        stage->pinned = batch_lay_out(&self->writer, room, pinned);
        stage->on_device = batch_lay_out(&self->writer, room, uploaded);
        BLOCK_TAKE(pinned, stage->result, 1);
    }
}

static muster_status make_room(gpu_queue *self, const batch_sizes *needed, muster_error *error)
{
    batch_sizes room = self->room;
    if (!batch_sizes_raise(&room, needed)) {
        return MUSTER_OK;
    }
    TRY(gpu_queue_drain(self, error));
    drop_graphs(self);
    self->room = (batch_sizes){0}; /* A failure below loses the old blocks too. */
    TRY(recorder_reserve(&self->recorder, &room, error));
    block_cursor pinned = {0};
    block_cursor uploaded = {0};
    lay_out_stages(self, &room, &pinned, &uploaded);
    TRY(gpu_block_reserve(&self->pinned, self->device, pinned.used, self->recorder.advice, error));
    TRY(gpu_block_reserve(&self->uploaded, self->device, uploaded.used, self->recorder.advice,
                          error));
    lay_out_stages(self, &room, &(block_cursor){.base = self->pinned.at},
                   &(block_cursor){.base = self->uploaded.at});
    self->room = room;
    return MUSTER_OK;
}

muster_status gpu_queue_reload_items(gpu_queue *self, muster_error *error)
{
    const row_layout *layout = &self->writer.plan->layout;
    if (layout->sequences == 0 || layout->items == NULL) {
        return MUSTER_OK;
    }
    TRY(gpu_queue_drain(self, error));
    drop_graphs(self);
    return held_items_load(&self->items, self->device, layout->items, error);
}

muster_status gpu_queue_open(gpu_queue *self, size_t rows, muster_error *error)
{
    gpu_device *device = self->device = self->recorder.device = self->parameters->device;
    const compute_plan *plan = self->recorder.plan;
    self->recorder.items = &self->items;
    self->writer = (batch_writer){
        .plan = plan, .slice_rows = self->recorder.slice_rows, .items = &self->items};
    self->pinned.kind = self->outputs.kind = GPU_MEMORY_PINNED;
    self->scored_at_once = rows;
    TRY(gpu_block_reserve(&self->workspaces, device, 2 * GPU_WORKSPACE_BYTES,
                          self->parameters->advice, error));
    TRY(gpu_device_check(
        device,
        device->module->prepare_steps(device->lane, self->recorder.is_bf16, self->workspaces.at),
        error));
    TRY(gpu_queue_reload_items(self, error));
    TRY(gpu_device_open(&self->uploader, device->number, error));
    return make_room(self, &(batch_sizes){.rows = rows}, error);
}

size_t gpu_queue_spare_entries(const gpu_queue *self)
{
    const size_t members =
        self->room.rows * self->recorder.common.members.per_row + self->room.keys;
    return self->parameters->plan->rules.is_closed ? 0 : QUEUE_STAGES * members;
}

/* No kernel checks for a full table, so there must be room for every key under way to be new. */
static muster_status make_room_for_entries(gpu_queue *self, muster_error *error)
{
    const size_t spare = gpu_queue_spare_entries(self);
    if (self->counters.entries + spare <= self->parameters->capacity) {
        return MUSTER_OK;
    }
    TRY(gpu_queue_drain(self, error));
    return device_store_grow(self->parameters, self->counters.entries, spare, error);
}

static muster_status find_shape(gpu_queue *self, const step_shape *shape, shape_graphs **out,
                                muster_error *error)
{
    const bool has_moved = self->store_version != self->parameters->version;
    for (size_t i = 0; !has_moved && i < self->shape_count; i++) {
        if (memcmp(&self->shapes[i].shape, shape, sizeof *shape) == 0) {
            *out = &self->shapes[i];
            return MUSTER_OK;
        }
    }
    if (has_moved || self->shape_count == QUEUE_SHAPES) {
        TRY(gpu_queue_drain(self, error));
        drop_graphs(self);
        self->store_version = self->parameters->version;
    }
    *out = &self->shapes[self->shape_count++];
    **out = (shape_graphs){.shape = *shape};
    return MUSTER_OK;
}

static gpu_batch_header header_for(const gpu_queue *self, const gpu_batch_job *job)
{
    const compute_plan *plan = self->writer.plan;
    const store_plan *rates = self->parameters->plan;
    const float share = rates->rules.average_share;
    return (gpu_batch_header){
        .dropout_stream = dropout_at(plan, job->step, job->trains, 0).stream,
        .mass = average_mass(share, job->step),
        .kept = average_kept(share, job->step),
        .adam = optimizer_adam_at(rates->dense_rate * (1 - job->aging.rate_cut), job->step + 1),
        .rates = aging_rates(&rates->rules, job->aging.rate_cut),
        .age = job->aging.period > 0 ? aging_mark_of(job->aging.period) : 0,
        .wants_sample =
            job->trains && graph_heads(&plan->graph) == 1 && job->step % STEPS_PER_SAMPLE == 0};
}

/* The floats that one row has in each of a queue_outputs' arrays. */

static size_t output_width(const gpu_queue *self)
{
    return graph_output_width(&self->writer.plan->graph);
}

static size_t truth_width(const gpu_queue *self)
{
    return 1 + graph_heads(&self->writer.plan->graph);
}

/* Queues a batch's upload and its graph in the next stage, and then the copies to `pinned`. */
static muster_status launch(gpu_queue *self, const gpu_batch_job *job, queue_outputs pinned,
                            muster_error *error)
{
    const size_t number = self->next_stage;
    queue_stage *stage = &self->stages[number];
    const gpu_batch_header constants = header_for(self, job);
    batch_sizes sizes;
    TRY(batch_measure(&self->writer, job, &sizes, error));
    TRY(make_room(self, &sizes, error));
    TRY(end_stage(self, number, error));
    TRY(job->trains ? make_room_for_entries(self, error) : MUSTER_OK);

    const step_shape shape = recorder_shape(job, &sizes, !job->trains && constants.mass > 0);
    shape_graphs *found;
    TRY(find_shape(self, &shape, &found, error));
    if (found->graphs[number] == NULL) {
        const step_places places = {.parameters = self->parameters,
                                    .held = job->held,
                                    .batch = &stage->on_device,
                                    .result = stage->result};
        TRY(recorder_record(&self->recorder, &shape, places, &found->graphs[number], &found->output,
                            error));
    }

    *stage->pinned.header = constants;
    TRY(batch_write(&self->writer, job, &stage->pinned, &stage->on_device, error));
    const gpu_module *module = self->device->module;
    const char *end = (const char *)(stage->pinned.words + sizes.words);
    module->copy(self->uploader.lane, stage->on_device.header, stage->pinned.header,
                 (size_t)(end - (const char *)stage->pinned.header));
    module->mark(self->uploader.lane, number);
    module->follow(self->device->lane, self->uploader.lane, number);
    module->run_graph(self->device->lane, found->graphs[number]);
    if (pinned.outputs != NULL) {
        module->copy(self->device->lane, pinned.outputs, found->output,
                     job->count * output_width(self) * sizeof(float));
    }
    if (pinned.truths != NULL) {
        module->copy(self->device->lane, pinned.truths, self->recorder.common.head.truths,
                     job->count * truth_width(self) * sizeof(float));
    }
    module->mark(self->device->lane, number);
    stage->is_busy = true;
    stage->rows = job->trains ? job->count : 0;
    self->next_stage = (number + 1) % QUEUE_STAGES;
    return MUSTER_OK;
}

/* Runs a job in steps of up to `most` rows, and waits for what they give. */
static muster_status run_for_outputs(gpu_queue *self, const gpu_batch_job *job, size_t most,
                                     queue_outputs out, muster_error *error)
{
    const size_t output_floats = job->count * output_width(self);
    const size_t truth_floats = out.truths != NULL ? job->count * truth_width(self) : 0;
    TRY(gpu_block_reserve(&self->outputs, self->device,
                          (output_floats + truth_floats) * sizeof(float), self->recorder.advice,
                          error));
    float *outputs = (float *)self->outputs.at;
    float *truths = outputs + output_floats;
    for (size_t first = 0; first < job->count; first += most) {
        gpu_batch_job part = *job;
        part.count = MIN(most, job->count - first);
        part.rows = job->numbers == NULL ? job->rows + first : NULL;
        part.numbers = job->numbers != NULL ? job->numbers + first : NULL;
        const queue_outputs pinned = {
            .outputs = outputs + first * output_width(self),
            .truths = out.truths != NULL ? truths + first * truth_width(self) : NULL};
        TRY(launch(self, &part, pinned, error));
    }
    TRY(gpu_queue_drain(self, error));
    memcpy(out.outputs, outputs, output_floats * sizeof(float));
    if (out.truths != NULL) {
        memcpy(out.truths, truths, truth_floats * sizeof(float));
    }
    return MUSTER_OK;
}

muster_status gpu_queue_train(gpu_queue *self, const gpu_batch_job *job, queue_outputs out,
                              muster_error *error)
{
    return out.outputs != NULL ? run_for_outputs(self, job, job->count, out, error)
                               : launch(self, job, out, error);
}

muster_status gpu_queue_score(gpu_queue *self, const gpu_batch_job *job, queue_outputs out,
                              muster_error *error)
{
    return run_for_outputs(self, job, self->scored_at_once, out, error);
}

void gpu_queue_free(gpu_queue *self)
{
    drop_graphs(self);
    gpu_device_close(&self->uploader);
    gpu_block_free(&self->items.block, self->device);
    gpu_block_free(&self->workspaces, self->device);
    gpu_block_free(&self->outputs, self->device);
    gpu_block_free(&self->pinned, self->device);
    gpu_block_free(&self->uploaded, self->device);
    recorder_free(&self->recorder);
    batch_writer_free(&self->writer);
}
