#include "coordinator/coordinator.h"

muster_status coordinator_take_directory(coordinator *self, const char *run, uint64_t probed,
                                         const control_server_settings *settings,
                                         control_handlers handlers, const _Atomic uint64_t *step,
                                         muster_error *error)
{
    assert(self->control == NULL);
    const served_run served = {
        .owner = &self->owner, .handlers = handlers, .activity = &self->activity, .step = step};
    TRY(claim_take(&self->owner, run, probed, error));
    return control_server_open(settings, &served, &self->control, error);
}

void coordinator_watch(coordinator *self, monitor *watching)
{
    assert(self->control != NULL);
    const monitor_source source = {.subject = self->control,
                                   .measure = control_server_measure,
                                   .describe = control_server_describe};
    monitor_attach(watching, SOURCE_CLUSTER, source);
}

void coordinator_end(coordinator *self, monitor *watching, muster_status outcome,
                     const char *reason, bool was_refused)
{
    monitor_detach(watching, SOURCE_CLUSTER);
    control_server_close(self->control, outcome, reason, was_refused);
    self->control = NULL;
}
