#include "dataset/order.h"

#include "base/bits.h"
#include "base/random.h"

#define BLOCKS_PER_TASK 4
#define CARRIED_PER_TASK 64              /* Rows. */
#define WINDOW_BYTES ((uint64_t)8 << 20) /* Unpacked, it stays in the last-level cache. */
#define WINDOW_MAX_BLOCKS ((uint64_t)2048)
#define WINDOW_MIN_BLOCKS ((uint64_t)32)
#define RUNS_PER_BATCH 256
#define LEAST_RUN_ROWS ((size_t)4)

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

uint64_t order_window_count(const dataset *data)
{
    return divide_up(dataset_block_count(data), blocks_per_window(data));
}

/* The length of every row if none is longer than the shortest can be, and otherwise 0. */
static size_t common_row_words(const dataset *data)
{
    const size_t least = row_fixed_words(&data->layout);
    return data->words == data->rows * least ? least : 0;
}

order_needs order_needs_of(const dataset *data, bool shuffles, uint64_t batch_rows, size_t threads)
{
    const uint64_t windows = order_window_count(data);
    const uint64_t stretches = divide_up(dataset_block_count(data), windows);
    assert(stretches > 0 && data->rows > 0);
    uint64_t words = 0;
    for (uint64_t i = 0; shuffles && i < stretches; i++) { /* The largest block of each stretch. */
        uint64_t largest = 0;
        for (uint64_t block = i * windows; block < (i + 1) * windows; block++) {
            largest = MAX(largest, dataset_block_words(data, block));
        }
        words += largest;
    }
    uint64_t longest = words / stretches;
    for (uint64_t block = 0, recent = 0; !shuffles && block < dataset_block_count(data); block++) {
        const uint64_t added = dataset_block_words(data, block);
        recent += added - (block >= stretches ? dataset_block_words(data, block - stretches) : 0);
        words = MAX(words, recent);
        longest = MAX(longest, added);
    }
    const uint64_t row_words = divide_up(longest, MIN(DATASET_BLOCK_ROWS, data->rows));
    const uint64_t carried = windows > 1 ? MIN(batch_rows * row_words, data->words) : 0;
    /* A packed word takes at most 10 bytes. */
    const uint64_t fetching = MIN(threads, divide_up(stretches, BLOCKS_PER_TASK)) * longest * 10;
    const uint64_t per_seat = sizeof(uint32_t) + (common_row_words(data) > 0 ? 0 : sizeof(void *));
    return (order_needs){
        .bytes = (words + carried) * sizeof(uint64_t) + stretches * DATASET_BLOCK_ROWS * per_seat +
                 fetching,
        .row_words = row_words,
    };
}

size_t order_run_rows(size_t batch_rows)
{
    size_t rows = DATASET_BITMAP_ROWS;
    while (rows > LEAST_RUN_ROWS && rows * RUNS_PER_BATCH > batch_rows) {
        rows /= 2;
    }
    return rows;
}

static size_t run_length(const order *self)
{
    return self->shuffles ? MAX(self->run_rows, 1) : DATASET_BITMAP_ROWS;
}

/* Makes `window` the current one: lists its blocks that have rows of the set, and counts those
 * rows. */
static muster_status plan_window(order *self, uint64_t window, uint64_t *rows, muster_error *error)
{
    const dataset *data = self->set.data;
    const uint64_t windows = order_window_count(data);
    const uint64_t stretches = divide_up(dataset_block_count(data), windows);
    const uint64_t stream = random_stream(self->set.seed, RANDOM_WINDOW, self->epoch);
    TRY(ARRAY_RESERVE(&self->blocks, stretches, error));
    self->next_window = window + 1;
    self->is_loaded = false;
    self->blocks.count = self->runs.count = self->next_run = self->rest = *rows = 0;
    for (uint64_t i = 0; i < stretches; i++) {
        const uint64_t turn = random_below(random_at(stream, i), windows);
        window_block next = {.number = self->shuffles ? i * windows + (window + turn) % windows
                                                      : window * stretches + i};
        size_t included = 0;
        for (size_t word = 0; word < ORDER_BLOCK_WORDS; word++) {
            next.included[word] = row_set_bits(&self->set, next.number * ORDER_BLOCK_WORDS + word);
            included += bits_count(next.included[word]);
        }
        self->blocks.at[self->blocks.count] = next;
        self->blocks.count += included > 0;
        *rows += included;
    }
    return MUSTER_OK;
}

