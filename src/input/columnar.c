#include "input/columnar.h"

#include "cell/cell.h"

#include <errno.h>

/* What is made from a run stays in the cache, and each column's dictionary serves many of its rows.
 */
#define RUN_CELLS ((size_t)64 << 10)
#define RUN_ROWS ((size_t)8 << 10)
#define RUN_BYTES ((uint64_t)256 << 10)
#define NOT_READ UINT32_MAX

/* A place in some of the file's columns. */
typedef struct {
    u32_array columns;         /* Their positions, ascending. */
    size_t next_part;          /* The one after that of `stream`. */
    arrow_stream stream;       /* Empty between parts. */
    ARRAY(arrow_column) types; /* Of the columns of `stream`. */
    bool is_in_part;           /* The end of the latest part has not been met. */
    shared_batch *batch;       /* The latest, or NULL. */
    int64_t start;             /* The number in its part of the batch's first row. */
    int64_t end;               /* That of the row after its last. */
} cursor;

struct columnar_file {
    const input *input;
    const char *name;
    const lake_module *module;
    lake_table *table;
    lake_shape shape;
    arrow_table described; /* The names and types of a file's columns. */
    table_pass given;      /* What stands for the four fields above if it is a caller's table. */

    cursor wanted;
    int64_t next_row; /* In the part. */
    u32_array places; /* For each wanted name, its place in `wanted.columns`, or NOT_READ. */
    cursor others;    /* The other columns, which are read only to tell whether a row is blank. */
    byte_array scratch;
};

static void release_schema(arrow_schema *self)
{
    if (self->release != NULL) {
        self->release(self);
    }
}

static void end_part(cursor *self)
{
    arrow_stream_release(&self->stream);
    self->is_in_part = false;
    self->start = self->end = 0;
}

/* The status of a failure whose cause is in the file's bytes. */
static muster_status damage_status(const columnar_file *self)
{
    return self->input->settings.damage_is_invalid ? MUSTER_INVALID : MUSTER_IO;
}

static muster_status check_stream(const columnar_file *self, cursor *at, int cause,
                                  muster_error *error)
{
    if (cause == 0) {
        return MUSTER_OK;
    }
    const muster_status status = arrow_stream_fail(&at->stream, self->name, cause, error);
    return cause == EIO || cause == ENOMEM ? status : damage_status(self);
}

static muster_status begin_part(columnar_file *self, cursor *at, size_t part, muster_error *error)
{
    end_part(at);
    at->next_part = part + 1;
    at->is_in_part = true;
    if (self->given.table != NULL) {
        return MUSTER_OK;
    }
    const muster_status status = self->module->read_part(self->table, part, at->columns.at,
                                                         at->columns.count, &at->stream, error);
    TRY(status == MUSTER_INVALID ? damage_status(self) : status);
    SCOPED(release_schema) arrow_schema schema = {0};
    TRY(check_stream(self, at, at->stream.get_schema(&at->stream, &schema), error));
    assert(schema.n_children == (int64_t)at->columns.count);
    TRY(ARRAY_RESERVE(&at->types, at->columns.count, error));
    for (size_t i = 0; i < at->columns.count; i++) {
        arrow_column_describe(&at->types.at[i], schema.children[i]);
    }
    return MUSTER_OK;
}

/* Leaves *out as it is if the part has no more. */
static muster_status read_file_batch(columnar_file *self, cursor *at, shared_batch **out,
                                     muster_error *error)
{
    arrow_array array = {0};
    TRY(check_stream(self, at, at->stream.get_next(&at->stream, &array), error));
    if (array.release == NULL) {
        return MUSTER_OK;
    }
    const muster_status status =
        batch_check(&array, at->types.at, at->columns.count, self->name, error);
    if (status != MUSTER_OK) {
        array.release(&array);
        return status;
    }
    return batch_create(&array, at->types.at, at->batch, out, error);
}

static muster_status check_table(const columnar_file *self, muster_error *error)
{
    for (size_t i = 0; i < self->places.count; i++) {
        if (self->places.at[i] != NOT_READ) {
            TRY(arrow_table_check(self->given.table, self->places.at[i], error));
        }
    }
    return MUSTER_OK;
}

/* Copying a batch may show that a column cannot be used. */
static muster_status read_table_batch(columnar_file *self, cursor *at, shared_batch **out,
                                      muster_error *error)
{
    TRY(table_pass_next(&self->given, at->batch, out, error));
    return check_table(self, error);
}

/* Ends the part if it has no more. */
static muster_status next_batch(columnar_file *self, cursor *at, muster_error *error)
{
    TRY(job_events_check(self->input->settings.events, error));
    shared_batch *next = NULL;
    const muster_status status =
        (self->given.table != NULL ? read_table_batch : read_file_batch)(self, at, &next, error);
    batch_drop(&at->batch);
    at->batch = next;
    if (next == NULL) {
        end_part(at);
    } else {
        at->start = at->end;
        at->end += next->array.length;
    }
    return status;
}

