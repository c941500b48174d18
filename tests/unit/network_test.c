/* The three phases against the models' definitions, written out in double precision. */
#include "support.h"

#include "model/compute.h"

#define ROWS ((size_t)13)
#define KEYS ((size_t)12)
#define MOST_FIELDS 5
#define MOST_MEMBERS 4
#define MOST_DIM 16
#define WIDE_UNITS 700 /* So many that the fields are taken in several groups. */
#define MOST_UNITS WIDE_UNITS
#define MOST_DENSE 9000

/* Some rows and all their parameters, which it serves to compute_slice(). */
typedef struct {
    params params;
    compute_plan plan;
    uint64_t words[ROWS][1 + MOST_FIELDS * (1 + MOST_MEMBERS)];
    const uint64_t *rows[ROWS];
    float sparse[KEYS][1 + MOST_DIM];
    float dense[MOST_DENSE];
    float sparse_gradients[KEYS][1 + MOST_DIM];
    float dense_gradients[MOST_DENSE];
    computer computer;
} problem;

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
    const size_t width = 1 + self->plan.shape.dim;
    for (size_t i = 0; i < list->keys.count; i++) {
        memcpy(values + i * width, self->sparse[(uint8_t)list->keys.at[i]], width * sizeof(float));
    }
    *dense = self->dense;
    return MUSTER_OK;
}

static muster_status push(params *base, slice_tag tag, gradients *pushed, muster_error *error)
{
    problem *self = (problem *)base;
    const size_t width = 1 + self->plan.shape.dim;
    memset(self->sparse_gradients, 0, sizeof self->sparse_gradients);
    for (size_t i = 0; i < pushed->list.keys.count * width; i++) {
        self->sparse_gradients[(uint8_t)pushed->list.keys.at[i / width]][i % width] +=
            pushed->sparse.at[i];
    }
    memcpy(self->dense_gradients, pushed->dense.at,
           shape_dense_count(&self->plan.shape) * sizeof(float));
    return MUSTER_OK;
}

static void problem_roll(problem *self, shape of, float dropout)
{
    dice luck = {.seed = 7};
    *self = (problem){.params = {pull, push}, .plan = {of, 5, dropout, 0.7f, 0}};
    assert_true(shape_dense_count(&of) <= MOST_DENSE);
    for (size_t row = 0; row < ROWS; row++) {
        uint64_t *word = self->words[row] + 1;
        for (size_t field = 0; field < shape_fields(&of); field++) {
            size_t members = 1;
            if (field >= of.layout.singles) {
                *word++ = members = 1 + roll_below(&luck, MOST_MEMBERS);
            }
            while (members-- > 0) {
                *word++ = roll_key(&luck);
            }
        }
        const float weight = row == 2 ? 0 : 1.2f + roll_float(&luck);
        self->words[row][0] = row_head((size_t)(word - self->words[row]), row % 3 == 0, weight);
        self->rows[row] = self->words[row];
    }
    for (size_t i = 0; i < KEYS * (1 + MOST_DIM); i++) {
        self->sparse[i % KEYS][i / KEYS] = 0.4f * roll_float(&luck);
    }
    for (size_t i = 0; i < MOST_DENSE; i++) {
        self->dense[i] = 0.5f * roll_float(&luck) + 0.1f;
    }
}

static const kernel *fastest(void)
{
    const kernel *loops;
    EXPECT_OK(kernel_choose(NULL, &loops, &last_error));
    return loops;
}

/* Computes rows from `first` on as one slice. Returns their loss. */
static double compute(problem *self, slice_tag tag, size_t first)
{
    float logits[ROWS];
    const slice_job job = {tag,    self->rows + first, ROWS - first, first, PART_WHOLE, NULL,
                           logits, STAGE_ALL};
    slice_result result;
    EXPECT_OK(compute_slice(&self->computer, &self->plan, fastest(), &self->params, &job, &result,
                            &last_error));
    return result.loss;
}

