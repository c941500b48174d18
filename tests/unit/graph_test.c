/* Each op's gradients against finite differences, the builder's checks, and stored graphs. */
#include "small_problem.h"

#include "graph/builder.h"
#include "graph/cut.h"
#include "graph/fused_cross.h"
#include "graph/graph_json.h"

#define DIM 3
#define FIELDS 7
#define GRADIENT_SEEDS 10 /* Each draws rows and weights. The even ones have dropout. */

static const row_layout LAYOUT = {.singles = 2, .multis = 1, .sequences = 2};

static tensor_id sum_of_weights(graph_builder *g)
{
    return graph_sum_fields(g, graph_lookup(g).weights);
}

static tensor_id sum_of_embeddings(graph_builder *g)
{
    return graph_sum_fields(g, graph_lookup(g).embeddings);
}

static tensor_id fm_sums(graph_builder *g)
{
    const feature_tensors features = graph_fm_lookup(g);
    const tensor_id weights = graph_sum_fields(g, features.weights);
    return graph_add(g, weights, graph_linear(g, graph_sum_fields(g, features.embeddings), 1, "a"));
}

static tensor_id field_linear(graph_builder *g)
{
    return graph_linear(g, graph_field_linear(g, graph_lookup(g).embeddings, 70, "a"), 1, "b");
}

static tensor_id linear(graph_builder *g)
{
    return graph_linear(g, graph_linear(g, sum_of_embeddings(g), 5, "a"), 1, "b");
}

static tensor_id bias_relu(graph_builder *g)
{
    return graph_linear(g, graph_bias_relu(g, sum_of_embeddings(g), "a"), 1, "a");
}

static tensor_id logit_bias(graph_builder *g)
{
    return graph_logit_bias(g, sum_of_weights(g), "a");
}

static tensor_id half_squared_norm(graph_builder *g)
{
    return graph_half_squared_norm(g, sum_of_embeddings(g));
}

static tensor_id add_to_itself(graph_builder *g)
{
    const tensor_id x = sum_of_weights(g);
    return graph_add(g, x, x);
}

static tensor_id concat_fields(graph_builder *g)
{
    return graph_linear(g, graph_concat_fields(g, graph_lookup(g).embeddings), 1, "a");
}

static tensor_id bias(graph_builder *g)
{
    return graph_half_squared_norm(g, graph_bias(g, sum_of_embeddings(g), "a"));
}

static tensor_id multiply(graph_builder *g)
{
    const tensor_id x = sum_of_embeddings(g);
    const tensor_id product = graph_multiply(g, x, graph_linear(g, x, DIM, "a"));
    return graph_linear(g, graph_add(g, product, graph_multiply(g, x, x)), 1, "b");
}

static tensor_id pairwise_dots(graph_builder *g)
{
    const tensor_id x = graph_concat_fields(g, graph_lookup(g).embeddings);
    const tensor_id dots = graph_linear(g, graph_pairwise_dots(g, x), 1, "a");
    return graph_add(g, dots, graph_linear(g, x, 1, "b"));
}

static tensor_id several_heads(graph_builder *g)
{
    return graph_logit_bias(g, graph_logit_linear(g, sum_of_weights(g), 3, "a"), "a");
}

static tensor_id dot(graph_builder *g)
{
    const tensor_id x = sum_of_embeddings(g);
    return graph_add(g, graph_dot(g, x, graph_linear(g, x, DIM, "a")), graph_dot(g, x, x));
}

static tensor_id cross(graph_builder *g)
{
    const tensor_id x = sum_of_embeddings(g);
    const tensor_id crossed = graph_cross(g, x, graph_linear(g, x, DIM, "a"), "a");
    return graph_linear(g, graph_add(g, crossed, graph_cross(g, x, x, "b")), 1, "b");
}

/* The nodes that graph/fused_cross.h runs as one, over more than one block of columns. The scale
 * by 1 keeps them apart, and changes no value. */
