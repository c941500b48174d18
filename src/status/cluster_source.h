/* A run's members, as its coordinator watches them, and what each sends of itself. */
#ifndef MUSTER_STATUS_CLUSTER_SOURCE_H
#define MUSTER_STATUS_CLUSTER_SOURCE_H

#include "cluster/hub.h"
#include "cluster/member.h"
#include "status/monitor.h"

/* Without `has_members`, it only says what the coordinator waits for. */
monitor_source cluster_source(hub *links, bool has_members);

/* Has the hub put what members measure into the registry, tagged with `role` and `member`. */
void cluster_gather(hub_settings *settings, registry *into);

/* member_run(), with a registry on the member's watcher whose content goes to the coordinator. */
MUST_USE muster_status member_run_measured(member_settings settings, muster_error *error);

#endif
