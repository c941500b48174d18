/* The zoo's models against their definitions, written out in double precision. */
#include "small_problem.h"

#include "graph/initial_weights.h"
#include "zoo/zoo.h"

#define WIDE_UNITS 700 /* So many that the fields are taken in several groups. */
#define MOST_UNITS WIDE_UNITS

/* lr, fm or deepfm, whichever has these sizes. */
typedef struct {
    row_layout layout;
    size_t dim;
    size_t layer_count;
    size_t widths[ZOO_MAX_LAYERS];
} shape;

static graph graph_of(shape of)
{
    model_sizes sizes = {.fields = of.layout.singles + of.layout.multis,
                         .dim = of.dim,
                         .layer_count = of.layer_count};
    memcpy(sizes.hidden, of.widths, sizeof sizes.hidden);
    const char *name = of.layer_count > 0 ? "deepfm" : of.dim > 0 ? "fm" : "lr";
    graph built;
    EXPECT_OK(zoo_build(name, &sizes, &built, &last_error));
    return built;
}

static void roll_model(problem *self, shape of, float dropout)
{
    const graph built = graph_of(of);
    problem_roll(self, &built, of.layout, dropout);
}

/* The weights of the first layer, which come first among the dense ones. */
static size_t first_layer_weights(shape of)
{
    return (of.layout.singles + of.layout.multis) * of.dim * of.widths[0];
}

/* What a hidden layer gave in the last pass. */
static const float *hidden_units(const problem *self, size_t layer)
{
    const graph_node *node = self->plan.graph.nodes;
    while (node->op != OP_BIAS_RELU || node->ordinal != layer) {
        node++;
    }
    return self->workspace.cpu.pass.values[node->outputs[0]];
}

static void define_values(const problem *self, const shape *of, size_t row,
                          double values[][1 + MOST_DIM])
{
    const uint64_t *word = self->words[row] + 1;
    for (size_t field = 0; field < self->plan.graph.fields; field++) {
        const size_t members = field < of->layout.singles ? 1 : *word++;
        for (size_t i = 0; i < members; i++, word++) {
            for (size_t k = 0; k <= of->dim; k++) {
                values[field][k] += self->sparse[(uint8_t)*word][k] / sqrt((double)members);
            }
        }
    }
}

/* Which units dropout removed is read from the last pass; nothing else is. */
static double define_layers(const problem *self, const shape *of, size_t row, double *units,
                            float dropout)
{
    const float *weights = self->dense;
    size_t inputs = of->layer_count > 0 ? self->plan.graph.fields * of->dim : 0;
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
                    dropout > 0 && hidden_units(self, index)[row * outputs + j] == 0;
                next[j] = is_dropped ? 0 : fmax(next[j], 0) / (1 - dropout);
            }
        }
        memcpy(units, next, outputs * sizeof *next);
        weights += (inputs + 1) * outputs;
        inputs = outputs;
    }
    return units[0];
}

static double define_logit(const problem *self, const shape *of, size_t row, float dropout)
{
    double values[MOST_FIELDS][1 + MOST_DIM] = {{0}};
    double units[MOST_UNITS] = {0};
    define_values(self, of, row, values);
    double logit = 0;
    for (size_t field = 0; field < self->plan.graph.fields; field++) {
        logit += values[field][0];
        for (size_t k = 1; k <= of->dim; k++) {
            units[field * of->dim + k - 1] = values[field][k];
            for (size_t other = 0; other < field; other++) {
                logit += values[field][k] * values[other][k];
            }
        }
    }
    return logit + define_layers(self, of, row, units, dropout);
}

static double define_loss(const problem *self, const shape *of)
{
    double loss = 0;
    for (size_t row = 0; row < ROWS; row++) {
        const double logit = define_logit(self, of, row, self->plan.dropout);
        loss += (double)self->plan.weight_scale * row_weight(self->rows[row]) *
                log1p(exp(row_label(self->rows[row]) ? -logit : logit));
    }
    return loss;
}

