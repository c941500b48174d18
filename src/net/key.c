#include "net/key.h"

#include "base/file.h"
#include "net/secret_file.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <unistd.h>

#define DIGITS (2 * sizeof(secret_key))

short_text random_name(void)
{
    uint64_t bits;
    if (getentropy(&bits, sizeof bits) != 0) {
        abort(); /* No kernel since 2014 refuses, and a guessable key must never be made. */
    }
    return text_hex(bits);
}

muster_status key_read(const char *name, secret_key *out, muster_error *error)
{
    SCOPED(byte_array_free) byte_array text = {0};
    span held;
    TRY(secret_file_read(name, &text, &held, error));
    char *digits = text.at + (held.data - text.at);
    digits[strcspn(digits, " \r\n")] = '\0'; /* A comment may follow them. */
    size_t size = 0;
    if (OPENSSL_hexstr2buf_ex(out->bytes, sizeof out->bytes, &size, digits, '\0') != 1 ||
        size != sizeof out->bytes) {
        return FAIL(error, MUSTER_INVALID, "%s is not a key: it must hold %zu hexadecimal digits",
                    name, DIGITS);
    }
    return MUSTER_OK;
}

muster_status key_create(const char *name, muster_error *error)
{
    char text[DIGITS + 2] = "";
    while (strlen(text) < DIGITS) {
        text_append(text, sizeof text, "%s", random_name().text);
    }
    text[DIGITS] = '\n';
    SCOPED(file_close)
    file out = {.descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
                .name = path_format("%s", name)};
    out.is_open = out.descriptor >= 0;
    if (!out.is_open) {
        return FAIL_SYSTEM(error, "create", name);
    }
    if (file_write(&out, text, DIGITS + 1, error) != MUSTER_OK ||
        file_finish(&out, error) != MUSTER_OK) {
        unlink(name); /* It would be taken for a key, and a key is never overwritten. */
        return MUSTER_IO;
    }
    return MUSTER_OK;
}
