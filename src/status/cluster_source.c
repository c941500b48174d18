#include "status/cluster_source.h"

#include "metrics/gather.h"
#include "metrics/vitals.h"

typedef struct {
    registry *registry;
    vitals vitals;
} member_meter;

static void measure_members(void *subject, registry *into)
{
    const hub_figures figures = hub_count(subject);
    registry_set(into, "members", TAGS("role", "worker"), (double)figures.workers);
    registry_set(into, "members", TAGS("role", "server"), (double)figures.servers);
    metric_reach(registry_metric(into, METRIC_COUNTER, "leases_reissued", NULL),
                 figures.leases_reissued);
    metric_reach(registry_metric(into, METRIC_COUNTER, "restarts", NULL), figures.restarts);
}

static void describe_members(void *subject, json_t *state)
{
    json_t *status = hub_describe(subject);
    json_object_set(state, "members", json_object_get(status, "members"));
    json_decref(status);
}

monitor_source cluster_source(hub *links, bool has_members)
{
    return (monitor_source){links, has_members ? measure_members : NULL, describe_members};
}

static void merge(void *context, member_role role, const char *name, span measured)
{
    gather_merge(context, TAGS("role", role_name(role), "member", name), measured);
}

void cluster_gather(hub_settings *settings, registry *into)
{
    settings->on_metrics = merge;
    settings->metrics_context = into;
}

/* The vitals set the pace, so that a large cluster does not keep its hub's thread busy. */
static void export(void *context, bool is_last, byte_array *out)
{
    member_meter *self = context;
    if (vitals_record(&self->vitals, self->registry, NULL) || is_last) {
        gather_export(self->registry, out);
    }
}

muster_status member_run_measured(member_settings settings, muster_error *error)
{
    member_meter meter = {0};
    TRY(registry_create(&meter.registry, error));
    settings.watcher->metrics = meter.registry;
    settings.measure = export;
    settings.measure_context = &meter;
    const muster_status status = member_run(&settings, error);
    settings.watcher->metrics = NULL;
    registry_free(meter.registry);
    return status;
}
