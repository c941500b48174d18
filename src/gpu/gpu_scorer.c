#include "gpu/gpu_scorer.h"

#include "gpu/queue.h"

#define SCORER_ADVICE "leave out --gpu"

struct gpu_scorer {
    pthread_mutex_t lock; /* Guards the rest. */
    fusion fused;
    store_plan plan;
    gpu_device device;
    device_store parameters;
    gpu_queue queue;
};

muster_status gpu_scorer_create(const gpu_scorer_settings *settings, gpu_scorer **out,
                                muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    gpu_scorer *self = *out;
    pthread_mutex_init(&self->lock, NULL);
    fusion_find(&settings->plan->graph, &self->fused);
    self->plan = (store_plan){.rules.is_closed = true, .max_bytes = UINT64_MAX};
    self->parameters = (device_store){.device = &self->device,
                                      .plan = &self->plan,
                                      .model = &settings->plan->graph,
                                      .aligned = &self->fused.graph,
                                      .advice = SCORER_ADVICE,
                                      .events = settings->events};
    self->queue = (gpu_queue){.parameters = &self->parameters,
                              .recorder = {.plan = settings->plan,
                                           .fused = &self->fused,
                                           .advice = SCORER_ADVICE,
                                           .slice_rows = 1, /* It finds no loss. */
                                           .keeps_rows_apart = true}};
    TRY(gpu_device_open(&self->device, settings->device, error));
    TRY(gpu_queue_open(&self->queue, QUEUE_USUAL_ROWS, error));
    return device_store_load_model(&self->parameters, settings->model, error);
}

muster_status gpu_scorer_run(void *context, const row_list *rows, float *outputs,
                             muster_error *error)
{
    gpu_scorer *self = context;
    LOCK_SCOPE(&self->lock);
    return gpu_queue_score(&self->queue, &(gpu_batch_job){.count = rows->count, .rows = rows->at},
                           (queue_outputs){.outputs = outputs}, error);
}

void gpu_scorer_free(gpu_scorer *self)
{
    if (self == NULL) {
        return;
    }
    gpu_queue_free(&self->queue);
    device_store_free(&self->parameters);
    gpu_device_close(&self->device);
    pthread_mutex_destroy(&self->lock);
    free(self);
}
