/* A worker's side of the farm: the batch in hand, its model, and answers that are yet to be sent.
 */
#ifndef MUSTER_RUNTIME_SHIFT_H
#define MUSTER_RUNTIME_SHIFT_H

#include "runtime/line.h"
#include "runtime/records.h"

/* Starts as all zeros. */
typedef struct {
    muster_farm_batch batch;
    ARRAY(muster_farm_job) jobs;
    ARRAY(bool) is_answered;
    size_t open;
    size_t next; /* Where to look first: jobs are mostly answered in order. */
    byte_array
        with_model; /* The reply that brought the model, and the latest if that is another. */
    byte_array latest;
    byte_array answers;
    uint64_t flushed_ns;
} shift;

/* Leaves *out alone if there are no more jobs. */
MUST_USE muster_status shift_take(shift *self, line *desk, size_t most,
                                  const muster_farm_batch **out, muster_error *error);

/* Answers that come in quick succession are sent together. */
MUST_USE muster_status shift_answer(shift *self, line *desk, record answer, muster_error *error);
MUST_USE muster_status shift_flush(shift *self, line *desk, muster_error *error);

void shift_free(shift *self);

#endif
