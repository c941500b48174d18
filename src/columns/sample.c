#include "columns/sample.h"

#include "base/hash.h"
#include "base/sort.h"
#include "features/truth.h"
#include "splits/split.h"

static_assert(SAMPLE_CELL_BYTES <= CSV_SLACK, "a short cell is read past its end");

#define MAX_ROWS ((size_t)1 << 15)
#define MAX_TEXT_BYTES ((size_t)16 << 20)
#define MOST_GUESSED_BYTES ((uint64_t)1 << 30)
#define MAX_CELLS ((size_t)1 << 21)
/* What a thread takes to sort one column of the sample and count its values. */
#define INFERENCE_BYTES_PER_ROW 56
/* What is found out about a column: its field, twice, and its entry in the report. */
#define INFERENCE_BYTES_PER_COLUMN ((uint64_t)8 << 10)

typedef struct {
    sample *whole;
    sample *parts; /* One for each thread. */
    const schema *layout;
    size_t capacity;
    uint64_t text_bytes; /* The memory that the whole sample's text may take during the scan. */
    _Atomic uint64_t highest_draw; /* Halved whenever the sample is too full. */
    /* What that began as. A low one saves reading rows that would be dropped. */
    uint64_t first_draw;
    /* The bytes of the input, until the first chunk has been used to guess its rows. Then 0. */
    uint64_t unjudged_bytes;
} sampler;

static muster_status add_cells(sample *part, scan_chunk *chunk, size_t row, size_t columns,
                               muster_error *error)
{
    TRY(ARRAY_RESERVE(&part->text, part->text.count + columns * (1 + SAMPLE_CELL_BYTES), error));
    for (size_t column = 0; column < columns; column++) {
        const span text = scan_text(chunk, row, column);
        char *cell = part->text.at + part->text.count;
        const size_t size = MIN(text.size, SAMPLE_CELL_BYTES);
        cell[0] = (char)size;
        memcpy(cell + 1, text.data, SAMPLE_CELL_BYTES); /* A fixed size needs no call. */
        part->text.count += 1 + size;
    }
    return MUSTER_OK;
}

static muster_status sample_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    sampler *self = context;
    sample *part = &self->parts[chunk->thread];
    const size_t columns = self->whole->columns;
    const uint64_t highest_draw = self->highest_draw;
    const size_t heads = self->whole->heads;
    part->rows.count = part->text.count = part->truths.count = 0;
    for (size_t row = 0; row < chunk->rows.count; row++) {
        truth truths[MAX_HEADS];
        if (heads > 0) {
            TRY(truth_read_row(self->layout, chunk, row, columns, truths, error));
        }
        const uint64_t draw = scan_row_draw(chunk, row);
        if (chunk->rows.at[row].is_bad || draw > highest_draw) {
            continue;
        }
        const sample_row kept = {
            .draw = draw, .offset = part->text.count, .style = chunk->file.style};
        TRY(ARRAY_APPEND(&part->rows, &kept, 1, error));
        TRY(add_cells(part, chunk, row, columns, error));
        for (size_t head = 0; head < heads; head++) {
            TRY(ARRAY_APPEND(&part->truths, &truths[head].value, 1, error));
        }
    }
    return MUSTER_OK;
}

static span row_text(const sample *self, size_t row)
{
    const size_t end =
        row + 1 < self->rows.count ? self->rows.at[row + 1].offset : self->text.count;
    return (span){self->text.at + self->rows.at[row].offset, end - self->rows.at[row].offset};
}

static void thin(sample *self, uint64_t highest_draw)
{
    size_t count = 0;
    size_t size = 0;
    for (size_t row = 0; row < self->rows.count; row++) {
        if (self->rows.at[row].draw <= highest_draw) {
            const span text = row_text(self, row);
            memmove(self->text.at + size, text.data, text.size);
            for (size_t head = 0; head < self->heads; head++) {
                self->truths.at[count * self->heads + head] =
                    self->truths.at[row * self->heads + head];
            }
            self->rows.at[count] = self->rows.at[row];
            self->rows.at[count++].offset = size;
            size += text.size;
        }
    }
    self->rows.count = count;
    self->truths.count = count * self->heads;
    self->text.count = size;
}

