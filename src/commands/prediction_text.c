#include "commands/prediction_text.h"

#include "graph/loss.h"
#include "input/formula.h"

#include <stdio.h>

/* A line that is being written. */
typedef struct {
    prediction_text *text;
    byte_array *out;
    size_t column; /* Of the next cell. */
} line;

/* Moves on to the next cell, and gives the comma or the newline that ends this one. */
static char next_cell(line *self)
{
    return ++self->column < self->text->names.count ? ',' : '\n';
}

static muster_status write_counted(line *self, const void *content, size_t size,
                                   muster_error *error)
{
    const uint32_t length = (uint32_t)size;
    self->column++;
    TRY(ARRAY_APPEND(self->out, (const char *)&length, sizeof length, error));
    return ARRAY_APPEND(self->out, (const char *)content, size, error);
}

static muster_status end_cell(line *self, muster_error *error)
{
    const char separator = next_cell(self);
    return ARRAY_APPEND(self->out, &separator, 1, error);
}

/* Appends text that came from a user: a kept cell, or the name of a column. */
static muster_status write_text(line *self, span content, muster_error *error)
{
    prediction_text *text = self->text;
    if (text->is_parquet) {
        return write_counted(self, content.data, content.size, error);
    }
    const bool is_formula = formula_is_in(content);
    if (is_formula && text->escapes_formulas) {
        TRY(formula_write_escaped(self->out, content, error));
        return end_cell(self, error);
    }
    if (is_formula) {
        text->formulas++;
        size_t first = text->formula_column;
        while (self->column < first &&
               !atomic_compare_exchange_weak(&text->formula_column, &first, self->column)) {
        }
    }
    TRY(csv_write_cell(self->out, content, error));
    return end_cell(self, error);
}

/* Nine digits give the float back exactly. */
static muster_status write_number(line *self, float value, muster_error *error)
{
    if (self->text->is_parquet) {
        return write_counted(self, &value, sizeof value, error);
    }
    char digits[32];
    const int size = snprintf(digits, sizeof digits, "%.9g", value);
    digits[size] = next_cell(self);
    return ARRAY_APPEND(self->out, digits, (size_t)size + 1, error);
}

/* Adds a column of the explanation of `head`, which is NULL for a model with one head. `rank` is 0
 * for a column that has none. */
static muster_status add_name(prediction_text *self, const char *head, const char *name,
                              size_t rank, muster_error *error)
{
    path whole = path_format("%s%s%s", head != NULL ? head : "", head != NULL ? "_" : "", name);
    if (rank > 0) {
        text_append(whole.text, sizeof whole.text, "_%zu", rank);
    }
    return strings_add(&self->names, span_of(whole.text), error);
}

static muster_status list_names(prediction_text *self, const scorer *from, muster_error *error)
{
    const strings *lists[] = {from->sink.extras, &from->model->outputs};
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        for (size_t i = 0; i < lists[list]->count; i++) {
            TRY(strings_add(&self->names, span_of(lists[list]->items[i]), error));
        }
    }
    const size_t heads = from->model->outputs.count;
    for (size_t i = 0; self->reasons > 0 && i < heads; i++) {
        const char *head = heads > 1 ? from->layout.heads.at[i].name : NULL;
        for (size_t rank = 1; rank <= self->reasons; rank++) {
            TRY(add_name(self, head, "column", rank, error));
            TRY(add_name(self, head, "contribution", rank, error));
        }
        TRY(add_name(self, head, "rest", 0, error));
        TRY(add_name(self, head, "baseline", 0, error));
    }
    return MUSTER_OK;
}

muster_status prediction_text_header(prediction_text *self, const scorer *from, byte_array *out,
                                     muster_error *error)
{
    self->formula_column = SIZE_MAX;
    self->reasons = MIN(self->reasons, from->engine.columns.all.count);
    TRY(list_names(self, from, error));
    line first = {.text = self, .out = out};
    for (size_t i = 0; !self->is_parquet && i < self->names.count; i++) {
        TRY(write_text(&first, span_of(self->names.items[i]), error));
    }
    return MUSTER_OK;
}

