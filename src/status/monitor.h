/* All that watches one job: its sinks, its live page and its report.
 *
 * While it is open, the job's events have a registry for every part to record in. Between
 * opening and closing, every function is safe from any thread.
 *
 * Cells of the input stay on this machine, and messages about the input quote them. So messages
 * are passed on only after monitor_begin(), and only up to their first quotation mark. */
#ifndef MUSTER_STATUS_MONITOR_H
#define MUSTER_STATUS_MONITOR_H

#include "checkpoint/claim.h"
#include "metrics/publisher.h"

typedef struct monitor monitor;

/* Only `events` is needed after monitor_open(). */
typedef struct {
    const char *command;
    const char *directory; /* Where the metrics and the report go. */
    job_events *events;
    const strings *urls; /* As --metrics takes them. */
    uint64_t every_ms;
    const char *http;  /* The live page's HOST:PORT, or NULL. */
    bool has_steps;    /* If not, each publication counts as a step. */
    bool holds_tables; /* The directory has tables, so the monitor's files start with "_". */
} monitor_settings;

/* A part of the job whose figures are fetched. Either function may run on any thread. */
typedef struct {
    void *subject;
    void (*measure)(void *subject, registry *into); /* Records its figures as metrics. */
    void (*describe)(void *subject, json_t *state); /* Adds to what the page draws. */
} monitor_source;

typedef enum {
    SOURCE_CLUSTER,
    SOURCE_LINK,
    SOURCE_COUNT,
} source_slot;

/* Writes nothing. No other thread may be using the job's events. */
MUST_USE muster_status monitor_open(const monitor_settings *settings, monitor **out,
                                    muster_error *error);

publisher *monitor_publisher(monitor *self);

/* Gives the page `value`, which this consumes, under `key`. */
void monitor_show(monitor *self, const char *key, json_t *value);

/* Records the event "importance", and consumes its `fields`. The page gets them directly as well,
 * since a job that was only recalled adds nothing to its metrics. */
void monitor_record_importance(monitor *self, json_t *fields);

void monitor_attach(monitor *self, source_slot slot, monitor_source source);
/* Takes the source's last figures, after which its subject may go. Accepts NULL. */
void monitor_detach(monitor *self, source_slot slot);

/* The job is accepted, and goes on from `step`. `owner` is borrowed until the end. `id` is the same
 * after a resume, or "". */
void monitor_begin(monitor *self, const claim *owner, const char *id, uint64_t step);

/* In place of monitor_begin(), for a job that had ended at `step`. Its metrics stay as they are,
 * and so does a report that says that it finished. */
void monitor_recall(monitor *self, const claim *owner, uint64_t step);

/* Flushes the sinks within their deadline, and writes the report of a job that has begun. Adds
 * `metrics_dropped` to `result`, which may be NULL, if any were. No other thread may be using the
 * job's events. Consumes `self`. Accepts NULL. */
void monitor_close(monitor *self, muster_status outcome, const char *reason, json_t *result);

#endif
