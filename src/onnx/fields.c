#include "onnx/fields.h"

#include "graph/event_list.h"
#include "onnx/tables.h"

/* What onnx_add_fields() works with. */
typedef struct {
    onnx_builder *b;
    vocabulary *found;
    onnx_fields *out;
    onnx_column *columns;   /* One for each of the vocabulary's. A side table's has no input. */
    onnx_value *categories; /* For each of those that is a category, its [N] rows in the table. */
    onnx_value *parts;      /* Each is [N][some fields][1 + dim], in the order of the fields. */
    size_t part_count;
    onnx_value sides[SIDE_COUNT]; /* [N][its fields][1 + dim] for each side table. */
} field_builder;

path onnx_input_name(const column_vocabulary *column, const model *of)
{
    const bool is_taken = strings_find(&of->outputs, column->name) < of->outputs.count;
    /* No column's name has a space. */
    return path_format("%s%s", column->name, is_taken ? " input" : "");
}

static void add_part(field_builder *self, onnx_value values)
{
    self->parts[self->part_count++] = values;
}

static void note_unreadable(field_builder *self, onnx_value unreadable)
{
    onnx_value earlier = self->out->unreadable;
    if (unreadable != NULL) {
        self->out->unreadable =
            earlier != NULL ? ONNX_OP(self->b, "Or", earlier, unreadable) : unreadable;
    }
}

/* [N]: the entries of a category of the main data. */
static onnx_value category_entries(const field_builder *self, const column_vocabulary *of)
{
    const size_t index = (size_t)(of - self->found->columns.at);
    return onnx_with(self->b, "Sub", self->categories[index], ONNX_INT64,
                     (double)self->columns[index].first_row);
}

/* Categories and binned numbers share one table and one Gather. */
static void add_singles(field_builder *self, onnx_column *const *columns, size_t count)
{
    onnx_builder *b = self->b;
    onnx_value table = onnx_entry_table(b, self->found->model, columns, count);
    const onnx_column **numbers = onnx_allocate(b, count, sizeof(onnx_column *));
    onnx_value *rows = onnx_allocate(b, count, sizeof *rows);
    int64_t *places = onnx_allocate(b, count, sizeof *places);
    if (numbers == NULL || rows == NULL || places == NULL) {
        return;
    }
    onnx_value axis = onnx_integers(b, ONNX_LIST(1));
    size_t category_count = 0;
    for (size_t i = 0; i < count; i++) {
        const onnx_column *column = columns[i];
        if (column->of->field->kind == FIELD_CATEGORY) {
            onnx_value *own = &self->categories[column - self->columns];
            *own = onnx_read_values(b, column->input, column->of, column->first_row);
            places[i] = (int64_t)category_count;
            rows[category_count++] = ONNX_OP(b, "Unsqueeze", *own, axis);
        }
    }
    size_t number_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (columns[i]->of->field->kind == FIELD_NUMBER) {
            places[i] = (int64_t)(category_count + number_count);
            numbers[number_count++] = columns[i];
        }
    }
    if (number_count > 0) {
        rows[category_count] = onnx_read_bins(b, numbers, number_count);
    }
    onnx_value all = onnx_concat(b, rows, category_count + (number_count > 0), 1);
    if (category_count > 0 && number_count > 0) { /* The fields are in order of name. */
        all = ONNX_OP(b, "Gather", all,
                      onnx_constant(b, ONNX_INT64, ONNX_LIST((int64_t)count), places));
        onnx_set_integer(b, "axis", 1);
    }
    add_part(self, ONNX_OP(b, "Gather", table, all));
}

static void add_smooth_numbers(field_builder *self, onnx_column *const *columns, size_t count)
{
    onnx_builder *b = self->b;
    onnx_value table = onnx_entry_table(b, self->found->model, columns, count);
    const onnx_cells read = onnx_read_smooth_numbers(b, (const onnx_column *const *)columns, count);
    onnx_value weights = onnx_with_list(b, "Unsqueeze", read.weights, ONNX_LIST(3));
    add_part(self,
             onnx_sum(b, ONNX_OP(b, "Mul", ONNX_OP(b, "Gather", table, read.rows), weights), 2));
}

static void add_vector(field_builder *self, onnx_column *column)
{
    onnx_builder *b = self->b;
    onnx_value table = onnx_entry_table(b, self->found->model, &column, 1);
    table = onnx_slice(b, table, 0, ENTRY_FIRST, INT64_MAX);
    const onnx_cells read = onnx_read_vectors(b, column);
    note_unreadable(self, read.unreadable);
    add_part(self, onnx_with_list(b, "Unsqueeze", ONNX_OP(b, "MatMul", read.weights, table),
                                  ONNX_LIST(1)));
}

/* [N][1][width]: the sum of x[N][L][width] over each row's list. */
static onnx_value sum_lists(onnx_builder *b, onnx_value x)
{
    return onnx_with_list(b, "ReduceSum", x, ONNX_LIST(1));
}

