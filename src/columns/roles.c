#include "columns/roles.h"

#include "columns/head_flags.h"
#include "input/header.h"

typedef struct {
    const char *file_name;
    const strings *names;
    column_role *roles;
    job_events *events;
    const column_flags *flags;
    const schema *parent;
    schema *out;
    strings folded;  /* The names that flags have given, as cell_add_name() spells them. */
    strings ignored; /* Those of --ignore, spelled likewise. */
} assigner;

const char *column_role_name(role given)
{
    static const char *const names[] = {[ROLE_IGNORED] = "ignored",
                                        [ROLE_WEIGHT] = "weight",
                                        [ROLE_LABEL] = "label",
                                        [ROLE_TARGET] = "target",
                                        [ROLE_ID] = "id"};
    return role_is_feature(given) ? field_kind_name((field_kind)given) : names[given];
}

/* Sets *name to the folded spelling, which lives as long as `self`. */
static muster_status fold(assigner *self, span spelling, const char **name, muster_error *error)
{
    TRY(cell_add_name(&self->folded, spelling, error));
    *name = self->folded.items[self->folded.count - 1];
    return MUSTER_OK;
}

/* Finds the first column that the user calls `spelling` in `flag`. */
static muster_status find_column(assigner *self, const char *spelling, const char *flag,
                                 size_t *column, muster_error *error)
{
    const char *name;
    TRY(fold(self, span_of(spelling), &name, error));
    *column = strings_find(self->names, name);
    if (*column == self->names->count || name[0] == '\0') {
        char wanted_by[40] = "";
        text_append(wanted_by, sizeof wanted_by, " for %s", flag);
        return header_fail_absent(self->file_name, self->names, spelling, wanted_by, error);
    }
    return MUSTER_OK;
}

/* Sets *is_other to whether only another table has the column, or it is a side table's id. */
static muster_status is_of_other_table(assigner *self, const char *spelling, bool *is_other,
                                       muster_error *error)
{
    const char *name;
    TRY(fold(self, span_of(spelling), &name, error));
    const strings *others = self->flags->other_columns;
    const size_t column = strings_find(self->names, name);
    *is_other = column < self->names->count
                    ? self->roles[column].role == ROLE_ID
                    : others != NULL && strings_find(others, name) < others->count;
    return MUSTER_OK;
}

/* Does nothing if `spelling` is NULL. Otherwise sets *owned, unless that is NULL, to the name. */
static muster_status give_role(assigner *self, const char *spelling, column_role given,
                               char **owned, muster_error *error)
{
    if (spelling == NULL) {
        return MUSTER_OK;
    }
    size_t column;
    TRY(find_column(self, spelling, given.flag, &column, error));
    const char *name = self->names->items[column];
    const column_role before = self->roles[column];
    if (before.role != ROLE_OPEN && before.role != given.role) {
        return FAIL(error, MUSTER_INVALID, "column \"%s\" is given to both %s and %s", name,
                    before.flag, given.flag);
    }
    if (before.role != ROLE_OPEN && before.space != given.space) {
        return FAIL(error, MUSTER_INVALID,
                    "--sequence: column \"%s\" cannot list the values of both \"%s\" and \"%s\"",
                    name, before.space, given.space);
    }
    for (size_t i = column; i < self->names->count && before.role == ROLE_OPEN; i++) {
        self->roles[i] = strcmp(self->names->items[i], name) == 0 ? given : self->roles[i];
    }
    return owned != NULL ? schema_set_text(owned, name, error) : MUSTER_OK;
}

static muster_status give_heads(assigner *self, muster_error *error)
{
    const column_flags *flags = self->flags;
    /* A message about an absent column repeats the user's own spelling. */
    for (size_t i = 0, column; i < flag_count(flags->labels); i++) {
        TRY(find_column(self, flags->labels->items[i], "--label", &column, error));
    }
    for (size_t i = 0, column; i < flag_count(flags->targets); i++) {
        TRY(find_column(self, flags->targets->items[i], "--target", &column, error));
    }
    for (size_t i = 0; i < self->out->heads.count; i++) {
        const schema_head *head = &self->out->heads.at[i];
        const column_role given = {.role =
                                       head->rule.loss == LOSS_LOGISTIC ? ROLE_LABEL : ROLE_TARGET,
                                   .flag = head_flag(head)};
        TRY(give_role(self, head->name, given, NULL, error));
    }
    return MUSTER_OK;
}

