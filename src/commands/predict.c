/* `muster predict`: one line of CSV for each row, in input order. */
#include "commands/commands.h"

#include "base/replacement.h"
#include "checkpoint/run_directory.h"
#include "commands/prediction_text.h"
#include "commands/scoring.h"
#include "input/join_files.h"
#include "join/joined.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    command *cmd;
    const file *out;
    byte_array header; /* Held back until the first rows, so that a wrong file prints nothing. */
    prediction_text text;
} predictor;

static muster_status format_chunk(const scorer *from, scan_chunk *chunk, scored_chunk *scored,
                                  muster_error *error)
{
    predictor *self = from->sink.context;
    return prediction_text_rows(&self->text, from, chunk, scored, error);
}

static muster_status write_header(predictor *self, muster_error *error)
{
    const size_t size = self->header.count;
    self->header.count = 0;
    return file_write(self->out, self->header.at, size, error);
}

static muster_status write_chunk(const scorer *from, scan_chunk *chunk, scored_chunk *scored,
                                 muster_error *error)
{
    predictor *self = from->sink.context;
    TRY(write_header(self, error));
    return file_write(self->out, scored->text.at, scored->text.count, error);
}

static muster_status write_all(predictor *self, scorer *rows, const file *out, muster_error *error)
{
    self->out = out;
    TRY(prediction_text_header(&self->text, rows, &self->header, error));
    TRY(scorer_run(rows, error));
    if (rows->totals.rows == 0) {
        job_events_warn(&self->cmd->events, "%s has no rows", input_name(&rows->input, 0));
    }
    prediction_text_report(&self->text, &self->cmd->events);
    return write_header(self, error);
}

/* Whether the command reads the file `name`: as rows, as the model, or as the link's key. */
static bool is_input(const predictor *self, const scorer *rows, const char *name)
{
    for (size_t i = 0; i < rows->input.paths.count; i++) {
        const char *used = rows->input.paths.items[i];
        /* A terminal or /dev/null may be both standard input and the output. */
        struct stat info;
        const bool is_redirected =
            strcmp(used, "-") == 0 && fstat(STDIN_FILENO, &info) == 0 && S_ISREG(info.st_mode);
        if (path_is_same(name, is_redirected ? "/dev/stdin" : used)) {
            return true;
        }
    }
    const char *key = self->cmd->options.key;
    return path_is_same(name, rows->model->name.text) || (key != NULL && path_is_same(name, key));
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

static muster_status write_through(predictor *self, scorer *rows, const char *name,
                                   muster_error *error)
{
    SCOPED(file_close) file out = {0};
    TRY(file_open(&out, name, O_WRONLY | O_TRUNC, error));
    return write_all(self, rows, &out, error);
}

/* A join that is not finished has no manifest yet, but has a journal. */
static bool is_join(const char *directory)
{
    return path_exists(path_join(directory, JOIN_MANIFEST_NAME).text) ||
           path_exists(path_join(directory, JOINED_WORK "/progress.json").text);
}

/* Refuses `target`, an absolute path free of symbolic links, if it is one of a run's own files or
 * would be read as part of a join. The message calls it `--out NAME`. */
static muster_status check_not_reserved(const char *target, const char *name, muster_error *error)
{
    join_block_place block; /* Its join may have lost the manifest. */
    if (join_block_find(target, &block)) {
        return FAIL(error, MUSTER_INVALID,
                    "--out %s is named as a block, and would change the join in %s", name,
                    block.directory.text);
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
                        "--out %s would change the join in %s; name a file outside it", name,
                        directory.text);
        }
        if (is_own && run_directory_is_run(directory.text)) {
            return FAIL(error, MUSTER_INVALID,
                        "--out %s is one of the files of the run in %s; choose another name", name,
                        directory.text);
        }
    }
    return MUSTER_OK;
}

static muster_status write_to_file(predictor *self, scorer *rows, const char *name,
                                   muster_error *error)
{
    if (is_input(self, rows, name)) {
        return FAIL(error, MUSTER_INVALID, "--out %s is also an input", name);
    }
    if (is_written_through(name)) {
        return write_through(self, rows, name, error);
    }
    path target;
    TRY(replacement_resolve(name, &target, error));
    TRY(check_not_reserved(target.text, name, error));
    SCOPED(replacement_close) replacement out = {0};
    TRY(replacement_open(&out, target.text, error));
    TRY(write_all(self, rows, &out.draft, error));
    return replacement_commit(&out, error);
}

muster_status command_predict(command *cmd, muster_error *error)
{
    const char *name = cmd->options.out;
    const bool has_file = name != NULL && strcmp(name, "-") != 0;

    const file standard_output = {.descriptor = cmd->output, .name = {"the output"}};
    predictor self = {.cmd = cmd,
                      .text = {.escapes_formulas = cmd->options.escape_formulas,
                               .reasons = option_or(cmd->options.explain, 0)}};
    scorer rows = {0};
    const scorer_sink sink = {.scope = ENCODE_FEATURES,
                              .extras = &cmd->options.keep,
                              .explains = self.text.reasons > 0,
                              .context = &self,
                              .work = format_chunk,
                              .commit = write_chunk};
    muster_status status = scoring_open(cmd, sink, &rows, error);
    if (status == MUSTER_OK && !scorer_gets_scores(&rows)) {
        status = scorer_run(&rows, error);
    } else if (status == MUSTER_OK && !has_file && cmd->output < 0) {
        status = FAIL(error, MUSTER_INVALID, "name a file for the predictions with --out FILE");
    } else if (status == MUSTER_OK) {
        status = has_file ? write_to_file(&self, &rows, name, error)
                          : write_all(&self, &rows, &standard_output, error);
    }
    cmd->result = scorer_close(&rows, status, NULL);
    free(self.header.at);
    prediction_text_free(&self.text);
    return status;
}
