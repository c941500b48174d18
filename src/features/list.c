#include "features/list.h"

#include "base/json.h"
#include "cell/boolean.h"
#include "input/dialect.h"

static bool is_quote(char byte)
{
    return byte == '"' || byte == '\'';
}

/* The length of the quoted value that starts `text`, with its quotes, or 0 if there is none. */
static size_t quoted_size(span text)
{
    if (text.size == 0 || !is_quote(text.data[0])) {
        return 0;
    }
    for (size_t at = 1; at < text.size; at += text.data[at] == '\\' ? 2 : 1) {
        if (text.data[at] == text.data[0]) {
            return at + 1;
        }
    }
    return 0;
}

/* Whether `mark` is in `text` outside its quoted values. */
static bool has_unquoted(span text, span mark)
{
    for (size_t at = 0; at + mark.size <= text.size; at++) {
        if (text.data[at] == mark.data[0] && memcmp(text.data + at, mark.data, mark.size) == 0) {
            return true;
        }
        if (at == 0 || text.data[at - 1] == ',' || cell_is_space(text.data[at - 1])) {
            const size_t quoted = quoted_size((span){text.data + at, text.size - at});
            at += quoted > 0 ? quoted - 1 : 0;
        }
    }
    return false;
}

/* What R, Scala, Spark, NumPy and PyTorch print in front of the round brackets of a list. */
static const char *const CONSTRUCTORS[] = {"c",        "list",        "array", "wrappedarray",
                                           "arrayseq", "set",         "seq",   "arraybuffer",
                                           "vector",   "densevector", "tensor"};

/* Gives "(1, 2)" for "c(1, 2)" and "[1, 2]" for "array([1, 2], dtype=int32)". */
static span without_constructor(span text)
{
    const char *open = text.data[text.size - 1] == ')' ? memchr(text.data, '(', text.size) : NULL;
    if (open == NULL || !cell_is_any((span){text.data, (size_t)(open - text.data)}, CONSTRUCTORS,
                                     COUNT_OF(CONSTRUCTORS))) {
        return text;
    }
    const size_t size = (size_t)(text.data + text.size - open);
    const char *close = open[1] == '[' ? memrchr(open, ']', size) : NULL;
    return close != NULL ? (span){open + 1, (size_t)(close - open)} : (span){open, size};
}

/* Whether spaces part the values of `inner`. NumPy quotes its texts, so bare words are one value,
 * as in Spark's [New York]. */
static bool is_parted_by_spaces(span inner)
{
    for (size_t start = 0, end = 0; start < inner.size; start = end + 1) {
        bool has_digit = false;
        for (end = start; end < inner.size && !cell_is_space(inner.data[end]); end++) {
            has_digit |= cell_is_digit(inner.data[end]);
        }
        const span word = {inner.data + start, end - start};
        if (!has_digit && !cell_is_missing(word) && !span_is(word, "...") &&
            boolean_read(word) == BOOLEAN_NEITHER) {
            return is_quote(word.data[0]) || is_quote(inner.data[0]);
        }
    }
    return true;
}

/* Reads `cell` as a list in brackets if it is one, and otherwise leaves `self` as it is. */
static void open_brackets(list_reader *self, span cell)
{
    const span text = without_constructor(cell);
    const span last = {text.data + text.size - 1, 1};
    const span inner = cell_trim((span){text.data + 1, text.size - 2});
    const bool is_square = text.data[0] == '[' && *last.data == ']';
    const bool is_curly = text.data[0] == '{' && *last.data == '}';
    const bool is_round = text.data[0] == '(' && *last.data == ')';
    /* In [a]|[b], the brackets belong to the values. */
    if (!(is_square || is_curly || is_round) || has_unquoted(inner, last)) {
        return;
    }
    const bool has_comma = has_unquoted(inner, span_of(","));
    /* A tuple has a comma; "(none)" is a value. */
    if (is_round && !has_comma && inner.size > 0 && text.size == cell.size) {
        return;
    }
    if (has_comma) {
        self->separator = span_of(",");
    } else if (is_square && !has_unquoted(inner, self->separator) && is_parted_by_spaces(inner)) {
        self->separator.size = 0;
    }
    self->rest = inner;
    self->is_bracketed = true;
}

