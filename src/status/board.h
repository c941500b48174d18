/* The sink that the page, the report and Prometheus are served from. Safe from any thread. */
#ifndef MUSTER_STATUS_BOARD_H
#define MUSTER_STATUS_BOARD_H

#include "metrics/sink.h"

typedef struct board board;

/* The board lasts until both board_release() and the sink's `free`. */
MUST_USE muster_status board_create(board **out, sink **feed, muster_error *error);

/* Takes up the history that earlier processes left in a metrics.jsonl, up to `step`. */
void board_recall(board *self, const char *name, uint64_t step);

/* The history, and the latest of each series under "series". */
json_t *board_describe(board *self);
MUST_USE muster_status board_to_prometheus(board *self, byte_array *out, muster_error *error);

/* When it was created, in seconds since 1970. A `start` event says so in its field `opened`. */
double board_opened(const board *self);

/* Accepts NULL. */
void board_release(board *self);

#endif
