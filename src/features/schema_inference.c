#include "features/schema_inference.h"

#include "features/infer.h"

/* What a column is used for. A feature's role is its field_kind, or ROLE_OPEN until it is inferred.
 */
typedef enum {
    ROLE_CATEGORY = FIELD_CATEGORY,
    ROLE_NUMBER = FIELD_NUMBER,
    ROLE_MULTI = FIELD_MULTI,
    ROLE_IGNORED,
    ROLE_WEIGHT,
    ROLE_LABEL,
    ROLE_OPEN,
} role;

static const char *const FLAGS[] = {"--categorical", "--numeric", "--multi",
                                    "--ignore",      "--weight",  "--label"};
static const char *const ROLE_NAMES[] = {"category", "number", "multi",
                                         "ignored",  "weight", "label"};

typedef struct {
    const input *input;
    const schema *parent;
    schema *out;
    wanted_columns label;
    reader first_file;
    const strings *names; /* The first file's columns. */
    role *roles;          /* One for each of `names`. */
    strings folded;
    wanted_columns wanted; /* The features, then perhaps the label. */
    sample sample;
    inference *features;
} schema_builder;

static bool is_feature(role given)
{
    return given < ROLE_IGNORED || given == ROLE_OPEN;
}

/* Finds the first column that the user calls `spelling` in `flag`. */
static muster_status find_column(schema_builder *self, const char *spelling, const char *flag,
                                 size_t *column, muster_error *error)
{
    TRY(cell_add_name(&self->folded, span_of(spelling), error));
    const char *name = self->folded.items[self->folded.count - 1];
    *column = strings_find(self->names, name);
    if (*column == self->names->count || name[0] == '\0') {
        char wanted_by[40] = "";
        text_append(wanted_by, sizeof wanted_by, " for %s", flag);
        return header_fail_absent(self->first_file.header.format.name, self->names, spelling,
                                  wanted_by, error);
    }
    return MUSTER_OK;
}

/* Does nothing if `spelling` is NULL. */
static muster_status give_role(schema_builder *self, const char *spelling, role given,
                               muster_error *error)
{
    if (spelling == NULL) {
        return MUSTER_OK;
    }
    size_t column;
    TRY(find_column(self, spelling, FLAGS[given], &column, error));
    const char *name = self->names->items[column];
    if (self->roles[column] != ROLE_OPEN && self->roles[column] != given) {
        return FAIL(error, MUSTER_INVALID, "column \"%s\" is given to both %s and %s", name,
                    FLAGS[self->roles[column]], FLAGS[given]);
    }
    for (size_t i = column; i < self->names->count; i++) {
        self->roles[i] = strcmp(self->names->items[i], name) == 0 ? given : self->roles[i];
    }
    if (given == ROLE_LABEL) {
        return schema_add_head(self->out, &(schema_head){.name = (char *)name}, error);
    }
    return schema_set_text(&self->out->weight, given == ROLE_WEIGHT ? name : NULL, error);
}

/* Leaves out the columns that --features does not name. */
static muster_status choose_features(schema_builder *self, const strings *chosen,
                                     muster_error *error)
{
    const size_t first = self->folded.count;
    for (size_t i = 0; i < chosen->count; i++) {
        size_t column;
        TRY(find_column(self, chosen->items[i], "--features", &column, error));
        const char *name = self->names->items[column];
        if (!is_feature(self->roles[column])) {
            return FAIL(error, MUSTER_INVALID, "column \"%s\" is given to both --features and %s",
                        name, FLAGS[self->roles[column]]);
        }
        if (self->parent != NULL && schema_find(self->parent, name) == NULL) {
            return FAIL(error, MUSTER_INVALID,
                        "--features %s: the model of --init-from has no such feature", name);
        }
    }
    const strings names = {.items = self->folded.items + first, .count = chosen->count};
    for (size_t i = 0; i < self->names->count; i++) {
        const char *name = self->names->items[i];
        if (!is_feature(self->roles[i]) || strings_find(&names, name) < names.count) {
            continue;
        }
        if (self->roles[i] != ROLE_OPEN) {
            return FAIL(error, MUSTER_INVALID, "%s names column \"%s\", and --features does not",
                        FLAGS[self->roles[i]], name);
        }
        if (self->parent != NULL && schema_find(self->parent, name) != NULL) {
            return FAIL(error, MUSTER_INVALID,
                        "--features lacks column \"%s\", which the model of --init-from reads",
                        name);
        }
        self->roles[i] = ROLE_IGNORED;
    }
    return MUSTER_OK;
}

/* Whether the kind of the parent's field `kept` may be chosen anew. Accepts NULL. */
static bool is_undecided(const schema_builder *self, const field *kept)
{
    return kept != NULL && kept->is_undecided && !self->out->is_unversioned;
}

