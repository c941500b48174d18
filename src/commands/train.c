/* `muster train`. */
#include "commands/commands.h"

#include "gpu/gpu.h"
#include "options/follow_recipe.h"
#include "options/resolve.h"
#include "options/topology.h"
#include "options/tower_recipe.h"
#include "options/train_resolver.h"
#include "options/tree_recipe.h"
#include "tuning/tuning.h"

#include <sys/stat.h>
#include <unistd.h>

#define SAVE_EVERY_MS 30000

static muster_status choose_bf16(command *cmd, const topology *layout, bool has_gpus,
                                 muster_error *error)
{
    const char *pinned = cmd->options.kernel != NULL ? cmd->options.kernel : "auto";
    if (has_gpus) {
        return FAIL(error, MUSTER_INVALID, "on a GPU, --precision bf16 needs --gpu-table device");
    }
    if (strcmp(pinned, "auto") != 0 && strcmp(pinned, "avx512") != 0) {
        return FAIL(error, MUSTER_INVALID, "--kernel %s has no --precision bf16", pinned);
    }
    if (strcmp(pinned, "auto") == 0 &&
        kernel_choose(KERNEL_AMX, &cmd->kernel, error) == MUSTER_OK) {
        return MUSTER_OK;
    }
    return topology_blame_host(layout, kernel_choose(KERNEL_BF16, &cmd->kernel, error));
}

static muster_status choose_gpus(command *cmd, const topology *layout, const char *name,
                                 muster_error *error)
{
    const options *given = &cmd->options;
    const bool is_exact = layout->is_exact;
    if (options_have_link(given)) {
        return FAIL(error, MUSTER_INVALID, "two parties train on the CPU; leave out --gpu%s",
                    given->gpu ? "" : "-workers");
    }
    if (is_exact && !given->gpu && given->workers > 0) {
        return FAIL(error, MUSTER_INVALID,
                    "CPU and GPU workers give different bytes, so they mix only with --mode async");
    }
    if (layout->role != ROLE_COORDINATOR) {
        return MUSTER_OK;
    }
    cmd->renamed = *cmd->kernel;
    cmd->renamed.name = name;
    cmd->kernel = &cmd->renamed;
    size_t visible;
    TRY(layout->gpus > 0 ? gpu_count(layout->gpus, &visible, error) : MUSTER_OK);
    return is_exact && layout->gpus > 1 ? gpu_check_alike(layout->gpus, error) : MUSTER_OK;
}

static muster_status choose_gpu_with_table(command *cmd, const topology *layout,
                                           muster_error *error)
{
    const options *given = &cmd->options;
    if (layout->is_cluster || layout->gpus != 1) {
        return FAIL(error, MUSTER_INVALID,
                    "--gpu-table device trains on one GPU in one process; give --gpu with no "
                    "workers or servers, or use --gpu-table host");
    }
    const bool is_bf16 = option_is(given->precision, "bf16");
    TRY(choose_gpus(cmd, layout, is_bf16 ? GPU_DEVICE_BF16_KERNEL : GPU_DEVICE_KERNEL, error));
    return is_bf16 ? gpu_check_bf16(error) : MUSTER_OK;
}

/* Settles cmd->kernel, whose name is in the members' handshake and in each checkpoint, and makes
 * sure of the GPUs that this process will use or give to workers. */
static muster_status choose_arithmetic(command *cmd, const topology *layout, muster_error *error)
{
    const options *given = &cmd->options;
    const bool has_gpus = given->gpu || given->gpu_workers > 0;
    if (option_is(given->gpu_table, "device")) {
        return choose_gpu_with_table(cmd, layout, error);
    }
    if (option_is(given->precision, "bf16")) {
        return choose_bf16(cmd, layout, has_gpus, error);
    }
    return has_gpus ? choose_gpus(cmd, layout, GPU_KERNEL, error) : MUSTER_OK;
}

static muster_status train_fallback(void *context, fallback_run run, json_t **result,
                                    muster_error *error);

/* `proposal` is as train_settings has it. `own` is NULL unless this is the run of a label holder's
 * own model. */
