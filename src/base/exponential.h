/* exp and log from basic arithmetic alone, so that no model's bytes depend on the version of libm.
 * Each is within two units in the last place. */
#ifndef MUSTER_BASE_EXPONENTIAL_H
#define MUSTER_BASE_EXPONENTIAL_H

#include "base/anywhere.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

/* ln 2 in two parts. The first has so few bits that its product with an exponent is exact. */
#define LN2_HIGH 0x1.62e42fee00000p-1
#define LN2_LOW 0x1.a39ef35793c76p-33
#define EXP_LIMIT 708.0 /* Beyond this, a double's exponent has no room. */

/* e^x = 2^n e^r, where n is the nearest whole number to x / ln 2, and e^r is its Taylor series. */
ANYWHERE static inline double repeatable_exp(double x)
{
    const double shifted = x * 0x1.71547652b82fep0 + 0x1.8p52; /* Its low bits now hold n. */
    const double n = shifted - 0x1.8p52;
    const double r = x - n * LN2_HIGH - n * LN2_LOW;
    const double r2 = r * r;
    const double r4 = r2 * r2;
    /* The terms are grouped so that the processor can work on several at once. */
    const double from_2 = 1.0 / 2 + r * (1.0 / 6) + r2 * (1.0 / 24 + r * (1.0 / 120));
    const double from_6 = 1.0 / 720 + r * (1.0 / 5040) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
    const double from_10 =
        1.0 / 3628800 + r * (1.0 / 39916800) + r2 * (1.0 / 479001600 + r * (1.0 / 6227020800));
    uint64_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 1023) << 52;
    double power;
    memcpy(&power, &bits, sizeof power);
    const double within = power * (1 + (r + r2 * (from_2 + r4 * (from_6 + r4 * from_10))));
    const double beyond = x < 0 ? 0 : x * INFINITY;
    return fabs(x) <= EXP_LIMIT ? within : beyond;
}

/* For a positive, normal x = 2^n m with m near 1: ln x = n ln 2 + 2 atanh((m - 1) / (m + 1)). */
ANYWHERE static inline double repeatable_log(double x)
{
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    /* These are the bits of 1/sqrt 2. AVX2 can shift and convert a signed n only in 32 bits. */
    const int32_t n = (int32_t)((bits - UINT64_C(0x3fe6a09e667f3bcd)) >> 32) >> 20;
    bits -= (uint64_t)n << 52;
    double m;
    memcpy(&m, &bits, sizeof m);
    const double s = (m - 1) / (m + 1);
    const double s2 = s * s;
    const double s4 = s2 * s2;
    const double s8 = s4 * s4;
    const double from_3 = 2.0 / 3 + s2 * (2.0 / 5) + s4 * (2.0 / 7 + s2 * (2.0 / 9));
    const double from_11 = 2.0 / 11 + s2 * (2.0 / 13) + s4 * (2.0 / 15 + s2 * (2.0 / 17));
    const double rest = s * s2 * (from_3 + s8 * (from_11 + s8 * (2.0 / 19 + s2 * (2.0 / 21))));
    /* The last term is 0, or passes a NaN on. */
    return (double)n * LN2_HIGH + (2 * s + (rest + (double)n * LN2_LOW)) + (x - x);
}

/* For a positive base. */
static inline double repeatable_pow(double base, double exponent)
{
    return repeatable_exp(exponent * repeatable_log(base));
}

#endif
