#include "base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

bool span_is(span text, const char *word)
{
    return text.size == strlen(word) && strncasecmp(text.data, word, text.size) == 0;
}

size_t text_valid_prefix(span text)
{
    const uint8_t *bytes = (const uint8_t *)text.data;
    size_t at = 0;
    while (at < text.size && bytes[at] != 0) {
        int32_t point;
        const ssize_t length =
            bytes[at] < 0x80 ? 1 : utf8proc_iterate(bytes + at, (ssize_t)(text.size - at), &point);
        if (length < 0) {
            break;
        }
        at += (size_t)length;
    }
    return at;
}

void text_make_printable(char *text)
{
    const size_t size = strlen(text);
    for (size_t at = 0; at < size;) {
        int32_t point;
        const ssize_t length =
            utf8proc_iterate((const uint8_t *)text + at, (ssize_t)(size - at), &point);
        if (length < 0 || utf8proc_category(point) == UTF8PROC_CATEGORY_CC) {
            text[at++] = '?';
        } else {
            at += (size_t)length;
        }
    }
}

short_text text_format(const char *format, ...)
{
    short_text out = {""};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out.text, sizeof out.text, format, arguments);
    va_end(arguments);
    return out;
}

short_text text_excerpt(span text)
{
    const size_t size = text_valid_prefix((span){text.data, MIN(text.size, 48)});
    short_text out = text_format("%.*s%s", (int)size, text.data, size < text.size ? "..." : "");
    text_make_printable(out.text);
    return out;
}

short_text text_size(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024; unit++) {
        amount /= 1024;
    }
    return text_format(amount < 100 ? "%.3g %s" : "%.0f %s", amount, units[unit]);
}

short_text text_count(uint64_t count)
{
    char digits[24];
    const int size = snprintf(digits, sizeof digits, "%" PRIu64, count);
    short_text out = {{0}};
    for (int from = 0, to = 0; from < size; from++) {
        if (from > 0 && (size - from) % 3 == 0) {
            out.text[to++] = ',';
        }
        out.text[to++] = digits[from];
    }
    return out;
}

short_text text_hex(uint64_t value)
{
    return text_format("%016" PRIx64, value);
}

short_text text_real(double value)
{
    short_text out;
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(out.text, sizeof out.text, "%.*g", digits, value);
        if (strtod(out.text, NULL) == value) {
            break;
        }
    }
    return out;
}

void text_append(char *out, size_t capacity, const char *format, ...)
{
    const size_t used = strlen(out);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out + used, capacity - used, format, arguments);
    va_end(arguments);
}

muster_status strings_add(strings *list, span text, muster_error *error)
{
    char **items = reallocarray(list->items, list->count + 1, sizeof *items);
    if (items == NULL) {
        return FAIL_MEMORY(error);
    }
    list->items = items;
    items[list->count] = strndup(text.data, text.size);
    if (items[list->count] == NULL) {
        return FAIL_MEMORY(error);
    }
    list->count++;
    return MUSTER_OK;
}

size_t strings_find(const strings *list, const char *text)
{
    size_t index = 0;
    while (index < list->count && strcmp(list->items[index], text) != 0) {
        index++;
    }
    return index;
}

void strings_free(strings *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i]);
    }
    free(list->items);
    *list = (strings){0};
}
