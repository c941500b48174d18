#include "net/event_loop.h"

static void on_timer(uv_timer_t *timer)
{
    uv_stop(timer->loop); /* Or a turn that began with this tick would go on to wait. */
}

muster_status event_loop_open(event_loop *self, muster_error *error)
{
    int result = uv_loop_init(&self->uv);
    if (result == 0 && (result = uv_async_init(&self->uv, &self->waker, NULL)) != 0) {
        uv_loop_close(&self->uv);
    }
    if (result != 0) {
        return FAIL(error, MUSTER_IO, "cannot start an event loop: %s", uv_strerror(result));
    }
    uv_timer_init(&self->uv, &self->timer);
    self->is_open = true;
    return MUSTER_OK;
}

void event_loop_wake(event_loop *self)
{
    uv_async_send(&self->waker);
}

void event_loop_tick(event_loop *self, uint64_t every_ms)
{
    uv_timer_stop(&self->timer);
    if (every_ms > 0) {
        uv_update_time(&self->uv);
        uv_timer_start(&self->timer, on_timer, every_ms, every_ms);
    }
}

void event_loop_turn(event_loop *self)
{
    uv_run(&self->uv, UV_RUN_ONCE);
}

void event_loop_close(event_loop *self)
{
    if (!self->is_open) {
        return;
    }
    self->is_open = false;
    uv_close((uv_handle_t *)&self->waker, NULL);
    uv_close((uv_handle_t *)&self->timer, NULL);
    while (uv_run(&self->uv, UV_RUN_ONCE) != 0) {
    }
    uv_loop_close(&self->uv);
}