static void define_values(const problem *self, size_t row, double values[][1 + MOST_DIM])
{
    const shape *of = &self->plan.shape;
    const uint64_t *word = self->words[row] + 1;
    for (size_t field = 0; field < shape_fields(of); field++) {
        const size_t members = field < of->layout.singles ? 1 : *word++;
        for (size_t i = 0; i < members; i++, word++) {
            for (size_t k = 0; k <= of->dim; k++) {
                values[field][k] += self->sparse[(uint8_t)*word][k] / sqrt((double)members);
            }
        }
    }
}

/* Which units dropout removed is read from the last pass; nothing else is. */
static double define_layers(const problem *self, size_t row, double *units, float dropout)
{
    const shape *of = &self->plan.shape;
    const float *weights = self->dense;
    size_t inputs = of->layer_count > 0 ? shape_fields(of) * of->dim : 0;
    for (size_t index = 0; index <= of->layer_count; index++) {
        const bool is_hidden = index < of->layer_count;
        const size_t outputs = is_hidden ? of->widths[index] : 1;
        double next[MOST_UNITS];
        for (size_t j = 0; j < outputs; j++) {
            next[j] = weights[inputs * outputs + j];
            for (size_t i = 0; i < inputs; i++) {
                next[j] += units[i] * weights[i * outputs + j];
            }
            if (is_hidden) {
                const bool is_dropped =
                    dropout > 0 &&
                    self->computer.network.activations[index][row * outputs + j] == 0;
                next[j] = is_dropped ? 0 : fmax(next[j], 0) / (1 - dropout);
            }
        }
        memcpy(units, next, outputs * sizeof *next);
        weights += (inputs + 1) * outputs;
        inputs = outputs;
    }
    return units[0];
}

static double define_logit(const problem *self, size_t row, float dropout)
{
    const shape *of = &self->plan.shape;
    double values[MOST_FIELDS][1 + MOST_DIM] = {{0}};
    double units[MOST_UNITS] = {0};
    define_values(self, row, values);
    double logit = 0;
    for (size_t field = 0; field < shape_fields(of); field++) {
        logit += values[field][0];
        for (size_t k = 1; k <= of->dim; k++) {
            units[field * of->dim + k - 1] = values[field][k];
            for (size_t other = 0; other < field; other++) {
                logit += values[field][k] * values[other][k];
            }
        }
    }
    return logit + define_layers(self, row, units, dropout);
}

static double define_loss(const problem *self)
{
    double loss = 0;
    for (size_t row = 0; row < ROWS; row++) {
        const double logit = define_logit(self, row, self->plan.dropout);
        loss += (double)self->plan.weight_scale * row_weight(self->rows[row]) *
                log1p(exp(row_label(self->rows[row]) ? -logit : logit));
    }
    return loss;
}

/* The slope of the loss along one of its own parameters, by central difference. */
static double slope(const problem *self, float *parameter)
{
    const float middle = *parameter;
    const float above = *parameter = middle + 1e-6f;
    const double loss_above = define_loss(self);
    const float below = *parameter = middle - 1e-6f;
    const double loss_below = define_loss(self);
    *parameter = middle;
    return (loss_above - loss_below) / ((double)above - below);
}

static bool is_close(double got, double want)
{
    return is_near(got, want, 2e-5 * (1 + fabs(want)));
}

static const struct {
    const char *name;
    shape shape;
    float dropout;
} MODELS[] = {
    {"lr", {{4, 0}, 0, 0, {0}, 0}, 0},
    {"lr with multi cells", {{2, 2}, 0, 0, {0}, 0}, 0},
    {"fm", {{4, 0}, 16, 0, {0}, 0}, 0},
    {"fm with multi cells", {{2, 2}, 5, 0, {0}, 0}, 0},
    {"fm with only multi cells", {{0, 3}, 8, 0, {0}, 0}, 0},
    {"deepfm with one layer", {{3, 0}, 8, 1, {5}, 0}, 0},
    {"deepfm with multi cells", {{3, 2}, 3, 3, {9, 6, 5}, 0}, 0},
    {"deepfm with dropout", {{3, 1}, 4, 2, {18, 7}, 0}, 0.3f},
};