/* Gives the role of --user, --item or --time. `inherited` is the parent's column for it,
 * or NULL. */
static muster_status give_event_role(assigner *self, const char *flag, role kind,
                                     const char *spelling, const char *inherited, char **owned,
                                     muster_error *error)
{
    const column_role given = {.role = kind, .flag = flag, .is_needed = true};
    if (self->parent != NULL && spelling != NULL) {
        const char *name;
        TRY(fold(self, span_of(spelling), &name, error));
        if (inherited == NULL || strcmp(name, inherited) != 0) {
            return FAIL(error, MUSTER_INVALID, "%s %s: the model of --init-from has %s%s%s%s", flag,
                        name, inherited != NULL ? "" : "no ", flag, inherited != NULL ? " " : "",
                        inherited != NULL ? inherited : "");
        }
    }
    return give_role(self, spelling != NULL ? spelling : inherited, given, owned, error);
}

static muster_status give_event_roles(assigner *self, muster_error *error)
{
    static const schema no_parent = {0};
    const schema *parent = self->parent != NULL ? self->parent : &no_parent;
    const column_flags *flags = self->flags;
    schema *out = self->out;
    TRY(give_event_role(self, "--user", ROLE_CATEGORY, flags->user, parent->user, &out->user,
                        error));
    TRY(give_event_role(self, "--item", ROLE_CATEGORY, flags->item, parent->item, &out->item,
                        error));
    if (out->user != NULL && out->item != NULL && strcmp(out->user, out->item) == 0) {
        return FAIL(error, MUSTER_INVALID, "column \"%s\" is given to both --user and --item",
                    out->user);
    }
    return give_event_role(self, "--time", ROLE_TIME, flags->time, parent->time, &out->time, error);
}

/* Takes HIST=COL. */
static muster_status give_sequence(assigner *self, const char *pair, muster_error *error)
{
    const char *mark = strchr(pair, '=');
    if (mark == NULL || mark == pair || mark[1] == '\0') {
        return FAIL(error, MUSTER_INVALID,
                    "--sequence takes HIST=COL, where column HIST lists earlier values of column "
                    "COL, not \"%s\"",
                    text_excerpt(span_of(pair)).text);
    }
    const char *name;
    size_t space;
    TRY(fold(self, (span){pair, (size_t)(mark - pair)}, &name, error));
    TRY(find_column(self, mark + 1, "--sequence", &space, error));
    column_role given = {.role = ROLE_CATEGORY, .flag = "--sequence", .is_needed = true};
    if (strcmp(name, self->names->items[space]) == 0 || self->roles[space].role == ROLE_SEQUENCE) {
        return FAIL(error, MUSTER_INVALID,
                    "--sequence %s: column \"%s\" must hold one value a row, and not a sequence",
                    text_excerpt(span_of(pair)).text, self->names->items[space]);
    }
    TRY(give_role(self, mark + 1, given, NULL, error));
    given.role = ROLE_SEQUENCE;
    given.space = self->names->items[space];
    return give_role(self, name, given, NULL, error);
}

/* With a user, an item and a time, a column named SCHEMA_HISTORY is the sequence of items. */
static muster_status give_history(assigner *self, muster_error *error)
{
    const size_t column = strings_find(self->names, SCHEMA_HISTORY);
    if (!schema_has_history(self->out) || column == self->names->count) {
        return MUSTER_OK;
    }
    const column_role history = {
        .role = ROLE_SEQUENCE,
        .flag = "--sequence",
        .is_needed = true,
        .space = self->names->items[strings_find(self->names, self->out->item)]};
    const column_role *before = &self->roles[column];
    if (before->role != ROLE_OPEN && before->space != history.space) {
        return FAIL(error, MUSTER_INVALID,
                    "column \"" SCHEMA_HISTORY "\" is given to %s, but with --user, --item and "
                    "--time a column of that name lists the user's earlier items; rename it",
                    before->flag);
    }
    return give_role(self, SCHEMA_HISTORY, history, NULL, error);
}

