/* What `muster serve` measures, and its text for Prometheus. Every function is safe from any
 * thread. */
#ifndef MUSTER_SERVE_SERVER_METRICS_H
#define MUSTER_SERVE_SERVER_METRICS_H

#include "metrics/process_usage.h"
#include "net/http_server.h"

#include <pthread.h>
#include <stdatomic.h>

/* The metrics of the requests to one route that succeed. They are kept to save finding them. */
typedef struct {
    metric *requests;
    metric *seconds;
} route_metrics;

/* Starts as all zeros. */
typedef struct {
    registry *registry;
    const http_route *routes;       /* Borrowed. */
    route_metrics *by_route;        /* One for each of `routes`. */
    metric *rows;                   /* Counts the rows and candidates that have been scored. */
    metric *popular_lists;          /* Counts the recommendations that were the popular items. */
    atomic_uint_least64_t requests; /* That have been answered, on any route and with any code. */
    pthread_mutex_t lock;           /* Guards the fields below. */
    json_t *latest;                 /* As metrics/latest.h keeps it. */
    process_usage usage;
} server_metrics;

/* Free `self` even after a failure. */
MUST_USE muster_status server_metrics_open(server_metrics *self, const http_route *routes,
                                           muster_error *error);

/* Counts a reply. `route` is NULL if the request matched none. */
void server_metrics_count(server_metrics *self, const http_route *route, unsigned code,
                          uint64_t duration_ns);

/* Appends all metrics, and one that says that the model `id` is being served under `name`. */
MUST_USE muster_status server_metrics_write(server_metrics *self, const char *name, const char *id,
                                            byte_array *out, muster_error *error);

void server_metrics_free(server_metrics *self);

#endif
