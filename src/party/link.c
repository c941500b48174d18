#include "party/link.h"

/* The other party's restarts count too, so this party's --max-restarts has no say. */
#define MAX_RESTARTS 100

muster_status link_read_settings(const link_settings *settings, endpoint *address, secret_key *key,
                                 muster_error *error)
{
    const char *flag = settings->listens ? "--listen" : "--connect";
    TRY(endpoint_parse(settings->address, flag, address, error));
    if (address->port == 0) {
        return FAIL(error, MUSTER_INVALID, "%s takes HOST:PORT", flag);
    }
    return key_read(settings->key_file, key, error);
}

muster_status link_connect(const link_settings *settings, bool has_committed, bridge **out,
                           muster_error *error)
{
    bridge_settings wanted = {
        .listens = settings->listens,
        .compresses = settings->compresses,
        .timeout_ms = settings->timeout_ms,
        .start_timeout_ms = has_committed ? MIN(settings->timeout_ms, settings->start_timeout_ms)
                                          : settings->start_timeout_ms,
        .events = settings->events,
    };
    TRY(link_read_settings(settings, &wanted.address, &wanted.key, error));
    return bridge_open(&wanted, out, error);
}

muster_status link_run_session(bridge *link, job_events *events, link_session *session,
                               void *context, const _Atomic uint64_t *progress, muster_error *error)
{
    uint64_t furthest = 0;
    for (int restarts = 0; restarts <= MAX_RESTARTS; restarts++) {
        const muster_status status = session(context, error);
        if (status != MUSTER_LOST) {
            return status;
        }
        if (progress != NULL && *progress > furthest) {
            furthest = *progress;
            restarts = 0;
        }
        job_events_note(events, "%s; going back to what both have", error->text);
        bridge_restart(link);
        bridge_set_stop_grace(link, 0);
    }
    return FAIL(error, MUSTER_LOST, "%s, more than %d times; are two of the other party running?",
                error->text, MAX_RESTARTS);
}

muster_status link_fail_absent(const char *work, muster_error *error)
{
    return FAIL(
        error, MUSTER_TIMEOUT,
        "%s. But if the other party has finished this %s, its command ends without a link, and "
        "both need --fresh to make it again",
        error->text, work);
}

void link_add_figures(bridge *link, json_t *result)
{
    const bridge_figures figures = link != NULL ? bridge_count(link) : (bridge_figures){0};
    json_object_update_new(result,
                           json_pack("{sI sI}", "reconnections", (json_int_t)figures.reconnections,
                                     "resent", (json_int_t)figures.resent));
}

/* What the other company is told. A message may quote cells, ids and paths, so it stays here. */
static const char *failure_for_peer(muster_status status)
{
    if (status == MUSTER_OK || status == MUSTER_STOPPED || status == MUSTER_TIMEOUT) {
        return NULL;
    }
    return status == MUSTER_INVALID ? "its input or flags were refused, and its own log says why"
                                    : "it failed, and its own log says why";
}

void link_close(bridge *link, muster_status status, bool is_mutual)
{
    if (link != NULL && is_mutual) {
        /* The peer finds the failure in this side's last message, which a cut must not lose. */
        muster_error ignored;
        const muster_status drained = bridge_finish(link, &ignored);
        (void)drained;
    }
    bridge_close(link, is_mutual ? NULL : failure_for_peer(status));
}