/* Sets *out to whether a flag's list, which may be NULL, has the column `name`. */
static muster_status is_listed(const strings *list, const char *name, bool *out,
                               muster_error *error)
{
    SCOPED(strings_free) strings folded = {0};
    for (size_t i = 0; i < flag_count(list); i++) {
        TRY(cell_add_name(&folded, span_of(list->items[i]), error));
    }
    *out = strings_find(&folded, name) < folded.count;
    return MUSTER_OK;
}

muster_status flags_drop_column(const column_flags *flags, const char *name, bool *out,
                                muster_error *error)
{
    bool is_chosen;
    TRY(is_listed(flags->features, name, &is_chosen, error));
    TRY(is_listed(flags->ignore, name, out, error));
    *out |= flag_count(flags->features) > 0 && !is_chosen;
    return MUSTER_OK;
}

/* Sets *is_gone to whether the file lacks a column that --ignore names, and may: a column that is
 * dropped from a model often leaves the log too, and the command stays the same from day to day. */
static muster_status has_left_the_log(assigner *self, const char *spelling, bool *is_gone,
                                      muster_error *error)
{
    const char *name;
    TRY(fold(self, span_of(spelling), &name, error));
    *is_gone = self->parent != NULL && strings_find(self->names, name) == self->names->count;
    if (*is_gone && self->flags->side_table == NULL && schema_find(self->parent, name) == NULL) {
        job_events_note(self->events,
                        "--ignore %s: neither %s nor the model of --init-from has that column",
                        text_excerpt(span_of(spelling)).text, self->file_name);
    }
    return MUSTER_OK;
}

static muster_status give_kinds(assigner *self, muster_error *error)
{
    const column_flags *flags = self->flags;
    const struct {
        const strings *names;
        column_role given;
    } lists[] = {
        {flags->categorical, {.role = ROLE_CATEGORY, .flag = "--categorical"}},
        {flags->numeric, {.role = ROLE_NUMBER, .flag = "--numeric"}},
        {flags->multi, {.role = ROLE_MULTI, .flag = "--multi"}},
        {flags->vector, {.role = ROLE_VECTOR, .flag = "--vector"}},
        {flags->ignore, {.role = ROLE_IGNORED, .flag = "--ignore"}},
    };
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        for (size_t i = 0; i < flag_count(lists[list].names); i++) {
            const char *spelling = lists[list].names->items[i];
            bool is_other;
            TRY(is_of_other_table(self, spelling, &is_other, error));
            if (!is_other && lists[list].given.role == ROLE_IGNORED) {
                TRY(has_left_the_log(self, spelling, &is_other, error));
            }
            TRY(give_role(self, is_other ? NULL : spelling, lists[list].given, NULL, error));
        }
    }
    return MUSTER_OK;
}

/* Marks the columns that --add-features names. */
static muster_status give_added(assigner *self, muster_error *error)
{
    static const char *const flag = "--add-features";
    for (size_t i = 0; i < flag_count(self->flags->added); i++) {
        const char *spelling = self->flags->added->items[i];
        bool is_other;
        size_t column;
        TRY(is_of_other_table(self, spelling, &is_other, error));
        if (is_other) {
            continue;
        }
        TRY(find_column(self, spelling, flag, &column, error));
        column_role *given = &self->roles[column];
        if (!role_is_feature(given->role)) {
            return FAIL(error, MUSTER_INVALID, "column \"%s\" is given to both %s and %s",
                        self->names->items[column], flag, given->flag);
        }
        given->flag = given->flag != NULL ? given->flag : flag;
        given->is_needed = true;
    }
    return MUSTER_OK;
}

/* Whether the column is a sequence of the parent's that stays, or has the values that such a one
 * lists. --features need not name it. Only --ignore drops a sequence. */
static bool parent_needs(const assigner *self, const char *name)
{
    for (size_t i = 0; self->parent != NULL && i < self->parent->fields.count; i++) {
        const field *kept = &self->parent->fields.at[i];
        const bool is_dropped = strings_find(&self->ignored, kept->name) < self->ignored.count &&
                                !schema_is_optional(self->parent, kept);
        if (kept->space != NULL && !is_dropped &&
            (strcmp(kept->name, name) == 0 || strcmp(kept->space, name) == 0)) {
            return true;
        }
    }
    return false;
}

