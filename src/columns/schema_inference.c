#include "columns/schema_inference.h"

#include "columns/head_flags.h"
#include "columns/roles.h"
#include "columns/vector_survey.h"

typedef struct {
    const input *input;
    const column_flags *flags;
    const schema *parent;
    schema *out;
    const char *file_name; /* The first file's. */
    strings names;         /* The first file's columns. */
    column_role *roles;    /* One for each of `names`. */
    wanted_columns wanted; /* The features, then perhaps the heads. */
    sample sample;
    inference *features; /* One for each of the sample's columns. */
} schema_builder;

/* Also gives the name of the first file that is not empty, which is borrowed from the input. */
static muster_status read_first_header(const input *from, const char *known, strings *out,
                                       const char **file_name, muster_error *error)
{
    wanted_columns wanted = {0};
    TRY(known != NULL ? cell_add_name(&wanted.names, span_of(known), error) : MUSTER_OK);
    reader first_file = reader_create(from, &wanted, (reader_costs){0});
    muster_status status = reader_next_file(&first_file, error);
    const strings *names = &first_file.header.names;
    for (size_t i = 0; status == MUSTER_OK && i < names->count; i++) {
        status = strings_add(out, span_of(names->items[i]), error);
    }
    *file_name = first_file.header.format.name;
    reader_close(&first_file);
    strings_free(&wanted.names);
    return status;
}

static muster_status give_roles(schema_builder *self, muster_error *error)
{
    const column_flags *flags = self->flags;
    TRY(head_flags_apply(flags, self->parent, self->out, error));
    const char *known = flags->side_table != NULL ? flags->join_id : self->out->label;
    TRY(read_first_header(self->input, known != NULL ? known : flags->user, &self->names,
                          &self->file_name, error));
    if (self->names.count == 0) {
        return FAIL(error, MUSTER_INVALID, "%s is empty", input_name(self->input, 0));
    }
    TRY(ALLOCATE(&self->roles, self->names.count, error));
    const column_table table = {.file_name = self->file_name,
                                .names = &self->names,
                                .roles = self->roles,
                                .events = self->input->settings.events};
    return roles_assign(&table, flags, self->parent, self->out, error);
}

/* Follows the type that a table or a columnar file gives a column whose kind is open. */
static void follow_declaration(const schema_builder *self, inference *column)
{
    const arrow_declaration declared = input_declare(self->input, column->field.name);
    column->is_categorical = declared == DECLARED_CATEGORY;
    if (declared == DECLARED_LIST && !column->keeps_place) {
        column->is_given = true;
        column->field.kind = FIELD_MULTI;
        NOTES_ADD(&column->notes, "a column of lists");
    }
}

/* The parent's field of that name, or NULL. */
static const field *inherited_field(const schema_builder *self, const char *name)
{
    return self->parent != NULL ? schema_find(self->parent, name) : NULL;
}

/* Whether inherited fields may change. A side table's may not, since the parent's rows cannot be
 * encoded again. Release 0.1 changed none. */
static bool may_change_fields(const schema_builder *self)
{
    return !self->out->is_unversioned && self->flags->side_table == NULL;
}

static void follow_parent(const schema_builder *self, inference *column)
{
    const field *kept = inherited_field(self, column->field.name);
    if (kept != NULL) {
        column->keeps_place = true;
        column->numbers = kept->knots.count > 0 ? NUMBERS_SMOOTH : NUMBERS_BINS;
        column->earlier = may_change_fields(self) ? kept : NULL;
    }
}

static muster_status check_has_features(const schema_builder *self, muster_error *error)
{
    const column_flags *flags = self->flags;
    if (self->wanted.names.count > 0 || flags->side_table != NULL) {
        return MUSTER_OK;
    }
    if (self->out->heads.count == 0) {
        return FAIL(error, MUSTER_INVALID, "%s has no column to learn from, and no --label",
                    self->file_name);
    }
    return flags->allows_label_alone
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "%s has no column to learn from beside the label; if its cells are separated "
                      "in another way, name that with --separator",
                      self->file_name);
}

