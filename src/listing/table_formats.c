#include "listing/table_formats.h"

#include "base/file.h"
#include "lake/loader.h"
#include "listing/partition.h"

#include <fnmatch.h>

/* A search of a folder for a file of a log. */
typedef struct {
    const char *pattern; /* What the file's own name matches. */
    bool is_found;
} log_search;

/* How each format is recognised from its root. */
static const struct {
    const char *title;
    const char *data;     /* What the path of a data file begins with. */
    const char *log;      /* The folder that holds the log. */
    const char *log_file; /* If that folder's name proves nothing, a pattern for a file in it. */
} FORMATS[] = {
    {.title = "a Delta Lake", .data = "", .log = "_delta_log"},
    {.title = "a Hudi", .data = "", .log = ".hoodie"},
    {.title = "an Iceberg", .data = "data/", .log = "metadata", .log_file = "*.metadata.json*"},
};

static muster_status visit_entry(void *context, const lake_entry *entry, muster_error *error)
{
    log_search *self = context;
    self->is_found |= self->pattern == NULL ? entry->is_folder
                                            : fnmatch(self->pattern, basename(entry->url), 0) == 0;
    return MUSTER_OK;
}

/* Whether `folder` exists and, unless `pattern` is NULL, holds a file that matches it. */
static bool holds_log(const char *folder, const char *pattern)
{
    muster_error ignored;
    if (lake_is_url(folder)) {
        log_search search = {.pattern = pattern};
        const lake_module *module;
        return lake_load(folder, &module, &ignored) == MUSTER_OK &&
               module->list(folder, pattern != NULL ? LAKE_LIST_CHILDREN : LAKE_LIST_ITSELF,
                            (lake_visitor){.context = &search, .visit = visit_entry},
                            &ignored) == MUSTER_OK &&
               search.is_found;
    }
    SCOPED(strings_free) strings names = {0};
    if (pattern == NULL || directory_list(folder, &names, &ignored) != MUSTER_OK) {
        return pattern == NULL && path_is_directory(folder);
    }
    for (size_t i = 0; i < names.count; i++) {
        if (fnmatch(pattern, names.items[i], 0) == 0) {
            return true;
        }
    }
    return false;
}

/* Looks at the folder that the first `size` bytes of `name` stand for. */
static bool warn_of_root(const char *name, size_t size, job_events *events)
{
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        const path log = path_format("%.*s%s", (int)size, name, FORMATS[i].log);
        if (strncmp(name + size, FORMATS[i].data, strlen(FORMATS[i].data)) == 0 &&
            holds_log(log.text, FORMATS[i].log_file)) {
            job_events_warn(events,
                            "%s is the log of %s table, and Muster does not read it. All the data "
                            "files count, so rows that the table has deleted, updated or compacted "
                            "may be read, some more than once; export its current rows to plain "
                            "Parquet",
                            log.text, FORMATS[i].title);
            return true;
        }
    }
    return false;
}

bool table_formats_warn(const char *name, const char *previous, job_events *events)
{
    /* The outermost folder is the bucket, or the working directory or / on a disk. */
    const size_t scheme = lake_is_url(name) ? strlen("s3://") : 0;
    if (scheme == 0 && name[0] != '/' && previous == NULL && warn_of_root(name, 0, events)) {
        return true;
    }
    for (const char *part = name + scheme, *slash; (slash = strchr(part, '/')) != NULL;
         part = slash + 1) {
        const size_t size = (size_t)(slash + 1 - name);
        const bool is_known = previous != NULL && strncmp(name, previous, size) == 0;
        if (!is_known && !partition_is_folder((span){part, (size_t)(slash - part)}) &&
            warn_of_root(name, size, events)) {
            return true;
        }
    }
    return false;
}
