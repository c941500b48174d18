/* `muster recommend`: each user's best items, or the items that are nearest to one item. */
#include "commands/commands.h"

#include "commands/output_file.h"
#include "commands/scoring.h"
#include "recommend/user_file.h"

/* Starts as all zeros but for `cmd`. */
typedef struct {
    command *cmd;
    const model *model; /* The command's loaded model, or `own_model`. */
    model own_model;
    compute_plan plan;
    recommender recommender;
    schema spellings;     /* Owns those of `layout`. */
    schema layout;        /* The model's schema, as the flags say that USERS is written. */
    pool *reading_thread; /* The command's pool is busy with the searches. */
    input users;          /* It has no paths if there are no USERS. */
    scan_totals totals;   /* Of the rows of USERS. */
    output_file out;
    list_writer lists;
} recommending;

static void recommending_free(recommending *self)
{
    list_writer_free(&self->lists);
    output_file_close(&self->out);
    input_close(&self->users);
    pool_free(self->reading_thread);
    schema_free(&self->spellings);
    recommender_close(&self->recommender);
    model_close(&self->own_model);
}

static bool has_users(const command *cmd)
{
    return cmd->operands.count > 1;
}

static bool has_file(const command *cmd)
{
    return cmd->options.out != NULL && strcmp(cmd->options.out, "-") != 0;
}

static muster_status check_flags(const command *cmd, muster_error *error)
{
    if (cmd->options.like != NULL && has_users(cmd)) {
        return FAIL(error, MUSTER_INVALID,
                    "--like finds the items that are nearest to one item, and takes no USERS");
    }
    if (!has_file(cmd) && cmd->loaded == NULL && cmd->output < 0) {
        return FAIL(error, MUSTER_INVALID, "name a file for the recommendations with --out FILE");
    }
    return MUSTER_OK;
}

static muster_status open_model(recommending *self, muster_error *error)
{
    const command *cmd = self->cmd;
    TRY(command_open_model(cmd, MODEL_SCORING, &self->own_model, &self->model, error));
    TRY(recommender_check(self->model, error));
    self->plan = (compute_plan){.graph = self->model->graph, .layout = self->model->layout};
    const tower_model of = {.model = self->model, .plan = &self->plan, .kernel = cmd->kernel};
    TRY(recommender_open(&self->recommender, of, error));
    return cmd->options.gpu
               ? recommender_use_gpu(&self->recommender, command_recommend_settings(cmd),
                                     &self->cmd->events, error)
               : MUSTER_OK;
}

static muster_status open_files(recommending *self, muster_error *error)
{
    command *cmd = self->cmd;
    TRY(pool_create(1, &self->reading_thread, error));
    input_settings reading = command_input_settings(cmd);
    reading.threads = self->reading_thread;
    TRY(scorer_respell(&self->model->schema, &reading, &self->spellings, &self->layout, error));
    const strings files = {.items = cmd->operands.items + 1, .count = cmd->operands.count - 1};
    TRY(has_users(cmd) ? input_open(&self->users, &files, reading, error) : MUSTER_OK);
    const output_settings writing = {.flag = "out",
                                     .name = cmd->options.out,
                                     .inputs = &(const input *){&self->users},
                                     .input_count = 1,
                                     .other_inputs = {self->model->name.text},
                                     .events = &cmd->events};
    return has_file(cmd) ? output_file_open(&self->out, &writing, error) : MUSTER_OK;
}

static muster_status write_lists(recommending *self, muster_error *error)
{
    command *cmd = self->cmd;
    query_list_prepare(&self->lists.pending, &self->layout);
    if (cmd->options.like != NULL) {
        TRY(list_writer_add_like(&self->lists, span_of(cmd->options.like), error));
    } else if (has_users(cmd)) {
        TRY(user_file_read(&self->users, &self->layout, &self->lists, &self->totals, error));
        if (self->totals.rows == 0) {
            job_events_warn(&cmd->events, "%s has no rows", input_name(&self->users, 0));
        }
    } else {
        TRY(list_writer_add_everyone(&self->lists, error));
    }
    return list_writer_finish(&self->lists, error);
}

muster_status command_recommend(command *cmd, muster_error *error)
{
    SCOPED(recommending_free) recommending self = {.cmd = cmd};
    TRY(check_flags(cmd, error));
    TRY(command_start_threads(cmd, error));
    TRY(open_model(&self, error));
    TRY(open_files(&self, error));
    const file standard_output = {.descriptor = cmd->output, .name = {"the output"}};
    self.lists = (list_writer){.with = &self.recommender,
                               .settings = command_recommend_settings(cmd),
                               .out = has_file(cmd)         ? output_file_draft(&self.out)
                                      : cmd->loaded == NULL ? &standard_output
                                                            : NULL,
                               .collected = &cmd->lists,
                               .escapes_formulas = cmd->options.escape_formulas,
                               .threads = cmd->threads,
                               .events = &cmd->events};
    TRY(write_lists(&self, error));
    TRY(has_file(cmd) ? output_file_commit(&self.out, error) : MUSTER_OK);
    cmd->result = json_pack("{sI sI sI sb}", "users",
                            (json_int_t)(cmd->options.like != NULL ? 0 : self.lists.lists),
                            "popular_users", (json_int_t)self.lists.popular_lists, "skipped_rows",
                            (json_int_t)self.totals.bad_rows, "exact",
                            cmd->options.exact || cmd->options.gpu || cmd->options.like != NULL ||
                                self.model->catalogue.lists == 0);
    return MUSTER_OK;
}
