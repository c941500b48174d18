#include "join/match.h"

#define IDS_AT_ONCE 4096

/* For each id: a count, and so many times in ascending order. */
typedef ARRAY(int64_t) time_list;

/* The times of one id's events at one party. */
typedef struct {
    const int64_t *at;
    size_t count;
    uint32_t *uses; /* NULL for the other party's. */
} id_events;

static void attribute(id_events leader, id_events follower, int64_t window_us)
{
    for (size_t f = 0, earlier = 0; f < follower.count; f++) {
        while (earlier < leader.count && leader.at[earlier] <= follower.at[f]) {
            earlier++;
        }
        if (earlier > 0 &&
            (uint64_t)follower.at[f] - (uint64_t)leader.at[earlier - 1] <= (uint64_t)window_us) {
            ++*(leader.uses != NULL ? &leader.uses[earlier - 1] : &follower.uses[f]);
        }
    }
}

/* Swaps the times of a batch of ids with the other party, and attributes their events. */
static muster_status attribute_batch(matching *found, int64_t window_us, const time_list *ours,
                                     u32_array *uses, muster_error *error)
{
    TRY(bridge_send(found->bridge, (span){(char *)ours->at, ours->count * sizeof(int64_t)}, error));
    TRY(bridge_receive(found->bridge, &found->message, error));
    const bool is_leader = found->settings->is_leader;
    const int64_t *theirs = (const int64_t *)found->message.at;
    size_t left = found->message.count / sizeof(int64_t);
    for (size_t at = 0; at < ours->count; at += 1 + (size_t)ours->at[at]) {
        if (left == 0 || (uint64_t)theirs[0] >= left) {
            return bridge_fail_malformed(error);
        }
        const size_t count = (size_t)ours->at[at];
        TRY(ARRAY_RESERVE(uses, uses->count + count, error));
        const id_events own = {.at = ours->at + at + 1,
                               .count = count,
                               .uses = memset(uses->at + uses->count, 0, count * sizeof *uses->at)};
        const id_events other = {.at = theirs + 1, .count = (size_t)theirs[0]};
        attribute(is_leader ? own : other, is_leader ? other : own, window_us);
        uses->count += count;
        left -= 1 + other.count;
        theirs += 1 + other.count;
    }
    return left == 0 ? MUSTER_OK : bridge_fail_malformed(error);
}

static void time_list_free(time_list *self)
{
    free(self->at);
}

muster_status attribution_find(matching *found, int64_t window_us, u32_array *uses,
                               muster_error *error)
{
    SCOPED(time_list_free) time_list times = {0};
    id_index *ours = found->ours;
    id_index_rewind(ours);
    for (uint64_t number = 0, matched = 0; number < ours->ids; number++) {
        TRY(id_index_next(ours, error));
        if (!bit_at(found->matched, number)) {
            continue;
        }
        TRY(ARRAY_RESERVE(&times, times.count + 1 + ours->rows.count, error));
        times.at[times.count++] = (int64_t)ours->rows.count;
        for (size_t i = 0; i < ours->rows.count; i++) {
            times.at[times.count++] = ours->rows.at[i]->time;
        }
        if (++matched % IDS_AT_ONCE == 0) {
            job_events_progress(found->settings->events, "attributing", number, ours->ids);
            TRY(attribute_batch(found, window_us, &times, uses, error));
            times.count = 0;
        }
    }
    return attribute_batch(found, window_us, &times, uses, error);
}
