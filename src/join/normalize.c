#include "join/normalize.h"

#include "cell/cell.h"

#include <sodium.h>
#include <utf8proc.h>

#define FEWEST_PHONE_DIGITS 6
#define MOST_PHONE_DIGITS 15 /* The limit of E.164. */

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
        if (cell_is_space(text.data[i]) || strchr(",;<>", text.data[i]) != NULL) {
            return false;
        }
        at_signs += text.data[i] == '@';
    }
    return at_signs == 1 && text.data[0] != '@' && text.data[text.size - 1] != '@';
}

/* Dots and +tags stay: only some providers ignore them, and elsewhere they tell people apart. */
static muster_status apply_email(span text, byte_array *out, muster_error *error)
{
    const char *end = text.data + text.size - 1;
    const char *bracket = memchr(text.data, '<', text.size);
    if (bracket != NULL && *end == '>') { /* Ann Lee <ann@example.com> */
        text = cell_trim((span){bracket + 1, (size_t)(end - bracket - 1)});
    }
    take_prefix(&text, "mailto:");
    return is_address(text) ? apply_lower(text, out, error) : MUSTER_OK;
}

/* What people put between digits, and the invisible marks that address books put around them. */
static bool is_phone_punctuation(int32_t character)
{
    const utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_PD ||
           category == UTF8PROC_CATEGORY_CF ||
           (character > 0 && character <= CHAR_MAX && strchr("()./", character) != NULL);
}

/* No country is assumed, so a number without a country code stays a national one. */
static muster_status apply_phone(span text, byte_array *out, muster_error *error)
{
    char digits[MOST_PHONE_DIGITS];
    size_t count = 0;
    bool is_international = false;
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
