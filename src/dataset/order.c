#include "dataset/order.h"

#include "base/random.h"

#define BLOCKS_PER_TASK 8
#define WINDOW_BYTES ((uint64_t)8 << 20) /* Unpacked, it stays in the last-level cache. */
#define WINDOW_MAX_BLOCKS ((uint64_t)2048)
#define WINDOW_MIN_BLOCKS ((uint64_t)32)

static uint64_t block_count(const dataset *data)
{
    return divide_up(data->rows, DATASET_BLOCK_ROWS);
}

static uint64_t block_bytes(const dataset *data)
{
    const uint64_t words =
        data->pooled_row_words != 0 ? data->pooled_row_words : dataset_row_words(data);
    return words * sizeof(uint64_t) * DATASET_BLOCK_ROWS;
}

static uint64_t blocks_per_window(const dataset *data)
{
    return MAX(WINDOW_MIN_BLOCKS, MIN(WINDOW_MAX_BLOCKS, WINDOW_BYTES / block_bytes(data)));
}

static uint64_t window_count(const dataset *data)
{
    return divide_up(block_count(data), blocks_per_window(data));
}

static uint64_t words_between(const dataset *data, uint64_t first_block, uint64_t end_block)
{
    const uint64_t *starts = data->block_starts.at;
    return starts[MIN(end_block, block_count(data))] - starts[MIN(first_block, block_count(data))];
}

order_needs order_needs_of(const dataset *data, bool shuffles, uint64_t batch_rows, size_t threads)
{
    const uint64_t windows = window_count(data);
    const uint64_t stretches = divide_up(block_count(data), windows);
    assert(stretches > 0 && data->rows > 0);
    uint64_t words = 0;
    for (uint64_t i = 0; shuffles && i < stretches; i++) { /* The largest block of each stretch. */
        uint64_t largest = 0;
        for (uint64_t block = i * windows; block < (i + 1) * windows; block++) {
            largest = MAX(largest, words_between(data, block, block + 1));
        }
        words += largest;
    }
    uint64_t longest = words / stretches;
    for (uint64_t block = 0; !shuffles && block < block_count(data); block++) {
        words = MAX(words, words_between(data, block, block + stretches));
        longest = MAX(longest, words_between(data, block, block + 1));
    }
    const uint64_t row_words = divide_up(longest, MIN(DATASET_BLOCK_ROWS, data->rows));
    const uint64_t carried = windows > 1 ? MIN(batch_rows * row_words, data->words) : 0;
    /* A packed word takes at most 10 bytes. */
    const uint64_t fetching = MIN(threads, divide_up(stretches, BLOCKS_PER_TASK)) * longest * 10;
    return (order_needs){
        .bytes = (words + carried + stretches * DATASET_BLOCK_ROWS) * sizeof(uint64_t) + fetching,
        .row_words = row_words,
    };
}

/* A row set, ready to be asked about single rows. */
typedef struct {
    const row_set *set;
    uint64_t stream;
    uint64_t threshold;
} row_filter;

static row_filter filter_of(const row_set *set)
{
    return (row_filter){.set = set,
                        .stream = random_stream(set->seed, RANDOM_HOLDOUT, 0),
                        .threshold = (uint64_t)ldexp(set->drawn_fraction, 64)};
}

static bool includes(row_filter filter, uint64_t row)
{
    const row_set *set = filter.set;
    if (row < set->begin || row >= set->end) {
        return false;
    }
    const bool is_drawn = set->draws_marked ? dataset_is_marked(set->data, row)
                                            : filter.threshold > 0 &&
                                                  random_at(filter.stream, row) < filter.threshold;
    return is_drawn == set->takes_drawn;
}

static uint64_t count_between(row_filter filter, uint64_t begin, uint64_t end)
{
    uint64_t count = 0;
    for (uint64_t row = begin; row < end; row++) {
        count += includes(filter, row);
    }
    return count;
}

uint64_t row_set_count(const row_set *set)
{
    return count_between(filter_of(set), set->begin, set->end);
}

uint64_t row_set_count_positive(const row_set *set)
{
    const row_filter filter = filter_of(set);
    uint64_t count = 0;
    for (uint64_t row = set->begin; row < set->end; row++) {
        count += includes(filter, row) & dataset_label(set->data, row);
    }
    return count;
}

/* A visitor that gets only the rows of a set. */
typedef struct {
    row_filter filter;
    row_visitor visit;
    void *context;
} filtered_visitor;

static void visit_if_included(void *context, uint64_t number, const uint64_t *row)
{
    const filtered_visitor *self = context;
    if (includes(self->filter, number)) {
        self->visit(self->context, number, row);
    }
}

muster_status row_set_visit(const row_set *set, row_visitor visit, void *context,
                            muster_error *error)
{
    filtered_visitor visitor = {.filter = filter_of(set), .visit = visit, .context = context};
    return dataset_visit_rows(set->data, visit_if_included, &visitor, error);
}

/* Lists the blocks of the next window that may hold rows of the set. */
static muster_status plan_window(order *self, muster_error *error)
{
    const dataset *data = self->set.data;
    const uint64_t windows = window_count(data);
    const uint64_t stretches = divide_up(block_count(data), windows);
    const uint64_t stream = random_stream(self->set.seed, RANDOM_WINDOW, self->epoch);
    const uint64_t window = self->next_window++;
    self->blocks.count = 0;
    for (uint64_t i = 0; i < stretches; i++) {
        const uint64_t turn = random_below(random_at(stream, i), windows);
        const uint64_t block =
            self->shuffles ? i * windows + (window + turn) % windows : window * stretches + i;
        if (block * DATASET_BLOCK_ROWS < self->set.end &&
            (block + 1) * DATASET_BLOCK_ROWS > self->set.begin) {
            TRY(ARRAY_APPEND(&self->blocks, &block, 1, error));
        }
    }
    return MUSTER_OK;
}

