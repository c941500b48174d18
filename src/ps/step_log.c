#include "ps/step_log.h"

bool step_log_confirm(step_log *self, slice_tag tag, const slice_outcome *outcome)
{
    assert(tag.index < tag.count && tag.count <= STORE_MAX_SLICES);
    if (atomic_exchange(&self->is_confirmed[tag.index], true)) {
        return false;
    }
    self->outcomes[tag.index] = *outcome;
    self->slices = tag.count;
    return ++self->confirmed == tag.count;
}

void step_log_end_step(step_log *self, uint64_t step, size_t slices, uint64_t ids,
                       uint64_t start_ns, uint64_t end_ns)
{
    step_record *record = &self->records[step % STEP_LOG_STEPS];
    *record = (step_record){
        .ids = ids, .apply_ns = end_ns - start_ns, .duration_ns = end_ns - self->applied_at_ns};
    for (size_t i = 0; i < slices; i++) {
        if (self->is_confirmed[i]) {
            slice_outcome_add(&record->slices, &self->outcomes[i]);
        }
    }
    memset(self->is_confirmed, 0, sizeof self->is_confirmed);
    self->slices = self->confirmed = 0;
    self->applied_at_ns = end_ns;
}