static muster_status plan_next_window(order *self, muster_error *error)
{
    uint64_t rows;
    TRY(plan_window(self, self->next_window, &rows, error));
    self->window_begin = self->window_end;
    self->window_end += rows;
    return MUSTER_OK;
}

static muster_status plan_previous_window(order *self, muster_error *error)
{
    uint64_t rows;
    TRY(plan_window(self, self->next_window - 2, &rows, error));
    self->window_end = self->window_begin;
    self->window_begin -= rows;
    return MUSTER_OK;
}

/* The rows of the set in the word of the bitmap that has `seat`. */
static uint64_t included_near(const order *self, size_t seat)
{
    const window_block *block = &self->blocks.at[seat / DATASET_BLOCK_ROWS];
    return block->included[seat % DATASET_BLOCK_ROWS / DATASET_BITMAP_ROWS];
}

static void shuffle_rows(order *self, uint64_t stream)
{
    uint32_t *seats = self->runs.at;
    size_t count = 0;
    for (size_t first = 0; first < self->blocks.count * DATASET_BLOCK_ROWS;
         first += DATASET_BITMAP_ROWS) {
        for (uint64_t bits = included_near(self, first); bits != 0; bits &= bits - 1) {
            seats[count++] = (uint32_t)(first + bits_lowest(bits));
        }
    }
    for (size_t left = count; left > 1; left--) {
        const size_t pick = random_below(random_at(stream, left), left);
        const uint32_t picked = seats[pick];
        seats[pick] = seats[left - 1];
        seats[left - 1] = picked;
    }
    self->runs.count = count;
}

static size_t greatest_common_divisor(size_t one, size_t other)
{
    while (other != 0) {
        const size_t rest = one % other;
        one = other;
        other = rest;
    }
    return one;
}

/* Takes a run from every block, then another, until none is left. The blocks ascend, and a stride
 * of the golden ratio spreads any stretch of these runs evenly over them. */
static void deal_runs(order *self, uint64_t stream)
{
    const size_t blocks = self->blocks.count;
    const size_t per_block = DATASET_BLOCK_ROWS / self->run_rows;
    size_t stride = blocks * 618 / 1000;
    while (greatest_common_divisor(blocks, stride) != 1) {
        stride++;
    }
    size_t block = random_below(random_at(stream, blocks), blocks);
    for (size_t turn = 0; turn < per_block; turn++) {
        for (size_t i = 0; i < blocks; i++) {
            const size_t run = (turn + random_at(stream, block)) & (per_block - 1);
            self->runs.at[self->runs.count++] =
                (uint32_t)(block * DATASET_BLOCK_ROWS + run * self->run_rows);
            block += stride - (block + stride >= blocks ? blocks : 0);
        }
    }
}

static void arrange_runs(order *self)
{
    const uint64_t stream =
        random_at(random_stream(self->set.seed, RANDOM_SHUFFLE, self->epoch), self->next_window);
    if (!self->shuffles) {
        for (; self->runs.count < self->blocks.count * ORDER_BLOCK_WORDS; self->runs.count++) {
            self->runs.at[self->runs.count] = (uint32_t)(self->runs.count * DATASET_BITMAP_ROWS);
        }
    } else if (self->run_rows > 1) {
        deal_runs(self, stream);
    } else {
        shuffle_rows(self, stream);
    }
}

static muster_status fetch_block(const order *self, size_t index, byte_array *scratch,
                                 muster_error *error)
{
    const dataset *data = self->set.data;
    const window_block *block = &self->blocks.at[index];
    uint64_t *row = (uint64_t *)self->fetched.at + block->offset;
    TRY(dataset_read_block(data, block->number, scratch, row, error));
    const size_t rows = MIN(DATASET_BLOCK_ROWS, data->rows - block->number * DATASET_BLOCK_ROWS);
    const bool has_seats = common_row_words(data) == 0;
    const bool looks_at_rows = has_seats || self->set.part != COUNTS_WHOLE;
    for (size_t i = 0; looks_at_rows && i < rows; i++, row += row_words(row)) {
        row_set_weigh(&self->set, block->number * DATASET_BLOCK_ROWS + i, row);
        if (has_seats) {
            self->seated.at[index * DATASET_BLOCK_ROWS + i] = row;
        }
    }
    return MUSTER_OK;
}

