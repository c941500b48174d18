/* `muster predict`: one line of CSV or one row of Parquet for each row, in input order. */
#include "commands/commands.h"

#include "commands/output_file.h"
#include "commands/prediction_text.h"
#include "commands/scoring.h"
#include "lake/loader.h"
#include "listing/signature.h"

typedef struct {
    command *cmd;
    const file *out;
    byte_array header; /* Held back until the first rows, so that a wrong file prints nothing. */
    prediction_text text;
    const lake_module *module; /* Set if the output is Parquet. */
    lake_writer *writer;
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
    if (self->writer != NULL) {
        return self->module->write_rows(self->writer, scored->text.at, scored->text.count, error);
    }
    TRY(write_header(self, error));
    return file_write(self->out, scored->text.at, scored->text.count, error);
}

static muster_status begin_parquet(predictor *self, const scorer *rows, muster_error *error)
{
    const strings *names = &self->text.names;
    AUTO_FREE lake_column *columns = NULL;
    TRY(ALLOCATE(&columns, names->count, error));
    for (size_t i = 0; i < names->count; i++) {
        if (strings_find(names, names->items[i]) < i) {
            return FAIL(error, MUSTER_INVALID,
                        "the output would have two columns named \"%s\", which Parquet's readers "
                        "refuse; take one out of --keep, or write CSV",
                        text_excerpt(span_of(names->items[i])).text);
        }
        columns[i] = (lake_column){.name = names->items[i],
                                   .is_float = prediction_text_is_number(&self->text, rows, i)};
    }
    return self->module->open_writer(self->cmd->options.out, self->out->descriptor, columns,
                                     names->count, &self->writer, error);
}

static muster_status write_all(predictor *self, scorer *rows, const file *out, muster_error *error)
{
    self->out = out;
    TRY(prediction_text_header(&self->text, rows, &self->header, error));
    TRY(self->text.is_parquet ? begin_parquet(self, rows, error) : MUSTER_OK);
    TRY(scorer_run(rows, error));
    if (rows->totals.rows == 0) {
        job_events_warn(&self->cmd->events, "%s has no rows", input_name(&rows->input, 0));
    }
    prediction_text_report(&self->text, &self->cmd->events);
    return self->writer != NULL ? self->module->finish_writer(self->writer, error)
                                : write_header(self, error);
}

static muster_status write_to_file(predictor *self, scorer *rows, const char *name,
                                   muster_error *error)
{
    const output_settings settings = {
        .flag = "out",
        .name = name,
        .inputs = &(const input *){&rows->input},
        .input_count = 1,
        .other_inputs = {rows->model->name.text, self->cmd->options.key},
        .may_be_parquet = true,
        .events = &self->cmd->events};
    SCOPED(output_file_close) output_file out = {0};
    TRY(output_file_open(&out, &settings, error));
    TRY(write_all(self, rows, output_file_draft(&out), error));
    return output_file_commit(&out, error);
}

muster_status command_predict(command *cmd, muster_error *error)
{
    const char *name = cmd->options.out;
    const bool has_file = name != NULL && strcmp(name, "-") != 0;

    const file standard_output = {.descriptor = cmd->output, .name = {"the output"}};
    predictor self = {
        .cmd = cmd,
        .text = {.escapes_formulas = cmd->options.escape_formulas,
                 .is_parquet = has_file && signature_has_extension(span_of(name), ".parquet"),
                 .reasons = option_or(cmd->options.explain, 0)}};
    TRY(self.text.is_parquet ? lake_load(name, &self.module, error) : MUSTER_OK);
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
    if (self.writer != NULL) {
        self.module->close_writer(self.writer);
    }
    free(self.header.at);
    prediction_text_free(&self.text);
    return status;
}
