#include "input/header.h"

#include "base/hash.h"
#include "cell/cell.h"
#include "input/decimal_mark.h"
#include "input/header_columns.h"
#include "input/quotes.h"

#include <inttypes.h>

/* Among other names, so many that count up show that a tool numbered the columns. */
#define LEAST_NUMBERED_COLUMNS 3

typedef struct {
    const input_settings *settings;
    const strings *shared_folders; /* The names that the folders of every file give. */
    json_t *wanted; /* For each wanted name, the array of the columns that have it. */
    span text;      /* The lines that may hold the header. */
    file_dialect dialects[sizeof DIALECT_USUAL_SEPARATORS - 1]; /* Those to try. */
    size_t dialect_count;
    csv_table table;
    byte_array rewritten; /* The text of `table`, if the dialect needs rewriting. */
    byte_array scratch;
} search;

/* A row that might be the header. */
typedef struct {
    const file_dialect *dialect;
    size_t row;
    size_t matches;
    size_t filled;
} candidate;

size_t header_count_lines(const file_format *format, span text)
{
    return csv_count(text, format->dialect.newline);
}

bool header_is_repeated(const file_format *format, span row)
{
    if (row.size == format->row_size + 3 && memcmp(row.data, "\xef\xbb\xbf", 3) == 0) {
        row = (span){row.data + 3, format->row_size};
    }
    return row.size == format->row_size && XXH3_64bits(row.data, row.size) == format->row_hash;
}

muster_status header_check_text(const file_format *format, span text, uint64_t line,
                                muster_error *error)
{
    const size_t valid = text_valid_prefix(text);
    if (valid == text.size) {
        return MUSTER_OK;
    }
    return FAIL(error, MUSTER_INVALID,
                "%s, line %" PRIu64 ": byte 0x%02x is not UTF-8 text; if this is a text file, name "
                "its encoding, as in --encoding windows-1252 or --encoding utf-16",
                format->name, line + header_count_lines(format, (span){text.data, valid}),
                (uint8_t)text.data[valid]);
}

row_advice header_advise_separator(const file_format *format, bool is_undivided)
{
    row_advice out = {{0}};
    if (format->other_separator.text[0] != '\0') {
        text_append(out.text, sizeof out.text,
                    "; its cells may be separated by something else, so try --separator '%s'",
                    format->other_separator.text);
    } else if (is_undivided) {
        text_append(out.text, sizeof out.text,
                    "; no separator was found in that row, so name the file's with --separator");
    }
    return out;
}

/* The first `limit` lines of `text`, or as many as end in it. */
static span first_lines(span text, char newline, size_t limit)
{
    size_t size = 0;
    for (const char *end; limit-- > 0; size = (size_t)(end - text.data) + 1) {
        end = memchr(text.data + size, newline, text.size - size);
        if (end == NULL) {
            break;
        }
    }
    return (span){text.data, size};
}

/* Replaces `text` with its whole rows as the splitter takes them, and splits the first of those.
 * With `is_last` the rows are all of the text. */
static muster_status split(search *self, span *text, bool is_last, const file_dialect *dialect,
                           muster_error *error)
{
    size_t used;
    TRY(dialect_whole_rows(dialect, text, is_last, &self->rewritten, &used, error));
    TRY(ARRAY_RESERVE(&self->scratch, text->size, error));
    return csv_split(&self->table, first_lines(*text, dialect->newline, HEADER_MAX_LINES),
                     dialect_for_splitter(dialect), self->settings->kernel, error);
}

/* Splits the lines that may hold the header. */
static muster_status split_top(search *self, const file_dialect *dialect, muster_error *error)
{
    span text = self->text;
    return split(self, &text, true, dialect, error);
}

static void set_dialect(file_format *format, const file_dialect *dialect)
{
    format->written = *dialect;
    format->dialect = dialect_for_splitter(dialect);
}

/* A trimmed cell of the rows that were last split. Empty if the row has no such cell. */
static span cell_at(search *self, size_t row, size_t column)
{
    if (column >= csv_cell_count(&self->table, row)) {
        return span_of("");
    }
    const span raw = csv_raw(&self->table, csv_first_cell(&self->table, row) + column, 1);
    return cell_trim(csv_unquote(raw, self->scratch.at));
}

/* Reads no further than one cell past the limit on columns. */
static muster_status read_names(search *self, size_t row, strings *names, muster_error *error)
{
    const size_t count = MIN(csv_cell_count(&self->table, row), CSV_MAX_COLUMNS + 1);
    for (size_t i = 0; i < count; i++) {
        TRY(cell_add_name(names, cell_at(self, row, i), error));
    }
    return MUSTER_OK;
}