static muster_status fetch_blocks(void *context, size_t task, size_t thread, muster_error *error)
{
    const order *self = context;
    byte_array scratch[2] = {0};
    muster_status status = MUSTER_OK;
    for (size_t i = task * BLOCKS_PER_TASK;
         status == MUSTER_OK && i < MIN(self->blocks.count, (task + 1) * BLOCKS_PER_TASK); i++) {
        status = dataset_read_block(self->set.data, self->blocks.at[i], scratch,
                                    (uint64_t *)self->fetched.at + self->offsets.at[i], error);
    }
    free(scratch[0].at);
    free(scratch[1].at);
    return status;
}

static muster_status fetch_window(order *self, muster_error *error)
{
    TRY(ARRAY_RESERVE(&self->offsets, self->blocks.count, error));
    uint64_t words = 0;
    for (size_t i = 0; i < self->blocks.count; i++) {
        const uint64_t *start = self->set.data->block_starts.at + self->blocks.at[i];
        self->offsets.at[i] = words;
        words += start[1] - start[0];
    }
    TRY(pages_reserve(&self->fetched, words * sizeof(uint64_t), error));
    return pool_run(self->threads, divide_up(self->blocks.count, BLOCKS_PER_TASK), fetch_blocks,
                    self, error);
}

/* Fills `window` from the planned blocks. */
static muster_status load_window(order *self, muster_error *error)
{
    const dataset *data = self->set.data;
    const row_filter filter = filter_of(&self->set);
    TRY(fetch_window(self, error));
    TRY(ARRAY_RESERVE(&self->window, self->blocks.count * DATASET_BLOCK_ROWS, error));
    const uint64_t **rows = self->window.at;
    /* Where no row is longer than the shortest can be, the next is found without reading one. */
    const size_t fixed_words = row_fixed_words(&data->layout);
    const bool are_alike = data->words == data->rows * fixed_words;
    size_t count = 0;
    for (size_t i = 0; i < self->blocks.count; i++) {
        const uint64_t *at = (uint64_t *)self->fetched.at + self->offsets.at[i];
        const uint64_t first = self->blocks.at[i] * DATASET_BLOCK_ROWS;
        for (uint64_t row = first; row < MIN(first + DATASET_BLOCK_ROWS, data->rows); row++) {
            rows[count] = at;
            count += includes(filter, row);
            at += are_alike ? fixed_words : row_words(at);
        }
    }
    const uint64_t stream =
        random_at(random_stream(self->set.seed, RANDOM_SHUFFLE, self->epoch), self->next_window);
    for (size_t left = count; self->shuffles && left > 1; left--) {
        const size_t pick = random_below(random_at(stream, left), left);
        const uint64_t *picked = rows[pick];
        rows[pick] = rows[left - 1];
        rows[left - 1] = picked;
    }
    self->window.count = count;
    self->taken = 0;
    return MUSTER_OK;
}

muster_status order_seek(order *self, uint64_t epoch, uint64_t position, muster_error *error)
{
    const row_filter filter = filter_of(&self->set);
    self->epoch = epoch;
    self->next_window = 0;
    self->window.count = self->taken = 0;
    while (position > 0) {
        assert(self->next_window < window_count(self->set.data));
        TRY(plan_window(self, error));
        uint64_t rows = 0;
        for (size_t i = 0; i < self->blocks.count; i++) {
            const uint64_t first = self->blocks.at[i] * DATASET_BLOCK_ROWS;
            rows += count_between(filter, first, first + DATASET_BLOCK_ROWS);
        }
        if (position < rows) {
            TRY(load_window(self, error));
            self->taken = position;
        }
        position -= MIN(position, rows);
    }
    return MUSTER_OK;
}

/* Copies the batch so far out of the window, which is about to be read over. */
static muster_status carry(order *self, size_t *carried_rows, muster_error *error)
{
    for (; *carried_rows < self->batch.count; ++*carried_rows) {
        const uint64_t *row = self->batch.at[*carried_rows];
        TRY(ARRAY_APPEND(&self->carried, row, row_words(row), error));
    }
    const uint64_t *row = self->carried.at;
    for (size_t i = 0; i < self->batch.count; i++, row += row_words(row)) {
        self->batch.at[i] = row;
    }
    return MUSTER_OK;
}

muster_status order_next(order *self, size_t count, muster_error *error)
{
    self->batch.count = self->carried.count = 0;
    for (size_t carried_rows = 0;;) {
        const size_t added = MIN(count - self->batch.count, self->window.count - self->taken);
        if (added > 0) {
            TRY(ARRAY_APPEND(&self->batch, self->window.at + self->taken, added, error));
            self->taken += added;
        }
        if (self->batch.count == count || self->next_window == window_count(self->set.data)) {
            return MUSTER_OK;
        }
        TRY(carry(self, &carried_rows, error));
        TRY(plan_window(self, error));
        TRY(load_window(self, error));
    }
}

void order_free(order *self)
{
    free(self->blocks.at);
    free(self->offsets.at);
    pages_free(&self->fetched);
    free(self->window.at);
    free(self->carried.at);
    free(self->batch.at);
    *self = (order){0};
}
