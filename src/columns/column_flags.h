/* What the user said of the columns. */
#ifndef MUSTER_COLUMNS_COLUMN_FLAGS_H
#define MUSTER_COLUMNS_COLUMN_FLAGS_H

#include "base/json.h"
#include "base/text.h"
#include "columns/bins.h"

/* Names are in the user's own spelling. Everything is borrowed, and every pointer may be NULL. With
 * --init-from, the earlier model gives what is not said here, except the weight. */
typedef struct {
    const strings *labels;
    const strings *targets;
    const char *positive;
    const strings *positives; /* Each is one whole flag's value: COL=A,B. */
    const strings *losses;    /* Each is KIND for every target, or COL=KIND for one. */
    double negative_rate;     /* At most 0 if it is not given. */
    const char *weight;

    const char *user;
    const char *item;
    const char *time;
    const strings *sequences; /* Each is HIST=COL. */
    const strings *categorical;
    const strings *numeric;
    const strings *multi;
    const strings *vector;
    const strings *ignore;
    const strings *features; /* If it has any names, every column without a role is left out. */
    const strings *added;    /* Columns that the model of --init-from is to gain. */

    /* The column that a join matched on, or a side table's id. It is no field, unless it is the
     * join's and --user or --item names it. */
    const char *join_id;
    /* The parts of a join's id of several columns, and its mark of joined rows. They are fields
     * only if a flag names them. May be NULL. */
    const strings *join_columns;
    const char *side_table; /* "users" or "items" if the input is a side table. */
    /* An array. A side table appends its entries of the "columns" event here and sends no event.
     * The main input's event ends with them. */
    json_t *side_columns;
    /* The columns of the run's other tables, as cell_add_name() spells them. A flag that chooses a
     * kind, --ignore and --features may name one of them, and it is then passed over here. */
    const strings *other_columns;

    number_encoding numbers;
    bool hides_labels; /* They must not sway the schema. */
    bool allows_label_alone;
    bool is_followed;  /* Later files will be read with this schema, and cannot change it. */
    bool is_retrieval; /* The model is two-tower, which reads only the events of the main input. */
} column_flags;

/* The number of names in one of the lists above. */
static inline size_t flag_count(const strings *list)
{
    return list != NULL ? list->count : 0;
}

/* Sets *out to whether the flags drop the column `name` from the model of --init-from: --ignore
 * names it, or --features names others. It is in columns/roles.c. */
MUST_USE muster_status flags_drop_column(const column_flags *flags, const char *name, bool *out,
                                         muster_error *error);

#endif
