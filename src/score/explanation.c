#include "score/explanation.h"

#include "graph/loss.h"

static float additive_score(const head_rule *rule, float logit)
{
    if (rule->loss == LOSS_LOGISTIC) {
        return head_unsampled_logit(rule, logit);
    }
    const float prediction = head_prediction(rule, logit);
    return rule->loss == LOSS_SQUARED ? prediction : (float)repeatable_log(prediction);
}

/* Scores a cycle of 2 * columns rows. It begins at the blank row, takes the cells of `row` in order
 * until it is `row`, and then gives them up in the same order. Read backwards, that second half
 * takes the cells in reverse order. */
static muster_status score_cycle(explanation *self, const engine *with, const uint64_t *row,
                                 muster_error *error)
{
    const row_columns *columns = &with->columns;
    const size_t count = columns->all.count;
    const size_t heads = engine_heads(with);
    u64_array *words = &self->mixed.encoded.words;
    for (size_t done = 0; done < 2 * count; done += self->mixed.rows.count) {
        words->count = 0;
        for (size_t step = done; step < MIN(2 * count, done + ENGINE_SLICE_ROWS); step++) {
            TRY(row_columns_mix(columns, columns->blank.at, row, MAX(step, count) - count,
                                MIN(step, count), words, error));
        }
        TRY(engine_list_rows(with, &self->mixed, words, error));
        TRY(engine_compute_logits(with, &self->mixed, error));
        for (size_t i = 0; i < self->mixed.rows.count * heads; i++) {
            self->scores.at[done * heads + i] =
                additive_score(&with->model->heads[i % heads], self->mixed.logits.at[i]);
        }
    }
    return MUSTER_OK;
}

muster_status explanation_compute(explanation *self, const engine *with, const row_list *rows,
                                  muster_error *error)
{
    const size_t count = with->columns.all.count;
    const size_t heads = engine_heads(with);
    TRY(ARRAY_RESERVE(&self->scores, 2 * count * heads, error));
    TRY(ARRAY_RESERVE(&self->contributions, rows->count * heads * explanation_width(with), error));
    float *out = self->contributions.at;
    for (size_t row = 0; row < rows->count; row++) {
        TRY(score_cycle(self, with, rows->at[row], error));
        for (size_t head = 0; head < heads; head++) {
            const float *scores = self->scores.at + head;
            for (size_t i = 0; i < count; i++) {
                const size_t next = i + 1 < count ? count + i + 1 : 0; /* The cycle closes. */
                const float taking = scores[(i + 1) * heads] - scores[i * heads];
                const float giving_up = scores[(count + i) * heads] - scores[next * heads];
                *out++ = (taking + giving_up) / 2;
            }
            *out++ = scores[0];
        }
    }
    return MUSTER_OK;
}

void explanation_free(explanation *self)
{
    free(self->contributions.at);
    engine_workspace_free(&self->mixed);
    free(self->scores.at);
}