/* The sample decides the model, so it cannot shrink to fit. */
static muster_status fail_memory(muster_error *error)
{
    return FAIL(
        error, MUSTER_NO_MEMORY,
        "the sample of rows that decides the columns' kinds does not fit in the memory that "
        "is left for reading; raise --max-memory");
}

/* Adds a sample of the next rows, which was taken with a draw at least as high. */
static muster_status merge(sampler *self, const sample *part, muster_error *error)
{
    sample *whole = self->whole;
    for (size_t row = 0; row < part->rows.count; row++) {
        sample_row kept = part->rows.at[row];
        if (kept.draw <= self->highest_draw) {
            const span text = row_text(part, row);
            kept.offset = whole->text.count;
            TRY(ARRAY_APPEND(&whole->rows, &kept, 1, error));
            TRY(ARRAY_APPEND(&whole->text, text.data, text.size, error));
            if (whole->heads > 0) {
                TRY(ARRAY_APPEND(&whole->truths, part->truths.at + row * whole->heads, whole->heads,
                                 error));
            }
        }
        while (whole->rows.count > self->capacity || whole->text.count > MAX_TEXT_BYTES) {
            self->highest_draw = self->highest_draw / 2;
            thin(whole, self->highest_draw);
        }
    }
    return whole->text.count <= self->text_bytes ? MUSTER_OK : fail_memory(error);
}

/* The lowest draw for which has_right_draw() is likely to hold, given at least so many rows. */
static uint64_t choose_first_draw(const sampler *self, const input_settings *settings,
                                  uint64_t rows)
{
    const uint64_t surely_too_many = self->capacity + self->capacity / 16;
    uint64_t draw = UINT64_MAX;
    for (; rows / (settings->skip_bad_rows ? 2 : 1) > surely_too_many; rows /= 2) {
        draw /= 2;
    }
    return draw;
}

/* Text has no count of its rows, so they are guessed from the length of the first ones. A guess
 * that is too high costs another pass, so it is halved, and counts only the start of a large input.
 */
static void guess_from_text(sampler *self, const scan_chunk *chunk)
{
    const uint64_t bytes = MIN(self->unjudged_bytes, MOST_GUESSED_BYTES);
    self->unjudged_bytes = 0;
    if (bytes > 0 && !scan_is_columnar(chunk)) {
        const uint64_t rows = bytes * chunk->rows.count / chunk->read.text.count / 2;
        self->highest_draw = self->first_draw = choose_first_draw(self, chunk->settings, rows);
    }
}

static muster_status merge_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    sampler *self = context;
    guess_from_text(self, chunk);
    return merge(self, &self->parts[chunk->thread], error);
}

static muster_status mark_copies(sample *self, muster_error *error)
{
    AUTO_FREE sort_pair *order = NULL;
    TRY(ALLOCATE(&order, self->rows.count, error));
    for (size_t row = 0; row < self->rows.count; row++) {
        const span text = row_text(self, row);
        order[row] = (sort_pair){XXH3_64bits(text.data, text.size) >> 16, row};
    }
    TRY(sort_pairs(order, self->rows.count, error));
    for (size_t i = 1; i < self->rows.count; i++) {
        self->rows.at[order[i].value].is_copy = order[i].key == order[i - 1].key;
    }
    return MUSTER_OK;
}

/* Replaces each observed value of a target by its rank. Equal values share the mean of theirs. */
static muster_status rank_target(sample *self, size_t head, muster_error *error)
{
    sort_pair *order;
    TRY(ALLOCATE(&order, self->rows.count, error));
    size_t count = 0;
    for (size_t at = head; at < self->truths.count; at += self->heads) {
        if (!isnan(self->truths.at[at])) {
            order[count++] = (sort_pair){sample_sortable(self->truths.at[at]), at};
        }
    }
    const muster_status status = sort_pairs(order, count, error);
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && order[end].key == order[start].key) {
            end++;
        }
        for (size_t i = start; i < end; i++) {
            self->truths.at[order[i].value] = (float)(start + end) / 2;
        }
    }
    free(order);
    return status;
}

