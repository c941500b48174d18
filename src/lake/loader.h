/* Loads the Arrow module when a file first needs it. Without it, local text can still be read. */
#ifndef MUSTER_LAKE_LOADER_H
#define MUSTER_LAKE_LOADER_H

#include "base/error.h"
#include "lake/module.h"

/* Whether `name` is an s3:// URL. */
bool lake_is_url(const char *name);

/* Gives the module, ready for the file or the URL `name`. If it is missing, the message says how to
 * get it. Any thread may call this, and the module stays loaded. */
MUST_USE muster_status lake_load(const char *name, const lake_module **out, muster_error *error);

/* What one pass over the input has of the module. Set the first field. */
typedef struct {
    uint64_t memory_bytes;     /* For all that Arrow takes, its code too. */
    const lake_module *module; /* NULL until a file needs it. */
    lake_session *session;     /* Likewise. */
} lake_pass;

/* As lake_load(), and opens the session unless that has been done. */
MUST_USE muster_status lake_pass_prepare(lake_pass *self, const char *name, muster_error *error);

/* Call it after closing the pass's files and releasing their batches. */
void lake_pass_close(lake_pass *self);

#endif
