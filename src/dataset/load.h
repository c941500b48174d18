/* Encodes an input into a dataset. Each thread writes a segment of its own. */
#ifndef MUSTER_DATASET_LOAD_H
#define MUSTER_DATASET_LOAD_H

#include "dataset/dataset.h"

/* Keys are counted by the highest that falls in each of these buckets: the more, the higher. */
#define LOAD_BUCKETS 4096

/* What a load has seen that does not depend on the order of the rows. Starts as all zeros. */
typedef struct {
    uint64_t highest[LOAD_BUCKETS];
    uint8_t has_seen[MAX_HEADS][LABEL_MINUS_ONE + 1]; /* As an encoder has it. */
} load_tally;

/* Fails if the two together have labels of both 0 and -1. */
MUST_USE muster_status load_tally_add(load_tally *self, const load_tally *more,
                                      muster_error *error);

/* As a dataset's distinct_keys. */
uint64_t load_tally_estimate_keys(const load_tally *self);

/* One part of a dataset that is encoded apart. It has only its pieces, its segment and
 * its times. */
typedef struct {
    const dictionary *dictionary; /* That of the whole, which no longer learns. */
    uint64_t id;                  /* Of the whole's segments. */
    uint32_t segment;             /* The number of the one that it writes. */
} dataset_part;

typedef struct {
    encode_scope scope;
    bool keeps_times;       /* The schema has a time, and every row must have one. */
    uint64_t expected_rows; /* Bad ones too; 0 if unknown. */
    uint64_t most_rows;     /* If not 0, the load ends once it has at least so many. */
    uint64_t memory_bytes;  /* More than this go to scratch files in `directory`. */
    const char *directory;
    /* If not NULL, the rows go to segments of this name in `directory`, and none stay in memory. */
    const char *name;
    const dataset_part *part; /* What the input is, if it is a split. Otherwise NULL. */
    load_tally *tally;        /* If not NULL, the rows are added to it. */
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
