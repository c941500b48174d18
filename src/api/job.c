/* The public functions of jobs, and the checks on their arguments. */
#include "api/job.h"

#include "commands/commands.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

typedef struct command_kind {
    muster_command_info info;
    command_bit bit;
    struct {
        size_t least;
        size_t most;
    } operand_count;
    muster_status (*run)(command *cmd, muster_error *error);
} command_kind;

static const command_kind COMMANDS[] = {
    {.info = {"train", "DATA... --label COL --out RUN", "train a model, or resume a stopped run"},
     .bit = FOR_TRAIN,
     .operand_count = {1, SIZE_MAX},
     .run = command_train},
    {.info = {"predict", "RUN DATA...", "write a prediction for each row, as CSV in input order"},
     .bit = FOR_PREDICT,
     .operand_count = {2, SIZE_MAX},
     .run = command_predict},
    {.info = {"recommend", "RUN [USERS...]",
              "write each user's top items as CSV, or those like one item"},
     .bit = FOR_RECOMMEND,
     .operand_count = {1, SIZE_MAX},
     .run = command_recommend},
    {.info = {"eval", "RUN DATA...", "measure AUC, logloss, RMSE, or recall and NDCG"},
     .bit = FOR_EVAL,
     .operand_count = {2, SIZE_MAX},
     .run = command_eval},
    {.info = {"inspect", "RUN", "show a model's outputs, columns, settings, validation and size"},
     .bit = FOR_CONTROL,
     .operand_count = {1, 1},
     .run = command_inspect},
    {.info = {"export", "RUN DATA... --onnx FILE | --embeddings FILE | --safetensors FILE",
              "write a model as an ONNX graph or one file, or its embeddings as CSV"},
     .bit = FOR_EXPORT,
     .operand_count = {1, SIZE_MAX},
     .run = command_export},
    {.info = {"serve", "RUN", "score, rank and recommend over HTTP, with the latest model in RUN"},
     .bit = FOR_SERVE,
     .operand_count = {1, 1},
     .run = command_serve},
    {.info = {"status", "RUN", "show a run's state, step and members, and what each waits for"},
     .bit = FOR_CONTROL,
     .operand_count = {1, 1},
     .run = command_status},
    {.info = {"stop", "RUN", "save a checkpoint, end the run's processes, and wait for that"},
     .bit = FOR_CONTROL,
     .operand_count = {1, 1},
     .run = command_stop},
    {.info = {"worker", "RUN [-- PROGRAM ARGS...]",
              "add workers to a run, before or after it starts"},
     .bit = FOR_WORKER,
     .operand_count = {0, SIZE_MAX},
     .run = command_worker},
    {.info = {"server", "RUN", "add a parameter server to a run, or a spare"},
     .bit = FOR_SERVER,
     .operand_count = {0, 1},
     .run = command_server},
    {.info = {"run", "-n N --out RUN -- PROGRAM ARGS...",
              "start and supervise N copies of your program"},
     .bit = FOR_RUN,
     .operand_count = {0, SIZE_MAX},
     .run = command_run},
    {.info = {"keygen", "FILE", "make a key for two parties to share"},
     .bit = FOR_CONTROL,
     .operand_count = {1, 1},
     .run = command_keygen},
    {.info = {"join", "DATA... --id COL --role ROLE --key FILE --out DIR",
              "find the rows that two parties share, without showing the rest"},
     .bit = FOR_JOIN,
     .operand_count = {1, SIZE_MAX},
     .run = command_join},
};

muster_status descriptors_reserve(muster_error *error)
{
    for (int number = STDIN_FILENO; number <= STDERR_FILENO; number++) {
        if (fcntl(number, F_GETFD) >= 0) {
            continue;
        }
        /* NOLINTNEXTLINE(android-cloexec-open): child processes need it too. */
        const int opened = open("/dev/null", number == STDOUT_FILENO ? O_RDONLY : O_WRONLY);
        if (opened < 0) {
            return FAIL_SYSTEM(error, "open", "/dev/null");
        }
        if (opened > STDERR_FILENO) { /* Another thread has just taken the number. */
            close(opened);
        }
    }
    return MUSTER_OK;
}

const char *muster_version(void)
{
    return MUSTER_VERSION;
}

const muster_command_info *muster_command_at(size_t index)
{
    return index < COUNT_OF(COMMANDS) ? &COMMANDS[index].info : NULL;
}

static const command_kind *find_command(const char *name)
{
    for (size_t i = 0; name != NULL && i < COUNT_OF(COMMANDS); i++) {
        if (strcmp(COMMANDS[i].info.name, name) == 0) {
            return &COMMANDS[i];
        }
    }
    return NULL;
}

const muster_option_info *muster_option_at(const char *name, size_t index)
{
    const command_kind *found = find_command(name);
    return found != NULL ? options_describe(found->bit, index) : NULL;
}

muster_status muster_job_create(const char *name, muster_job **out, muster_error *error)
{
    error = OR_UNREAD(error);
    *out = NULL;
    const command_kind *found = find_command(name);
    if (found == NULL) {
        return FAIL(error, MUSTER_INVALID, "there is no command \"%s\"", name != NULL ? name : "");
    }
    TRY(descriptors_reserve(error)); /* Already now, since adding a table may open files. */
    muster_job *job;
    TRY(ALLOCATE(&job, 1, error));
    job->kind = found;
    job->cmd.output = -1;
    muster_job_program(job, NULL);
    job->plain = newlocale(LC_ALL_MASK, "C", NULL);
    pthread_mutex_init(&job->cmd.events.lock, NULL);
    options_init(&job->cmd.options);
    *out = job;
    return MUSTER_OK;
}