static onnx_value is_present(onnx_builder *b, onnx_value entries)
{
    return ONNX_OP(b, "Not", onnx_with(b, "Equal", entries, ONNX_INT64, ENTRY_MISSING));
}

/* A list or a time. One that has no values has the key of a missing value. */
static void add_multi(field_builder *self, onnx_column *column)
{
    onnx_builder *b = self->b;
    onnx_value table = onnx_entry_table(b, self->found->model, &column, 1);
    const onnx_cells read = column->of->field->kind == FIELD_TIME ? onnx_read_times(b, column)
                                                                  : onnx_read_lists(b, column);
    note_unreadable(self, read.unreadable);
    if (self->found->model->has_trees) { /* They take each value's code, and pool nothing. */
        add_part(self, ONNX_OP(b, "Gather", table, read.rows));
        return;
    }
    onnx_value mask = onnx_with_list(b, "Unsqueeze", is_present(b, read.rows), ONNX_LIST(2));
    mask = onnx_cast(b, mask, ONNX_FLOAT);
    onnx_value sum = sum_lists(b, ONNX_OP(b, "Mul", ONNX_OP(b, "Gather", table, read.rows), mask));
    onnx_value count = sum_lists(b, mask);
    onnx_value pooled = ONNX_OP(b, "Div", sum, ONNX_OP(b, "Sqrt", count));
    onnx_value missing = onnx_slice(b, table, 0, ENTRY_MISSING, ENTRY_MISSING + 1);
    add_part(self,
             ONNX_OP(b, "Where", onnx_with(b, "Greater", count, ONNX_FLOAT, 0), pooled, missing));
}

/* [N][SEQUENCE_MAX_EVENTS]: the last entries of each list that are not missing, with the latest
 * first, and then ENTRY_MISSING. */
static onnx_value latest_entries(onnx_builder *b, onnx_value entries)
{
    entries = onnx_pad(b, entries, SEQUENCE_MAX_EVENTS, onnx_number(b, ONNX_INT64, ENTRY_MISSING));
    onnx_value present = onnx_cast(b, is_present(b, entries), ONNX_FLOAT);
    onnx_value ranks = ONNX_OP(b, "Mul", onnx_with(b, "CumSum", present, ONNX_INT64, 1), present);
    onnx_with_list(b, "TopK", ranks, ONNX_LIST(SEQUENCE_MAX_EVENTS));
    onnx_value latest = ONNX_OP(b, "GatherElements", entries, onnx_second_output(b));
    onnx_set_integer(b, "axis", 1);
    return latest;
}

/* [N][L]: each list's entries in order, with ENTRY_MISSING in place of a repeat. The graph cannot
 * tell unknown values apart, so it takes them all to be distinct. */
static onnx_value distinct_entries(onnx_builder *b, onnx_value entries)
{
    ONNX_OP(b, "TopK", entries, onnx_slice(b, ONNX_OP(b, "Shape", entries), 0, 1, 2));
    onnx_value order = onnx_second_output(b);
    onnx_value sorted = ONNX_OP(b, "GatherElements", entries, order);
    onnx_set_integer(b, "axis", 1);
    onnx_value missing = onnx_number(b, ONNX_INT64, ENTRY_MISSING);
    onnx_value next = onnx_slice(b, onnx_pad(b, sorted, 1, missing), 1, 1, INT64_MAX);
    onnx_value is_repeat = ONNX_OP(b, "Equal", sorted, next);
    onnx_value is_known = onnx_with(b, "Greater", sorted, ONNX_INT64, ENTRY_UNKNOWN);
    return ONNX_OP(b, "Where", ONNX_OP(b, "And", is_repeat, is_known), missing, sorted);
}

/* Except for two towers, a sequence makes two fields: the mean of its events, and the
 * latest alone. */
static muster_status add_sequence(field_builder *self, const onnx_column *column,
                                  onnx_sequence *out, muster_error *error)
{
    onnx_builder *b = self->b;
    onnx_value table;
    TRY(onnx_item_table(b, self->found, column->of->space, &table, error));
    const onnx_cells read = onnx_read_lists(b, column);
    note_unreadable(self, read.unreadable);
    const schema *layout = &self->found->model->schema;
    const bool is_unordered = layout->is_retrieval && layout->time == NULL;
    onnx_value entries = (is_unordered ? distinct_entries : latest_entries)(b, read.rows);
    out->is_event = onnx_with_list(b, "Unsqueeze", is_present(b, entries), ONNX_LIST(2));
    onnx_value mask = onnx_cast(b, out->is_event, ONNX_FLOAT);
    out->events = ONNX_OP(b, "Mul", ONNX_OP(b, "Gather", table, entries), mask);
    out->own_item = ONNX_OP(b, "Gather", table, category_entries(self, column->of->space));
    if (layout->is_retrieval) {
        return MUSTER_OK;
    }
    onnx_value count = onnx_with(b, "Max", sum_lists(b, mask), ONNX_FLOAT, 1);
    add_part(self, ONNX_OP(b, "Div", sum_lists(b, out->events), count));
    add_part(self,
             onnx_with(b, "Mul", onnx_slice(b, out->events, 1, 0, 1), ONNX_FLOAT, LATEST_WEIGHT));
    return MUSTER_OK;
}

