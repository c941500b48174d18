/* Times muster_model_score() on each row of a plain CSV, once, so that rare ids are as cold as in
 * service. Usage: score RUN ROWS.csv ROWS_PER_CALL. Prints JSON. */
#include "base/file.h"
#include "base/machine.h"

#include <muster/model.h>
#include <stdio.h>

#define MAX_COLUMNS 64

typedef struct {
    muster_model *model;
    byte_array text;
    ARRAY(const char *) cells;
    f32_array probabilities;
    u64_array durations_ns;
} trial;

static muster_status read_cells(trial *self, const char *name, muster_error *error)
{
    TRY(file_load(name, SIZE_MAX, &self->text, error));
    TRY(ARRAY_APPEND(&self->text, "", 1, error));
    char *rest = self->text.at;
    char *line = strsep(&rest, "\n");
    size_t places[MAX_COLUMNS];
    size_t count = 0;
    while (line != NULL && count < MAX_COLUMNS) {
        places[count++] = muster_model_find_column(self->model, strsep(&line, ","));
    }
    while ((line = strsep(&rest, "\n")) != NULL && line[0] != '\0') {
        const char *row[MAX_COLUMNS] = {0};
        for (size_t i = 0; i < count; i++) {
            const char *cell = strsep(&line, ",");
            if (places[i] < MAX_COLUMNS) {
                row[places[i]] = cell;
            }
        }
        TRY(ARRAY_APPEND(&self->cells, row, muster_model_column_count(self->model), error));
    }
    return MUSTER_OK;
}

static int by_value(const void *one, const void *other)
{
    const uint64_t a = *(const uint64_t *)one;
    const uint64_t b = *(const uint64_t *)other;
    return (a > b) - (a < b);
}

static muster_status measure(trial *self, char **words, muster_error *error)
{
    TRY(muster_model_open(words[0], &self->model, error));
    const size_t rows = strtoul(words[2], NULL, 10);
    const size_t step = rows * muster_model_column_count(self->model);
    if (rows == 0 || step > rows * MAX_COLUMNS) {
        return FAIL(error, MUSTER_INVALID, "no rows in a call, or too many columns");
    }
    TRY(read_cells(self, words[1], error));
    TRY(ARRAY_RESERVE(&self->probabilities, rows, error));
    u64_array *taken = &self->durations_ns;
    for (size_t at = 0; at + step <= self->cells.count; at += step) {
        const uint64_t start_ns = clock_ns();
        TRY(muster_model_score(self->model, self->cells.at + at, rows, self->probabilities.at,
                               error));
        const uint64_t duration_ns = clock_ns() - start_ns;
        TRY(ARRAY_APPEND(taken, &duration_ns, 1, error));
    }
    if (taken->count == 0) {
        return FAIL(error, MUSTER_INVALID, "%s has too few rows", words[1]);
    }
    qsort(taken->at, taken->count, sizeof *taken->at, by_value);
    const uint64_t median_ns = taken->at[taken->count / 2];
    const uint64_t p99_ns = taken->at[taken->count * 99 / 100];
    printf("{\"median_us\": %.2f, \"p99_us\": %.2f}\n", (double)median_ns / 1e3,
           (double)p99_ns / 1e3);
    return MUSTER_OK;
}

int main(int argc, char **argv)
{
    static trial self;
    muster_error error = {"usage: score RUN ROWS.csv ROWS_PER_CALL"};
    if (argc != 4 || measure(&self, argv + 1, &error) != MUSTER_OK) {
        fprintf(stderr, "%s\n", error.text);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
