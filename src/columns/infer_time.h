/* Decides from a sample whether a column holds dates or times, and how they are written. */
#ifndef MUSTER_COLUMNS_INFER_TIME_H
#define MUSTER_COLUMNS_INFER_TIME_H

#include "columns/infer.h"

/* For a column of text whose kind is open. Makes `out` a time field if nearly all of its cells are
 * dates or times in a format that the sample settles. If they only seem to be, it says why the
 * column stays a category. */
MUST_USE muster_status infer_time_from_text(const sample *from, size_t column, cell_rules rules,
                                            inference *out, muster_error *error);

/* For a column of numbers whose kind is open, and has been settled as a number or a category. Makes
 * `out` a time field if it is named like one, and all of its cells are dates such as 20300131 or
 * counts since 1970. A number of many days stays one. */
MUST_USE muster_status infer_time_from_numbers(const sample *from, size_t column, inference *out,
                                               muster_error *error);

/* For the column of --time, which may also hold numbers. Fails if the order of day and month is in
 * doubt. Cells that do not fit the format are left for the encoder, which knows their lines. */
MUST_USE muster_status infer_event_time(const sample *from, size_t column, cell_rules rules,
                                        inference *out, muster_error *error);

#endif
