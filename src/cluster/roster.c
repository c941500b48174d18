#include "cluster/roster.h"

const char *role_name(member_role role)
{
    static const char *const names[] = {"", "worker", "server", "coordinator"};
    return names[role];
}

muster_status roster_join(roster *self, seat *joining, muster_error *error)
{
    assert(roster_find_name(self, joining->name.text) == NULL);
    joining->number = ++self->joined;
    return ARRAY_APPEND(&self->seats, joining, 1, error);
}

void roster_leave(roster *self, uint64_t number)
{
    seat *leaving = roster_find(self, number);
    if (leaving != NULL) {
        self->has_lost_shards |= leaving->holds_shards;
        self->seats.count--;
        memmove(leaving, leaving + 1,
                (size_t)(self->seats.at + self->seats.count - leaving) * sizeof *leaving);
    }
}

seat *roster_find(const roster *self, uint64_t number)
{
    for (size_t i = 0; i < self->seats.count; i++) {
        if (self->seats.at[i].number == number) {
            return &self->seats.at[i];
        }
    }
    return NULL;
}

seat *roster_find_name(const roster *self, const char *name)
{
    for (size_t i = 0; i < self->seats.count; i++) {
        if (strcmp(self->seats.at[i].name.text, name) == 0) {
            return &self->seats.at[i];
        }
    }
    return NULL;
}

size_t roster_count(const roster *self, member_role role)
{
    size_t count = 0;
    for (size_t i = 0; i < self->seats.count; i++) {
        count += self->seats.at[i].role == role && !self->seats.at[i].is_leaving;
    }
    return count;
}

size_t roster_slots(const roster *self)
{
    size_t slots = 0;
    for (size_t i = 0; i < self->seats.count; i++) {
        slots += self->seats.at[i].is_leaving ? 0 : self->seats.at[i].slots;
    }
    return slots;
}

seat *roster_pick(roster *self, uint64_t now_ms)
{
    seat *best = NULL;
    for (size_t i = 0; i < self->seats.count; i++) {
        seat *next = &self->seats.at[i];
        if (next->busy >= next->slots || next->is_leaving || now_ms < next->rests_until_ms) {
            continue;
        }
        if (best == NULL || next->busy < best->busy ||
            (next->busy == best->busy && next->last_picked < best->last_picked)) {
            best = next;
        }
    }
    if (best != NULL) {
        best->busy++;
        best->last_picked = ++self->picks;
    }
    return best;
}

bool roster_answer(seat *worker, bool has_failed, uint64_t now_ms)
{
    worker->busy -= worker->busy > 0;
    if (!has_failed) {
        worker->failures = 0;
    } else if (now_ms >=
               worker->rests_until_ms) { /* All its slots failing at once is one failure. */
        worker->failures++;
        worker->rests_until_ms = now_ms + ROSTER_REST_MS;
    }
    return worker->failures < ROSTER_MAX_FAILURES;
}

void roster_free(roster *self)
{
    free(self->seats.at);
    *self = (roster){0};
}
