#include "status/page_sink.h"

#include "base/thread.h"
#include "metrics/latest.h"

#include <pthread.h>

#define STATE_MARK "{STATE}"

static const unsigned char page_text[] = {
#include "page_text.inc"
};

struct page_sink {
    sink sink;
    atomic_int owners;    /* The monitor and the sink's queue. */
    pthread_mutex_t lock; /* Guards `latest` and `history`. */
    json_t *latest;
    history history;
};

static muster_status rewind_history(sink *base, const run_identity *run, uint64_t step,
                                    muster_error *error)
{
    page_sink *self = (page_sink *)base;
    LOCK_SCOPE(&self->lock);
    history_rewind(&self->history, step);
    return MUSTER_OK;
}

static muster_status take(sink *base, delivery *given, muster_error *error)
{
    page_sink *self = (page_sink *)base;
    LOCK_SCOPE(&self->lock);
    for (size_t i = 0; i < json_array_size(given->samples); i++) {
        given->lost += !latest_add(self->latest, json_array_get(given->samples, i));
        history_add(&self->history, json_array_get(given->samples, i));
    }
    json_array_clear(given->samples);
    return given->lost == 0 ? MUSTER_OK
                            : FAIL(error, MUSTER_NO_MEMORY,
                                   "events have too many different tags to count; put what varies "
                                   "in their fields");
}

static void release(sink *base)
{
    page_sink_release((page_sink *)base);
}

muster_status page_sink_create(page_sink **out, sink **feed, double *opened, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    page_sink *self = *out;
    self->sink =
        (sink){.name = "the status page", .rewind = rewind_history, .write = take, .free = release};
    self->owners = 2;
    self->latest = json_object();
    pthread_mutex_init(&self->lock, NULL);
    history_init(&self->history);
    *opened = self->history.origin;
    *feed = &self->sink;
    return MUSTER_OK;
}

void page_sink_recall(page_sink *self, const char *name, uint64_t step)
{
    LOCK_SCOPE(&self->lock);
    history_load(&self->history, name, step);
}

json_t *page_sink_describe(page_sink *self, uint64_t best_step)
{
    json_t *series = json_array();
    const char *key;
    const json_t *sample;
    LOCK_SCOPE(&self->lock);
    json_t *out = history_to_json(&self->history, best_step);
    json_object_foreach (self->latest, key, sample) {
        json_array_append_new(series, json_deep_copy(sample));
    }
    json_object_set_new(out, "series", series);
    return out;
}

muster_status page_sink_to_prometheus(page_sink *self, byte_array *out, muster_error *error)
{
    LOCK_SCOPE(&self->lock);
    return latest_to_prometheus(self->latest, out, error);
}

void page_sink_release(page_sink *self)
{
    if (self != NULL && --self->owners == 0) {
        history_free(&self->history);
        json_decref(self->latest);
        pthread_mutex_destroy(&self->lock);
        free(self);
    }
}

/* The state stands in a script element, which only a "<" could end or change. In JSON that can be
 * only within a string, where it has another spelling. */
muster_status page_write(const json_t *state, byte_array *out, muster_error *error)
{
    SCOPED(byte_array_free) byte_array json = {0};
    if (!sample_append_line(&json, state)) {
        return FAIL_MEMORY(error);
    }
    const char *text = (const char *)page_text;
    const char *mark = strstr(text, STATE_MARK);
    TRY(ARRAY_APPEND(out, text, (size_t)(mark - text), error));
    for (size_t i = 0; i < json.count; i++) {
        const span next = json.at[i] == '<' ? span_of("\\u003c") : (span){json.at + i, 1};
        TRY(ARRAY_APPEND(out, next.data, next.size, error));
    }
    const span rest = span_of(mark + strlen(STATE_MARK));
    return ARRAY_APPEND(out, rest.data, rest.size, error);
}
