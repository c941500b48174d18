#include "columns/advice.h"

#include "cell/exponent.h"

#define FEWEST_ROWS 20
#define MOST_ROWS_LOOKED_AT ((size_t)2048)
#define LONGEST_CODE 5 /* Of the codes that NA may be one of, such as EU and LATAM. */
#define LEAST_LONG_ID 1e11
#define MOST_INDEX_GAP 20 /* An index keeps gaps where rows were filtered out. */
#define MOST_INDEX_RESTARTS 256
#define LATEST_INDEX_START 1e7 /* Numbers that rise from higher up are times or dates. */

/* The step between rows for a question that part of the sample can answer. */
static size_t step_of(const sample *from)
{
    return from->rows.count / MOST_ROWS_LOOKED_AT | 1;
}

typedef enum {
    CASE_UPPER,
    CASE_CAPITAL, /* As in "None". */
    CASE_LOWER,
    CASE_NO_WORD, /* It does not start with a letter, or it has digits. */
} letter_case;

static letter_case case_of(span text)
{
    bool has_lower = false;
    for (size_t i = 0; i < text.size; i++) {
        if (cell_is_digit(text.data[i])) {
            return CASE_NO_WORD;
        }
        has_lower |= text.data[i] >= 'a' && text.data[i] <= 'z';
    }
    if (text.data[0] >= 'A' && text.data[0] <= 'Z') {
        return has_lower ? CASE_CAPITAL : CASE_UPPER;
    }
    return text.data[0] >= 'a' && text.data[0] <= 'z' ? CASE_LOWER : CASE_NO_WORD;
}

/* Whether nearly all the values of the column are written the way `word` is. */
static bool looks_like_the_values(const sample *from, size_t column, span word)
{
    const size_t longest = span_is(word, "na") ? LONGEST_CODE : SAMPLE_CELL_BYTES;
    size_t values = 0;
    size_t alike = 0;
    for (size_t row = 0; row < from->rows.count; row += step_of(from)) {
        const span text = sample_cell(from, column, row);
        if (!cell_is_missing(text)) {
            values++;
            alike += text.size <= longest && case_of(text) == case_of(word);
        }
    }
    return alike > 0 && alike * 10 >= values * 9;
}

void advice_on_missing(const sample *from, size_t column, cell_rules rules, column_notes *out)
{
    span word = {0}; /* The first cell that is missing and also a word or a code. */
    bool has_other_missing = false;
    for (size_t row = 0; row < from->rows.count && !cell_has_own_missing(rules); row++) {
        const span text = sample_cell(from, column, row);
        if (!cell_is_missing(text)) {
            continue;
        }
        const bool is_word = text.size > 0 && (span_is(text, "na") || span_is(text, "none"));
        word = word.size == 0 && is_word ? text : word;
        has_other_missing |= !is_word || text.size != word.size;
    }
    if (word.size > 0 && (has_other_missing || looks_like_the_values(from, column, word))) {
        ADVISE(out,
               "\"%s\" is read as missing: if it is a real value, name the missing ones with "
               "--missing",
               text_excerpt(word).text);
    }
}

static bool has_byte(span text, char byte)
{
    return memchr(text.data, byte, text.size) != NULL;
}

/* The sample cuts long cells, which then lack their closing bracket. */
static bool is_cut_list(span text)
{
    const span start = {text.data, sizeof "WrappedArray"};
    return text.size == SAMPLE_CELL_BYTES && (has_byte(text, ',') || has_byte(text, ' ')) &&
           (strchr("[{(", text.data[0]) != NULL || (has_byte(start, '(') && !has_byte(start, ' ')));
}

/* The mark that would make `text` a list, or 0. Only with `allows_prose` may its values be words
 * with spaces around them. */
static char likely_separator(span text, bool allows_prose)
{
    bool is_digits = true;
    for (size_t i = 0; i < text.size; i++) {
        is_digits &= cell_is_digit(text.data[i]) || text.data[i] == ' ' || text.data[i] == ',';
    }
    const bool may_be_list = allows_prose || is_digits || !has_byte(text, ' ');
    for (const char *mark = allows_prose ? "|^;,\t\x02:/#+&~ -_" : "|^;, "; *mark != '\0'; mark++) {
        if (has_byte(text, *mark) && (may_be_list || *mark == '|')) {
            return *mark;
        }
    }
    return 0;
}

