#include "net/listener_threads.h"

#include "base/thread.h"
#include "net/event_loop.h"

typedef struct {
    listener
        listener; /* First, so that a client's `listener` points here. Only thread 0's listens. */
    listener_threads *all;
    event_loop loop;
    pthread_t thread;
    atomic_bool has_thread;
    atomic_bool should_end;
    atomic_bool should_redeliver;
    pthread_mutex_t lock;      /* Guards `arrivals`. */
    ARRAY(channel *) arrivals; /* Channels that have left thread 0's loop for this one. */
    size_t dealt;              /* Those that thread 0 has sent off, and not yet put in there. */
} serving_thread;

struct listener_threads {
    serving_thread *threads;
    size_t count;
    size_t next; /* The thread that gets the next client. */
};

static void adopt_arrivals(serving_thread *self)
{
    LOCK_SCOPE(&self->lock);
    while (self->arrivals.count > 0) {
        listener_adopt(&self->listener, &self->loop.uv, self->arrivals.at[--self->arrivals.count]);
    }
}

static void on_detached(channel *moving)
{
    serving_thread *to = channel_user(moving);
    LOCK_SCOPE(&to->lock);
    to->dealt--;
    to->arrivals.at[to->arrivals.count++] = moving;
    event_loop_wake(&to->loop);
}

static void serve(void *context);

/* Has a thread running, with room for one more arrival. */
static muster_status prepare(serving_thread *self, muster_error *error)
{
    if (!self->loop.is_open) {
        TRY(event_loop_open(&self->loop, error));
        listener_init(&self->listener, &self->loop.uv, &self->all->threads[0].listener.rules);
    }
    TRY(self->has_thread ? MUSTER_OK : thread_start(&self->thread, serve, self, error));
    self->has_thread = true;
    LOCK_SCOPE(&self->lock);
    return ARRAY_RESERVE(&self->arrivals, self->arrivals.count + self->dealt + 1, error);
}

/* A client that cannot be moved, for want of a thread or a descriptor, is served where it is. */
static void deal_clients(listener_threads *self)
{
    const listener *first = &self->threads[0].listener;
    for (size_t i = first->clients.count; i-- > 0;) {
        listener_client *client = first->clients.at[i];
        if (client->user != NULL || client->deferred.count > 0 ||
            !channel_is_idle(client->channel)) {
            continue;
        }
        serving_thread *to = &self->threads[self->next++ % self->count];
        muster_error ignored;
        client->user = self; /* Marks it as dealt, so that it is not dealt again. */
        if (to != self->threads && prepare(to, &ignored) == MUSTER_OK) {
            to->dealt += listener_hand_over(client, on_detached, to);
        }
    }
}

static void serve(void *context)
{
    serving_thread *self = context;
    while (!self->should_end) {
        event_loop_turn(&self->loop);
        if (atomic_exchange(&self->should_redeliver, false)) {
            listener_redeliver(&self->listener);
        }
        if (self == self->all->threads) {
            deal_clients(self->all);
        } else {
            adopt_arrivals(self);
        }
    }
}

muster_status listener_threads_start(const endpoint *at, const listener_rules *rules, size_t count,
                                     listener_threads **out, muster_error *error)
{
    assert(count > 0 && rules->on_leave == NULL);
    TRY(ALLOCATE(out, 1, error));
    listener_threads *self = *out;
    TRY(ALLOCATE(&self->threads, count, error));
    for (; self->count < count; self->count++) {
        self->threads[self->count].all = self;
        pthread_mutex_init(&self->threads[self->count].lock, NULL);
    }
    serving_thread *first = self->threads;
    TRY(event_loop_open(&first->loop, error));
    TRY(listener_open(&first->listener, &first->loop.uv, at, rules, error));
    TRY(thread_start(&first->thread, serve, first, error));
    first->has_thread = true;
    return MUSTER_OK;
}

endpoint listener_threads_address(const listener_threads *self)
{
    return self->threads[0].listener.bound;
}

size_t listener_threads_number(const listener_client *of)
{
    const serving_thread *serving = (const serving_thread *)of->listener;
    return (size_t)(serving - serving->all->threads);
}

void listener_threads_redeliver(const listener_client *caller)
{
    const listener_threads *self = ((const serving_thread *)caller->listener)->all;
    for (serving_thread *next = self->threads; next < self->threads + self->count; next++) {
        if (next->has_thread) {
            next->should_redeliver = true;
            event_loop_wake(&next->loop);
        }
    }
}

void listener_threads_stop(listener_threads *self)
{
    if (self == NULL) {
        return;
    }
    /* Any thread may wake any other, so no loop closes before all have ended. */
    for (size_t i = 0; i < self->count; i++) {
        serving_thread *next = &self->threads[i];
        if (next->has_thread) {
            next->should_end = true;
            event_loop_wake(&next->loop);
            pthread_join(next->thread, NULL);
        }
    }
    /* Once thread 0's loop is closed, every channel that it sent off has arrived. */
    for (size_t i = 0; i < self->count; i++) {
        serving_thread *next = &self->threads[i];
        adopt_arrivals(next);
        listener_close(&next->listener);
        event_loop_close(&next->loop);
        free(next->arrivals.at);
    }
    free(self->threads);
    free(self);
}