static void scoring_follows_the_definition_and_drops_nothing(void **state)
{
    for (size_t m = 0; m < COUNT_OF(MODELS); m++) {
        problem it;
        problem_roll(&it, MODELS[m].shape, MODELS[m].dropout);
        compute(&it, (slice_tag){.trains = false}, 0);
        for (size_t row = 0; row < ROWS; row++) {
            EXPECT(is_close(it.computer.network.logits[row], define_logit(&it, row, 0)),
                   "%s: row %zu", MODELS[m].name, row);
        }
        computer_free(&it.computer);
    }
}

static void gradients_are_the_slopes_of_the_loss(void **state)
{
    for (size_t m = 0; m < COUNT_OF(MODELS); m++) {
        problem it;
        problem_roll(&it, MODELS[m].shape, MODELS[m].dropout);
        compute(&it, (slice_tag){.trains = true}, 4); /* Leaves the scratch dirty. */
        const double loss = compute(&it, (slice_tag){.trains = true}, 0);
        EXPECT(is_close(loss, define_loss(&it)), "%s: the loss", MODELS[m].name);
        for (size_t key = 0; key < KEYS; key++) {
            for (size_t k = 0; k <= it.plan.shape.dim; k++) {
                const double want = slope(&it, &it.sparse[key][k]);
                EXPECT(is_close(it.sparse_gradients[key][k], want), "%s: key %zu[%zu]: %g, not %g",
                       MODELS[m].name, key, k, it.sparse_gradients[key][k], want);
            }
        }
        const size_t count = shape_dense_count(&it.plan.shape);
        size_t live = 0;
        for (size_t i = 0; i < count; i++) {
            const double want = slope(&it, &it.dense[i]);
            live += want != 0;
            EXPECT(is_close(it.dense_gradients[i], want), "%s: dense weight %zu: %g, not %g",
                   MODELS[m].name, i, it.dense_gradients[i], want);
        }
        EXPECT(2 * live > count, "%s: too many units are dead to tell", MODELS[m].name);
        computer_free(&it.computer);
    }
}

static void dropout_depends_on_the_step_and_row_but_not_the_slice(void **state)
{
    enum {
        UNITS = 64,
        FIRST = 5
    };
    const shape of = {{2, 0}, 2, 1, {UNITS}, 0};
    problem it;
    problem_roll(&it, of, 0.25f);
    for (size_t j = 0; j < UNITS; j++) {
        it.dense[shape_layer(&of, 0).biases + j] = 5; /* So that only dropout gives a zero. */
    }
    const network *pass = &it.computer.network;
    float whole[ROWS * UNITS];
    compute(&it, (slice_tag){.step = 3, .trains = true}, 0);
    memcpy(whole, pass->activations[0], sizeof whole);
    size_t dropped = 0;
    for (size_t i = 0; i < COUNT_OF(whole); i++) {
        dropped += whole[i] == 0;
    }
    assert_in_range(dropped, COUNT_OF(whole) / 5, COUNT_OF(whole) * 3 / 10);

    const size_t rest = (ROWS - FIRST) * UNITS * sizeof(float);
    compute(&it, (slice_tag){.step = 3, .index = 1, .trains = true}, FIRST);
    assert_memory_equal(pass->activations[0], whole + FIRST * UNITS, rest);
    compute(&it, (slice_tag){.step = 4, .index = 1, .trains = true}, FIRST);
    assert_memory_not_equal(pass->activations[0], whole + FIRST * UNITS, rest);
    computer_free(&it.computer);
}

/* Gives `part` the fields of `layout`, from number `first` on, with their weights in the first
 * layer and all those of the later layers. */
static void take_columns(problem *part, const problem *whole, size_t first, row_layout layout)
{
    const shape *pooled = &whole->plan.shape;
    shape *of = &part->plan.shape;
    *part = *whole;
    part->computer = (computer){0};
    of->layout = layout;
    for (size_t row = 0; row < ROWS; row++) {
        const uint64_t *from = whole->words[row];
        const size_t words = layout.multis > 0 ? row_words(from) - first : 1 + layout.singles;
        part->words[row][0] = row_head(words, row_label(from), row_weight(from));
        memcpy(part->words[row] + 1, from + 1 + first, (words - 1) * sizeof *from);
        part->rows[row] = part->words[row];
    }
    const size_t own = shape_layer(of, 0).biases;
    memcpy(part->dense, whole->dense + first * of->dim * of->widths[0], own * sizeof(float));
    memcpy(part->dense + own, whole->dense + shape_layer(pooled, 0).biases,
           (shape_dense_count(of) - own) * sizeof(float));
}

