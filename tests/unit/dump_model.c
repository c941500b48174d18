/* Usage: dump_model NAME HEADS SEQUENCES. Prints one training slice of a model of the zoo as JSON:
 * its rows, its parameters, its logits and its gradients. tests/system/torch_twins.py computes the
 * same. For two towers, HEADS is ignored and SEQUENCES is 1 with times and 0 without. */
#include "small_problem.h"

#include "model/model_format.h"
#include "zoo/zoo.h"

#include <math.h>

#define DIM ((size_t)4)

static json_t *floats_to_json(const float *floats, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(list, json_real(floats[i]));
    }
    return list;
}

static json_t *table_to_json(float table[KEYS][1 + MOST_DIM], size_t dim)
{
    json_t *list = json_array();
    for (size_t key = 0; key < KEYS; key++) {
        json_array_append_new(list, floats_to_json(table[key], 1 + dim));
    }
    return list;
}

/* Each cell is a list of its keys' numbers, and the sequences' cells come last. A label that was
 * not observed is -1. */
static json_t *row_to_json(const problem *self, const uint64_t *row)
{
    const row_layout *layout = &self->plan.layout;
    json_t *cells = json_array();
    const uint64_t *word = row + 1;
    for (size_t cell = 0; cell < layout->singles + layout->multis + layout->sequences; cell++) {
        json_t *members = json_array();
        for (size_t left = cell < layout->singles ? 1 : *word++; left > 0; left--) {
            json_array_append_new(members, json_integer((uint8_t)*word++));
        }
        json_array_append_new(cells, members);
    }
    const double weight = row_weight(row) * self->plan.weight_scale;
    if (layout->has_towers) {
        softmax_target target;
        memcpy(&target, word, sizeof target);
        json_t *mask =
            word + 1 < row + row_words(row) ? json_integer((json_int_t)word[1]) : json_null();
        return json_pack("{so sf sf so}", "cells", cells, "weight", weight, "log_chance",
                         (double)target.log_chance, "mask", mask);
    }
    float labels[MAX_HEADS];
    for (size_t head = 0; head < layout->heads; head++) {
        const float label = row_truth(row, layout->heads, head);
        labels[head] = isnan(label) ? -1 : label;
    }
    return json_pack("{so so sf}", "cells", cells, "labels", floats_to_json(labels, layout->heads),
                     "weight", weight);
}

static json_t *problem_to_json(problem *self)
{
    const graph *network = &self->plan.graph;
    json_t *rows = json_array();
    for (size_t row = 0; row < ROWS; row++) {
        json_array_append_new(rows, row_to_json(self, self->rows[row]));
    }
    problem_compute(self, (slice_tag){.trains = false}, 0);
    const double loss = problem_compute(self, (slice_tag){.trains = true}, 0);
    return json_pack("{so so so so so sf so so}", "rows", rows, "tensors",
                     model_describe_tensors(network, 0, NULL), "table",
                     table_to_json(self->sparse, network->dim), "dense",
                     floats_to_json(self->dense, network->dense_count), "logits",
                     floats_to_json(self->logits, ROWS * graph_output_width(network)), "loss", loss,
                     "table_gradients", table_to_json(self->sparse_gradients, network->dim),
                     "dense_gradients",
                     floats_to_json(self->dense_gradients, network->dense_count));
}

/* Ends each row with the words of graph/slice_softmax.h. Every third row shares the user of the row
 * before it, and a user's mask has one item beside those of the user's rows. */
static void add_softmax_words(problem *self)
{
    uint32_t numbers[KEYS] = {0}; /* 1 more than each item's number as a candidate. */
    uint32_t candidates = 0;
    uint64_t *mask = NULL;
    for (size_t i = 0; i < ROWS; i++) {
        uint64_t *row = self->words[i];
        uint64_t *end = row + row_words(row);
        const uint8_t item = (uint8_t)end[-1];
        numbers[item] = numbers[item] > 0 ? numbers[item] : ++candidates;
        const softmax_target target = {.candidate = numbers[item] - 1,
                                       .log_chance = -0.2f * (float)item};
        memcpy(end++, &target, sizeof target);
        if (i % 3 != 2) {
            mask = end++;
            *mask = (uint64_t)1 << i % 4;
        }
        *mask |= (uint64_t)1 << target.candidate;
        row[0] = row_header((size_t)(end - row), false, row_weight(row));
    }
}

int main(int count, char **words)
{
    const zoo_model *model = count == 4 ? zoo_find(words[1]) : NULL;
    if (model == NULL) {
        return EXIT_FAILURE;
    }
    const size_t given = MIN(strtoul(words[3], NULL, 10), 2);
    const size_t sequences = model->has_towers ? 1 : given;
    const row_layout layout = {.singles = 4 - sequences,
                               .multis = 1,
                               .sequences = sequences,
                               .has_towers = model->has_towers};
    const model_sizes sizes = {.fields = row_fields(&layout),
                               .sequences = sequences,
                               .heads = strtoul(words[2], NULL, 10),
                               .dim = model->has_embeddings ? DIM : 0,
                               .layer_count = model->has_layers ? 2 : 0,
                               .hidden = {9, 6},
                               .has_times = given > 0,
                               .sharpness = 3};
    graph network;
    EXPECT_OK(zoo_build(words[1], &sizes, &network, &last_error));
    problem it;
    problem_roll(&it, &network, layout, 0);
    if (model->has_towers) {
        add_softmax_words(&it);
    }
    json_t *all = problem_to_json(&it);
    const int failure = json_dumpf(all, stdout, JSON_COMPACT);
    json_decref(all);
    slice_workspace_free(&it.workspace);
    return failure == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