static muster_status rate_row(search *self, candidate *row, muster_error *error)
{
    strings names = {0};
    const muster_status status = read_names(self, row->row, &names, error);
    for (size_t i = 0; i < names.count; i++) {
        row->filled += names.items[i][0] != '\0';
        row->matches += json_object_get(self->wanted, names.items[i]) != NULL;
    }
    strings_free(&names);
    /* A row of data that repeats one name is no better than the header. */
    row->matches = MIN(row->matches, json_object_size(self->wanted));
    return status;
}

static bool is_better(candidate one, candidate other)
{
    if (one.matches != other.matches) {
        return one.matches > other.matches;
    }
    if (MIN(one.filled, 2) != MIN(other.filled, 2)) { /* A title fills one cell. */
        return one.filled > other.filled;
    }
    return one.row != other.row ? one.row < other.row : one.filled > other.filled;
}

static muster_status find_header(search *self, candidate *best, muster_error *error)
{
    for (size_t i = 0; i < self->dialect_count; i++) {
        TRY(split_top(self, &self->dialects[i], error));
        for (size_t row = 0; row < self->table.ends.count; row++) {
            if (best->matches == json_object_size(self->wanted) && best->filled > 1 &&
                row > best->row) {
                break;
            }
            candidate next = {.dialect = &self->dialects[i], .row = row};
            TRY(rate_row(self, &next, error));
            *best = is_better(next, *best) ? next : *best;
        }
    }
    return MUSTER_OK;
}

static size_t count_rows_above(search *self, size_t header_row)
{
    const size_t cells = csv_cell_count(&self->table, header_row);
    size_t count = 0;
    for (size_t row = 0; row < header_row; row++) {
        size_t filled = 0;
        for (size_t i = 0; i < cells && csv_cell_count(&self->table, row) == cells; i++) {
            filled += cell_at(self, row, i).size > 0;
        }
        count += filled * 2 > cells;
    }
    return count;
}

static muster_status take_header_row(header *self, search *work, muster_error *error)
{
    file_format *format = &self->format;
    candidate best = {.dialect = &work->dialects[0]};
    TRY(find_header(work, &best, error));
    set_dialect(format, best.dialect);
    if (best.filled == 0) {
        return header_check_text(format, work->text, 1, error);
    }
    TRY(split_top(work, best.dialect, error));
    const span row = csv_raw(&work->table, csv_first_cell(&work->table, best.row),
                             csv_cell_count(&work->table, best.row));
    const span above = {work->table.text, (size_t)(row.data - work->table.text) + row.size + 1};
    TRY(header_check_text(format, above, 1, error));
    self->format.lines = header_count_lines(format, above);
    self->size = first_lines(work->text, format->dialect.newline, self->format.lines).size;
    for (size_t i = 0; i < work->table.flaws.count; i++) {
        if (work->table.flaws.at[i].row == best.row) {
            const size_t cell = work->table.flaws.at[i].cell;
            const span before = {above.data, (size_t)(row.data - above.data)};
            return FAIL(error, MUSTER_INVALID,
                        "%s, line %zu, column %zu: the quote that opens this name is not closed "
                        "at its end; if quotes are ordinary characters in this file, give "
                        "--quoting none, or if a backslash escapes them, --quoting backslash",
                        format->name, header_count_lines(format, before) + 1,
                        cell - csv_first_cell(&work->table, best.row) + 1);
        }
    }
    self->rows_above = count_rows_above(work, best.row);
    format->row_size = row.size;
    format->row_hash = XXH3_64bits(row.data, row.size);
    return read_names(work, best.row, &self->names, error);
}

/* With no header row, the separator is the one that most often gives as many cells as names. */
static muster_status take_given_names(header *self, search *work, muster_error *error)
{
    const strings *columns = work->settings->columns;
    size_t most = 0;
    for (size_t i = 0; i < work->dialect_count; i++) {
        TRY(split_top(work, &work->dialects[i], error));
        size_t fits = 0;
        for (size_t row = 0; row < work->table.ends.count; row++) {
            fits += csv_cell_count(&work->table, row) == columns->count;
        }
        if (fits > most) {
            most = fits;
            set_dialect(&self->format, &work->dialects[i]);
        }
    }
    for (size_t i = 0; i < columns->count; i++) {
        TRY(cell_add_name(&self->names, span_of(columns->items[i]), error));
    }
    return MUSTER_OK;
}

static muster_status find_style(header *self, search *work, span rows, muster_error *error)
{
    file_format *format = &self->format;
    const char given = work->settings->decimal;
    if (given != 0 ||
        (format->dialect.separator == ',' && memchr(rows.data, '"', rows.size) == NULL)) {
        format->style = given == ',' ? STYLE_COMMA : STYLE_POINT;
        return MUSTER_OK;
    }
    TRY(csv_split(&work->table, rows, format->dialect, work->settings->kernel, error));
    return decimal_mark_guess(format, &work->table, work->scratch.at, error);
}

