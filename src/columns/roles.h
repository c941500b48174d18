/* Decides from the flags, and from the model of --init-from, what each column is used for. */
#ifndef MUSTER_COLUMNS_ROLES_H
#define MUSTER_COLUMNS_ROLES_H

#include "columns/column_flags.h"
#include "features/schema.h"

/* A feature's role is its field_kind, or ROLE_OPEN until that is inferred. */
typedef enum {
    ROLE_CATEGORY = FIELD_CATEGORY,
    ROLE_NUMBER = FIELD_NUMBER,
    ROLE_MULTI = FIELD_MULTI,
    ROLE_TIME = FIELD_TIME,
    ROLE_VECTOR = FIELD_VECTOR,
    ROLE_SEQUENCE = FIELD_SEQUENCE,
    ROLE_OPEN,
    ROLE_IGNORED,
    ROLE_WEIGHT,
    ROLE_LABEL,
    ROLE_TARGET,
    ROLE_ID, /* Of a side table. */
} role;

typedef struct {
    role role;
    const char *flag;   /* The flag that gave the role, or NULL. */
    bool is_needed;     /* It is a feature even if --features does not name it. */
    const char *space;  /* The column whose values a sequence lists. It is one of the `names`. */
    const char *reason; /* Why a column that no flag names is ignored, or NULL. */
} column_role;

/* The columns of the first file. Everything is borrowed. */
typedef struct {
    const char *file_name;
    const strings *names; /* As cell_add_name() spells them. */
    column_role *roles;   /* One for each name, for roles_assign() to fill. */
    job_events *events;   /* Gets notes. */
} column_table;

static inline bool role_is_feature(role given)
{
    return given <= ROLE_OPEN;
}

/* What the table of columns calls any role but ROLE_OPEN. */
const char *column_role_name(role given);

/* Fills the table's roles, and sets the weight, user, item and time of `out`, which has its heads.
 * `parent` is the schema of --init-from, or NULL. A column that is given two roles is refused, and
 * so is a flag that contradicts the parent. Only a flag adds a column to the parent's or
 * drops one. */
MUST_USE muster_status roles_assign(const column_table *table, const column_flags *flags,
                                    const schema *parent, schema *out, muster_error *error);

#endif
