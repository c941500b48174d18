/* Two towers: one gives a user a vector, the other an item, and their dot product is the item's
 * score. That is the product of two directions plus the item's bias, times a fixed sharpness.
 *
 * An item is its embedding plus the mean of those of its columns (features/members.h). A user is a
 * mean of the items in the history, plus the user's columns, through one residual layer. The user's
 * id is no input, so a history that training never saw gets as good a vector as any. */
#include "zoo/zoo.h"

/* With times, each position in the history learns its share of the mean. */
static tensor_id pool_history(graph_builder *g, const model_sizes *sizes)
{
    if (!sizes->has_times) {
        return graph_event_mean(g, 0);
    }
    const tensor_id shares = graph_event_softmax(g, graph_positions(g, 0, 1, "user.position"));
    return graph_weighted_sum(g, shares, graph_event_lookup(g, 0));
}

static tensor_id build(graph_builder *g, const model_sizes *sizes)
{
    const feature_tensors columns = graph_lookup(g);
    tensor_id user = pool_history(g, sizes);
    if (sizes->fields > 0) {
        user = graph_add(g, user, graph_sum_fields(g, columns.embeddings));
    }
    user = graph_user_vector(g, graph_residual(g, user, "user.residual"), sizes->sharpness);
    const tensor_id item = graph_item_vector(g, graph_item_lookup(g, 0));
    return graph_towers(g, user, item);
}

const zoo_model MODEL_TWO_TOWER = {.has_embeddings = true, .has_towers = true, .build = build};
