#include "serve/server_metrics.h"

#include "base/thread.h"
#include "metrics/latest.h"

static metric *find_requests(server_metrics *self, const http_route *route, unsigned code)
{
    return registry_metric(
        self->registry, METRIC_COUNTER, "requests",
        TAGS("route", route != NULL ? route->path : "other", "code", text_format("%u", code).text));
}

muster_status server_metrics_open(server_metrics *self, const http_route *routes,
                                  muster_error *error)
{
    self->routes = routes;
    self->latest = json_object();
    pthread_mutex_init(&self->lock, NULL);
    TRY(registry_create(&self->registry, error));
    size_t count = 0;
    while (routes[count].path != NULL) {
        count++;
    }
    TRY(ALLOCATE(&self->by_route, count, error));
    for (size_t i = 0; i < count; i++) {
        self->by_route[i] = (route_metrics){
            .requests = find_requests(self, &routes[i], HTTP_OK),
            .seconds = registry_metric(self->registry, METRIC_TIMER, "request_seconds",
                                       TAGS("route", routes[i].path))};
    }
    self->rows = registry_metric(self->registry, METRIC_COUNTER, "rows_scored", NULL);
    self->popular_lists = registry_metric(self->registry, METRIC_COUNTER, "popular_lists", NULL);
    return MUSTER_OK;
}

void server_metrics_count(server_metrics *self, const http_route *route, unsigned code,
                          uint64_t duration_ns)
{
    self->requests++;
    if (code != HTTP_OK) {
        metric_add(find_requests(self, route, code), 1);
        return;
    }
    const route_metrics *kept = &self->by_route[route - self->routes];
    metric_add(kept->requests, 1);
    metric_time(kept->seconds, duration_ns);
}

muster_status server_metrics_write(server_metrics *self, const char *name, const char *id,
                                   byte_array *out, muster_error *error)
{
    LOCK_SCOPE(&self->lock);
    process_usage_record(&self->usage, self->registry, NULL);
    json_auto_t *samples = registry_collect(self->registry);
    for (size_t i = 0; i < json_array_size(samples); i++) {
        latest_add(self->latest, json_array_get(samples, i));
    }
    /* The registry never forgets a series, so this one, which changes with each model, is added to
     * a copy of the table. */
    json_auto_t *shown = json_copy(self->latest);
    json_auto_t *info = json_pack("{ss ss s{ss ss} si}", "name", "model_info", "type", "gauge",
                                  "tags", "name", name, "model", id, "value", 1);
    return info != NULL && latest_add(shown, info) ? latest_to_prometheus(shown, out, error)
                                                   : FAIL_MEMORY(error);
}

void server_metrics_free(server_metrics *self)
{
    if (self->routes != NULL) {
        pthread_mutex_destroy(&self->lock);
    }
    json_decref(self->latest);
    free(self->by_route);
    registry_free(self->registry);
}
