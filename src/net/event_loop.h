/* A libuv loop that other threads can wake. */
#ifndef MUSTER_NET_EVENT_LOOP_H
#define MUSTER_NET_EVENT_LOOP_H

#include "base/error.h"

#include <uv.h>

/* Starts as all zeros, and must not move. */
typedef struct {
    uv_loop_t uv;
    uv_async_t waker;
    uv_timer_t timer;
    bool is_open;
} event_loop;

MUST_USE muster_status event_loop_open(event_loop *self, muster_error *error);

/* Ends the current turn, or the next. Safe from any thread, until event_loop_close(). */
void event_loop_wake(event_loop *self);

/* From now on ends a turn so often; 0 stops that. */
void event_loop_tick(event_loop *self, uint64_t every_ms);

/* Waits for something to happen, and runs its callbacks. */
void event_loop_turn(event_loop *self);

/* Runs the loop until its other handles, which must all be closing or shutting down, are gone. */
void event_loop_close(event_loop *self);

#endif
