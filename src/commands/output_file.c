#include "commands/output_file.h"

#include "checkpoint/checkpoint.h"
#include "checkpoint/run_directory.h"
#include "join/joined.h"
#include "listing/join_files.h"
#include "listing/signature.h"
#include "model/model_format.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_among(const input *rows, const char *name)
{
    for (size_t i = 0; i < rows->paths.count; i++) {
        const char *used = rows->paths.items[i];
        /* A terminal or /dev/null may be both standard input and the output. */
        struct stat info;
        const bool is_redirected =
            strcmp(used, "-") == 0 && fstat(STDIN_FILENO, &info) == 0 && S_ISREG(info.st_mode);
        if (path_is_same(name, is_redirected ? "/dev/stdin" : used)) {
            return true;
        }
    }
    return false;
}

/* Whether the command reads the file that it is to write. */
static bool is_input(const output_settings *settings)
{
    bool is_read = false;
    for (size_t i = 0; i < settings->input_count; i++) {
        is_read = is_read || is_among(settings->inputs[i], settings->name);
    }
    for (size_t i = 0; i < COUNT_OF(settings->other_inputs); i++) {
        const char *other = settings->other_inputs[i];
        is_read = is_read || (other != NULL && path_is_same(settings->name, other));
    }
    return is_read;
}

/* A pipe or a device must stay one, and /dev/stdout and its like lead to an open descriptor. */
static bool is_written_through(const char *name)
{
    const bool is_special = strncmp(name, "/proc/", strlen("/proc/")) == 0 ||
                            (strncmp(name, "/dev/", strlen("/dev/")) == 0 &&
                             strncmp(name, "/dev/shm/", strlen("/dev/shm/")) != 0);
    struct stat info;
    return (is_special ? lstat(name, &info) : stat(name, &info)) == 0 && !S_ISREG(info.st_mode);
}

/* A join that is not finished has no manifest yet, but has a journal. */
static bool is_join(const char *directory)
{
    return path_exists(path_join(directory, JOIN_MANIFEST_NAME).text) ||
           path_exists(path_join(directory, JOINED_WORK "/progress.json").text);
}

/* Whether `name` in `directory` is a model that was copied there, and not trained there. */
static bool is_copied_model(const char *directory, const char *name)
{
    return strcmp(name, MODEL_FILE_NAME) == 0 && !claim_was_taken(directory) &&
           !path_exists(path_join(directory, CHECKPOINT_DIRECTORY).text);
}

/* Refuses `target`, an absolute path free of symbolic links, if it is one of a run's own files or
 * would be read as part of a join. */
static muster_status check_not_reserved(const char *target, const output_settings *settings,
                                        muster_error *error)
{
    join_block_place block; /* Its join may have lost the manifest. */
    if (join_block_find(target, &block)) {
        return FAIL(error, MUSTER_INVALID,
                    "--%s %s is named as a block, and would change the join in %s", settings->flag,
                    settings->name, block.directory.text);
    }
    for (const char *slash = target; slash != NULL; slash = strchr(slash + 1, '/')) {
        const path directory = path_format("%.*s/", (int)(slash - target), target);
        const path child = path_format("%.*s", (int)strcspn(slash + 1, "/"), slash + 1);
        const bool is_own = run_directory_uses_name(child.text) ||
                            strcmp(child.text, JOIN_MANIFEST_NAME) == 0 ||
                            strcmp(child.text, JOINED_WORK) == 0;
        const bool is_read_as_rows = child.text[0] != '.' && child.text[0] != '_';
        if ((is_own || is_read_as_rows) && is_join(directory.text)) {
            return FAIL(error, MUSTER_INVALID,
                        "--%s %s would change the join in %s; name a file outside it",
                        settings->flag, settings->name, directory.text);
        }
        const bool is_copy = settings->is_model && is_copied_model(directory.text, slash + 1);
        if (is_own && !is_copy && run_directory_is_run(directory.text)) {
            return FAIL(error, MUSTER_INVALID,
                        "--%s %s is one of the files of the run in %s; choose another name",
                        settings->flag, settings->name, directory.text);
        }
    }
    return MUSTER_OK;
}

/* Muster reads these formats, so a user may expect it to write them. */
static void warn_of_extension(const output_settings *settings)
{
    static const char *const extensions[] = {".parquet", ".parq",    ".pq", ".orc",
                                             ".arrow",   ".feather", ".gz", ".zst"};
    for (size_t i = 0; i < COUNT_OF(extensions); i++) {
        const bool is_written = settings->may_be_parquet && strcmp(extensions[i], ".parquet") == 0;
        if (!is_written && signature_has_extension(span_of(settings->name), extensions[i])) {
            job_events_warn(settings->events,
                            "--%s does not write the format of %s files, so programs that go by "
                            "the name will not read %s; choose another name",
                            settings->flag, extensions[i], settings->name);
        }
    }
}

muster_status output_file_open(output_file *self, const output_settings *settings,
                               muster_error *error)
{
    if (is_input(settings)) {
        return FAIL(error, MUSTER_INVALID, "--%s %s is also an input", settings->flag,
                    settings->name);
    }
    if (is_written_through(settings->name)) {
        /* The shell may have opened a file behind /dev/stdout with >>, and that keeps its content.
         */
        return file_open(&self->through, settings->name, O_WRONLY | O_APPEND, error);
    }
    path target;
    TRY(replacement_resolve(settings->name, &target, error));
    TRY(check_not_reserved(target.text, settings, error));
    warn_of_extension(settings);
    return replacement_open(&self->replaced, target.text, error);
}

muster_status output_file_commit(output_file *self, muster_error *error)
{
    return self->through.is_open ? MUSTER_OK : replacement_commit(&self->replaced, error);
}

void output_file_close(output_file *self)
{
    file_close(&self->through);
    replacement_close(&self->replaced);
}
