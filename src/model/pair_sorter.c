#include "model/pair_sorter.h"

static void swap_keys_and_values(pair_array *pairs)
{
    for (size_t i = 0; i < pairs->count; i++) {
        pairs->at[i] = (sort_pair){.key = pairs->at[i].value, .value = pairs->at[i].key};
    }
}

/* sort_pairs() is stable, so the sort by key keeps the order by value. */
static muster_status sort_held(pair_sorter *self, muster_error *error)
{
    swap_keys_and_values(&self->held);
    TRY(sort_pairs(self->held.at, self->held.count, error));
    swap_keys_and_values(&self->held);
    return sort_pairs(self->held.at, self->held.count, error);
}

/* Moves the held pairs to the file, as one run. */
static muster_status spill(pair_sorter *self, muster_error *error)
{
    const sorted_run run = {.next = self->spilled, .end = self->spilled + self->held.count};
    TRY(sort_held(self, error));
    TRY(file_write(&self->scratch, self->held.at, self->held.count * sizeof(sort_pair), error));
    self->spilled = run.end;
    self->held.count = 0;
    return ARRAY_APPEND(&self->runs, &run, 1, error);
}

muster_status pair_sorter_add(pair_sorter *self, sort_pair pair, muster_error *error)
{
    if (self->held.count == self->max_pairs) {
        const muster_status status = self->scratch.is_open
                                         ? MUSTER_OK
                                         : file_scratch(&self->scratch, self->directory, error);
        TRY(self->may_exceed ? MUSTER_OK : status);
        TRY(status == MUSTER_OK ? spill(self, error) : MUSTER_OK);
    }
    return ARRAY_APPEND(&self->held, &pair, 1, error);
}

static muster_status refill(const pair_sorter *self, sorted_run *run, muster_error *error)
{
    run->taken = 0;
    run->loaded = MIN(self->buffer_pairs, run->end - run->next);
    TRY(file_read_at(&self->scratch, run->next * sizeof(sort_pair), run->buffer,
                     run->loaded * sizeof(sort_pair), error));
    run->next += run->loaded;
    return MUSTER_OK;
}

/* Whether the next pair of `one` comes before that of `other`. */
static bool precedes(const sorted_run *one, const sorted_run *other)
{
    const sort_pair first = one->buffer[one->taken];
    const sort_pair second = other->buffer[other->taken];
    return first.key != second.key ? first.key < second.key : first.value < second.value;
}

/* Moves the run at `place` down the heap to where it belongs. */
static void sift_down(pair_sorter *self, size_t place)
{
    sorted_run *runs = self->runs.at;
    for (size_t child = 2 * place + 1; child < self->runs.count; child = 2 * place + 1) {
        child += child + 1 < self->runs.count && precedes(&runs[child + 1], &runs[child]);
        if (!precedes(&runs[child], &runs[place])) {
            return;
        }
        const sorted_run later = runs[place];
        runs[place] = runs[child];
        runs[child] = later;
        place = child;
    }
}

muster_status pair_sorter_sort(pair_sorter *self, muster_error *error)
{
    if (!self->scratch.is_open) {
        return sort_held(self, error);
    }
    TRY(spill(self, error)); /* Not empty, since a pair was added after each earlier spill. */
    const size_t count = self->runs.count;
    self->buffer_pairs = divide_up(self->max_pairs, count + 1);
    TRY(ARRAY_RESERVE(&self->held, count * self->buffer_pairs, error));
    for (size_t i = 0; i < count; i++) {
        self->runs.at[i].buffer = self->held.at + i * self->buffer_pairs;
        TRY(refill(self, &self->runs.at[i], error));
    }
    for (size_t i = count / 2; i > 0; i--) {
        sift_down(self, i - 1);
    }
    return MUSTER_OK;
}

muster_status pair_sorter_next(pair_sorter *self, sort_pair *out, bool *has_pair,
                               muster_error *error)
{
    *has_pair = self->runs.count > 0 || self->taken < self->held.count;
    if (!*has_pair) {
        return MUSTER_OK;
    }
    if (self->runs.count == 0) {
        *out = self->held.at[self->taken++];
        return MUSTER_OK;
    }
    sorted_run *least = &self->runs.at[0];
    *out = least->buffer[least->taken++];
    if (least->taken == least->loaded && least->next < least->end) {
        TRY(refill(self, least, error));
    } else if (least->taken == least->loaded) {
        *least = self->runs.at[--self->runs.count];
    }
    sift_down(self, 0);
    return MUSTER_OK;
}

void pair_sorter_free(pair_sorter *self)
{
    free(self->held.at);
    free(self->runs.at);
    file_close(&self->scratch);
    *self = (pair_sorter){0};
}
