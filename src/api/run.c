/* The public functions of a run, its checkpoints and its metrics. */
#include "api/arguments.h"

#include "base/thread.h"
#include "options/program.h"
#include "runtime/run.h"

#define MAX_DURATION_S 1e9

muster_status muster_run_join(const muster_run_options *wanted, muster_run **out,
                              muster_error *error)
{
    muster_run_options known;
    error = OR_UNREAD(error);
    *out = NULL;
    TRY(argument_options(wanted, &known, sizeof known, error));
    TRY(descriptors_reserve(error));
    SCOPED(options_free) options given;
    options_init(&given);
    run_settings settings;
    const locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    const locale_t callers = uselocale(plain);
    const muster_status status = program_resolve(&known, &given, &settings, error);
    uselocale(callers);
    freelocale(plain);
    return status == MUSTER_OK ? run_join(&settings, out, error) : status;
}

int muster_run_rank(const muster_run *run)
{
    return run->session.rank;
}

int muster_run_size(const muster_run *run)
{
    return (int)run->session.config.size;
}

bool muster_run_has_gpu(const muster_run *run)
{
    return run->has_gpu;
}

muster_status muster_run_publish(muster_run *run, const char *name, const void *data, size_t size,
                                 muster_error *error)
{
    span value;
    error = OR_UNREAD(error);
    TRY(argument_name(name, "a setting", error));
    TRY(argument_bytes(data, size, "a setting", &value, error));
    return run->chief != NULL
               ? run_call(run, RPC_REQUEST(PUBLISH, .name = (char *)name), value, NULL, error)
               : FAIL(error, MUSTER_INVALID, "only the chief, rank 0, publishes settings");
}

muster_status muster_run_setting(muster_run *run, const char *name, muster_bytes *out,
                                 muster_error *error)
{
    error = OR_UNREAD(error);
    *out = (muster_bytes){0};
    TRY(argument_name(name, "a setting", error));
    const uint64_t timeout_ms = run->session.config.start_timeout_ms;
    return run_call(run, RPC_REQUEST(SETTING, .name = (char *)name, .timeout_ms = timeout_ms),
                    span_of(""), out, error);
}

muster_status muster_run_barrier(muster_run *run, const char *name, uint64_t timeout_ms,
                                 muster_error *error)
{
    error = OR_UNREAD(error);
    TRY(argument_name(name, "a barrier", error));
    if (run->session.rank == MUSTER_NO_RANK) {
        return FAIL(error, MUSTER_INVALID, "barriers are for ranks, and this is an added worker");
    }
    if (run->session.events.stop_wanted) {
        return muster_run_check(run, error);
    }
    timeout_ms = timeout_ms > 0 ? timeout_ms : run->session.config.start_timeout_ms;
    TRY(run_bind(run, error));
    TRY(run_enter(run, error));
    UNLOCK_AT_SCOPE_END(&run->lock);
    if (!run->session.has_ended &&
        shm_barrier_pass(&run->barrier, (size_t)run->session.rank, run->barriers, name)) {
        run->barriers++;
        run->rpc.passed++;
        return MUSTER_OK;
    }
    const muster_status status = run_call_locked(
        run,
        RPC_REQUEST(BARRIER, .has_shm_barrier = run->barrier.memory != NULL, .name = (char *)name,
                    .number = run->barriers, .timeout_ms = timeout_ms),
        span_of(""), NULL, error);
    run->barriers += status == MUSTER_OK;
    return status;
}

muster_status muster_run_finish(muster_run *run, const char *failure, muster_error *error)
{
    const muster_status status = run_finish(run, failure, OR_UNREAD(error));
    event_queue_flush(run->session.queue);
    return status;
}

void muster_run_stop(muster_run *run)
{
    run->session.events.stop_wanted = true;
}

