#include "forest/forest.h"

#include <math.h>

/* Rows that go down a tree side by side, so that their loads overlap. */
#define WALKED_AT_ONCE 64
#define WORDS_OF(type) (sizeof(type) / sizeof(uint32_t))

/* Fills in the depth and the questions, and returns whether every way leads to a leaf in time. */
static bool measure_tree(const forest *self, size_t size, tree_shape *shape)
{
    const tree_node *nodes = self->nodes.at + shape->first_node;
    const size_t features = self->binning.features.count;
    /* Nodes lie level by level, and each split's children are the next two that have no parent. */
    size_t next_child = 1;
    size_t level_end = 1;
    for (size_t i = 0; i < size; i++) {
        if (i == level_end) {
            shape->depth++;
            level_end = next_child;
        }
        const tree_node *node = &nodes[i];
        if (i >= next_child || !isfinite(self->values.at[shape->first_node + i])) {
            return false;
        }
        if (node->left == i) {
            if (memcmp(node, &(tree_node){.left = node->left}, sizeof *node) != 0) {
                return false;
            }
            continue;
        }
        const bool asks = node->feature >= features;
        if (node->left != next_child || (asks && node->feature != features + shape->questions)) {
            return false;
        }
        shape->questions += asks;
        next_child += 2;
    }
    return next_child == size && shape->depth <= MAX_TREE_DEPTH &&
           shape->questions <= MAX_TREE_QUESTIONS;
}

muster_status forest_index(forest *self, muster_error *error)
{
    const size_t known = self->trees.count;
    size_t first = known > 0 ? self->trees.at[known - 1].first_node + self->sizes.at[known - 1] : 0;
    bool is_sound = self->nodes.count == self->values.count;
    for (size_t i = known; is_sound && i < self->sizes.count; first += self->sizes.at[i++]) {
        tree_shape shape = {.first_node = first};
        is_sound = self->sizes.at[i] <= self->nodes.count - first &&
                   measure_tree(self, self->sizes.at[i], &shape);
        self->questions += shape.questions;
        self->most_questions = MAX(self->most_questions, shape.questions);
        TRY(ARRAY_APPEND(&self->trees, &shape, 1, error));
    }
    return is_sound && first == self->nodes.count
               ? MUSTER_OK
               : FAIL(error, MUSTER_DAMAGED, "its trees are malformed");
}

muster_status forest_add_tree(forest *self, const tree_node *nodes, const float *values,
                              size_t count, muster_error *error)
{
    const uint32_t size = (uint32_t)count;
    TRY(ARRAY_APPEND(&self->nodes, nodes, count, error));
    TRY(ARRAY_APPEND(&self->values, values, count, error));
    TRY(ARRAY_APPEND(&self->sizes, &size, 1, error));
    return forest_index(self, error);
}

void forest_add_leaves(const forest *self, size_t tree, binned_rows rows, float *logits)
{
    const tree_shape *shape = &self->trees.at[tree];
    const tree_node *nodes = self->nodes.at + shape->first_node;
    const float *values = self->values.at + shape->first_node;
    for (size_t first = 0; first < rows.count; first += WALKED_AT_ONCE) {
        const binned_rows part = binned_part(rows, first, WALKED_AT_ONCE);
        uint32_t places[WALKED_AT_ONCE] = {0};
        for (size_t level = 0; level < shape->depth; level++) {
            for (size_t i = 0; i < part.count; i++) {
                const tree_node *node = &nodes[places[i]];
                places[i] = node->left + bin_set_has(&node->goes_right,
                                                     part.at[i * part.stride + node->feature]);
            }
        }
        for (size_t i = 0; i < part.count; i++) {
            logits[first + i] += values[places[i]];
        }
    }
}

void forest_tensors(const forest *self, named_tensor out[FOREST_TENSORS])
{
    out[0] = (named_tensor){.name = "trees.features",
                            .type = TENSOR_U32,
                            .rows = self->binning.features.count,
                            .columns = WORDS_OF(tree_feature),
                            .data = self->binning.features.at};
    out[1] = (named_tensor){.name = "trees.sizes",
                            .type = TENSOR_U32,
                            .rows = self->sizes.count,
                            .data = self->sizes.at};
    out[2] = (named_tensor){.name = "trees.nodes",
                            .type = TENSOR_U32,
                            .rows = self->nodes.count,
                            .columns = WORDS_OF(tree_node),
                            .data = self->nodes.at};
    out[3] = (named_tensor){.name = "trees.values",
                            .type = TENSOR_F32,
                            .rows = self->values.count,
                            .data = self->values.at};
}

uint64_t forest_stored_nodes(const tensor_list *tensors)
{
    const named_tensor *values = tensor_list_find(tensors, "trees.values", TENSOR_F32, 0);
    return values != NULL ? values->rows : 0;
}

muster_status forest_load(forest *self, const tensor_list *tensors, const uint64_t *keys,
                          const float *codes, size_t ids, muster_error *error)
{
    named_tensor parts[FOREST_TENSORS];
    forest_tensors(self, parts);
    for (size_t i = 0; i < FOREST_TENSORS; i++) {
        const named_tensor *found =
            tensor_list_find(tensors, parts[i].name, parts[i].type, parts[i].columns);
        if (found == NULL) {
            return FAIL(error, MUSTER_DAMAGED, "it lacks the tensor %s", parts[i].name);
        }
        parts[i] = *found;
    }
    TRY(ARRAY_APPEND(&self->binning.keys, keys, ids, error));
    TRY(ARRAY_APPEND(&self->binning.codes, codes, ids, error));
    TRY(ARRAY_APPEND(&self->binning.features, parts[0].data, parts[0].rows, error));
    TRY(ARRAY_APPEND(&self->sizes, parts[1].data, parts[1].rows, error));
    TRY(ARRAY_APPEND(&self->nodes, parts[2].data, parts[2].rows, error));
    TRY(ARRAY_APPEND(&self->values, parts[3].data, parts[3].rows, error));
    TRY(binning_index(&self->binning, error));
    return forest_index(self, error);
}

void forest_free(forest *self)
{
    binning_free(&self->binning);
    free(self->sizes.at);
    free(self->nodes.at);
    free(self->values.at);
    free(self->trees.at);
    *self = (forest){0};
}
