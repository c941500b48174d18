#include "cell/cell.h"

#include "cell/boolean.h"
#include "cell/exponent.h"
#include "cell/spelling.h"

#include <math.h>
#include <utf8proc.h>

span cell_trim_slowly(span text)
{
    const char *first = text.data;
    const char *end = text.data + text.size;
    while (first < end) {
        if (cell_is_space(*first)) {
            first++;
        } else if (cell_is_space(end[-1])) {
            end--;
        } else if (end - first >= 2 && memcmp(first, "\xc2\xa0", 2) == 0) {
            first += 2;
        } else if (end - first >= 2 && memcmp(end - 2, "\xc2\xa0", 2) == 0) {
            end -= 2;
        } else {
            break;
        }
    }
    return (span){first, (size_t)(end - first)};
}

bool cell_is_any(span text, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (span_is(text, words[i])) {
            return true;
        }
    }
    return false;
}

bool cell_is_missing(span text)
{
    static const char *const words[] = {"na", "n/a", "nan", "null", "none", "#n/a", "<na>", "\\n"};
    if (text.size < 2 || text.size > 4) {
        return text.size == 0;
    }
    const bool has_n = (text.data[0] | ' ') == 'n' || (text.data[1] | ' ') == 'n';
    return has_n && cell_is_any(text, words, COUNT_OF(words));
}

span cell_without_zero_fraction(span text)
{
    size_t end = text.size;
    while (end > 0 && text.data[end - 1] == '0') {
        end--;
    }
    /* Three zeros may be a thousand. */
    const size_t zeros = text.size - end;
    if (zeros == 0 || zeros == 3 || end < 2 ||
        (text.data[end - 1] != '.' && text.data[end - 1] != ',')) {
        return text;
    }
    for (size_t i = end > 2 && text.data[0] == '-'; i < end - 1; i++) {
        if (!cell_is_digit(text.data[i])) {
            return text;
        }
    }
    return (span){text.data, end - 1};
}

bool cell_is_listed(const strings *words, span text)
{
    const char *const *items = (const char *const *)words->items;
    const span whole = cell_without_zero_fraction(text);
    return text.size == 0 || cell_is_any(text, items, words->count) ||
           (whole.size < text.size && cell_is_any(whole, items, words->count));
}

cell_label cell_read_label(cell_rules rules, span text, const char *positive)
{
    if (positive == NULL && text.size == 1 && (text.data[0] | 1) == '1') {
        return text.data[0] == '1' ? LABEL_POSITIVE : LABEL_ZERO;
    }
    if (positive != NULL && span_is(text, positive)) {
        return LABEL_POSITIVE;
    }
    if (positive != NULL) {
        return cell_is_missing_under(rules, text)                    ? LABEL_UNKNOWN
               : span_is(cell_without_zero_fraction(text), positive) ? LABEL_POSITIVE
                                                                     : LABEL_ZERO;
    }
    /* From here on the usual labels count, even where --missing lists 0 or -1 for the features. */
    const boolean meaning = boolean_read(text);
    if (meaning != BOOLEAN_NEITHER) {
        return meaning == BOOLEAN_TRUE ? LABEL_POSITIVE : LABEL_ZERO;
    }
    const numeral read = number_read(text, STYLE_POINT);
    if (read.kind != NUMBER_VALID || (read.value != 0 && fabs(read.value) != 1)) {
        return LABEL_UNKNOWN;
    }
    return read.value > 0 ? LABEL_POSITIVE : read.value < 0 ? LABEL_MINUS_ONE : LABEL_ZERO;
}

/* Whether `text` surely has no CRLF, no no-break space and nothing that NFC would change. */
static bool is_composed(span text)
{
    for (size_t i = 0; i < text.size; i++) {
        /* Nothing below U+0300, whose first byte is 0xcc, changes under NFC. */
        const uint8_t byte = (uint8_t)text.data[i];
        if (byte >= ' ' && byte < 0xa0) {
            continue;
        }
        const uint8_t before = i > 0 ? (uint8_t)text.data[i - 1] : 0;
        if (byte >= 0xcc || (before == '\r' && byte == '\n') || (before == 0xc2 && byte == 0xa0)) {
            return false;
        }
    }
    return true;
}

static utf8proc_int32_t plain_space(utf8proc_int32_t character, void *unused)
{
    return character == 0xa0 ? ' ' : character;
}

muster_status cell_spell(cell_rules rules, span *text, byte_array *scratch, muster_error *error)
{
    if (cell_is_missing_under(rules, *text)) {
        text->size = 0;
        return MUSTER_OK;
    }
    if (rules.version >= RULES_2 && exponent_may_be_used(*text)) {
        TRY(exponent_expand(text, scratch, error));
    }
    if (spelling_may_vary(*text)) {
        TRY(spelling_settle(text, scratch, error));
    }
    *text = cell_without_zero_fraction(*text);
    if (is_composed(*text)) {
        return MUSTER_OK;
    }
    uint8_t *composed;
    const ssize_t size =
        utf8proc_map_custom((const uint8_t *)text->data, (ssize_t)text->size, &composed,
                            UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_NLF2LF,
                            rules.version >= RULES_2 ? plain_space : NULL, NULL);
    if (size < 0) {
        return FAIL_MEMORY(error);
    }
    scratch->count = 0;
    const muster_status status = ARRAY_APPEND(scratch, (char *)composed, (size_t)size, error);
    free(composed);
    *text = (span){scratch->at, scratch->count};
    return status;
}

muster_status cell_add_name(strings *names, span text, muster_error *error)
{
    AUTO_FREE uint8_t *folded = NULL;
    const ssize_t size = utf8proc_map(
        (const uint8_t *)text.data, (ssize_t)text_valid_prefix(text), &folded,
        UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
    if (size < 0) {
        return FAIL_MEMORY(error);
    }
    char *name = (char *)folded;
    const span trimmed = cell_trim((span){name, (size_t)size});
    size_t length = 0;
    for (size_t i = 0; i < trimmed.size; i++) {
        const char byte = trimmed.data[i];
        if (!cell_is_space(byte) && byte != '-' && byte != '_') {
            name[length++] = byte;
        } else if (length == 0 || name[length - 1] != '_') {
            name[length++] = '_';
        }
    }
    return strings_add(names, (span){name, length}, error);
}
