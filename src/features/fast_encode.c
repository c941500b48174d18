#include "features/fast_encode.h"

#include "cell/boolean.h"

#define MOST_CELLS ((size_t)256)
#define MOST_FIELDS ((size_t)64)

/* Some fields of one kind, over a few rows. Cells go row by row, which is how they lie
 * in memory. */
typedef struct {
    const scan_chunk *chunk;
    size_t count;
    size_t rows_at_once;
    const field_hasher *hashers[MOST_FIELDS];
    uint32_t numbers[MOST_FIELDS];   /* Each field's place among the schema's fields. */
    uint32_t positions[MOST_FIELDS]; /* Each field's place among the file's columns. */

    _Alignas(64) uint64_t salts[MOST_CELLS];
    uint64_t empties[MOST_CELLS];
    uint64_t words[MOST_CELLS];
    uint64_t found[MOST_CELLS];
    uint32_t sizes[MOST_CELLS];
} batch;

/* Takes the fields of `kind` from *next up to `end`. False if there are none. */
static bool choose_fields(batch *self, field_kind kind, const field_hasher *hashers, size_t end,
                          size_t *next)
{
    for (self->count = 0; *next < end && self->count < MOST_FIELDS; ++*next) {
        if (hashers[*next].kind == kind) {
            self->hashers[self->count] = &hashers[*next];
            self->numbers[self->count] = (uint32_t)*next;
            self->positions[self->count++] = self->chunk->positions.at[*next];
        }
    }
    if (self->count == 0) {
        return false;
    }
    self->rows_at_once = MOST_CELLS / self->count;
    for (size_t i = 0; i < self->rows_at_once * self->count; i++) {
        const field_hasher *hasher = self->hashers[i % self->count];
        self->salts[i] = kernel_salt(hasher->seed);
        self->empties[i] = hasher->missing_key;
    }
    return true;
}

static kernel_words take_cells(batch *self, size_t first, size_t rows)
{
    const char *text = self->chunk->table.text;
    const size_t count = self->count;
    for (size_t row = 0; row < rows; row++) {
        const uint32_t *bounds =
            self->chunk->table.bounds.at + self->chunk->rows.at[first + row].first_cell;
        uint64_t *restrict words = self->words + row * count;
        uint32_t *restrict sizes = self->sizes + row * count;
#pragma GCC unroll 4
        for (size_t i = 0; i < count; i++) {
            const uint32_t *bound = bounds + self->positions[i];
            const uint32_t start = bound[0] + 1;
            sizes[i] = bound[1] - start;
            memcpy(&words[i], text + start, sizeof *words);
        }
    }
    /* Whole vectors. What is left over from before does no harm. */
    return (kernel_words){
        .words = self->words, .sizes = self->sizes, .count = round_up(rows * count, 16)};
}

__attribute__((flatten, noinline)) static uint64_t other_name_key(const batch *self, size_t row,
                                                                  size_t i)
{
    const csv_table *table = &self->chunk->table;
    const span raw = scan_raw(self->chunk, row, self->numbers[i]);
    const field_hasher *hasher = self->hashers[i];
    if (cell_has_own_missing(hasher->rules) && cell_is_missing_under(hasher->rules, raw)) {
        return FAST_ENCODE_UNUSUAL;
    }
    if (hasher->is_boolean) {
        const boolean meaning = boolean_read(raw);
        return meaning != BOOLEAN_NEITHER ? hasher->bin_keys[1 + meaning] : FAST_ENCODE_UNUSUAL;
    }
    const bool is_usual = !table->has_quote && !table->has_unusual && raw.size > 0 &&
                          (raw.size == 1 ? raw.data[0] > ' ' : fast_encode_is_bare(raw));
    return is_usual ? hasher_text_key(hasher, raw) : FAST_ENCODE_UNUSUAL;
}

/* Finishes the categories of one row, which begin at `at`. Returns whether any is unusual. */
static bool put_names(const batch *self, size_t row, size_t at, uint64_t *restrict keys)
{
    bool has_unusual = false;
    const size_t count = self->count;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        uint64_t key = self->found[at + i];
        if (__builtin_expect(key == 0, 0)) {
            key = other_name_key(self, row, i);
            has_unusual |= key == FAST_ENCODE_UNUSUAL;
        }
        keys[self->numbers[i]] = key;
    }
    return has_unusual;
}

