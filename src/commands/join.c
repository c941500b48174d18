/* `muster join`: resolves its flags, and runs a joiner with a link and a monitor. */
#include "commands/commands.h"

#include "join/joiner.h"
#include "options/resolve.h"
#include "status/link_source.h"

#define BASE_BYTES ((uint64_t)64 << 20) /* Code, the readers' buffers and the bridge's queues. */
#define LEAST_SORTING_BYTES ((uint64_t)8 << 20)

typedef struct {
    command *cmd;
    watch_settings watch;
    joiner join;
    monitor *monitor;
    bridge *bridge;
    bool is_watched; /* The directory's metrics and report are now this start's. */
} join_command;

static muster_status check_options(const options *given, muster_error *error)
{
    if (given->out == NULL || given->ids.count == 0 || given->role == NULL || given->key == NULL ||
        (given->listen == NULL) == (given->connect == NULL)) {
        return FAIL(error, MUSTER_INVALID,
                    "a join needs --id COL, --role leader|follower, --out DIR, --key FILE, and one "
                    "of --listen and --connect");
    }
    if ((given->time == NULL) != (given->within_ms == UNSET)) {
        return FAIL(error, MUSTER_INVALID, "--time COL and --within go together");
    }
    if (given->time != NULL && given->duplicates != NULL) {
        return FAIL(
            error, MUSTER_INVALID,
            "with --time each row is an event and ids may repeat, so leave --duplicates out");
    }
    if (given->negative_fill.count > 0 && strcmp(given->role, "leader") == 0) {
        return FAIL(error, MUSTER_INVALID,
                    "--negative-fill is for the follower; the leader's negatives are its own rows");
    }
    if (given->keep_unjoined && strcmp(given->role, "leader") != 0) {
        return FAIL(error, MUSTER_INVALID,
                    "--keep-unjoined is for the leader; to keep this party's rows, swap the roles");
    }
    if (given->keep_unjoined && given->negatives > 0) {
        return FAIL(error, MUSTER_INVALID,
                    "give only one of --negatives, which makes unjoined rows examples for both "
                    "parties, and --keep-unjoined, which keeps them for the leader alone");
    }
    if (given->blinded_set != NULL && option_is(given->match, "plain")) {
        return FAIL(error, MUSTER_INVALID,
                    "--match plain blinds nothing, so leave --blinded-set out");
    }
    return MUSTER_OK;
}

/* Starts the threads, and fills `id` and `carried`, which the settings borrow. */
static muster_status resolve_join(command *cmd, id_columns *id, strings *carried,
                                  join_settings *out, muster_error *error)
{
    const options *given = &cmd->options;
    const uint64_t limit = cmd->memory.limit;
    if (limit < BASE_BYTES + LEAST_SORTING_BYTES) {
        return FAIL(error, MUSTER_NO_MEMORY, "a join needs at least %s of memory",
                    text_size(BASE_BYTES + LEAST_SORTING_BYTES).text);
    }
    TRY(id_columns_parse(id, &given->ids, &given->normalize, error));
    TRY(command_start_threads(cmd, error));
    const strings *const lists[] = {&given->stats_by, &given->event_columns};
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        for (size_t i = 0; i < lists[list]->count; i++) {
            TRY(strings_add(carried, span_of(lists[list]->items[i]), error));
        }
    }
    const repeat_rule untimed =
        option_is(given->duplicates, "first") ? REPEATS_DROPPED : REPEATS_REFUSED;
    *out = (join_settings){.directory = given->out,
                           .is_fresh = given->fresh,
                           .is_leader = option_is(given->role, "leader"),
                           .is_private = !option_is(given->match, "plain"),
                           .blinded_set = given->blinded_set,
                           .index = {.id = id,
                                     .time = given->time,
                                     .carried = carried,
                                     .repeats = given->time != NULL ? REPEATS_TIMED : untimed,
                                     .keeps_rows_without_id = given->keep_unjoined,
                                     .directory = given->out,
                                     .max_bytes = (limit - BASE_BYTES) / 2},
                           .window_ms = given->within_ms,
                           .negative_rate = given->negatives,
                           .keeps_unjoined = given->keep_unjoined,
                           .seed = option_or(given->seed, 1),
                           .negative_fill = &given->negative_fill,
                           .stats_by = &given->stats_by,
                           .sample_rate = given->sample_events,
                           .claim_timeout_ms = resolve_timeout_ms(given),
                           .threads = cmd->threads,
                           .events = &cmd->events};
    return MUSTER_OK;
}