static void compute_stage(problem *self, slice_part part, slice_stage stage, const float *received,
                          float *made)
{
    const slice_job job = {{.trains = true}, self->rows, ROWS, 0, part, received, made, stage};
    EXPECT_OK(compute_slice(&self->computer, &self->plan, fastest(), &self->params, &job,
                            &(slice_result){0}, &last_error));
}

static void compute_part(problem *self, slice_part part, const float *received, float *made)
{
    compute_stage(self, part, STAGE_ALL, received, made);
}

/* Does the same again in stages. A party on threads must get the bytes of one with servers. */
static void check_stages(problem *holder, problem *other)
{
    float shares[ROWS * (1 + MOST_DIM + MOST_UNITS)];
    float slopes[COUNT_OF(shares)];
    problem *parties[] = {holder, other};
    const problem before[] = {*holder, *other};
    for (size_t i = 0; i < 2; i++) {
        computer_free(&parties[i]->computer);
        memset(parties[i]->sparse_gradients, 0, sizeof before[i].sparse_gradients);
        memset(parties[i]->dense_gradients, 0, sizeof before[i].dense_gradients);
    }
    compute_stage(holder, PART_HEAD, STAGE_SHARE, NULL, NULL);
    compute_stage(other, PART_SHARE, STAGE_SHARE, NULL, shares);
    compute_stage(holder, PART_HEAD, STAGE_HEAD, shares, slopes);
    compute_stage(other, PART_BACKWARD, STAGE_BACKWARD, slopes, NULL);
    compute_stage(holder, PART_HEAD, STAGE_BACKWARD, NULL, NULL);
    for (size_t i = 0; i < 2; i++) {
        assert_memory_equal(parties[i]->sparse_gradients, before[i].sparse_gradients,
                            sizeof before[i].sparse_gradients);
        assert_memory_equal(parties[i]->dense_gradients, before[i].dense_gradients,
                            sizeof before[i].dense_gradients);
    }
}

static void two_column_sets_get_the_gradients_of_the_pooled_table(void **state)
{
    static const shape shapes[] = {
        {{4, 1}, 0, 0, {0}, 0}, {{4, 1}, 8, 0, {0}, 0}, {{4, 1}, 5, 2, {11, 6}, 0}};
    for (size_t m = 0; m < COUNT_OF(shapes); m++) {
        problem whole;
        problem holder;
        problem other;
        float shares[ROWS * (1 + MOST_DIM + MOST_UNITS)];
        float slopes[COUNT_OF(shares)];
        problem_roll(&whole, shapes[m], 0);
        take_columns(&holder, &whole, 0, (row_layout){3, 0});
        take_columns(&other, &whole, 3, (row_layout){1, 1});
        compute(&whole, (slice_tag){.trains = true}, 0);
        compute_part(&other, PART_SHARE, NULL, shares);
        compute_part(&holder, PART_HEAD, shares, slopes);
        computer_free(&other.computer); /* Another worker may get the backward pass. */
        compute_part(&other, PART_BACKWARD, slopes, NULL);
        for (size_t i = 0; i < KEYS * (1 + shapes[m].dim); i++) {
            const size_t key = i % KEYS;
            const size_t k = i / KEYS;
            EXPECT(is_close(holder.sparse_gradients[key][k] + other.sparse_gradients[key][k],
                            whole.sparse_gradients[key][k]),
                   "shape %zu, key %zu[%zu]", m, key, k);
        }
        const size_t holders = shape_layer(&holder.plan.shape, 0).biases;
        const size_t both = shape_layer(&shapes[m], 0).biases;
        for (size_t i = 0; i < shape_dense_count(&shapes[m]); i++) {
            const float found = i < holders ? holder.dense_gradients[i]
                                : i < both  ? other.dense_gradients[i - holders]
                                            : holder.dense_gradients[i - both + holders];
            EXPECT(is_close(found, whole.dense_gradients[i]), "shape %zu, dense weight %zu", m, i);
        }
        check_stages(&holder, &other);
        computer_free(&whole.computer);
        computer_free(&holder.computer);
        computer_free(&other.computer);
    }
}