muster_status muster_job_add(muster_job *job, const char *operand, muster_error *error)
{
    error = OR_UNREAD(error);
    const bool is_argument =
        (job->kind->bit & (FOR_RUN | FOR_WORKER)) != 0 && job->cmd.operands.count > 0;
    if (operand == NULL || (operand[0] == '\0' && !is_argument)) {
        return FAIL(error, MUSTER_INVALID, "a path is empty");
    }
    return strings_add(&job->cmd.operands, span_of(operand), error);
}

muster_status muster_job_add_table(muster_job *job, const char *option,
                                   struct ArrowArrayStream *stream, muster_error *error)
{
    error = OR_UNREAD(error);
    arrow_tables *tables = &job->cmd.tables;
    TRY(arrow_tables_add(tables, stream, error));
    arrow_table *added = tables->at[tables->count - 1];
    if (option != NULL) {
        const bool names_data = strcmp(option, "valid") == 0 || strcmp(option, "users") == 0 ||
                                strcmp(option, "items") == 0;
        return names_data ? muster_job_set(job, option, added->name.text, error)
                          : FAIL(error, MUSTER_INVALID, "--%s cannot take a table", option);
    }
    const char *operands = job->kind->info.operands;
    const char *data = strstr(operands, job->kind->bit == FOR_RECOMMEND ? "USERS" : "DATA");
    if (data == NULL || (data != operands && job->cmd.operands.count == 0)) {
        return FAIL(error, MUSTER_INVALID, "a table can only be DATA, in: muster %s %s",
                    job->kind->info.name, operands);
    }
    return muster_job_add(job, added->name.text, error);
}

muster_status muster_job_set(muster_job *job, const char *name, const char *value,
                             muster_error *error)
{
    const locale_t callers = uselocale(job->plain);
    const muster_status status = options_set(&job->cmd.options, job->kind->bit,
                                             name != NULL ? name : "", value, OR_UNREAD(error));
    uselocale(callers);
    TRY(status);
    AUTO_FREE char *flag = NULL;
    if (asprintf(&flag, "--%s%s%s", name, value != NULL ? "=" : "", value != NULL ? value : "") <
        0) {
        flag = NULL;
        return FAIL_MEMORY(OR_UNREAD(error));
    }
    return strings_add(&job->cmd.flags, span_of(flag), OR_UNREAD(error));
}

void muster_job_listen(muster_job *job, muster_listener listener, void *user)
{
    job->cmd.events.listener = listener;
    job->cmd.events.user = user;
}

void muster_job_output(muster_job *job, int descriptor)
{
    job->cmd.output = descriptor;
}

void muster_job_program(muster_job *job, const char *program)
{
    job->cmd.program = program != NULL ? program : "muster";
}

static muster_status run(muster_job *job, muster_error *error)
{
    command *cmd = &job->cmd;
    const command_kind *chosen = job->kind;
    if (cmd->operands.count < chosen->operand_count.least ||
        cmd->operands.count > chosen->operand_count.most) {
        return FAIL(error, MUSTER_INVALID, "expected: muster %s %s", chosen->info.name,
                    chosen->info.operands);
    }

    TRY(descriptors_reserve(error));
    cmd->keeps_blank_rows = (chosen->bit & (FOR_PREDICT | FOR_RECOMMEND)) != 0;
    TRY(kernel_choose(cmd->options.kernel, &cmd->kernel, error));
    cmd->memory =
        memory_divide(option_or(cmd->options.max_memory, UINT64_MAX), cmd->options.init_from);

    for (size_t i = 0; cmd->options.columns.count > 0 && i < cmd->tables.count; i++) {
        TRY(arrow_table_rename(cmd->tables.at[i], &cmd->options.columns, &cmd->events, error));
    }
    const bool collects = cmd->loaded != NULL && chosen->bit == FOR_PREDICT;
    TRY(collects ? command_collect(cmd, error) : chosen->run(cmd, error));
    job->result = json_dumps(cmd->result, JSON_REAL_PRECISION(12));
    return job->result != NULL ? MUSTER_OK : FAIL_MEMORY(error);
}

muster_status muster_job_run(muster_job *job, muster_error *error)
{
    error = OR_UNREAD(error);
    if (job->has_run) {
        return FAIL(error, MUSTER_INVALID, "this job has already run; create another");
    }
    job->has_run = true;
    const locale_t callers = uselocale(job->plain);
    const muster_status status = run(job, error);
    pool_free(job->cmd.threads);
    uselocale(callers);
    return status;
}

void muster_job_stop(muster_job *job)
{
    if (!atomic_exchange(&job->was_stopped, true)) {
        muster_job_signal(job, SIGTERM);
    }
}

void muster_job_signal(muster_job *job, int number)
{
    if (number > 0 && number < 32) {
        job->cmd.events.signals |= 1U << number;
    }
    if (number == SIGINT || number == SIGTERM || number == SIGUSR1) {
        job->cmd.events.stop_wanted = true;
    }
}

const char *muster_job_result(const muster_job *job)
{
    return job->result;
}

void muster_job_free(muster_job *job)
{
    if (job == NULL) {
        return;
    }
    options_free(&job->cmd.options);
    strings_free(&job->cmd.operands);
    strings_free(&job->cmd.flags);
    arrow_tables_free(&job->cmd.tables);
    free(job->cmd.outputs.at);
    free(job->cmd.probabilities.at);
    free(job->cmd.contributions.at);
    collected_lists_free(&job->cmd.lists);
    json_decref(job->cmd.result);
    pthread_mutex_destroy(&job->cmd.events.lock);
    freelocale(job->plain);
    free(job->result);
    free(job);
}
