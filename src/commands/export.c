/* `muster export`: a model as an ONNX graph or as one file, or its embeddings as CSV. */
#include "commands/commands.h"

#include "commands/output_file.h"
#include "commands/scoring.h"
#include "onnx/advice.h"
#include "onnx/embeddings.h"
#include "onnx/network.h"
#include "onnx/trees.h"
#include "onnx/writer.h"
#include "score/scorer.h"

/* Starts as all zeros but for `cmd`. */
typedef struct {
    command *cmd;
    const model *model; /* The command's loaded model, or `own_model`. */
    model own_model;
    scorer rows;                  /* Reads DATA, with the checks and warnings of `predict`. */
    input side_files[SIDE_COUNT]; /* One that was not given has no paths. */
    output_file onnx_out;
    output_file embeddings_out;
    vocabulary found;
    json_t *figures; /* For the result. */
} exporter;

static const char *side_file_name(const options *given, side_role role)
{
    return role == SIDE_USERS ? given->users : given->items;
}

static muster_status check_flags(const options *given, muster_error *error)
{
    if (given->onnx == NULL && given->embeddings == NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "say what to write, with --onnx FILE, --embeddings FILE or --safetensors FILE");
    }
    if (option_is(given->onnx, "-") || option_is(given->embeddings, "-")) {
        return FAIL(error, MUSTER_INVALID,
                    "--onnx and --embeddings need the name of a file, since the result of the "
                    "command goes to standard output");
    }
    return MUSTER_OK;
}

static muster_status check_model(const exporter *self, muster_error *error)
{
    const options *given = &self->cmd->options;
    const char *name = self->cmd->operands.items[0];
    if (self->model->is_half) {
        return FAIL(error, MUSTER_INVALID,
                    "%s is one half of two parties' model, which cannot be exported, since it "
                    "scores only with the other party",
                    name);
    }
    if (self->cmd->operands.count == 1 && !self->model->schema.is_retrieval) {
        return FAIL(error, MUSTER_INVALID,
                    "expected: muster export RUN DATA...; this model keeps only the hashes of its "
                    "ids, so give the data that it was trained on");
    }
    if (given->embeddings != NULL && self->model->graph.dim == 0) {
        return FAIL(error, MUSTER_INVALID,
                    "%s is a %s, which has no embeddings; train with another --model", name,
                    self->model->has_trees ? "model of trees" : "linear model");
    }
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        if (side_file_name(given, role) != NULL &&
            !side_data_is_present(&self->model->store.sides[role])) {
            return FAIL(error, MUSTER_INVALID, "%s was trained without --%s, so leave that out",
                        name, side_name(role));
        }
    }
    const schema *layout = &self->model->schema;
    if (given->onnx != NULL && layout->is_retrieval && schema_history_field(layout) == NULL) {
        return FAIL(error, MUSTER_INVALID,
                    "the graph needs an input \"" SCHEMA_HISTORY
                    "\", and the model has another column "
                    "of that name; rename that column and train again");
    }
    TRY(self->model->has_trees ? onnx_check_trees(self->model, error) : MUSTER_OK);
    return given->onnx != NULL ? onnx_check_ops(&self->model->graph, error) : MUSTER_OK;
}

static muster_status add_chunk(const scorer *from, scan_chunk *chunk, scored_chunk *scored,
                               muster_error *error)
{
    return vocabulary_add_chunk(from->sink.context, chunk, error);
}

static muster_status open_inputs(exporter *self, muster_error *error)
{
    command *cmd = self->cmd;
    TRY(command_start_threads(cmd, error));
    const scorer_settings settings = {
        .model_name = cmd->operands.items[0],
        .loaded = self->model,
        .files = {.items = cmd->operands.items + 1, .count = cmd->operands.count - 1},
        .input = command_input_settings(cmd),
        .sink = {.scope = ENCODE_FEATURES,
                 .needs_no_logits = true,
                 .context = &self->found,
                 .commit = add_chunk}};
    TRY(scorer_open(&self->rows, &settings, error));
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        static const strings no_names;
        const char *name = side_file_name(&cmd->options, role);
        const strings operand = {.items = (char **)&name, .count = 1};
        input_settings reading = settings.input;
        reading.columns = &no_names; /* --columns names the columns of the main data. */
        if (name != NULL) {
            schema_direct_input(&self->model->store.sides[role].schema, &reading);
            TRY(input_open(&self->side_files[role], &operand, reading, error));
        }
    }
    return MUSTER_OK;
}

