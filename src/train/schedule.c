#include "train/schedule.h"

void stopping_record(stopping *self, uint64_t step, const evaluation *scored, double least_gain)
{
    if (self->best_step == MANIFEST_NO_STEP || scored->loss < self->best.loss) {
        self->best_step = step;
        self->best = *scored;
    }
    if (isnan(self->plateau) || scored->loss < self->plateau - least_gain) {
        self->plateau = scored->loss;
        self->stale = 0;
    } else {
        self->stale++;
    }
}

json_t *stopping_to_json(const stopping *self)
{
    json_t *out = json_pack("{so sI sI}", "plateau", json_figure(self->plateau), "stale",
                            (json_int_t)self->stale, "most_stale", (json_int_t)self->most_stale);
    figures_store(&self->best, "best_", out);
    if (!isnan(self->parent.loss)) {
        figures_store(&self->parent, "parent_", out);
    }
    return out;
}

stopping stopping_from_json(const json_t *from, uint64_t best_step)
{
    return (stopping){.best_step = best_step,
                      .best = figures_load(from, "best_"),
                      .plateau = json_real_at(from, "plateau"),
                      .stale = json_count_at(from, "stale"),
                      .most_stale = json_count_at(from, "most_stale"),
                      .parent = figures_load(from, "parent_")};
}

stopping stopping_in_checkpoint(const manifest *saved)
{
    return stopping_from_json(json_object_get(saved->state, "stopping"), saved->best_step);
}

muster_status schedule_check(const schedule *planned, const char *length_flag,
                             const manifest *saved, const char *run, muster_error *error)
{
    const bool is_too_long = saved->step > planned->last_step;
    if (!is_too_long && stopping_in_checkpoint(saved).most_stale < planned->patience) {
        return MUSTER_OK;
    }
    return FAIL(error, MUSTER_INVALID,
                "%s has trained for %s steps (%.3g epochs), past where this %s%s would stop it. "
                "Raise that, choose another --out, or replace the run with --fresh",
                run, text_count(saved->step).text,
                (double)saved->step / (double)planned->steps_per_epoch,
                is_too_long ? length_flag : "--patience", is_too_long ? " or --max-steps" : "");
}