/* Leaves out the columns that --features does not name. */
static muster_status choose_features(assigner *self, const strings *chosen, muster_error *error)
{
    for (size_t i = 0; i < chosen->count; i++) {
        bool is_other;
        TRY(is_of_other_table(self, chosen->items[i], &is_other, error));
        if (is_other) {
            continue;
        }
        size_t column;
        TRY(find_column(self, chosen->items[i], "--features", &column, error));
        const char *name = self->names->items[column];
        if (!role_is_feature(self->roles[column].role)) {
            return FAIL(error, MUSTER_INVALID, "column \"%s\" is given to both --features and %s",
                        name, self->roles[column].flag);
        }
        for (size_t same = column; same < self->names->count; same++) {
            self->roles[same].is_needed |= strcmp(self->names->items[same], name) == 0;
        }
    }
    for (size_t i = 0; i < self->names->count; i++) {
        const char *name = self->names->items[i];
        column_role *column = &self->roles[i];
        if (!role_is_feature(column->role) || column->is_needed || parent_needs(self, name)) {
            continue;
        }
        if (column->role != ROLE_OPEN) {
            return FAIL(error, MUSTER_INVALID, "%s names column \"%s\", and --features does not",
                        column->flag, name);
        }
        column->role = ROLE_IGNORED;
    }
    return MUSTER_OK;
}

/* A column that the parent lacks may have been left out for a reason, so only a flag adds it. */
static void admit_column(column_role *column)
{
    if (column->role == ROLE_OPEN && !column->is_needed) {
        *column = (column_role){.role = ROLE_IGNORED,
                                .reason = "the earlier model lacks it; see --add-features"};
    }
}

static muster_status inherit_role(assigner *self, const char *name, column_role *column,
                                  muster_error *error)
{
    const field *kept = schema_find(self->parent, name);
    if (kept == NULL) {
        admit_column(column);
        return MUSTER_OK;
    }
    const role inherited = (role)kept->kind;
    const role given = column->role;
    if (given == ROLE_IGNORED) {
        return parent_needs(self, name)
                   ? FAIL(error, MUSTER_INVALID,
                          "--ignore %s: a sequence of the model of --init-from lists that column's "
                          "values; drop the sequence too",
                          name)
                   : MUSTER_OK;
    }
    /* Such a column may change its kind, but not its place among the fields. */
    if (kept->is_undecided && !self->out->is_unversioned && self->flags->side_table == NULL &&
        (given == ROLE_OPEN || given == ROLE_CATEGORY || given == ROLE_NUMBER)) {
        return MUSTER_OK;
    }
    if (given == ROLE_OPEN) {
        column->role = inherited;
    } else if (given != inherited) {
        return FAIL(error, MUSTER_INVALID,
                    "%s %s: the model of --init-from fixes that column's kind as \"%s\"; to change "
                    "it, train a new model without --init-from",
                    column->flag, name, column_role_name(inherited));
    } else if (given == ROLE_SEQUENCE && strcmp(column->space, kept->space) != 0) {
        return FAIL(error, MUSTER_INVALID,
                    "--sequence %s=%s: the model of --init-from has --sequence %s=%s", name,
                    column->space, name, kept->space);
    }
    return MUSTER_OK;
}

static muster_status inherit_roles(assigner *self, muster_error *error)
{
    for (size_t i = 0; i < self->names->count; i++) {
        TRY(inherit_role(self, self->names->items[i], &self->roles[i], error));
    }
    for (size_t i = 0; i < self->parent->fields.count; i++) {
        const field *kept = &self->parent->fields.at[i];
        if (strings_find(self->names, kept->name) < self->names->count) {
            continue;
        }
        bool is_dropped;
        TRY(flags_drop_column(self->flags, kept->name, &is_dropped, error));
        if (!schema_is_optional(self->parent, kept) &&
            (!is_dropped || parent_needs(self, kept->name))) {
            return header_fail_absent(
                self->file_name, self->names, kept->name,
                parent_needs(self, kept->name)
                    ? " for the model of --init-from"
                    : ", which the model of --init-from uses (--ignore drops it from the model)",
                error);
        }
    }
    return MUSTER_OK;
}

static muster_status count_sequences(const assigner *self, muster_error *error)
{
    size_t count = schema_has_history(self->out) &&
                   strings_find(self->names, SCHEMA_HISTORY) == self->names->count;
    for (size_t i = 0; i < self->names->count; i++) {
        count += self->roles[i].role == ROLE_SEQUENCE;
    }
    return count <= MAX_SEQUENCES
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "--sequence: a model has at most %d sequences, and the history of --user, "
                      "--item and --time is one",
                      MAX_SEQUENCES);
}

