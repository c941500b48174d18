/* The layout of model.safetensors, which docs/formats.md describes. */
#ifndef MUSTER_MODEL_MODEL_FORMAT_H
#define MUSTER_MODEL_MODEL_FORMAT_H

#include "base/file.h"
#include "base/json.h"
#include "base/named_tensor.h"
#include "graph/graph.h"

#define MODEL_FILE_NAME "model.safetensors"
#define MODEL_FORMAT "muster-model"
/* In format 1 the tensors' names and shapes imply the graph. Format 2 stores it as "graph". Format
 * 3 has MODEL_FOREST in its place, and trees among its tensors. Format 4 is a delta, which lists
 * the files under it as MODEL_LAYERS (model_layers.h). */
#define MODEL_VERSION_IMPLIED_GRAPH 1
#define MODEL_VERSION_STORED_GRAPH 2
#define MODEL_VERSION_FOREST 3
#define MODEL_VERSION_DELTA 4
#define MODEL_FOREST "forest"
#define MODEL_LAYERS "layers"
#define MODEL_LAYERS_DIRECTORY "model.layers"
/* A base, the deltas that training lets stand, and one that it is about to merge with them. */
#define MODEL_MAX_LAYERS 18
/* In a delta, the idle runs of an id that is gone. Its weights are zeros. */
#define MODEL_REMOVED UINT32_MAX
/* A followed run's metadata: how far it has come, and what names its content in any layers. */
#define MODEL_PROGRESS "follow"
#define MODEL_ID "id"
#define MODEL_MAX_HEADER 100000000 /* The limit of safetensors itself. */
#define MODEL_MAX_EXTRAS 64

/* The header opens with the checksum's 16 digits, which cover every byte after them. */
#define MODEL_CHECKSUM_AT (8 + sizeof "{\"__metadata__\":{\"checksum\":\"" - 1)
#define MODEL_CHECKED_FROM (MODEL_CHECKSUM_AT + 16)

/* The format of a model that has this metadata. */
static inline int model_version_of(const json_t *metadata)
{
    return json_object_get(metadata, MODEL_LAYERS) != NULL   ? MODEL_VERSION_DELTA
           : json_object_get(metadata, MODEL_FOREST) != NULL ? MODEL_VERSION_FOREST
           : json_object_get(metadata, "graph") != NULL      ? MODEL_VERSION_STORED_GRAPH
                                                             : MODEL_VERSION_IMPLIED_GRAPH;
}

/* The tensors that have a row for each id, in the order of the file. Dense weights follow. */
typedef enum {
    ID_KEYS,
    ID_WEIGHTS,
    ID_ACCUMULATORS,
    ID_IDLE_RUNS,
    ID_TENSOR_COUNT,
} id_tensor;

/* Offsets count from the end of the header. Extra tensors of 8-byte elements come before the ids'.
 * The other extra tensors follow the dense weights, wider elements first, so that every tensor is
 * aligned and there are no gaps. */
typedef struct {
    uint64_t starts[ID_TENSOR_COUNT];
    size_t row_bytes[ID_TENSOR_COUNT];
    uint64_t dense_start;
    uint64_t extra_starts[MODEL_MAX_EXTRAS]; /* In the order of their list. */
    uint64_t size;
} model_layout;

/* `extras` may be NULL, here and below. It has at most MODEL_MAX_EXTRAS tensors. */
model_layout model_layout_of(const graph *of, uint64_t ids, const tensor_list *extras);

/* The header's entries for the tensors. NULL if memory runs out. */
json_t *model_describe_tensors(const graph *of, uint64_t ids, const tensor_list *extras);

/* The same for a delta of `ids` ids. Its names all begin with "delta.", so that a program which
 * knows nothing of deltas cannot take them for a model's. */
json_t *model_describe_delta_tensors(const graph *of, uint64_t ids, const tensor_list *extras);

/* Sets the number of a delta's ids, and appends its other tensors to `extras` with no data. Fails
 * unless `tensors` is just what that function gives. */
MUST_USE muster_status model_read_delta_tensors(const json_t *tensors, const graph *of,
                                                uint64_t *ids, tensor_list *extras,
                                                muster_error *error);

/* Whether the zoo's model of this name can be written in format 1. */
bool model_implies_graph(const char *name);

/* Sets the graph, for rows of `fields` fields, and the number of ids. Only a file of a later
 * format than 1 may have other tensors, which are appended to
 * `extras` with no data. Fails unless `tensors` is just what model_describe_tensors() gives. */
MUST_USE muster_status model_read_tensors(const json_t *tensors, const json_t *metadata,
                                          size_t fields, graph *out, uint64_t *ids,
                                          tensor_list *extras, muster_error *error);

#endif
