/* Decides from a sample whether a column holds categories or numbers, and says why. */
#ifndef MUSTER_DATA_INFER_H
#define MUSTER_DATA_INFER_H

#include "data/sample.h"
#include "data/schema.h"

typedef struct {
    field field; /* The caller sets the name, and the kind if `is_given`. */
    bool is_given;
    size_t distinct; /* These two count rows of the sample. */
    size_t missing;
    char reason[200];
    bool needs_a_look; /* The reason is advice that the user should read. */
} inference;

MUST_USE muster_status infer_column(const sample *from, size_t column, inference *out,
                                    muster_error *error);

#endif