/* Among rows of the right length, a longer one was shifted by a separator inside a cell. */
static void compare_widths(file_format *format, const csv_table *rows)
{
    size_t longer = 0;
    size_t fitting = 0;
    for (size_t row = 0; row < rows->ends.count; row++) {
        longer += csv_cell_count(rows, row) > format->cells;
        fitting += csv_cell_count(rows, row) == format->cells;
    }
    format->is_padded = longer > fitting;
    format->has_fitting_row = fitting > 0;
}

/* Refuses a header that is one cell short of most rows, as R writes it above row names. */
static muster_status check_width(const header *top, search *work, muster_error *error)
{
    const size_t cells = top->format.cells;
    size_t longer = 0;
    size_t others = 0;
    for (size_t row = 0; row < work->table.ends.count; row++) {
        const size_t count = csv_cell_count(&work->table, row);
        const span text = csv_raw(&work->table, csv_first_cell(&work->table, row), count);
        if (count == cells + 1 && cell_at(work, row, cells).size > 0 &&
            !quotes_escapes_cell_end(text, &top->format)) {
            longer++;
        } else if (count == cells && (count > 1 || cell_at(work, row, 0).size > 0)) {
            return MUSTER_OK;
        } else {
            others += count > 1;
        }
    }
    if (longer <= others || longer == 1) {
        return MUSTER_OK;
    }
    return FAIL(error, MUSTER_INVALID,
                "%s, line %zu: the header is one cell short, with %zu where the rows have "
                "%zu; " HEADER_ROW_NAMES_ADVICE,
                top->format.name, top->format.lines, cells, cells + 1);
}

static bool is_number(span text)
{
    return text.size > 0 && number_read(text, STYLE_POINT).kind == NUMBER_VALID;
}

/* Whether the names that are numbers count up by one, as pandas numbers columns without names. */
static bool is_numbered(const header *top)
{
    size_t named = 0;
    size_t numbers = 0;
    double last = 0;
    for (size_t i = 0; i < top->format.cells; i++) {
        const span name = span_of(top->names.items[i]);
        named += name.size > 0;
        if (is_number(name)) {
            const double value = number_read(name, STYLE_POINT).value;
            if (numbers++ > 0 && value != last + 1) {
                return false;
            }
            last = value;
        }
    }
    return numbers == named || numbers >= LEAST_NUMBERED_COLUMNS;
}

/* Whether some column of numbers has a word for its name, which no row of data would. */
static bool has_word_above_numbers(const header *top, search *work)
{
    for (size_t column = 0; column < top->format.cells; column++) {
        const span name = span_of(top->names.items[column]);
        /* Folding a name turns a minus sign into an underscore. */
        if (cell_is_missing(name) || strspn(name.data, "0123456789_.,e+") == name.size) {
            continue;
        }
        size_t numbers = 0;
        for (size_t row = 0; row < work->table.ends.count; row++) {
            numbers += is_number(cell_at(work, row, column));
        }
        if (2 * numbers > work->table.ends.count) {
            return true;
        }
    }
    return false;
}

/* Whether a cell of `column` holds `value` or, with `is_other`, holds any other value. */
static bool column_holds(search *work, size_t column, const char *value, bool is_other)
{
    for (size_t row = 0; row < work->table.ends.count; row++) {
        const span cell = cell_at(work, row, column);
        if (!cell_is_missing(cell) && span_is(cell, value) != is_other) {
            return true;
        }
    }
    return false;
}

/* With --label 0 and no header, some row of data has a cell of that name. Refuses a row that was
 * found so, or warns of it if it may be a header after all. */
static muster_status check_is_header(const header *top, search *work, const wanted_columns *wanted,
                                     muster_error *error)
{
    if (wanted->names.count != 1 || !is_number(span_of(wanted->names.items[0]))) {
        return MUSTER_OK;
    }
    const char *name = wanted->names.items[0];
    const size_t column = strings_find(&top->names, name);
    if (column >= top->format.cells ||
        (top->rows_above == 0 && (is_numbered(top) || has_word_above_numbers(top, work)))) {
        return MUSTER_OK;
    }
    const muster_status status =
        FAIL(error, MUSTER_INVALID,
             "%s, line %zu has a cell \"%s\", but looks like data and not like a header; a column "
             "is chosen by its name and not by its position, so for a file with no header row, "
             "name every column with --columns",
             top->format.name, top->format.lines, text_excerpt(span_of(name)).text);
    if (top->rows_above > 0 || column_holds(work, column, name, false)) {
        return status;
    }
    job_events_warn(work->settings->events, "%s", error->text);
    return MUSTER_OK;
}

