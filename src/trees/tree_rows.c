#include "trees/tree_rows.h"

#include "base/random.h"
#include "trees/choose_bins.h"

#define SAMPLE_ROWS ((size_t)200000)
#define SAMPLE_CELLS ((size_t)4 << 20)
#define BATCH_ROWS ((size_t)16384)
#define TASK_ROWS ((size_t)1024)

static void words_free(u64_array *self)
{
    free(self->at);
}

/* The sample has one row of every `spacing`. Its place among them is random, since a table whose
 * rows cycle through shops or days would otherwise show only some of those. */
static bool is_sampled(size_t row, size_t spacing)
{
    const uint64_t bits = random_at(random_stream(0, RANDOM_SAMPLE, spacing), row / spacing);
    return row % spacing == random_below(bits, spacing);
}

muster_status tree_rows_choose_bins(const tree_input *from, size_t most_bins, binning *out,
                                    muster_error *error)
{
    const size_t wanted = MIN(SAMPLE_ROWS, SAMPLE_CELLS / (1 + row_fields(&from->store->layout)));
    const size_t spacing = divide_up(from->train_count, wanted);
    SCOPED(order_free) order rows = order_create(from->train, false, from->threads);
    SCOPED(words_free) u64_array words = {0};
    TRY(order_seek(&rows, 0, 0, error));
    for (size_t done = 0; done < from->train_count; done += rows.batch.count) {
        TRY(job_events_check(from->events, error));
        TRY(order_next(&rows, BATCH_ROWS, error));
        for (size_t i = 0; i < rows.batch.count; i++) {
            if (is_sampled(done + i, spacing)) {
                TRY(ARRAY_APPEND(&words, rows.batch.at[i], row_words(rows.batch.at[i]), error));
            }
        }
    }
    AUTO_FREE const uint64_t **starts = NULL;
    TRY(ALLOCATE(&starts, wanted, error));
    row_list sample = {.at = starts};
    for (size_t at = 0; at < words.count; at += row_words(words.at + at)) {
        sample.at[sample.count++] = words.at + at;
    }
    return choose_bins(from->store, &sample, most_bins, out, error);
}

/* One batch on its way into the rows. */
typedef struct {
    tree_rows *to;
    const binning *with;
    const row_layout *layout;
    const row_list *batch;
    size_t first; /* The number that the batch's first row gets. */
} loading;

static muster_status load_some(void *context, size_t task, size_t thread, muster_error *error)
{
    const loading *self = context;
    tree_rows *to = self->to;
    for (size_t i = task * TASK_ROWS; i < MIN((task + 1) * TASK_ROWS, self->batch->count); i++) {
        const uint64_t *row = self->batch->at[i];
        const size_t number = self->first + i;
        binning_apply(self->with, self->layout, row, to->bins.at + number * to->bins.stride);
        if (number < to->train_count) {
            to->truths[number] = row_truth(row, 1, 0);
            to->weights[number] = row_weight(row);
        }
    }
    return MUSTER_OK;
}

/* Loads the rows of `set`, up to the number `end`. */
static muster_status load_set(loading *self, const tree_input *from, row_set set, size_t end,
                              muster_error *error)
{
    SCOPED(order_free) order rows = order_create(set, false, from->threads);
    TRY(order_seek(&rows, 0, 0, error));
    for (; self->first < end; self->first += rows.batch.count) {
        TRY(job_events_check(from->events, error));
        TRY(order_next(&rows, BATCH_ROWS, error));
        loading batch = *self;
        batch.batch = &rows.batch;
        TRY(pool_run(from->threads, divide_up(rows.batch.count, TASK_ROWS), load_some, &batch,
                     error));
    }
    return MUSTER_OK;
}

muster_status tree_rows_load(tree_rows *self, const tree_input *from, const binning *with,
                             size_t answers, muster_error *error)
{
    self->train_count = from->train_count;
    self->bins = (binned_rows){.count = from->train_count + from->valid_count,
                               .stride = MAX(with->features.count + answers, 1)};
    TRY(ALLOCATE(&self->bins.at, self->bins.count * self->bins.stride, error));
    TRY(ALLOCATE(&self->truths, self->train_count, error));
    TRY(ALLOCATE(&self->weights, self->train_count, error));
    TRY(ALLOCATE(&self->logits, self->bins.count, error));
    loading progress = {.to = self, .with = with, .layout = &from->store->layout};
    TRY(load_set(&progress, from, from->train, self->train_count, error));
    return from->valid_count > 0 ? load_set(&progress, from, from->valid, self->bins.count, error)
                                 : MUSTER_OK;
}

typedef struct {
    tree_rows *rows;
    const forest *trees;
    size_t tree;
} walk;

static muster_status walk_some(void *context, size_t task, size_t thread, muster_error *error)
{
    const walk *self = context;
    forest_add_leaves(self->trees, self->tree,
                      binned_part(self->rows->bins, task * TASK_ROWS, TASK_ROWS),
                      self->rows->logits + task * TASK_ROWS);
    return MUSTER_OK;
}

muster_status tree_rows_add_tree(tree_rows *self, const forest *trees, size_t tree, pool *threads,
                                 muster_error *error)
{
    walk job = {.rows = self, .trees = trees, .tree = tree};
    return pool_run(threads, divide_up(self->bins.count, TASK_ROWS), walk_some, &job, error);
}

void tree_rows_free(tree_rows *self)
{
    free(self->bins.at);
    free(self->truths);
    free(self->weights);
    free(self->logits);
    *self = (tree_rows){0};
}
