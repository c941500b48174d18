#include "options/worker_tasks.h"

#include "gpu/gpu.h"
#include "options/program.h"
#include "options/train_resolver.h"
#include "training_data/split_encoder.h"
#include "tuning/worker_trial.h"

static void command_free(command *self)
{
    pool_free(self->threads);
    options_free(&self->options);
}

static muster_status set_flag(options *self, const char *flag, muster_error *error)
{
    const char *value;
    const path name = program_split_flag(flag + strspn(flag, "-"), &value);
    return options_set(self, FOR_TRAIN, name.text, value, error);
}

static muster_status replace_text(char **option, span text, muster_error *error)
{
    free(*option);
    *option = strndup(text.data, text.size);
    return *option != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

/* Makes the coordinator's command, with this worker's directory and resources. */
static muster_status make_command(const task *given, command *out, muster_error *error)
{
    for (size_t i = 0; i < given->flags.count; i++) {
        TRY(set_flag(&out->options, given->flags.items[i], error));
    }
    TRY(replace_text(&out->options.out, span_of(given->run), error));
    out->options.threads = (int64_t)given->threads;
    out->events = job_events_make(NULL, NULL);
    out->kernel = given->kernel;
    if (given->gpus.end > given->gpus.begin) {
        out->renamed = *given->kernel;
        out->renamed.name = GPU_KERNEL;
        out->kernel = &out->renamed;
    }
    out->memory = memory_divide(given->max_memory, NULL);
    return command_start_threads(out, error);
}

static muster_status run_trial(const task *given, command *cmd, byte_array *out,
                               muster_error *error)
{
    if (cmd->options.init_from != NULL) {
        TRY(replace_text(&cmd->options.init_from, given->common, error));
        cmd->memory = memory_divide(given->max_memory, cmd->options.init_from);
    }
    cmd->memory.limit_name = "this worker has";
    json_auto_t *proposal = options_agreed(&cmd->options);
    const train_settings settings = {.run = given->run,
                                     .init_from = cmd->options.init_from,
                                     .events = given->events,
                                     .threads = cmd->threads,
                                     .kernel = cmd->kernel,
                                     .uses_gpus = cmd->kernel == &cmd->renamed,
                                     .memory = cmd->memory,
                                     .proposal = proposal};
    train_resolver resolver = train_resolver_create(cmd, false);
    return proposal != NULL ? worker_trial_run(given, &settings, &resolver.base, out, error)
                            : FAIL_MEMORY(error);
}

muster_status worker_tasks_run(const task *given, byte_array *out, muster_error *error)
{
    SCOPED(command_free) command cmd = {0};
    options_init(&cmd.options);
    TRY(make_command(given, &cmd, error));
    if (strcmp(given->kind, TRIAL_TASK) == 0) {
        return run_trial(given, &cmd, out, error);
    }
    if (strcmp(given->kind, SPLIT_TASK) == 0) {
        return split_task_run(given, command_input_settings(&cmd), out, error);
    }
    return FAIL(error, MUSTER_IO, "it knows no such task");
}