/* The slope of the loss along one of its own parameters, by central difference. */
static double slope(const problem *self, const shape *of, float *parameter)
{
    const float middle = *parameter;
    const float above = *parameter = middle + 1e-6f;
    const double loss_above = define_loss(self, of);
    const float below = *parameter = middle - 1e-6f;
    const double loss_below = define_loss(self, of);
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
    {"lr", {{.singles = 4, .multis = 0}, 0, 0, {0}}, 0},
    {"lr with multi cells", {{.singles = 2, .multis = 2}, 0, 0, {0}}, 0},
    {"fm", {{.singles = 4, .multis = 0}, 16, 0, {0}}, 0},
    {"fm with multi cells", {{.singles = 2, .multis = 2}, 5, 0, {0}}, 0},
    {"fm with only multi cells", {{.singles = 0, .multis = 3}, 8, 0, {0}}, 0},
    {"deepfm with one layer", {{.singles = 3, .multis = 0}, 8, 1, {5}}, 0},
    {"deepfm with multi cells", {{.singles = 3, .multis = 2}, 3, 3, {9, 6, 5}}, 0},
    {"deepfm with dropout", {{.singles = 3, .multis = 1}, 4, 2, {18, 7}}, 0.3f},
};

static void scoring_follows_the_definition_and_drops_nothing(void **state)
{
    for (size_t m = 0; m < COUNT_OF(MODELS); m++) {
        problem it;
        roll_model(&it, MODELS[m].shape, MODELS[m].dropout);
        problem_compute(&it, (slice_tag){.trains = false}, 0);
        for (size_t row = 0; row < ROWS; row++) {
            EXPECT(is_close(it.logits[row], define_logit(&it, &MODELS[m].shape, row, 0)),
                   "%s: row %zu", MODELS[m].name, row);
        }
        slice_workspace_free(&it.workspace);
    }
}

static void gradients_are_the_slopes_of_the_loss(void **state)
{
    for (size_t m = 0; m < COUNT_OF(MODELS); m++) {
        problem it;
        roll_model(&it, MODELS[m].shape, MODELS[m].dropout);
        problem_compute(&it, (slice_tag){.trains = true}, 4); /* Leaves the scratch dirty. */
        const double loss = problem_compute(&it, (slice_tag){.trains = true}, 0);
        EXPECT(is_close(loss, define_loss(&it, &MODELS[m].shape)), "%s: the loss", MODELS[m].name);
        for (size_t key = 0; key < KEYS; key++) {
            for (size_t k = 0; k <= it.plan.graph.dim; k++) {
                const double want = slope(&it, &MODELS[m].shape, &it.sparse[key][k]);
                EXPECT(is_close(it.sparse_gradients[key][k], want), "%s: key %zu[%zu]: %g, not %g",
                       MODELS[m].name, key, k, it.sparse_gradients[key][k], want);
            }
        }
        const size_t count = it.plan.graph.dense_count;
        size_t live = 0;
        for (size_t i = 0; i < count; i++) {
            const double want = slope(&it, &MODELS[m].shape, &it.dense[i]);
            live += want != 0;
            EXPECT(is_close(it.dense_gradients[i], want), "%s: dense weight %zu: %g, not %g",
                   MODELS[m].name, i, it.dense_gradients[i], want);
        }
        EXPECT(2 * live > count, "%s: too many units are dead to tell", MODELS[m].name);
        slice_workspace_free(&it.workspace);
    }
}

static void dropout_depends_on_the_step_and_row_but_not_the_slice(void **state)
{
    enum {
        UNITS = 64,
        FIRST = 5
    };
    const shape of = {{.singles = 2, .multis = 0}, 2, 1, {UNITS}};
    problem it;
    roll_model(&it, of, 0.25f);
    for (size_t j = 0; j < UNITS; j++) {
        it.dense[first_layer_weights(of) + j] = 5; /* So that only dropout gives a zero. */
    }
    float whole[ROWS * UNITS];
    problem_compute(&it, (slice_tag){.step = 3, .trains = true}, 0);
    memcpy(whole, hidden_units(&it, 0), sizeof whole);
    size_t dropped = 0;
    for (size_t i = 0; i < COUNT_OF(whole); i++) {
        dropped += whole[i] == 0;
    }
    assert_in_range(dropped, COUNT_OF(whole) / 5, COUNT_OF(whole) * 3 / 10);

    const size_t rest = (ROWS - FIRST) * UNITS * sizeof(float);
    problem_compute(&it, (slice_tag){.step = 3, .index = 1, .trains = true}, FIRST);
    assert_memory_equal(hidden_units(&it, 0), whole + FIRST * UNITS, rest);
    problem_compute(&it, (slice_tag){.step = 4, .index = 1, .trains = true}, FIRST);
    assert_memory_not_equal(hidden_units(&it, 0), whole + FIRST * UNITS, rest);
    slice_workspace_free(&it.workspace);
}

