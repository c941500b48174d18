#include "input/arrow_table.h"

#include "cell/cell.h"

#include <fnmatch.h>
#include <stdio.h>

muster_status arrow_stream_fail(arrow_stream *stream, const char *name, int cause,
                                muster_error *error)
{
    const char *said = stream->get_last_error(stream);
    said = said != NULL ? said : strerror(cause);
    /* A stack trace may follow the first line. */
    return FAIL(error, MUSTER_IO, "cannot read %s: %.*s", name, (int)strcspn(said, "\n"), said);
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

static void release_batch(arrow_table *self)
{
    if (self->batch.release != NULL) {
        self->batch.release(&self->batch);
    }
    self->batch = (arrow_array){0};
    self->next_row = 0;
}

static void release_stream(arrow_stream *stream)
{
    if (stream->release != NULL) {
        stream->release(stream);
    }
    stream->release = NULL;
}

void arrow_table_close(arrow_table *self)
{
    release_batch(self);
    release_stream(&self->stream);
    strings_free(&self->names);
    strings_free(&self->folded);
    free(self->columns);
    free(self->text.at);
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
        release_stream(stream);
        return MUSTER_NO_MEMORY;
    }
    self->rules = RULES_1;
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

void arrow_warn_of_fractions(const char *table, size_t column, const char *name, job_events *events)
{
    job_events_warn(events,
                    "%s, column %zu (%s): a list is read as a set of ids, and this one holds "
                    "fractions; if it is a vector, name it in --vector",
                    table, column + 1, text_excerpt(span_of(name)).text);
}

void arrow_warn_of_rounding(const char *table, size_t column, const char *name, job_events *events)
{
    job_events_warn(events,
                    "%s, column %zu (%s): floats above 2^53 have lost their last digits; if these "
                    "are ids, load them as text or as integers that may be null",
                    table, column + 1, text_excerpt(span_of(name)).text);
}

void arrow_tables_warn_of_fractions(const arrow_tables *list, const char *name, job_events *events)
{
    for (size_t i = 0; list != NULL && i < list->count; i++) {
        const arrow_table *table = list->at[i];
        const size_t column = strings_find(&table->folded, name);
        if (column < table->folded.count && table->columns[column].has_fraction) {
            arrow_warn_of_fractions(table->name.text, column, table->names.items[column], events);
            return;
        }
    }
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

muster_status arrow_table_begin(arrow_table *self, muster_error *error)
{
    if (self->is_begun) {
        return FAIL(error, MUSTER_INVALID, "%s can be read only once", self->name.text);
    }
    self->is_begun = true;
    return MUSTER_OK;
}

static muster_status next_batch(arrow_table *self, muster_error *error)
{
    release_batch(self);
    arrow_array next = {0};
    const int cause = self->stream.get_next(&self->stream, &next);
    if (cause != 0) {
        return arrow_stream_fail(&self->stream, self->name.text, cause, error);
    }
    if (next.release == NULL) {
        release_stream(&self->stream);
        return MUSTER_OK;
    }
    self->batch = next;
    bool fits = next.n_children == (int64_t)self->names.count && next.length >= 0 &&
                next.offset >= 0 && next.n_buffers >= 1;
    for (size_t i = 0; fits && i < self->names.count; i++) {
        fits = arrow_column_fits(&self->columns[i], next.children[i], next.offset + next.length);
    }
    return fits ? MUSTER_OK
                : FAIL(error, MUSTER_INVALID, "%s has a batch that does not fit its schema",
                       self->name.text);
}

/* Puts the text from `start` on in quotes, if it has one or a control character. */
static muster_status quote(byte_array *text, size_t start, muster_error *error)
{
    bool needs_quotes = false;
    for (size_t i = start; i < text->count; i++) {
        needs_quotes |= text->at[i] == '"' || (uint8_t)text->at[i] < ' ';
    }
    return needs_quotes ? csv_quote(text, start, '"', error) : MUSTER_OK;
}

static muster_status spell_row(arrow_table *self, int64_t row, muster_error *error)
{
    byte_array *text = &self->text;
    const bool is_null = arrow_is_null(&self->batch, row);
    for (size_t i = 0; i < self->names.count; i++) {
        arrow_column *column = &self->columns[i];
        const size_t start = text->count;
        if (!is_null) {
            TRY(arrow_column_spell(column, self->batch.children[i], self->batch.offset + row,
                                   self->rules, text, error));
        }
        if (arrow_column_is_text(column) || arrow_column_is_list(column)) {
            TRY(quote(text, start, error));
        }
        if (text->count == text->capacity) {
            TRY(ARRAY_RESERVE(text, text->count + 1, error));
        }
        text->at[text->count++] = ARROW_DIALECT.separator;
    }
    text->at[text->count - 1] = ARROW_DIALECT.newline;
    return MUSTER_OK;
}

/* Makes at least `size` bytes of text, unless the rows run out. */
static muster_status spell_rows(arrow_table *self, const job_events *events, size_t size,
                                muster_error *error)
{
    self->text.count = self->text_from = 0;
    while (self->text.count < size && self->stream.release != NULL) {
        TRY(job_events_check(events, error));
        TRY(self->next_row < self->batch.length ? spell_row(self, self->next_row++, error)
                                                : next_batch(self, error));
    }
    /* The cause of a stop may also have ended the stream, which must not pass for all the data. */
    return job_events_check(events, error);
}

muster_status arrow_table_read(arrow_table *self, const job_events *events, char *data, size_t size,
                               size_t *count, muster_error *error)
{
    for (*count = 0; *count < size;) {
        if (self->text_from == self->text.count) {
            TRY(spell_rows(self, events, size - *count, error));
        }
        const size_t taken = MIN(size - *count, self->text.count - self->text_from);
        if (taken == 0) { /* A job may have many tables, and this one is over. */
            free(self->text.at);
            self->text = (byte_array){0};
            self->text_from = 0;
            break;
        }
        memcpy(data + *count, self->text.at + self->text_from, taken);
        self->text_from += taken;
        *count += taken;
    }
    return MUSTER_OK;
}

muster_status arrow_table_check(arrow_table *self, size_t column, job_events *events,
                                muster_error *error)
{
    arrow_column *of = &self->columns[column];
    if (of->fault[0] != '\0') {
        return FAIL(error, MUSTER_INVALID, "%s, column %zu (%s): %s, or leave the column out",
                    self->name.text, column + 1,
                    text_excerpt(span_of(self->names.items[column])).text, of->fault);
    }
    if (of->has_rounded_whole && !self->has_warned_of_rounding) {
        self->has_warned_of_rounding = true;
        arrow_warn_of_rounding(self->name.text, column, self->names.items[column], events);
    }
    return MUSTER_OK;
}
