#include "train/new_users.h"

#include "base/sort.h"

#define SAMPLED_ROWS ((uint64_t)4096)

/* The users of some validation rows. */
typedef struct {
    size_t word;      /* Where a row has its user's key. */
    uint64_t every;   /* One row in so many is sampled. */
    uint64_t visited; /* Validation rows so far. */
    size_t count;
    sort_pair users[SAMPLED_ROWS]; /* Each row's key, and 1 once a training row has had it. */
} user_sample;

static void sample_user(void *context, uint64_t number, const uint64_t *row)
{
    user_sample *self = context;
    if (self->visited++ % self->every == 0) {
        self->users[self->count++] = (sort_pair){.key = row[self->word]};
    }
}

static void mark_known(void *context, uint64_t number, const uint64_t *row)
{
    user_sample *self = context;
    const uint64_t key = row[self->word];
    sort_pair *at = self->users;
    for (size_t count = self->count; count > 1; count -= count / 2) {
        at += (at[count / 2 - 1].key < key) * (count / 2);
    }
    for (; at < self->users + self->count && at->key == key && at->value == 0; at++) {
        at->value = 1;
    }
}

muster_status new_users_share(const training_data *data, double *share, muster_error *error)
{
    *share = 0;
    if (data->valid_count == 0) {
        return MUSTER_OK;
    }
    user_sample sample = {.word = schema_key_word(&data->schema, data->schema.user),
                          .every = divide_up(data->valid_count, SAMPLED_ROWS)};
    TRY(row_set_visit(&data->valid, sample_user, &sample, error));
    TRY(sort_pairs(sample.users, sample.count, error));
    TRY(row_set_visit(&data->train, mark_known, &sample, error));
    for (size_t i = 0; i < sample.count; i++) {
        *share += (sample.users[i].value == 0) / (double)sample.count;
    }
    return MUSTER_OK;
}
