#include "runtime/callbacks.h"

#include "base/machine.h"
#include "base/thread.h"
#include "runtime/payload.h"

#include <unistd.h>

#define ASK_EVERY_MS 40
/* Beyond this, events that wait are dropped, and the listener gets a warning in their place. */
#define EVENT_QUEUE_MAX_BYTES ((size_t)1 << 20)
#define DROPPED "{\"text\":\"some notes were dropped, since the listener fell behind\"}"

struct event_queue {
    muster_listener listener;
    void *user;
    pthread_t thread;

    pthread_mutex_t lock; /* Guards every field below it. */
    pthread_cond_t changed;
    byte_array waiting; /* Records of a kind, and of JSON with its NUL. */
    bool has_dropped;
    uint64_t added;     /* Events so far, counting those that were dropped. */
    uint64_t delivered; /* Of those, how many the listener is through with. */
    bool should_end;
};

/* The caller holds the lock, which is released while the listener runs. */
static void deliver(event_queue *self)
{
    thread_assert_locked(&self->lock);
    const byte_array taken = self->waiting;
    const bool has_dropped = self->has_dropped;
    const uint64_t added = self->added;
    self->waiting = (byte_array){0};
    self->has_dropped = false;
    pthread_mutex_unlock(&self->lock);
    span rest = {taken.at, taken.count};
    for (record next; records_next(&rest, &next);) {
        self->listener(self->user, next.text, next.data.data);
    }
    if (has_dropped) {
        self->listener(self->user, "warning", DROPPED);
    }
    free(taken.at);
    pthread_mutex_lock(&self->lock);
    self->delivered = added;
    pthread_cond_broadcast(&self->changed);
}

static void serve(void *context)
{
    event_queue *self = context;
    LOCK_SCOPE(&self->lock);
    while (self->delivered < self->added || !self->should_end) {
        if (self->delivered < self->added) {
            deliver(self);
        } else {
            pthread_cond_wait(&self->changed, &self->lock);
        }
    }
}

muster_status event_queue_create(muster_listener listener, void *user, event_queue **out,
                                 muster_error *error)
{
    event_queue *self;
    TRY(ALLOCATE(&self, 1, error));
    *self = (event_queue){.listener = listener,
                          .user = user,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER};
    const muster_status status = thread_start(&self->thread, serve, self, error);
    if (status != MUSTER_OK) {
        free(self);
        return status;
    }
    *out = self;
    return MUSTER_OK;
}

void event_queue_add(void *user, const char *kind, const char *json)
{
    event_queue *self = user;
    const record event = {.text = kind, .data = {json, strlen(json) + 1}};
    muster_error ignored;
    LOCK_SCOPE(&self->lock);
    self->has_dropped |= self->waiting.count >= EVENT_QUEUE_MAX_BYTES ||
                         records_add(&self->waiting, event, &ignored) != MUSTER_OK;
    self->added++;
    pthread_cond_broadcast(&self->changed);
}

void event_queue_flush(event_queue *self)
{
    if (self == NULL || pthread_equal(pthread_self(), self->thread)) {
        return;
    }
    LOCK_SCOPE(&self->lock);
    for (const uint64_t added = self->added; self->delivered < added;) {
        pthread_cond_wait(&self->changed, &self->lock);
    }
}

void event_queue_free(event_queue *self)
{
    if (self == NULL) {
        return;
    }
    pthread_mutex_lock(&self->lock);
    self->should_end = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static void poll_caller(void *context)
{
    interrupts *self = context;
    if (clock_ns() < self->next_ns || gettid() != getpid()) {
        return;
    }
    self->next_ns = clock_ns() + ASK_EVERY_MS * NS_PER_MS;
    if (self->ask(self->user)) {
        self->count++;
        self->events->stop_wanted = true;
    }
}

void interrupts_attach(interrupts *self, job_events *events, muster_interrupt ask, void *user)
{
    *self = (interrupts){.events = events, .ask = ask, .user = user};
    events->poll = ask != NULL ? poll_caller : NULL;
    events->poll_context = self;
}
