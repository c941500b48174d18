#include "forest/scoring.h"

static void answer_questions(const forest *self, binned_rows rows, float *cut)
{
    const size_t row_bytes = forest_cut_width(self, false) * sizeof *cut;
    uint8_t *bits = memset(cut, 0, rows.count * row_bytes);
    for (size_t row = 0; row < rows.count; row++, bits += row_bytes) {
        for (size_t question = 0; question < self->trees.count; question++) {
            const bool answer = forest_answer(self, question, rows.at + row * rows.stride);
            bits[question / 8] |= (uint8_t)(answer << question % 8);
        }
    }
}

/* Gives each row its answers to `count` questions from number `first` on. */
static void take_answers(const forest *self, const float *cut, size_t first, size_t count,
                         binned_rows rows)
{
    const size_t row_bytes = forest_cut_width(self, true) * sizeof *cut;
    for (size_t row = 0; count > 0 && row < rows.count; row++) {
        const uint8_t *bits = (const uint8_t *)cut + row * row_bytes;
        uint8_t *answers = rows.at + row * rows.stride + self->binning.features.count;
        for (size_t i = 0; i < count; i++) {
            answers[i] = bits[(first + i) / 8] >> (first + i) % 8 & 1;
        }
    }
}

muster_status forest_score(const forest *self, const row_layout *layout, const slice_job *job,
                           byte_array *scratch, muster_error *error)
{
    assert(job->kind == SLICE_HOLDER_WHOLE || self->questions == 0);
    binned_rows rows = {.count = job->count,
                        .stride = MAX(self->binning.features.count + self->most_questions, 1)};
    TRY(ARRAY_RESERVE(scratch, rows.count * rows.stride, error));
    rows.at = (uint8_t *)scratch->at;
    for (size_t row = 0; row < rows.count; row++) {
        binning_apply(&self->binning, layout, job->rows[row], rows.at + row * rows.stride);
    }
    if (job->kind == SLICE_PARTNER_FORWARD) {
        answer_questions(self, rows, job->made);
        return MUSTER_OK;
    }
    memset(job->made, 0, rows.count * sizeof *job->made);
    for (size_t tree = 0, asked = 0; tree < self->trees.count; tree++) {
        take_answers(self, job->received, asked, self->trees.at[tree].questions, rows);
        asked += self->trees.at[tree].questions;
        forest_add_leaves(self, tree, rows, job->made);
    }
    return MUSTER_OK;
}
