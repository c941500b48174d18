/* How a party makes the id that is looked up from a row's cells. It does as its side of the join
 * did, unless its flags say otherwise. */
#ifndef MUSTER_ONLINE_ONLINE_IDS_H
#define MUSTER_ONLINE_ONLINE_IDS_H

#include "join/id_columns.h"
#include "online/lookup.h"

/* Borrowed. Any list may be empty. */
typedef struct {
    strings columns;   /* From --id: other names for the join's columns, in the same order. */
    strings normalize; /* From --normalize: rules in place of all of the join's. */
    strings missing;   /* From --missing: words in place of the join's. */
} id_flags;

/* Starts as all zeros. */
typedef struct {
    id_columns columns;
    /* The words that stand for no id, as cell_rules has them. They need not be the model's: "NA"
     * may be a country in the id, and "0" a missing age. */
    strings missing;
} online_ids;

/* `joined` is a join's id as party/joined_input.h describes it, or NULL for the usual one. Free
 * `self` even after a failure. */
MUST_USE muster_status online_ids_choose(online_ids *self, const json_t *joined, id_flags given,
                                         muster_error *error);

/* Takes one trimmed cell for each of the id's columns. Fails with MUSTER_INVALID if they make no id
 * that the join would have matched. `scratch` is the thread's own, and starts as all zeros. */
MUST_USE muster_status online_ids_hash(const online_ids *self, id_reader *scratch,
                                       const span *cells, id_hash *out, muster_error *error);

/* Frees what online_ids_choose() made. */
void online_ids_free(online_ids *self);

#endif
