/* Binary numbers as the text that a CSV file would hold. Each function writes at most DIGITS_ROOM
 * bytes, with no terminator, and returns their end. */
#ifndef MUSTER_INPUT_DIGITS_H
#define MUSTER_INPUT_DIGITS_H

#include "base/error.h"

#define DIGITS_MAX_WIDTH 32
#define DIGITS_MAX_SCALE 76
#define DIGITS_ROOM ((size_t)160)

/* `magnitude` over 10 to the power `scale`. */
char *digits_of_scaled(char *out, uint64_t magnitude, int scale, bool is_negative);

/* The same for a whole number, and several times as fast. */
char *digits_of_integer(char *out, int64_t value);

/* The shortest text that reads back as `value`, or with `is_single` as the float that it came from.
 * A whole number has no fraction, and NaN is empty. */
char *digits_of_real(char *out, double value, bool is_single);

/* A two's complement integer of `width` bytes, a multiple of 4, over 10 to the power `scale`. */
char *digits_of_decimal(char *out, const void *bytes, size_t width, int scale);

#endif
