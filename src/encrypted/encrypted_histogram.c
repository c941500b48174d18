#include "encrypted/encrypted_histogram.h"

#define MOST_CELLS ((size_t)4096)
#define LEAST_ROWS_PER_CELL 16 /* With fewer, adding up the cells would cost what they save. */
#define ROWS_PER_TASK ((size_t)64)

/* A row's cell is its features' bins, read as the digits of one number. */
typedef struct feature_group {
    size_t first_feature;
    size_t end_feature;
    size_t first_cell;
    size_t cells;
} feature_group;

/* The cells of one bin are those of `group` in which the digit of this `weight` is `bin`. */
typedef struct bin_place {
    size_t group;
    size_t weight;
    size_t base; /* The count of the feature's bins. */
    size_t bin;
} bin_place;

muster_status encrypted_histogram_open(encrypted_histogram *self, muster_error *error)
{
    const size_t most_cells = MIN(MOST_CELLS, self->rows.count / LEAST_ROWS_PER_CELL);
    const feature_list *features = self->features;
    feature_group group = {0};
    while (group.end_feature < features->count) {
        group = (feature_group){.first_feature = group.end_feature,
                                .end_feature = group.end_feature,
                                .first_cell = group.first_cell + group.cells,
                                .cells = 1};
        do {
            bin_place place = {.group = self->groups.count,
                               .weight = group.cells,
                               .base = features->at[group.end_feature++].bins};
            for (; place.bin < place.base; place.bin++) {
                TRY(ARRAY_APPEND(&self->bins, &place, 1, error));
            }
            group.cells *= place.base;
        } while (group.end_feature < features->count &&
                 group.cells * features->at[group.end_feature].bins <= most_cells);
        TRY(ARRAY_APPEND(&self->groups, &group, 1, error));
    }
    TRY(point_array_add(&self->cells, self->team->at,
                        (group.first_cell + group.cells) * CIPHERTEXT_POINTS, error));
    return point_array_add(&self->added, self->team->at,
                           MIN(ROWS_PER_MESSAGE, self->rows.count) * CIPHERTEXT_POINTS, error);
}

typedef struct {
    encrypted_histogram *to;
    const ciphertext *all;
    const uint32_t *rows;
    size_t count;
} addition;

static muster_status read_some(void *context, size_t task, size_t thread, muster_error *error)
{
    const addition *job = context;
    for (size_t i = task * ROWS_PER_TASK; i < MIN((task + 1) * ROWS_PER_TASK, job->count); i++) {
        for (size_t part = 0; part < CIPHERTEXT_POINTS; part++) {
            TRY(elgamal_read_point(&job->to->team->at[thread], job->all[job->rows[i]].points[part],
                                   job->to->added.at[i * CIPHERTEXT_POINTS + part], error));
        }
    }
    return MUSTER_OK;
}

/* Into how many shares each group's cells are divided, so that every thread has a task. */
static size_t count_shares(const encrypted_histogram *self)
{
    return divide_up(self->team->count, MAX(self->groups.count, 1) * CIPHERTEXT_POINTS);
}

/* A task has one of the three points, for one share of one group's cells. */
static muster_status add_some(void *context, size_t task, size_t thread, muster_error *error)
{
    const addition *job = context;
    const encrypted_histogram *self = job->to;
    const size_t shares = count_shares(self);
    const size_t part = task % CIPHERTEXT_POINTS;
    const size_t share = task / CIPHERTEXT_POINTS % shares;
    const feature_group *group = &self->groups.at[task / CIPHERTEXT_POINTS / shares];
    const elgamal *curve = &self->team->at[thread];
    for (size_t i = 0; i < job->count; i++) {
        const uint8_t *bins = self->rows.at + job->rows[i] * self->rows.stride;
        size_t cell = 0;
        for (size_t feature = group->end_feature; feature-- > group->first_feature;) {
            cell = cell * self->features->at[feature].bins + bins[feature];
        }
        EC_POINT *sum = self->cells.at[(group->first_cell + cell) * CIPHERTEXT_POINTS + part];
        TRY(elgamal_check(cell % shares != share ||
                              EC_POINT_add(curve->curve, sum, sum,
                                           self->added.at[i * CIPHERTEXT_POINTS + part],
                                           curve->numbers),
                          error));
    }
    return MUSTER_OK;
}

muster_status encrypted_histogram_add(encrypted_histogram *self, const ciphertext *all,
                                      const uint32_t *rows, size_t count, muster_error *error)
{
    assert(count * CIPHERTEXT_POINTS <= self->added.count);
    addition job = {.to = self, .all = all, .rows = rows, .count = count};
    TRY(pool_run(self->threads, divide_up(count, ROWS_PER_TASK), read_some, &job, error));
    return pool_run(self->threads, self->groups.count * count_shares(self) * CIPHERTEXT_POINTS,
                    add_some, &job, error);
}

typedef struct {
    encrypted_histogram *from;
    ciphertext *out;
} taking;

static muster_status take_bin(void *context, size_t number, size_t thread, muster_error *error)
{
    const taking *job = context;
    const bin_place *place = &job->from->bins.at[number];
    const feature_group *group = &job->from->groups.at[place->group];
    elgamal *curve = &job->from->team->at[thread];
    SCOPED(point_array_free) point_array sum = {0};
    TRY(point_array_add(&sum, curve, CIPHERTEXT_POINTS, error));
    for (size_t cell = 0; cell < group->cells; cell++) {
        if (cell / place->weight % place->base != place->bin) {
            continue;
        }
        EC_POINT **points = job->from->cells.at + (group->first_cell + cell) * CIPHERTEXT_POINTS;
        for (size_t part = 0; part < CIPHERTEXT_POINTS; part++) {
            TRY(elgamal_check(EC_POINT_add(curve->curve, sum.at[part], sum.at[part], points[part],
                                           curve->numbers),
                              error));
        }
    }
    return elgamal_rerandomise(curve, sum.at, &job->out[number], error);
}

muster_status encrypted_histogram_take(encrypted_histogram *self, ciphertext *out,
                                       muster_error *error)
{
    taking job = {.from = self, .out = out};
    TRY(pool_run(self->threads, self->bins.count, take_bin, &job, error));
    for (size_t i = 0; i < self->cells.count; i++) {
        TRY(elgamal_check(EC_POINT_set_to_infinity(self->team->at->curve, self->cells.at[i]),
                          error));
    }
    return MUSTER_OK;
}

void encrypted_histogram_free(encrypted_histogram *self)
{
    free(self->groups.at);
    free(self->bins.at);
    point_array_free(&self->cells);
    point_array_free(&self->added);
    *self = (encrypted_histogram){0};
}