static muster_status index_cells(sample *self, muster_error *error)
{
    const size_t count = self->rows.count;
    TRY(ARRAY_RESERVE(&self->starts, self->columns * count, error));
    size_t offset = 0;
    for (size_t row = 0; row < count; row++) {
        for (size_t column = 0; column < self->columns; column++) {
            self->starts.at[column * count + row] = (uint32_t)offset;
            offset += 1 + (size_t)self->text.at[offset];
        }
    }
    return mark_copies(self, error);
}

static muster_status scan_for_sample(sampler *self, const input *from, const wanted_columns *wanted,
                                     scan_needs needs, scan_totals *totals, muster_error *error)
{
    const scan_sink sink = {
        .stage = "surveying",
        .context = self,
        .work = sample_chunk,
        .commit = merge_chunk,
    };
    return scan_run_with(from, wanted, &sink, needs, totals, error);
}

/* Whether the rows that have a draw up to `draw` are more than a sample holds. */
static bool overflows(const sampler *self, uint64_t draw, uint64_t rows)
{
    size_t count = 0;
    for (uint64_t row = 0; row < rows && count <= self->capacity; row++) {
        count += scan_draw(row) <= draw;
    }
    return count > self->capacity;
}

/* Whether beginning with the highest draw would have come down to the first one too. That is so if
 * the sample has got too full, or if the draw before would have taken too many rows. Only bad rows
 * could have made room, and unless they are skipped the run will not get past them. */
static bool has_right_draw(const sampler *self, const input *from, uint64_t rows)
{
    return self->first_draw == UINT64_MAX || self->highest_draw < self->first_draw ||
           (!from->settings.skip_bad_rows && overflows(self, 2 * self->first_draw + 1, rows));
}

/* The samples of single files, which lanes take at once. */
typedef struct {
    sampler *all;
    const wanted_columns *wanted;
    sample *of_file;      /* [files] */
    uint64_t *draws;      /* [files] The highest that each has come down to. */
    _Atomic int64_t room; /* The bytes that their text may yet take. */
} file_samples;

static muster_status sample_file(void *context, size_t number, const input *part,
                                 muster_error *error)
{
    file_samples *self = context;
    sample *taken = &self->of_file[number];
    *taken = (sample){.columns = self->all->whole->columns, .heads = self->all->whole->heads};
    SCOPED(sample_free) sample of_chunk = {0};
    sampler own = {.whole = taken,
                   .parts = &of_chunk,
                   .layout = self->all->layout,
                   .capacity = self->all->capacity,
                   .text_bytes = MAX_TEXT_BYTES,
                   .highest_draw = self->all->first_draw};
    const scan_needs needs = {.held_bytes = 2 * MAX_TEXT_BYTES, .highest_draw = &own.highest_draw};
    TRY(scan_for_sample(&own, part, self->wanted, needs, &(scan_totals){0}, error));
    self->draws[number] = own.highest_draw;
    self->room -= (int64_t)taken->text.capacity;
    return self->room >= 0 ? MUSTER_OK : fail_memory(error);
}

/* Takes the same sample as a scan in order, from compressed files that are expanded side by side.
 * A row's draw depends on its number, so their rows are counted first. */
static muster_status fill_in_lanes(sampler *self, const input *from, const wanted_columns *wanted,
                                   scan_totals *totals, muster_error *error)
{
    SCOPED(split_list_free) split_list files = {0};
    TRY(split_by_files(from, wanted, &files, error));
    AUTO_FREE sample *of_file = NULL;
    AUTO_FREE uint64_t *draws = NULL;
    TRY(ALLOCATE(&of_file, files.count, error));
    TRY(ALLOCATE(&draws, files.count, error));
    self->first_draw = choose_first_draw(self, &from->settings, input_guess_rows(from));
    file_samples work = {.all = self,
                         .wanted = wanted,
                         .of_file = of_file,
                         .draws = draws,
                         .room = (int64_t)(from->settings.memory_bytes / 4)};
    muster_status status =
        split_read_in_lanes(from, &files, "surveying", sample_file, &work, error);
    for (size_t i = 0; i < files.count; i++) {
        self->highest_draw = MIN(draws[i], i > 0 ? self->highest_draw : UINT64_MAX);
    }
    for (size_t i = 0; i < files.count; i++) {
        status = status == MUSTER_OK ? merge(self, &of_file[i], error) : status;
        sample_free(&of_file[i]);
    }
    TRY(status);
    *totals = (scan_totals){.rows = files.at[files.count - 1].end.row};
    return has_right_draw(self, from, totals->rows)
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, "the sample began with too low a draw");
}

