#include "features/fast_encode.h"

#include "cell/boolean.h"

/* A few rows of a chunk, whose text and keys stay in the cache while each field is read in turn. */
typedef struct {
    const scan_chunk *chunk;
    size_t first; /* The number of the first row in the chunk. */
    size_t count;
    uint32_t first_cells[KERNEL_COLUMN_ROWS]; /* Past `count`, the last row's repeats. */
    uint64_t *keys;                           /* The first row's first key. */
    size_t stride;                            /* From one row's keys to the next one's. */
    char *has_unusual;                        /* [count] */
} row_block;

static kernel_column column_of(const row_block *rows, size_t index)
{
    const csv_table *table = &rows->chunk->table;
    return (kernel_column){.text = table->text,
                           .bounds = table->bounds.at + rows->chunk->positions.at[index],
                           .firsts = rows->first_cells};
}

/* The kernel does not know the spellings of --missing. This takes back what it found for each cell
 * that begins like one, and puts `undecided` in its place. */
static void withdraw_missing(const row_block *rows, size_t index, const strings *missing,
                             uint64_t undecided, uint64_t *found)
{
    for (size_t word = 0; word < missing->count; word++) {
        const size_t size = strlen(missing->items[word]);
        const int first = missing->items[word][0] | ' ';
        for (size_t i = 0; i < rows->count && size > 0; i++) {
            const span raw = scan_raw(rows->chunk, rows->first + i, index);
            found[i] = raw.size == size && (raw.data[0] | ' ') == first ? undecided : found[i];
        }
    }
}

/* The key of a category that the kernel has left. */
__attribute__((flatten, noinline)) static uint64_t
other_name_key(const field_hasher *hasher, const scan_chunk *chunk, size_t row, size_t index)
{
    const csv_table *table = &chunk->table;
    const span raw = scan_raw(chunk, row, index);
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

static void read_names(const row_block *rows, const field_hasher *hasher, size_t index)
{
    uint64_t found[KERNEL_COLUMN_ROWS];
    rows->chunk->table.kernel->hash_names(column_of(rows, index), hasher->seed, hasher->missing_key,
                                          found);
    withdraw_missing(rows, index, hasher->rules.missing, 0, found);
    const size_t count = rows->count;
    const size_t stride = rows->stride;
    uint64_t *key = rows->keys + index;
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++, key += stride) {
        *key = found[i];
        if (__builtin_expect(found[i] == 0, 0)) {
            *key = other_name_key(hasher, rows->chunk, rows->first + i, index);
            rows->has_unusual[i] = (char)(rows->has_unusual[i] | (*key == FAST_ENCODE_UNUSUAL));
        }
    }
}

/* Writes the word of each small count, and lists the rows of the others without a branch, since
 * which those are cannot be predicted. Returns how many it listed. */
static inline size_t put_small_counts(const row_block *rows, const field_hasher *hasher,
                                      bool is_smooth, const uint64_t *found, uint64_t *key,
                                      uint32_t *others)
{
    const size_t count = rows->count;
    const size_t stride = rows->stride;
    size_t listed = 0;
#pragma GCC unroll 8
    for (uint32_t i = 0; i < count; i++, key += stride) {
        const uint64_t small = MIN(found[i], HASHER_SMALL_COUNTS);
        others[listed] = i;
        listed += found[i] > HASHER_SMALL_COUNTS;
        *key = is_smooth ? hasher->small_words[small] : hasher->bin_keys[hasher->small_bins[small]];
    }
    return listed;
}

static void read_numbers(const row_block *rows, const field_hasher *hasher, size_t index)
{
    uint64_t found[KERNEL_COLUMN_ROWS];
    rows->chunk->table.kernel->read_counts(column_of(rows, index), found);
    withdraw_missing(rows, index, hasher->rules.missing, UINT64_MAX, found);
    uint64_t *keys = rows->keys + index;
    uint32_t others[KERNEL_COLUMN_ROWS];
    const size_t listed = hasher->small_words != NULL
                              ? put_small_counts(rows, hasher, true, found, keys, others)
                              : put_small_counts(rows, hasher, false, found, keys, others);
    for (const uint32_t *i = others; i < others + listed; i++) {
        const bool is_count = found[*i] != UINT64_MAX;
        keys[*i * rows->stride] = is_count
                                      ? hasher_number_word(hasher, (double)(int64_t)(found[*i] - 1))
                                      : FAST_ENCODE_UNUSUAL;
        rows->has_unusual[*i] = (char)(rows->has_unusual[*i] | !is_count);
    }
}

void fast_encode_read(const field_hasher *hashers, const row_layout *layout,
                      const scan_chunk *chunk, uint64_t *keys, char *has_unusual)
{
    const size_t fields = fast_encode_fields(layout);
    const size_t stride = 1 + fields;
    const bool skips_cells = chunk->bad_rows > 0; /* A bad row may lack cells. */
    memset(has_unusual, skips_cells, chunk->rows.count);
    if (skips_cells) {
        memset(keys, FAST_ENCODE_UNUSUAL, chunk->rows.count * stride * sizeof *keys);
        return;
    }
    for (size_t first = 0; first < chunk->rows.count; first += KERNEL_COLUMN_ROWS) {
        row_block rows = {.chunk = chunk,
                          .first = first,
                          .count = MIN(KERNEL_COLUMN_ROWS, chunk->rows.count - first),
                          .keys = keys + first * stride + 1,
                          .stride = stride,
                          .has_unusual = has_unusual + first};
        for (size_t i = 0; i < KERNEL_COLUMN_ROWS; i++) {
            rows.first_cells[i] = chunk->rows.at[first + MIN(i, rows.count - 1)].first_cell;
        }
        for (size_t index = 0; index < fields; index++) {
            const bool is_number = hashers[index].kind == FIELD_NUMBER;
            (is_number ? read_numbers : read_names)(&rows, &hashers[index], index);
        }
    }
}
