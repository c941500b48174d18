#include "training_data/new_users.h"

#include "base/sort.h"

#define SAMPLED_ROWS ((uint64_t)4096)

/* What the rows show of a user. */
enum {
    IS_TRAINED = 1,    /* A training row has the user. */
    LACKS_HISTORY = 2, /* A validation row of the user's has an empty history. */
};

/* The users of some validation rows. */
typedef struct {
    const feature_store *store;
    uint64_t every;   /* One row in so many is sampled. */
    uint64_t visited; /* Validation rows so far. */
    size_t count;
    sort_pair users[SAMPLED_ROWS]; /* Each row's key, and what is known of that user. */
} user_sample;

static uint64_t user_of(const user_sample *self, const uint64_t *row)
{
    return row[self->store->id_words[SIDE_USERS]];
}

static void sample_user(void *context, uint64_t number, const uint64_t *row)
{
    user_sample *self = context;
    if (self->visited++ % self->every == 0) {
        self->users[self->count++] = (sort_pair){.key = user_of(self, row)};
    }
}

/* Records `fact` in each of the sampled rows that have the user of `row`. */
static void mark_user(user_sample *self, const uint64_t *row, uint64_t fact)
{
    const uint64_t key = user_of(self, row);
    sort_pair *at = self->users;
    for (size_t count = self->count; count > 1; count -= count / 2) {
        at += (at[count / 2 - 1].key < key) * (count / 2);
    }
    for (; at < self->users + self->count && at->key == key && (at->value & fact) == 0; at++) {
        at->value |= fact;
    }
}

static void mark_trained(void *context, uint64_t number, const uint64_t *row)
{
    mark_user(context, row, IS_TRAINED);
}

static void mark_if_without_history(void *context, uint64_t number, const uint64_t *row)
{
    user_sample *self = context;
    const uint64_t *sequence = row_sequences(row, &self->store->layout);
    for (size_t i = 0; i < self->store->history; i++) {
        sequence += 1 + *sequence;
    }
    if (*sequence == 1) { /* It has only the row's own item. */
        mark_user(self, row, LACKS_HISTORY);
    }
}

muster_status new_users_share(const training_data *data, double *share, muster_error *error)
{
    *share = 0;
    if (data->valid_count == 0) {
        return MUSTER_OK;
    }
    user_sample sample = {.store = &data->store,
                          .every = divide_up(data->valid_count, SAMPLED_ROWS)};
    TRY(row_set_visit(&data->valid, sample_user, &sample, error));
    TRY(sort_pairs(sample.users, sample.count, error));
    TRY(row_set_visit(&data->train, mark_trained, &sample, error));
    TRY(row_set_visit(&data->valid, mark_if_without_history, &sample, error));
    for (size_t i = 0; i < sample.count; i++) {
        *share += (sample.users[i].value == LACKS_HISTORY) / (double)sample.count;
    }
    return MUSTER_OK;
}
