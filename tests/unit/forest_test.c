/* Trees as data, and the search for a split. */
#include "support.h"

#include "trees/splits.h"

#define SEARCH_ROWS 1000

/* Two features. The root splits on the first, and its right child on the second. */
static const tree_node GOOD[] = {{.feature = 0, .left = 1, .goes_right.words[0] = 1 << 2},
                                 {.left = 1},
                                 {.feature = 1, .left = 3, .goes_right.words[7] = 1U << 31},
                                 {.left = 3},
                                 {.left = 4}};
static const float VALUES[] = {0, 10, 0, 20, 30};

static muster_status add_tree(forest *to, const tree_node *nodes, size_t count)
{
    const tree_feature features[] = {{.bins = 3}, {.bins = MAX_BINS}};
    TRY(ARRAY_APPEND(&to->binning.features, features, COUNT_OF(features), &last_error));
    return forest_add_tree(to, nodes, VALUES, count, &last_error);
}

static void each_row_adds_the_leaf_that_it_reaches(void **state)
{
    SCOPED(forest_free) forest trees = {0};
    EXPECT_OK(add_tree(&trees, GOOD, COUNT_OF(GOOD)));
    uint8_t bins[] = {0, 255, 2, 254, 2, 255};
    float logits[] = {1, 2, 3};
    forest_add_leaves(&trees, 0, (binned_rows){.at = bins, .count = 3, .stride = 2}, logits);
    EXPECT(logits[0] == 11 && logits[1] == 22 && logits[2] == 33, "a row went astray");
}

static void a_tree_that_cannot_be_walked_is_damage(void **state)
{
    const struct {
        size_t node;
        tree_node changed;
        size_t count;
    } cases[] = {
        {2, {.feature = 1, .left = 0}, 5},             /* A loop. */
        {2, {.feature = 1, .left = 4}, 5},             /* A child past the end. */
        {2, {.feature = 3, .left = 3}, 5},             /* A question out of turn. */
        {4, {.left = 4, .goes_right.words[0] = 1}, 5}, /* A leaf that sends rows on. */
        {4, {.feature = 9, .left = 4}, 5},             /* A leaf that reads past the row. */
        {2, {.left = 2}, 5},                           /* Nodes with no parent. */
        {1, {.left = 1}, 4},                           /* It is cut short. */
        {1, {.left = 1}, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        SCOPED(forest_free) forest trees = {0};
        tree_node nodes[COUNT_OF(GOOD)];
        memcpy(nodes, GOOD, sizeof nodes);
        nodes[cases[i].node] = cases[i].changed;
        EXPECT_FAILURE(add_tree(&trees, nodes, cases[i].count), MUSTER_DAMAGED, "malformed");
    }
}

/* The first word of the best split's set, for five bins. */
static uint32_t best_set(bool is_ordered, const gradient_sum sums[5])
{
    split_search node = {.rows = SEARCH_ROWS, .units = {1, 1}, .l2 = 1};
    for (size_t bin = 0; bin < 5; bin++) {
        node.total = sum_add(node.total, sums[bin]);
    }
    tree_split best = {0};
    split_improve(&best, &node, 0, &(tree_feature){.bins = 5, .is_ordered = is_ordered}, sums);
    return best.goes_right.words[0];
}

static void a_split_parts_the_bins_that_differ(void **state)
{
    const struct {
        gradient_sum sums[5];
        bool is_ordered;
        uint32_t set;
    } cases[] = {
        /* Missing values join the side that they are like, or stand alone. */
        {{{9, 200}, {-9, 200}, {-9, 200}, {9, 200}, {9, 200}}, true, 0x19},
        {{{-9, 200}, {-9, 200}, {-9, 200}, {9, 200}, {9, 200}}, true, 0x18},
        {{{-9, 200}, {9, 200}, {9, 200}, {9, 200}, {9, 200}}, true, 0x1e},
        /* If there were none, they go with most rows. */
        {{{0, 0}, {-9, 250}, {9, 250}, {9, 250}, {9, 250}}, true, 0x1d},
        /* A category's bins have no order. */
        {{{0, 0}, {-9, 250}, {9, 250}, {-9, 250}, {9, 250}}, false, 0x0a},
        /* Ten rows are too few for a leaf, and equal bins gain nothing. */
        {{{0, 0}, {0, 990}, {0, 0}, {0, 0}, {9, 10}}, true, 0},
        {{{0, 0}, {9, 250}, {9, 250}, {9, 250}, {9, 250}}, true, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const uint32_t found = best_set(cases[i].is_ordered, cases[i].sums);
        EXPECT(found == cases[i].set, "case %zu gave %#x", i, found);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_row_adds_the_leaf_that_it_reaches),
        cmocka_unit_test(a_tree_that_cannot_be_walked_is_damage),
        cmocka_unit_test(a_split_parts_the_bins_that_differ),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