static muster_status coordinate(command *cmd, const topology *layout, link_settings link,
                                json_t *proposal, const fallback_run *own, muster_error *error)
{
    const options *given = &cmd->options;
    TRY(command_start_threads(cmd, error));
    cluster_settings cluster;
    TRY(topology_cluster_settings(cmd, layout, &cluster, error));
    const train_settings settings = {
        .run = given->out,
        .is_fresh = layout->is_fresh,
        .init_from = given->init_from,
        .trials = option_or(given->tune, 0),
        .tuner = &SUCCESSIVE_HALVING,
        .flags = &cmd->flags,
        .events = &cmd->events,
        .threads = cmd->threads,
        .kernel = cmd->kernel,
        .uses_gpus = cmd->kernel == &cmd->renamed,
        .memory = cmd->memory,
        .save_every_steps = option_or(given->checkpoint_every.steps, 0),
        .save_every_ms = option_or(given->checkpoint_every.milliseconds, SAVE_EVERY_MS),
        .keep_checkpoints = (uint64_t)given->keep_checkpoints,
        .watch = resolve_watch(cmd, "train"),
        .is_cluster = layout->is_cluster,
        .is_async = layout->is_cluster && !layout->is_exact,
        .servers = layout->servers,
        .cluster = cluster,
        .link = link,
        .secret_file = given->secret,
        .is_lockstep = given->pipeline <= 1,
        .alone = {.train = given->no_own_model ? NULL : train_fallback, .context = cmd},
        .as_party = own != NULL ? own->as_party : NULL,
        .proposal = proposal,
    };
    if (settings.proposal == NULL) {
        return FAIL_MEMORY(error);
    }
    train_resolver resolver = train_resolver_create(cmd, settings.is_fresh);
    resolver.is_own_model = own != NULL;
    if (given->follow) {
        const follow_settings followed = follow_recipe_settings(cmd);
        const muster_status status =
            train_following(&settings, &followed, &resolver.base, &cmd->result, error);
        json_decref(followed.column_flags);
        return status;
    }
    return link.address != NULL ? train_two_party(&settings, &resolver.base, &cmd->result, error)
                                : train_alone(&settings, &resolver.base, &cmd->result, error);
}

/* The label holder's command again, without the other party. */
typedef struct {
    command cmd;       /* It borrows the options' strings, the operands and the tables. */
    job_events *outer; /* Those of the two parties' run. */
    bool is_quiet;     /* Its warnings are not passed on. */
} command_alone;

/* The own model's table of columns is not shown, so the lines that it would mark are warnings. */
static void warn_of_doubtful_columns(job_events *events, const json_t *columns)
{
    for (size_t i = 0; i < json_array_size(columns); i++) {
        const json_t *column = json_array_get(columns, i);
        if (json_is_true(json_object_get(column, "check"))) {
            job_events_warn(events, "in this party's own model, column \"%s\" has the kind %s: %s",
                            json_text_at(column, "name"), json_text_at(column, "kind"),
                            json_text_at(column, "reason"));
        }
    }
}

/* Other events would pass for those of the two parties' run. */
static void pass_on_event(void *context, const char *kind, const char *json)
{
    const command_alone *self = context;
    json_auto_t *fields = json_loads(json, 0, NULL);
    if (strcmp(kind, "warning") == 0 && !self->is_quiet) {
        job_events_warn(self->outer, "in this party's own model: %s", json_text_at(fields, "text"));
    } else if (strcmp(kind, "columns") == 0 && !self->is_quiet) {
        warn_of_doubtful_columns(self->outer, json_object_get(fields, "columns"));
    } else if (strcmp(kind, "progress") == 0) {
        json_object_set_new(fields, "stage", json_string("own model"));
        job_events_event(self->outer, kind, json_incref(fields));
    }
}

static void pass_on_stop(void *context)
{
    command_alone *self = context;
    muster_error ignored;
    if (job_events_check(self->outer, &ignored) != MUSTER_OK) {
        self->cmd.events.stop_wanted = true;
    }
}

/* The same flags, but for those of the link, the cluster and watching. Nothing of this run crosses
 * the link, so it learns from the true labels. */
