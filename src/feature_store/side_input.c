#include "feature_store/side_input.h"

#include "columns/schema_inference.h"
#include "feature_store/side_rows.h"

/* The parent's side table, or NULL if it has none. */
static const side_data *inherited(const side_input *self, side_role role)
{
    const feature_store *parent = self->settings.parent;
    return parent != NULL && side_data_is_present(&parent->sides[role]) ? &parent->sides[role]
                                                                        : NULL;
}

/* The name of the table's id column, or NULL if nothing gives it. */
static const char *id_column(const side_input *self, side_role role)
{
    const side_settings *settings = &self->settings;
    const char *given = role == SIDE_USERS ? settings->columns->user : settings->columns->item;
    return given != NULL || settings->parent == NULL ? given
                                                     : side_id_column(settings->parent->main, role);
}

/* Refuses a table that lacks its id column. Its columns are those of `names` from `first` on. */
static muster_status check_id(const side_input *self, side_role role, size_t first,
                              muster_error *error)
{
    const char *file_name = input_name(&self->inputs[role], 0);
    const strings columns = {.items = self->names.items + first,
                             .count = self->names.count - first};
    if (columns.count == 0) {
        return FAIL(error, MUSTER_INVALID, "%s is empty", file_name);
    }
    strings id = {0};
    muster_status status = cell_add_name(&id, span_of(id_column(self, role)), error);
    if (status == MUSTER_OK && strings_find(&columns, id.items[0]) == columns.count) {
        char wanted_by[80] = "";
        text_append(wanted_by, sizeof wanted_by, " for --%s, by which the rows of --%s are found",
                    side_id_flag(role), side_name(role));
        status = header_fail_absent(file_name, &columns, id_column(self, role), wanted_by, error);
    }
    strings_free(&id);
    return status;
}

static muster_status open_file(side_input *self, side_role role, const schema *layout,
                               muster_error *error)
{
    const side_settings *settings = &self->settings;
    if (id_column(self, role) == NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "--%s needs --%s, which names the column of ids in both it and the data",
                    side_name(role), side_id_flag(role));
    }
    static const strings no_names;
    input_settings reading = settings->input;
    reading.columns = &no_names; /* --columns names the columns of the main data. */
    reading.is_joined = false;
    schema_direct_input(layout, &reading);
    input *from = &self->inputs[role];
    const strings operand = {.items = (char **)&settings->names[role], .count = 1};
    TRY(input_open(from, &operand, reading, error));
    TRY(input_make_rereadable(from, settings->directory, error));
    const size_t first = self->names.count;
    TRY(list_input_columns(from, id_column(self, role), &self->names, error));
    return check_id(self, role, first, error);
}

/* Sets the rules and the spellings of a schema that is all zeros. */
static muster_status begin_schema(const side_input *self, side_role role, rules_version rules,
                                  schema *out, muster_error *error)
{
    const side_data *earlier = inherited(self, role);
    out->rules = rules;
    out->key_salt = side_key_salt(role);
    return schema_set_spellings(out, &self->settings.input,
                                earlier != NULL ? &earlier->schema : NULL, error);
}

/* Begins the table's schema, and lists its columns. With no file to infer it from, the schema has
 * the parent's fields that stay. */
static muster_status open_side(side_input *self, side_role role, rules_version rules, schema *out,
                               muster_error *error)
{
    const side_data *earlier = inherited(self, role);
    TRY(begin_schema(self, role, rules, out, error));
    const bool has_file = self->settings.names[role] != NULL;
    for (size_t i = 0; earlier != NULL && i < earlier->schema.fields.count; i++) {
        const field *kept = &earlier->schema.fields.at[i];
        bool is_dropped;
        TRY(flags_drop_column(self->settings.columns, kept->name, &is_dropped, error));
        TRY(is_dropped || has_file ? MUSTER_OK : schema_add(out, kept, error));
        TRY(strings_add(&self->names, span_of(kept->name), error));
    }
    if (has_file) {
        return open_file(self, role, out, error);
    }
    return earlier != NULL ? schema_finish(out, error) : MUSTER_OK;
}

