#include "base/error.h"

#include "base/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_format(muster_error *error, const char *format, ...)
{
    muster_error next;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(next.text, sizeof next.text, format, arguments);
    va_end(arguments);
    text_make_printable(next.text);
    *error = next;
}

void error_format_system(muster_error *error, const char *verb, const char *path)
{
    char cause[128];
    error_format(error, "cannot %s %s: %s", verb, path, strerror_r(errno, cause, sizeof cause));
}
