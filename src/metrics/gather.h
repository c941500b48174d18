/* Moves what one process has measured into another's registry, as if it had been recorded there.
 * Counters add up and timers keep their percentiles, however often either side collects. */
#ifndef MUSTER_METRICS_GATHER_H
#define MUSTER_METRICS_GATHER_H

#include "base/array.h"
#include "base/text.h"
#include "metrics/registry.h"

/* Takes what is new out of a registry that nobody collects, and appends it to `out`. Appends
 * nothing if nothing is new. It suits member_settings.measure. */
void gather_export(registry *from, byte_array *out);

/* Adds one export, with `tags` on every sample. A tag of its own with one of those keys gets
 * "tag_" in front. What is malformed counts as dropped. */
void gather_merge(registry *into, const char *const *tags, span exported);

#endif
