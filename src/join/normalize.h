/* The rules of --normalize, which bring two parties' spellings of one id together. docs/joins.md
 * states each exactly, since the other party may have applied it with a tool of its own. */
#ifndef MUSTER_JOIN_NORMALIZE_H
#define MUSTER_JOIN_NORMALIZE_H

#include "base/array.h"
#include "base/text.h"

/* One rule. */
typedef struct {
    const char *name;     /* What --normalize calls it. */
    const char *expected; /* What a message says that a cell should be, or NULL if any will do. */
    /* Appends the normal form of `text` to `out`, which is empty, or nothing if it has none. `text`
     * is trimmed UTF-8, and is not empty. */
    muster_status (*apply)(span text, byte_array *out, muster_error *error);
} normalize_rule;

/* The rules' names, as a message lists them. */
#define NORMALIZE_NAMES "email, phone, lower or sha256"

/* The rule of this name, or NULL. */
const normalize_rule *normalize_find(const char *name);

/* Whether `normal`, which `rule` gave, is a phone number without a country code. */
bool normalize_is_national(const normalize_rule *rule, span normal);

#endif
