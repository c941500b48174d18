#include "terminal.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

void terminal_print(FILE *out, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (size < 0) {
        return;
    }
    const bool ends_line = format[strlen(format) - 1] == '\n';
    const unsigned char *at = (const unsigned char *)text;
    for (const unsigned char *end = at + size - ends_line; at < end; at++) {
        const bool is_high_control = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
        fputc(*at < ' ' || *at == 0x7f || is_high_control ? '?' : *at, out);
        at += is_high_control;
    }
    fputs(ends_line ? "\n" : "", out);
    free(text);
}
