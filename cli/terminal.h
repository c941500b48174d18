/* Users' text, such as a column's name, may hold control characters. A terminal must not act on
 * them. */
#ifndef MUSTER_CLI_TERMINAL_H
#define MUSTER_CLI_TERMINAL_H

#include <stdio.h>

/* As fprintf(), with '?' for each control character. Only the format's end may be a line's. */
__attribute__((format(printf, 2, 3))) void terminal_print(FILE *out, const char *format, ...);

#endif