static void compare_with_folders(header *self, search *work)
{
    for (size_t i = 0; i < self->format.folders->counted; i++) {
        const char *name = self->format.folders->names.items[i];
        const size_t column = strings_find(&self->names, name);
        if (column < self->format.cells && json_object_get(work->wanted, name) != NULL &&
            column_holds(work, column, self->format.folders->values.items[i], true)) {
            self->contradicted = name;
        }
    }
}

/* Matches the wanted names with the header, given the text of the rows below it. */
static muster_status fit_to_rows(header *self, search *work, span text,
                                 const wanted_columns *wanted, muster_error *error)
{
    file_format *format = &self->format;
    const input_settings *settings = work->settings;
    TRY(header_index_names(self, work->wanted, error));
    TRY(split(work, &text, false, &format->written, error));
    compare_widths(format, &work->table);
    const bool checks_fit = settings->rules != RULES_1 && self->format.lines > 0;
    if (settings->rules != RULES_1) {
        TRY(header_add_folder_names(self, work->shared_folders, error));
        compare_with_folders(self, work);
    }
    if (checks_fit) {
        TRY(check_is_header(self, work, wanted, error));
    }
    TRY(header_place_wanted(self, work->wanted, wanted, settings->rules, error));
    if (checks_fit) {
        TRY(check_width(self, work, error));
    }
    return find_style(self, work, text, error);
}

/* Lists the dialects to try: the one that the flags give, or one for each usual separator. */
static muster_status list_dialects(search *work, char newline, muster_error *error)
{
    file_dialect given;
    TRY(dialect_parse(work->settings->separator, work->settings->quoting, &given, error));
    given.newline = newline;
    work->dialect_count = given.separator_size > 0 ? 1 : COUNT_OF(work->dialects);
    for (size_t i = 0; i < work->dialect_count; i++) {
        work->dialects[i] = given;
        if (given.separator_size == 0) {
            work->dialects[i].separator[0] = DIALECT_USUAL_SEPARATORS[i];
            work->dialects[i].separator_size = 1;
        }
    }
    return MUSTER_OK;
}

static muster_status read_top(header *self, search *work, span top_text,
                              const wanted_columns *wanted, muster_error *error)
{
    file_format *format = &self->format;
    work->text = first_lines(top_text, format->dialect.newline, HEADER_MAX_LINES);
    TRY(list_dialects(work, format->dialect.newline, error));
    set_dialect(format, &work->dialects[0]);
    TRY(header_list_wanted(work->wanted, wanted, error));
    TRY(work->settings->columns->count > 0 ? take_given_names(self, work, error)
                                           : take_header_row(self, work, error));
    if (self->names.count == 0) {
        return MUSTER_OK;
    }
    format->other_separator = dialect_suggest_separator(&format->written, work->text);
    const span rows = {top_text.data + self->size, top_text.size - self->size};
    return fit_to_rows(self, work, rows, wanted, error);
}

muster_status header_read(header *self, byte_array *top_text, bool is_whole, const input *from,
                          size_t index, const wanted_columns *wanted, muster_error *error)
{
    header_free(self);
    const char *name = input_name(from, index);
    const input_settings settings = input_settings_of(from, index);
    self->format = (file_format){
        .name = name,
        .folders = &from->files.at[index].folders,
        .is_quoting_given = settings.quoting != NULL && strcmp(settings.quoting, "rfc") == 0,
    };
    /* Lone carriage returns end lines only where they outnumber line feeds by far. */
    const span sample = {top_text->at, top_text->count};
    const size_t returns = csv_count(sample, '\r');
    self->format.dialect.newline =
        returns > 0 && returns / 8 >= csv_count(sample, '\n') ? '\r' : '\n';
    if (is_whole) {
        top_text->at[top_text->count++] = self->format.dialect.newline;
    }
    const size_t mark = cell_starts_with(sample, "\xef\xbb\xbf") ? 3 : 0;
    const span text = {top_text->at + mark, top_text->count - mark};

    search work = {
        .settings = &settings, .shared_folders = &from->shared_folders, .wanted = json_object()};
    muster_status status = read_top(self, &work, text, wanted, error);
    self->size += mark;
    json_decref(work.wanted);
    csv_free(&work.table);
    free(work.rewritten.at);
    free(work.scratch.at);

    const bool is_blank = is_whole && work.text.size == text.size;
    if (status == MUSTER_OK && self->names.count == 0 && !is_blank) {
        status = FAIL(error, MUSTER_INVALID,
                      "%s, line 1: no header row ends within the limit of %d lines and %s", name,
                      HEADER_MAX_LINES, text_size(HEADER_MAX_BYTES).text);
    }
    return status;
}

void header_free(header *self)
{
    strings_free(&self->names);
    free(self->positions.at);
    *self = (header){0};
}
