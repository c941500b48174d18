/* The sink that the page, the report and Prometheus are served from. Safe from any thread. */
#ifndef MUSTER_STATUS_PAGE_SINK_H
#define MUSTER_STATUS_PAGE_SINK_H

#include "metrics/sink.h"
#include "status/history.h"

typedef struct page_sink page_sink;

/* It lasts until both page_sink_release() and the sink's `free`. Sets `opened` to the time that
 * its history counts from, in seconds since 1970. */
MUST_USE muster_status page_sink_create(page_sink **out, sink **feed, double *opened,
                                        muster_error *error);

/* Takes up the history that earlier processes left in a metrics.jsonl, up to `step`. */
void page_sink_recall(page_sink *self, const char *name, uint64_t step);

/* What history_to_json() gives, and the latest of each series under "series". */
json_t *page_sink_describe(page_sink *self, uint64_t best_step);
MUST_USE muster_status page_sink_to_prometheus(page_sink *self, byte_array *out,
                                               muster_error *error);

/* Accepts NULL. */
void page_sink_release(page_sink *self);

/* Appends the page as one file: its markup, style and script from page/, and the state to draw. */
MUST_USE muster_status page_write(const json_t *state, byte_array *out, muster_error *error);

#endif
