/* The value of a flag that lists names or values: a,b,c. One that holds a comma is in quotes. */
#ifndef MUSTER_CELL_NAME_LIST_H
#define MUSTER_CELL_NAME_LIST_H

#include "base/text.h"

/* Appends each of the names in `text` to `out`, without its quotes. */
MUST_USE muster_status name_list_split(const char *text, strings *out, muster_error *error);

#endif
