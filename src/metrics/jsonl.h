/* The sink that keeps a run's metrics in a file, one JSON object a line. */
#ifndef MUSTER_METRICS_JSONL_H
#define MUSTER_METRICS_JSONL_H

#include "base/file.h"
#include "metrics/registry.h"

/* Opens `name` to append to it. First drops what a killed run wrote after `step`, and a last line
 * that was cut short, so that no step appears twice. */
MUST_USE muster_status jsonl_open(file *out, const char *name, uint64_t step, muster_error *error);

/* Appends what registry_collect() gives, each sample stamped with the time and `step`. */
MUST_USE muster_status jsonl_write(const file *out, registry *from, uint64_t step,
                                   muster_error *error);

#endif
