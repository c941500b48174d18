/* Writes the embeddings of a model's categories as CSV. */
#ifndef MUSTER_ONNX_EMBEDDINGS_H
#define MUSTER_ONNX_EMBEDDINGS_H

#include "onnx/vocabulary.h"

/* The pointers are borrowed. */
typedef struct {
    tower_model towers; /* Read only if the model has two towers. */
    const file *out;
    bool escapes_formulas; /* A text that a spreadsheet would run gets a ' in front. */
    job_events *events;    /* Is warned of such texts otherwise. */
} embeddings_file;

/* Writes the line "column,value,vector", and one for each value that was found and has an
 * embedding. Sets *count to the number of those. */
MUST_USE muster_status embeddings_write(const vocabulary *found, const embeddings_file *to,
                                        uint64_t *count, muster_error *error);

#endif
