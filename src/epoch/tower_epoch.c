#include "epoch/tower_epoch.h"

#include "graph/slice_softmax.h"
#include "table/params.h"

#define MOST_MASKED_EVENTS ((size_t)4096) /* Keeps a user's cost linear in the count of events. */

/* Sets two runs of the lineup to some of a user's events other than those of a group. With times
 * these are the latest `most` events before the group. Without, they are the `most` around it,
 * which are a random sample since the lineup is shuffled. */
static void find_events_beside(const tower_epoch *self, event_group group, size_t most,
                               lineup_run runs[2])
{
    const uint32_t before = (uint32_t)MIN(group.first - self->user_starts[group.user], most);
    const uint32_t end = group.first + group.count;
    const size_t after =
        self->shape.has_times ? 0 : MIN(self->user_starts[group.user + 1] - end, most - before);
    runs[0] = (lineup_run){.first = group.first - before, .count = before};
    runs[1] = (lineup_run){.first = end, .count = (uint32_t)after};
}

/* The history and the mask of a group. What a user has had is never recommended, so it is no
 * negative either. */
static lineup_row describe_group(const tower_epoch *self, event_group group)
{
    lineup_run seen[2];
    find_events_beside(self, group, MOST_MASKED_EVENTS, seen);
    lineup_row out = {
        .masked = {.first = seen[0].first, .count = seen[0].count + group.count + seen[1].count}};
    const size_t most = self->shape.has_times ? SEQUENCE_MAX_EVENTS : TOWER_MOST_HISTORY_EVENTS;
    find_events_beside(self, group, most, out.history);
    return out;
}

static muster_status list_history(const tower_epoch *self, const lineup_run runs[2], u64_array *out,
                                  muster_error *error)
{
    TRY(ARRAY_RESERVE(out, runs[0].count + runs[1].count, error));
    for (const lineup_run *run = runs; run < runs + 2; run++) {
        for (size_t place = run->first, end = place + run->count; place < end; place++) {
            out->at[out->count++] = self->item_keys[self->lineup_items[place]];
        }
    }
    return MUSTER_OK;
}

static void fill_mask(const tower_epoch *self, lineup_run masked, const uint32_t *candidates,
                      uint64_t *mask)
{
    for (size_t place = masked.first, end = place + masked.count; place < end; place++) {
        const uint32_t found = candidates[self->lineup_items[place]];
        const uint32_t candidate = found - (found != 0); /* A branch would be mispredicted. */
        mask[candidate / 64] |= (uint64_t)(found != 0) << candidate % 64;
    }
}

/* Appends the rows of a group, which may be the first of its slice. Only its first row has the
 * history and the mask. */
static muster_status add_rows(const tower_epoch *self, event_group group, bool is_first,
                              size_t mask_words, tower_scratch *scratch, u64_array *out,
                              muster_error *error)
{
    const bool refers = scratch->references != NULL;
    const lineup_row described = describe_group(self, group);
    scratch->history.count = 0;
    TRY(refers ? MUSTER_OK : list_history(self, described.history, &scratch->history, error));
    /* With no history and no columns there is no user to learn from. Such a row only brings its
     * item as a negative, and joins the user before it with no weight. */
    const bool has_user =
        described.history[0].count + described.history[1].count > 0 || self->shape.has_columns;
    const bool has_mask = has_user || is_first;
    const uint64_t *user_row = side_table_find(&self->user_rows, self->user_keys[group.user]);
    for (size_t i = 0; i < group.count; i++) {
        const uint32_t item = self->lineup_items[group.first + i];
        const tower_row row = {.user = self->user_keys[group.user],
                               .history = scratch->history.at,
                               .history_count = i == 0 ? scratch->history.count : 0,
                               .item = self->item_keys[item],
                               .weight =
                                   has_user ? self->weights[self->lineup[group.first + i]] : 0,
                               .loss_words = 1 + (i == 0 && has_mask ? mask_words : 0)};
        TRY(tower_row_append(&row, user_row != NULL ? user_row : self->unknown_user, out, error));
        uint64_t *for_loss = out->at + out->count - row.loss_words;
        const softmax_target target = {.candidate = scratch->candidates[item] - 1,
                                       .log_chance = self->log_chances[item]};
        memcpy(for_loss, &target, sizeof target);
        if (refers) {
            *scratch->references = row.loss_words > 1 ? described : (lineup_row){0};
            scratch->references++->item = item;
        } else if (row.loss_words > 1) {
            fill_mask(self, described.masked, scratch->candidates, for_loss + 1);
        }
    }
    return MUSTER_OK;
}

