/* Every option of every command: its name, help, type, bounds and place in `options`. */
#ifndef MUSTER_OPTIONS_OPTION_TABLE_H
#define MUSTER_OPTIONS_OPTION_TABLE_H

#include "options/options.h"

typedef enum {
    SWITCH,
    TEXT,
    CHOICE, /* One of the words in the placeholder. */
    NAMES,  /* Separated by commas; quote a name that holds one. */
    PATHS,  /* Or other texts: one for each use. */
    COUNT,
    REAL,
    SIZE,
    DURATION,
    INTERVAL,
    WIDTHS,
} option_type;

typedef struct {
    muster_option_info info;
    unsigned commands; /* Bits of command_bit, and the marks below. */
    option_type type;
    size_t offset; /* Of its field in `options`. */
    double least;  /* The lowest value of a number. */
    double most;   /* The highest. */
} option;

/* Beside the command bits: marks an option as one of options_settings(). */
#define SHAPES (1U << 16)
#define AGREED (1U << 17) /* Two parties must have the same value. */
/* A value that is given again counts once. An option that takes one value refuses a second,
 * different one. */
#define ONCE (1U << 18)
#define MAY_BE_EMPTY (1U << 19) /* The empty text is a value. */

extern const option OPTION_TABLE[];
extern const size_t OPTION_COUNT;

/* The option called `name` of any of the commands in `bits`, or NULL. */
const option *options_find(command_bit bits, const char *name);

#endif
