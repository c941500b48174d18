/* The part of the chief service for what ranks wait for together: settings, barriers, checkpoints
 * and the finish. The caller of each function holds the service's lock. */
#ifndef MUSTER_RUNTIME_COLLECTIVE_H
#define MUSTER_RUNTIME_COLLECTIVE_H

#include "runtime/service_state.h"

/* Publishes a setting. A name can be used only once. */
MUST_USE muster_status collective_add_setting(chief_service *self, const char *name, span value,
                                              muster_error *error);

/* Takes a rank's `state`, once its call to save has begun to wait. */
void collective_on_save(chief_service *self, program_process *from, span state);

/* Replies with the state that the process had in the checkpoint that the run resumed from. */
void collective_on_load(chief_service *self, program_process *from);

/* Answers those whose wait for a setting, a barrier or a checkpoint is over. */
void collective_answer_waiters(chief_service *self, uint64_t now_ms);

#endif
