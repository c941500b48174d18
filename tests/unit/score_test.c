/* The scores against their definitions, pair by pair. */
#include "support.h"

#include "features/row.h"
#include "graph/loss.h"
#include "graph/pairs.h"
#include "model/evaluation.h"

#define MOST_ROWS 400
#define ANY_GROUP UINT64_MAX

typedef struct {
    float logit;
    bool label;
    float weight;
    uint64_t group;
} example;

static uint64_t group_at(size_t number)
{
    return random_at(3, number);
}

static bool is_in(const example *row, uint64_t group)
{
    return group == ANY_GROUP || row->group == group;
}

static double define_auc(const example *rows, size_t count, uint64_t group)
{
    double right = 0;
    double all = 0;
    for (const example *yes = rows; yes < rows + count; yes++) {
        for (const example *no = rows; no < rows + count; no++) {
            if (yes->label && !no->label && is_in(yes, group) && is_in(no, group)) {
                const double weight = (double)yes->weight * no->weight;
                right += weight * ((yes->logit > no->logit) + (yes->logit >= no->logit)) / 2;
                all += weight;
            }
        }
    }
    return all > 0 ? right / all : NAN;
}

static head_evaluation define_report(const example *rows, size_t count, size_t groups)
{
    head_evaluation out = {.rows = count, .auc = define_auc(rows, count, ANY_GROUP)};
    double weight = 0;
    for (size_t i = 0; i < count; i++) {
        const double probability = 1 / (1 + exp(-(double)rows[i].logit));
        out.logloss -= rows[i].weight * log(rows[i].label ? probability : 1 - probability);
        weight += rows[i].weight;
    }
    out.logloss = weight > 0 ? out.logloss / weight : NAN;
    weight = 0;
    for (size_t g = 0; g < groups; g++) {
        const double auc = define_auc(rows, count, group_at(g));
        out.groups += isnan(auc) ? 0 : 1;
        for (size_t i = 0; i < count && !isnan(auc); i++) {
            const double share = is_in(&rows[i], group_at(g)) ? rows[i].weight : 0;
            out.gauc += share * auc;
            weight += share;
        }
    }
    out.gauc = weight > 0 ? out.gauc / weight : NAN;
    return out;
}

static void scores_equal_their_definitions(void **state)
{
    static const struct {
        const char *claim;
        size_t count;
        size_t levels; /* Of the logits. */
        size_t groups;
        size_t positives_in_ten;
        bool is_weighted;
    } cases[] = {
        {"plain rows", MOST_ROWS, 5000, 1, 4, false},
        {"a tie counts half", MOST_ROWS, 5, 1, 4, false},
        {"all rows tied", 50, 1, 1, 4, false},
        {"weights, some zero", MOST_ROWS, 5000, 1, 4, true},
        {"a few groups, with weights and ties", MOST_ROWS, 9, 6, 4, true},
        {"groups with one class are left out", MOST_ROWS, 5000, 120, 2, false},
        {"only negatives", 30, 9, 2, 0, false},
        {"only positives", 30, 9, 2, 10, true},
        {"no rows", 0, 1, 1, 4, false},
    };
    evaluator all = {0};
    dice luck = {.seed = 1};
    const head_rule plain = {0};
    /* Room for all the pairs, for 37, and for one. */
    static const uint64_t bounds[] = {0, 37 * PAIR_SORTER_BYTES_PER_PAIR, 1};
    for (size_t trial = 0; trial < COUNT_OF(cases) * COUNT_OF(bounds); trial++) {
        const size_t c = trial % COUNT_OF(cases);
        evaluator_reset(&all, &(evaluator_settings){.heads = &plain,
                                                    .head_count = 1,
                                                    .has_groups = true,
                                                    .max_bytes = bounds[trial / COUNT_OF(cases)]});
        example rows[MOST_ROWS];
        for (example *row = rows; row < rows + cases[c].count; row++) {
            row->label = roll_below(&luck, 10) < cases[c].positives_in_ten;
            const size_t one = roll_below(&luck, cases[c].levels);
            const size_t other = roll_below(&luck, cases[c].levels);
            row->logit =
                8 * (float)(row->label ? MAX(one, other) : one) / (float)cases[c].levels - 4;
            row->weight = cases[c].is_weighted ? 0.7f * (float)roll_below(&luck, 9) : 1;
            row->group = group_at(roll_below(&luck, cases[c].groups));
            const uint64_t header = row_header(1, row->label, row->weight);
            EXPECT_OK(evaluator_add(&all, &header, &row->logit, (row_place){.group = row->group},
                                    &last_error));
        }
        evaluation whole;
        EXPECT_OK(evaluator_finish(&all, &whole, &last_error));
        const head_evaluation got = whole.heads[0];
        const head_evaluation want = define_report(rows, cases[c].count, cases[c].groups);
        EXPECT(got.rows == want.rows && got.groups == want.groups &&
                   is_near(got.logloss, want.logloss, 1e-12) && is_near(got.auc, want.auc, 1e-12) &&
                   is_near(got.gauc, want.gauc, 1e-12),
               "%s: logloss %g, auc %g, gauc %g; not %g, %g, %g", cases[c].claim, got.logloss,
               got.auc, got.gauc, want.logloss, want.auc, want.gauc);
    }
    evaluator_free(&all);
}

