#include "api/arguments.h"

#define MAX_OPTIONS_BYTES 4096

muster_status argument_name(const char *name, const char *what, muster_error *error)
{
    const span text = span_of(name != NULL ? name : "");
    return text.size > 0 && text.size <= MUSTER_MAX_NAME && text_valid_prefix(text) == text.size
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, "the name of %s must be 1 to %d bytes of UTF-8", what,
                      MUSTER_MAX_NAME);
}

muster_status argument_bytes(const void *data, size_t size, const char *what, span *out,
                             muster_error *error)
{
    if (size > MUSTER_MAX_BYTES) {
        return FAIL(error, MUSTER_INVALID, "%s of %s is over the limit of %s", what,
                    text_size(size).text, text_size(MUSTER_MAX_BYTES).text);
    }
    if (data == NULL && size > 0) {
        return FAIL(error, MUSTER_INVALID, "%s of %zu bytes is at NULL", what, size);
    }
    *out = (span){data != NULL ? data : "", size};
    return MUSTER_OK;
}

muster_status argument_options(const void *given, void *out, size_t size, muster_error *error)
{
    memset(out, 0, size);
    if (given == NULL) {
        return MUSTER_OK;
    }
    const size_t theirs = *(const size_t *)given;
    if (theirs < sizeof theirs || theirs > MAX_OPTIONS_BYTES) {
        return FAIL(error, MUSTER_INVALID, "set the options' `size` to the struct's sizeof");
    }
    for (size_t at = size; at < theirs; at++) {
        if (((const char *)given)[at] != 0) {
            return FAIL(error, MUSTER_INVALID,
                        "an option is set that Muster %s does not know; upgrade Muster",
                        muster_version());
        }
    }
    memcpy(out, given, MIN(theirs, size));
    return MUSTER_OK;
}
