#include "join/handshake.h"

/* A party names the oldest protocol that can match its ids, so that release 0.1 can take part
 * wherever the result is right, and refuses where it would not be. */
#define PROTOCOL_PLAIN_IDS 1
#define PROTOCOL_EXPANDED_IDS 2 /* Ids in exponent form, or of several columns. */
#define X25519_NAME "x25519"
#define MAX_IDS (UINT64_C(1) << 40)

static short_text spell_window(int64_t window_ms)
{
    return text_format(window_ms < 0 ? "not given" : "%.15gs", (double)window_ms / 1000);
}

static muster_status check_same(const json_t *theirs, const char *flag, const char *ours,
                                muster_error *error)
{
    return strcmp(json_text_at(theirs, flag), ours) == 0
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "--%s is %s here and %s at the other party; both need the same", flag, ours,
                      text_excerpt(span_of(json_text_at(theirs, flag))).text);
}

static const char *match_name(const join_settings *settings)
{
    return settings->is_private ? "private" : "plain";
}

/* A join that release 0.1 began goes on with its curve. That release names none. */
static const char *curve_name(const id_index *ours)
{
    return ours->rules == RULES_1 ? "ristretto255" : X25519_NAME;
}

static int protocol_of(const id_index *ours)
{
    return ours->expanded_ids > 0 || ours->id->names.count > 1 ? PROTOCOL_EXPANDED_IDS
                                                               : PROTOCOL_PLAIN_IDS;
}

/* Release 0.1 compares an id in exponent form as text, and later ones as its plain digits. */
static muster_status check_rules(const id_index *ours, job_events *events, const json_t *theirs,
                                 muster_error *error)
{
    const bool are_ours_old = ours->rules == RULES_1;
    const bool are_theirs_old = json_count_at(theirs, "rules") <= RULES_1;
    if (are_ours_old == are_theirs_old) {
        return MUSTER_OK;
    }
    const char *who = are_ours_old ? "this side resumes a join of release 0.1"
                                   : "the other party runs release 0.1, or resumes a join of it";
    if (ours->id->names.count > 1) {
        return FAIL(error, MUSTER_INVALID,
                    "%s, which had only one --id; have both parties run with --fresh", who);
    }
    if (protocol_of(ours) == PROTOCOL_EXPANDED_IDS ||
        json_count_at(theirs, "protocol") == PROTOCOL_EXPANDED_IDS) {
        return FAIL(error, MUSTER_INVALID,
                    "%s, which cannot match ids in exponent form, and %s has some; write them as "
                    "plain digits, or have both parties run this release with --fresh",
                    who, are_ours_old ? "the other party" : "this side");
    }
    job_events_warn(events, "%s, so any ids that it has in exponent form will not match", who);
    return MUSTER_OK;
}

static bool is_release_0_1(const json_t *theirs)
{
    return json_object_get(theirs, "id_columns") == NULL;
}

/* Only the count of the columns crosses. Their names may differ, and so may --normalize. */
static muster_status check_id_columns(const id_index *ours, const json_t *theirs,
                                      muster_error *error)
{
    const size_t here = ours->id->names.count;
    const uint64_t there = is_release_0_1(theirs) ? 1 : json_count_at(theirs, "id_columns");
    if (here == there) {
        return MUSTER_OK;
    }
    return is_release_0_1(theirs)
               ? FAIL(error, MUSTER_INVALID,
                      "the other party runs release 0.1, which matches on only one --id")
               : FAIL(error, MUSTER_INVALID,
                      "--id has %zu column%s here and %s at the other party; both need the same "
                      "parts of the id, in the same order",
                      here, here == 1 ? "" : "s", text_count(there).text);
}

static muster_status check_theirs(const join_settings *settings, const id_index *ours,
                                  const json_t *theirs, join_agreement *out, muster_error *error)
{
    const char *role = join_role(settings);
    const uint64_t protocol = json_count_at(theirs, "protocol");
    if (strcmp(json_text_at(theirs, "command"), "join") != 0 ||
        (protocol != PROTOCOL_PLAIN_IDS && protocol != PROTOCOL_EXPANDED_IDS)) {
        return FAIL(error, MUSTER_INVALID,
                    "the other party is not running this release's `muster join`");
    }
    if (strcmp(json_text_at(theirs, "role"), role) == 0) {
        return FAIL(
            error, MUSTER_INVALID,
            "both parties have --role %s; one must be the leader and the other the follower", role);
    }
    TRY(check_same(theirs, "match", match_name(settings), error));
    TRY(check_same(theirs, "within", spell_window(settings->window_ms).text, error));
    const double their_rate = json_real_at(theirs, "negatives");
    const double followers = settings->is_leader ? their_rate : settings->negative_rate;
    out->negative_rate = fmax(settings->is_leader ? settings->negative_rate : their_rate, 0);
    if (followers >= 0 && followers != out->negative_rate) {
        return FAIL(
            error, MUSTER_INVALID,
            "--negatives is %g at the leader and %g at the follower; the follower may leave it out",
            out->negative_rate, followers);
    }
    TRY(check_id_columns(ours, theirs, error));
    TRY(check_rules(ours, settings->events, theirs, error));
    const bool is_x25519 = strcmp(curve_name(ours), X25519_NAME) == 0 &&
                           strcmp(json_text_at(theirs, "curve"), X25519_NAME) == 0;
    out->curve = is_x25519 ? CURVE_X25519 : CURVE_RISTRETTO255;
    out->is_peer_release_0_1 = is_release_0_1(theirs);
    out->their_ids = json_count_at(theirs, "ids");
    return out->their_ids > 0 && out->their_ids < MAX_IDS ? MUSTER_OK
                                                          : bridge_fail_malformed(error);
}

muster_status join_handshake(const join_settings *settings, const id_index *ours, bridge *link,
                             join_agreement *out, bool *is_refused, muster_error *error)
{
    json_auto_t *theirs = NULL;
    TRY(bridge_swap_json(
        link,
        json_pack("{ss si si ss ss ss sf sI ss sI}", "command", "join", "protocol",
                  protocol_of(ours), "rules", (int)ours->rules, "role", join_role(settings),
                  "match", match_name(settings), "within", spell_window(settings->window_ms).text,
                  "negatives", settings->negative_rate, "ids", (json_int_t)ours->ids, "curve",
                  curve_name(ours), "id_columns", (json_int_t)ours->id->names.count),
        &theirs, error));
    const muster_status status = check_theirs(settings, ours, theirs, out, error);
    *is_refused = status != MUSTER_OK;
    return status;
}
