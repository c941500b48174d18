#include "gpu/loader.h"

#include "base/module_file.h"

#include <dlfcn.h>

muster_status gpu_load(const gpu_module **out, muster_error *error)
{
    path name;
    if (!module_file_find(GPU_MODULE_FILE, &name)) {
        return FAIL(error, MUSTER_INVALID,
                    "cannot use a GPU: there is no %s in %s or in its ../lib. That needs a Muster "
                    "that was built where nvcc is, with CUDA 11.8 or later and cuBLAS",
                    GPU_MODULE_FILE, module_file_home().text);
    }
    void *library = dlopen(name.text, RTLD_NOW | RTLD_LOCAL);
    *out = library != NULL ? dlsym(library, GPU_MODULE_SYMBOL) : NULL;
    if (*out == NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "cannot use a GPU: %s. The module needs the cuBLAS that it was built with",
                    dlerror());
    }
    return (*out)->version == GPU_MODULE_VERSION
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "cannot use a GPU: %s is from another release of Muster", name.text);
}
