/* A sink, the thread that runs it, and the bounded queue between it and those who publish. No
 * function here waits for the sink, except outlet_close() up to its deadline. */
#ifndef MUSTER_METRICS_OUTLET_H
#define MUSTER_METRICS_OUTLET_H

#include "metrics/sink.h"

#define OUTLET_MAX_BYTES ((size_t)16 << 20)
#define OUTLET_PATIENCE_MS 5000

typedef struct outlet outlet;

/* Counts of samples. */
typedef struct {
    char name[sizeof((sink *)NULL)->name];
    uint64_t sent;
    uint64_t queued;
    uint64_t dropped;
    muster_error trouble; /* The latest, or "" if there has been none. */
    bool is_failing;      /* That trouble still lasts. */
} outlet_figures;

/* Consumes `target`, even on failure. */
MUST_USE muster_status outlet_open(sink *target, outlet **out, muster_error *error);

/* Queues `count` lines of JSON, or drops them if there is no room. */
void outlet_offer(outlet *self, span lines, size_t count);

/* Queues a rewind, which is never dropped. */
void outlet_rewind(outlet *self, const run_place *run, uint64_t step);

outlet_figures outlet_count(outlet *self);

/* Starts the deadline for outlet_close(), so that many outlets can share one wait. */
void outlet_finish(outlet *self);

/* Waits until the queue is empty, the sink has failed, or it has had OUTLET_PATIENCE_MS. Time that
 * it has already spent without getting anywhere counts. What is left is dropped, and a sink that is
 * stuck in a system call is left to free itself. Consumes `self`. */
outlet_figures outlet_close(outlet *self);

#endif