/* Numbers the distinct items of the slice in its candidates, and gives their count. If `clears`, it
 * takes those numbers away again. */
static uint32_t number_candidates(const tower_epoch *self, const tower_scratch *scratch,
                                  bool clears)
{
    uint32_t count = 0;
    for (size_t i = 0; i < scratch->pieces.count; i++) {
        const event_group piece = scratch->pieces.at[i];
        for (size_t place = piece.first; place < piece.first + piece.count; place++) {
            uint32_t *number = &scratch->candidates[self->lineup_items[place]];
            if (clears || *number == 0) {
                *number = clears ? 0 : ++count;
            }
        }
    }
    return count;
}

/* The groups are shuffled, so what their rows are made of is scattered over memory. */
static void prefetch_pieces(const tower_epoch *self, const tower_scratch *scratch)
{
    for (size_t i = 0; i < scratch->pieces.count; i++) {
        const event_group piece = scratch->pieces.at[i];
        __builtin_prefetch(&self->lineup_items[piece.first]);
        __builtin_prefetch(&self->lineup_items[self->user_starts[piece.user]]);
        __builtin_prefetch(&self->weights[self->lineup[piece.first]]);
        __builtin_prefetch(&self->user_keys[piece.user]);
    }
}

/* The number of the last mark that is not past `position`. */
static size_t find_mark(const tower_epoch *self, uint64_t position)
{
    size_t low = 0;
    for (size_t left = divide_up(self->shape.groups, TOWER_GROUPS_PER_MARK); left > 1;
         left -= left / 2) {
        low += self->marks[low + left / 2] <= position ? left / 2 : 0;
    }
    return low;
}

/* Lists the groups of the `count` rows from `position` on. */
static muster_status cut_pieces(const tower_epoch *self, uint64_t position, size_t count,
                                tower_scratch *scratch, muster_error *error)
{
    const size_t mark = find_mark(self, position);
    const event_group *group = self->groups + mark * TOWER_GROUPS_PER_MARK;
    uint32_t skipped = (uint32_t)(position - self->marks[mark]);
    while (skipped >= group->count) {
        skipped -= group++->count;
    }
    TRY(ARRAY_RESERVE(&scratch->pieces, count, error));
    for (scratch->pieces.count = 0; count > 0; group++, skipped = 0) {
        const event_group piece = {.user = group->user,
                                   .first = group->first + skipped,
                                   .count = (uint32_t)MIN(group->count - skipped, count)};
        scratch->pieces.at[scratch->pieces.count++] = piece;
        count -= piece.count;
    }
    return MUSTER_OK;
}

static muster_status make_slice(const tower_epoch *self, tower_scratch *scratch, u64_array *out,
                                muster_error *error)
{
    prefetch_pieces(self, scratch);
    const size_t mask_words = slice_softmax_mask_words(number_candidates(self, scratch, false));
    muster_status status = MUSTER_OK;
    for (size_t i = 0; status == MUSTER_OK && i < scratch->pieces.count; i++) {
        status = add_rows(self, scratch->pieces.at[i], i == 0, mask_words, scratch, out, error);
    }
    number_candidates(self, scratch, true);
    return status;
}

muster_status tower_epoch_make_rows(const tower_epoch *self, uint64_t position, size_t count,
                                    tower_scratch *scratch, u64_array *out, muster_error *error)
{
    assert(position + count <= self->shape.rows);
    if (scratch->candidates == NULL) {
        TRY(ALLOCATE(&scratch->candidates, self->shape.items, error));
    }
    for (size_t done = 0; done < count; done += self->shape.slice_rows) {
        TRY(cut_pieces(self, position + done, MIN(self->shape.slice_rows, count - done), scratch,
                       error));
        TRY(make_slice(self, scratch, out, error));
    }
    return MUSTER_OK;
}

void tower_scratch_free(tower_scratch *self)
{
    free(self->candidates);
    free(self->pieces.at);
    free(self->history.at);
    *self = (tower_scratch){0};
}
