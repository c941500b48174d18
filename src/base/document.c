#include "base/document.h"

#include "base/checksum.h"

#include <ctype.h>

#define CHECKSUM_DIGITS 16

/* The bytes in front of the checksum's digits. */
static span opening(const document_format *format)
{
    return span_of(format->is_compact ? "{\"checksum\":\"" : "{\n  \"checksum\": \"");
}

static short_text checksum_of_text(const document_format *format, span text)
{
    const size_t start = opening(format).size + CHECKSUM_DIGITS;
    return text_hex(checksum_of(&(span){text.data + start, text.size - start}, 1));
}

/* Whether 16 hex digits stand in the checksum's place. No file of release 0.1 has them there. */
static bool has_checksum_digits(const document_format *format, span text)
{
    const size_t start = opening(format).size;
    for (size_t i = start; i < start + CHECKSUM_DIGITS; i++) {
        if (i >= text.size || !isxdigit((unsigned char)text.data[i])) {
            return false;
        }
    }
    return true;
}

static bool matches_checksum(const document_format *format, span text)
{
    const size_t start = opening(format).size;
    return text.size >= start + CHECKSUM_DIGITS &&
           memcmp(text.data, opening(format).data, start) == 0 &&
           memcmp(text.data + start, checksum_of_text(format, text).text, CHECKSUM_DIGITS) == 0;
}

muster_status document_save(const document_format *format, const char *name, json_t *members,
                            muster_error *error)
{
    json_auto_t *root = json_pack("{ss ss* si}", "checksum", text_hex(0).text, "format",
                                  format->name, "version", format->version);
    AUTO_FREE char *text =
        json_object_update_new(root, members) == 0
            ? json_dumps(root, format->is_compact ? JSON_COMPACT : JSON_INDENT(2))
            : NULL;
    if (text == NULL) {
        return FAIL_MEMORY(error);
    }
    memcpy(text + opening(format).size, checksum_of_text(format, span_of(text)).text,
           CHECKSUM_DIGITS);
    return file_save(name, span_of(text), error);
}

static muster_status check(const document_format *format, const char *name, span text,
                           const json_t *root, muster_error *error)
{
    const bool is_ours =
        json_is_object(root) &&
        (format->name == NULL || strcmp(json_text_at(root, "format"), format->name) == 0);
    const uint64_t version = json_count_at(root, "version");
    /* A later version may check its bytes in another way, so the version is looked at first. */
    if (is_ours && version > (uint64_t)format->version) {
        return FAIL(error, MUSTER_INVALID,
                    "%s has %s format %s, and this Muster reads up to %d; upgrade Muster", name,
                    format->title, text_count(version).text, format->version);
    }
    if (!is_ours) {
        return FAIL(error, MUSTER_DAMAGED, "%s is not whole", name);
    }
    /* Damage to the word "checksum" must not make a file pass for one that never had any. */
    const bool is_unchecked = format->may_lack_checksum &&
                              json_object_get(root, "checksum") == NULL &&
                              !has_checksum_digits(format, text);
    return is_unchecked || matches_checksum(format, text)
               ? MUSTER_OK
               : FAIL(error, MUSTER_DAMAGED, "%s does not match its checksum", name);
}

muster_status document_load(const document_format *format, const char *name, json_t **out,
                            muster_error *error)
{
    *out = NULL;
    path_refresh(name);
    if (!path_exists(name)) {
        return FAIL(error, MUSTER_DAMAGED, "%s is missing", name);
    }
    SCOPED(byte_array_free) byte_array text = {0};
    TRY(file_load(name, format->max_bytes, &text, error));
    json_auto_t *root = json_loadb(text.at, text.count, 0, NULL);
    TRY(check(format, name, (span){text.at, text.count}, root, error));
    *out = json_incref(root);
    return MUSTER_OK;
}
