/* Checks that the runtime's public functions share. */
#ifndef MUSTER_API_ARGUMENTS_H
#define MUSTER_API_ARGUMENTS_H

#include "api/job.h"

#include <muster/run.h>

/* `what` is for the message, such as "a barrier". */
MUST_USE muster_status argument_name(const char *name, const char *what, muster_error *error);
MUST_USE muster_status argument_bytes(const void *data, size_t size, const char *what, span *out,
                                      muster_error *error);

/* Copies a struct that begins with its size, or NULL, into this release's. What an older caller's
 * lacks is zero, and what a newer one's adds must be. */
MUST_USE muster_status argument_options(const void *given, void *out, size_t size,
                                        muster_error *error);

#endif
