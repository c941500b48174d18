#include "input/input.h"

#include "input/dialect.h"
#include "input/join_files.h"
#include "input/signature.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_DEPTH 16
#define SIGNATURE_BYTES 4096
#define STOP_POLL_MS 50

/* Tables are named so, or have no extension at all, like Hadoop's part-00000. */
static bool is_table_name(const char *entry)
{
    static const char *const extensions[] = {".csv", ".tsv", ".tab", ".psv", ".txt"};
    span name = span_of(entry);
    if (signature_has_extension(name, ".gz") || signature_has_extension(name, ".zst")) {
        name.size = (size_t)(strrchr(entry, '.') - entry);
    }
    for (size_t i = 0; i < COUNT_OF(extensions); i++) {
        if (signature_has_extension(name, extensions[i])) {
            return true;
        }
    }
    return memchr(name.data, '.', name.size) == NULL;
}

static muster_status add_path(input *self, const char *name, size_t folders_at, muster_error *error)
{
    const input_file added = {.copy = -1, .is_block = join_block_is(name)};
    TRY(ARRAY_APPEND(&self->files, &added, 1, error));
    if (arrow_tables_find(self->settings.tables, name) == NULL) {
        TRY(partition_read(&self->files.at[self->paths.count].folders, name, folders_at, error));
    }
    return strings_add(&self->paths, span_of(name), error);
}

bool input_passes_over(const char *entry, bool is_directory, rules_version rules)
{
    const bool is_partition =
        is_directory && rules != RULES_1 && partition_is_folder(span_of(entry));
    return entry[0] == '.' || (entry[0] == '_' && !is_partition);
}

