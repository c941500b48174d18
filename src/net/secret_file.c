#include "net/secret_file.h"

#include "base/file.h"
#include "cell/cell.h"

#define MAX_BYTES 4096
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

muster_status secret_file_read(const char *name, byte_array *storage, span *text,
                               muster_error *error)
{
    if (file_load(name, MAX_BYTES, storage, error) != MUSTER_OK ||
        ARRAY_RESERVE(storage, storage->count + 1, error) != MUSTER_OK) {
        return MUSTER_INVALID;
    }
    const span all = {storage->at, storage->count};
    if (all.size == 0) {
        return FAIL(error, MUSTER_INVALID, "%s is empty, or is a pipe and not a file", name);
    }
    if (memchr(all.data, '\0', all.size) != NULL) {
        return FAIL(error, MUSTER_INVALID, "%s is UTF-16 or is not text; save it as UTF-8", name);
    }
    const size_t skipped = cell_starts_with(all, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    *text = cell_trim((span){all.data + skipped, all.size - skipped});
    storage->at[(size_t)(text->data - all.data) + text->size] = '\0';
    return MUSTER_OK;
}
