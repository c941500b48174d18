#include "retrieval/batches.h"

#include "base/exponential.h"
#include "base/random.h"
#include "graph/slice_softmax.h"
#include "table/params.h"

#define REPLAYS_PER_EVENT 2 /* Known events that an epoch replays for each that it learns. */
#define GROUPS_PER_USER 6   /* Without times, a group is at most this part of a user's events. */
#define MOST_GROUP_EVENTS ((size_t)16)
#define MOST_HISTORY_EVENTS ((size_t)256) /* Without times, a longer history is sampled. */
#define MOST_MASKED_EVENTS ((size_t)4096) /* Keeps a user's cost linear in the count of events. */

/* What one thread needs to make a slice. */
struct row_scratch {
    uint32_t *candidates; /* [items] 1 + each item's number as a candidate of the slice, or 0 */
    u64_array history;    /* The keys of one row's history. */
};

/* Whether histories have the event in a pass that learns `learned`. */
static bool is_visible(const interactions *log, event_part learned, size_t event)
{
    return interactions_is_known(log, event) || log->parts[event] == learned;
}

/* The count of the events that the model has learned before the pass. */
static uint64_t known_events(const interactions *log, event_part learned)
{
    return log->counts[EVENT_EARLIER] + (learned == EVENT_NEW ? 0 : log->counts[EVENT_NEW]);
}

static uint64_t replayed_events(const interactions *log, event_part learned)
{
    return MIN(known_events(log, learned), REPLAYS_PER_EVENT * log->counts[learned]);
}

/* The chance that an epoch has a row for the event. */
static double event_chance(const interactions *log, event_part learned, size_t event)
{
    if (log->parts[event] == learned || !interactions_is_known(log, event)) {
        return log->parts[event] == learned;
    }
    return (double)replayed_events(log, learned) / (double)known_events(log, learned);
}

uint64_t tower_batches_epoch_rows(const interactions *log, event_part learned)
{
    return log->counts[learned] + replayed_events(log, learned);
}

double tower_batches_epoch_weight(const interactions *log, event_part learned)
{
    double sum = 0;
    for (size_t i = 0; i < interactions_count(log); i++) {
        sum += event_chance(log, learned, i) * log->weights[i];
    }
    return sum;
}

/* How many of a user's `events` make a group. */
static size_t group_events(const interactions *log, size_t events)
{
    return interactions_have_times(log) ? 1
                                        : MAX(1, MIN(events / GROUPS_PER_USER, MOST_GROUP_EVENTS));
}

uint64_t tower_batches_row_words(const interactions *log, size_t slice_rows)
{
    const side_table *users = &log->store->sides[SIDE_USERS].table;
    const uint64_t columns = users->count > 0 ? users->starts[users->count] / users->count : 0;
    const uint64_t history = interactions_have_times(log) ? SEQUENCE_MAX_EVENTS
                                                          : MOST_HISTORY_EVENTS / MOST_GROUP_EVENTS;
    return 4 + columns + history + slice_softmax_mask_words(slice_rows);
}

uint64_t tower_batches_bytes(const interactions *log, size_t threads)
{
    return interactions_count(log) * (2 * sizeof(uint32_t) + sizeof(event_group)) +
           (interactions_user_count(log) + (1 + threads) * interactions_item_count(log)) *
               sizeof(uint32_t);
}

/* A slice has an item with the chance 1 - exp(-the rows of it that a slice has on average). */
static muster_status find_log_chances(tower_batches *self, muster_error *error)
{
    const batch_settings *settings = &self->settings;
    const interactions *log = settings->log;
    const double rows = (double)tower_batches_epoch_rows(log, settings->learned);
    AUTO_FREE double *item_rows = NULL;
    TRY(ALLOCATE(&self->log_chances, interactions_item_count(log), error));
    TRY(ALLOCATE(&item_rows, interactions_item_count(log), error));
    for (size_t i = 0; i < interactions_count(log); i++) {
        item_rows[log->items[i]] += event_chance(log, settings->learned, i);
    }
    for (size_t item = 0; item < interactions_item_count(log); item++) {
        const double expected = item_rows[item] * MIN((double)settings->slice_rows / rows, 1);
        /* The difference would lose the digits of a tiny chance. */
        const double chance = expected < 1e-4 ? expected : 1 - repeatable_exp(-MIN(expected, 50));
        self->log_chances[item] = chance > 0 ? (float)repeatable_log(chance) : 0;
    }
    return MUSTER_OK;
}

