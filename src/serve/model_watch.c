#include "serve/model_watch.h"

#include "base/file.h"
#include "base/machine.h"
#include "model/model_format.h"

#include <sys/stat.h>

#define POLLS_PER_REFRESH 200 /* NFS shows another host's new file only after path_refresh(). */
#define SETTLING_MS 50 /* A file that has changed more lately may be in the middle of a copy. */
#define RETRY_MS 5000

static uint64_t nanoseconds_of(struct timespec time)
{
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

static file_version find_version(const char *run)
{
    struct stat info;
    if (stat(path_is_directory(run) ? path_join(run, MODEL_FILE_NAME).text : run, &info) != 0) {
        return (file_version){0};
    }
    return (file_version){.device = info.st_dev,
                          .inode = info.st_ino,
                          .links = info.st_nlink,
                          .size = (uint64_t)info.st_size,
                          .modified_ns = nanoseconds_of(info.st_mtim),
                          .changed_ns = nanoseconds_of(info.st_ctim)};
}

static bool is_same(file_version one, file_version other)
{
    return memcmp(&one, &other, sizeof one) == 0;
}

model_watch model_watch_start(const char *run)
{
    const file_version now = find_version(run);
    return (model_watch){.run = run, .seen = now, .tried = now};
}

bool model_watch_poll(model_watch *self)
{
    if (self->polls++ % POLLS_PER_REFRESH == 0) {
        path_refresh(self->run);
    }
    const file_version before = self->seen;
    self->seen = find_version(self->run);
    self->seen_ms = is_same(self->seen, before) ? self->seen_ms : clock_ms();
    const bool is_new = !is_same(self->seen, self->tried);
    const bool is_due = is_new || (self->retry_ms != 0 && clock_ms() >= self->retry_ms);
    /* A followed run gives each file a second name, among its layers, once that file is whole. */
    const bool is_settled = self->seen.links > 1 || clock_ms() >= self->seen_ms + SETTLING_MS;
    /* A run has no model for as long as `train --fresh` takes. */
    if (!is_due || !is_settled || is_same(self->seen, (file_version){0})) {
        return false;
    }
    if (is_new) {
        self->refusal.text[0] = '\0';
    }
    self->tried = self->seen;
    self->retry_ms = 0;
    return true;
}

bool model_watch_refuse(model_watch *self, muster_status status, const muster_error *why)
{
    const bool is_new = strcmp(self->refusal.text, why->text) != 0;
    self->refusal = *why;
    self->retry_ms = status != MUSTER_DAMAGED ? clock_ms() + RETRY_MS : 0;
    return is_new;
}
