/* Streams files through a model: what `predict` and `eval` share. Its memory does not grow with the
 * rows, and a row's logit does not depend on the rows around it. */
#ifndef MUSTER_TRAIN_SCORER_H
#define MUSTER_TRAIN_SCORER_H

#include "data/encode.h"
#include "model/compute.h"
#include "model/model.h"
#include "train/task.h"

/* One thread's current chunk. */
typedef struct {
    encoded encoded;
    row_list rows; /* The chunk's rows that are not bad, and the logit of each. */
    f32_array logits;
    computer computer;
    byte_array text; /* For the command's use. */
} scored_chunk;

typedef struct scorer scorer;

typedef struct {
    encode_scope scope;
    const strings *extras; /* Wanted columns from encoder.first_extra on, or NULL. */
    void *context;
    /* As in a scan_sink. `work` may be NULL. */
    muster_status (*work)(const scorer *from, scan_chunk *chunk, scored_chunk *scored,
                          muster_error *error);
    muster_status (*commit)(const scorer *from, scan_chunk *chunk, scored_chunk *scored,
                            muster_error *error);
} scorer_sink;

/* Starts as all zeros. */
struct scorer {
    task *job;
    scorer_sink sink;
    model model;
    input input;
    encoder encoder;
    compute_plan plan;
    scored_chunk *chunks;
    scan_totals totals;

    uint64_t rows_probed;
    struct {
        uint32_t present;
        uint32_t known;
    } * probes; /* For each single field: how the first rows' values fared in the model. */
};

/* Opens the model of the first operand and the files of the rest. Close it even after a failure. */
MUST_USE muster_status scorer_open(scorer *self, task *job, scorer_sink sink, muster_error *error);
MUST_USE muster_status scorer_run(scorer *self, muster_error *error);
void scorer_close(scorer *self);

#endif
