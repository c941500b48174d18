#include "input/stamp.h"

#include "base/checksum.h"
#include "base/random.h"
#include "lake/loader.h"

#include <fcntl.h>
#include <sys/stat.h>

#define END_BYTES ((uint64_t)1 << 20)

static void mix(input_stamp *self, const void *data, size_t size)
{
    self->listing = XXH3_64bits_withSeed(data, size, self->listing);
}

static muster_status add_file(input_stamp *self, const input *from, size_t index,
                              muster_error *error)
{
    const char *name = from->paths.items[index];
    if (lake_is_url(name)) { /* An object cannot change without getting a new time. */
        const input_file *object = &from->files.at[index];
        const int64_t facts[] = {(int64_t)object->size, object->modified_ns};
        mix(self, name, strlen(name));
        mix(self, facts, sizeof facts);
        self->bytes += object->size;
        return MUSTER_OK;
    }
    struct stat info;
    if (input_table(from, index) != NULL || strcmp(name, "-") == 0 || stat(name, &info) != 0 ||
        !S_ISREG(info.st_mode)) {
        self->has_stream = true;
        return MUSTER_OK;
    }
    /* Of its path, only the last part and the folders that give columns count. */
    const partition *folders = &from->files.at[index].folders;
    const int64_t facts[] = {info.st_size, info.st_mtim.tv_sec, info.st_mtim.tv_nsec,
                             (int64_t)folders->counted, from->files.at[index].is_block};
    mix(self, facts, sizeof facts);
    mix(self, basename(name), strlen(basename(name)));
    for (size_t i = 0; i < folders->names.count; i++) {
        mix(self, folders->names.items[i], strlen(folders->names.items[i]));
        mix(self, folders->values.items[i], strlen(folders->values.items[i]));
    }
    self->bytes += (uint64_t)info.st_size;
    return strings_add(&self->paths, span_of(name), error);
}

muster_status input_stamp_add(input_stamp *self, const strings *operands, input_settings settings,
                              muster_error *error)
{
    job_events unseen = job_events_make(NULL, NULL);
    settings.events = &unseen;
    SCOPED(input_close) input listed = {0};
    if (input_open(&listed, operands, settings, error) != MUSTER_OK) {
        self->has_stream = true;
        return MUSTER_OK;
    }
    mix(self, &listed.paths.count, sizeof listed.paths.count);
    for (size_t i = 0; i < listed.paths.count; i++) {
        TRY(add_file(self, &listed, i, error));
    }
    return MUSTER_OK;
}

typedef struct {
    const input_stamp *stamp;
    const job_events *events;
    _Atomic uint64_t sum; /* Of a hash for each file, which depends on its number. */
} hashing;

static muster_status hash_ends(void *context, size_t index, size_t thread, muster_error *error)
{
    hashing *self = context;
    SCOPED(file_close) file in = {0};
    uint64_t size;
    uint64_t start;
    uint64_t end;
    TRY(job_events_check(self->events, error));
    TRY(file_open(&in, self->stamp->paths.items[index], O_RDONLY | O_NONBLOCK, error));
    TRY(file_size(&in, &size, error));
    const uint64_t first = MIN(size, END_BYTES);
    const uint64_t last = MIN(size - first, END_BYTES);
    TRY(checksum_of_file(&in, 0, first, &start, error));
    TRY(checksum_of_file(&in, size - last, last, &end, error));
    self->sum += random_at(random_at(start, end), index);
    return MUSTER_OK;
}

muster_status input_stamp_hash_ends(const input_stamp *self, pool *threads,
                                    const job_events *events, uint64_t *out, muster_error *error)
{
    hashing work = {.stamp = self, .events = events};
    TRY(pool_run(threads, self->paths.count, hash_ends, &work, error));
    *out = work.sum;
    return MUSTER_OK;
}

void input_stamp_free(input_stamp *self)
{
    strings_free(&self->paths);
    *self = (input_stamp){0};
}