/* The index in the batch's columns of row number `row` of the part. */
static int64_t index_of(const cursor *at, int64_t row)
{
    return at->batch->array.offset + row - at->start;
}

/* Divides the columns between the two cursors. */
static muster_status choose_columns(columnar_file *self, const u32_array *positions,
                                    muster_error *error)
{
    const size_t count = self->described.names.count;
    AUTO_FREE bool *is_wanted = NULL;
    AUTO_FREE uint32_t *places = NULL;
    TRY(ALLOCATE(&is_wanted, count, error));
    TRY(ALLOCATE(&places, count, error));
    bool has_any = false;
    for (size_t i = 0; i < positions->count; i++) {
        if (positions->at[i] < count) {
            TRY(arrow_table_check(&self->described, positions->at[i], error));
            has_any = is_wanted[positions->at[i]] = true;
        }
    }
    is_wanted[0] |= !has_any; /* Some column must count the rows. */
    for (uint32_t i = 0; i < count; i++) {
        places[i] = (uint32_t)self->wanted.columns.count;
        if (is_wanted[i] || self->described.columns[i].fault[0] == '\0') {
            TRY(ARRAY_APPEND(is_wanted[i] ? &self->wanted.columns : &self->others.columns, &i, 1,
                             error));
        }
    }
    for (size_t i = 0; i < positions->count; i++) {
        const uint32_t at = positions->at[i];
        const uint32_t place = at < count && is_wanted[at] ? places[at] : NOT_READ;
        TRY(ARRAY_APPEND(&self->places, &place, 1, error));
    }
    return MUSTER_OK;
}

muster_status columnar_open(const lake_module *module, const lake_file *bytes, const input *from,
                            size_t index, const wanted_columns *wanted, header *top,
                            columnar_file **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    columnar_file *self = *out;
    const input_settings *settings = &from->settings;
    self->input = from;
    self->name = input_name(from, index);
    self->module = module;
    SCOPED(release_schema) arrow_schema schema = {0};
    TRY(self->module->open_table(bytes, &self->table, &schema, &self->shape, error));
    from->files.at[index].rows = self->shape.rows;
    if (!self->shape.has_rows) {
        self->shape.parts = 0;
        return MUSTER_OK;
    }
    self->described.name = path_format("%s", self->name);
    TRY(arrow_table_describe(&self->described, &schema, error));
    if (settings->columns != NULL && settings->columns->count > 0) {
        job_events unseen = job_events_make(NULL, NULL);
        job_events *told = wanted->warns && index == 0 ? settings->events : &unseen;
        TRY(arrow_table_rename(&self->described, settings->columns, told, error));
    }
    TRY(header_of_columnar(top, &self->described.names, from, index, wanted, error));
    TRY(choose_columns(self, &top->positions, error));
    return type_notes_add_file(from->notes, self->name, &self->described, &schema,
                               &self->wanted.columns, settings->events, error);
}

/* A table is one part, whose batches have all its columns. */
muster_status columnar_open_table(const input *from, size_t index, const wanted_columns *wanted,
                                  header *top, columnar_file **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    columnar_file *self = *out;
    self->input = from;
    self->name = input_name(from, index);
    self->given = input_table_pass(from, index);
    self->shape.parts = 1;
    const arrow_table *table = self->given.table;
    TRY(header_of_columnar(top, &table->names, from, index, wanted, error));
    for (size_t i = 0; i < top->positions.count; i++) {
        const uint32_t at = top->positions.at[i];
        const bool is_there = at < table->names.count;
        TRY(ARRAY_APPEND(&self->places, &(uint32_t){is_there ? at : NOT_READ}, 1, error));
        TRY(ARRAY_APPEND(&self->wanted.columns, &at, is_there, error));
    }
    TRY(check_table(self, error));
    return type_notes_add_file(from->notes, self->name, table, NULL, &self->wanted.columns,
                               from->settings.events, error);
}

/* Whether every cell that the cursor's batch has in row number `row` of the part is blank. */
static muster_status cells_are_blank(columnar_file *self, const cursor *at, int64_t row, bool *out,
                                     muster_error *error)
{
    *out = true;
    for (size_t i = 0; *out && i < at->batch->count; i++) {
        const batch_column *column = &at->batch->columns[i];
        if (column->type.value.kind == ARROW_NULL ||
            arrow_is_null(column->array, index_of(at, row))) {
            continue;
        }
        arrow_column type = column->type;
        self->scratch.count = 0;
        TRY(ARRAY_RESERVE(&self->scratch, 1, error));
        TRY(arrow_column_spell(&type, column->array, index_of(at, row), self->input->settings.rules,
                               &self->scratch, error));
        *out = type.fault[0] == '\0' &&
               cell_trim((span){self->scratch.at, self->scratch.count}).size == 0;
    }
    return MUSTER_OK;
}