/* Says that a file in a directory is not read, and names its format if it is an archive. */
static void note_left_out(input *self, const char *name)
{
    char start[SIGNATURE_BYTES] = {0};
    ssize_t size = 0;
    struct stat info;
    file opened;
    muster_error cause;
    if (stat(name, &info) == 0 && S_ISREG(info.st_mode) &&
        file_open(&opened, name, O_RDONLY, &cause) == MUSTER_OK) {
        size = read(opened.descriptor, start, sizeof start);
        file_close(&opened);
    }
    const span bytes = {start, size > 0 ? (size_t)size : 0};
    if (signature_is_gzip(bytes) || signature_is_zstd(bytes) ||
        signature_check(name, bytes, &cause) == MUSTER_OK) {
        job_events_note(self->settings.events, "left out %s: it is not named like a table", name);
    } else {
        self->last_archive = cause;
        job_events_note(self->settings.events, "left out a file: %s", cause.text);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH */
static muster_status add_directory(input *self, const char *name, size_t folders_at, int depth,
                                   muster_error *error)
{
    if (depth > MAX_DEPTH) {
        return FAIL(error, MUSTER_INVALID, "directories nest more than %d deep at %s", MAX_DEPTH,
                    name);
    }
    strings entries = {0};
    muster_status status = directory_list(name, &entries, error);
    for (size_t i = 0; status == MUSTER_OK && i < entries.count; i++) {
        const char *entry = entries.items[i];
        const path inner = path_join(name, entry);
        const bool is_directory = path_is_directory(inner.text);
        const char *output = self->settings.output;
        if (input_passes_over(entry, is_directory, self->settings.rules) ||
            (is_directory && output != NULL && path_is_same(inner.text, output))) {
            continue;
        }
        if (is_directory) {
            status = add_directory(self, inner.text, folders_at, depth + 1, error);
        } else if (is_table_name(entry)) {
            status = add_path(self, inner.text, folders_at, error);
        } else {
            note_left_out(self, inner.text);
        }
    }
    strings_free(&entries);
    return status;
}

/* The first file whose folders do not give the column `name`, or the count of files. */
static size_t first_without(const input *self, const char *name)
{
    for (size_t i = 0; i < self->files.count; i++) {
        const partition *folders = &self->files.at[i].folders;
        if (strings_find(&folders->names, name) >= folders->counted) {
            return i;
        }
    }
    return self->files.count;
}

/* The first file's folders hold all that can be shared. Later ones are searched only for a
 * difference to tell of. */
static muster_status find_shared_folders(input *self, muster_error *error)
{
    strings *shared = &self->shared_folders;
    bool has_told = false;
    for (size_t i = 0; i < self->files.count && !has_told; i++) {
        const partition *folders = &self->files.at[i].folders;
        for (size_t j = 0; j < folders->counted; j++) {
            const char *name = folders->names.items[j];
            if (strings_find(shared, name) < shared->count) {
                continue;
            }
            const size_t without = first_without(self, name);
            if (without == self->files.count) {
                TRY(strings_add(shared, span_of(name), error));
            } else if (!has_told) {
                has_told = true;
                job_events_note(self->settings.events,
                                "%s is in a partition folder for column \"%s\" and %s is not, so "
                                "those folders add no column to the input",
                                input_name(self, i), text_excerpt(span_of(name)).text,
                                input_name(self, without));
            }
        }
    }
    return MUSTER_OK;
}

/* The length of the deepest directory that the operands which are paths have in common as they
 * are typed, or SIZE_MAX if only one is a path. */
static size_t common_directory(const strings *operands, const arrow_tables *tables)
{
    const char *first = NULL;
    size_t common = SIZE_MAX;
    for (size_t i = 0; i < operands->count; i++) {
        const char *name = operands->items[i];
        if (strcmp(name, "-") == 0 || arrow_tables_find(tables, name) != NULL) {
            continue;
        }
        if (first != NULL) {
            size_t shared = 0;
            for (size_t at = 0; name[at] != '\0' && name[at] == first[at]; at++) {
                shared = name[at] == '/' ? at + 1 : shared;
            }
            common = MIN(common, shared);
        }
        first = first != NULL ? first : name;
    }
    return common;
}

muster_status input_open(input *self, const strings *operands, input_settings settings,
                         muster_error *error)
{
    self->settings = settings;
    file_dialect given;
    TRY(dialect_parse(settings.separator, settings.quoting, &given, error));
    /* Every folder below the common directory counts, as it would if that had been named. */
    const size_t common =
        settings.rules != RULES_1 ? common_directory(operands, settings.tables) : SIZE_MAX;
    for (size_t i = 0; i < operands->count; i++) {
        const char *name = operands->items[i];
        const size_t before = self->paths.count;
        if (strcmp(name, "-") == 0) {
            if (strings_find(&self->paths, name) < before) {
                return FAIL(error, MUSTER_INVALID, "standard input (-) can be given only once");
            }
        } else if (arrow_tables_find(settings.tables, name) != NULL) {
            arrow_tables_find(settings.tables, name)->rules = settings.rules;
            TRY(add_path(self, name, strlen(name), error));
            continue;
        } else if (access(name, R_OK) != 0) {
            error_format_system(error, "read", name);
            return MUSTER_INVALID;
        } else if (path_is_directory(name)) {
            self->last_archive.text[0] = '\0';
            TRY(add_directory(self, name, MIN(common, partition_start(name, true)), 0, error));
            if (self->paths.count == before) {
                return FAIL(error, MUSTER_INVALID, "%s holds no .csv, .tsv or .txt file%s%s", name,
                            self->last_archive.text[0] != '\0' ? "; " : "",
                            self->last_archive.text);
            }
            continue;
        }
        TRY(add_path(self, name, MIN(common, partition_start(name, false)), error));
    }
    return settings.rules != RULES_1 ? find_shared_folders(self, error) : MUSTER_OK;
}

void input_leave_out(input *self, const strings *names)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->paths.count; i++) {
        if (strings_find(names, self->paths.items[i]) < names->count) {
            free(self->paths.items[i]);
            partition_free(&self->files.at[i].folders);
        } else {
            self->paths.items[kept] = self->paths.items[i];
            self->files.at[kept++] = self->files.at[i];
        }
    }
    self->paths.count = self->files.count = kept;
}

const char *input_name(const input *self, size_t index)
{
    const char *name = self->paths.items[index];
    return strcmp(name, "-") == 0 ? "standard input" : name;
}

