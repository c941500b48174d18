#include "metrics/sink_queue.h"

#include "base/machine.h"
#include "base/thread.h"

#include <stdio.h>

#define DELIVERY_BYTES ((size_t)1 << 20)
#define FIRST_PAUSE_MS 50
#define LONGEST_PAUSE_MS 4000
#define ABANDON_MS 200 /* How long a sink gets to notice that it is abandoned. */
#define NO_REWIND UINT64_MAX

/* An entry of the queue: the lines of one publication, or a rewind. */
typedef struct queue_entry {
    struct queue_entry *next;
    uint64_t rewind_step; /* NO_REWIND for an entry with lines. */
    size_t size;
    size_t taken; /* The bytes of `lines` that have gone to the sink. */
    char lines[];
} queue_entry;

struct sink_queue {
    sink *sink;
    pthread_t thread;
    atomic_bool is_abandoned;

    pthread_mutex_t lock; /* Guards what can change. It is never held while the sink runs. */
    pthread_cond_t changed;
    queue_entry *first;
    queue_entry *last;
    size_t bytes;
    run_identity run;
    bool awaits_rewind;      /* Nothing goes out before the first rewind. */
    uint64_t first_step;     /* Of the first rewind, while that is yet to be done. */
    uint64_t stuck_since_ns; /* When the current delivery began; 0 if there is none. */
    uint64_t deadline_ns;    /* 0 until sink_queue_finish(). */
    bool has_ended;
    bool frees_itself; /* sink_queue_close() gave up waiting for the thread. */
    sink_queue_figures figures;
};

static void drop_first(sink_queue *self)
{
    queue_entry *done = self->first;
    self->first = done->next;
    self->last = self->first != NULL ? self->last : NULL;
    self->bytes -= done->size;
    free(done);
}

