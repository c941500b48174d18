#include "training_data/aggregation.h"

#include "base/hash.h"
#include "base/random.h"
#include "base/sort.h"

#define SAMPLE_ROWS ((size_t)32768)
/* A sample that overflows this is full of repeats, which is an answer already. */
#define MOST_SAMPLE_ROWS (4 * SAMPLE_ROWS)
#define FEWEST_PAIRS 10
#define ADJACENT_PERCENT 90 /* Of the rows with the rarer label, that must have a neighbour. */

/* Follows the rows in order, and pairs neighbours that differ only in their labels. */
typedef struct {
    size_t heads;
    uint64_t features; /* The hash of the last row's features. */
    bool label;        /* Of the last row. */
    bool is_unpaired;  /* There is a last row, and it did not end a pair. */
} neighbours;

/* Moves on to `row`, and says whether it ends a pair. */
static bool ends_pair(neighbours *self, const uint64_t *row)
{
    const size_t words = row_words(row) - 1 - row_label_words(row, self->heads);
    const uint64_t features = XXH3_64bits(row + 1, words * sizeof *row);
    const bool ends =
        self->is_unpaired && features == self->features && row_label(row) != self->label;
    *self = (neighbours){
        .heads = self->heads, .features = features, .label = row_label(row), .is_unpaired = !ends};
    return ends;
}

/* What one pass finds out about the rows. */
typedef struct {
    /* About SAMPLE_ROWS rows, each as the hash of its features and its label. That hash decides
     * whether a row is taken, so rows with the same features are taken together. */
    pair_array sample;
    uint64_t highest_taken;
    neighbours last;
    uint64_t adjacent_pairs;
    uint64_t rows_by_label[2];
    float first_weight;
    bool weights_vary;
    bool has_fraction; /* Some weight is not a whole number. */
} survey;

static void survey_row(void *context, uint64_t number, const uint64_t *row)
{
    survey *self = context;
    self->first_weight = number == 0 ? row_weight(row) : self->first_weight;
    self->weights_vary |= row_weight(row) != self->first_weight;
    self->has_fraction |= row_weight(row) != floorf(row_weight(row));
    self->rows_by_label[row_label(row)]++;
    self->adjacent_pairs += ends_pair(&self->last, row);
    if (self->last.features <= self->highest_taken && self->sample.count < MOST_SAMPLE_ROWS) {
        self->sample.at[self->sample.count++] =
            (sort_pair){.key = self->last.features, .value = row_label(row)};
    }
}

/* In a log of events, rows with the same features mostly agree on the label. In aggregated data
 * they come in twos that disagree. */
static bool comes_in_pairs(const pair_array *sorted)
{
    size_t pairs = 0;
    size_t repeats = 0;
    size_t sets = 0;
    for (size_t start = 0, end = 0; start < sorted->count; start = end, sets++) {
        size_t positives = 0;
        for (; end < sorted->count && sorted->at[end].key == sorted->at[start].key; end++) {
            positives += sorted->at[end].value;
        }
        const bool is_pair = end - start == 2 && positives == 1;
        pairs += is_pair;
        repeats += end - start > 1 && !is_pair;
    }
    return pairs >= FEWEST_PAIRS && pairs * 50 >= sets && pairs > 3 * repeats;
}

static bool has_adjacent_pairs(const survey *self)
{
    const uint64_t rarer = MIN(self->rows_by_label[0], self->rows_by_label[1]);
    return self->adjacent_pairs >= FEWEST_PAIRS &&
           self->adjacent_pairs * 100 >= rarer * ADJACENT_PERCENT;
}

muster_status aggregation_detect(const dataset *data, pairing *out, bool *are_counts,
                                 muster_error *error)
{
    survey found = {.highest_taken = UINT64_MAX / MAX(1, divide_up(data->rows, SAMPLE_ROWS)),
                    .last = {.heads = data->layout.heads}};
    TRY(ARRAY_RESERVE(&found.sample, MIN(data->rows, MOST_SAMPLE_ROWS), error));
    muster_status status = dataset_visit_rows(data, survey_row, &found, error);
    if (status == MUSTER_OK) {
        status = sort_pairs(found.sample.at, found.sample.count, error);
    }
    *are_counts = !found.has_fraction;
    *out = !found.weights_vary             ? PAIRS_NONE
           : comes_in_pairs(&found.sample) ? PAIRS_BY_FEATURES
           : has_adjacent_pairs(&found)    ? PAIRS_ADJACENT
                                           : PAIRS_NONE;
    free(found.sample.at);
    return status;
}

/* Marks rows by a draw that the two rows of a pair share. */
typedef struct {
    dataset *data;
    pairing kind;
    uint64_t stream;
    uint64_t threshold; /* Lower draws are marked. */
    neighbours last;
} pair_draw;

static void draw_row(void *context, uint64_t number, const uint64_t *row)
{
    pair_draw *self = context;
    const uint64_t first_of_pair = number - ends_pair(&self->last, row);
    const uint64_t position = self->kind == PAIRS_ADJACENT ? first_of_pair : self->last.features;
    if (random_at(self->stream, position) < self->threshold) {
        dataset_mark(self->data, number);
    }
}

muster_status aggregation_mark(dataset *data, pairing kind, double fraction, uint64_t seed,
                               muster_error *error)
{
    pair_draw draw = {.data = data,
                      .kind = kind,
                      .stream = random_stream(seed, RANDOM_HOLDOUT, 0),
                      .threshold = (uint64_t)ldexp(fraction, 64),
                      .last = {.heads = data->layout.heads}};
    TRY(dataset_clear_marks(data, error));
    return dataset_visit_rows(data, draw_row, &draw, error);
}

static void mark_if_weighted(void *context, uint64_t number, const uint64_t *row)
{
    if (row_weight(row) > 0) {
        dataset_mark(context, number);
    }
}

muster_status aggregation_divide_counts(dataset *data, double fraction, row_set *train,
                                        row_set *valid, muster_error *error)
{
    train->held_fraction = valid->held_fraction = fraction;
    train->part = COUNTS_TRAINED;
    valid->part = COUNTS_HELD_OUT;
    TRY(dataset_clear_marks(data, error));
    TRY(row_set_visit(valid, mark_if_weighted, data, error));
    valid->choice = ROWS_MARKED;
    return MUSTER_OK;
}