static tensor_id low_rank_cross(graph_builder *g, bool is_fused)
{
    const tensor_id x = sum_of_embeddings(g);
    const tensor_id x0 = graph_linear(g, x, 53, "a");
    tensor_id crossed = graph_cross(g, x0, graph_linear(g, x, 53, "b"), "b");
    crossed = is_fused ? crossed : graph_scale(g, crossed, 1);
    return graph_linear(g, graph_linear(g, crossed, 2, "c"), 1, "d");
}

static tensor_id fused_cross(graph_builder *g)
{
    return low_rank_cross(g, true);
}

static tensor_id separate_cross(graph_builder *g)
{
    return low_rank_cross(g, false);
}

static tensor_id scale(graph_builder *g)
{
    const tensor_id x = sum_of_embeddings(g);
    return graph_dot(g, graph_scale(g, x, 3), x);
}

static tensor_id grouped_linear(graph_builder *g)
{
    const tensor_id x = graph_linear(g, sum_of_embeddings(g), 6, "a");
    const tensor_id wide = graph_grouped_linear(g, x, 2, 10, "b");
    return graph_add(g, graph_grouped_linear(g, wide, 2, 2, "c"),
                     graph_grouped_linear(g, x, 2, 2, "d"));
}

static tensor_id softmax(graph_builder *g)
{
    const tensor_id x = graph_linear(g, sum_of_embeddings(g), 6, "a");
    return graph_multiply(g, graph_softmax(g, x, 2), x);
}

static tensor_id mix(graph_builder *g)
{
    const tensor_id x = graph_linear(g, sum_of_embeddings(g), 6, "a");
    const tensor_id mixed = graph_mix(g, x, graph_linear(g, x, 15, "b"), 3);
    return graph_add(g, graph_linear(g, mixed, 4, "c"), graph_mix(g, x, x, 3));
}

/* The fields hold the same items, so the items' gradients come from both kinds of lookup. */
static tensor_id item_lookup(graph_builder *g)
{
    const tensor_id x = sum_of_embeddings(g);
    return graph_add(g, graph_multiply(g, x, graph_item_lookup(g, 1)), graph_item_lookup(g, 0));
}

static tensor_id positions(graph_builder *g)
{
    graph_lookup(g);
    const tensor_id x = graph_add(g, graph_event_lookup(g, 1), graph_positions(g, 1, DIM, "a"));
    return graph_weighted_sum(g, graph_positions(g, 1, 1, "b"), x);
}

/* It has every op that works on rows and on events alike. */
static tensor_id attention(graph_builder *g)
{
    const tensor_id query = sum_of_embeddings(g);
    const tensor_id events = graph_event_lookup(g, 1);
    const tensor_id repeated = graph_repeat(g, query, 1);
    tensor_id x = graph_bias_relu(g, graph_multiply(g, events, repeated), "a");
    x = graph_bias(g, graph_linear(g, x, DIM, "a"), "b");
    x = graph_add(g, graph_dot(g, x, events), graph_half_squared_norm(g, events));
    const tensor_id weights = graph_add(g, graph_event_softmax(g, x), x);
    return graph_add(g, graph_weighted_sum(g, weights, events), query);
}

/* The fields keep a row with no events away from zero, where normalize has no slope. */
static tensor_id towers(graph_builder *g)
{
    const tensor_id fields = sum_of_embeddings(g);
    const tensor_id user = graph_residual(g, graph_add(g, graph_event_mean(g, 0), fields), "a");
    const tensor_id both = graph_towers(g, graph_user_vector(g, user, 2),
                                        graph_item_vector(g, graph_item_lookup(g, 0)));
    return graph_linear(g, both, 1, "b");
}

/* Each op here reads a tensor that a later node reads too. */
static tensor_id shared_inputs(graph_builder *g)
{
    const feature_tensors features = graph_lookup(g);
    const tensor_id first = graph_field_linear(g, features.embeddings, DIM, "a");
    const tensor_id summed = graph_sum_fields(g, features.embeddings);
    const tensor_id x = graph_add(g, first, graph_field_linear(g, features.embeddings, DIM, "b"));
    const tensor_id norm = graph_half_squared_norm(g, x);
    const tensor_id hidden = graph_bias_relu(g, x, "c");
    const tensor_id product = graph_linear(g, x, 1, "d");
    const tensor_id biased = graph_logit_bias(g, product, "d");
    const tensor_id residual = graph_add(g, graph_add(g, hidden, x), summed);
    const tensor_id last = graph_linear(g, graph_bias_relu(g, residual, "e"), 1, "e");
    return graph_add(g, graph_add(g, graph_add(g, last, norm), biased), product);
}

