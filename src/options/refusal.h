/* Tables of the flags that a kind of run cannot take. */
#ifndef MUSTER_OPTIONS_REFUSAL_H
#define MUSTER_OPTIONS_REFUSAL_H

#include "base/error.h"

typedef struct {
    bool is_given;      /* The user has given it. */
    const char *flag;   /* As the message is to name it. */
    const char *reason; /* Why it cannot apply. */
} refusal;

/* Fails with `opening`, the flag and its reason, for the first flag of the table that is given. */
MUST_USE static inline muster_status refuse_given(const char *opening, const refusal *refused,
                                                  size_t count, muster_error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (refused[i].is_given) {
            return FAIL(error, MUSTER_INVALID, "%s%s: %s", opening, refused[i].flag,
                        refused[i].reason);
        }
    }
    return MUSTER_OK;
}

#endif
