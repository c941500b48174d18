#include "cache/event_record.h"

#include "base/thread.h"

#include <string.h>

static void keep(event_record *self, const char *kind, const json_t *fields)
{
    LOCK_SCOPE(&self->lock);
    json_array_append_new(self->kept, json_pack("[so]", kind, json_deep_copy(fields)));
}

static void pass_on(void *context, const char *kind, const json_t *fields)
{
    event_record *self = context;
    if (strcmp(kind, "progress") != 0) {
        keep(self, kind, fields);
    }
    job_events_event(self->outer, kind, json_incref((json_t *)fields));
}

static void follow_stop(void *context)
{
    event_record *self = context;
    if (job_events_check(self->outer, &(muster_error){{0}}) != MUSTER_OK) {
        self->events.stop_wanted = true;
    }
}

void event_record_open(event_record *self, job_events *outer)
{
    *self = (event_record){.events = job_events_make(NULL, NULL),
                           .outer = outer,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .kept = json_array()};
    self->events.tap = pass_on;
    self->events.poll = follow_stop;
    self->events.tap_context = self->events.poll_context = self;
    self->events.metrics = outer->metrics;
}

void event_record_replay(const json_t *kept, job_events *to)
{
    for (size_t i = 0; i < json_array_size(kept); i++) {
        const char *kind;
        json_t *fields;
        if (json_unpack(json_array_get(kept, i), "[so]", &kind, &fields) != 0) {
            continue;
        }
        /* A note's text is made safe for a terminal again, since it comes from a file. */
        if (strcmp(kind, "note") == 0 || strcmp(kind, "warning") == 0) {
            job_events_say(to, kind, "%s", json_text_at(fields, "text"));
        } else if (json_is_object(fields)) {
            job_events_event(to, kind, json_incref(fields));
        }
    }
}

void event_record_free(event_record *self)
{
    json_decref(self->kept);
    self->kept = NULL;
}
