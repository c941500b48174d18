/* Encodes an input into a dataset. Each thread writes a segment of its own. */
#ifndef MUSTER_DATASET_LOAD_H
#define MUSTER_DATASET_LOAD_H

#include "dataset/dataset.h"

typedef struct {
    encode_scope scope;
    bool keeps_times;       /* The schema has a time, and every row must have one. */
    uint64_t expected_rows; /* Bad ones too; 0 if unknown. */
    uint64_t memory_bytes;  /* More than this go to scratch files in `directory`. */
    const char *directory;
    /* If not NULL, the rows go to segments of this name in `directory`, and none stay in memory. */
    const char *name;
    row_editor editor;
    /* Called for each chunk in file order, with its rows before they were completed. May be
     * NULL. */
    muster_status (*observe)(void *observer, scan_chunk *chunk, const encoded *rows,
                             muster_error *error);
    void *observer; /* The first argument of `observe`. */
} dataset_plan;

/* How the plan's rows are encoded. */
static inline encoder_settings dataset_encoding(const dataset_plan *of)
{
    return (encoder_settings){.scope = of->scope,
                              .extras = of->editor.columns,
                              .editor = of->editor,
                              .needs_times = of->keeps_times};
}

/* Encodes the input under the main schema of `store`, which completes the rows. The dataset's
 * layout borrows from the store. */
MUST_USE muster_status dataset_load(dataset *self, const input *from, const feature_store *store,
                                    const dataset_plan *plan, muster_error *error);

/* What a run keeps for the columns of `layout`: their fields, and their JSON in its identity. */
uint64_t dataset_schema_bytes(const schema *layout);

#endif
