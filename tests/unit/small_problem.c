#include "small_problem.h"

#include <math.h>

/* A key's low byte is its number. Fields share these keys, as they would if hashes collided. */
static uint64_t roll_key(dice *luck)
{
    const size_t number = roll_below(luck, KEYS);
    return random_at(0, number) << 8 | number;
}

static muster_status pull(params *base, slice_tag tag, const key_list *list, float *values,
                          const float **dense, muster_error *error)
{
    const problem *self = (problem *)base;
    const size_t width = 1 + self->plan.graph.dim;
    for (size_t i = 0; i < list->keys.count; i++) {
        memcpy(values + i * width, self->sparse[(uint8_t)list->keys.at[i]], width * sizeof(float));
    }
    *dense = self->dense;
    return MUSTER_OK;
}

static muster_status push(params *base, slice_tag tag, gradients *pushed, muster_error *error)
{
    problem *self = (problem *)base;
    const size_t width = 1 + self->plan.graph.dim;
    memset(self->sparse_gradients, 0, sizeof self->sparse_gradients);
    for (size_t i = 0; i < pushed->list.keys.count * width; i++) {
        self->sparse_gradients[(uint8_t)pushed->list.keys.at[i / width]][i % width] +=
            pushed->sparse.at[i];
    }
    memcpy(self->dense_gradients, pushed->dense.at, self->plan.graph.dense_count * sizeof(float));
    return MUSTER_OK;
}

static void roll_row(problem *self, size_t row, dice *luck)
{
    const row_layout *layout = &self->plan.layout;
    uint64_t *word = self->words[row] + 1;
    for (size_t cell = 0; cell < layout->singles + layout->multis + layout->sequences; cell++) {
        size_t keys = 1;
        if (cell >= layout->singles + layout->multis) { /* Some rows have no events. */
            *word++ = keys = 1 + (row + cell) % (MOST_EVENTS + 1);
        } else if (cell >= layout->singles) {
            *word++ = keys = 1 + roll_below(luck, MOST_MEMBERS);
        }
        while (keys-- > 0) {
            *word++ = roll_key(luck);
        }
    }
    const float weight = row == 2 ? 0 : 1.2f + roll_float(luck);
    if (layout->heads > 1) {
        float labels[MAX_HEADS];
        for (size_t head = 0; head < layout->heads; head++) {
            labels[head] = (row + head) % 5 == 0 ? NAN : (float)roll_below(luck, 3) / 2;
        }
        memcpy(word, labels, layout->heads * sizeof *labels);
        word += row_float_words(layout->heads);
    }
    self->words[row][0] = row_header((size_t)(word - self->words[row]), row % 3 == 0, weight) |
                          (layout->heads > 1 ? ROW_HAS_LABELS_BIT : 0);
    self->rows[row] = self->words[row];
}

void problem_roll(problem *self, const graph *network, row_layout layout, float dropout)
{
    *self = (problem){.params = {.pull = pull, .push = push},
                      .plan = {.graph = *network,
                               .layout = layout,
                               .seed = 5,
                               .dropout = dropout,
                               .weight_scale = 0.7f}};
    assert_true(network->dense_count <= MOST_DENSE);
    self->plan.layout.heads = graph_heads(network);
    problem_roll_again(self, 7);
}

void problem_roll_again(problem *self, uint64_t seed)
{
    dice luck = {.seed = seed};
    for (size_t row = 0; row < ROWS; row++) {
        roll_row(self, row, &luck);
    }
    for (size_t i = 0; i < KEYS * (1 + MOST_DIM); i++) {
        self->sparse[i % KEYS][i / KEYS] = 0.4f * roll_float(&luck);
    }
    for (size_t i = 0; i < MOST_DENSE; i++) {
        self->dense[i] = 0.5f * roll_float(&luck) + 0.1f;
    }
}

double problem_run(problem *self, const slice_job *job)
{
    const cpu_kernel *fastest;
    EXPECT_OK(kernel_choose(NULL, &fastest, &last_error));
    slice_result result;
    EXPECT_OK(compute_slice(&self->workspace, &self->plan, fastest, &self->params, job, &result,
                            &last_error));
    return result.loss;
}

double problem_compute(problem *self, slice_tag tag, size_t first)
{
    return problem_run(self, &(slice_job){.tag = tag,
                                          .rows = self->rows + first,
                                          .count = ROWS - first,
                                          .first_row = first,
                                          .made = self->logits});
}
