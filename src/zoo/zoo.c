#include "zoo/zoo.h"

#include <string.h>

static const struct {
    const char *name;
    const zoo_model *model;
} MODELS[] = {
#define ZOO_MODEL(name, model) {name, &(model)},
#include "zoo/models.def"
#undef ZOO_MODEL
};

const zoo_model *zoo_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(MODELS); i++) {
        if (strcmp(MODELS[i].name, name) == 0) {
            return MODELS[i].model;
        }
    }
    return NULL;
}

muster_status zoo_build(const char *name, const model_sizes *sizes, graph *out, muster_error *error)
{
    const zoo_model *model = zoo_find(name);
    assert(model != NULL);
    model_sizes own = *sizes;
    own.heads = MAX(own.heads, 1);
    if (own.heads > 1 && !model->takes_heads) {
        return FAIL(error, MUSTER_INVALID,
                    "--model %s predicts only one --label or --target, and there are %zu; use "
                    "--model mmoe, or train one model for each",
                    name, own.heads);
    }
    if (own.sequences == 0 && model->needs_sequence) {
        return FAIL(error, MUSTER_INVALID,
                    "--model %s needs a history: give --user, --item and --time to build it from "
                    "the rows, or --sequence HIST=COL if a column holds it",
                    name);
    }
    graph_builder g = graph_begin(out, own.fields, own.dim);
    muster_status status = graph_finish(&g, model->build(&g, &own), error);
    if (status == MUSTER_OK && !model->has_towers && graph_heads(out) != own.heads) {
        status = FAIL(error, MUSTER_INVALID, "it gives %zu logits for each row, and not %zu",
                      graph_heads(out), own.heads);
    }
    return status == MUSTER_OK
               ? MUSTER_OK
               : FAIL(error, status, "cannot build the model %s: %s", name, error->text);
}

tensor_id zoo_mlp(graph_builder *g, tensor_id first, const model_sizes *sizes)
{
    tensor_id x = graph_bias_relu(g, first, "hidden.0");
    for (size_t i = 1; i < sizes->layer_count; i++) {
        x = graph_linear(g, x, sizes->hidden[i], "hidden.%zu", i);
        x = graph_bias_relu(g, x, "hidden.%zu", i);
    }
    return graph_linear(g, x, sizes->heads, "output");
}

tensor_id zoo_for_heads(graph_builder *g, tensor_id term, const model_sizes *sizes)
{
    return sizes->heads > 1 ? graph_logit_linear(g, term, sizes->heads, "shared") : term;
}
