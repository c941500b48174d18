/* Turns --label, --target and the flags that qualify them into a schema's heads. */
#ifndef MUSTER_COLUMNS_HEAD_FLAGS_H
#define MUSTER_COLUMNS_HEAD_FLAGS_H

#include "columns/column_flags.h"
#include "features/schema.h"

/* Sets the heads and the `positive` of `out`. `parent` is the schema of --init-from, or NULL. It
 * gives what the flags leave out, and flags that name other heads or another loss are refused. Its
 * only head may have a new name. */
MUST_USE muster_status head_flags_apply(const column_flags *flags, const schema *parent,
                                        schema *out, muster_error *error);

/* The flag that names a head: "--label" or "--target". */
static inline const char *head_flag(const schema_head *of)
{
    return of->rule.loss == LOSS_LOGISTIC ? "--label" : "--target";
}

#endif