static muster_status prepare(tower_batches *self, muster_error *error)
{
    const interactions *log = self->settings.log;
    const size_t threads = pool_threads(self->settings.threads);
    TRY(find_log_chances(self, error));
    TRY(ALLOCATE(&self->user_starts, interactions_user_count(log) + 1, error));
    TRY(ALLOCATE(&self->lineup, interactions_count(log), error));
    TRY(ALLOCATE(&self->lineup_items, interactions_count(log), error));
    TRY(ALLOCATE(&self->scratch, threads, error));
    for (size_t i = 0; i < threads; i++) {
        TRY(ALLOCATE(&self->scratch[i].candidates, interactions_item_count(log), error));
    }
    return ARRAY_RESERVE(&self->groups, tower_batches_epoch_rows(log, self->settings.learned),
                         error);
}

/* Each event takes a random place among those of its time so far, as in Fisher and Yates. */
static void line_up(tower_batches *self, uint64_t stream)
{
    const interactions *log = self->settings.log;
    const user_event *events = log->store->events.events;
    uint32_t *lineup = self->lineup;
    uint32_t count = 0;
    for (size_t user = 0; user < interactions_user_count(log); user++) {
        uint32_t first_tied = count;
        for (uint32_t i = interactions_start(log, user); i < interactions_start(log, user + 1);
             i++) {
            if (!is_visible(log, self->settings.learned, i)) {
                continue;
            }
            if (first_tied < count && events[lineup[first_tied]].time != events[i].time) {
                first_tied = count;
            }
            const size_t place =
                first_tied + random_below(random_at(stream, count), count - first_tied + 1);
            lineup[count] = lineup[place];
            lineup[place] = i;
            count++;
        }
        self->user_starts[user + 1] = count;
    }
    for (size_t i = 0; i < count; i++) {
        self->lineup_items[i] = log->items[lineup[i]];
    }
}

/* Lists the groups in the lineup's order. The replayed events are evenly spaced among the known
 * ones from a random start, so that every epoch has the same count of them. */
static void cut_groups(tower_batches *self, uint64_t draw)
{
    const interactions *log = self->settings.log;
    const event_part learned = self->settings.learned;
    const uint64_t known = known_events(log, learned);
    const uint64_t replayed = replayed_events(log, learned);
    uint64_t credit = random_below(draw, known);
    self->groups.count = 0;
    for (uint32_t user = 0; user < interactions_user_count(log); user++) {
        const uint32_t end = self->user_starts[user + 1];
        const size_t most = group_events(log, end - self->user_starts[user]);
        event_group *open = NULL; /* The group that ends just before this place. */
        for (uint32_t place = self->user_starts[user]; place < end; place++) {
            if (log->parts[self->lineup[place]] != learned) {
                credit += replayed;
                if (credit < known) {
                    open = NULL;
                    continue;
                }
                credit -= known;
            }
            if (open == NULL || open->count == most) {
                open = &self->groups.at[self->groups.count++];
                *open = (event_group){.user = user, .first = place};
            }
            open->count++;
        }
    }
}

static void shuffle_groups(tower_batches *self, uint64_t stream)
{
    event_group *groups = self->groups.at;
    for (size_t i = 1; i < self->groups.count; i++) {
        const size_t other = random_below(random_at(stream, i), i + 1);
        const event_group moved = groups[other];
        groups[other] = groups[i];
        groups[i] = moved;
    }
}

muster_status tower_batches_seek(tower_batches *self, uint64_t epoch, uint64_t position,
                                 muster_error *error)
{
    TRY(self->groups.at == NULL ? prepare(self, error) : MUSTER_OK);
    const uint64_t stream = random_stream(self->settings.seed, RANDOM_SHUFFLE, epoch);
    line_up(self, random_at(stream, 0));
    cut_groups(self, random_at(stream, 1));
    shuffle_groups(self, random_at(stream, 2));
    self->next_group = 0;
    for (; position > 0 && position >= self->groups.at[self->next_group].count;
         self->next_group++) {
        position -= self->groups.at[self->next_group].count;
    }
    self->taken = position;
    return MUSTER_OK;
}

