#include "net/events.h"

static void call(events *self)
{
    if (self->on_wake != NULL) {
        self->on_wake(self->user);
    }
}

static void on_async(uv_async_t *waker)
{
    call(waker->data);
}

static void on_timer(uv_timer_t *timer)
{
    call(timer->data);
    uv_stop(timer->loop); /* Or a turn that began with this tick would go on to wait. */
}

muster_status events_open(events *self, void (*on_wake)(void *user), void *user,
                          muster_error *error)
{
    int result = uv_loop_init(&self->loop);
    if (result == 0 && (result = uv_async_init(&self->loop, &self->waker, on_async)) != 0) {
        uv_loop_close(&self->loop);
    }
    if (result != 0) {
        return FAIL(error, MUSTER_IO, "cannot start an event loop: %s", uv_strerror(result));
    }
    uv_timer_init(&self->loop, &self->timer);
    self->waker.data = self->timer.data = self;
    self->on_wake = on_wake;
    self->user = user;
    self->is_open = true;
    return MUSTER_OK;
}

void events_wake(events *self)
{
    uv_async_send(&self->waker);
}

void events_tick(events *self, uint64_t every_ms)
{
    uv_timer_stop(&self->timer);
    if (every_ms > 0) {
        uv_update_time(&self->loop);
        uv_timer_start(&self->timer, on_timer, every_ms, every_ms);
    }
}

void events_turn(events *self)
{
    uv_run(&self->loop, UV_RUN_ONCE);
}

void events_turn_at_once(events *self)
{
    uv_run(&self->loop, UV_RUN_NOWAIT);
}

void events_close(events *self)
{
    if (!self->is_open) {
        return;
    }
    self->is_open = false;
    uv_close((uv_handle_t *)&self->waker, NULL);
    uv_close((uv_handle_t *)&self->timer, NULL);
    while (uv_run(&self->loop, UV_RUN_ONCE) != 0) {
    }
    uv_loop_close(&self->loop);
}
