/* An array that is kept in the model file beside the weights, such as a side table. */
#ifndef MUSTER_BASE_NAMED_TENSOR_H
#define MUSTER_BASE_NAMED_TENSOR_H

#include "base/file.h"

#include <string.h>

#define TENSOR_NAME_SIZE 48

typedef enum {
    TENSOR_U64,
    TENSOR_I64,
    TENSOR_F64,
    TENSOR_U32,
    TENSOR_F32,
    TENSOR_U8,
    TENSOR_TYPE_COUNT,
} tensor_type;

typedef struct {
    char name[TENSOR_NAME_SIZE]; /* Unique in the file, such as "users.keys". */
    tensor_type type;
    uint64_t rows;    /* May be 0. */
    uint64_t columns; /* 0 for a tensor that has one axis. */
    const void *data; /* Borrowed. */
    /* For a tensor that is to be written: if not NULL, a file that holds just the data, in place of
     * `data`. Borrowed. */
    const file *disk;
} named_tensor;

typedef ARRAY(named_tensor) tensor_list;

/* The bytes of one element. */
static inline size_t tensor_type_bytes(tensor_type type)
{
    return type == TENSOR_U8 ? 1 : type >= TENSOR_U32 ? 4 : 8;
}

static inline uint64_t tensor_bytes(const named_tensor *self)
{
    return self->rows * MAX(self->columns, 1) * tensor_type_bytes(self->type);
}

/* Frees the list, and not the tensors' data. */
static inline void tensor_list_free(tensor_list *self)
{
    free(self->at);
}

/* The tensor that has this name, type and number of columns, or NULL. */
static inline const named_tensor *tensor_list_find(const tensor_list *self, const char *name,
                                                   tensor_type type, uint64_t columns)
{
    for (size_t i = 0; i < self->count; i++) {
        const named_tensor *next = &self->at[i];
        if (strcmp(next->name, name) == 0 && next->type == type && next->columns == columns) {
            return next;
        }
    }
    return NULL;
}

#endif