/* Up to two runs of the lineup, which are a user's events other than those of one group. */
typedef struct {
    range runs[2];
} other_events;

/* With times these are the latest `most` events before the group. Without, they are the `most`
 * around it, which are a random sample since the lineup is shuffled. */
static other_events events_beside(const tower_batches *self, event_group group, size_t most)
{
    const size_t before = MIN(group.first - self->user_starts[group.user], most);
    const size_t end = group.first + group.count;
    const size_t after = interactions_have_times(self->settings.log)
                             ? 0
                             : MIN(self->user_starts[group.user + 1] - end, most - before);
    return (other_events){.runs = {{group.first - before, group.first}, {end, end + after}}};
}

static muster_status list_history(const tower_batches *self, event_group group, u64_array *out,
                                  muster_error *error)
{
    const interactions *log = self->settings.log;
    const uint64_t *keys = log->store->names[SIDE_ITEMS].keys;
    const size_t most = interactions_have_times(log) ? SEQUENCE_MAX_EVENTS : MOST_HISTORY_EVENTS;
    const other_events history = events_beside(self, group, most);
    TRY(ARRAY_RESERVE(out, most, error));
    out->count = 0;
    for (const range *run = history.runs; run < history.runs + COUNT_OF(history.runs); run++) {
        for (size_t place = run->begin; place < run->end; place++) {
            out->at[out->count++] = keys[self->lineup_items[place]];
        }
    }
    return MUSTER_OK;
}

/* What a user has had is never recommended, so it is no negative either. */
static void mask_seen(const tower_batches *self, event_group group, const uint32_t *candidates,
                      uint64_t *mask)
{
    const other_events seen = events_beside(self, group, MOST_MASKED_EVENTS);
    const size_t end = MAX(seen.runs[1].end, group.first + group.count);
    for (size_t place = seen.runs[0].begin; place < end; place++) {
        const uint32_t found = candidates[self->lineup_items[place]];
        const uint32_t candidate = found - (found != 0); /* A branch would be mispredicted. */
        mask[candidate / 64] |= (uint64_t)(found != 0) << candidate % 64;
    }
}

/* Appends the rows of a group. Only the first has the history and the mask. */
static muster_status add_rows(const tower_batches *self, event_group group, size_t mask_words,
                              struct row_scratch *scratch, u64_array *out, muster_error *error)
{
    const interactions *log = self->settings.log;
    TRY(list_history(self, group, &scratch->history, error));
    /* With no history and no columns there is no user to learn from. Such a row only brings its
     * item as a negative, and joins the user before it with no weight. */
    const bool has_user = scratch->history.count > 0 || row_fields(&log->store->layout) > 0;
    const bool has_mask = has_user || out->count == 0;
    for (size_t i = 0; i < group.count; i++) {
        const uint32_t item = self->lineup_items[group.first + i];
        const tower_row row = {.user = log->store->events.users[group.user],
                               .history = scratch->history.at,
                               .history_count = i == 0 ? scratch->history.count : 0,
                               .item = log->store->names[SIDE_ITEMS].keys[item],
                               .weight = has_user ? log->weights[self->lineup[group.first + i]] : 0,
                               .loss_words = 1 + (i == 0 && has_mask ? mask_words : 0)};
        TRY(feature_store_add_tower_row(log->store, &row, out, error));
        uint64_t *for_loss = out->at + out->count - row.loss_words;
        const softmax_target target = {.candidate = scratch->candidates[item] - 1,
                                       .log_chance = self->log_chances[item]};
        memcpy(for_loss, &target, sizeof target);
        if (row.loss_words > 1) {
            mask_seen(self, group, scratch->candidates, for_loss + 1);
        }
    }
    return MUSTER_OK;
}

/* Numbers the distinct items of some pieces in candidates[], and gives their count. If `clears`, it
 * takes those numbers away again. */
static uint32_t number_candidates(const tower_batches *self, range pieces, bool clears,
                                  uint32_t *candidates)
{
    uint32_t count = 0;
    for (size_t i = pieces.begin; i < pieces.end; i++) {
        const event_group piece = self->pieces.at[i];
        for (size_t place = piece.first; place < piece.first + piece.count; place++) {
            uint32_t *number = &candidates[self->lineup_items[place]];
            if (clears || *number == 0) {
                *number = clears ? 0 : ++count;
            }
        }
    }
    return count;
}

