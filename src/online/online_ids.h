/* Which columns make the id that a party looks up, and how each is normalized. Both follow that
 * party's side of the join, unless its flags say otherwise. */
#ifndef MUSTER_ONLINE_ONLINE_IDS_H
#define MUSTER_ONLINE_ONLINE_IDS_H

#include "join/id_columns.h"

/* Borrowed. Either list may be empty. */
typedef struct {
    strings columns;   /* From --id: other names for the join's columns, in the same order. */
    strings normalize; /* From --normalize: rules in place of all of the join's. */
} id_flags;

/* `joined` is a join's id as party/joined_input.h describes it, or NULL for the usual one. Free
 * `out` even after a failure. */
MUST_USE muster_status online_ids_choose(id_columns *out, const json_t *joined, id_flags given,
                                         muster_error *error);

#endif