static muster_status list_features(schema_builder *self, muster_error *error)
{
    const column_flags *flags = self->flags;
    const bool has_rules_2 = self->out->rules >= RULES_2;
    strings *wanted = &self->wanted.names;
    TRY(ALLOCATE(&self->features, self->names.count, error));
    for (size_t i = 0; i < self->names.count; i++) {
        const column_role *given = &self->roles[i];
        if (role_is_feature(given->role)) {
            inference *next = &self->features[wanted->count];
            next->field.name = self->names.items[i];
            next->field.space = (char *)given->space;
            next->is_given = given->role != ROLE_OPEN;
            next->field.kind = next->is_given ? (field_kind)given->role : FIELD_CATEGORY;
            next->numbers = has_rules_2 ? flags->numbers : NUMBERS_BINS;
            follow_parent(self, next);
            if (!next->is_given && has_rules_2) {
                follow_declaration(self, next);
            }
            TRY(strings_add(wanted, span_of(next->field.name), error));
        }
    }
    TRY(check_has_features(self, error));
    self->sample.columns = wanted->count;
    const bool reads_heads = !flags->hides_labels || wanted->count == 0;
    for (size_t i = 0; reads_heads && i < self->out->heads.count; i++) {
        TRY(strings_add(wanted, span_of(self->out->heads.at[i].name), error));
    }
    if (flags->side_table != NULL) { /* The id helps to find each file's header row. */
        TRY(cell_add_name(wanted, span_of(flags->join_id), error));
    }
    self->wanted.required = wanted->count;
    return MUSTER_OK;
}

/* Puts the parent's field in place of the inferred one, unless the parent had nothing to learn from
 * there and this data has, or the numbers have shifted. The field then borrows from the parent. */
static void inherit_field(const schema_builder *self, const field *kept, inference *out)
{
    const bool may_change = may_change_fields(self);
    if (out->is_split) {
        out->notes = (column_notes){0};
        ADVISE(&out->notes, "it has shifted out of the earlier model's %zu bins, so it now has %zu",
               kept->edge_count + 1, out->field.edge_count + 1);
        return;
    }
    const bool gains_bins = kept->kind == FIELD_NUMBER && kept->edge_count == 0 &&
                            kept->knots.count == 0 && out->field.edge_count > 0;
    if (may_change && (gains_bins || (kept->is_undecided && out->distinct > 0))) {
        if (!out->field.is_undecided) {
            NOTES_ADD(&out->notes, "it did not vary for the earlier model");
        }
        return;
    }
    const profile own = out->field.profile;
    out->field = *kept;
    /* One usual number, such as that of the folder hour=3, says nothing of the column's range. */
    const bool has_range =
        own.has_range && (own.low < own.high || !profile_fits_range(&kept->profile, own.low));
    if (self->flags->side_table == NULL && (has_range || kept->kind != FIELD_NUMBER)) {
        out->field.profile = own;
    }
    if (kept->kind != FIELD_MULTI && kept->kind != FIELD_SEQUENCE) {
        out->notes = (column_notes){0};
    }
}

/* A number with no bins could never be learned, and as a category its later values can. */
static muster_status infer_kind(const schema_builder *self, size_t column, inference *out,
                                muster_error *error)
{
    const inference asked = *out;
    TRY(infer_column(&self->sample, column, schema_cell_rules(self->out), out, error));
    if (!self->flags->is_followed || out->keeps_place || !out->field.is_undecided ||
        out->field.kind != FIELD_NUMBER) {
        return MUSTER_OK;
    }
    *out = asked;
    out->is_given = true;
    TRY(infer_column(&self->sample, column, schema_cell_rules(self->out), out, error));
    out->field.is_undecided = true;
    NOTES_ADD(&out->notes, "one number so far, so each later one will be an id");
    return MUSTER_OK;
}

static muster_status infer_task(void *context, size_t column, size_t thread, muster_error *error)
{
    schema_builder *self = context;
    inference *out = &self->features[column];
    TRY(infer_kind(self, column, out, error));
    const field *kept = inherited_field(self, out->field.name);
    if (kept != NULL) {
        inherit_field(self, kept, out);
    }
    return MUSTER_OK;
}

/* Adds to the notes what the flags have made of a feature. */
static void describe_role(const schema *layout, inference *column)
{
    const field *of = &column->field;
    if (of->kind == FIELD_VECTOR) {
        NOTES_ADD(&column->notes, "of length %zu", of->vector.length);
    } else if (of->kind == FIELD_SEQUENCE) {
        NOTES_ADD(&column->notes, "up to %d earlier values of %s", SEQUENCE_MAX_EVENTS,
                  text_excerpt(span_of(of->space)).text);
    } else if (layout->user != NULL && strcmp(of->name, layout->user) == 0) {
        NOTES_ADD(&column->notes, "the user");
    } else if (layout->item != NULL && strcmp(of->name, layout->item) == 0) {
        NOTES_ADD(&column->notes, "the item");
    } else if (layout->is_retrieval) {
        NOTES_ADD(&column->notes, "two-tower reads only the order");
    }
}

/* Whether the schema has a history that is none of the first file's columns. */
static bool builds_history(const schema_builder *self)
{
    return schema_has_history(self->out) &&
           strings_find(&self->names, SCHEMA_HISTORY) == self->names.count;
}

