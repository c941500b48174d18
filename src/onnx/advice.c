#include "onnx/advice.h"

#include "onnx/fields.h"

#define ADVISE(out, error, ...) strings_add(out, span_of(path_format(__VA_ARGS__).text), error)

static muster_status advise_on_time(const column_vocabulary *column, strings *out,
                                    muster_error *error)
{
    const time_format format = column->field->time_format;
    if (format == TIME_ORDINAL) {
        return ADVISE(out, error, "\"%s\" only orders events, so any string will do", column->name);
    }
    return ADVISE(out, error, "give \"%s\" in UTC, as %s%s; any other form makes the outputs NaN",
                  column->name,
                  format == TIME_CLOCK ? "10:00 or 10:00:00" : "2030-01-31 or 2030-01-31 10:00:00",
                  column->hasher.takes_counts ? " or the digits of a count since 1970" : "");
}

static muster_status advise_on_list(const column_vocabulary *column, strings *out,
                                    muster_error *error)
{
    return ADVISE(out, error, "give the list \"%s\" as a%sb%s", column->name,
                  column->hasher.rules.list_separator,
                  column->has_brackets
                      ? ", or as ['a', 'b'] if no value has a comma, a bracket or a backslash; any "
                        "other list in brackets makes the outputs NaN"
                      : ", with no brackets or quotes");
}

static muster_status advise_on_column(const vocabulary *found, const column_vocabulary *column,
                                      strings *out, muster_error *error)
{
    const char *name = column->name;
    const char *separator = column->hasher.rules.list_separator;
    const path input_name = onnx_input_name(column, found->model);
    if (strcmp(input_name.text, name) != 0) {
        TRY(ADVISE(out, error, "an output is called \"%s\", so that column's input is \"%s\"", name,
                   input_name.text));
    }
    const schema *layout = &found->model->schema;
    if (layout->is_retrieval && column->field->kind == FIELD_TIME) {
        return ADVISE(out, error, "\"%s\" only chooses among stored events, so any string will do",
                      name);
    }
    if (layout->is_retrieval && layout->time == NULL && column->field->kind == FIELD_SEQUENCE) {
        TRY(ADVISE(out, error,
                   "give \"%s\" at most %d different items, and no item twice that the model lacks",
                   name, ROW_MAX_TOWER_EVENTS));
    }
    switch (column->field->kind) {
    case FIELD_TIME:
        return advise_on_time(column, out, error);
    case FIELD_VECTOR:
        return ADVISE(out, error,
                      "give \"%s\" as %zu numbers in one string, as 0.5%s1 or [0.5, 1]; any other "
                      "form makes the outputs NaN",
                      name, column->field->vector.length, separator);
    case FIELD_MULTI:
        return advise_on_list(column, out, error);
    case FIELD_SEQUENCE:
        TRY(ADVISE(out, error, "fill \"%s\" with earlier values of \"%s\", oldest first%s", name,
                   column->field->space,
                   schema_is_optional(&found->model->schema, column->field)
                       ? "; the graph does not hold the histories that the model stores, so "
                         "\"\" means that the user has none"
                       : ""));
        return advise_on_list(column, out, error);
    default:
        return MUSTER_OK;
    }
}

muster_status onnx_list_advice(const vocabulary *found, strings *out, muster_error *error)
{
    bool has_texts = false;
    bool has_numbers = false;
    for (size_t i = 0; i < found->columns.count; i++) {
        const column_vocabulary *column = &found->columns.at[i];
        has_texts |= column->side == SIDE_COUNT && column->field->kind != FIELD_NUMBER;
        has_numbers |= column->side == SIDE_COUNT && column->field->kind == FIELD_NUMBER;
    }
    if (has_texts) {
        TRY(ADVISE(out, error,
                   "trim each string, and spell it as the exported data does (7, not 7.0); give "
                   "\"\" for a missing one"));
    }
    if (has_numbers) {
        TRY(ADVISE(
            out, error,
            "give each number as a float32, with NaN for a missing one, and 1 and 0 for true "
            "and false"));
    }
    for (size_t i = 0; i < found->columns.count; i++) {
        const column_vocabulary *column = &found->columns.at[i];
        TRY(column->side == SIDE_COUNT ? advise_on_column(found, column, out, error) : MUSTER_OK);
    }
    return MUSTER_OK;
}

void onnx_warn_of_cells(const vocabulary *found, job_events *events)
{
    for (size_t i = 0; i < found->columns.count; i++) {
        const column_vocabulary *column = &found->columns.at[i];
        if (column->misbinned_cells > 0) {
            job_events_warn(events,
                            "column \"%s\" has numbers that a float32 cannot tell apart, so the "
                            "graph differs from `predict` on %s of the rows; to export it exactly, "
                            "train with it in --categorical",
                            column->name, text_count(column->misbinned_cells).text);
        }
    }
}