/* Gives `part` the fields of `layout`, from number `first` on, with their weights in the first
 * layer and all those of the later layers. */
static void take_columns(problem *part, const problem *whole, shape pooled, size_t first,
                         row_layout layout)
{
    shape of = pooled;
    of.layout = layout;
    *part = *whole;
    part->workspace = (slice_workspace){0};
    part->plan.graph = graph_of(of);
    part->plan.layout = layout;
    for (size_t row = 0; row < ROWS; row++) {
        const uint64_t *from = whole->words[row];
        const size_t words = layout.multis > 0 ? row_words(from) - first : 1 + layout.singles;
        part->words[row][0] = row_header(words, row_label(from), row_weight(from));
        memcpy(part->words[row] + 1, from + 1 + first, (words - 1) * sizeof *from);
        part->rows[row] = part->words[row];
    }
    const size_t own = first_layer_weights(of);
    memcpy(part->dense, whole->dense + first * of.dim * of.widths[0], own * sizeof(float));
    memcpy(part->dense + own, whole->dense + first_layer_weights(pooled),
           (part->plan.graph.dense_count - own) * sizeof(float));
}

static void train_part(problem *self, slice_kind kind, const float *received, float *made)
{
    problem_run(self, &(slice_job){.kind = kind,
                                   .tag = {.trains = true},
                                   .rows = self->rows,
                                   .count = ROWS,
                                   .received = received,
                                   .made = made});
}

/* Does the same again in stages. A party on threads must get the bytes of one with servers. */
static void check_stages(problem *holder, problem *other)
{
    float cut[ROWS * (1 + MOST_DIM + MOST_UNITS)];
    float dcut[COUNT_OF(cut)];
    problem *parties[] = {holder, other};
    const problem before[] = {*holder, *other};
    for (size_t i = 0; i < 2; i++) {
        slice_workspace_free(&parties[i]->workspace);
        memset(parties[i]->sparse_gradients, 0, sizeof before[i].sparse_gradients);
        memset(parties[i]->dense_gradients, 0, sizeof before[i].dense_gradients);
    }
    train_part(holder, SLICE_STAGED_HOLDER_FORWARD, NULL, NULL);
    train_part(other, SLICE_PARTNER_FORWARD, NULL, cut);
    train_part(holder, SLICE_STAGED_HOLDER_TOP, cut, dcut);
    train_part(other, SLICE_STAGED_PARTNER_BACKWARD, dcut, NULL);
    train_part(holder, SLICE_STAGED_HOLDER_BACKWARD, NULL, NULL);
    for (size_t i = 0; i < 2; i++) {
        assert_memory_equal(parties[i]->sparse_gradients, before[i].sparse_gradients,
                            sizeof before[i].sparse_gradients);
        assert_memory_equal(parties[i]->dense_gradients, before[i].dense_gradients,
                            sizeof before[i].dense_gradients);
    }
}