typedef tensor_id (*model_function)(graph_builder *g);

static const struct {
    const char *name;
    model_function build;
} GRAPHS[] = {
    {"lookup and sum_fields", sum_of_weights},
    {"fm_lookup", fm_sums},
    {"field_linear", field_linear},
    {"linear", linear},
    {"bias_relu", bias_relu},
    {"logit_bias", logit_bias},
    {"half_squared_norm", half_squared_norm},
    {"add", add_to_itself},
    {"concat_fields", concat_fields},
    {"bias", bias},
    {"multiply", multiply},
    {"pairwise_dots", pairwise_dots},
    {"several heads", several_heads},
    {"dot", dot},
    {"scale", scale},
    {"cross", cross},
    {"grouped_linear", grouped_linear},
    {"softmax", softmax},
    {"mix", mix},
    {"item_lookup", item_lookup},
    {"positions", positions},
    {"attention", attention},
    {"towers", towers},
    {"shared inputs", shared_inputs},
};

static muster_status build(model_function function, size_t dim, graph *out)
{
    graph_builder g = graph_begin(out, FIELDS, dim);
    return graph_finish(&g, function(&g), &last_error);
}

static double loss_with(problem *self, float *parameter, float value)
{
    const float before = *parameter;
    *parameter = value;
    const double loss = problem_compute(self, (slice_tag){.trains = true}, 0);
    *parameter = before;
    return loss;
}

/* Whether the loss's slope along a parameter is `gradient`. A large step may cross the kink of a
 * ReLU, and a small one is lost in the rounding of floats, so one of three steps must agree. */
static bool is_slope(problem *self, float *parameter, float gradient)
{
    static const float steps[] = {1e-2f, 2e-3f, 4e-4f};
    bool agrees = false;
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        const double rise = loss_with(self, parameter, *parameter + steps[i]) -
                            loss_with(self, parameter, *parameter - steps[i]);
        agrees |= is_near(gradient, rise / (2 * steps[i]), 3e-3 * (1 + fabsf(gradient)));
    }
    return agrees;
}

/* Returns how many of the ids' gradients are large enough to tell. */
static size_t check_gradients(const char *graph_name, const graph *built, uint64_t seed)
{
    const short_text title = text_format("%s, seed %d", graph_name, (int)seed);
    const char *name = title.text;
    problem it;
    problem_roll(&it, built, LAYOUT, seed % 2 == 0 ? 0.3f : 0);
    problem_roll_again(&it, seed);
    problem_compute(&it, (slice_tag){.step = 1, .trains = true}, 4); /* Leaves the buffers dirty. */
    problem_compute(&it, (slice_tag){.trains = true}, 0);
    const problem found = it;
    size_t large = 0;
    for (size_t i = 0; i < KEYS * (1 + DIM); i++) {
        const float gradient = found.sparse_gradients[i % KEYS][i / KEYS];
        large += fabsf(gradient) > 0.05f;
        EXPECT(is_slope(&it, &it.sparse[i % KEYS][i / KEYS], gradient), "%s: key %zu[%zu]", name,
               i % KEYS, i / KEYS);
    }
    for (size_t i = 0; i < built->dense_count; i++) {
        EXPECT(is_slope(&it, &it.dense[i], found.dense_gradients[i]), "%s: dense weight %zu", name,
               i);
    }
    slice_workspace_free(&it.workspace);
    return large;
}