static options options_alone(const options *given, fallback_run run)
{
    options out = *given;
    out.out = (char *)run.run;
    out.init_from = (char *)run.init_from;
    out.listen = out.connect = out.bind = out.advertise = out.http = out.event_time = NULL;
    out.metrics = out.event_columns = (strings){0};
    out.label_epsilon = UNSET;
    out.sample_events = UNSET;
    out.servers = out.workers = out.wait_for = UNSET;
    return out;
}

/* See fallback_trainer. It runs on this process's threads, also if the two parties had clusters. */
static muster_status train_fallback(void *context, fallback_run run, json_t **result,
                                    muster_error *error)
{
    command *cmd = context;
    job_events_note(&cmd->events, "training this party's own model%s",
                    run.as_party != NULL ? " on the joined rows, to measure the other's lift"
                                         : ", for rows that the other lacks");
    command_alone self = {.cmd = *cmd, .outer = &cmd->events, .is_quiet = run.is_quiet};
    self.cmd.options = options_alone(&cmd->options, run);
    self.cmd.threads = NULL;
    self.cmd.result = NULL;
    self.cmd.events = job_events_make(pass_on_event, &self);
    self.cmd.events.poll = pass_on_stop;
    self.cmd.events.poll_context = &self;
    json_auto_t *flags = json_copy(run.agreed);
    json_object_del(flags, "pipeline");
    json_object_del(flags, "partner-depth");
    json_object_del(flags, "trees"); /* Alone they are cheap, so it grows as many as help. */
    const topology threads = {.role = ROLE_COORDINATOR, .is_exact = true};
    const muster_status status =
        coordinate(&self.cmd, &threads, (link_settings){0}, flags, &run, error);
    pool_free(self.cmd.threads);
    *result = self.cmd.result;
    if (status == MUSTER_STOPPED) {
        return FAIL(error, status,
                    "stopped while training this party's own model; the same command, without "
                    "--fresh, goes on with it and does not need the other party");
    }
    return status == MUSTER_OK ? status
                               : FAIL(error, status,
                                      "in this party's own model: %s. The two parties' work is "
                                      "saved: run the command again without --fresh, or add "
                                      "--no-own-model to do without that model",
                                      error->text);
}

muster_status command_train(command *cmd, muster_error *error)
{
    const char *directory = cmd->options.out;
    if (directory == NULL) {
        return FAIL(error, MUSTER_INVALID, "name a directory for the run with --out RUN");
    }
    topology layout;
    link_settings link;
    TRY(follow_recipe_check(cmd, error));
    TRY(topology_find(&cmd->options, &layout, error));
    TRY(resolve_link(cmd, &link, error));
    if (link.address != NULL && cmd->options.tune != UNSET) {
        return FAIL(error, MUSTER_INVALID,
                    "--tune is for one party; two parties give the flags that they want");
    }
    if (cmd->options.init_from == NULL && tower_recipe_applies(&cmd->options, NULL)) {
        TRY(tower_recipe_check(&cmd->options, NULL, error)); /* Before any GPU is looked for. */
    }
    if (tree_recipe_applies(&cmd->options)) {
        TRY(tree_recipe_check(&cmd->options, &cmd->options, error));
    }
    TRY(choose_arithmetic(cmd, &layout, error));
    path_refresh(directory);
    const bool existed = path_exists(directory);
    struct stat info;
    if (stat(directory, &info) == 0 && !S_ISDIR(info.st_mode)) {
        return FAIL(error, MUSTER_INVALID, "--out %s is a file, and a run needs a directory",
                    directory);
    }
    if (layout.role != ROLE_COORDINATOR) {
        return topology_run_member(cmd, &layout, error);
    }
    json_auto_t *proposal = options_agreed(&cmd->options);
    /* A party reads its side tables again if the other's flags call for that, and for its own
     * model. */
    SCOPED(input_copies_free) input_copies copies = {0};
    cmd->copies = link.address != NULL ? &copies : NULL;
    const muster_status status = coordinate(cmd, &layout, link, proposal, NULL, error);
    cmd->copies = NULL;
    if (!existed && status != MUSTER_OK) {
        rmdir(directory); /* Succeeds only if nothing was put there. */
    }
    return status;
}
