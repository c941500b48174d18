#include "status/link_source.h"

static void measure(void *subject, registry *into)
{
    const bridge_figures figures = bridge_count(subject);
    registry_reach(into, "bridge_sent", figures.sent);
    registry_reach(into, "bridge_received", figures.received);
    registry_reach(into, "bridge_resent", figures.resent);
    registry_reach(into, "bridge_reconnections", figures.reconnections);
    registry_set(into, "bridge_queue_depth", NULL, (double)figures.unacknowledged);
    registry_set(into, "bridge_up", NULL, figures.is_up);
}

static void describe(void *subject, json_t *state)
{
    bridge_figures figures = bridge_count(subject);
    text_make_printable(figures.obstacle.text);
    json_object_set_new(state, "link",
                        json_pack("{sb ss sf}", "up", figures.is_up, "obstacle",
                                  figures.obstacle.text, "waiting_seconds",
                                  (double)figures.waiting_ns / 1e9));
}

monitor_source link_source(bridge *link)
{
    return (monitor_source){.subject = link, .measure = measure, .describe = describe};
}