/* The order of the seats does not depend on the rows, so task 0 finds it while the others fetch. */
static muster_status load_part(void *context, size_t task, size_t thread, muster_error *error)
{
    order *self = context;
    if (task == 0) {
        arrange_runs(self);
        return MUSTER_OK;
    }
    SCOPED(byte_array_free) byte_array scratch = {0};
    for (size_t i = (task - 1) * BLOCKS_PER_TASK;
         i < MIN(self->blocks.count, task * BLOCKS_PER_TASK); i++) {
        TRY(fetch_block(self, i, &scratch, error));
    }
    return MUSTER_OK;
}

static muster_status fetch_window(order *self, muster_error *error)
{
    const dataset *data = self->set.data;
    const size_t seats = self->blocks.count * DATASET_BLOCK_ROWS;
    uint64_t words = 0;
    for (size_t i = 0; i < self->blocks.count; i++) {
        self->blocks.at[i].offset = words;
        words += dataset_block_words(data, self->blocks.at[i].number);
    }
    TRY(pages_reserve(&self->fetched, words * sizeof(uint64_t), error));
    TRY(common_row_words(data) > 0 ? MUSTER_OK : ARRAY_RESERVE(&self->seated, seats, error));
    return pool_run(self->threads, 1 + divide_up(self->blocks.count, BLOCKS_PER_TASK), load_part,
                    self, error);
}

/* Gives the current window its runs, and its rows if they are wanted. */
static muster_status load_window(order *self, muster_error *error)
{
    const size_t seats = self->blocks.count * DATASET_BLOCK_ROWS;
    self->runs.count = self->next_run = self->rest = 0;
    self->position = self->window_begin;
    if (seats == 0) {
        return MUSTER_OK;
    }
    TRY(ARRAY_RESERVE(&self->runs, seats / run_length(self), error));
    if (self->gives_numbers) {
        arrange_runs(self);
    } else {
        TRY(fetch_window(self, error));
    }
    self->is_loaded = true;
    return MUSTER_OK;
}

static bool has_rows_left(const order *self)
{
    return self->rest != 0 || self->next_run < self->runs.count;
}

/* Takes rows of the current run or the next, at most *wanted, and lowers that by their count. They
 * are returned as bits, whose bit 0 stands for the seat *first. */
static uint64_t take_run(order *self, size_t *wanted, size_t *first)
{
    if (self->rest == 0) {
        const size_t seat = self->runs.at[self->next_run++];
        self->rest = included_near(self, seat) & bits_below(run_length(self))
                                                     << seat % DATASET_BITMAP_ROWS;
    }
    *first = self->runs.at[self->next_run - 1] / DATASET_BITMAP_ROWS * DATASET_BITMAP_ROWS;
    return bits_take(&self->rest, wanted);
}

/* Goes to a position of the current window, which is loaded, or to its end. */
static void seek_in_window(order *self, uint64_t position)
{
    if (position < self->position) {
        self->next_run = self->rest = 0;
        self->position = self->window_begin;
    }
    size_t skipped = position - self->position;
    if (run_length(self) == 1) {
        self->next_run += skipped;
        return;
    }
    for (size_t first; skipped > 0;) {
        take_run(self, &skipped, &first);
    }
}

muster_status order_seek(order *self, uint64_t epoch, uint64_t position, muster_error *error)
{
    if (epoch != self->epoch || position < self->window_begin / 2) {
        self->epoch = epoch;
        self->is_loaded = false;
        self->window_begin = self->window_end = 0;
        self->next_window = self->runs.count = self->next_run = self->rest = 0;
    }
    while (position < self->window_begin) {
        TRY(plan_previous_window(self, error));
    }
    while (position > self->window_end) {
        assert(self->next_window < order_window_count(self->set.data));
        TRY(plan_next_window(self, error));
    }
    if (!self->is_loaded && position < self->window_end) {
        TRY(load_window(self, error));
    }
    if (self->is_loaded) {
        seek_in_window(self, position);
    }
    self->position = position;
    return MUSTER_OK;
}

/* `common_words` is what common_row_words() gives. Only the last block can be short, and that is
 * the last of its window. */
static inline const uint64_t *row_in_seat(const order *self, size_t seat, size_t common_words)
{
    return common_words > 0 ? (const uint64_t *)self->fetched.at + seat * common_words
                            : self->seated.at[seat];
}

/* Adds the row in a seat to the batch, at `place`. */
static inline void take_seat(order *self, size_t seat, size_t place, size_t common_words)
{
    if (self->gives_numbers) {
        const window_block *block = &self->blocks.at[seat / DATASET_BLOCK_ROWS];
        self->numbers.at[place] = block->number * DATASET_BLOCK_ROWS + seat % DATASET_BLOCK_ROWS;
    } else {
        self->batch.at[place] = row_in_seat(self, seat, common_words);
    }
}