static void two_column_sets_get_the_gradients_of_the_pooled_table(void **state)
{
    static const shape shapes[] = {{{.singles = 4, .multis = 1}, 0, 0, {0}},
                                   {{.singles = 4, .multis = 1}, 8, 0, {0}},
                                   {{.singles = 4, .multis = 1}, 5, 2, {11, 6}}};
    for (size_t m = 0; m < COUNT_OF(shapes); m++) {
        problem whole;
        problem holder;
        problem other;
        float cut[ROWS * (1 + MOST_DIM + MOST_UNITS)];
        float dcut[COUNT_OF(cut)];
        roll_model(&whole, shapes[m], 0);
        take_columns(&holder, &whole, shapes[m], 0, (row_layout){.singles = 3, .multis = 0});
        take_columns(&other, &whole, shapes[m], 3, (row_layout){.singles = 1, .multis = 1});
        problem_compute(&whole, (slice_tag){.trains = true}, 0);
        train_part(&other, SLICE_PARTNER_FORWARD, NULL, cut);
        train_part(&holder, SLICE_HOLDER_WHOLE, cut, dcut);
        slice_workspace_free(&other.workspace); /* Another worker may get the backward pass. */
        train_part(&other, SLICE_PARTNER_BACKWARD, dcut, NULL);
        for (size_t i = 0; i < KEYS * (1 + shapes[m].dim); i++) {
            const size_t key = i % KEYS;
            const size_t k = i / KEYS;
            EXPECT(is_close(holder.sparse_gradients[key][k] + other.sparse_gradients[key][k],
                            whole.sparse_gradients[key][k]),
                   "shape %zu, key %zu[%zu]", m, key, k);
        }
        const size_t holders = 3 * shapes[m].dim * shapes[m].widths[0];
        const size_t both = first_layer_weights(shapes[m]);
        for (size_t i = 0; i < whole.plan.graph.dense_count; i++) {
            const float found = i < holders ? holder.dense_gradients[i]
                                : i < both  ? other.dense_gradients[i - holders]
                                            : holder.dense_gradients[i - both + holders];
            EXPECT(is_close(found, whole.dense_gradients[i]), "shape %zu, dense weight %zu", m, i);
        }
        check_stages(&holder, &other);
        slice_workspace_free(&whole.workspace);
        slice_workspace_free(&holder.workspace);
        slice_workspace_free(&other.workspace);
    }
}

static void groups_of_fields_give_the_gradients_of_single_rows(void **state)
{
    problem it;
    roll_model(&it, (shape){{.singles = 3, .multis = 2}, 2, 1, {WIDE_UNITS}}, 0);
    problem_compute(&it, (slice_tag){.trains = true}, 0);
    problem left = it;
    for (size_t row = 0; row < ROWS; row++) {
        problem_run(
            &it, &(slice_job){
                     .tag = {.trains = true}, .rows = it.rows + row, .count = 1, .first_row = row});
        for (size_t i = 0; i < KEYS * 3; i++) {
            left.sparse_gradients[i / 3][i % 3] -= it.sparse_gradients[i / 3][i % 3];
        }
        for (size_t i = 0; i < it.plan.graph.dense_count; i++) {
            left.dense_gradients[i] -= it.dense_gradients[i];
        }
    }
    for (size_t i = 0; i < KEYS * 3; i++) {
        EXPECT(is_near(left.sparse_gradients[i / 3][i % 3], 0, 1e-3), "key %zu", i / 3);
    }
    for (size_t i = 0; i < it.plan.graph.dense_count; i++) {
        EXPECT(is_near(left.dense_gradients[i], 0, 1e-4), "dense weight %zu", i);
    }
    slice_workspace_free(&it.workspace);
}

static void a_row_scores_the_same_alone_as_among_others(void **state)
{
    problem it;
    roll_model(&it, (shape){{.singles = 3, .multis = 2}, 2, 1, {WIDE_UNITS}}, 0);
    float among[ROWS];
    problem_compute(&it, (slice_tag){.trains = false}, 0);
    memcpy(among, it.logits, sizeof among);
    for (size_t first = 1; first < ROWS; first++) {
        problem_compute(&it, (slice_tag){.trains = false}, first);
        assert_memory_equal(it.logits, among + first, (ROWS - first) * sizeof *among);
    }
    slice_workspace_free(&it.workspace);
}

static void first_weights_do_not_depend_on_how_they_are_divided(void **state)
{
    const graph of = graph_of((shape){{.singles = 3, .multis = 2}, 3, 3, {9, 6, 5}});
    const weight_initializer how = {.seed = 9, .logit_biases = {-1.5f}};
    const size_t count = of.dense_count;
    assert_int_equal(count, 16 * 9 + 10 * 6 + 7 * 5 + 6);
    float whole[MOST_DENSE] = {0};
    graph_initial_weights(&of, how, (range){.begin = 0, .end = count}, whole);
    assert_true(whole[0] != 0 && whole[count - 1] == -1.5f);
    for (size_t cut = 0; cut <= count; cut++) {
        float pieces[MOST_DENSE] = {0};
        graph_initial_weights(&of, how, (range){.begin = cut, .end = count}, pieces + cut);
        graph_initial_weights(&of, how, (range){.begin = 0, .end = cut}, pieces);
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