static void release(sink_queue *self)
{
    while (self->first != NULL) {
        drop_first(self);
    }
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static bool is_fenced(const sink *target, const run_identity *run)
{
    return target->writes_files && run->guard.text[0] != '\0' && !path_exists(run->guard.text);
}

static void note_outcome(sink_queue *self, muster_status status, const muster_error *error)
{
    self->figures.is_failing = status != MUSTER_OK;
    if (status != MUSTER_OK) {
        self->figures.trouble = *error;
    }
}

/* Releases the lock while the sink runs. */
static void rewind_sink(sink_queue *self, uint64_t step)
{
    thread_assert_locked(&self->lock);
    const run_identity run = self->run;
    muster_error error;

    self->stuck_since_ns = clock_ns();
    pthread_mutex_unlock(&self->lock);
    const muster_status status = is_fenced(self->sink, &run)
                                     ? MUSTER_OK
                                     : self->sink->rewind(self->sink, &run, step, &error);
    pthread_mutex_lock(&self->lock);
    self->stuck_since_ns = 0;
    if (status != MUSTER_OK) {
        note_outcome(self, status, &error);
    }
}

/* Whole lines from the front of the queue, up to a rewind. Only this thread frees entries. */
static json_t *take_samples(sink_queue *self, uint64_t least_step)
{
    thread_assert_locked(&self->lock);
    json_t *samples = json_array();
    size_t bytes = 0;
    while (self->first != NULL && self->first->rewind_step == NO_REWIND && bytes < DELIVERY_BYTES) {
        queue_entry *next = self->first;
        uint64_t unread = 0;
        pthread_mutex_unlock(&self->lock);
        while (next->taken < next->size && bytes < DELIVERY_BYTES) {
            const char *line = next->lines + next->taken;
            const size_t size = (size_t)((const char *)rawmemchr(line, '\n') - line) + 1;
            json_t *sample = json_loadb(line, size, 0, NULL);
            if (json_count_at(sample, "step") < least_step) {
                json_object_set_new(sample, "step", json_integer((json_int_t)least_step));
            }
            unread += json_array_append_new(samples, sample) != 0;
            next->taken += size;
            bytes += size;
        }
        pthread_mutex_lock(&self->lock);
        self->figures.queued -= unread;
        self->figures.dropped += unread;
        if (next->taken == next->size) {
            drop_first(self);
        }
    }
    return samples;
}

/* Offers samples until the sink has taken them. Releases the lock while the sink runs. */
static void deliver(sink_queue *self, uint64_t least_step)
{
    thread_assert_locked(&self->lock);
    const run_identity run = self->run;
    delivery given = {.samples = take_samples(self, least_step),
                      .is_abandoned = &self->is_abandoned};
    self->stuck_since_ns = clock_ns();
    for (uint64_t pause_ms = FIRST_PAUSE_MS; !self->is_abandoned; pause_ms *= 2) {
        const size_t offered = json_array_size(given.samples);
        muster_error error;
        muster_status status = MUSTER_OK;
        given.lost = 0;
        pthread_mutex_unlock(&self->lock);
        if (is_fenced(self->sink, &run)) {
            json_array_clear(given.samples);
        } else {
            status = self->sink->write(self->sink, &given, &error);
        }
        pthread_mutex_lock(&self->lock);
        const size_t left = json_array_size(given.samples);
        self->figures.queued -= offered - left;
        self->figures.dropped += given.lost;
        self->figures.sent += offered - left - given.lost;
        if (status != MUSTER_OK || given.lost == 0) {
            note_outcome(self, status, &error);
        }
        if (left == 0 || (status != MUSTER_OK && self->deadline_ns != 0)) {
            self->is_abandoned = self->is_abandoned || left > 0;
            break;
        }
        pause_ms = left < offered ? FIRST_PAUSE_MS : MIN(pause_ms, LONGEST_PAUSE_MS);
        /* New samples do not cut a pause short. The end of the run does, once. */
        const uint64_t until_ns = clock_ns() + pause_ms * NS_PER_MS;
        for (const uint64_t deadline_ns = self->deadline_ns;
             clock_ns() < until_ns && self->deadline_ns == deadline_ns && !self->is_abandoned;) {
            thread_pause(&self->changed, &self->lock, FIRST_PAUSE_MS);
        }
    }
    self->stuck_since_ns = 0;
    json_decref(given.samples);
}

static void serve(void *context)
{
    sink_queue *self = context;
    uint64_t least_step = 0; /* What waited for the first rewind belongs to its step. */
    pthread_mutex_lock(&self->lock);
    while (!self->is_abandoned) {
        const bool may_write = self->first != NULL && !self->awaits_rewind;
        if (self->first_step != NO_REWIND) {
            least_step = self->first_step;
            self->first_step = NO_REWIND;
            rewind_sink(self, least_step);
        } else if (may_write && self->first->rewind_step != NO_REWIND) {
            const uint64_t step = self->first->rewind_step;
            drop_first(self);
            least_step = 0;
            rewind_sink(self, step);
        } else if (may_write) {
            deliver(self, least_step);
        } else if (self->deadline_ns != 0) {
            break;
        } else {
            pthread_cond_wait(&self->changed, &self->lock);
        }
    }
    pthread_mutex_unlock(&self->lock);
    self->sink->free(self->sink);

    pthread_mutex_lock(&self->lock);
    const bool frees_itself = self->frees_itself;
    self->has_ended = true;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
    if (frees_itself) {
        release(self);
    }
}

muster_status sink_queue_open(sink *target, sink_queue **out, muster_error *error)
{
    sink_queue *self;
    muster_status status = ALLOCATE(&self, 1, error);
    if (status == MUSTER_OK) {
        *self = (sink_queue){.sink = target,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .changed = PTHREAD_COND_INITIALIZER,
                             .first_step = NO_REWIND,
                             .awaits_rewind = target->writes_files};
        snprintf(self->figures.name, sizeof self->figures.name, "%s", target->name);
        text_make_printable(self->figures.name);
        status = thread_start(&self->thread, serve, self, error);
    }
    if (status != MUSTER_OK) {
        target->free(target);
        free(self);
        return status;
    }
    *out = self;
    return MUSTER_OK;
}

static bool enqueue(sink_queue *self, span lines, uint64_t rewind_step)
{
    thread_assert_locked(&self->lock);
    queue_entry *added = malloc(sizeof *added + lines.size);
    if (added == NULL) {
        return false;
    }
    *added = (queue_entry){.rewind_step = rewind_step, .size = lines.size};
    memcpy(added->lines, lines.data, lines.size);
    *(self->last != NULL ? &self->last->next : &self->first) = added;
    self->last = added;
    self->bytes += lines.size;
    return true;
}

void sink_queue_offer(sink_queue *self, span lines, size_t count)
{
    LOCK_SCOPE(&self->lock);
    if (self->bytes + lines.size <= SINK_QUEUE_MAX_BYTES && enqueue(self, lines, NO_REWIND)) {
        self->figures.queued += count;
    } else {
        self->figures.dropped += count;
    }
    pthread_cond_broadcast(&self->changed);
}

void sink_queue_rewind(sink_queue *self, const run_identity *run, uint64_t step)
{
    LOCK_SCOPE(&self->lock);
    if (self->awaits_rewind) {
        self->first_step = step;
    } else if (self->last != NULL && self->last->rewind_step != NO_REWIND) {
        self->last->rewind_step = MIN(self->last->rewind_step, step);
    } else if (!enqueue(self, span_of(""), step)) {
        self->is_abandoned = true; /* Without the rewind, the sink would get steps twice. */
    }
    self->run = *run;
    self->awaits_rewind = false;
    pthread_cond_broadcast(&self->changed);
}

static sink_queue_figures count(const sink_queue *self)
{
    sink_queue_figures figures = self->figures;
    const bool is_stuck = self->stuck_since_ns != 0 &&
                          clock_ns() - self->stuck_since_ns >= SINK_QUEUE_PATIENCE_MS * NS_PER_MS;
    if (is_stuck && !figures.is_failing) {
        error_format(&figures.trouble, "it is busy or does not answer");
        figures.is_failing = true;
    } else if (figures.dropped > 0 && figures.trouble.text[0] == '\0') {
        error_format(&figures.trouble, "samples come faster than it takes them");
    }
    return figures;
}

sink_queue_figures sink_queue_count(sink_queue *self)
{
    LOCK_SCOPE(&self->lock);
    return count(self);
}

void sink_queue_finish(sink_queue *self)
{
    LOCK_SCOPE(&self->lock);
    if (self->deadline_ns == 0) {
        self->deadline_ns = (self->stuck_since_ns != 0 ? self->stuck_since_ns : clock_ns()) +
                            SINK_QUEUE_PATIENCE_MS * NS_PER_MS;
    }
    pthread_cond_broadcast(&self->changed);
}

static void await_end(sink_queue *self, uint64_t deadline_ns)
{
    thread_assert_locked(&self->lock);
    for (uint64_t now_ns; !self->has_ended && (now_ns = clock_ns()) < deadline_ns;) {
        thread_pause(&self->changed, &self->lock, divide_up(deadline_ns - now_ns, NS_PER_MS));
    }
}

sink_queue_figures sink_queue_close(sink_queue *self)
{
    sink_queue_finish(self);
    pthread_mutex_lock(&self->lock);
    await_end(self, self->deadline_ns);
    sink_queue_figures figures = count(self);
    if (!self->awaits_rewind && figures.queued > 0) {
        figures.dropped += figures.queued;
        if (figures.trouble.text[0] == '\0') {
            error_format(&figures.trouble, "it did not take the last samples in time");
        }
    }
    figures.queued = 0;
    self->is_abandoned = true;
    pthread_cond_broadcast(&self->changed);
    await_end(self, clock_ns() + ABANDON_MS * NS_PER_MS);
    const pthread_t thread = self->thread;
    const bool has_ended = self->has_ended;
    self->frees_itself = !has_ended;
    pthread_mutex_unlock(&self->lock);
    if (has_ended) {
        pthread_join(thread, NULL);
        release(self);
    } else {
        pthread_detach(thread);
    }
    return figures;
}
