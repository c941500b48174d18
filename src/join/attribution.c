#include "join/match.h"

#define IDS_AT_ONCE 4096
#define WORDS_PER_MESSAGE ((size_t)1 << 15)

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

static void time_list_free(time_list *self)
{
    free(self->at);
}

/* The other party's list for one batch of ids, as it arrives. */
typedef struct {
    time_list list;
    size_t ids_left; /* Those whose counts have yet to come. */
    size_t end;      /* Where the times of the last id whose count has come will end. */
} arriving_times;

static void arriving_free(arriving_times *self)
{
    time_list_free(&self->list);
}

static muster_status receive_times(matching *found, arriving_times *self, muster_error *error)
{
    const byte_array *message = &found->message;
    TRY(bridge_receive(found->bridge, &found->message, error));
    if (message->count % sizeof(int64_t) != 0 || (message->count == 0 && self->ids_left > 0)) {
        return bridge_fail_malformed(error);
    }
    TRY(ARRAY_APPEND(&self->list, (const int64_t *)message->at, message->count / sizeof(int64_t),
                     error));
    for (; self->ids_left > 0 && self->end < self->list.count; self->ids_left--) {
        const uint64_t count = (uint64_t)self->list.at[self->end];
        TRY(count <= UINT32_MAX ? MUSTER_OK : bridge_fail_malformed(error));
        self->end += 1 + count;
    }
    return self->end < self->list.count ? bridge_fail_malformed(error) : MUSTER_OK;
}

/* Sending and receiving take turns, since the bridge holds back a party that only sends. Even an
 * empty list is one message. */
static muster_status swap_times(matching *found, const time_list *ours, arriving_times *theirs,
                                muster_error *error)
{
    const size_t most_words = found->is_peer_release_0_1 ? SIZE_MAX : WORDS_PER_MESSAGE;
    size_t sent = 0;
    for (bool sends = true, receives = true; sends || receives;) {
        if (sends) {
            const size_t words = MIN(most_words, ours->count - sent);
            const span part = {words > 0 ? (char *)&ours->at[sent] : "", words * sizeof(int64_t)};
            TRY(bridge_send(found->bridge, part, error));
            sent += words;
            sends = sent < ours->count;
        }
        if (receives) {
            TRY(receive_times(found, theirs, error));
            receives = theirs->ids_left > 0 || theirs->list.count < theirs->end;
        }
    }
    return MUSTER_OK;
}

/* Swaps the times of a batch of `ids` with the other party, and attributes their events. */
static muster_status attribute_batch(matching *found, int64_t window_us, const time_list *ours,
                                     size_t ids, u32_array *uses, muster_error *error)
{
    SCOPED(arriving_free) arriving_times arrived = {.ids_left = ids};
    TRY(swap_times(found, ours, &arrived, error));
    const bool is_leader = found->settings->is_leader;
    const int64_t *theirs = arrived.list.at;
    for (size_t at = 0; at < ours->count; at += 1 + (size_t)ours->at[at]) {
        const size_t count = (size_t)ours->at[at];
        TRY(ARRAY_RESERVE(uses, uses->count + count, error));
        const id_events own = {.at = ours->at + at + 1,
                               .count = count,
                               .uses = memset(uses->at + uses->count, 0, count * sizeof *uses->at)};
        const id_events other = {.at = theirs + 1, .count = (size_t)theirs[0]};
        attribute(is_leader ? own : other, is_leader ? other : own, window_us);
        uses->count += count;
        theirs += 1 + other.count;
    }
    return MUSTER_OK;
}

muster_status attribution_find(matching *found, int64_t window_us, u32_array *uses,
                               muster_error *error)
{
    SCOPED(time_list_free) time_list times = {0};
    size_t ids = 0; /* Those whose times are in the list. */
    id_index *ours = found->ours;
    id_index_rewind(ours);
    for (uint64_t number = 0; number < ours->ids; number++) {
        TRY(id_index_next(ours, error));
        if (!bit_at(found->matched, number)) {
            continue;
        }
        TRY(ARRAY_RESERVE(&times, times.count + 1 + ours->rows.count, error));
        times.at[times.count++] = (int64_t)ours->rows.count;
        for (size_t i = 0; i < ours->rows.count; i++) {
            times.at[times.count++] = ours->rows.at[i]->time;
        }
        if (++ids == IDS_AT_ONCE) {
            job_events_progress(found->settings->events, "attributing", number, ours->ids);
            TRY(attribute_batch(found, window_us, &times, ids, uses, error));
            times.count = ids = 0;
        }
    }
    return attribute_batch(found, window_us, &times, ids, uses, error);
}
