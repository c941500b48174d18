#include "graph/towers.h"

#define BATCH_WORDS ((size_t)1 << 20) /* Long histories end a batch early. */

/* Sets self->history to the keys that the user's tower reads. */
static muster_status choose_history(towers *self, event_span given, muster_error *error)
{
    u64_array *keys = &self->history;
    keys->count = 0;
    TRY(ARRAY_RESERVE(keys, MIN(given.count, ROW_MAX_TOWER_EVENTS), error));
    if (self->store->main->time != NULL) {
        for (size_t i = given.count - MIN(given.count, SEQUENCE_MAX_EVENTS); i < given.count; i++) {
            keys->at[keys->count++] = given.at[i].item;
        }
        return MUSTER_OK;
    }
    /* Keys are hashes, so the lowest ones of a history that is too long are a fair sample. */
    TRY(ARRAY_RESERVE(&self->sorted, given.count, error));
    sort_pair *sorted = self->sorted.at;
    bool is_sorted = true; /* Stored histories are. */
    for (size_t i = 0; i < given.count; i++) {
        sorted[i] = (sort_pair){.key = given.at[i].item};
        is_sorted &= i == 0 || sorted[i - 1].key <= sorted[i].key;
    }
    TRY(is_sorted ? MUSTER_OK : sort_pairs(sorted, given.count, error));
    for (size_t i = 0; i < given.count && keys->count < ROW_MAX_TOWER_EVENTS; i++) {
        if (i == 0 || sorted[i].key != sorted[i - 1].key) {
            keys->at[keys->count++] = sorted[i].key;
        }
    }
    return MUSTER_OK;
}

static muster_status run_rows(towers *self, muster_error *error)
{
    if (self->run != NULL) {
        return self->run(self->context, &self->rows, self->outputs.at, error);
    }
    const slice_job job = {.tag = {.count = 1},
                           .rows = self->rows.at,
                           .count = self->rows.count,
                           .made = self->outputs.at};
    return compute_slice(&self->workspace, self->plan, self->kernel, self->source, &job,
                         &(slice_result){0}, error);
}

/* Computes the `count` rows in self->words, and copies the vectors of one side to `out`. */
static muster_status compute_batch(towers *self, size_t count, side_role side, float *out,
                                   muster_error *error)
{
    const size_t width = graph_tower_width(&self->plan->graph);
    TRY(ARRAY_RESERVE(&self->rows, count, error));
    TRY(ARRAY_RESERVE(&self->outputs, count * 2 * width, error));
    const uint64_t *row = self->words.at;
    for (size_t i = 0; i < count; i++, row += row_words(row)) {
        self->rows.at[i] = row;
    }
    self->rows.count = count;
    TRY(run_rows(self, error));
    for (size_t i = 0; i < count; i++) {
        memcpy(out + i * width, self->outputs.at + (2 * i + side) * width, width * sizeof *out);
    }
    return MUSTER_OK;
}

/* Finds the vectors of `users`, or if that is NULL those of `items`. */
static muster_status compute_vectors(towers *self, const tower_user *users, const uint64_t *items,
                                     size_t count, float *out, muster_error *error)
{
    assert(users != NULL || items != NULL || count == 0);
    const uint64_t *missing = self->store->missing_ids;
    const size_t width = graph_tower_width(&self->plan->graph);
    const size_t most = self->batch_rows > 0 ? self->batch_rows : TOWERS_USUAL_BATCH_ROWS;
    for (size_t first = 0, next = 0; first < count; first = next) {
        self->words.count = self->history.count = 0;
        for (; next < MIN(count, first + most) && self->words.count < BATCH_WORDS; next++) {
            TRY(users != NULL ? choose_history(self, users[next].history, error) : MUSTER_OK);
            const tower_row row = {.user = users != NULL ? users[next].key : missing[SIDE_USERS],
                                   .history = self->history.at,
                                   .history_count = self->history.count,
                                   .item = users != NULL ? missing[SIDE_ITEMS] : items[next]};
            TRY(feature_store_add_tower_row(self->store, &row, &self->words, error));
        }
        TRY(compute_batch(self, next - first, users != NULL ? SIDE_USERS : SIDE_ITEMS,
                          out + first * width, error));
    }
    return MUSTER_OK;
}

muster_status towers_of_users(towers *self, const tower_user *users, size_t count, float *out,
                              muster_error *error)
{
    return compute_vectors(self, users, NULL, count, out, error);
}

muster_status towers_of_items(towers *self, const uint64_t *keys, size_t count, float *out,
                              muster_error *error)
{
    return compute_vectors(self, NULL, keys, count, out, error);
}

void towers_free(towers *self)
{
    free(self->words.at);
    free(self->rows.at);
    free(self->sorted.at);
    free(self->history.at);
    free(self->outputs.at);
    slice_workspace_free(&self->workspace);
    *self = (towers){0};
}
