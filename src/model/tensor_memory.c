#include "model/tensor_memory.h"

#include "base/file.h"
#include "base/machine.h"
#include "model/temporary_directory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

static muster_status map_scratch(size_t size, pages *out, muster_error *error)
{
    SCOPED(file_close) file scratch = {0};
    TRY(file_scratch(&scratch, temporary_directory(), error));
    /* Without the space, a write to the mapping would end the process. */
    errno = posix_fallocate(scratch.descriptor, 0, (off_t)size);
    void *at = errno == 0
                   ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, scratch.descriptor, 0)
                   : MAP_FAILED;
    if (at == MAP_FAILED) {
        return FAIL_SYSTEM(error, "make room in", scratch.name.text);
    }
    *out = (pages){.at = at, .size = size};
    return MUSTER_OK;
}

muster_status tensor_memory_reserve(size_t size, pages *out, muster_error *error)
{
    const size_t needed = round_up(size, PAGES_HUGE);
    if (out->size > needed) {
        pages_free(&(pages){.at = out->at + needed, .size = out->size - needed});
        out->size = needed;
    }
    if (size <= machine_memory() / 2 && pages_reserve(out, size, error) == MUSTER_OK) {
        return MUSTER_OK;
    }
    pages_free(out);
    const muster_status status = map_scratch(size, out, error);
    return status == MUSTER_OK ? MUSTER_OK
                               : FAIL(error, status,
                                      "the model is too large for memory, so set TMPDIR to a "
                                      "directory with %s free: %s",
                                      text_size(size).text, error->text);
}
