/* One side table with what describes it: the schema of its columns, and their encoded rows. */
#ifndef MUSTER_FEATURE_STORE_SIDE_DATA_H
#define MUSTER_FEATURE_STORE_SIDE_DATA_H

#include "features/schema.h"
#include "features/side_table.h"

/* Which side table it is. */
typedef enum {
    SIDE_USERS,
    SIDE_ITEMS,
    SIDE_COUNT,
} side_role;

/* Starts as all zeros, which is no table. */
typedef struct {
    schema schema;         /* Of the columns other than the id. */
    side_table table;      /* Its rows follow `schema`. */
    u64_array missing_row; /* Stands for the row of an unknown id: every cell is missing. */

    /* What `table` points at, unless it borrows from a model. */
    u64_array own_keys;
    u64_array own_starts;
    u64_array own_words;
} side_data;

/* "users" or "items", which is also the table's flag. */
static inline const char *side_name(side_role role)
{
    return role == SIDE_USERS ? "users" : "items";
}

/* "user" or "item", the flag that names the table's id column. */
static inline const char *side_id_flag(side_role role)
{
    return role == SIDE_USERS ? "user" : "item";
}

/* The column of the main schema by which the table's rows are found, or NULL. */
static inline const char *side_id_column(const schema *main, side_role role)
{
    return role == SIDE_USERS ? main->user : main->item;
}

static inline bool side_data_is_present(const side_data *self)
{
    return self->schema.fields.count > 0;
}

/* The `key_salt` of the table's schema. Model files depend on it. */
static inline uint64_t side_key_salt(side_role role)
{
    return 1 + (uint64_t)role;
}

/* Call it once the schema has its fields. Sets the table's layout and `missing_row`. */
MUST_USE muster_status side_data_prepare(side_data *self, muster_error *error);

/* Gives `self`, which has no rows, a copy of a table. */
MUST_USE muster_status side_data_copy_rows(side_data *self, const side_table *from,
                                           muster_error *error);

/* Exchanges two tables' rows, and the memory that holds them. `other` gets the layout of `self`. */
void side_data_swap_rows(side_data *self, side_data *other);

static inline uint64_t side_data_resident_bytes(const side_data *self)
{
    return (self->own_keys.count + self->own_starts.count + self->own_words.count) *
           sizeof(uint64_t);
}

void side_data_free(side_data *self);

#endif