static void start_again(sampler *self, uint64_t draw)
{
    self->whole->rows.count = self->whole->text.count = self->whole->truths.count = 0;
    self->highest_draw = self->first_draw = draw;
}

/* Takes the sample. */
static muster_status fill(sampler *self, const input *from, const wanted_columns *wanted,
                          scan_needs needs, scan_totals *totals, muster_error *error)
{
    if (split_count_lanes(from) > 1 &&
        fill_in_lanes(self, from, wanted, totals, error) == MUSTER_OK) {
        return MUSTER_OK;
    }
    const uint64_t known_rows = input_guess_rows(from);
    start_again(self, choose_first_draw(self, &from->settings, known_rows));
    for (size_t i = 0; known_rows == 0 && i < from->files.count; i++) {
        self->unjudged_bytes += from->files.at[i].size;
    }
    TRY(scan_for_sample(self, from, wanted, needs, totals, error));
    if (has_right_draw(self, from, totals->rows)) {
        return MUSTER_OK;
    }
    start_again(self, UINT64_MAX);
    return scan_for_sample(self, from, wanted, needs, totals, error);
}

muster_status sample_take(sample *self, const input *from, const wanted_columns *wanted,
                          size_t columns, const schema *layout, muster_error *error)
{
    self->columns = columns;
    self->heads = wanted->names.count > columns ? layout->heads.count : 0;
    sampler work = {
        .whole = self, .layout = layout, .capacity = MIN(MAX_ROWS, MAX_CELLS / (columns + 1))};
    const uint64_t for_columns =
        MIN(from->settings.memory_bytes, columns * INFERENCE_BYTES_PER_COLUMN);
    const uint64_t memory = from->settings.memory_bytes - for_columns;
    const uint64_t most_text =
        MIN(MAX_TEXT_BYTES, (work.capacity + 1) * columns * (1 + SAMPLE_CELL_BYTES));
    work.text_bytes = MIN(most_text, memory - MIN(memory, READER_USUAL_COST));
    const size_t threads = pool_threads(from->settings.threads);
    TRY(ALLOCATE(&work.parts, threads, error));
    const scan_needs needs = {.held_bytes = work.text_bytes + for_columns,
                              .highest_draw = &work.highest_draw};
    scan_totals totals;
    const muster_status status = fill(&work, from, wanted, needs, &totals, error);
    for (size_t i = 0; i < threads; i++) {
        sample_free(&work.parts[i]);
    }
    free(work.parts);
    TRY(status);
    self->total_rows = totals.rows;
    if (totals.bad_rows > 0 && totals.bad_rows == totals.rows) {
        return FAIL(error, MUSTER_INVALID, "every row is bad, such as %s", totals.first_bad.text);
    }
    for (size_t head = 0; head < self->heads; head++) {
        if (layout->heads.at[head].rule.loss != LOSS_LOGISTIC) {
            TRY(rank_target(self, head, error));
        }
    }
    const uint64_t row_bytes =
        columns * sizeof(uint32_t) + (1 + MIN(threads, columns)) * INFERENCE_BYTES_PER_ROW;
    return self->text.count + self->rows.count * row_bytes <= memory ? index_cells(self, error)
                                                                     : fail_memory(error);
}

void sample_free(sample *self)
{
    free(self->rows.at);
    free(self->truths.at);
    free(self->text.at);
    free(self->starts.at);
    *self = (sample){0};
}