/* How the cells of a column would split. */
typedef struct {
    size_t filled;
    size_t bracketed;
    size_t with_fraction;   /* Cells whose list begins with a number that is not whole. */
    size_t separated;       /* Cells that are read as lists. */
    bool is_in_values[256]; /* Whether a value of such a list has each byte. */
    size_t with_mark;       /* Other cells with `mark`. */
    char mark;              /* The most frequent likely separator among those. */
} list_signs;

/* Whether `list` has several values, or quotes that show where its one value ends. */
static bool is_separated(list_reader list)
{
    const span rest = list.rest;
    if (list.is_bracketed && (rest.size == 0 || rest.data[0] == '"' || rest.data[0] == '\'')) {
        return true;
    }
    return list.separator.size > 0
               ? memmem(rest.data, rest.size, list.separator.data, list.separator.size) != NULL
               : likely_separator(rest, true) == ' ';
}

/* The cell may have been cut, so this does not rely on its closing bracket. */
static bool begins_with_fraction(span text)
{
    size_t start = 0;
    while (start < text.size && (text.data[start] == '[' || text.data[start] == ' ')) {
        start++;
    }
    size_t end = start;
    while (end < text.size && strchr("|, ", text.data[end]) == NULL) {
        end++;
    }
    const numeral read = number_read((span){text.data + start, end - start}, STYLE_POINT);
    return end < text.size && (start > 0 || text.data[end] == '|') && read.kind == NUMBER_VALID &&
           read.value != floor(read.value);
}

static list_signs find_list_signs(const sample *from, size_t column, const char *separator,
                                  bool is_multi)
{
    list_signs signs = {0};
    size_t counts[128] = {0};
    for (size_t row = 0; row < from->rows.count; row += step_of(from)) {
        const span text = sample_cell(from, column, row);
        if (cell_is_missing(text)) {
            continue;
        }
        const list_reader list =
            list_open(text, (cell_rules){.version = RULES_LATEST, .list_separator = separator});
        signs.filled++;
        signs.with_fraction += begins_with_fraction(text);
        signs.bracketed += list.is_bracketed || is_cut_list(text);
        if (is_multi && (is_cut_list(text) || is_separated(list))) {
            signs.separated++;
            for (size_t i = 1; i < list.rest.size; i++) {
                signs.is_in_values[(uint8_t)list.rest.data[i]] |= list.rest.data[i - 1] != ',';
            }
        } else {
            const char mark = likely_separator(list.rest, is_multi);
            if (mark != 0 && ++counts[(size_t)mark] > signs.with_mark) {
                signs.with_mark++;
                signs.mark = mark;
            }
        }
    }
    return signs;
}

void advice_on_single_values(const sample *from, size_t column, column_notes *out)
{
    const list_signs signs = find_list_signs(from, column, LIST_USUAL_SEPARATOR, false);
    if (signs.with_fraction * 2 > signs.filled) {
        ADVISE(out, "cells are lists of fractions: if they are vectors, use --vector");
    } else if (signs.bracketed * 4 > signs.filled) {
        ADVISE(out, "cells are in brackets: if they are lists, use --multi");
    } else if (signs.with_mark * 4 > signs.filled) {
        ADVISE(out, "cells hold \"%c\": if they are lists, use --multi", signs.mark);
        if (signs.mark != '|') {
            NOTES_APPEND(out, " and --list-separator '%c'", signs.mark);
        }
    }
}

void advice_on_separator(const sample *from, size_t column, cell_rules rules, column_notes *out)
{
    const list_signs signs = find_list_signs(from, column, rules.list_separator, true);
    /* Beside lists, a mark that their own values have is no separator, as in "New York|Oslo". */
    const bool is_suspect =
        signs.separated == 0 ||
        (signs.with_mark * 10 > signs.filled &&
         (strchr("|^;,", signs.mark) != NULL || !signs.is_in_values[(uint8_t)signs.mark]));
    if (rules.version == RULES_1 && signs.bracketed * 4 > signs.filled) {
        ADVISE(out, "a model that release 0.1 began does not split lists in brackets");
    } else if (signs.with_mark > 0 && is_suspect) {
        const short_text mark = dialect_spell_separator((span){&signs.mark, 1});
        ADVISE(out,
               "cells without \"%s\" are one value each: to split them at \"%s\", use "
               "--list-separator '%s'",
               text_excerpt(span_of(rules.list_separator)).text, mark.text, mark.text);
    }
}

