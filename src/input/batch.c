#include "input/batch.h"

#include "input/csv.h"

/* `other` is still held, so an equal address cannot be that of a new dictionary. */
static bool is_same_dictionary(const batch_column *one, const batch_column *other)
{
    const arrow_array *a = one->array->dictionary;
    const arrow_array *b = other->memo != NULL ? other->array->dictionary : NULL;
    return b != NULL && a->length == b->length && a->offset == b->offset &&
           a->n_buffers == b->n_buffers && a->n_buffers > 0 &&
           memcmp(a->buffers, b->buffers, (size_t)a->n_buffers * sizeof *a->buffers) == 0;
}

static muster_status add_memo(batch_column *self, const batch_column *earlier, muster_error *error)
{
    if (self->type.index.kind == ARROW_ABSENT || arrow_column_is_list(&self->type)) {
        return MUSTER_OK;
    }
    const size_t values = (size_t)self->array->dictionary->length;
    self->memo = earlier != NULL && is_same_dictionary(self, earlier)
                     ? earlier->memo
                     : calloc(1, sizeof *self->memo + values * sizeof *self->memo->words);
    if (self->memo == NULL) {
        return FAIL_MEMORY(error);
    }
    self->memo->holders++;
    return MUSTER_OK;
}

muster_status batch_create(arrow_array *array, const arrow_schema *schema,
                           const shared_batch *earlier, const char *file_name, shared_batch **out,
                           muster_error *error)
{
    const size_t count = (size_t)schema->n_children;
    SCOPED(batch_drop) shared_batch *self = calloc(1, sizeof *self + count * sizeof *self->columns);
    if (self == NULL) {
        array->release(array);
        return FAIL_MEMORY(error);
    }
    self->holders = 1;
    self->array = *array;
    self->count = count;
    assert(array->n_children == schema->n_children && array->offset == 0);
    for (size_t i = 0; i < count; i++) {
        batch_column *column = &self->columns[i];
        arrow_column_describe(&column->type, schema->children[i]);
        column->array = array->children[i];
        if (!arrow_column_fits(&column->type, column->array, array->length)) {
            return FAIL(error, MUSTER_INVALID, "%s has a batch that does not fit its schema",
                        file_name);
        }
        TRY(add_memo(column, earlier != NULL ? &earlier->columns[i] : NULL, error));
    }
    self->holders++;
    *out = self;
    return MUSTER_OK;
}

void batch_drop(shared_batch **self)
{
    shared_batch *dropped = *self;
    *self = NULL;
    if (dropped == NULL || --dropped->holders > 0) {
        return;
    }
    for (size_t i = 0; i < dropped->count; i++) {
        dictionary_memo *memo = dropped->columns[i].memo;
        if (memo != NULL && --memo->holders == 0) {
            free(memo);
        }
    }
    dropped->array.release(&dropped->array);
    free(dropped);
}

muster_status batch_run_spell(batch_run *self, size_t row, size_t column, rules_version rules,
                              span *out, muster_error *error)
{
    batch_column *of = &self->columns.at[column];
    byte_array *cell = &self->cell;
    cell->count = 0;
    TRY(arrow_column_spell(&of->type, of->array, self->first + (int64_t)row, rules, cell, error));
    if (cell->count + CSV_SLACK > cell->capacity) {
        TRY(ARRAY_RESERVE(cell, cell->count + CSV_SLACK, error));
    }
    *out = (span){cell->at, cell->count};
    if (of->type.fault[0] != '\0') {
        return FAIL(error, MUSTER_INVALID, "%s, or leave the column out", of->type.fault);
    }
    if (out->size > CSV_MAX_CELL) {
        return FAIL(error, MUSTER_INVALID, "the cell is longer than the limit of %s",
                    text_size(CSV_MAX_CELL).text);
    }
    const size_t valid = arrow_column_is_text(&of->type) ? text_valid_prefix(*out) : out->size;
    return valid == out->size ? MUSTER_OK
                              : FAIL(error, MUSTER_INVALID, "byte 0x%02x is not UTF-8 text",
                                     (uint8_t)out->data[valid]);
}

void batch_run_free(batch_run *self)
{
    batch_drop(&self->batch);
    free(self->kept.at);
    free(self->columns.at);
    free(self->cell.at);
}
