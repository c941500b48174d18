/* The models that --model names. Each is one file here that builds a graph, and one line in
 * models.def. docs/design.md walks through adding one. */
#ifndef MUSTER_ZOO_ZOO_H
#define MUSTER_ZOO_ZOO_H

#include "graph/builder.h"

#define ZOO_MAX_LAYERS 8

/* The sizes that the data and the user's flags give a model. */
typedef struct {
    size_t fields;                 /* Columns of features, as row_fields() counts them. */
    size_t sequences;              /* How many sequences a row has. */
    size_t heads;                  /* Labels and targets. zoo_build() takes 0 as 1. */
    size_t dim;                    /* --dim, or 0 for a model with no embeddings. */
    size_t layer_count;            /* At least 1 for a model with layers, and otherwise 0. */
    size_t hidden[ZOO_MAX_LAYERS]; /* --hidden: the units of each layer. */
    bool has_times;                /* The histories of two towers are in order of time. */
    size_t sharpness;              /* One over the temperature of the softmax of two towers. */
} model_sizes;

typedef struct {
    bool has_embeddings; /* It takes --dim and --init-scale, and learns at embeddings' rates. */
    bool has_layers;     /* It takes --hidden and --dropout. */
    bool takes_heads;    /* It can predict several labels or targets at once. */
    bool needs_sequence; /* It cannot be built for rows that have no sequence. */
    bool has_towers;     /* It retrieves items for users, and learns from events with no labels. */
    /* Adds the model's nodes, and gives its logits, [rows][heads], or those of graph_towers(). */
    tensor_id (*build)(graph_builder *g, const model_sizes *sizes);
} zoo_model;

#define ZOO_MODEL(name, model) extern const zoo_model model;
#include "zoo/models.def"
#undef ZOO_MODEL

/* The model of that name, or NULL. */
const zoo_model *zoo_find(const char *name);

/* Builds the graph of the model `name`, which must exist. Sizes that the model does not take are
 * MUSTER_INVALID, with a message for the user. */
MUST_USE muster_status zoo_build(const char *name, const model_sizes *sizes, graph *out,
                                 muster_error *error);

/* For a model's own function: the rest of a perceptron with the layers of --hidden, from
 * [rows][hidden[0]] to [rows][heads]. The caller makes `first`, the product of the first layer,
 * with graph_field_linear() or graph_linear(), and by convention names it "hidden.0".
 *
 * This adds the weights hidden.0.bias, hidden.1.weight, hidden.1.bias and so on, and output.weight.
 * That leaves output.bias to graph_logit_bias(). */
tensor_id zoo_mlp(graph_builder *g, tensor_id first, const model_sizes *sizes);

/* For a model's own function: turns a term of the logit from [rows][1] into [rows][heads]. With
 * several heads, each learns a factor for the term, in the weights shared.weight. */
tensor_id zoo_for_heads(graph_builder *g, tensor_id term, const model_sizes *sizes);

#endif