/* Finishes the numbers of one row, which begin at `at`. Returns whether any is unusual. */
static inline bool put_counts(const batch *self, size_t at, bool are_smooth,
                              uint64_t *restrict keys)
{
    bool has_unusual = false;
    const size_t fields = self->count;
#pragma GCC unroll 4
    for (size_t i = 0; i < fields; i++) {
        const field_hasher *hasher = self->hashers[i];
        const uint64_t count = self->found[at + i];
        uint64_t *key = &keys[self->numbers[i]];
        if (__builtin_expect(count <= HASHER_SMALL_COUNTS, 1)) {
            *key = are_smooth ? hasher->small_words[count]
                              : hasher->bin_keys[hasher->small_bins[count]];
        } else if (count != UINT64_MAX) {
            *key = hasher_number_word(hasher, (double)(int64_t)(count - 1));
        } else {
            *key = FAST_ENCODE_UNUSUAL;
            has_unusual = true;
        }
    }
    return has_unusual;
}

/* The kernel does not know the spellings of --missing. This takes back what it found for each cell
 * that begins like one, and puts `undecided` in its place. */
static void withdraw_missing(batch *self, size_t count, const strings *missing, uint64_t undecided)
{
    for (size_t word = 0; word < missing->count; word++) {
        const size_t size = strlen(missing->items[word]);
        const unsigned first = (uint8_t)missing->items[word][0] | ' ';
        for (size_t i = 0; i < count && size > 0; i++) {
            if (self->sizes[i] == size && ((self->words[i] & 0xff) | ' ') == first) {
                self->found[i] = undecided;
            }
        }
    }
}

static void read_fields(batch *self, uint64_t *keys, size_t stride, char *has_unusual)
{
    const cpu_kernel *kernel = self->chunk->table.kernel;
    const bool are_numbers = self->hashers[0]->kind == FIELD_NUMBER;
    const bool are_smooth = self->hashers[0]->small_words != NULL;
    for (size_t first = 0; first < self->chunk->rows.count; first += self->rows_at_once) {
        const size_t rows = MIN(self->rows_at_once, self->chunk->rows.count - first);
        const kernel_words cells = take_cells(self, first, rows);
        if (are_numbers) {
            kernel->read_counts(cells, self->found);
        } else {
            kernel->hash_names(cells, self->salts, self->empties, self->found);
        }
        withdraw_missing(self, cells.count, self->hashers[0]->rules.missing,
                         are_numbers ? UINT64_MAX : 0);
        for (size_t row = first, at = 0; row < first + rows; row++, at += self->count) {
            uint64_t *row_keys = keys + row * stride;
            const bool is_unusual = are_smooth    ? put_counts(self, at, true, row_keys)
                                    : are_numbers ? put_counts(self, at, false, row_keys)
                                                  : put_names(self, row, at, row_keys);
            has_unusual[row] = (char)(has_unusual[row] | is_unusual);
        }
    }
}

void fast_encode_read(const field_hasher *hashers, const row_layout *layout,
                      const scan_chunk *chunk, uint64_t *keys, char *has_unusual)
{
    const size_t fields = fast_encode_fields(layout);
    const struct {
        field_kind kind;
        size_t first;
        size_t end;
    } runs[] = {{.kind = FIELD_NUMBER, .end = layout->singles},
                {.kind = FIELD_CATEGORY, .end = layout->singles},
                {.kind = FIELD_NUMBER, .first = layout->singles, .end = fields}};
    const bool skips_cells = chunk->bad_rows > 0; /* A bad row may lack cells. */
    memset(has_unusual, skips_cells, chunk->rows.count);
    if (skips_cells) {
        memset(keys, FAST_ENCODE_UNUSUAL, chunk->rows.count * (1 + fields) * sizeof *keys);
    }
    batch cells = {.chunk = chunk};
    for (size_t i = 0; i < COUNT_OF(runs) && !skips_cells; i++) {
        for (size_t next = runs[i].first;
             choose_fields(&cells, runs[i].kind, hashers, runs[i].end, &next);) {
            read_fields(&cells, keys + 1, 1 + fields, has_unusual);
        }
    }
}
