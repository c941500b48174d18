#include "gpu/device.h"

#include "base/text.h"
#include "gpu/loader.h"

muster_status gpu_device_open(gpu_device *self, size_t number, muster_error *error)
{
    const gpu_module *module;
    TRY(gpu_load(&module, error));
    *self = (gpu_device){.module = module, .number = number, .transfer.kind = GPU_MEMORY_PINNED};
    return gpu_device_check(self, module->open((int)number, &self->lane), error);
}

muster_status gpu_device_check(const gpu_device *self, const char *failure, muster_error *error)
{
    if (failure == NULL) {
        return MUSTER_OK;
    }
    return FAIL(error, MUSTER_IO,
                "GPU %zu failed: %s. Nothing that was saved is lost; if `nvidia-smi` shows the GPU "
                "as working and free, run the same command again",
                self->number, failure);
}

muster_status gpu_device_wait(const gpu_device *self, muster_error *error)
{
    return gpu_device_check(self, self->module->wait(self->lane), error);
}

static muster_status reserve_transfer(gpu_device *self, muster_error *error)
{
    return gpu_block_reserve(&self->transfer, self, GPU_TRANSFER_BYTES, "end other processes",
                             error);
}

muster_status gpu_writer_flush(gpu_writer *self, muster_error *error)
{
    const gpu_device *device = self->device;
    if (self->waiting == 0) {
        return MUSTER_OK;
    }
    device->module->copy(device->lane, self->to, device->transfer.at, self->waiting);
    self->to += self->waiting;
    self->waiting = 0;
    return gpu_device_wait(device, error);
}

muster_status gpu_writer_add(gpu_writer *self, const void *from, size_t size, muster_error *error)
{
    TRY(reserve_transfer(self->device, error));
    for (size_t done = 0, part; done < size; done += part) {
        part = MIN(GPU_TRANSFER_BYTES - self->waiting, size - done);
        memcpy(self->device->transfer.at + self->waiting, (const char *)from + done, part);
        self->waiting += part;
        TRY(self->waiting == GPU_TRANSFER_BYTES ? gpu_writer_flush(self, error) : MUSTER_OK);
    }
    return MUSTER_OK;
}

muster_status gpu_device_write(gpu_device *self, const void *to, const void *from, size_t size,
                               muster_error *error)
{
    gpu_writer writer = {.device = self, .to = (char *)to};
    TRY(gpu_writer_add(&writer, from, size, error));
    return gpu_writer_flush(&writer, error);
}

muster_status gpu_device_read(gpu_device *self, void *to, const void *from, size_t size,
                              muster_error *error)
{
    TRY(reserve_transfer(self, error));
    for (size_t done = 0; done < size; done += GPU_TRANSFER_BYTES) {
        const size_t part = MIN(GPU_TRANSFER_BYTES, size - done);
        self->module->copy(self->lane, self->transfer.at, (const char *)from + done, part);
        TRY(gpu_device_wait(self, error));
        memcpy((char *)to + done, self->transfer.at, part);
    }
    return MUSTER_OK;
}

muster_status gpu_block_reserve(gpu_block *self, const gpu_device *on, size_t size,
                                const char *advice, muster_error *error)
{
    size = MAX(size, GPU_ALIGNMENT);
    if (size <= self->size) {
        return MUSTER_OK;
    }
    gpu_block_free(self, on);
    const char *failure = on->module->allocate(on->lane, self->kind, size, &self->at);
    self->size = failure == NULL ? size : 0;
    if (failure == NULL || strcmp(failure, GPU_OUT_OF_MEMORY) != 0) {
        return gpu_device_check(on, failure, error);
    }
    if (self->kind == GPU_MEMORY_PINNED) {
        return FAIL(error, MUSTER_NO_MEMORY, "the host cannot pin %s more memory for GPU %zu; %s",
                    text_size(size).text, on->number, advice);
    }
    return FAIL(error, MUSTER_NO_MEMORY, "GPU %zu is out of memory, and needs %s more; %s",
                on->number, text_size(size).text, advice);
}

muster_status gpu_block_grow(gpu_block *self, const gpu_device *on, size_t size, const char *advice,
                             muster_error *error)
{
    return gpu_block_reserve(self, on, size > self->size ? size + size / 8 : size, advice, error);
}

void gpu_block_free(gpu_block *self, const gpu_device *on)
{
    if (self->at != NULL) {
        on->module->release((int)on->number, self->kind, self->at);
    }
    *self = (gpu_block){.kind = self->kind};
}

void gpu_device_close(gpu_device *self)
{
    if (self->module != NULL) {
        self->module->close(self->lane);
        gpu_block_free(&self->transfer, self);
    }
    *self = (gpu_device){0};
}