/* Two towers learn from who did what and when, so every other column of the log is left out. */
static muster_status keep_only_events(assigner *self, muster_error *error)
{
    const schema *out = self->out;
    for (size_t i = 0; i < self->names->count; i++) {
        const char *name = self->names->items[i];
        column_role *column = &self->roles[i];
        if (!role_is_feature(column->role) || strcmp(name, out->user) == 0 ||
            strcmp(name, out->item) == 0 || (out->time != NULL && strcmp(name, out->time) == 0)) {
            continue;
        }
        if (column->flag != NULL) {
            return FAIL(error, MUSTER_INVALID,
                        "%s names column \"%s\", but two-tower reads only the user, item, time "
                        "and weight of an event; give columns of users with --users, and of items "
                        "with --items",
                        column->flag, name);
        }
        *column = (column_role){.role = ROLE_IGNORED,
                                .reason = "two-tower takes columns from --users and --items"};
    }
    return MUSTER_OK;
}

static void leave_out_join_columns(assigner *self)
{
    const strings *columns = self->flags->join_columns;
    for (size_t i = 0; flag_count(columns) > 0 && i < self->names->count; i++) {
        if (self->roles[i].flag == NULL &&
            strings_find(columns, self->names->items[i]) < columns->count) {
            self->roles[i] =
                (column_role){.role = ROLE_IGNORED, .reason = "it belongs to the join"};
        }
    }
}

/* `name` may be NULL. */
static bool is_user_or_item(const schema *of, const char *name)
{
    return name != NULL && ((of->user != NULL && strcmp(of->user, name) == 0) ||
                            (of->item != NULL && strcmp(of->item, name) == 0));
}

static muster_status assign(assigner *self, muster_error *error)
{
    const column_flags *flags = self->flags;
    for (size_t i = 0; i < self->names->count; i++) {
        const bool has_name = self->names->items[i][0] != '\0';
        self->roles[i] = (column_role){.role = has_name ? ROLE_OPEN : ROLE_IGNORED};
    }
    for (size_t i = 0; i < flag_count(flags->ignore); i++) {
        TRY(cell_add_name(&self->ignored, span_of(flags->ignore->items[i]), error));
    }
    if (flags->side_table != NULL) {
        const bool is_users = strcmp(flags->side_table, "users") == 0;
        const column_role id = {.role = ROLE_ID, .flag = is_users ? "--user" : "--item"};
        TRY(give_role(self, flags->join_id, id, NULL, error));
    }
    TRY(give_heads(self, error));
    TRY(give_role(self, flags->weight, (column_role){.role = ROLE_WEIGHT, .flag = "--weight"},
                  &self->out->weight, error));
    TRY(give_event_roles(self, error));
    self->out->is_retrieval = flags->is_retrieval;
    for (size_t i = 0; i < flag_count(flags->sequences); i++) {
        TRY(give_sequence(self, flags->sequences->items[i], error));
    }
    TRY(give_kinds(self, error));
    TRY(give_added(self, error));
    if (flags->side_table == NULL && !is_user_or_item(self->out, flags->join_id)) {
        const column_role id = {.role = ROLE_IGNORED, .flag = "the join's --id"};
        TRY(give_role(self, flags->join_id, id, NULL, error));
    }
    TRY(flags->is_retrieval ? keep_only_events(self, error) : give_history(self, error));
    if (flag_count(flags->features) > 0) {
        TRY(choose_features(self, flags->features, error));
    } else if (self->parent == NULL) {
        leave_out_join_columns(self);
    }
    TRY(self->parent != NULL ? inherit_roles(self, error) : MUSTER_OK);
    return count_sequences(self, error);
}

muster_status roles_assign(const column_table *table, const column_flags *flags,
                           const schema *parent, schema *out, muster_error *error)
{
    assigner self = {.file_name = table->file_name,
                     .names = table->names,
                     .roles = table->roles,
                     .events = table->events,
                     .flags = flags,
                     .parent = parent,
                     .out = out};
    const muster_status status = assign(&self, error);
    strings_free(&self.folded);
    strings_free(&self.ignored);
    return status;
}
