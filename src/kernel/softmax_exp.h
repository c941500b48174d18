/* The exponential inside a softmax. It is a fixed polynomial in floats with no fused operation, so
 * every kernel and every GPU gives the same bytes, and a compiler can vectorise a loop over it.
 *
 * The GPU module includes this header too, so it must stay valid C++. */
#ifndef MUSTER_KERNEL_SOFTMAX_EXP_H
#define MUSTER_KERNEL_SOFTMAX_EXP_H

#include "base/anywhere.h"

#include <stdint.h>
#include <string.h>

/* Lower arguments count as this one, which keeps the results far from subnormal floats. */
#define SOFTMAX_EXP_FLOOR (-60.0f)

/* e^x for an x that is at most 0, to within 2e-7 of itself. NaN stays NaN.
 *
 * e^x = 2^n e^r, where n is the nearest whole number to x / ln 2, and e^r is its Taylor series. */
ANYWHERE static inline float softmax_exp(float x)
{
    x = x < SOFTMAX_EXP_FLOOR ? SOFTMAX_EXP_FLOOR : x;
    const float shifted = x * 0x1.715476p0f + 0x1.8p23f; /* Its low bits now hold n. */
    const float n = shifted - 0x1.8p23f;
    const float r = x - n * 0x1.62e4p-1f - n * 0x1.7f7d1cp-20f; /* ln 2, in two parts. */
    const float from_4 = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
    const float series = 1 + (r + r * r * (1.0f / 2 + r * (1.0f / 6 + r * from_4)));
    uint32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23;
    float power;
    memcpy(&power, &bits, sizeof power);
    return power * series;
}

#endif
