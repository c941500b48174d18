#include "status/board.h"

#include "metrics/latest.h"
#include "status/history.h"

#include <pthread.h>

struct board {
    sink sink;
    atomic_int owners;
    double opened;
    pthread_mutex_t lock;
    json_t *latest;
    history history;
};

static muster_status go_back(sink *base, const run_place *run, uint64_t step, muster_error *error)
{
    board *self = (board *)base;
    pthread_mutex_lock(&self->lock);
    history_rewind(&self->history, step);
    pthread_mutex_unlock(&self->lock);
    return MUSTER_OK;
}

static muster_status take(sink *base, delivery *given, muster_error *error)
{
    board *self = (board *)base;
    pthread_mutex_lock(&self->lock);
    for (size_t i = 0; i < json_array_size(given->samples); i++) {
        given->lost += !latest_add(self->latest, json_array_get(given->samples, i));
        history_add(&self->history, json_array_get(given->samples, i));
    }
    pthread_mutex_unlock(&self->lock);
    json_array_clear(given->samples);
    return given->lost == 0 ? MUSTER_OK
                            : FAIL(error, MUSTER_NO_MEMORY,
                                   "events have too many different tags to count; put what varies "
                                   "in their fields");
}

static void let_go(sink *base)
{
    board_release((board *)base);
}

muster_status board_create(board **out, sink **feed, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    board *self = *out;
    self->sink = (sink){"the status page", false, go_back, take, let_go};
    self->owners = 2;
    self->latest = json_object();
    pthread_mutex_init(&self->lock, NULL);
    history_init(&self->history);
    self->opened = self->history.origin;
    *feed = &self->sink;
    return MUSTER_OK;
}

void board_recall(board *self, const char *name, uint64_t step)
{
    pthread_mutex_lock(&self->lock);
    history_load(&self->history, name, step);
    pthread_mutex_unlock(&self->lock);
}

json_t *board_describe(board *self)
{
    json_t *series = json_array();
    const char *key;
    const json_t *sample;
    pthread_mutex_lock(&self->lock);
    json_t *out = history_to_json(&self->history);
    json_object_foreach (self->latest, key, sample) {
        json_array_append_new(series, json_deep_copy(sample));
    }
    pthread_mutex_unlock(&self->lock);
    json_object_set_new(out, "series", series);
    return out;
}

muster_status board_to_prometheus(board *self, byte_array *out, muster_error *error)
{
    pthread_mutex_lock(&self->lock);
    const muster_status status = latest_to_prometheus(self->latest, out, error);
    pthread_mutex_unlock(&self->lock);
    return status;
}

double board_opened(const board *self)
{
    return self->opened;
}

void board_release(board *self)
{
    if (self != NULL && --self->owners == 0) {
        history_free(&self->history);
        json_decref(self->latest);
        pthread_mutex_destroy(&self->lock);
        free(self);
    }
}
