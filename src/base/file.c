#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#define AT_END UINT64_MAX
#define WRITEBACK_MIN_BYTES (128 << 10)

path path_format(const char *format, ...)
{
    path out;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out.text, sizeof out.text, format, arguments);
    va_end(arguments);
    return out;
}

path path_join(const char *directory, const char *name)
{
    const size_t size = strlen(directory);
    return path_format(size > 0 && directory[size - 1] == '/' ? "%s%s" : "%s/%s", directory, name);
}

static path path_parent(const char *name)
{
    path copy = path_format("%s", name);
    return path_format("%s", dirname(copy.text));
}

bool path_exists(const char *name)
{
    return access(name, F_OK) == 0 ||
           (errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG);
}

/* An NFS client asks the server about a directory whenever it is opened, and if it has changed,
 * forgets what the names in it led to. */
static void reopen_directory(const char *name)
{
    const int descriptor = open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor >= 0) {
        close(descriptor);
    }
}

void path_refresh(const char *name)
{
    path prefix = path_format("%s/", name);
    reopen_directory(name[0] == '/' ? "/" : ".");
    for (char *end = strchr(prefix.text + 1, '/'); end != NULL; end = strchr(end + 1, '/')) {
        *end = '\0';
        reopen_directory(prefix.text);
        *end = '/';
    }
}

bool path_is_directory(const char *name)
{
    struct stat info;
    return stat(name, &info) == 0 && S_ISDIR(info.st_mode);
}