/* `all_columns` are those of every table of the run. */
static muster_status infer_side(side_input *self, side_role role, const strings *all_columns,
                                schema *out, muster_error *error)
{
    const column_flags *given = self->settings.columns;
    const column_flags flags = {.categorical = given->categorical,
                                .numeric = given->numeric,
                                .multi = given->multi,
                                .vector = given->vector,
                                .ignore = given->ignore,
                                .features = given->features,
                                .added = given->added,
                                .join_id = id_column(self, role),
                                .side_table = side_name(role),
                                .side_columns = self->shown,
                                .other_columns = all_columns,
                                .numbers = given->numbers};
    const input *from = &self->inputs[role];
    const side_data *earlier = inherited(self, role);
    uint64_t rows;
    TRY(infer_schema(from, &flags, earlier != NULL ? &earlier->schema : NULL, out, &rows, error));
    return out->fields.count > 0
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "--%s %s has no column to learn from beside its id; do --features or "
                      "--ignore leave them all out?",
                      side_name(role), input_name(from, 0));
}

static muster_status infer_sides(side_input *self, const input *main, strings *all_columns,
                                 feature_store *store, muster_error *error)
{
    const char *known =
        id_column(self, self->settings.names[SIDE_USERS] != NULL ? SIDE_USERS : SIDE_ITEMS);
    TRY(list_input_columns(main, known, all_columns, error));
    if (all_columns->count == 0) { /* A side table would be blamed for the columns that it lacks. */
        return FAIL(error, MUSTER_INVALID, "%s is empty", input_name(main, 0));
    }
    for (size_t i = 0; i < self->names.count; i++) {
        TRY(strings_add(all_columns, span_of(self->names.items[i]), error));
    }
    self->shown = json_array();
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        if (self->settings.names[role] != NULL) {
            TRY(infer_side(self, role, all_columns, &store->sides[role].schema, error));
        }
    }
    return MUSTER_OK;
}

muster_status side_input_infer(side_input *self, const side_settings *settings, const input *main,
                               feature_store *store, muster_error *error)
{
    self->settings = *settings;
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        TRY(open_side(self, role, main->settings.rules, &store->sides[role].schema, error));
    }
    if (settings->names[SIDE_USERS] == NULL && settings->names[SIDE_ITEMS] == NULL) {
        return MUSTER_OK;
    }
    strings all_columns = {0};
    const muster_status status = infer_sides(self, main, &all_columns, store, error);
    strings_free(&all_columns);
    return status;
}

muster_status side_input_read(const side_input *self, feature_store *store, muster_error *error)
{
    static const side_data no_rows;
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const side_data *earlier = inherited(self, role);
        const uint64_t budget = self->settings.memory_bytes;
        const side_rows_plan plan = {
            .role = role,
            .from = self->settings.names[role] != NULL ? &self->inputs[role] : NULL,
            .main = store->main,
            .earlier = earlier != NULL ? earlier : &no_rows,
            .names =
                role == SIDE_ITEMS && store->main->is_retrieval ? &store->found_names[role] : NULL,
            .memory_bytes = budget - MIN(budget, feature_store_resident_bytes(store))};
        if (side_data_is_present(&store->sides[role])) {
            TRY(side_rows_read(&store->sides[role], &plan, error));
        }
    }
    return MUSTER_OK;
}

muster_status side_input_reread(const side_settings *settings, side_role role, side_data *out,
                                muster_error *error)
{
    const side_data *earlier = &settings->parent->sides[role];
    SCOPED(side_input_close) side_input self = {.settings = *settings};
    TRY(open_file(&self, role, &earlier->schema, error));
    const side_rows_plan plan = {.role = role,
                                 .from = &self.inputs[role],
                                 .main = settings->parent->main,
                                 .earlier = earlier,
                                 .memory_bytes = settings->memory_bytes};
    side_data borrowing = {.schema = earlier->schema, .missing_row = earlier->missing_row};
    const muster_status status = side_rows_read(&borrowing, &plan, error);
    side_data_swap_rows(out, &borrowing);
    return status;
}

void side_input_close(side_input *self)
{
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        input_close(&self->inputs[role]);
    }
    strings_free(&self->names);
    json_decref(self->shown);
    *self = (side_input){0};
}
