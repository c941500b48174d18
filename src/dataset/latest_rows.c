#include "dataset/latest_rows.h"

#define TIMES_AT_ONCE ((uint64_t)1 << 15)
#define DIGIT_BITS 16
#define DIGIT_VALUES ((size_t)1 << DIGIT_BITS)
#define LEAST_SHARE_OF_WANTED 0.1

/* The search for the time of one rank, a digit at a time from the highest. */
typedef struct {
    dataset *data;
    uint64_t *counts; /* [DIGIT_VALUES] of the next digit, among the times that match so far */
    byte_array scratch;
    uint64_t time;    /* The digits so far, as ordered_time() gives them. */
    uint64_t earlier; /* How many rows have lower digits. */
    uint64_t equal;   /* How many rows have the same digits. */
} selection;

/* The time as a word that sorts as the time does. */
static uint64_t ordered_time(int64_t time)
{
    return (uint64_t)time ^ (uint64_t)1 << 63;
}

/* Reads the times of up to TIMES_AT_ONCE rows from number `first` on. */
static muster_status read_times(selection *self, uint64_t first, const int64_t **times,
                                size_t *count, muster_error *error)
{
    const void *bytes = NULL;
    *count = MIN(TIMES_AT_ONCE, self->data->rows - first);
    TRY(spool_read(&self->data->times, first * sizeof **times, *count * sizeof **times,
                   &self->scratch, &bytes, error));
    *times = bytes;
    return MUSTER_OK;
}

/* Finds the digit at bit `shift` of the time that has `rank` rows before it. */
static muster_status select_digit(selection *self, uint64_t rank, int shift, muster_error *error)
{
    memset(self->counts, 0, DIGIT_VALUES * sizeof *self->counts);
    size_t count = 0;
    for (uint64_t first = 0; first < self->data->rows; first += count) {
        const int64_t *times;
        TRY(read_times(self, first, &times, &count, error));
        for (size_t i = 0; i < count; i++) {
            const uint64_t digit = (ordered_time(times[i]) ^ self->time) >> shift;
            self->counts[digit % DIGIT_VALUES] += digit < DIGIT_VALUES;
        }
    }
    uint64_t digit = 0;
    while (self->earlier + self->counts[digit] <= rank) {
        self->earlier += self->counts[digit++];
    }
    self->time |= digit << shift;
    self->equal = self->counts[digit];
    return MUSTER_OK;
}

/* How far `count` of the `rows` is from the `wanted` number, or infinity if it is too far. */
static double distance(uint64_t count, uint64_t wanted, uint64_t rows)
{
    const bool is_near =
        (double)count >= LEAST_SHARE_OF_WANTED * (double)wanted && 2 * count <= rows + wanted;
    return is_near ? fabs((double)count - (double)wanted) : INFINITY;
}

static muster_status mark_rows(selection *self, uint64_t wanted, bool *is_marked,
                               muster_error *error)
{
    const uint64_t rows = self->data->rows;
    for (int shift = 64 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        TRY(select_digit(self, rows - wanted, shift, error));
    }
    const double with_equal = distance(rows - self->earlier, wanted, rows);
    const double without_equal = distance(rows - self->earlier - self->equal, wanted, rows);
    *is_marked = isfinite(with_equal) || isfinite(without_equal);
    const uint64_t first_marked = self->time + (without_equal < with_equal);
    size_t count = 0;
    for (uint64_t first = 0; *is_marked && first < rows; first += count) {
        const int64_t *times;
        TRY(read_times(self, first, &times, &count, error));
        for (size_t i = 0; i < count; i++) {
            if (ordered_time(times[i]) >= first_marked) {
                dataset_mark(self->data, first + i);
            }
        }
    }
    return MUSTER_OK;
}

muster_status latest_rows_mark(dataset *data, double fraction, bool *is_marked, muster_error *error)
{
    assert(data->times.size == data->rows * sizeof(int64_t));
    TRY(dataset_clear_marks(data, error));
    const uint64_t rounded = (uint64_t)llround((double)data->rows * fraction);
    const uint64_t wanted = MIN(rounded, data->rows - MIN(data->rows, 1));
    *is_marked = true;
    if (wanted == 0) {
        return MUSTER_OK;
    }
    selection self = {.data = data};
    TRY(ALLOCATE(&self.counts, DIGIT_VALUES, error));
    const muster_status status = mark_rows(&self, wanted, is_marked, error);
    free(self.counts);
    free(self.scratch.at);
    return status;
}