list_reader list_open(span text, cell_rules rules)
{
    list_reader self = {.rest = text, .separator = span_of(rules.list_separator)};
    if (rules.version >= RULES_2 && text.size >= 2) {
        open_brackets(&self, text);
    }
    return self;
}

/* Removes the quotes of *value, and undoes its backslashes. */
static muster_status unquote(span *value, byte_array *scratch, muster_error *error)
{
    const span quoted = *value;
    *value = (span){quoted.data + 1, quoted.size - 2};
    if (memchr(value->data, '\\', value->size) == NULL) {
        return MUSTER_OK;
    }
    /* No escape is shorter than what it stands for. */
    TRY(ARRAY_RESERVE(scratch, value->size, error));
    scratch->count = 0;
    json_t *decoded = json_loadb(quoted.data, quoted.size, JSON_DECODE_ANY, NULL);
    if (decoded != NULL) {
        scratch->count = json_string_length(decoded);
        memcpy(scratch->at, json_string_value(decoded), scratch->count);
        json_decref(decoded);
    } else {
        for (size_t at = 0; at < value->size; at++) {
            at += value->data[at] == '\\';
            scratch->at[scratch->count++] = value->data[at];
        }
    }
    *value = (span){scratch->at, scratch->count};
    return MUSTER_OK;
}

/* Where the value that starts `rest` ends. Its first `skipped` bytes hold no separator. */
static size_t value_end(const list_reader *self, span rest, size_t skipped)
{
    const span mark = self->separator;
    if (mark.size == 0) {
        while (skipped < rest.size && !cell_is_space(rest.data[skipped])) {
            skipped++;
        }
        return skipped;
    }
    const char *found = memmem(rest.data + skipped, rest.size - skipped, mark.data, mark.size);
    return found != NULL ? (size_t)(found - rest.data) : rest.size;
}

/* NumPy prints the float 7.0 as "7.". */
static span without_last_point(span value)
{
    for (size_t at = value.size > 0 && value.data[0] == '-'; at + 1 < value.size; at++) {
        if (!cell_is_digit(value.data[at])) {
            return value;
        }
    }
    return (span){value.data, value.size - (value.size > 1 && value.data[value.size - 1] == '.')};
}

muster_status list_next(list_reader *self, span *value, byte_array *scratch, muster_error *error)
{
    const span rest = self->is_bracketed ? cell_trim(self->rest) : self->rest;
    const size_t quoted = self->is_bracketed ? quoted_size(rest) : 0;
    const size_t end = value_end(self, rest, quoted);
    const size_t taken = MIN(end + self->separator.size, rest.size);
    self->rest = (span){rest.data + taken, rest.size - taken};
    *value = cell_trim((span){rest.data, end});
    if (quoted > 0 && quoted == value->size) {
        TRY(unquote(value, scratch, error));
        self->untrimmed = *value;
        *value = cell_trim(*value);
        return MUSTER_OK;
    }
    self->untrimmed = *value = self->is_bracketed ? without_last_point(*value) : *value;
    return MUSTER_OK;
}

muster_status list_read_separator(const char *given, char **out, muster_error *error)
{
    file_dialect parsed; /* The flag has the escapes of --separator. */
    if (dialect_parse(given, "none", &parsed, error) != MUSTER_OK ||
        text_valid_prefix(dialect_separator(&parsed)) < parsed.separator_size) {
        return FAIL(error, MUSTER_INVALID,
                    "--list-separator takes a character such as ^ or \\x02, not \"%s\"",
                    text_excerpt(span_of(given)).text);
    }
    *out = strndup(parsed.separator, parsed.separator_size);
    return *out != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}
