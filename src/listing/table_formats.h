/* Recognises the data files of Delta Lake, Iceberg and Hudi tables. Such a table keeps the files
 * that it has replaced or deleted, and only its log, which Muster does not read, tells which. */
#ifndef MUSTER_LISTING_TABLE_FORMATS_H
#define MUSTER_LISTING_TABLE_FORMATS_H

#include "base/job_events.h"

/* Warns and returns true if a folder in the path or URL `name` is the root of such a table. It
 * looks only at folders that `previous`, which may be NULL, does not share with `name`. A folder
 * that cannot be examined counts as a plain one. */
bool table_formats_warn(const char *name, const char *previous, job_events *events);

#endif
