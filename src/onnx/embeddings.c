#include "onnx/embeddings.h"

#include "input/formula.h"

#define BUFFER_BYTES ((size_t)1 << 20)

typedef struct {
    const embeddings_file *to;
    const model *model;
    byte_array text; /* What has not been written yet. */
    uint64_t lines;  /* Not counting the header. */
    formula_guard formulas;
    tower_workspace towers; /* For a two-tower model. */
} table_writer;

static void table_writer_free(table_writer *self)
{
    free(self->text.at);
    tower_workspace_free(&self->towers);
}

static muster_status add_plain(table_writer *self, const char *text, muster_error *error)
{
    return ARRAY_APPEND(&self->text, text, strlen(text), error);
}

/* Appends a cell that came from the user, and the comma after it. */
static muster_status add_text(table_writer *self, span content, muster_error *error)
{
    TRY(formula_guard_write(&self->formulas, &self->text, content, error));
    return add_plain(self, ",", error);
}

/* The brackets keep a spreadsheet from taking a leading minus for a formula. Nine digits give a
 * float back exactly. */
static muster_status add_vector(table_writer *self, const float *embedding, size_t dim,
                                muster_error *error)
{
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

static muster_status add_line(table_writer *self, const char *column, span value,
                              const float *embedding, size_t dim, muster_error *error)
{
    TRY(add_text(self, span_of(column), error));
    TRY(add_text(self, value, error));
    TRY(add_vector(self, embedding, dim, error));
    self->lines++;
    return self->text.count >= BUFFER_BYTES ? flush(self, error) : MUSTER_OK;
}

/* Adds what the towers give each item, and then each user. */
static muster_status add_towers(table_writer *self, muster_error *error)
{
    const tower_model of = self->to->towers;
    const schema *layout = &self->model->schema;
    const size_t dim = tower_model_dim(of);
    const id_names *items = tower_model_names(of, SIDE_ITEMS);
    for (uint32_t i = 0; i < items->count; i++) {
        float vector[CATALOGUE_MAX_DIM];
        catalogue_vector(&self->model->catalogue, i, vector);
        TRY(add_line(self, layout->item, id_names_at(items, i), vector, dim, error));
    }
    const id_names *users = tower_model_names(of, SIDE_USERS);
    for (size_t i = 0; i < users->count; i++) {
        const user_query query = {.user = users->keys[i], .time = ENCODE_NO_TIME};
        const unsigned mode = float_mode_enter();
        const muster_status status = tower_model_users(of, &query, &query, 1, &self->towers, error);
        float_mode_leave(mode);
        TRY(status);
        TRY(add_line(self, layout->user, id_names_at(users, i), self->towers.vectors.at, dim,
                     error));
    }
    return MUSTER_OK;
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
        const size_t dim = self->model->graph.dim;
        const float *embedding = sorted_ids_find(&self->model->learned, key) + 1;
        TRY(add_line(self, column->name, value, embedding, dim, error));
    }
    return MUSTER_OK;
}

muster_status embeddings_write(const vocabulary *found, const embeddings_file *to, uint64_t *count,
                               muster_error *error)
{
    SCOPED(table_writer_free)
    table_writer self = {
        .to = to, .model = found->model, .formulas = {.escapes = to->escapes_formulas}};
    TRY(add_plain(&self, "column,value,vector\n", error));
    const bool has_towers = found->model->schema.is_retrieval;
    TRY(has_towers ? add_towers(&self, error) : MUSTER_OK);
    for (size_t i = 0; !has_towers && i < found->columns.count; i++) {
        const column_vocabulary *column = &found->columns.at[i];
        TRY(column_has_values(column) ? add_column(&self, column, error) : MUSTER_OK);
    }
    formula_guard_report(&self.formulas, to->events);
    *count = self.lines;
    return flush(&self, error);
}
