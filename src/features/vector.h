/* Reads the cell of a vector: a list (features/list.h) of finite numbers. */
#ifndef MUSTER_FEATURES_VECTOR_H
#define MUSTER_FEATURES_VECTOR_H

#include "features/schema.h"

/* Why a cell cannot be encoded, as the end of a message. It is "" if the cell can be. */
typedef struct {
    char text[320];
} cell_fault;

/* Reads a trimmed cell into `values`. A missing cell and an empty list have no values. Sets `fault`
 * to "" or to why the cell is no vector. `scratch` holds a value without its quotes. */
MUST_USE muster_status vector_read(span text, cell_rules rules, byte_array *scratch,
                                   f32_array *values, cell_fault *fault, muster_error *error);

/* Centres and scales `values`, of which there are as many as `scaling` has. */
void vector_scale(const vector_scaling *scaling, float *values);

#endif