/* Appends an entry for each column to the array `columns`. */
static void list_columns(const schema_builder *self, json_t *columns)
{
    const inference *next = self->features;
    for (size_t i = 0; i < self->names.count; i++) {
        const char *name = self->names.items[i];
        const bool is_feature = role_is_feature(self->roles[i].role);
        const role used = is_feature ? (role)next->field.kind : self->roles[i].role;
        json_t *entry = json_pack("{ss ss ss*}", "name", text_excerpt(span_of(name)).text, "kind",
                                  column_role_name(used), "table", self->flags->side_table);
        if (is_feature) {
            json_object_update_new(
                entry, json_pack("{sI sI ss sb}", "distinct", (json_int_t)next->distinct, "missing",
                                 (json_int_t)next->missing, "reason", next->notes.text, "check",
                                 next->notes.needs_a_look));
            if (next->notes.needs_a_look) {
                json_object_set_new(entry, "advice", json_string(next->notes.advice));
            }
            next++;
        } else if (name[0] == '\0') {
            json_object_set_new(entry, "reason", json_string("it has no name"));
        } else if (self->roles[i].reason != NULL) {
            json_object_set_new(entry, "reason", json_string(self->roles[i].reason));
        }
        if (self->flags->side_table != NULL) {
            json_object_set_new(entry, "sampled",
                                json_integer((json_int_t)self->sample.rows.count));
        }
        json_array_append_new(columns, entry);
    }
    if (builds_history(self)) {
        json_array_append_new(columns, json_pack("{ss ss ss}", "name", SCHEMA_HISTORY, "kind",
                                                 column_role_name(ROLE_SEQUENCE), "reason",
                                                 "the user's earlier items, taken from the rows"));
    }
}

static void show_columns(const schema_builder *self)
{
    if (self->flags->side_table != NULL) {
        list_columns(self, self->flags->side_columns);
        return;
    }
    json_t *columns = json_array();
    list_columns(self, columns);
    json_array_extend(columns, self->flags->side_columns);
    job_events_event(self->input->settings.events, "columns",
                     json_pack("{sI sI so}", "rows", (json_int_t)self->sample.total_rows, "sampled",
                               (json_int_t)self->sample.rows.count, "columns", columns));
}

static muster_status add_fields(schema_builder *self, muster_error *error)
{
    for (size_t i = 0; i < self->sample.columns; i++) {
        const field *next = &self->features[i].field;
        describe_role(self->out, &self->features[i]);
        if (next->kind == FIELD_MULTI || next->kind == FIELD_SEQUENCE) {
            input_warn_of_fractions(self->input, next->name);
        }
        TRY(schema_add(self->out, next, error));
    }
    if (builds_history(self)) {
        const field history = {
            .name = SCHEMA_HISTORY, .kind = FIELD_SEQUENCE, .space = self->out->item};
        TRY(schema_add(self->out, &history, error));
    }
    return schema_finish(self->out, error);
}

static muster_status run(schema_builder *self, muster_error *error)
{
    TRY(give_roles(self, error));
    TRY(list_features(self, error));
    self->wanted.warns_of_later_columns =
        flag_count(self->flags->features) == 0 && self->parent == NULL && !self->out->is_retrieval;
    TRY(sample_take(&self->sample, self->input, &self->wanted, self->sample.columns, self->out,
                    error));
    if (self->sample.total_rows == 0) {
        return FAIL(error, MUSTER_INVALID, "%s has a header but no rows", self->file_name);
    }
    TRY(pool_run(self->input->settings.threads, self->sample.columns, infer_task, self, error));
    TRY(vector_survey(self->input, &self->sample, schema_cell_rules(self->out), self->features,
                      error));
    TRY(add_fields(self, error));
    show_columns(self);
    return MUSTER_OK;
}

muster_status infer_schema(const input *from, const column_flags *flags, const schema *parent,
                           schema *out, uint64_t *rows, muster_error *error)
{
    schema_builder self = {.input = from, .flags = flags, .parent = parent, .out = out};
    const muster_status status = run(&self, error);
    *rows = self.sample.total_rows;
    for (size_t i = 0; i < self.sample.columns; i++) {
        free(self.features[i].keeps_place ? NULL : self.features[i].field.vector.centre);
    }
    strings_free(&self.names);
    strings_free(&self.wanted.names);
    sample_free(&self.sample);
    free(self.roles);
    free(self.features);
    return status;
}

muster_status list_input_columns(const input *from, const char *known, strings *out,
                                 muster_error *error)
{
    const char *file_name;
    return read_first_header(from, known, out, &file_name, error);
}
