/* `muster predict`: one line of CSV for each row, in input order. */
#include "train/commands.h"

#include "model/score.h"
#include "train/scorer.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    file out;
    byte_array header; /* Held back until the first rows, so that a wrong file prints nothing. */
} predictor;

/* A skipped row keeps its line, with empty cells, so that lines still match rows. */
static muster_status format_row(const scorer *from, scan_chunk *chunk, size_t row,
                                const float *logit, byte_array *out, muster_error *error)
{
    const size_t kept = from->sink.extras->count;
    for (size_t i = 0; i < kept; i++) {
        if (logit != NULL) {
            TRY(csv_write_cell(out, scan_content(chunk, row, from->encoder.first_extra + i),
                               error));
        }
        TRY(ARRAY_APPEND(out, ",", 1, error));
    }
    char text[32];
    /* Nine digits give the float back exactly. Many readers would drop a wholly empty line. */
    const int size =
        logit != NULL ? snprintf(text, sizeof text, "%.9g\n", score_logit(*logit, true).probability)
                      : snprintf(text, sizeof text, kept > 0 ? "\n" : "\"\"\n");
    return ARRAY_APPEND(out, text, (size_t)size, error);
}

static muster_status format_chunk(const scorer *from, scan_chunk *chunk, scored_chunk *scored,
                                  muster_error *error)
{
    const float *logit = scored->logits.at;
    scored->text.count = 0;
    for (size_t row = 0; row < chunk->rows.count; row++) {
        TRY(format_row(from, chunk, row, chunk->rows.at[row].is_bad ? NULL : logit++, &scored->text,
                       error));
    }
    return MUSTER_OK;
}

static muster_status write_header(predictor *self, muster_error *error)
{
    const size_t size = self->header.count;
    self->header.count = 0;
    return file_write(&self->out, self->header.at, size, error);
}

static muster_status write_chunk(const scorer *from, scan_chunk *chunk, scored_chunk *scored,
                                 muster_error *error)
{
    predictor *self = from->sink.context;
    TRY(write_header(self, error));
    return file_write(&self->out, scored->text.at, scored->text.count, error);
}

static muster_status write_all(predictor *self, scorer *rows, muster_error *error)
{
    const strings *keep = rows->sink.extras;
    for (size_t i = 0; i < keep->count; i++) {
        TRY(csv_write_cell(&self->header, span_of(keep->items[i]), error));
        TRY(ARRAY_APPEND(&self->header, ",", 1, error));
    }
    TRY(ARRAY_APPEND(&self->header, "probability\n", strlen("probability\n"), error));
    TRY(scorer_run(rows, error));
    if (rows->totals.rows == 0) {
        watcher_warn(&rows->job->watcher, "%s has no rows", input_name(&rows->input, 0));
    }
    return write_header(self, error);
}

static muster_status write_to_file(predictor *self, scorer *rows, const char *name,
                                   muster_error *error)
{
    for (size_t i = 0; i <= rows->input.paths.count; i++) {
        const char *used =
            i < rows->input.paths.count ? rows->input.paths.items[i] : rows->model.name.text;
        if (path_is_same(name, used)) {
            return FAIL(error, MUSTER_INVALID, "--out %s is also an input", name);
        }
    }
    /* A link stays, and its file is replaced. /dev/stdout and its like lead to an open descriptor.
     */
    char target[PATH_MAX];
    const bool is_descriptor = strncmp(name, "/dev/", 5) == 0 || strncmp(name, "/proc/", 6) == 0;
    name = !is_descriptor && realpath(name, target) != NULL ? target : name;
    struct stat facts;
    if (lstat(name, &facts) == 0 && !S_ISREG(facts.st_mode)) { /* A pipe or device must stay one. */
        TRY(file_open(&self->out, name, O_WRONLY | O_CREAT | O_TRUNC, error));
        const muster_status status = write_all(self, rows, error);
        file_close(&self->out);
        return status;
    }
    const path draft = path_format("%s.draft-%d", name, getpid());
    TRY(file_create(&self->out, draft.text, error));
    muster_status status = write_all(self, rows, error);
    if (status == MUSTER_OK) {
        status = file_finish(&self->out, error);
    }
    if (status == MUSTER_OK) {
        status = file_commit(draft.text, name, error);
    }
    file_close(&self->out);
    path_remove(draft.text);
    return status;
}

muster_status command_predict(task *job, muster_error *error)
{
    const char *name = job->options.out;
    const bool has_file = name != NULL && strcmp(name, "-") != 0;

    predictor self = {.out = {.descriptor = job->output, .name = {"the output"}}};
    scorer rows = {0};
    const scorer_sink sink = {ENCODE_FEATURES, &job->options.keep, &self, format_chunk,
                              write_chunk};
    muster_status status = scorer_open(&rows, job, sink, error);
    if (status == MUSTER_OK && !scorer_gets_scores(&rows)) {
        status = scorer_run(&rows, error);
    } else if (status == MUSTER_OK && !has_file && job->output < 0) {
        status = FAIL(error, MUSTER_INVALID, "name a file for the predictions with --out FILE");
    } else if (status == MUSTER_OK) {
        status =
            has_file ? write_to_file(&self, &rows, name, error) : write_all(&self, &rows, error);
    }
    scorer_close(&rows, status, NULL);
    free(self.header.at);
    return status;
}