/* Adds rows of the window to the batch, until it has `count`. */
static void fill_batch(order *self, size_t count)
{
    const size_t common_words = common_row_words(self->set.data);
    size_t next = self->batch.count;
    size_t wanted = count - self->batch.count;
    if (run_length(self) == 1) { /* The usual case, in short. */
        const uint32_t *seats = self->runs.at + self->next_run;
        const size_t added = MIN(wanted, self->runs.count - self->next_run);
        for (size_t i = 0; i < added; i++) {
            take_seat(self, seats[i], next++, common_words);
        }
        self->next_run += added;
        wanted -= added;
    }
    for (size_t first; wanted > 0 && has_rows_left(self);) {
        uint64_t bits = take_run(self, &wanted, &first);
        for (; bits != 0; bits &= bits - 1) {
            take_seat(self, first + bits_lowest(bits), next++, common_words);
        }
    }
    self->position += count - wanted - self->batch.count;
    self->batch.count = count - wanted;
}

/* The rows of a batch from number `first` on, which all have `words` words. */
typedef struct {
    const order *of;
    size_t first;
    size_t words;
} even_rows;

static muster_status carry_part(void *context, size_t task, size_t thread, muster_error *error)
{
    const even_rows *rows = context;
    const row_list *batch = &rows->of->batch;
    const size_t first = rows->first + task * CARRIED_PER_TASK;
    for (size_t i = first; i < MIN(batch->count, first + CARRIED_PER_TASK); i++) {
        memcpy(rows->of->carried.at + i * rows->words, batch->at[i],
               rows->words * sizeof(uint64_t));
    }
    return MUSTER_OK;
}

/* Copies the batch so far out of the window, which is about to be read over. */
static muster_status carry(order *self, size_t *carried_rows, muster_error *error)
{
    const size_t count = self->batch.count;
    const size_t words = common_row_words(self->set.data);
    if (words > 0) { /* Each row's place is known, so the threads share the copying. */
        even_rows rows = {.of = self, .first = *carried_rows, .words = words};
        TRY(ARRAY_RESERVE(&self->carried, count * words, error));
        TRY(pool_run(self->threads, divide_up(count - rows.first, CARRIED_PER_TASK), carry_part,
                     &rows, error));
        self->carried.count = count * words;
        *carried_rows = count;
    }
    for (; *carried_rows < count; ++*carried_rows) {
        const uint64_t *row = self->batch.at[*carried_rows];
        TRY(ARRAY_APPEND(&self->carried, row, row_words(row), error));
    }
    const uint64_t *row = self->carried.at;
    for (size_t i = 0; i < count; i++) {
        self->batch.at[i] = row;
        row += words > 0 ? words : row_words(row);
    }
    return MUSTER_OK;
}

muster_status order_next(order *self, size_t count, muster_error *error)
{
    const dataset *data = self->set.data;
    count = MIN(count, data->rows);
    self->batch.count = self->carried.count = 0;
    TRY(ARRAY_RESERVE(&self->batch, count, error));
    TRY(self->gives_numbers ? ARRAY_RESERVE(&self->numbers, count, error) : MUSTER_OK);
    for (size_t carried_rows = 0;;) {
        if (has_rows_left(self)) {
            fill_batch(self, count);
        }
        if (self->batch.count == count || self->next_window == order_window_count(data)) {
            return MUSTER_OK;
        }
        TRY(self->gives_numbers ? MUSTER_OK : carry(self, &carried_rows, error));
        TRY(plan_next_window(self, error));
        TRY(load_window(self, error));
    }
}

muster_status order_peek(order *self, size_t count, const row_list **out, muster_error *error)
{
    *out = NULL;
    if (self->gives_numbers || !has_rows_left(self)) {
        return MUSTER_OK;
    }
    TRY(ARRAY_RESERVE(&self->upcoming, MIN(count, self->set.data->rows), error));
    order ahead = *self;
    ahead.batch = (row_list){.at = self->upcoming.at};
    fill_batch(&ahead, count);
    self->upcoming.count = ahead.batch.count;
    *out = ahead.batch.count == count ? &self->upcoming : NULL;
    return MUSTER_OK;
}

void order_free(order *self)
{
    free(self->blocks.at);
    pages_free(&self->fetched);
    free(self->seated.at);
    free(self->runs.at);
    free(self->carried.at);
    free(self->batch.at);
    free(self->numbers.at);
    free(self->upcoming.at);
    *self = (order){0};
}
