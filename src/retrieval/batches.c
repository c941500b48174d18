#include "retrieval/batches.h"

#include "base/exponential.h"
#include "base/random.h"
#include "graph/slice_softmax.h"

#define REPLAYS_PER_EVENT 2 /* Known events that an epoch replays for each that it learns. */
#define GROUPS_PER_USER 6   /* Without times, a group is at most this part of a user's events. */
#define MOST_GROUP_EVENTS ((size_t)16)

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
    const uint64_t history = interactions_have_times(log)
                                 ? SEQUENCE_MAX_EVENTS
                                 : TOWER_MOST_HISTORY_EVENTS / MOST_GROUP_EVENTS;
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
    const uint64_t rows = tower_batches_epoch_rows(log, self->settings.learned);
    TRY(ALLOCATE(&self->marks, divide_up(rows, TOWER_GROUPS_PER_MARK), error));
    return ARRAY_RESERVE(&self->groups, rows, error);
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

/* Sets the marks, and returns the count of the groups' rows. */
static uint64_t mark_groups(tower_batches *self)
{
    uint32_t rows = 0;
    for (size_t i = 0; i < self->groups.count; i++) {
        if (i % TOWER_GROUPS_PER_MARK == 0) {
            self->marks[i / TOWER_GROUPS_PER_MARK] = rows;
        }
        rows += self->groups.at[i].count;
    }
    return rows;
}

static tower_epoch describe_epoch(const tower_batches *self, uint64_t rows)
{
    const interactions *log = self->settings.log;
    const feature_store *store = log->store;
    const side_table *users = &store->sides[SIDE_USERS].table;
    const uint64_t *unknown_user = feature_store_missing_row(store, SIDE_USERS);
    return (tower_epoch){
        .shape = {.has_times = interactions_have_times(log),
                  .has_columns = row_fields(&store->layout) > 0,
                  .slice_rows = self->settings.slice_rows,
                  .users = interactions_user_count(log),
                  .items = interactions_item_count(log),
                  .events = interactions_count(log),
                  .lined_up = self->user_starts[interactions_user_count(log)],
                  .groups = self->groups.count,
                  .rows = rows,
                  .known_users = users->count,
                  .known_words = users->count > 0 ? users->starts[users->count] : 0,
                  .unknown_words = row_words(unknown_user)},
        .user_keys = store->events.users,
        .item_keys = store->names[SIDE_ITEMS].keys,
        .log_chances = self->log_chances,
        .weights = log->weights,
        .user_starts = self->user_starts,
        .lineup = self->lineup,
        .lineup_items = self->lineup_items,
        .groups = self->groups.at,
        .marks = self->marks,
        .user_rows = *users,
        .unknown_user = unknown_user};
}

muster_status tower_batches_seek(tower_batches *self, uint64_t epoch, uint64_t position,
                                 muster_error *error)
{
    TRY(self->groups.at == NULL ? prepare(self, error) : MUSTER_OK);
    const uint64_t stream = random_stream(self->settings.seed, RANDOM_SHUFFLE, epoch);
    line_up(self, random_at(stream, 0));
    cut_groups(self, random_at(stream, 1));
    shuffle_groups(self, random_at(stream, 2));
    self->epoch = describe_epoch(self, mark_groups(self));
    self->position = position;
    self->referred =
        (lineup_batch){.version = 1 + epoch * EVENT_PART_COUNT + self->settings.learned,
                       .count = self->epoch.shape.lined_up,
                       .items = self->lineup_items};
    return MUSTER_OK;
}

static muster_status make_slice(void *context, size_t index, size_t thread, muster_error *error)
{
    const tower_batches *self = context;
    const size_t first = index * self->settings.slice_rows;
    u64_array *words = &self->words.at[index];
    words->count = 0;
    self->scratch[thread].references =
        self->settings.refers_to_lineup ? self->references.at + first : NULL;
    TRY(tower_epoch_make_rows(&self->epoch, self->position + first,
                              MIN(self->settings.slice_rows, self->batch.count - first),
                              &self->scratch[thread], words, error));
    const uint64_t **rows = self->batch.at + first;
    for (size_t at = 0; at < words->count; at += row_words(words->at + at)) {
        *rows++ = words->at + at;
    }
    return MUSTER_OK;
}

muster_status tower_batches_next(tower_batches *self, size_t count, muster_error *error)
{
    count = MIN(count, self->epoch.shape.rows - self->position);
    TRY(ARRAY_RESERVE(&self->batch, count, error));
    self->batch.count = count;
    TRY(ARRAY_RESERVE(&self->references, self->settings.refers_to_lineup ? count : 0, error));
    self->referred.rows = self->references.at;
    const size_t slices = divide_up(count, self->settings.slice_rows);
    while (self->words.count < slices) {
        TRY(ARRAY_APPEND(&self->words, &(u64_array){0}, 1, error));
    }
    TRY(pool_run(self->settings.threads, slices, make_slice, self, error));
    self->position += count;
    return MUSTER_OK;
}

void tower_batches_free(tower_batches *self)
{
    for (size_t i = 0; self->scratch != NULL && i < pool_threads(self->settings.threads); i++) {
        tower_scratch_free(&self->scratch[i]);
    }
    for (size_t i = 0; i < self->words.count; i++) {
        free(self->words.at[i].at);
    }
    free(self->log_chances);
    free(self->user_starts);
    free(self->lineup);
    free(self->lineup_items);
    free(self->groups.at);
    free(self->marks);
    free(self->words.at);
    free(self->scratch);
    free(self->batch.at);
    free(self->references.at);
    *self = (tower_batches){0};
}