static void extreme_logits_have_a_finite_loss(void **state)
{
    static const struct {
        float logit;
        bool label;
        row_loss want;
    } rows[] = {
        {0, true, {0.5f, -0.5f, M_LN2}}, {1e4f, true, {1, 0, 0}},   {1e4f, false, {1, 1, 1e4}},
        {-1e4f, true, {0, -1, 1e4}},     {-1e4f, false, {0, 0, 0}},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const row_loss got = logistic_loss(rows[i].logit, rows[i].label);
        EXPECT(got.prediction == rows[i].want.prediction &&
                   is_near(got.loss, rows[i].want.loss, 1e-15),
               "row %zu", i);
    }
}

static void over_the_flips_the_loss_and_its_slope_are_the_true_labels(void **state)
{
    const float flip = 0.2f;
    for (int i = -12; i <= 12; i++) {
        const float logit = (float)i / 2;
        const bool label = i % 3 == 0;
        const row_loss truth = logistic_loss(logit, label);
        const row_loss kept = flipped_logistic_loss(logit, label, flip);
        const row_loss flipped = flipped_logistic_loss(logit, !label, flip);
        EXPECT(fabs((1 - flip) * kept.loss + flip * flipped.loss - truth.loss) < 1e-5, "loss at %g",
               logit);
        EXPECT(fabsf((1 - flip) * kept.dlogit + flip * flipped.dlogit -
                     (1 - 2 * flip) * truth.dlogit) < 1e-6f,
               "slope at %g", logit);
    }
    assert_true(flipped_logistic_loss(50, true, flip).loss ==
                flipped_logistic_loss(LOSS_LOGIT_CLIP, true, flip).loss);
    assert_true(flipped_logistic_loss(50, true, flip).dlogit == 0);
    assert_true(flipped_logistic_loss(50, false, flip).dlogit > 0);
}

static void pairs_are_counted_with_ties_as_half(void **state)
{
    const uint64_t heads[] = {row_header(1, false, 1), row_header(1, true, 9)};
    const uint64_t *const rows[] = {&heads[0], &heads[1], &heads[0], &heads[1], &heads[0]};
    const pair_count found = pairs_count(rows, (float[]){1, 2, 2, -1, 0}, COUNT_OF(rows));
    assert_true(found.all == 6 && found.ordered == 2.5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pairs_are_counted_with_ties_as_half),
        cmocka_unit_test(scores_equal_their_definitions),
        cmocka_unit_test(extreme_logits_have_a_finite_loss),
        cmocka_unit_test(over_the_flips_the_loss_and_its_slope_are_the_true_labels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
