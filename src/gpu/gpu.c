#include "gpu/gpu.h"

#include "gpu/device.h"
#include "gpu/loader.h"

#define AMPERE_GENERATION 8

muster_status gpu_count(size_t wanted, size_t *count, muster_error *error)
{
    const gpu_module *module;
    TRY(gpu_load(&module, error));
    int found = 0;
    const char *failure = module->count(&found);
    if (failure != NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "cannot use a GPU: %s. Does `nvidia-smi` list one, and does "
                    "CUDA_VISIBLE_DEVICES allow it?",
                    failure);
    }
    *count = (size_t)found;
    return wanted <= *count ? MUSTER_OK
                            : FAIL(error, MUSTER_INVALID,
                                   "%zu GPU workers need a GPU each, and this process can see %d",
                                   wanted, found);
}

static muster_status check(size_t device, const char *failure, muster_error *error)
{
    return gpu_device_check(&(gpu_device){.number = device}, failure, error);
}

muster_status gpu_check_alike(size_t count, muster_error *error)
{
    const gpu_module *module;
    TRY(gpu_load(&module, error));
    char names[2][GPU_NAME_SIZE];
    for (size_t device = 0; device < count; device++) {
        TRY(check(device, module->describe((int)device, names[device > 0]), error));
        if (device > 0 && strcmp(names[0], names[1]) != 0) {
            return FAIL(error, MUSTER_INVALID,
                        "GPU 0 (%s) and GPU %zu (%s) would not give the same bytes; choose GPUs of "
                        "one model with CUDA_VISIBLE_DEVICES, or use --mode async",
                        names[0], device, names[1]);
        }
    }
    return MUSTER_OK;
}

muster_status gpu_check_bf16(muster_error *error)
{
    const gpu_module *module;
    TRY(gpu_load(&module, error));
    int generation;
    TRY(check(0, module->generation(0, &generation), error));
    return generation >= AMPERE_GENERATION
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "--precision bf16 needs a GPU of the Ampere generation or later");
}
