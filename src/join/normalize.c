#include "join/normalize.h"

#include "cell/cell.h"

#include <sodium.h>
#include <utf8proc.h>

#define FEWEST_PHONE_DIGITS 6
#define MOST_PHONE_DIGITS 15 /* The limit of E.164. */
#define MINUS_SIGN 0x2212    /* What the hyphen of a file in Shift JIS becomes. */

/* Takes the first character off `text`. Gives -1, and takes a byte, if that is not UTF-8. */
static int32_t take_character(span *text)
{
    int32_t character;
    const ssize_t size =
        utf8proc_iterate((const uint8_t *)text->data, (ssize_t)text->size, &character);
    *text = (span){text->data + MAX(size, 1), text->size - (size_t)MAX(size, 1)};
    return character;
}

/* Takes `prefix` off `text` if it is there, in any letter case. */
static bool take_prefix(span *text, const char *prefix)
{
    const size_t size = strlen(prefix);
    const bool is_there = text->size >= size && span_is((span){text->data, size}, prefix);
    *text = is_there ? (span){text->data + size, text->size - size} : *text;
    return is_there;
}

/* Exports add quotes so that a spreadsheet keeps a cell as text: 'A, 'A', "A" or ="A". */
static span without_quotes(span text)
{
    const char *quote = take_prefix(&text, "'")                                 ? "'"
                        : take_prefix(&text, "=\"") || take_prefix(&text, "\"") ? "\""
                                                                                : NULL;
    text.size -= quote != NULL && text.size > 0 && text.data[text.size - 1] == *quote;
    return cell_trim(text);
}

/* Makes an address or a number what it looks like: full-width characters become plain ones (NFKC),
 * and the invisible marks that copying leaves are dropped. *text then borrows from *copy, which the
 * caller frees, and may be empty. */
static muster_status clean_contact(span *text, uint8_t **copy, muster_error *error)
{
    const ssize_t size =
        utf8proc_map((const uint8_t *)text->data, (ssize_t)text->size, copy,
                     UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_IGNORE);
    *text = size < 0 ? span_of("") : without_quotes(cell_trim((span){(char *)*copy, (size_t)size}));
    return size == UTF8PROC_ERROR_NOMEM ? FAIL_MEMORY(error) : MUSTER_OK;
}

static muster_status apply_lower(span text, byte_array *out, muster_error *error)
{
    while (text.size > 0) {
        uint8_t bytes[4];
        const ssize_t size = utf8proc_encode_char(utf8proc_tolower(take_character(&text)), bytes);
        TRY(ARRAY_APPEND(out, (char *)bytes, (size_t)size, error));
    }
    return MUSTER_OK;
}

static bool is_address(span text)
{
    size_t at_signs = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (cell_is_space(text.data[i]) || strchr(",;:<>()[]\"", text.data[i]) != NULL) {
            return false;
        }
        at_signs += text.data[i] == '@';
    }
    return at_signs == 1 && text.data[0] != '@' && text.data[text.size - 1] != '@';
}

/* Gives the address of "Ann Lee <ann@example.com>". Any other text stays as it is, and so does a
 * list, in which an earlier address is followed by a comma or a semicolon. */
static span without_name(span text)
{
    const char *bracket = memchr(text.data, '<', text.size);
    if (text.size == 0 || bracket == NULL || text.data[text.size - 1] != '>') {
        return text;
    }
    const size_t name_size = (size_t)(bracket - text.data);
    for (const char *at = memchr(text.data, '@', name_size); at != NULL && at < bracket; at++) {
        if (*at == ',' || *at == ';') {
            return text;
        }
    }
    return cell_trim((span){bracket + 1, text.size - name_size - 2});
}

/* Dots and +tags stay: only some providers ignore them, and elsewhere they tell people apart. */
static muster_status apply_email(span text, byte_array *out, muster_error *error)
{
    AUTO_FREE uint8_t *copy = NULL;
    TRY(clean_contact(&text, &copy, error));
    text = without_name(text);
    take_prefix(&text, "mailto:");
    return is_address(text) ? apply_lower(text, out, error) : MUSTER_OK;
}

/* What people put between digits. */
static bool is_phone_punctuation(int32_t character)
{
    return utf8proc_category(character) == UTF8PROC_CATEGORY_PD || character == MINUS_SIGN ||
           (character > 0 && character <= CHAR_MAX && strchr(" ()./", character) != NULL);
}

/* No country is assumed, so a number without a country code stays a national one. */
static muster_status apply_phone(span text, byte_array *out, muster_error *error)
{
    char digits[MOST_PHONE_DIGITS];
    size_t count = 0;
    bool is_international = false;
    AUTO_FREE uint8_t *copy = NULL;
    TRY(clean_contact(&text, &copy, error));
    take_prefix(&text, "tel:");
    while (text.size > 0) {
        if (is_international && take_prefix(&text, "(0)")) { /* It is dialled only at home. */
            continue;
        }
        const int32_t next = take_character(&text);
        const bool may_begin = !is_international && count == 0;
        if (next == '+' && may_begin) {
            is_international = true;
        } else if (next == '0' && !is_international && count == 1 && digits[0] == '0') {
            is_international = true;
            count = 0;
        } else if (next >= '0' && next <= '9' && count < MOST_PHONE_DIGITS) {
            digits[count++] = (char)next;
        } else if (!is_phone_punctuation(next)) {
            return MUSTER_OK;
        }
    }
    if (count < FEWEST_PHONE_DIGITS || (is_international && digits[0] == '0')) {
        return MUSTER_OK;
    }
    TRY(ARRAY_APPEND(out, "+", is_international, error));
    return ARRAY_APPEND(out, digits, count, error);
}

static muster_status apply_sha256(span text, byte_array *out, muster_error *error)
{
    uint8_t hash[crypto_hash_sha256_BYTES];
    char hex[2 * sizeof hash + 1];
    crypto_hash_sha256(hash, (const uint8_t *)text.data, text.size);
    return ARRAY_APPEND(out, sodium_bin2hex(hex, sizeof hex, hash, sizeof hash), 2 * sizeof hash,
                        error);
}

static const normalize_rule RULES[] = {
    {.name = "email", .expected = "one e-mail address", .apply = apply_email},
    {.name = "phone", .expected = "a phone number of 6 to 15 digits", .apply = apply_phone},
    {.name = "lower", .apply = apply_lower},
    {.name = "sha256", .apply = apply_sha256},
};

const normalize_rule *normalize_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(RULES); i++) {
        if (strcmp(RULES[i].name, name) == 0) {
            return &RULES[i];
        }
    }
    return NULL;
}

bool normalize_is_national(const normalize_rule *rule, span normal)
{
    return rule->apply == apply_phone && normal.data[0] != '+';
}
