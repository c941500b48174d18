/* A libuv loop that other threads can wake. */
#ifndef MUSTER_NET_EVENTS_H
#define MUSTER_NET_EVENTS_H

#include "base/error.h"

#include <uv.h>

/* Starts as all zeros, and must not move. */
typedef struct {
    uv_loop_t loop;
    uv_async_t waker;
    uv_timer_t timer;
    void (*on_wake)(void *user);
    void *user;
    bool is_open;
} events;

/* `on_wake` runs on the loop's thread after events_wake(), and at each tick. It may be NULL. */
MUST_USE muster_status events_open(events *self, void (*on_wake)(void *user), void *user,
                                   muster_error *error);

/* Safe from any thread, until events_close(). */
void events_wake(events *self);

/* Ticks so often from now on; 0 stops that. */
void events_tick(events *self, uint64_t every_ms);

/* Waits for something to happen, and runs its callbacks. */
void events_turn(events *self);

/* The same, for what has happened already. */
void events_turn_at_once(events *self);

/* Runs the loop until its other handles, which must all be closing or parting, are gone. */
void events_close(events *self);

#endif
