/* A checked copy of a model file, with any deltas applied. Any number of threads may pull from it.
 * The files are read once, so nothing that happens to them afterwards can change a score or end the
 * process. */
#ifndef MUSTER_MODEL_MODEL_H
#define MUSTER_MODEL_MODEL_H

#include "base/pages.h"
#include "columns/drift.h"
#include "feature_store/feature_store.h"
#include "features/head.h"
#include "features/row.h"
#include "forest/forest.h"
#include "model/model_layers.h"
#include "search/catalogue.h"
#include "table/params.h"

/* Starts as all zeros. */
typedef struct model {
    params params; /* For slices that do not train. */
    path name;
    /* Names the content: the metadata's MODEL_ID, or else the file's checksum. */
    uint64_t checksum;
    layer_list layers; /* The files that it was read from. */
    json_t *metadata;  /* What model_writer_open() was given: "schema", "settings" and so on. */
    schema schema;
    bool is_half;        /* Of two parties' model. Its metadata has "party". */
    feature_store store; /* Under MODEL_INSPECTING it has its schemas, but no rows or events. */
    row_layout layout;   /* Of completed rows. */
    graph graph;
    head_rule heads[MAX_HEADS]; /* One for each of `outputs`. */
    strings outputs;            /* The name that `predict` gives each head's column. */

    uint64_t ids;       /* How many it has. */
    sorted_ids learned; /* Those ids. They have the optimizer's state under MODEL_TRAINING. */
    /* What a pull looks through: `learned`, or the layers of model/shared_model.h. */
    const sorted_ids *pulled[MODEL_MAX_LAYERS];
    size_t pulled_count;
    float *dense; /* Aligned: a lone row reads all of it, and does little else. */

    bool has_trees; /* Its graph is then empty, and its ids' weights are codes (forest/bins.h). */
    forest forest;  /* It is empty under MODEL_INSPECTING. */

    /* A two-tower model's. Only MODEL_SCORING loads the catalogue, which borrows from `extras`. */
    catalogue catalogue;
    json_t *catalogue_description; /* As model/stored_catalogue.h has it, or NULL. */

    tensor_list extras; /* The file's other tensors. Under MODEL_INSPECTING they have no data. */

    pages extra_tensors; /* Holds the data of `extras`. */
} model;

/* `name` is a run directory or the file itself. `self` must not move. Close it even after a
 * failure. A file of a later format is MUSTER_INVALID. */
MUST_USE muster_status model_open_for(model *self, const char *name, model_use use,
                                      muster_error *error);

/* The same for MODEL_SCORING, from the bytes of a file. Messages call it `name`. */
MUST_USE muster_status model_open_bytes(model *self, span bytes, const char *name,
                                        muster_error *error);

/* The two halves of model_open_for(), for those who keep the deltas apart. The first reads a file
 * that is no delta. The second gives such a model the name and metadata of the newest layer. */
MUST_USE muster_status model_read_whole(model *self, model_reader *in, model_use use,
                                        muster_error *error);
MUST_USE muster_status model_describe_update(model *self, model_layers *files, muster_error *error);

/* Writes a model that is open for MODEL_TRAINING as one file, into `out`, which is empty and stays
 * open. The bytes are those that training would write for it. */
MUST_USE muster_status model_write_whole(const model *self, const file *out, muster_error *error);

/* Frees the tensors, and leaves what MODEL_INSPECTING keeps. */
void model_drop_tensors(model *self);

/* Whether the model has learned `key`. */
static inline bool model_has(const model *self, uint64_t key)
{
    return sorted_ids_find(&self->learned, key) != NULL;
}

/* What rows are compared with: the profiles of `trained`, and the keys that `known` has learned.
 * Either may be NULL. */
drift_baseline model_drift_baseline(drift_purpose purpose, const schema *trained,
                                    const model *known);

void model_close(model *self);

#endif