/* As in text, a row is blank only if its unwanted cells are too. So all passes see the
 * same rows. */
static muster_status row_is_blank(columnar_file *self, int64_t row, bool *out, muster_error *error)
{
    cursor *others = &self->others;
    TRY(cells_are_blank(self, &self->wanted, row, out, error));
    if (!*out || others->columns.count == 0) {
        return MUSTER_OK;
    }
    if (others->next_part != self->wanted.next_part) {
        TRY(begin_part(self, others, self->wanted.next_part - 1, error));
    }
    while (others->end <= row) {
        TRY(next_batch(self, others, error));
        if (!others->is_in_part) {
            return FAIL(error, MUSTER_INVALID, "%s has columns of different lengths", self->name);
        }
    }
    return cells_are_blank(self, others, row, out, error);
}

/* Most batches have a column, such as the label, that shows at once that no row is blank. */
static bool may_have_blank_row(const shared_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        if (arrow_column_is_filled(&batch->columns[i].type, batch->columns[i].array)) {
            return false;
        }
    }
    return true;
}

static muster_status list_kept_rows(columnar_file *self, batch_run *out, muster_error *error)
{
    const bool checks = !self->input->settings.keeps_blank_rows && may_have_blank_row(out->batch);
    const uint32_t count = (uint32_t)out->count;
    TRY(ARRAY_RESERVE(&out->kept, count, error));
    for (uint32_t row = 0; row < count; row++) {
        out->kept.at[row] = row;
    }
    out->kept.count = checks ? 0 : count;
    for (uint32_t row = 0; checks && row < count; row++) {
        bool is_blank = false;
        TRY(row_is_blank(self, self->next_row + row, &is_blank, error));
        out->kept.at[out->kept.count] = row;
        out->kept.count += !is_blank;
    }
    return MUSTER_OK;
}

/* How many of the `most` rows from its first on make the run. */
static size_t run_length(const batch_run *run, size_t most, size_t sparseness)
{
    /* A power of two, which leaves no short run at the end of a batch, and no short slice. */
    size_t count = 1;
    while (2 * count * MAX(run->columns.count, 1) <= RUN_CELLS * sparseness) {
        count *= 2;
    }
    count = MIN(MIN(count, RUN_ROWS * sparseness), most);
    for (; count > 1; count /= 2) {
        uint64_t bytes = 0;
        for (size_t i = 0; i < run->columns.count; i++) {
            const batch_column *column = &run->columns.at[i];
            if (column->array != NULL) {
                bytes +=
                    arrow_column_extent(&column->type, column->array, run->first, (int64_t)count);
            }
        }
        if (bytes <= RUN_BYTES * sparseness) {
            break;
        }
    }
    return count;
}

bool columnar_needs_batch(const columnar_file *self)
{
    return self->next_row == self->wanted.end && self->wanted.is_in_part;
}

muster_status columnar_next(columnar_file *self, size_t sparseness, batch_run *out, bool *ended,
                            muster_error *error)
{
    cursor *at = &self->wanted;
    *ended = !at->is_in_part && at->next_part == self->shape.parts;
    if (*ended) {
        return MUSTER_OK;
    }
    if (self->next_row == at->end) {
        TRY(at->is_in_part ? next_batch(self, at, error)
                           : begin_part(self, at, at->next_part, error));
        self->next_row = at->start;
        return MUSTER_OK;
    }
    TRY(ARRAY_RESERVE(&out->columns, self->places.count, error));
    out->columns.count = self->places.count;
    for (size_t i = 0; i < self->places.count; i++) {
        const uint32_t place = self->places.at[i];
        out->columns.at[i] = place != NOT_READ ? at->batch->columns[place] : (batch_column){0};
    }
    out->texts.count = 0;
    out->batch = at->batch;
    out->batch->holders++;
    out->first = index_of(at, self->next_row);
    out->count = run_length(out, (size_t)(at->end - self->next_row), sparseness);
    TRY(list_kept_rows(self, out, error));
    self->next_row += (int64_t)out->count;
    return MUSTER_OK;
}

static void close_cursor(cursor *self)
{
    end_part(self);
    batch_drop(&self->batch);
    free(self->types.at);
    free(self->columns.at);
}

void columnar_close(columnar_file *self)
{
    if (self == NULL) {
        return;
    }
    close_cursor(&self->wanted);
    close_cursor(&self->others);
    if (self->table != NULL) {
        self->module->close_table(self->table);
    }
    arrow_table_close(&self->described);
    free(self->places.at);
    free(self->scratch.at);
    free(self);
}
