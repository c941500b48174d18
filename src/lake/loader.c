#include "lake/loader.h"

#include "base/module_file.h"

#include <curl/curl.h>
#include <dlfcn.h>

/* What running Arrow brings into memory of its libraries. */
#define CODE_BYTES ((uint64_t)24 << 20)
/* Enough for a small file. Arrow gets this much under any limit. */
#define LEAST_SESSION_BYTES ((uint64_t)4 << 20)

#define NEEDS_MODULE "%s needs Muster's module for Parquet, ORC, Arrow IPC and S3"

bool lake_is_url(const char *name)
{
    return strncmp(name, "s3://", strlen("s3://")) == 0;
}

static muster_status open_module(const char *name, const lake_module **out, muster_error *error)
{
    path found;
    if (!module_file_find(LAKE_MODULE_FILE, &found)) {
        return FAIL(error, MUSTER_INVALID,
                    NEEDS_MODULE ", and there is no " LAKE_MODULE_FILE " in %s or in its ../lib; "
                                 "install Muster with pip, or run `scripts/setup arrow` in its "
                                 "source and build it again",
                    name, module_file_home().text);
    }
    void *library = dlopen(found.text, RTLD_NOW | RTLD_LOCAL);
    *out = library != NULL ? dlsym(library, LAKE_MODULE_SYMBOL) : NULL;
    if (*out == NULL) {
        return FAIL(error, MUSTER_INVALID,
                    NEEDS_MODULE ", which cannot be loaded: %s; it needs the release of Arrow that "
                                 "it was built with, so build or install Muster again",
                    name, dlerror());
    }
    return (*out)->version == LAKE_MODULE_VERSION
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, NEEDS_MODULE ", and %s is from another release", name,
                      found.text);
}

muster_status lake_load(const char *name, const lake_module **out, muster_error *error)
{
    static const lake_module *_Atomic loaded;
    *out = loaded;
    if (*out == NULL) {
        TRY(open_module(name, out, error));
        loaded = *out;
    }
    if (!lake_is_url(name)) {
        return MUSTER_OK;
    }
    if (strcspn(name + strlen("s3://"), "/") == 0) {
        return FAIL(error, MUSTER_INVALID, "%s names no bucket", name);
    }
    const char *bundle = getenv("AWS_CA_BUNDLE");
    return (*out)->start_s3(bundle != NULL ? bundle : curl_version_info(CURLVERSION_NOW)->cainfo,
                            error);
}

muster_status lake_pass_prepare(lake_pass *self, const char *name, muster_error *error)
{
    TRY(lake_load(name, &self->module, error));
    /* A quarter is for what Arrow does not count, and for the words of its dictionaries. */
    const uint64_t counted = (self->memory_bytes - MIN(self->memory_bytes, CODE_BYTES)) / 4 * 3;
    return self->session != NULL ? MUSTER_OK
                                 : self->module->open_session(MAX(counted, LEAST_SESSION_BYTES),
                                                              &self->session, error);
}

void lake_pass_close(lake_pass *self)
{
    if (self->session != NULL) {
        self->module->close_session(self->session);
    }
    self->session = NULL;
}
