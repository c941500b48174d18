/* The chief's side of a program's run: a tenant of its hub, which answers the calls on every line.
 *
 * It alone decides who has met, and whether the run has failed, so all ranks get the same answer.
 * These functions are for the chief's own threads, any number of them. */
#ifndef MUSTER_RUNTIME_DESK_H
#define MUSTER_RUNTIME_DESK_H

#include "cluster/hub.h"
#include "metrics/registry.h"
#include "runtime/gate.h"
#include "runtime/reports.h"

#include <muster/run.h>

typedef struct desk desk;

typedef struct {
    size_t size;
    uint64_t timeout_ms;
    uint64_t start_timeout_ms;
    uint64_t vacancy_ms; /* For which a lost rank, or the last worker, may yet be replaced. */
    watcher *watcher;    /* These two are borrowed. */
    const reporter *supervisor;
} desk_settings;

MUST_USE muster_status desk_create(const desk_settings *settings, desk **out, muster_error *error);
/* After its hub has closed. Accepts NULL. */
void desk_free(desk *self);

const tenant *desk_tenant(desk *self);
gate_address desk_gate(const desk *self);

/* Before the first briefing. Takes the content of `states`, from the checkpoint of `step`, which is
 * 0 if there is none. */
MUST_USE muster_status desk_begin(desk *self, hub *host, uint64_t step, byte_array *states,
                                  muster_error *error);

/* Adds what a member has measured to the totals that all get at the end. */
void desk_add_metrics(desk *self, span measured);
/* Records the farm's figures. */
void desk_measure(desk *self, registry *into);

/* Once the chief's SAVE is answered, the first replaces `out` with the ranks' states. The second
 * tells the others how the checkpoint went. */
void desk_take_states(desk *self, byte_array *out);
void desk_end_save(desk *self, bool is_saved, muster_status status, const char *reason);

MUST_USE muster_status desk_publish(desk *self, span model, uint64_t *version, muster_error *error);
MUST_USE muster_status desk_submit(desk *self, span data, const muster_farm_options *options,
                                   uint64_t *id, muster_error *error);
MUST_USE muster_status desk_collect(desk *self, uint64_t id, uint64_t timeout_ms,
                                    muster_farm_result *out, muster_error *error);

/* Fails the run with MUSTER_FAILED, which ends every wait. */
void desk_abandon(desk *self, const char *reason);

/* Ends the farm, waits for the other ranks to finish unless `own` is a failure, and gives the run's
 * outcome. The hub is not woken afterwards. */
MUST_USE muster_status desk_finish(desk *self, muster_status own, const char *reason,
                                   muster_error *error);

#endif