/* Adds `count` neighbouring fields of a side table, from `first` on. */
static muster_status add_side_fields(field_builder *self, const column_vocabulary *first,
                                     size_t count, muster_error *error)
{
    const side_role role = first->side;
    const model *of = self->found->model;
    if (self->sides[role] == NULL) {
        onnx_value table;
        TRY(onnx_side_table(self->b, self->found, role, &table, error));
        const column_vocabulary *ids =
            vocabulary_find(self->found, side_id_column(&of->schema, role));
        self->sides[role] = ONNX_OP(self->b, "Gather", table, category_entries(self, ids));
    }
    const int64_t start = first->field - of->store.sides[role].schema.fields.at;
    add_part(self, onnx_slice(self->b, self->sides[role], 1, start, start + (int64_t)count));
    return MUSTER_OK;
}

/* Adds all the columns that one table has in one section of a row. */
static muster_status add_section(field_builder *self, onnx_column *const *columns, size_t count,
                                 muster_error *error)
{
    if (columns[0]->of->side == SIDE_ITEMS && self->found->model->schema.is_retrieval) {
        return MUSTER_OK; /* Those columns are in the table of the sequence's items. */
    }
    if (columns[0]->of->side != SIDE_COUNT) {
        return add_side_fields(self, columns[0]->of, count, error);
    }
    const row_section section = field_section(columns[0]->of->field);
    if (self->found->model->schema.is_retrieval && section != SECTION_SEQUENCES) {
        /* The user and the item only find what the towers read, and the time is not needed. */
        for (size_t i = 0; section == SECTION_SINGLES && i < count; i++) {
            self->categories[columns[i] - self->columns] =
                onnx_read_values(self->b, columns[i]->input, columns[i]->of, 0);
        }
        return MUSTER_OK;
    }
    if (section == SECTION_SINGLES) {
        add_singles(self, columns, count);
    } else if (section == SECTION_SMOOTHS) {
        add_smooth_numbers(self, columns, count);
    }
    for (size_t i = 0; i < count; i++) {
        if (section == SECTION_VECTORS) {
            add_vector(self, columns[i]);
        } else if (section == SECTION_MULTIS) {
            add_multi(self, columns[i]);
        } else if (section == SECTION_SEQUENCES) {
            TRY(add_sequence(self, columns[i], &self->out->sequences[i], error));
        }
    }
    return MUSTER_OK;
}

/* Does to values[N][fields][1 + dim] what slice_weigh_fields() does. */
static onnx_value weigh_fields(onnx_builder *b, const model *of, onnx_value values)
{
    const graph *within = &of->graph;
    if (!within->has_field_scales && row_history_fields(&of->layout) == 0) {
        return values;
    }
    const size_t width = 1 + within->dim;
    const size_t first_history = within->fields - row_history_fields(&of->layout);
    float *scales = onnx_allocate(b, within->fields * width, sizeof *scales);
    for (size_t i = 0; scales != NULL && i < within->fields; i++) {
        for (size_t k = i >= first_history && width > 1; k < width; k++) {
            scales[i * width + k] = within->has_field_scales ? within->field_scales[i] : 1;
        }
    }
    const onnx_list shape = ONNX_LIST((int64_t)within->fields, (int64_t)width);
    return ONNX_OP(b, "Mul", values, onnx_constant(b, ONNX_FLOAT, shape, scales));
}

static bool share_section(const column_vocabulary *one, const column_vocabulary *other)
{
    return one->side == other->side && field_section(one->field) == field_section(other->field);
}

muster_status onnx_add_fields(onnx_builder *b, vocabulary *found, onnx_fields *out,
                              muster_error *error)
{
    const size_t count = found->columns.count;
    *out = (onnx_fields){0};
    field_builder self = {.b = b, .found = found, .out = out};
    self.columns = onnx_allocate(b, count, sizeof *self.columns);
    self.categories = onnx_allocate(b, count, sizeof *self.categories);
    self.parts = onnx_allocate(b, 2 * count, sizeof *self.parts);
    onnx_column **listed = onnx_allocate(b, count, sizeof(onnx_column *));
    TRY(onnx_check(b, error));
    for (size_t i = 0; i < count; i++) {
        const column_vocabulary *of = &found->columns.at[i];
        listed[i] = &self.columns[i];
        listed[i]->of = of;
        if (of->side == SIDE_COUNT) {
            listed[i]->input =
                onnx_input(b, onnx_input_name(of, found->model).text,
                           of->field->kind == FIELD_NUMBER ? ONNX_FLOAT : ONNX_STRING);
        }
    }
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && share_section(listed[first]->of, listed[end]->of)) {
            end++;
        }
        TRY(add_section(&self, listed + first, end - first, error));
    }
    if (self.part_count > 0) {
        out->values = weigh_fields(b, found->model, onnx_concat(b, self.parts, self.part_count, 1));
    }
    return onnx_check(b, error);
}
