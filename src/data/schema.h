/* Which columns a model reads and how. It is stored in the model file. */
#ifndef MUSTER_DATA_SCHEMA_H
#define MUSTER_DATA_SCHEMA_H

#include "base/array.h"
#include "base/json.h"

#define SCHEMA_MAX_EDGES 255

typedef enum {
    FIELD_CATEGORY, /* A key for each value. */
    FIELD_NUMBER,   /* A key for each bin. */
    FIELD_MULTI,    /* A key for each of a|b|c. */
} field_kind;

typedef struct {
    char *name; /* As cell_add_name() spells it. */
    field_kind kind;
    size_t edge_count;
    double edges[SCHEMA_MAX_EDGES]; /* Ascending. A number's bin is the count of edges <= it. */
} field;

/* Owns everything in it. Starts as all zeros. */
typedef struct {
    ARRAY(field) fields; /* By name, multi fields last: the order of columns does not matter. */
    size_t multi_count;
    char *label;    /* NULL if another party holds it. */
    char *positive; /* These two may be NULL. */
    char *weight;
} schema;

const char *field_kind_name(field_kind kind);

/* Copies the names. NULL leaves one as it is. */
MUST_USE muster_status schema_set_roles(schema *self, const char *label, const char *positive,
                                        const char *weight, muster_error *error);

/* Copies `added` and its name. Call schema_sort() after the last. */
MUST_USE muster_status schema_add(schema *self, const field *added, muster_error *error);
void schema_sort(schema *self);

/* NULL if there is none. */
const field *schema_find(const schema *self, const char *name);

/* NULL if memory runs out. */
json_t *schema_to_json(const schema *self);
/* Anything that schema_to_json() would not write is MUSTER_DAMAGED. */
MUST_USE muster_status schema_from_json(schema *self, const json_t *from, muster_error *error);

void schema_free(schema *self);

#endif
