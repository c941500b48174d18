#include "follow/bin_shares.h"

#include "features/hasher.h"

#define SAMPLED_BLOCKS ((uint64_t)16)
/* The share of the rows that must have crossed some edge between bins, beyond what chance gives. */
#define ALARMING_SHARE 0.25
/* Chance passes this many times the root of 1/n + 1/m about once in a thousand files (Smirnov). */
#define CHANCE 2

/* `word` is where a row has the column. A missing number is in no bin. */
static json_t *count_column(const row_list *sample, const schema *columns, const field *of,
                            size_t word)
{
    field_hasher hasher;
    hasher_prepare(&hasher, columns, of);
    json_int_t counts[1 + SCHEMA_MAX_EDGES + 1] = {0}; /* As hasher.bin_keys. */
    for (size_t i = 0; i < sample->count; i++) {
        const uint64_t cell = sample->at[i][word];
        size_t place = of->knots.count > 0 ? smooth_bin(cell) : of->edge_count + 1;
        while (of->knots.count == 0 && place > 0 && hasher.bin_keys[place] != cell) {
            place--;
        }
        counts[place <= of->edge_count + 1 ? place : 0]++;
    }
    json_t *out = json_array();
    for (size_t bin = 0; bin <= of->edge_count; bin++) {
        json_array_append_new(out, json_integer(counts[1 + bin]));
    }
    return out;
}

/* Some of a dataset's rows. Starts as all zeros. */
typedef struct {
    u64_array words;
    row_list rows; /* They point into `words`. */
} row_sample;

static void row_sample_free(row_sample *self)
{
    free(self->words.at);
    free(self->rows.at);
}

static muster_status take_sample(const dataset *from, row_sample *out, muster_error *error)
{
    SCOPED(byte_array_free) byte_array scratch = {0};
    const uint64_t blocks = dataset_block_count(from);
    const uint64_t sampled = MIN(blocks, SAMPLED_BLOCKS);
    for (uint64_t i = 0; i < sampled; i++) {
        const uint64_t block = (2 * i + 1) * blocks / (2 * sampled);
        const size_t count = dataset_block_words(from, block);
        TRY(ARRAY_RESERVE(&out->words, out->words.count + count, error));
        TRY(dataset_read_block(from, block, &scratch, out->words.at + out->words.count, error));
        out->words.count += count;
    }
    for (size_t at = 0; at < out->words.count; at += row_words(out->words.at + at)) {
        const uint64_t *row = out->words.at + at;
        TRY(ARRAY_APPEND(&out->rows, &row, 1, error));
    }
    return MUSTER_OK;
}

muster_status bin_shares_count(const dataset *rows, const schema *columns, json_t **out,
                               muster_error *error)
{
    *out = json_object();
    SCOPED(row_sample_free) row_sample sampled = {0};
    TRY(take_sample(rows, &sampled, error));
    const size_t singles = columns->layout.singles;
    for (size_t i = 0; i < singles + columns->layout.smooths; i++) {
        const field *next = &columns->fields.at[i];
        /* The side tables' singles come between a row's own and its smooth numbers. */
        const size_t word = 1 + (i < singles ? i : rows->layout.singles + i - singles);
        if (next->kind == FIELD_NUMBER && next->edge_count > 1 &&
            json_object_set_new(*out, next->name,
                                count_column(&sampled.rows, columns, next, word)) != 0) {
            return FAIL_MEMORY(error);
        }
    }
    return MUSTER_OK;
}

/* The sum of the counts of the first `bins` bins. */
static double sum_counts(const json_t *counts, size_t bins)
{
    double sum = 0;
    for (size_t i = 0; i < bins; i++) {
        sum += json_number_value(json_array_get(counts, i));
    }
    return sum;
}

void bin_shares_compare(json_t *first, const json_t *later, const char *name, job_events *events)
{
    const char *column;
    json_t *before;
    json_object_foreach (first, column, before) {
        const json_t *now = json_object_get(later, column);
        const size_t bins = json_array_size(before);
        const double had = sum_counts(before, bins);
        const double has = sum_counts(now, bins);
        double gap = 0;
        double widest = 0; /* The statistic of Kolmogorov and Smirnov, with its sign. */
        for (size_t i = 0; had > 0 && has > 0 && i < bins; i++) {
            gap += json_number_value(json_array_get(before, i)) / had -
                   json_number_value(json_array_get(now, i)) / has;
            widest = fabs(gap) > fabs(widest) ? gap : widest;
        }
        if (widest != 0 && fabs(widest) > ALARMING_SHARE + CHANCE * sqrt(1 / had + 1 / has)) {
            job_events_warn(
                events,
                "column \"%s\" has shifted: at least %.0f%% of its numbers in %s are in "
                "%s bins than in the run's first file. Has the unit changed? A new run "
                "with --init-from can give it more bins",
                column, 100 * fabs(widest), name, widest > 0 ? "higher" : "lower");
        }
    }
}