/* Opens the file of a flag, if that was given. */
static muster_status open_output(const exporter *self, const char *flag, const char *name,
                                 output_file *out, muster_error *error)
{
    const input *const inputs[] = {&self->rows.input, &self->side_files[SIDE_USERS],
                                   &self->side_files[SIDE_ITEMS]};
    const output_settings settings = {.flag = flag,
                                      .name = name,
                                      .inputs = inputs,
                                      .input_count = COUNT_OF(inputs),
                                      .other_inputs = {self->model->name.text},
                                      .events = &self->cmd->events};
    return name != NULL ? output_file_open(out, &settings, error) : MUSTER_OK;
}

static muster_status open_outputs(exporter *self, muster_error *error)
{
    const options *given = &self->cmd->options;
    TRY(open_output(self, "onnx", given->onnx, &self->onnx_out, error));
    TRY(open_output(self, "embeddings", given->embeddings, &self->embeddings_out, error));
    const char *target = self->onnx_out.replaced.target.text;
    if (target[0] != '\0' && strcmp(target, self->embeddings_out.replaced.target.text) == 0) {
        return FAIL(error, MUSTER_INVALID, "--onnx and --embeddings name the same file");
    }
    return MUSTER_OK;
}

static muster_status find_vocabulary(exporter *self, muster_error *error)
{
    TRY(vocabulary_open(&self->found, &self->rows.engine, error));
    TRY(self->cmd->operands.count > 1 ? scorer_run(&self->rows, error) : MUSTER_OK);
    if (!self->model->schema.is_retrieval && self->rows.totals.rows == self->rows.totals.bad_rows) {
        return FAIL(error, MUSTER_INVALID,
                    "%s has no rows; a model keeps only the hashes of its ids, so give the data "
                    "that it was trained on",
                    input_name(&self->rows.input, 0));
    }
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        if (side_file_name(&self->cmd->options, role) != NULL) {
            TRY(vocabulary_add_side_file(&self->found, role, &self->side_files[role], error));
        }
    }
    return vocabulary_finish(&self->found, error);
}

static void set_figure(const exporter *self, const char *name, json_t *value)
{
    json_object_set_new(self->figures, name, value);
}

/* Tells the user what the caller must do, and appends the same to `description`, with a NUL. */
static muster_status advise(const exporter *self, byte_array *description, muster_error *error)
{
    static const char opening[] =
        "A model from `muster export`. Each input is one column, of shape "
        "[N]. To get the outputs of `muster predict`, the caller must:\n";
    SCOPED(strings_free) strings advice = {0};
    TRY(onnx_list_advice(&self->found, &advice, error));
    TRY(ARRAY_APPEND(description, opening, strlen(opening), error));
    for (size_t i = 0; i < advice.count; i++) {
        job_events_note(&self->cmd->events, "for the graph's caller: %s", advice.items[i]);
        const path line = path_format("- %s\n", advice.items[i]);
        TRY(ARRAY_APPEND(description, line.text, text_valid_prefix(span_of(line.text)), error));
    }
    onnx_warn_of_cells(&self->found, &self->cmd->events);
    return ARRAY_APPEND(description, "", 1, error);
}

static muster_status write_onnx(exporter *self, muster_error *error)
{
    SCOPED(onnx_builder_free) onnx_builder builder = {0};
    SCOPED(byte_array_free) byte_array description = {0};
    onnx_fields fields;
    TRY(onnx_add_fields(&builder, &self->found, &fields, error));
    onnx_add_network(&builder, self->model, &fields);
    TRY(advise(self, &description, error));
    TRY(job_events_check(&self->cmd->events, error));

    const char *target = self->onnx_out.replaced.target.text;
    const onnx_file to = {.description = description.at,
                          .out = output_file_draft(&self->onnx_out),
                          .target = target[0] != '\0' ? target : NULL,
                          .max_bytes = ONNX_MAX_BYTES};
    path data_file;
    TRY(onnx_write(&builder, &to, &data_file, error));
    if (data_file.text[0] != '\0') {
        job_events_note(&self->cmd->events,
                        "the weights are too large for one file, so they are in %s; keep that "
                        "beside the graph, under the same name",
                        data_file.text);
        text_make_printable(data_file.text);
        set_figure(self, "weights_file", json_string(data_file.text));
    }
    return MUSTER_OK;
}

static muster_status write_embeddings(const exporter *self, muster_error *error)
{
    const embeddings_file to = {.out = output_file_draft(&self->embeddings_out),
                                .escapes_formulas = self->cmd->options.escape_formulas,
                                .towers = engine_towers(&self->rows.engine),
                                .events = &self->cmd->events};
    uint64_t count;
    TRY(embeddings_write(&self->found, &to, &count, error));
    set_figure(self, "embeddings", json_integer((json_int_t)count));
    return MUSTER_OK;
}