static void groups_of_fields_give_the_gradients_of_single_rows(void **state)
{
    problem it;
    problem_roll(&it, (shape){{3, 2}, 2, 1, {WIDE_UNITS}, 0}, 0);
    compute(&it, (slice_tag){.trains = true}, 0);
    problem left = it;
    for (size_t row = 0; row < ROWS; row++) {
        const slice_job job = {{.trains = true}, it.rows + row, 1,    row,
                               PART_WHOLE,       NULL,          NULL, STAGE_ALL};
        EXPECT_OK(compute_slice(&it.computer, &it.plan, fastest(), &it.params, &job,
                                &(slice_result){0}, &last_error));
        for (size_t i = 0; i < KEYS * 3; i++) {
            left.sparse_gradients[i / 3][i % 3] -= it.sparse_gradients[i / 3][i % 3];
        }
        for (size_t i = 0; i < shape_dense_count(&it.plan.shape); i++) {
            left.dense_gradients[i] -= it.dense_gradients[i];
        }
    }
    for (size_t i = 0; i < KEYS * 3; i++) {
        EXPECT(is_near(left.sparse_gradients[i / 3][i % 3], 0, 1e-3), "key %zu", i / 3);
    }
    for (size_t i = 0; i < shape_dense_count(&it.plan.shape); i++) {
        EXPECT(is_near(left.dense_gradients[i], 0, 1e-4), "dense weight %zu", i);
    }
    computer_free(&it.computer);
}

static void a_row_scores_the_same_alone_as_among_others(void **state)
{
    problem it;
    problem_roll(&it, (shape){{3, 2}, 2, 1, {WIDE_UNITS}, 0}, 0);
    float among[ROWS];
    compute(&it, (slice_tag){.trains = false}, 0);
    memcpy(among, it.computer.network.logits, sizeof among);
    for (size_t first = 1; first < ROWS; first++) {
        compute(&it, (slice_tag){.trains = false}, first);
        assert_memory_equal(it.computer.network.logits, among + first,
                            (ROWS - first) * sizeof *among);
    }
    computer_free(&it.computer);
}

static void first_weights_do_not_depend_on_how_they_are_divided(void **state)
{
    const shape of = {{3, 2}, 3, 3, {9, 6, 5}, 0};
    const size_t count = shape_dense_count(&of);
    assert_int_equal(count, 16 * 9 + 10 * 6 + 7 * 5 + 6);
    float whole[MOST_DENSE] = {0};
    shape_first_weights(&of, 9, -1.5f, 0, count, whole);
    assert_true(whole[0] != 0 && whole[count - 1] == -1.5f);
    for (size_t cut = 0; cut <= count; cut++) {
        float pieces[MOST_DENSE] = {0};
        shape_first_weights(&of, 9, -1.5f, cut, count, pieces + cut);
        shape_first_weights(&of, 9, -1.5f, 0, cut, pieces);
        EXPECT(same_bytes(pieces, whole, sizeof whole), "cut at %zu", cut);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scoring_follows_the_definition_and_drops_nothing),
        cmocka_unit_test(gradients_are_the_slopes_of_the_loss),
        cmocka_unit_test(dropout_depends_on_the_step_and_row_but_not_the_slice),
        cmocka_unit_test(two_column_sets_get_the_gradients_of_the_pooled_table),
        cmocka_unit_test(groups_of_fields_give_the_gradients_of_single_rows),
        cmocka_unit_test(a_row_scores_the_same_alone_as_among_others),
        cmocka_unit_test(first_weights_do_not_depend_on_how_they_are_divided),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