/* Checks the columns of --event-columns and --event-time, and dates the metrics by the latter. */
static muster_status check_watched_columns(join_command *self, muster_error *error)
{
    timeline times = {0};
    const muster_status status =
        watch_check_rows(&self->watch, &self->join.input,
                         self->join.settings->index.id->names.items[0], &times, error);
    const int64_t newest = timeline_at(&times, UINT64_MAX);
    if (newest != TIMELINE_UNKNOWN) {
        publisher_set_event_time(monitor_publisher(self->monitor), newest);
    }
    free(times.at);
    return status;
}

static void begin_watching(join_command *self)
{
    if (!self->is_watched) {
        monitor_begin(self->monitor, &self->join.owner, "", 0);
        watch_sample_rows(&self->watch, self->monitor, &self->join.input,
                          self->join.settings->index.id->names.items[0]);
    }
    self->is_watched = true;
}

/* Neither party leaves before both have committed, since a restarted one needs the other. */
static muster_status run_session(void *context, muster_error *error)
{
    join_command *self = context;
    joiner *join = &self->join;
    join_agreement agreed;
    json_t *report = NULL;
    muster_status status = join_handshake(join->settings, &join->ours, self->bridge, &agreed,
                                          &join->is_failure_mutual, error);
    if (status == MUSTER_OK) {
        begin_watching(self);
        status = joiner_run_session(join, self->bridge, agreed, &report, error);
    }
    if (status == MUSTER_OK) {
        json_decref(self->cmd->result);
        self->cmd->result = json_incref(report);
        status = bridge_finish(self->bridge, error);
    }
    json_decref(report);
    return claim_explain(&join->owner, status, error);
}

static muster_status join_with_peer(join_command *self, muster_error *error)
{
    command *cmd = self->cmd;
    TRY(joiner_claim(&self->join, error));
    if (!self->join.work.replaces) { /* An earlier join keeps its report until the handshake. */
        begin_watching(self);
    }
    const muster_status status =
        link_run_session(self->bridge, &cmd->events, run_session, self, NULL, error);
    /* A peer that was here and left without a word still needs this side. One that never came has
     * most likely finished and gone. */
    if (status == MUSTER_TIMEOUT && !bridge_count(self->bridge).was_ever_up) {
        if (self->join.manifest == NULL) {
            return link_fail_absent("join", error);
        }
        job_events_warn(&cmd->events,
                        "this side of the join is complete, but the other party did not say that "
                        "its side is; if it is not, run both again with --fresh");
    } else {
        TRY(status);
    }
    link_add_figures(self->bridge, cmd->result);
    return join_work_end(&self->join.owner, error);
}

static muster_status run(join_command *self, const join_settings *settings,
                         const link_settings *link, muster_error *error)
{
    command *cmd = self->cmd;
    joiner *join = &self->join;
    TRY(joiner_open(join, settings, error));
    TRY(watch_open(&self->watch, &self->monitor, error));
    if (!join->is_finished) { /* Before reading, so that a peer that is waiting sees life. */
        TRY(link_connect(link, join->manifest != NULL, &self->bridge, error));
        monitor_attach(self->monitor, SOURCE_LINK, link_source(self->bridge));
    }
    TRY(joiner_open_input(join, &cmd->operands, command_input_settings(cmd), error));
    TRY(check_watched_columns(self, error));
    TRY(joiner_read_rows(join, error));
    cmd->result = json_incref(json_object_get(join->manifest, "report"));
    if (!join->is_finished) {
        return join_with_peer(self, error);
    }
    job_events_note(
        &cmd->events,
        "%s holds this join already; if the other party's data has changed, both need --fresh",
        settings->directory);
    link_add_figures(NULL, cmd->result);
    return MUSTER_OK;
}

muster_status command_join(command *cmd, muster_error *error)
{
    link_settings link;
    TRY(check_options(&cmd->options, error));
    TRY(resolve_link(cmd, &link, error));
    SCOPED(id_columns_free) id_columns id = {0};
    SCOPED(strings_free) strings carried = {0};
    join_settings settings;
    join_command self = {.cmd = cmd, .watch = resolve_watch(cmd, "join")};
    muster_status status = resolve_join(cmd, &id, &carried, &settings, error);
    if (status == MUSTER_OK) {
        status = run(&self, &settings, &link, error);
    }
    if (status == MUSTER_OK && settings.blinded_set != NULL) {
        json_object_set_new(cmd->result, "reused_points",
                            json_integer((json_int_t)self.join.reused_points));
    }
    const bool has_started_over = cmd->options.fresh && self.join.has_begun;
    monitor_detach(self.monitor, SOURCE_LINK);
    link_close(self.bridge, status, self.join.is_failure_mutual);
    monitor_close(self.monitor, status, error->text, cmd->result);
    joiner_close(&self.join, status);
    return status == MUSTER_STOPPED
               ? FAIL(error, status, "stopped; run the same command%s to go on",
                      has_started_over ? " without --fresh" : "")
               : status;
}