/* Says how much of the model the files have, and what would give them the rest. */
static void report_share(const exporter *self)
{
    job_events *events = &self->cmd->events;
    const uint64_t ids = self->model->ids;
    const uint64_t found = self->found.found_ids;
    const double share = ids > 0 ? (double)found / (double)ids : 1;
    set_figure(self, "ids", json_integer((json_int_t)ids));
    set_figure(self, "found_ids", json_integer((json_int_t)found));
    set_figure(self, "found_share", json_real(share));
    job_events_say(events, found < ids ? "warning" : "note",
                   "found %s of the model's %s ids (%.1f%%)%s", text_count(found).text,
                   text_count(ids).text, floor(1000 * share) / 10,
                   found < ids ? "; the others are left out, as if they had never been learned, so "
                                 "give all the data that the model was trained on"
                               : "");
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        const side_data *side = &self->model->store.sides[role];
        const uint64_t rows =
            side_data_is_present(side) ? vocabulary_found_rows(&self->found, role) : 0;
        const bool is_given = side_file_name(&self->cmd->options, role) != NULL;
        if (rows < side->table.count || (side_data_is_present(side) && found < ids && !is_given)) {
            job_events_warn(
                events,
                "found the ids of %s of the %s rows of the model's table of %s; for all "
                "of that table, give --%s the file that it was trained with",
                text_count(rows).text, text_count(side->table.count).text, side_name(role),
                side_name(role));
        }
    }
}

static muster_status export_all(exporter *self, muster_error *error)
{
    const options *given = &self->cmd->options;
    TRY(check_flags(given, error));
    TRY(command_open_model(self->cmd, MODEL_SCORING, &self->own_model, &self->model, error));
    TRY(check_model(self, error));
    TRY(open_inputs(self, error));
    TRY(open_outputs(self, error));
    TRY(find_vocabulary(self, error));
    TRY(given->embeddings != NULL ? write_embeddings(self, error) : MUSTER_OK);
    TRY(given->onnx != NULL ? write_onnx(self, error) : MUSTER_OK);
    TRY(given->embeddings != NULL ? output_file_commit(&self->embeddings_out, error) : MUSTER_OK);
    TRY(given->onnx != NULL ? output_file_commit(&self->onnx_out, error) : MUSTER_OK);
    report_share(self);
    return MUSTER_OK;
}

/* Writes the model with its deltas applied, which is how a followed run's model is copied. */
static muster_status export_safetensors(command *cmd, muster_error *error)
{
    const options *given = &cmd->options;
    if (given->onnx != NULL || given->embeddings != NULL || cmd->operands.count > 1) {
        return FAIL(
            error, MUSTER_INVALID,
            "expected: muster export RUN --safetensors FILE, with no DATA and no other output");
    }
    SCOPED(model_close) model whole = {0};
    TRY(model_open_for(&whole, cmd->operands.items[0], MODEL_TRAINING, error));
    if (cmd->loaded != NULL && cmd->loaded->checksum != whole.checksum) {
        return FAIL(
            error, MUSTER_INVALID,
            "%s has been replaced since this model was opened, and --safetensors needs the file",
            whole.name.text);
    }
    SCOPED(output_file_close) output_file out = {0};
    const output_settings settings = {.flag = "safetensors",
                                      .name = given->safetensors,
                                      .other_inputs = {whole.name.text},
                                      .events = &cmd->events,
                                      .is_model = true};
    TRY(option_is(given->safetensors, "-") ? MUSTER_OK : output_file_open(&out, &settings, error));
    if (!out.replaced.draft.is_open) {
        return FAIL(error, MUSTER_INVALID, "--safetensors needs the name of a regular file");
    }
    TRY(model_write_whole(&whole, &out.replaced.draft, error));
    TRY(output_file_commit(&out, error));
    cmd->result = json_pack("{ss sI}", "checksum", text_hex(whole.checksum).text, "ids",
                            (json_int_t)whole.ids);
    return MUSTER_OK;
}

muster_status command_export(command *cmd, muster_error *error)
{
    if (cmd->options.safetensors != NULL) {
        return export_safetensors(cmd, error);
    }
    exporter self = {.cmd = cmd, .figures = json_object()};
    const muster_status status = export_all(&self, error);
    vocabulary_free(&self.found);
    output_file_close(&self.onnx_out);
    output_file_close(&self.embeddings_out);
    for (side_role role = 0; role < SIDE_COUNT; role++) {
        input_close(&self.side_files[role]);
    }
    cmd->result = scorer_close(&self.rows, status, self.figures);
    model_close(&self.own_model);
    return status;
}
