#include "input/digits.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Outside these, Python writes an exponent. */
#define LEAST_PLAIN 1e-4
#define MOST_PLAIN 1e16
#define EIGHT_DIGITS 100000000

__extension__ typedef unsigned __int128 wide;

/* `reversed` is `count` digits, the last first, of which `scale` follow the point. */
static char *place(char *out, const char *reversed, int count, int scale, bool is_negative)
{
    if (is_negative) {
        *out++ = '-';
    }
    for (int at = MAX(count - 1, scale); at >= MIN(scale, 0); at--) {
        *out++ = (char)(at >= 0 && at < count ? reversed[at] : '0');
        if (at == scale && scale > 0) {
            *out++ = '.';
        }
    }
    return out;
}

char *digits_of_scaled(char *out, uint64_t magnitude, int scale, bool is_negative)
{
    char reversed[20];
    int count = 0;
    do {
        reversed[count++] = (char)('0' + magnitude % 10);
        magnitude /= 10;
    } while (magnitude > 0);
    return place(out, reversed, count, scale, is_negative);
}

/* The 8 digits of a value below 10^8, one in each byte, with the first in the lowest. It is split
 * in halves three times, and the parts of each round are divided by one multiplication. */
static uint64_t eight_digits(uint64_t value)
{
    const uint64_t fours = value / 10000 | value % 10000 << 32;
    const uint64_t hundreds = fours * 10486 >> 20 & UINT64_C(0x0000007f0000007f);
    const uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
    const uint64_t tens = twos * 103 >> 10 & UINT64_C(0x000f000f000f000f);
    return tens | (twos - 10 * tens) << 8;
}

static char *put_eight(char *out, uint64_t value, bool is_first)
{
    const uint64_t digits = eight_digits(value);
    const int zeros = is_first ? __builtin_ctzll(digits | UINT64_C(1) << 56) / 8 : 0;
    const uint64_t text = (digits | UINT64_C(0x3030303030303030)) >> 8 * zeros;
    memcpy(out, &text, sizeof text);
    return out + sizeof text - zeros;
}

char *digits_of_integer(char *out, int64_t value)
{
    const uint64_t size = value < 0 ? -(uint64_t)value : (uint64_t)value;
    const uint64_t upper = size / EIGHT_DIGITS;
    *out = '-';
    out += value < 0;
    if (upper >= EIGHT_DIGITS) {
        out = put_eight(out, upper / EIGHT_DIGITS, true);
    }
    if (upper > 0) {
        out = put_eight(out, upper % EIGHT_DIGITS, upper < EIGHT_DIGITS);
    }
    return put_eight(out, size % EIGHT_DIGITS, upper == 0);
}

/* Adds decimals until the nearest such number is within half a unit of the value's last bit. That
 * takes at most 20 of them, so the sums are exact. A search with printf is ten times slower. */
static char *put_fraction(char *out, double value, int bits)
{
    int exponent;
    wide scaled = (uint64_t)(frexp(fabs(value), &exponent) * (double)(UINT64_C(1) << bits));
    const int shift = bits - exponent;
    const wide half = (wide)1 << (shift - 1);
    wide unit = 1;
    for (int scale = 1;; scale++) {
        scaled *= 10;
        unit *= 10;
        const wide rest = scaled & (2 * half - 1);
        if (2 * MIN(rest, 2 * half - rest) < unit) {
            const uint64_t below = (uint64_t)(scaled >> shift);
            const bool rounds_up = rest > half || (rest == half && below % 2 == 1);
            return digits_of_scaled(out, below + rounds_up, scale, value < 0);
        }
    }
}

char *digits_of_real(char *out, double value, bool is_single)
{
    const int bits = is_single ? FLT_MANT_DIG : DBL_MANT_DIG;
    const double size = fabs(value);
    if (isnan(value)) {
        return out;
    }
    if (size < (is_single ? 1 << FLT_MANT_DIG : MOST_PLAIN) && (size >= LEAST_PLAIN || size == 0)) {
        return size == (double)(uint64_t)size
                   ? digits_of_scaled(out, (uint64_t)size, 0, signbit(value))
                   : put_fraction(out, value, bits);
    }
    for (int digits = is_single ? FLT_DIG : DBL_DIG;; digits++) {
        const int length = snprintf(out, DIGITS_ROOM, "%.*g", digits, value);
        if (digits == DBL_DECIMAL_DIG ||
            (is_single ? strtof(out, NULL) : strtod(out, NULL)) == value) {
            const bool is_plain = isfinite(value) && strchr(out, 'e') == NULL;
            return out +
                   (is_plain ? snprintf(out, DIGITS_ROOM, "%.*e", digits - 1, value) : length);
        }
    }
}

char *digits_of_decimal(char *out, const void *bytes, size_t width, int scale)
{
    uint32_t limbs[DIGITS_MAX_WIDTH / 4];
    size_t used = width / 4;
    memcpy(limbs, bytes, width);
    const bool is_negative = limbs[used - 1] >> 31;
    for (size_t i = 0, carry = 1; is_negative && i < used; i++) {
        limbs[i] = ~limbs[i] + (uint32_t)carry;
        carry &= limbs[i] == 0;
    }
    char reversed[DIGITS_ROOM / 2];
    int count = 0;
    do {
        uint64_t rest = 0;
        for (size_t i = used; i-- > 0;) {
            rest = rest << 32 | limbs[i];
            limbs[i] = (uint32_t)(rest / 10);
            rest %= 10;
        }
        reversed[count++] = (char)('0' + rest);
        while (used > 0 && limbs[used - 1] == 0) {
            used--;
        }
    } while (used > 0);
    const bool is_zero = count == 1 && reversed[0] == '0';
    return place(out, reversed, count, is_zero ? MAX(scale, 0) : scale, is_negative);
}
