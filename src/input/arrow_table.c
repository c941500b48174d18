#include "input/arrow_table.h"

#include "cell/cell.h"
#include "input/csv.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>

muster_status arrow_stream_fail(arrow_stream *stream, const char *name, int cause,
                                muster_error *error)
{
    const char *said = stream->get_last_error(stream);
    said = said != NULL ? said : strerror(cause);
    /* A stack trace may follow the first line. */
    return FAIL(error, cause == ENOMEM ? MUSTER_NO_MEMORY : MUSTER_IO, "cannot read %s: %.*s", name,
                (int)strcspn(said, "\n"), said);
}

muster_status arrow_table_describe(arrow_table *self, const arrow_schema *schema,
                                   muster_error *error)
{
    const size_t count = (size_t)schema->n_children;
    if (strcmp(schema->format, "+s") != 0 || count == 0) {
        return FAIL(error, MUSTER_INVALID,
                    "%s has no named columns; give a whole table, not one array or series",
                    self->name.text);
    }
    if (count > CSV_MAX_COLUMNS) {
        return FAIL(error, MUSTER_INVALID, "%s has more than the limit of %s columns",
                    self->name.text, text_count(CSV_MAX_COLUMNS).text);
    }
    TRY(ALLOCATE(&self->columns, count, error));
    for (size_t i = 0; i < count; i++) {
        const char *name = schema->children[i]->name;
        const bool is_named = name != NULL && fnmatch("__index_level_*__", name, 0) != 0;
        TRY(strings_add(&self->names, span_of(is_named ? name : ""), error));
        TRY(cell_add_name(&self->folded, span_of(self->names.items[i]), error));
        arrow_column_describe(&self->columns[i], schema->children[i]);
    }
    return MUSTER_OK;
}

static muster_status read_schema(arrow_table *self, muster_error *error)
{
    arrow_schema schema = {0};
    const int cause = self->stream.get_schema(&self->stream, &schema);
    if (cause != 0) {
        return arrow_stream_fail(&self->stream, self->name.text, cause, error);
    }
    const muster_status status = arrow_table_describe(self, &schema, error);
    schema.release(&schema);
    return status;
}

void arrow_stream_release(arrow_stream *stream)
{
    if (stream->release != NULL) {
        stream->release(stream);
    }
    stream->release = NULL;
}

void arrow_table_close(arrow_table *self)
{
    arrow_stream_release(&self->stream);
    strings_free(&self->names);
    strings_free(&self->folded);
    free(self->columns);
}

static void free_table(arrow_table *self)
{
    arrow_table_close(self);
    free(self);
}

muster_status arrow_tables_add(arrow_tables *list, arrow_stream *stream, muster_error *error)
{
    if (stream == NULL || stream->release == NULL) {
        return FAIL(error, MUSTER_INVALID, "the table's stream has already been taken or released");
    }
    arrow_table *self;
    if (ALLOCATE(&self, 1, error) != MUSTER_OK) {
        arrow_stream_release(stream);
        return MUSTER_NO_MEMORY;
    }
    pthread_mutex_init(&self->lock, NULL);
    self->stream = *stream;
    stream->release = NULL;
    snprintf(self->name.text, sizeof self->name.text, "<table %zu>", list->count + 1);
    muster_status status = read_schema(self, error);
    if (status == MUSTER_OK) {
        status = ARRAY_APPEND(list, &self, 1, error);
    }
    if (status != MUSTER_OK) {
        free_table(self);
    }
    return status;
}

arrow_table *arrow_tables_find(const arrow_tables *list, const char *name)
{
    for (size_t i = 0; list != NULL && i < list->count; i++) {
        if (strcmp(list->at[i]->name.text, name) == 0) {
            return list->at[i];
        }
    }
    return NULL;
}

arrow_declaration arrow_tables_declare(const arrow_tables *list, const char *name)
{
    arrow_declaration most = DECLARED_NOTHING;
    for (size_t i = 0; list != NULL && i < list->count; i++) {
        const arrow_table *table = list->at[i];
        const size_t column = strings_find(&table->folded, name);
        if (column < table->folded.count) {
            most = MAX(most, arrow_column_declare(&table->columns[column]));
        }
    }
    return most;
}

void arrow_tables_free(arrow_tables *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free_table(list->at[i]);
    }
    free(list->at);
    *list = (arrow_tables){0};
}

/* Lines the given names up with the table's columns. A column that has no name is an index, and
 * takes a name only if there is one for every column. */
static muster_status align_names(const arrow_table *self, const strings *given, strings *names,
                                 strings *folded, muster_error *error)
{
    const bool skips_unnamed = given->count != self->names.count;
    for (size_t next = 0; next < given->count || names->count < self->names.count;) {
        const bool is_skipped = skips_unnamed && names->count < self->names.count &&
                                self->names.items[names->count][0] == '\0';
        if (!is_skipped && next == given->count) {
            break;
        }
        const span name = span_of(is_skipped ? "" : given->items[next++]);
        TRY(strings_add(names, name, error));
        TRY(cell_add_name(folded, name, error));
    }
    return MUSTER_OK;
}

muster_status arrow_table_rename(arrow_table *self, const strings *given, job_events *events,
                                 muster_error *error)
{
    strings names = {0};
    strings folded = {0};
    const muster_status status = align_names(self, given, &names, &folded, error);
    const size_t count = self->names.count;
    bool fits = status == MUSTER_OK && folded.count == count;
    bool are_its_own = fits;
    for (size_t i = 0; folded.count == count && i < count; i++) {
        if (strcmp(folded.items[i], self->folded.items[i]) != 0) {
            const bool names_another = strings_find(&self->folded, folded.items[i]) < count;
            fits &= !names_another;
            are_its_own &= names_another;
        }
    }
    if (status == MUSTER_OK && !fits && !are_its_own) {
        job_events_warn(
            events,
            "--columns is not applied to %s, which keeps its own names: it takes one name "
            "for each of the %zu columns, in their order; to use only some columns, give "
            "--features",
            self->name.text, count);
    }
    strings_free(fits ? &self->names : &names);
    strings_free(fits ? &self->folded : &folded);
    if (fits) {
        self->names = names;
        self->folded = folded;
    }
    return status;
}

muster_status arrow_table_check(const arrow_table *self, size_t column, muster_error *error)
{
    const char *fault = self->columns[column].fault;
    return fault[0] == '\0'
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, "%s, column %zu (%s): %s, or leave the column out",
                      self->name.text, column + 1,
                      text_excerpt(span_of(self->names.items[column])).text, fault);
}
