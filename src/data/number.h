/* Numbers as people write them: 1234.5, 1,234.5, 1.234,5, 1 234,5, 1e3, $12, 12%, (12), 12-.
 *
 * Nearly every spelling has one reading. The exception is one mark followed by exactly three
 * digits, as in 1,234: there the file's style decides, and if it cannot, the cell is ambiguous. */
#ifndef MUSTER_DATA_NUMBER_H
#define MUSTER_DATA_NUMBER_H

#include "base/text.h"

typedef enum {
    STYLE_POINT,        /* 1.234 is about one; 1,234 is about a thousand. */
    STYLE_COMMA,        /* The reverse. */
    STYLE_LIKELY_POINT, /* 1.234 is about one; 1,234 is ambiguous. */
    STYLE_UNKNOWN,      /* Both are ambiguous. */
} number_style;

typedef struct {
    enum {
        NUMBER_TEXT,
        NUMBER_MISSING,
        NUMBER_AMBIGUOUS,
        NUMBER_VALID,
    } kind;
    double value;    /* Never NaN or -0. May be infinite. */
    char shows_mark; /* With STYLE_UNKNOWN: the decimal mark that this spelling proves, or 0. */
    bool is_code;    /* Digits that a double would spoil: leading zeros, or more than 15. */
} numeral;

/* `text` is trimmed. */
numeral number_read(span text, number_style style);

/* Reads 0 to 8 bytes that are all digits, without branching on their count. Loads 8 bytes. */
static inline bool number_read_digits(span text, uint64_t *value)
{
    uint64_t digits;
    memcpy(&digits, text.data, sizeof digits);
    const unsigned half_shift = 32 - 4 * (unsigned)text.size;
    digits = (digits ^ UINT64_C(0x3030303030303030)) << half_shift << half_shift;
    const uint64_t over_nine =
        ((digits + UINT64_C(0x7676767676767676)) | digits) & UINT64_C(0x8080808080808080);
    digits = (digits * 10 + (digits >> 8)) & UINT64_C(0x00ff00ff00ff00ff);
    digits = (digits * 100 + (digits >> 16)) & UINT64_C(0x0000ffff0000ffff);
    *value = (digits * 10000 + (digits >> 32)) & UINT32_MAX;
    return over_nine == 0;
}

#endif
