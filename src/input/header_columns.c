#include "input/header_columns.h"

#include "cell/cell.h"

muster_status header_fail_absent(const char *file_name, const strings *names, const char *wanted,
                                 const char *role, muster_error *error)
{
    char list[400] = "";
    for (size_t i = 0; i < names->count; i++) {
        text_append(list, sizeof list, i > 0 ? ", %s" : "%s",
                    text_excerpt(span_of(names->items[i])).text);
    }
    return FAIL(error, MUSTER_INVALID,
                "%s has no column \"%s\"%s; its columns are: %s%s (for a file with no header row, "
                "name them with --columns)",
                file_name, text_excerpt(span_of(wanted)).text, role, list,
                strlen(list) + 1 == sizeof list ? "..." : "");
}

muster_status header_list_wanted(json_t *matches, const wanted_columns *wanted, muster_error *error)
{
    for (size_t i = 0; i < wanted->names.count; i++) {
        if (json_object_set_new(matches, wanted->names.items[i], json_array()) != 0) {
            return FAIL_MEMORY(error);
        }
    }
    return MUSTER_OK;
}

/* What follows the file's name in a message: nothing, if the names came from elsewhere. */
static short_text where_names_are(const header *self)
{
    short_text out = {{0}};
    if (self->format.lines > 0) {
        text_append(out.text, sizeof out.text, ", line %zu", self->format.lines);
    }
    return out;
}

muster_status header_index_names(header *self, json_t *matches, muster_error *error)
{
    file_format *format = &self->format;
    format->cells = self->names.count;
    if (format->cells > CSV_MAX_COLUMNS) {
        return FAIL(error, MUSTER_INVALID, "%s%s: more than the limit of %s columns", format->name,
                    where_names_are(self).text, text_count(CSV_MAX_COLUMNS).text);
    }
    for (size_t i = 0; i < format->cells; i++) {
        const char *name = self->names.items[i];
        json_t *columns = name[0] != '\0' ? json_object_get(matches, name) : NULL;
        format->named_cells = name[0] != '\0' ? i + 1 : format->named_cells;
        if (columns != NULL && json_array_append_new(columns, json_integer((json_int_t)i)) != 0) {
            return FAIL_MEMORY(error);
        }
    }
    return MUSTER_OK;
}

muster_status header_add_folder_names(header *self, const strings *shared, muster_error *error)
{
    for (size_t i = 0; i < self->format.folders->counted; i++) {
        const char *name = self->format.folders->names.items[i];
        if (strings_find(shared, name) < shared->count &&
            strings_find(&self->names, name) == self->names.count) {
            TRY(strings_add(&self->names, span_of(name), error));
        }
    }
    return MUSTER_OK;
}

/* Sets *position to the column that the folder at `index` gives. */
static muster_status place_in_folder(header *self, size_t index, uint32_t *position,
                                     muster_error *error)
{
    const partition *folders = self->format.folders;
    const short_text name = text_excerpt(span_of(folders->names.items[index]));
    const span value = span_of(folders->values.items[index]);
    if (text_valid_prefix(value) < value.size) {
        return FAIL(error, MUSTER_INVALID,
                    "%s: the folder that gives column \"%s\" is not named in UTF-8",
                    self->format.name, name.text);
    }
    const size_t end = index < folders->counted ? folders->counted : folders->names.count;
    for (size_t i = index + 1; i < end; i++) {
        if (strcmp(folders->names.items[i], folders->names.items[index]) == 0 &&
            strcmp(folders->values.items[i], value.data) != 0) {
            return FAIL(error, MUSTER_INVALID,
                        "%s: two of its folders give column \"%s\" different values; rename one",
                        self->format.name, name.text);
        }
    }
    self->format.reads_folders = true;
    *position = (uint32_t)header_folder_position(&self->format, index);
    return MUSTER_OK;
}

static bool is_required(const wanted_columns *wanted, size_t index)
{
    for (size_t i = 0; i < wanted->optional.count; i++) {
        if (wanted->optional.at[i] == index) {
            return false;
        }
    }
    return index < wanted->required;
}

muster_status header_place_wanted(header *self, const json_t *matches, const wanted_columns *wanted,
                                  rules_version rules, muster_error *error)
{
    /* A caller that looks only for the label reports its absence, but cannot name this cause. */
    const bool blames_separator =
        wanted->names.count == 1 && self->format.other_separator.text[0] != '\0';
    const bool may_lack_first =
        wanted->takes_second_for_first &&
        json_array_size(json_object_get(matches, wanted->names.items[1])) > 0;
    TRY(ARRAY_RESERVE(&self->positions, wanted->names.count, error));
    for (size_t i = 0; i < wanted->names.count; i++) {
        const char *name = wanted->names.items[i];
        const json_t *columns = json_object_get(matches, name);
        const json_t *found = json_array_get(columns, 0);
        const json_int_t first = json_integer_value(found);
        const json_int_t twin = json_integer_value(json_array_get(columns, 1));
        const size_t folder = strings_find(&self->format.folders->names, name);
        if (twin > 0) {
            return FAIL(error, MUSTER_INVALID,
                        "%s%s: columns %d and %d are both named \"%s\" (case and spacing "
                        "do not count); rename one%s",
                        self->format.name, where_names_are(self).text, (int)first + 1,
                        (int)twin + 1, text_excerpt(span_of(name)).text,
                        header_advise_separator(&self->format, false).text);
        }
        self->positions.at[i] = found != NULL ? (uint32_t)first : HEADER_ABSENT;
        /* Under the first rules, a folder gives only a column whose absence would be an error. */
        if (found == NULL && folder < self->format.folders->names.count &&
            (i < wanted->required ||
             (rules != RULES_1 && folder < self->format.folders->counted))) {
            TRY(place_in_folder(self, folder, &self->positions.at[i], error));
        } else if (found == NULL && !(i == 0 && may_lack_first) &&
                   (is_required(wanted, i) || blames_separator)) {
            const muster_status status =
                header_fail_absent(self->format.name, &self->names, name, "", error);
            return FAIL(error, status, "%s%s", error->text,
                        header_advise_separator(&self->format, self->format.cells == 1).text);
        }
    }
    self->positions.count = wanted->names.count;
    return MUSTER_OK;
}

muster_status header_of_columnar(header *self, const strings *names, const input *from,
                                 size_t index, const wanted_columns *wanted, muster_error *error)
{
    header_free(self);
    self->format = (file_format){.name = input_name(from, index),
                                 .is_quoting_given = true,
                                 .style = STYLE_POINT,
                                 .is_table = true,
                                 .folders = &from->files.at[index].folders};
    json_auto_t *matches = json_object();
    TRY(header_list_wanted(matches, wanted, error));
    for (size_t i = 0; i < names->count; i++) {
        TRY(cell_add_name(&self->names, span_of(names->items[i]), error));
    }
    TRY(header_index_names(self, matches, error));
    self->format.named_cells = self->format.cells; /* No folder's position may be a column's. */
    TRY(header_add_folder_names(self, &from->shared_folders, error));
    /* Its folders give columns under any rules. */
    return header_place_wanted(self, matches, wanted, RULES_LATEST, error);
}
