#include "dataset/row_set.h"

#include "base/bits.h"
#include "base/random.h"
#include "dataset/counts.h"

#define ROWS_PER_TASK (1024 * DATASET_BITMAP_ROWS)

typedef struct {
    dataset *data;
    uint64_t stream;
    uint64_t threshold; /* Lower draws are marked. */
} draw;

static muster_status draw_rows(void *context, size_t task, size_t thread, muster_error *error)
{
    const draw self = *(const draw *)context;
    const uint64_t end = MIN(self.data->rows, (task + 1) * ROWS_PER_TASK);
    for (uint64_t first = task * ROWS_PER_TASK; first < end; first += DATASET_BITMAP_ROWS) {
        uint64_t bits = 0;
        for (uint64_t row = MIN(end, first + DATASET_BITMAP_ROWS); row-- > first;) {
            bits = 2 * bits + (random_at(self.stream, row) < self.threshold);
        }
        self.data->marks.at[first / DATASET_BITMAP_ROWS] = bits;
    }
    return MUSTER_OK;
}

muster_status row_set_draw(dataset *data, double fraction, uint64_t seed, muster_error *error)
{
    draw work = {.data = data,
                 .stream = random_stream(seed, RANDOM_HOLDOUT, 0),
                 .threshold = (uint64_t)ldexp(fraction, 64)};
    TRY(dataset_clear_marks(data, error));
    return pool_run(data->threads, divide_up(data->rows, ROWS_PER_TASK), draw_rows, &work, error);
}

uint64_t row_set_bits(const row_set *set, uint64_t word)
{
    const uint64_t first = word * DATASET_BITMAP_ROWS;
    const uint64_t bits = bits_below(set->end - MIN(set->end, first)) &
                          ~bits_below(set->begin - MIN(set->begin, first));
    if (bits == 0 || set->choice == ROWS_ALL) {
        return bits;
    }
    const uint64_t marks = set->data->marks.at[word];
    return bits & (set->choice == ROWS_MARKED ? marks : ~marks);
}

/* Counts the rows of the set that have their bit in `among`, or all of them if that is NULL. */
static uint64_t count_among(const row_set *set, const uint64_t *among)
{
    uint64_t count = 0;
    for (uint64_t word = set->begin / DATASET_BITMAP_ROWS; word * DATASET_BITMAP_ROWS < set->end;
         word++) {
        count += bits_count(row_set_bits(set, word) & (among != NULL ? among[word] : UINT64_MAX));
    }
    return count;
}

uint64_t row_set_count(const row_set *set)
{
    return count_among(set, NULL);
}

uint64_t row_set_count_positive(const row_set *set)
{
    return count_among(set, set->data->labels.at);
}

void row_set_weigh(const row_set *set, uint64_t number, uint64_t *row)
{
    if (set->part == COUNTS_WHOLE) {
        return;
    }
    const uint64_t count = (uint64_t)row_weight(row);
    const uint64_t held = counts_held_out(count, set->held_fraction, set->seed, number);
    const float weight = (float)(set->part == COUNTS_HELD_OUT ? held : count - held);
    memcpy(row, &weight, sizeof weight);
}

/* A visitor that gets only the rows of a set. */
typedef struct {
    const row_set *set;
    row_visitor visit;
    void *context;
} filtered_visitor;

static void visit_if_included(void *context, uint64_t number, const uint64_t *row)
{
    const filtered_visitor *self = context;
    if (row_set_bits(self->set, number / DATASET_BITMAP_ROWS) >> number % DATASET_BITMAP_ROWS & 1) {
        row_set_weigh(self->set, number, (uint64_t *)row); /* It is this pass's own copy. */
        self->visit(self->context, number, row);
    }
}

muster_status row_set_visit(const row_set *set, row_visitor visit, void *context,
                            muster_error *error)
{
    filtered_visitor visitor = {.set = set, .visit = visit, .context = context};
    return dataset_visit_rows(set->data, visit_if_included, &visitor, error);
}
