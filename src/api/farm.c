/* The public functions of the job farm. */
#include "api/arguments.h"

#include "base/thread.h"
#include "runtime/run.h"

static muster_status check_chief(const muster_run *run, muster_error *error)
{
    return run->chief != NULL
               ? MUSTER_OK
               : FAIL(
                     error, MUSTER_INVALID,
                     "only the chief, rank 0, publishes models, submits jobs and collects results");
}

muster_status muster_farm_publish(muster_run *run, const void *model, size_t size,
                                  uint64_t *version, muster_error *error)
{
    span bytes;
    error = OR_UNREAD(error);
    TRY(check_chief(run, error));
    TRY(argument_bytes(model, size, "a model", &bytes, error));
    return chief_service_publish(chief_get_service(run->chief), bytes,
                                 version != NULL ? version : &(uint64_t){0}, error);
}

muster_status muster_farm_submit(muster_run *run, const void *data, size_t size,
                                 const muster_farm_options *wanted, uint64_t *id,
                                 muster_error *error)
{
    span bytes;
    muster_farm_options known;
    error = OR_UNREAD(error);
    TRY(check_chief(run, error));
    TRY(argument_bytes(data, size, "a job", &bytes, error));
    TRY(argument_options(wanted, &known, sizeof known, error));
    TRY(known.name != NULL ? argument_name(known.name, "a job", error) : MUSTER_OK);
    return chief_service_submit(chief_get_service(run->chief), bytes, &known,
                                id != NULL ? id : &(uint64_t){0}, error);
}

muster_status muster_farm_collect(muster_run *run, uint64_t id, uint64_t timeout_ms,
                                  muster_farm_result *out, muster_error *error)
{
    error = OR_UNREAD(error);
    *out = (muster_farm_result){0};
    TRY(check_chief(run, error));
    return chief_service_collect(chief_get_service(run->chief), id, timeout_ms, out, error);
}

/* The chief is told first, so that the supervisor never replaces alone a rank that the chief still
 * counts on. */
static muster_status become_worker(muster_run *run, muster_error *error)
{
    if (!run->is_worker) {
        TRY(run_call_locked(run, RPC_REQUEST(BECOME_WORKER, .name = ""), span_of(""), NULL, error));
        supervisor_channel_send(&run->session.supervisor, REPORT_WORKING, MUSTER_OK, "");
        run->is_worker = true;
    }
    return MUSTER_OK;
}

/* A worker may still be at a job that another has done, when the run finishes without it. */
static muster_status unless_finished(const muster_run *run, muster_status status)
{
    return status == MUSTER_STOPPED && run->session.has_ended && run->session.outcome == MUSTER_OK
               ? MUSTER_OK
               : status;
}

muster_status muster_farm_take(muster_run *run, size_t most, const muster_farm_batch **out,
                               muster_error *error)
{
    error = OR_UNREAD(error);
    *out = NULL;
    if (run->chief != NULL) {
        return FAIL(error, MUSTER_INVALID, "the chief, rank 0, submits jobs and takes none");
    }
    TRY(run_enter(run, error));
    UNLOCK_AT_SCOPE_END(&run->lock);
    muster_status status = become_worker(run, error);
    if (status == MUSTER_OK) {
        status = farm_worker_take(&run->worker, &run->rpc, most, out, error);
    }
    return unless_finished(run, status);
}

static muster_status send_answer(muster_run *run, record answer, muster_error *error)
{
    TRY(run_enter(run, error));
    UNLOCK_AT_SCOPE_END(&run->lock);
    return unless_finished(run, farm_worker_answer(&run->worker, &run->rpc, answer, error));
}

muster_status muster_farm_answer(muster_run *run, uint64_t id, const void *data, size_t size,
                                 muster_error *error)
{
    record answer = {.id = id, .text = ""};
    error = OR_UNREAD(error);
    TRY(argument_bytes(data, size, "a result", &answer.data, error));
    return send_answer(run, answer, error);
}

muster_status muster_farm_fail(muster_run *run, uint64_t id, const char *why, muster_error *error)
{
    muster_error reason;
    error_format(&reason, "%s", why != NULL && why[0] != '\0' ? why : "its worker gave no reason");
    return send_answer(run, (record){.id = id, .text = reason.text, .data = span_of("")},
                       OR_UNREAD(error));
}