static void every_ops_gradients_are_the_slopes_of_the_loss(void **state)
{
    bool is_tested[OP_COUNT] = {false};
    for (size_t i = 0; i < COUNT_OF(GRAPHS); i++) {
        graph built;
        EXPECT_OK(build(GRAPHS[i].build, DIM, &built));
        size_t large = 0;
        for (uint64_t seed = 1; seed <= GRADIENT_SEEDS; seed++) {
            large += check_gradients(GRAPHS[i].name, &built, seed);
        }
        EXPECT(large > GRADIENT_SEEDS * KEYS / 2, "%s: the gradients are too small to tell",
               GRAPHS[i].name);
        for (size_t node = 0; node < built.node_count; node++) {
            is_tested[built.nodes[node].op] = true;
        }
    }
    for (size_t op = 0; op < OP_COUNT; op++) {
        EXPECT(is_tested[op], "no graph in GRAPHS has the op %s", OPS[op]->name);
    }
}

static void working_in_place_changes_no_logit(void **state)
{
    graph built;
    EXPECT_OK(build(shared_inputs, DIM, &built));
    problem shared;
    problem apart;
    problem_roll(&shared, &built, LAYOUT, 0);
    size_t in_place = 0;
    for (tensor_id id = 0; id < built.tensor_count; id++) {
        in_place += built.tensors[id].buffer != id;
        built.tensors[id].buffer = id;
    }
    assert_true(in_place > 0);
    problem_roll(&apart, &built, LAYOUT, 0);
    problem_compute(&shared, (slice_tag){0}, 0);
    problem_compute(&apart, (slice_tag){0}, 0);
    assert_memory_equal(shared.logits, apart.logits, sizeof shared.logits);
    slice_workspace_free(&shared.workspace);
    slice_workspace_free(&apart.workspace);
}

static void fusing_a_cross_layer_changes_no_byte(void **state)
{
    problem found[2];
    for (size_t is_fused = 0; is_fused < 2; is_fused++) {
        graph built;
        size_t nodes[FUSED_NODES];
        problem *it = &found[is_fused];
        EXPECT_OK(build(is_fused ? fused_cross : separate_cross, DIM, &built));
        assert_int_equal(fused_cross_find(&built, 4, nodes), is_fused);
        problem_roll(it, &built, LAYOUT, 0);
        problem_compute(it, (slice_tag){0}, 0);
        problem_compute(it, (slice_tag){.trains = true}, 0);
        slice_workspace_free(&it->workspace);
    }
    assert_memory_equal(found[0].logits, found[1].logits, sizeof found->logits);
    assert_memory_equal(found[0].sparse_gradients, found[1].sparse_gradients,
                        sizeof found->sparse_gradients);
    assert_memory_equal(found[0].dense_gradients, found[1].dense_gradients,
                        sizeof found->dense_gradients);
}

static tensor_id two_lookups(graph_builder *g)
{
    const tensor_id first = sum_of_weights(g);
    return graph_add(g, first, sum_of_weights(g));
}

static tensor_id linear_of_features(graph_builder *g)
{
    return graph_linear(g, graph_lookup(g).embeddings, 1, "a");
}

static tensor_id unequal_widths(graph_builder *g)
{
    const tensor_id x = sum_of_embeddings(g);
    return graph_add(g, x, graph_linear(g, x, 1, "a"));
}

static tensor_id repeated_name(graph_builder *g)
{
    return graph_linear(g, graph_linear(g, sum_of_embeddings(g), 2, "a"), 1, "a");
}

static tensor_id long_name(graph_builder *g)
{
    return graph_linear(g, sum_of_embeddings(g), 1, "%032d", 1);
}

static tensor_id unused_output(graph_builder *g)
{
    const tensor_id x = sum_of_weights(g);
    graph_logit_bias(g, x, "a");
    return x;
}

static tensor_id cut_in_the_top(graph_builder *g)
{
    return graph_cut(g, logit_bias(g));
}

static tensor_id too_many_nodes(graph_builder *g)
{
    tensor_id x = sum_of_weights(g);
    for (size_t i = 0; i < GRAPH_MAX_NODES; i++) {
        x = graph_half_squared_norm(g, x);
    }
    return x;
}