static muster_status inherit_roles(schema_builder *self, muster_error *error)
{
    for (size_t i = 0; i < self->names->count; i++) {
        const field *kept = schema_find(self->parent, self->names->items[i]);
        const role inherited = kept != NULL ? (role)kept->kind : ROLE_IGNORED;
        const role given = self->roles[i];
        if (is_undecided(self, kept) && is_feature(given) && given != ROLE_MULTI) {
            continue;
        }
        if (given == ROLE_OPEN) {
            self->roles[i] = inherited;
        } else if (given != inherited && (kept != NULL || given < ROLE_IGNORED)) {
            return FAIL(error, MUSTER_INVALID,
                        "%s %s: the model of --init-from fixes that column's kind as \"%s\"",
                        FLAGS[given], self->names->items[i], ROLE_NAMES[inherited]);
        }
    }
    for (size_t i = 0; i < self->parent->fields.count; i++) {
        const char *name = self->parent->fields.at[i].name;
        if (strings_find(self->names, name) == self->names->count) {
            return header_fail_absent(self->first_file.header.format.name, self->names, name,
                                      " for the model of --init-from", error);
        }
    }
    return MUSTER_OK;
}

static muster_status give_roles(schema_builder *self, const column_flags *flags,
                                muster_error *error)
{
    if (flags->label != NULL) {
        TRY(cell_add_name(&self->label.names, span_of(flags->label), error));
    }
    self->first_file = reader_create(self->input, &self->label, (reader_costs){0});
    TRY(reader_next_file(&self->first_file, error));
    self->names = &self->first_file.header.names;
    if (self->names->count == 0) {
        return FAIL(error, MUSTER_INVALID, "%s is empty", input_name(self->input, 0));
    }
    TRY(ALLOCATE(&self->roles, self->names->count, error));
    for (size_t i = 0; i < self->names->count; i++) {
        self->roles[i] = self->names->items[i][0] != '\0' ? ROLE_OPEN : ROLE_IGNORED;
    }
    TRY(give_role(self, flags->label, ROLE_LABEL, error));
    TRY(give_role(self, flags->weight, ROLE_WEIGHT, error));
    const strings *lists[] = {flags->categorical, flags->numeric, flags->multi, flags->ignore};
    for (role given = ROLE_CATEGORY; given <= ROLE_IGNORED; given++) {
        for (size_t i = 0; i < lists[given]->count; i++) {
            TRY(give_role(self, lists[given]->items[i], given, error));
        }
    }
    TRY(give_role(self, flags->join_id, ROLE_IGNORED, error));
    if (flags->features->count > 0) {
        TRY(choose_features(self, flags->features, error));
    }
    return self->parent != NULL ? inherit_roles(self, error) : MUSTER_OK;
}

/* Follows the type that a table in memory gives a column whose kind is open. */
static void follow_declaration(const schema_builder *self, inference *column)
{
    const arrow_declaration declared =
        arrow_tables_declare(self->input->settings.tables, column->field.name);
    column->is_categorical = declared == DECLARED_CATEGORY;
    if (declared == DECLARED_LIST && self->parent == NULL) {
        column->is_given = true;
        column->field.kind = FIELD_MULTI;
        NOTES_ADD(&column->notes, "a column of lists");
    }
}

static muster_status list_features(schema_builder *self, const column_flags *flags,
                                   muster_error *error)
{
    strings *wanted = &self->wanted.names;
    TRY(ALLOCATE(&self->features, self->names->count, error));
    for (size_t i = 0; i < self->names->count; i++) {
        if (is_feature(self->roles[i])) {
            inference *next = &self->features[wanted->count];
            next->field.name = self->names->items[i];
            next->is_given = self->roles[i] != ROLE_OPEN;
            next->field.kind = next->is_given ? (field_kind)self->roles[i] : FIELD_CATEGORY;
            if (!next->is_given && self->out->rules >= RULES_2) {
                follow_declaration(self, next);
            }
            TRY(strings_add(wanted, span_of(next->field.name), error));
        }
    }
    if (wanted->count == 0 && flags->label == NULL) {
        return FAIL(error, MUSTER_INVALID, "%s has no column to learn from, and no --label",
                    self->first_file.header.format.name);
    }
    if (wanted->count == 0 && !flags->allows_label_alone) {
        return FAIL(error, MUSTER_INVALID,
                    "%s has no column to learn from beside the label; if its cells are separated "
                    "in another way, name that with --separator",
                    self->first_file.header.format.name);
    }
    self->sample.columns = wanted->count;
    if (flags->label != NULL && (!flags->hides_labels || wanted->count == 0)) {
        TRY(strings_add(wanted, span_of(self->out->label), error));
    }
    self->wanted.required = wanted->count;
    return MUSTER_OK;
}

