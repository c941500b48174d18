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

#endif
