/* A file has one decimal mark, and usually some cell shows which: 12,5 or 0.125 or 1.234.567. A
 * column of text does not count, though it may hold an address like 192.168.100.200 or a list
 * like 1,2. */
#ifndef MUSTER_INPUT_DECIMAL_MARK_H
#define MUSTER_INPUT_DECIMAL_MARK_H

#include "input/header.h"

/* Sets format->style from a `table` of the file's first rows. `scratch` has room for any cell. */
MUST_USE muster_status decimal_mark_guess(file_format *format, const csv_table *table,
                                          char *scratch, muster_error *error);

#endif
