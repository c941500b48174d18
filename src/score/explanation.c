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

/* The columns in which row number `step` of a cycle has the explained row's cells. */
static range kept_in_step(size_t step, size_t columns)
{
    return (range){.begin = MAX(step, columns) - columns, .end = MIN(step, columns)};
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
            const range kept = kept_in_step(step, count);
            TRY(row_columns_mix(columns, columns->blank.at, row, kept.begin, kept.end, words,
                                error));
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

/* The same for row number `row` of a two-tower model's workspace. */
static muster_status score_tower_cycle(explanation *self, const engine *with,
                                       const engine_workspace *work, size_t row,
                                       muster_error *error)
{
    const tower_model of = engine_towers(with);
    const uint64_t *words = work->rows.at[row];
    const tower_pair pair = {.query = tower_model_query(of, &work->encoded, row, words),
                             .item = tower_model_row_item(of, words)};
    const size_t count = with->columns.all.count;
    for (size_t step = 0; step < 2 * count; step++) {
        TRY(tower_mixer_score(&self->towers, of, &with->columns, kept_in_step(step, count), &pair,
                              &self->scores.at[step], error));
    }
    return MUSTER_OK;
}

muster_status explanation_compute(explanation *self, const engine *with,
                                  const engine_workspace *work, muster_error *error)
{
    const row_list *rows = &work->rows;
    const size_t count = with->columns.all.count;
    const size_t heads = engine_heads(with);
    TRY(ARRAY_RESERVE(&self->scores, 2 * count * heads, error));
    TRY(ARRAY_RESERVE(&self->contributions, rows->count * heads * explanation_width(with), error));
    float *out = self->contributions.at;
    for (size_t row = 0; row < rows->count; row++) {
        TRY(with->plan.layout.has_towers ? score_tower_cycle(self, with, work, row, error)
                                         : score_cycle(self, with, rows->at[row], error));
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

static muster_status explain_cells(const engine *with, const char *const *cells, size_t rows,
                                   float *contributions, muster_error *error)
{
    SCOPED(engine_workspace_free) engine_workspace work = {0};
    SCOPED(explanation_free) explanation self = {0};
    const size_t width = engine_heads(with) * explanation_width(with);
    for (size_t first = 0; first < rows; first += work.rows.count) {
        TRY(engine_encode_cells(with, cells, rows, first, &work, error));
        TRY(explanation_compute(&self, with, &work, error));
        memcpy(contributions + first * width, self.contributions.at,
               work.rows.count * width * sizeof *contributions);
    }
    return MUSTER_OK;
}

muster_status explanation_of_cells(const engine *with, const char *const *cells, size_t rows,
                                   float *contributions, muster_error *error)
{
    const locale_t callers_locale = uselocale(with->c_locale);
    const unsigned callers_mode = float_mode_enter();
    const muster_status status = explain_cells(with, cells, rows, contributions, error);
    float_mode_leave(callers_mode);
    uselocale(callers_locale);
    return status;
}

void explanation_free(explanation *self)
{
    tower_mixer_free(&self->towers);
    free(self->contributions.at);
    engine_workspace_free(&self->mixed);
    free(self->scores.at);
}
