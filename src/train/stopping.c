#include "train/stopping.h"

void stopping_record(stopping *self, uint64_t step, const score_report *scored, double least_gain)
{
    if (self->best_step == MANIFEST_NO_STEP || scored->logloss < self->best_logloss) {
        self->best_step = step;
        self->best_logloss = scored->logloss;
        self->best_auc = scored->auc;
    }
    if (isnan(self->plateau) || scored->logloss < self->plateau - least_gain) {
        self->plateau = scored->logloss;
        self->stale = 0;
    } else {
        self->stale++;
    }
}

json_t *stopping_to_json(const stopping *self)
{
    return json_pack("{so so so sI sI}", "best_logloss", json_figure(self->best_logloss),
                     "best_auc", json_figure(self->best_auc), "plateau", json_figure(self->plateau),
                     "stale", (json_int_t)self->stale, "most_stale", (json_int_t)self->most_stale);
}

stopping stopping_from_json(const json_t *from, uint64_t best_step)
{
    return (stopping){best_step,
                      json_real_at(from, "best_logloss"),
                      json_real_at(from, "best_auc"),
                      json_real_at(from, "plateau"),
                      json_count_at(from, "stale"),
                      json_count_at(from, "most_stale")};
}