static tensor_id too_many_heads(graph_builder *g)
{
    return graph_linear(g, sum_of_embeddings(g), MAX_HEADS + 1, "a");
}

static tensor_id rows_and_events(graph_builder *g)
{
    const tensor_id x = sum_of_embeddings(g);
    return graph_add(g, x, graph_event_lookup(g, 0));
}

static tensor_id two_sequences(graph_builder *g)
{
    graph_lookup(g);
    const tensor_id weights = graph_positions(g, 0, 1, "a");
    return graph_weighted_sum(g, weights, graph_event_lookup(g, 1));
}

static tensor_id logits_of_events(graph_builder *g)
{
    graph_lookup(g);
    return graph_event_lookup(g, 0);
}

static tensor_id uneven_groups(graph_builder *g)
{
    return graph_softmax(g, sum_of_embeddings(g), 2);
}

static tensor_id too_wide_a_mixture(graph_builder *g)
{
    const tensor_id x = graph_linear(g, sum_of_embeddings(g), 100, "a");
    return graph_mix(g, x, x, 1);
}

static void a_models_mistake_is_named(void **state)
{
    graph built;
    EXPECT_FAILURE(build(two_lookups, DIM, &built), MUSTER_INVALID, "node 2 (lookup): a graph has");
    EXPECT_FAILURE(build(linear_of_features, DIM, &built), MUSTER_INVALID, "field_linear");
    EXPECT_FAILURE(build(unequal_widths, DIM, &built), MUSTER_INVALID, "the same width");
    EXPECT_FAILURE(build(repeated_name, DIM, &built), MUSTER_INVALID, "the same name");
    EXPECT_FAILURE(build(long_name, DIM, &built), MUSTER_INVALID, "up to 31");
    EXPECT_FAILURE(build(unused_output, DIM, &built), MUSTER_INVALID, "nothing uses");
    EXPECT_FAILURE(build(cut_in_the_top, DIM, &built), MUSTER_INVALID, "cut 0");
    EXPECT_FAILURE(build(too_many_nodes, DIM, &built), MUSTER_INVALID, "too many nodes");
    EXPECT_FAILURE(build(too_many_heads, DIM, &built), MUSTER_INVALID, "one logit");
    EXPECT_FAILURE(build(logits_of_events, DIM, &built), MUSTER_INVALID, "one logit");
    EXPECT_FAILURE(build(rows_and_events, DIM, &built), MUSTER_INVALID, "is per event");
    EXPECT_FAILURE(build(two_sequences, DIM, &built), MUSTER_INVALID, "different sequences");
    EXPECT_FAILURE(build(uneven_groups, DIM, &built), MUSTER_INVALID, "evenly");
    EXPECT_FAILURE(build(too_wide_a_mixture, DIM, &built), MUSTER_INVALID, "wider");
    EXPECT_FAILURE(build(half_squared_norm, 0, &built), MUSTER_INVALID, "has no embeddings");
}

static tensor_id one_sum_cut(graph_builder *g)
{
    return graph_cut(g, sum_of_weights(g));
}

static void two_parties_need_every_sum_cut(void **state)
{
    graph built;
    EXPECT_OK(build(one_sum_cut, DIM, &built));
    assert_true(cut_is_complete(&built) && cut_width(&built) == 1);
    EXPECT_OK(build(sum_of_weights, DIM, &built));
    assert_false(cut_is_complete(&built));
    EXPECT_OK(build(concat_fields, DIM, &built));
    assert_false(cut_is_complete(&built));
    EXPECT_OK(build(positions, DIM, &built));
    assert_false(cut_is_complete(&built));
}

static void a_stored_graph_comes_back_the_same(void **state)
{
    for (size_t i = 0; i < COUNT_OF(GRAPHS); i++) {
        graph built;
        graph read;
        EXPECT_OK(build(GRAPHS[i].build, DIM, &built));
        json_t *stored = graph_to_json(&built);
        EXPECT_OK(graph_from_json(&read, stored, FIELDS, &last_error));
        json_auto_t *again = graph_to_json(&read);
        EXPECT(json_equal(stored, again) && read.dense_count == built.dense_count, "%s",
               GRAPHS[i].name);
        EXPECT_OK(build(one_sum_cut, DIM, &read));
        json_auto_t *other = graph_to_json(&read);
        assert_false(json_equal(stored, other));
        json_decref(stored);
    }
}

