#include "process/devices.h"

#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

/* As CUDA reads it: indices or UUIDs, up to the first entry that is neither, such as -1. */
static muster_status list_visible(const char *list, strings *out, muster_error *error)
{
    for (const char *at = list + strspn(list, " "); *at != '\0'; at += strspn(at, ", ")) {
        const span entry = {at, strcspn(at, ", ")};
        const short_text name = text_format("%.*s", (int)entry.size, at);
        if (entry.size == 0 || (strspn(at, "0123456789") != entry.size &&
                                strncmp(at, "GPU-", 4) != 0 && strncmp(at, "MIG-", 4) != 0)) {
            break;
        }
        if (strings_find(out, name.text) == out->count) {
            TRY(strings_add(out, entry, error));
        }
        at += entry.size;
    }
    return MUSTER_OK;
}

/* A control group hides a device by refusing to open it, and CUDA numbers the rest from 0. */
static muster_status list_present(strings *out, muster_error *error)
{
    SCOPED(globfree) glob_t found = {0};
    glob("/dev/nvidia[0-9]*", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const int device = open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        if (device >= 0) {
            close(device);
            TRY(strings_add(out, span_of(text_count(out->count).text), error));
        }
    }
    return MUSTER_OK;
}

muster_status devices_choose(size_t count, size_t local_rank, strings *out, muster_error *error)
{
    if (count == 0) {
        return MUSTER_OK;
    }
    SCOPED(strings_free) strings all = {0};
    const char *visible = getenv(DEVICES_VARIABLE);
    TRY(visible != NULL ? list_visible(visible, &all, error) : list_present(&all, error));
    if (all.count < count) {
        return FAIL(error, MUSTER_INVALID, "%zu GPU worker%s need%s a GPU each, and %s %zu", count,
                    count == 1 ? "" : "s", count == 1 ? "s" : "",
                    visible != NULL ? DEVICES_VARIABLE " lists" : "this machine has", all.count);
    }
    for (size_t i = 0; i < count; i++) {
        TRY(strings_add(out, span_of(all.items[(local_rank * count + i) % all.count]), error));
    }
    return MUSTER_OK;
}
