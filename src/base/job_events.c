#include "base/job_events.h"

#include "base/machine.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

void job_events_event(job_events *self, const char *kind, json_t *fields)
{
    if (self->tap != NULL) {
        self->tap(self->tap_context, kind, fields);
    }
    char *text = self->listener != NULL ? json_dumps(fields, JSON_COMPACT) : NULL;
    if (text != NULL) {
        pthread_mutex_lock(&self->lock);
        self->listener(self->user, kind, text);
        pthread_mutex_unlock(&self->lock);
    }
    free(text);
    json_decref(fields);
}

void job_events_say(job_events *self, const char *kind, const char *format, ...)
{
    char text[2 * sizeof(muster_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    text_make_printable(text);
    job_events_event(self, kind, json_pack("{ss}", "text", text));
}

void job_events_progress(job_events *self, const char *stage, uint64_t done, uint64_t total)
{
    const uint64_t now_ns = clock_ns();
    pthread_mutex_lock(&self->lock);
    const bool due = now_ns >= self->next_progress_ns;
    if (due) {
        self->next_progress_ns = now_ns + 100 * NS_PER_MS;
    }
    pthread_mutex_unlock(&self->lock);
    if (due) {
        job_events_event(self, "progress",
                         json_pack("{ss sI sI}", "stage", stage, "done", (json_int_t)done, "total",
                                   (json_int_t)total));
    }
}

muster_status job_events_check(const job_events *self, muster_error *error)
{
    if (self->poll != NULL) {
        self->poll(self->poll_context);
    }
    return self->stop_wanted ? FAIL(error, MUSTER_STOPPED, "stopped") : MUSTER_OK;
}