static void a_changed_stored_graph_is_refused(void **state)
{
    static const struct {
        const char *key;
        const char *value;
        muster_status status;
    } changes[] = {
        {"op", "\"tanh\"", MUSTER_INVALID},  {"inputs", "[7]", MUSTER_DAMAGED},
        {"inputs", "[-1]", MUSTER_DAMAGED},  {"inputs", "[2, 2]", MUSTER_DAMAGED},
        {"outputs", "[9]", MUSTER_DAMAGED},  {"units", "9000", MUSTER_DAMAGED},
        {"name", "\"a b\"", MUSTER_DAMAGED}, {"extra", "1", MUSTER_DAMAGED},
    };
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        graph built;
        EXPECT_OK(build(linear, DIM, &built));
        json_t *stored = graph_to_json(&built);
        json_object_set_new(json_array_get(json_object_get(stored, "nodes"), 2), changes[i].key,
                            json_loads(changes[i].value, JSON_DECODE_ANY, NULL));
        EXPECT(graph_from_json(&built, stored, FIELDS, &last_error) == changes[i].status, "%s: %s",
               changes[i].key, changes[i].value);
        json_decref(stored);
    }
}

/* Any number in a node may be changed in a user's file. The graph is then refused or can run. */
static void a_stored_graph_with_any_number_changed_is_refused_or_runs(void **state)
{
    static const char *const keys[] = {"units", "groups", "sequence", "factor", "inputs"};
    static const json_int_t numbers[] = {-1, 0, 1, 2, 3, 5, MAX_SEQUENCES, INT64_MAX};
    const cpu_kernel *kernel;
    EXPECT_OK(kernel_choose(NULL, &kernel, &last_error));
    size_t ran = 0;
    for (size_t i = 0; i < COUNT_OF(GRAPHS); i++) {
        graph built;
        EXPECT_OK(build(GRAPHS[i].build, DIM, &built));
        for (size_t at = 0; at < built.node_count * COUNT_OF(keys) * COUNT_OF(numbers); at++) {
            json_t *stored = graph_to_json(&built);
            const json_t *node = json_array_get(json_object_get(stored, "nodes"),
                                                at / COUNT_OF(numbers) / COUNT_OF(keys));
            json_t *value = json_object_get(node, keys[at / COUNT_OF(numbers) % COUNT_OF(keys)]);
            value = json_is_array(value) ? json_array_get(value, 0) : value;
            graph read;
            if (json_integer_set(value, numbers[at % COUNT_OF(numbers)]) == 0 &&
                graph_from_json(&read, stored, FIELDS, &last_error) == MUSTER_OK) {
                problem it;
                problem_roll(&it, &read, LAYOUT, 0);
                const slice_job job = {.tag = {.trains = true}, .rows = it.rows, .count = ROWS};
                assert_int_equal(compute_slice(&it.workspace, &it.plan, kernel, &it.params, &job,
                                               &(slice_result){0}, &last_error),
                                 read.sequences > LAYOUT.sequences ? MUSTER_DAMAGED : MUSTER_OK);
                slice_workspace_free(&it.workspace);
                ran++;
            }
            json_decref(stored);
        }
    }
    assert_true(ran > COUNT_OF(GRAPHS));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_ops_gradients_are_the_slopes_of_the_loss),
        cmocka_unit_test(working_in_place_changes_no_logit),
        cmocka_unit_test(fusing_a_cross_layer_changes_no_byte),
        cmocka_unit_test(a_models_mistake_is_named),
        cmocka_unit_test(two_parties_need_every_sum_cut),
        cmocka_unit_test(a_stored_graph_comes_back_the_same),
        cmocka_unit_test(a_changed_stored_graph_is_refused),
        cmocka_unit_test(a_stored_graph_with_any_number_changed_is_refused_or_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