muster_status muster_run_check(muster_run *run, muster_error *error)
{
    error = OR_UNREAD(error);
    TRY(run_session_check(&run->session, error));
    if (run->session.events.stop_wanted) {
        return FAIL(error, MUSTER_STOPPED, "the run was stopped");
    }
    return run_call(run, RPC_REQUEST(CHECK, .name = ""), span_of(""), NULL, error);
}

void muster_run_free(muster_run *run)
{
    if (run == NULL) {
        return;
    }
    if (!run->has_finished) {
        (void)!muster_run_finish(run, "it left without finishing the run", NULL);
    }
    run_free(run);
}

muster_status muster_checkpoint_save(muster_run *run, uint64_t step, const void *state, size_t size,
                                     muster_error *error)
{
    span bytes;
    error = OR_UNREAD(error);
    TRY(argument_bytes(state, size, "a rank's state", &bytes, error));
    if (run->session.rank == MUSTER_NO_RANK || run->is_worker) {
        return FAIL(error, MUSTER_INVALID, "a worker takes no part in checkpoints");
    }
    if (step >= CHIEF_MAX_STEP) {
        return FAIL(error, MUSTER_INVALID, "a checkpoint's step must be below %s",
                    text_count(CHIEF_MAX_STEP).text);
    }
    run_session *joined = &run->session;
    TRY(run_bind(run, error));
    TRY(run_enter(run, error));
    UNLOCK_AT_SCOPE_END(&run->lock);
    muster_status status =
        rpc_client_call(&run->rpc,
                        RPC_REQUEST(SAVE, .name = "", .number = step,
                                    .timeout_ms = joined->config.start_timeout_ms),
                        bytes, MAX(joined->timeout_ms, RUN_SESSION_GRACE_MS), error);
    if (status == MUSTER_OK && run->chief != NULL) {
        const bool holds_signal = sigpipe_hold(joined->sigpipe);
        status = chief_save(run->chief, step, run->rpc.passed, error);
        sigpipe_drop(holds_signal);
    }
    return status;
}

muster_status muster_checkpoint_load(muster_run *run, uint64_t *step, muster_bytes *state,
                                     muster_error *error)
{
    *step = 0;
    if (state != NULL) {
        *state = (muster_bytes){0};
    }
    error = OR_UNREAD(error);
    TRY(run_enter(run, error));
    UNLOCK_AT_SCOPE_END(&run->lock);
    TRY(run_call_locked(run, RPC_REQUEST(LOAD, .name = ""), span_of(""), state, error));
    *step = run->rpc.number;
    return MUSTER_OK;
}

static metric *find_metric(muster_run *run, metric_type type, const char *name,
                           const char *const *tags)
{
    return name != NULL ? registry_metric(run->session.measures, type, name, tags) : NULL;
}

void muster_metric_add(muster_run *run, const char *name, const char *const *tags, uint64_t amount)
{
    metric_add(find_metric(run, METRIC_COUNTER, name, tags), amount);
}

void muster_metric_set(muster_run *run, const char *name, const char *const *tags, double value)
{
    metric_set(find_metric(run, METRIC_GAUGE, name, tags), value);
}

void muster_metric_time(muster_run *run, const char *name, const char *const *tags, double seconds)
{
    if (seconds >= 0) {
        metric_time(find_metric(run, METRIC_TIMER, name, tags),
                    (uint64_t)(MIN(seconds, MAX_DURATION_S) * NS_PER_SECOND));
    }
}

void muster_metric_event(muster_run *run, const char *name, const char *const *tags,
                         const char *fields)
{
    if (name != NULL) {
        registry_event(run->session.measures, name, tags,
                       json_loads(fields != NULL ? fields : "{}", 0, NULL));
    }
}

void muster_metric_step(muster_run *run, uint64_t step)
{
    if (run->chief != NULL) {
        chief_set_step(run->chief, MIN(step, CHIEF_MAX_STEP));
    }
}

const char *muster_run_metrics(const muster_run *run)
{
    const run_session *member = &run->session;
    return run->has_finished && member->has_ended && member->outcome == MUSTER_OK
               ? member->merged_metrics.data
               : NULL;
}