/* The groups are shuffled, so what their rows are made of is scattered over memory. */
static void prefetch_pieces(const tower_batches *self, range pieces)
{
    const interactions *log = self->settings.log;
    for (size_t i = pieces.begin; i < pieces.end; i++) {
        const event_group piece = self->pieces.at[i];
        __builtin_prefetch(&self->lineup_items[piece.first]);
        __builtin_prefetch(&self->lineup_items[self->user_starts[piece.user]]);
        __builtin_prefetch(&log->weights[self->lineup[piece.first]]);
        __builtin_prefetch(&log->store->events.users[piece.user]);
    }
}

static muster_status make_slice(void *context, size_t index, size_t thread, muster_error *error)
{
    const tower_batches *self = context;
    struct row_scratch *scratch = &self->scratch[thread];
    const range pieces = {self->slice_starts.at[index], self->slice_starts.at[index + 1]};
    prefetch_pieces(self, pieces);
    const size_t mask_words =
        slice_softmax_mask_words(number_candidates(self, pieces, false, scratch->candidates));
    u64_array *words = &self->words.at[index];
    words->count = 0;
    for (size_t i = pieces.begin; i < pieces.end; i++) {
        TRY(add_rows(self, self->pieces.at[i], mask_words, scratch, words, error));
    }
    number_candidates(self, pieces, true, scratch->candidates);
    const uint64_t **rows = self->batch.at + index * self->settings.slice_rows;
    for (size_t at = 0; at < words->count; at += row_words(words->at + at)) {
        *rows++ = words->at + at;
    }
    return MUSTER_OK;
}

/* Takes up to `count` rows from the groups. Sets `pieces`, `slice_starts` and batch.count. */
static muster_status take_pieces(tower_batches *self, size_t count, muster_error *error)
{
    const size_t slice_rows = self->settings.slice_rows;
    TRY(ARRAY_RESERVE(&self->pieces, count, error));
    TRY(ARRAY_RESERVE(&self->slice_starts, divide_up(count, slice_rows) + 1, error));
    size_t rows = 0;
    self->pieces.count = self->slice_starts.count = 0;
    while (rows < count && self->next_group < self->groups.count) {
        if (rows % slice_rows == 0) {
            self->slice_starts.at[self->slice_starts.count++] = (uint32_t)self->pieces.count;
        }
        const event_group group = self->groups.at[self->next_group];
        const size_t room = MIN(count - rows, slice_rows - rows % slice_rows);
        const event_group piece = {.user = group.user,
                                   .first = (uint32_t)(group.first + self->taken),
                                   .count = (uint32_t)MIN(group.count - self->taken, room)};
        self->pieces.at[self->pieces.count++] = piece;
        rows += piece.count;
        self->taken = (self->taken + piece.count) % group.count;
        self->next_group += self->taken == 0;
    }
    self->slice_starts.at[self->slice_starts.count] = (uint32_t)self->pieces.count;
    self->batch.count = rows;
    return MUSTER_OK;
}

muster_status tower_batches_next(tower_batches *self, size_t count, muster_error *error)
{
    count = MIN(count, tower_batches_epoch_rows(self->settings.log, self->settings.learned));
    TRY(ARRAY_RESERVE(&self->batch, count, error));
    TRY(take_pieces(self, count, error));
    while (self->words.count < self->slice_starts.count) {
        TRY(ARRAY_APPEND(&self->words, &(u64_array){0}, 1, error));
    }
    return pool_run(self->settings.threads, self->slice_starts.count, make_slice, self, error);
}

void tower_batches_free(tower_batches *self)
{
    for (size_t i = 0; self->scratch != NULL && i < pool_threads(self->settings.threads); i++) {
        free(self->scratch[i].candidates);
        free(self->scratch[i].history.at);
    }
    for (size_t i = 0; i < self->words.count; i++) {
        free(self->words.at[i].at);
    }
    free(self->log_chances);
    free(self->user_starts);
    free(self->lineup);
    free(self->lineup_items);
    free(self->groups.at);
    free(self->pieces.at);
    free(self->slice_starts.at);
    free(self->words.at);
    free(self->scratch);
    free(self->batch.at);
    *self = (tower_batches){0};
}