bool prediction_text_is_number(const prediction_text *self, const scorer *from, size_t column)
{
    const size_t kept = from->sink.extras->count;
    const size_t explained = kept + from->model->outputs.count;
    if (column < explained) {
        return column >= kept;
    }
    /* Each head has a name and a contribution for each reason, and then two more numbers. */
    const size_t place = (column - explained) % (2 * self->reasons + 2);
    return place % 2 == 1 || place == 2 * self->reasons;
}

/* Writes the largest of one head's contributions, which are marked as NaN once they are written. */
static muster_status write_explanation(line *self, const strings *columns, float *contributions,
                                       muster_error *error)
{
    for (size_t rank = 0; rank < self->text->reasons; rank++) {
        size_t largest = 0;
        for (size_t i = 1; i < columns->count; i++) {
            if (isnan(contributions[largest]) ||
                fabsf(contributions[i]) > fabsf(contributions[largest])) {
                largest = i;
            }
        }
        TRY(write_text(self, span_of(columns->items[largest]), error));
        TRY(write_number(self, contributions[largest], error));
        contributions[largest] = NAN;
    }
    double rest = 0;
    for (size_t i = 0; i < columns->count; i++) {
        rest += isnan(contributions[i]) ? 0 : contributions[i];
    }
    TRY(write_number(self, (float)rest, error));
    return write_number(self, contributions[columns->count], error);
}

/* `good` is the row's number among those of the chunk that are not bad. */
static muster_status write_row(line *self, const scorer *from, scan_chunk *chunk, size_t row,
                               const scored_chunk *scored, size_t good, muster_error *error)
{
    const size_t heads = engine_heads(&from->engine);
    for (size_t i = 0; i < from->sink.extras->count; i++) {
        TRY(write_text(self, scan_content(chunk, row, scorer_extra_column(from, i)), error));
    }
    for (size_t head = 0; head < heads; head++) {
        const float logit = scored->good.logits.at[good * heads + head];
        TRY(write_number(self, head_prediction(&from->model->heads[head], logit), error));
    }
    for (size_t head = 0; self->text->reasons > 0 && head < heads; head++) {
        const size_t start = (good * heads + head) * explanation_width(&from->engine);
        TRY(write_explanation(self, &from->engine.columns.names,
                              scored->explained.contributions.at + start, error));
    }
    return MUSTER_OK;
}

/* A skipped row keeps its line, with empty cells, so that lines still match rows. */
static muster_status write_skipped_row(line *self, muster_error *error)
{
    const size_t columns = self->text->names.count;
    while (self->text->is_parquet && self->column < columns) {
        TRY(write_counted(self, "", 0, error));
    }
    /* Many readers would drop a wholly empty line. */
    TRY(columns == 1 && self->column == 0 ? ARRAY_APPEND(self->out, "\"\"", 2, error) : MUSTER_OK);
    while (self->column < columns) {
        TRY(end_cell(self, error));
    }
    return MUSTER_OK;
}

muster_status prediction_text_rows(prediction_text *self, const scorer *from, scan_chunk *chunk,
                                   scored_chunk *scored, muster_error *error)
{
    scored->text.count = 0;
    for (size_t row = 0, good = 0; row < chunk->rows.count; row++) {
        line next = {.text = self, .out = &scored->text};
        TRY(chunk->rows.at[row].is_bad ? write_skipped_row(&next, error)
                                       : write_row(&next, from, chunk, row, scored, good++, error));
    }
    return MUSTER_OK;
}

void prediction_text_report(const prediction_text *self, job_events *events)
{
    if (self->formulas > 0) {
        job_events_warn(events,
                        "a spreadsheet would run %s of the kept cells as formulas, as in column "
                        "\"%s\"; --escape-formulas makes them text",
                        text_count(self->formulas).text,
                        text_excerpt(span_of(self->names.items[self->formula_column])).text);
    }
}

void prediction_text_free(prediction_text *self)
{
    strings_free(&self->names);
}