bool path_is_same(const char *one, const char *other)
{
    struct stat a;
    struct stat b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

muster_status file_open(file *out, const char *name, int flags, muster_error *error)
{
    out->name = path_format("%s", name);
    out->descriptor = open(name, flags | O_CLOEXEC, 0666);
    out->is_open = out->descriptor >= 0;
    return out->is_open ? MUSTER_OK : FAIL_SYSTEM(error, flags & O_CREAT ? "create" : "open", name);
}

muster_status file_create(file *out, const char *name, muster_error *error)
{
    return file_open(out, name, O_RDWR | O_CREAT | O_TRUNC, error);
}

muster_status file_scratch(file *out, const char *directory, muster_error *error)
{
    path name = path_join(directory, ".scratch-XXXXXX");
    out->name = path_format("a scratch file in %s", directory);
    out->descriptor = mkostemp(name.text, O_CLOEXEC);
    out->is_open = out->descriptor >= 0;
    if (!out->is_open) {
        return FAIL_SYSTEM(error, "create", out->name.text);
    }
    unlink(name.text);
    return MUSTER_OK;
}

muster_status file_size(const file *self, uint64_t *size, muster_error *error)
{
    struct stat info;
    if (fstat(self->descriptor, &info) != 0) {
        return FAIL_SYSTEM(error, "examine", self->name.text);
    }
    *size = (uint64_t)info.st_size;
    return MUSTER_OK;
}

muster_status file_read_at(const file *self, uint64_t offset, void *data, size_t size,
                           muster_error *error)
{
    for (size_t done = 0; done < size;) {
        const ssize_t count =
            pread(self->descriptor, (char *)data + done, size - done, (off_t)(offset + done));
        if (count == 0) {
            return FAIL(error, MUSTER_DAMAGED, "%s is cut short", self->name.text);
        }
        if (count < 0 && errno != EINTR) {
            return FAIL_SYSTEM(error, "read", self->name.text);
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return MUSTER_OK;
}

muster_status file_write_at(const file *self, uint64_t offset, const void *data, size_t size,
                            muster_error *error)
{
    for (size_t done = 0; done < size;) {
        const char *rest = (const char *)data + done;
        const ssize_t count =
            offset == AT_END ? write(self->descriptor, rest, size - done)
                             : pwrite(self->descriptor, rest, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR) {
            return FAIL_SYSTEM(error, "write", self->name.text);
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return MUSTER_OK;
}

muster_status file_write(const file *self, const void *data, size_t size, muster_error *error)
{
    return file_write_at(self, AT_END, data, size, error);
}

void file_start_writeback(const file *self, uint64_t offset, uint64_t size)
{
    if (size >= WRITEBACK_MIN_BYTES) {
        sync_file_range(self->descriptor, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
    }
}

muster_status file_sync(const file *self, muster_error *error)
{
    /* A failed sync is not retried: the kernel may already have dropped the pages. */
    return fsync(self->descriptor) == 0 ? MUSTER_OK : FAIL_SYSTEM(error, "sync", self->name.text);
}

muster_status file_finish(file *self, muster_error *error)
{
    const muster_status status = file_sync(self, error);
    if (status != MUSTER_OK) {
        file_close(self);
        return status;
    }
    self->is_open = false;
    return close(self->descriptor) == 0 ? MUSTER_OK : FAIL_SYSTEM(error, "close", self->name.text);
}

muster_status file_close_written(file *self, muster_error *error)
{
    const bool was_open = self->is_open;
    self->is_open = false;
    return !was_open || close(self->descriptor) == 0 ? MUSTER_OK
                                                     : FAIL_SYSTEM(error, "close", self->name.text);
}

void file_close(file *self)
{
    if (self->is_open) {
        close(self->descriptor);
    }
    self->is_open = false;
}

muster_status file_commit(const char *draft, const char *name, muster_error *error)
{
    struct stat before;
    struct stat after;
    if (lstat(draft, &before) != 0) {
        return FAIL_SYSTEM(error, "commit", name);
    }
    if (rename(draft, name) != 0) {
        /* NFS repeats a rename whose answer was lost, and reports that the repeat failed. */
        const muster_status status = FAIL_SYSTEM(error, "commit", name);
        if (lstat(name, &after) != 0 || after.st_ino != before.st_ino) {
            return status;
        }
    }
    return directory_sync(path_parent(name).text, error);
}

muster_status file_save(const char *name, span content, muster_error *error)
{
    SCOPED(file_close) file out = {0};
    TRY(file_create(&out, name, error));
    TRY(file_write(&out, content.data, content.size, error));
    return file_finish(&out, error);
}

muster_status file_load(const char *name, size_t limit, byte_array *out, muster_error *error)
{
    SCOPED(file_close) file in = {0};
    uint64_t size;
    TRY(file_open(&in, name, O_RDONLY, error));
    TRY(file_size(&in, &size, error));
    if (size > limit) {
        return FAIL(error, MUSTER_DAMAGED, "%s is larger than %s", name, text_size(limit).text);
    }
    TRY(ARRAY_RESERVE(out, size, error));
    out->count = size;
    return file_read_at(&in, 0, out->at, size, error);
}

muster_status directory_make(const char *name, muster_error *error)
{
    path prefix = path_format("%s/", name);
    path_refresh(name);
    for (char *end = strchr(prefix.text + 1, '/'); end != NULL; end = strchr(end + 1, '/')) {
        *end = '\0';
        if (mkdir(prefix.text, 0777) == 0) {
            TRY(directory_sync(path_parent(prefix.text).text, error));
        } else {
            const muster_status status = FAIL_SYSTEM(error, "create the directory", prefix.text);
            if (!path_is_directory(prefix.text)) {
                return status;
            }
        }
        *end = '/';
    }
    /* The loop never reaches the end of a name that is empty or too long. */
    return path_is_directory(name) ? MUSTER_OK : FAIL_SYSTEM(error, "create the directory", name);
}

muster_status directory_sync(const char *name, muster_error *error)
{
    SCOPED(file_close) file directory = {0};
    TRY(file_open(&directory, name, O_RDONLY | O_DIRECTORY, error));
    /* EINVAL means that this file system cannot sync a directory, which is no failure to write. */
    return fsync(directory.descriptor) == 0 || errno == EINVAL ? MUSTER_OK
                                                               : FAIL_SYSTEM(error, "sync", name);
}

muster_status directory_list(const char *name, strings *out, muster_error *error)
{
    uv_fs_t listing; /* libuv sorts it by strcmp(), and leaves out "." and "..". */
    const int count = uv_fs_scandir(NULL, &listing, name, 0, NULL);
    errno = -count;
    muster_status status =
        count >= 0 || count == UV_ENOENT ? MUSTER_OK : FAIL_SYSTEM(error, "list", name);
    for (uv_dirent_t entry; status == MUSTER_OK && uv_fs_scandir_next(&listing, &entry) == 0;) {
        status = strings_add(out, span_of(entry.name), error);
    }
    uv_fs_req_cleanup(&listing);
    return status;
}

static int remove_entry(const char *name, const struct stat *info, int type, struct FTW *walk)
{
    remove(name);
    return 0;
}

void path_remove(const char *name)
{
    nftw(name, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}