input_settings input_settings_of(const input *self, size_t index)
{
    static const strings no_columns = {0};
    input_settings settings = self->settings;
    const arrow_table *table = input_table(self, index);
    if (table == NULL && !self->files.at[index].is_block) {
        return settings;
    }
    settings.separator = NULL;
    settings.quoting = "rfc";
    if (table != NULL || settings.rules != RULES_1) {
        settings.encoding = NULL;
        settings.columns = table != NULL ? &table->names : &no_columns;
        settings.decimal = '.';
    }
    return settings;
}

muster_status input_open_file(const input *self, size_t index, file *out, muster_error *error)
{
    const char *name = self->paths.items[index];
    int shared = self->files.at[index].copy;
    if (shared >= 0) {
        lseek(shared, 0, SEEK_SET);
    } else if (input_table(self, index) != NULL) {
        return arrow_table_begin(input_table(self, index), error);
    } else if (strcmp(name, "-") == 0) {
        shared = STDIN_FILENO;
    } else {
        /* Without O_NONBLOCK, opening a named pipe would wait where no stop can reach. */
        const bool opened = file_open(out, name, O_RDONLY | O_NONBLOCK, error) == MUSTER_OK;
        return opened ? MUSTER_OK : MUSTER_INVALID;
    }
    out->name = path_format("%s", input_name(self, index));
    out->descriptor = fcntl(shared, F_DUPFD_CLOEXEC, 0);
    out->is_open = out->descriptor >= 0;
    return out->is_open ? MUSTER_OK : FAIL_SYSTEM(error, "read", out->name.text);
}

muster_status input_read(const input *self, const file *from, char *data, size_t size,
                         size_t *count, muster_error *error)
{
    for (*count = 0; *count < size;) {
        TRY(job_events_check(self->settings.events, error));
        struct pollfd readable = {.fd = from->descriptor, .events = POLLIN};
        if (poll(&readable, 1, STOP_POLL_MS) <= 0) {
            continue;
        }
        const ssize_t got = read(from->descriptor, data + *count, size - *count);
        if (got == 0) {
            break;
        }
        if (got < 0 && errno != EINTR && errno != EAGAIN) {
            return FAIL_SYSTEM(error, "read", from->name.text);
        }
        *count += got > 0 ? (size_t)got : 0;
    }
    /* Ctrl-C also ends the pipe's writer, and that must not pass for the end of the data. */
    return job_events_check(self->settings.events, error);
}

/* Copies the table, or the opened file, of number `index`. */
static muster_status copy_file(input *self, size_t index, const file *from, const char *directory,
                               muster_error *error)
{
    arrow_table *table = input_table(self, index);
    file copy;
    TRY(file_scratch(&copy, directory, error));
    self->files.at[index].copy = copy.descriptor;
    char block[1 << 16];
    for (size_t count = sizeof block; count == sizeof block;) {
        TRY(table != NULL
                ? arrow_table_read(table, self->settings.events, block, sizeof block, &count, error)
                : input_read(self, from, block, sizeof block, &count, error));
        TRY(file_write(&copy, block, count, error));
    }
    return MUSTER_OK;
}

muster_status input_make_rereadable(input *self, const char *directory, muster_error *error)
{
    for (size_t i = 0; i < self->paths.count; i++) {
        const char *name = self->paths.items[i];
        struct stat info;
        if (input_table(self, i) == NULL && strcmp(name, "-") != 0 && stat(name, &info) == 0 &&
            S_ISREG(info.st_mode)) {
            continue;
        }
        file from = {0};
        TRY(input_open_file(self, i, &from, error));
        const muster_status status = copy_file(self, i, &from, directory, error);
        file_close(&from);
        TRY(status);
    }
    return MUSTER_OK;
}

void input_close(input *self)
{
    for (size_t i = 0; i < self->files.count; i++) {
        if (self->files.at[i].copy >= 0) {
            close(self->files.at[i].copy);
        }
        partition_free(&self->files.at[i].folders);
    }
    free(self->files.at);
    strings_free(&self->paths);
    strings_free(&self->shared_folders);
    *self = (input){0};
}
