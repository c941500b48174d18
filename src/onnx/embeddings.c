#include "onnx/embeddings.h"

#include "input/formula.h"

#define BUFFER_BYTES ((size_t)1 << 20)

typedef struct {
    const embeddings_file *to;
    const model *model;
    byte_array text;   /* What has not been written yet. */
    uint64_t lines;    /* Not counting the header. */
    uint64_t formulas; /* The cells that a spreadsheet would run. */
} table_writer;

static void table_writer_free(table_writer *self)
{
    free(self->text.at);
}

static muster_status add_plain(table_writer *self, const char *text, muster_error *error)
{
    return ARRAY_APPEND(&self->text, text, strlen(text), error);
}

/* Appends a cell that came from the user, and the comma after it. */
static muster_status add_text(table_writer *self, span content, muster_error *error)
{
    const bool is_formula = formula_is_in(content);
    const bool escapes = is_formula && self->to->escapes_formulas;
    self->formulas += is_formula && !escapes;
    TRY((escapes ? formula_write_escaped : csv_write_cell)(&self->text, content, error));
    return add_plain(self, ",", error);
}

/* The brackets keep a spreadsheet from taking a leading minus for a formula. Nine digits give a
 * float back exactly. */
static muster_status add_vector(table_writer *self, uint64_t id, muster_error *error)
{
    const size_t dim = self->model->graph.dim;
    const float *embedding = self->model->weights + id * (1 + dim) + 1;
    for (size_t i = 0; i < dim; i++) {
        TRY(add_plain(self, text_format("%s%.9g", i == 0 ? "\"[" : ", ", embedding[i]).text,
                      error));
    }
    return add_plain(self, "]\"\n", error);
}

static muster_status flush(table_writer *self, muster_error *error)
{
    const size_t size = self->text.count;
    self->text.count = 0;
    TRY(job_events_check(self->to->events, error));
    return file_write(self->to->out, self->text.at, size, error);
}

static muster_status add_column(table_writer *self, const column_vocabulary *column,
                                muster_error *error)
{
    for (size_t entry = ENTRY_MISSING; entry < column->keys.count; entry++) {
        const uint64_t key = column->keys.at[entry];
        if (!model_has(self->model, key)) { /* Only a side table knows it. */
            continue;
        }
        span value = span_of("");
        if (entry != ENTRY_MISSING) {
            const spelling *first = &column->spellings.at[column->first_spellings.at[entry] - 1];
            value = cell_trim(spelling_text(column, first));
        }
        TRY(add_text(self, span_of(column->name), error));
        TRY(add_text(self, value, error));
        TRY(add_vector(self, model_seek(self->model, key), error));
        self->lines++;
        TRY(self->text.count >= BUFFER_BYTES ? flush(self, error) : MUSTER_OK);
    }
    return MUSTER_OK;
}

muster_status embeddings_write(const vocabulary *found, const embeddings_file *to, uint64_t *count,
                               muster_error *error)
{
    SCOPED(table_writer_free) table_writer self = {.to = to, .model = found->model};
    TRY(add_plain(&self, "column,value,vector\n", error));
    for (size_t i = 0; i < found->columns.count; i++) {
        const column_vocabulary *column = &found->columns.at[i];
        TRY(column_has_values(column) ? add_column(&self, column, error) : MUSTER_OK);
    }
    if (self.formulas > 0) {
        job_events_warn(to->events,
                        "a spreadsheet would run %s of the cells as formulas; --escape-formulas "
                        "makes them text",
                        text_count(self.formulas).text);
    }
    *count = self.lines;
    return flush(&self, error);
}
