#include "cluster/barrier.h"

muster_status barrier_arrive(barrier *self, const char *name, uint64_t generation,
                             uint64_t seat_number, muster_error *error)
{
    if (strcmp(name, self->name) != 0 || generation != self->generation ||
        barrier_has(self, seat_number)) {
        return MUSTER_OK;
    }
    return ARRAY_APPEND(&self->arrivals, &seat_number, 1, error);
}

bool barrier_has(const barrier *self, uint64_t seat_number)
{
    for (size_t i = 0; i < self->arrivals.count; i++) {
        if (self->arrivals.at[i] == seat_number) {
            return true;
        }
    }
    return false;
}

size_t barrier_missing(const barrier *self, const roster *members, char *names, size_t capacity)
{
    size_t missing = 0;
    names[0] = '\0';
    for (size_t i = 0; i < members->seats.count; i++) {
        const seat *member = &members->seats.at[i];
        if (!barrier_has(self, member->number)) {
            text_append(names, capacity, missing++ > 0 ? ", %s" : "%s", member->name.text);
        }
    }
    return missing;
}

void barrier_free(barrier *self)
{
    free(self->arrivals.at);
    self->arrivals = (u64_array){0};
}