/* Puts the parent's field in place of the inferred one, unless the parent had nothing to learn from
 * there and this data has. */
static void inherit_field(const schema_builder *self, inference *out)
{
    const field *kept = schema_find(self->parent, out->field.name);
    const bool gains_bins = kept->kind == FIELD_NUMBER && kept->edge_count == 0 &&
                            out->field.edge_count > 0 && !self->out->is_unversioned;
    if (gains_bins || (is_undecided(self, kept) && out->distinct > 0)) {
        if (!out->field.is_undecided) {
            NOTES_ADD(&out->notes, "it did not vary for the earlier model");
        }
        return;
    }
    const profile own = out->field.profile;
    out->field = *kept;
    out->field.profile = own.has_range || kept->kind != FIELD_NUMBER ? own : kept->profile;
    if (kept->kind != FIELD_MULTI) {
        out->notes = (column_notes){0};
    }
}

static muster_status infer_task(void *context, size_t column, size_t thread, muster_error *error)
{
    schema_builder *self = context;
    inference *out = &self->features[column];
    TRY(infer_column(&self->sample, column, schema_cell_rules(self->out), out, error));
    if (self->parent != NULL) {
        inherit_field(self, out);
    }
    return MUSTER_OK;
}

static void show_columns(const schema_builder *self)
{
    json_t *columns = json_array();
    const inference *next = self->features;
    for (size_t i = 0; i < self->names->count; i++) {
        const char *name = self->names->items[i];
        const role used = is_feature(self->roles[i]) ? (role)next->field.kind : self->roles[i];
        json_t *entry = json_pack("{ss ss}", "name", text_excerpt(span_of(name)).text, "kind",
                                  ROLE_NAMES[used]);
        if (is_feature(self->roles[i])) {
            json_object_update_new(
                entry, json_pack("{sI sI ss sb}", "distinct", (json_int_t)next->distinct, "missing",
                                 (json_int_t)next->missing, "reason", next->notes.text, "check",
                                 next->notes.needs_a_look));
            next++;
        } else if (name[0] == '\0') {
            json_object_set_new(entry, "reason", json_string("it has no name"));
        }
        json_array_append_new(columns, entry);
    }
    job_events_event(self->input->settings.events, "columns",
                     json_pack("{sI sI so}", "rows", (json_int_t)self->sample.total_rows, "sampled",
                               (json_int_t)self->sample.rows.count, "columns", columns));
}

static muster_status run(schema_builder *self, const column_flags *flags, muster_error *error)
{
    TRY(give_roles(self, flags, error));
    TRY(schema_set_text(&self->out->positive, flags->positive, error));
    TRY(list_features(self, flags, error));
    self->wanted.warns_of_later_columns = flags->features->count == 0 && self->parent == NULL;
    TRY(sample_take(&self->sample, self->input, &self->wanted, self->sample.columns,
                    flags->positive, error));
    if (self->sample.total_rows == 0) {
        return FAIL(error, MUSTER_INVALID, "%s has a header but no rows",
                    self->first_file.header.format.name);
    }
    TRY(pool_run(self->input->settings.threads, self->sample.columns, infer_task, self, error));
    for (size_t i = 0; i < self->sample.columns; i++) {
        TRY(schema_add(self->out, &self->features[i].field, error));
    }
    TRY(schema_finish(self->out, error));
    show_columns(self);
    return MUSTER_OK;
}

muster_status infer_schema(const input *from, const column_flags *flags, const schema *parent,
                           schema *out, uint64_t *rows, muster_error *error)
{
    schema_builder self = {.input = from, .parent = parent, .out = out};
    const muster_status status = run(&self, flags, error);
    *rows = self.sample.total_rows;
    reader_close(&self.first_file);
    strings_free(&self.label.names);
    strings_free(&self.folded);
    strings_free(&self.wanted.names);
    sample_free(&self.sample);
    free(self.roles);
    free(self.features);
    return status;
}

muster_status list_input_columns(const input *from, const char *known, strings *out,
                                 muster_error *error)
{
    wanted_columns wanted = {0};
    TRY(known != NULL ? cell_add_name(&wanted.names, span_of(known), error) : MUSTER_OK);
    reader first_file = reader_create(from, &wanted, (reader_costs){0});
    muster_status status = reader_next_file(&first_file, error);
    const strings *names = &first_file.header.names;
    for (size_t i = 0; status == MUSTER_OK && i < names->count; i++) {
        status = strings_add(out, span_of(names->items[i]), error);
    }
    reader_close(&first_file);
    strings_free(&wanted.names);
    return status;
}
