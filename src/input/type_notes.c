#include "input/type_notes.h"

#include "base/thread.h"

typedef struct {
    arrow_declaration declared;
    const char *meaning;      /* That of the first file whose type had one, or NULL. */
    const char *meaning_file; /* That file. */
    bool has_warned_of_meaning;
    const char *fraction_file; /* The first whose lists held a fraction, or NULL. */
    size_t fraction_position;
} column_note;

struct type_notes {
    pthread_mutex_t lock;
    strings names;
    ARRAY(column_note) notes; /* One for each name. */
    bool has_warned_of_rounding;
};

muster_status type_notes_create(type_notes **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    pthread_mutex_init(&(*out)->lock, NULL);
    return MUSTER_OK;
}

static column_note *find_note(type_notes *self, const char *name)
{
    const size_t at = strings_find(&self->names, name);
    return at < self->names.count ? &self->notes.at[at] : NULL;
}

/* Types of one meaning give a value the same text. Text may stand for any, and gives NULL. */
static const char *meaning_of(const arrow_column *column)
{
    switch (arrow_column_is_list(column) ? ARROW_LIST : column->value.kind) {
    case ARROW_SIGNED:
    case ARROW_UNSIGNED:
    case ARROW_REAL:
    case ARROW_DECIMAL:
        return "numbers";
    case ARROW_BOOLEAN:
        return "booleans";
    case ARROW_DAYS:
    case ARROW_TIMESTAMP:
    case ARROW_TIME:
        return "times";
    default:
        return NULL;
    }
}

static void compare_meaning(column_note *note, const char *meaning, const char *name,
                            const char *file_name, job_events *events)
{
    if (note->meaning == NULL) {
        note->meaning = meaning;
        note->meaning_file = file_name;
    } else if (meaning != NULL && strcmp(meaning, note->meaning) != 0 &&
               !note->has_warned_of_meaning) {
        note->has_warned_of_meaning = true;
        job_events_warn(events, "column \"%s\" holds %s in %s but %s in %s; cast it to one type",
                        text_excerpt(span_of(name)).text, note->meaning, note->meaning_file,
                        meaning, file_name);
    }
}

/* Parquet gives back only a Categorical of text as a dictionary, but pandas lists them all. */
static bool is_categorical(const json_t *pandas, const char *name)
{
    size_t index;
    json_t *column;
    json_array_foreach (json_object_get(pandas, "columns"), index, column) {
        const char *field;
        const char *type;
        if (json_unpack(column, "{ss ss}", "field_name", &field, "pandas_type", &type) == 0 &&
            strcmp(type, "categorical") == 0 && strcmp(field, name) == 0) {
            return true;
        }
    }
    return false;
}

muster_status type_notes_add_file(type_notes *self, const char *file_name, const arrow_table *table,
                                  const arrow_schema *schema, const u32_array *positions,
                                  job_events *events, muster_error *error)
{
    const span described = schema != NULL ? arrow_metadata(schema, "pandas") : span_of("");
    json_auto_t *pandas = json_loadb(described.data, described.size, 0, NULL);
    LOCK_SCOPE(&self->lock);
    for (size_t i = 0; i < table->folded.count; i++) {
        const char *name = table->folded.items[i];
        if (find_note(self, name) == NULL) {
            TRY(ARRAY_APPEND(&self->notes, &(column_note){0}, 1, error));
            TRY(strings_add(&self->names, span_of(name), error));
        }
        const arrow_kind kind = table->columns[i].value.kind;
        const bool was_category = schema != NULL &&
                                  (kind == ARROW_SIGNED || kind == ARROW_UNSIGNED) &&
                                  is_categorical(pandas, schema->children[i]->name);
        const arrow_declaration declared =
            was_category ? DECLARED_CATEGORY : arrow_column_declare(&table->columns[i]);
        column_note *note = find_note(self, name);
        note->declared = MAX(note->declared, declared);
    }
    for (size_t i = 0; i < positions->count; i++) {
        const size_t at = positions->at[i];
        compare_meaning(find_note(self, table->folded.items[at]), meaning_of(&table->columns[at]),
                        table->names.items[at], file_name, events);
    }
    return MUSTER_OK;
}

void type_notes_add_values(type_notes *self, const char *file_name, size_t position,
                           const char *name, const arrow_column *read, job_events *events)
{
    if (!read->has_fraction && !read->has_rounded_whole) {
        return;
    }
    LOCK_SCOPE(&self->lock);
    column_note *note = find_note(self, name);
    if (read->has_fraction && note != NULL && note->fraction_file == NULL) {
        note->fraction_file = file_name;
        note->fraction_position = position;
    }
    if (read->has_rounded_whole && !self->has_warned_of_rounding) {
        self->has_warned_of_rounding = true;
        job_events_warn(
            events,
            "%s, column %zu (%s): floats above 2^53 have lost their last digits; if these "
            "are ids, load them as text or as integers that may be null",
            file_name, position + 1, text_excerpt(span_of(name)).text);
    }
}

arrow_declaration type_notes_declare(type_notes *self, const char *name)
{
    LOCK_SCOPE(&self->lock);
    const column_note *note = find_note(self, name);
    return note != NULL ? note->declared : DECLARED_NOTHING;
}

void type_notes_warn_of_fractions(type_notes *self, const char *name, job_events *events)
{
    LOCK_SCOPE(&self->lock);
    const column_note *note = find_note(self, name);
    if (note != NULL && note->fraction_file != NULL) {
        job_events_warn(events,
                        "%s, column %zu (%s): a list is read as a set of ids, and this one holds "
                        "fractions; if it is a vector, name it in --vector",
                        note->fraction_file, note->fraction_position + 1,
                        text_excerpt(span_of(name)).text);
    }
}

void type_notes_free(type_notes *self)
{
    if (self != NULL) {
        strings_free(&self->names);
        free(self->notes.at);
    }
    free(self);
}