void advice_on_row_index(const sample *from, size_t column, size_t distinct, column_notes *out)
{
    const size_t rows = from->rows.count;
    if (distinct < FEWEST_ROWS) {
        return;
    }
    double least = INFINITY;
    double most = -INFINITY;
    double previous = -INFINITY;
    size_t restarts = 0;
    for (size_t row = 0; row < rows; row++) {
        const numeral read = number_read(sample_cell(from, column, row), STYLE_POINT);
        if (read.kind != NUMBER_VALID || read.value < 0 ||
            (distinct < rows && restarts > MOST_INDEX_RESTARTS)) {
            return;
        }
        restarts += read.value <= previous;
        previous = read.value;
        least = MIN(least, read.value);
        most = MAX(most, read.value);
    }
    /* Sorting a table shuffles its index, and each of several files may begin its own again. */
    const bool is_dense = most - least < MOST_INDEX_GAP * (double)from->total_rows;
    const bool is_permutation = distinct == rows && most - least < 2 * (double)from->total_rows;
    const bool counts_up =
        restarts * 100 <= rows && distinct > restarts * 2 &&
        (restarts == 0 || least <= MOST_INDEX_GAP * (double)from->total_rows / (double)rows);
    if (least < LATEST_INDEX_START && (is_permutation || (is_dense && counts_up))) {
        ADVISE(out, "numbers the rows, like a saved index, and may give away the label of a sorted "
                    "table: consider --ignore");
    }
}

void advice_on_rounding(const sample *from, size_t column, column_notes *out)
{
    exponent_tally tally = {0};
    for (size_t row = 0; row < from->rows.count; row += step_of(from)) {
        exponent_count(&tally, sample_cell(from, column, row));
    }
    if (exponent_looks_rounded(&tally) &&
        fabs(number_read(span_of(tally.example.text), STYLE_POINT).value) >= LEAST_LONG_ID) {
        ADVISE(out, "if they are ids, cells like %s have been rounded", tally.example.text);
    }
}

void advice_on_precision(const double *values, size_t count, const field *binned, column_notes *out)
{
    for (size_t i = 1, edge = 0; i < count && edge < binned->edge_count; i++) {
        if (values[i] < binned->edges[edge]) {
            continue;
        }
        if ((float)values[i - 1] == (float)values[i]) {
            ADVISE(out,
                   "float32 cannot tell %.15g from %.15g, so scores change if the column passes "
                   "through it",
                   values[i - 1], values[i]);
            break;
        }
        edge++;
    }
}

muster_status advice_on_spelling(const span *values, size_t count, cell_rules rules,
                                 column_notes *out, muster_error *error)
{
    SCOPED(strings_free) strings categories = {0};
    SCOPED(strings_free) strings folded = {0};
    SCOPED(byte_array_free) byte_array scratch = {0};
    for (size_t i = 0; i < count; i++) {
        span category = {values[i].data, text_valid_prefix(values[i])}; /* It may have been cut. */
        TRY(cell_spell(rules, &category, &scratch, error));
        TRY(strings_add(&categories, category, error));
        TRY(cell_add_name(&folded, category, error));
        const size_t first = strings_find(&folded, folded.items[i]);
        if (first != i && strcmp(categories.items[first], categories.items[i]) != 0) {
            ADVISE(out, "\"%s\" and \"%s\" are two values: letter case and spacing count",
                   text_excerpt(values[first]).text, text_excerpt(values[i]).text);
            break;
        }
    }
    return MUSTER_OK;
}

void advice_mark(column_notes *notes, const char *format, ...)
{
    const size_t size = sizeof notes->advice;
    notes->needs_a_look = true;
    text_append(notes->advice, size, "%s", notes->advice[0] != '\0' ? "; " : "");
    for (const char *rest = format; *rest != '\0';) {
        const size_t plain = strcspn(rest, "%");
        text_append(notes->advice, size, "%.*s%s", (int)plain, rest, rest[plain] == '%' ? "…" : "");
        rest += plain;
        rest += strcspn(rest, "cdfgsu"); /* To the letter that ends the conversion. */
        rest += *rest != '\0';
    }
}
