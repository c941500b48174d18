/* The one error convention: return a status, and say what, where and what to do in `error`. */
#ifndef MUSTER_BASE_ERROR_H
#define MUSTER_BASE_ERROR_H

#include <muster/muster.h>

#include <assert.h>
#include <stdbool.h>
#include <stdint.h>

#define MUST_USE MUSTER_MUST_USE
#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Before a local variable: calls `release(&variable)` wherever its block is left, after any
 * returned expression has been evaluated. The variable must have a value that `release` accepts
 * from its declaration on. jansson's json_auto_t is the same for a JSON value. */
#define SCOPED(release) __attribute__((cleanup(release)))

/* Returns a failure to the caller. All that the function has to release must be SCOPED. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const muster_status tried = (call);                                                        \
        if (tried != MUSTER_OK) {                                                                  \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

/* The arguments may include error->text itself, to add context to a message. */
PRINTF_LIKE(2) void error_format(muster_error *error, const char *format, ...);

/* Writes "cannot VERB PATH: cause of errno". */
void error_format_system(muster_error *error, const char *verb, const char *path);

/* These are macros so that compilers and analysers see which status comes back. */
#define FAIL(error, status, ...) (error_format(error, __VA_ARGS__), (muster_status)(status))
#define FAIL_SYSTEM(error, verb, path)                                                             \
    (error_format_system(error, verb, path), (muster_status)MUSTER_IO)
#define FAIL_MEMORY(error) FAIL(error, MUSTER_NO_MEMORY, "out of memory")

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "stored and sent numbers are raw");

#endif
