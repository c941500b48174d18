#include "dataset/width.h"

#include "base/exponential.h"
#include "base/sort.h"
#include "features/smooth.h"

#define SAMPLED_BLOCKS 64
#define FULL_VALUES 256

/* The first FULL_VALUES different values of a field, in ascending order. */
typedef struct {
    size_t count;
    uint64_t at[FULL_VALUES];
} value_set;

static void add_value(value_set *self, uint64_t value)
{
    if (self->count == FULL_VALUES || sorted_find(self->at, self->count, value) < self->count) {
        return;
    }
    size_t place = self->count++;
    for (; place > 0 && self->at[place - 1] > value; place--) {
        self->at[place] = self->at[place - 1];
    }
    self->at[place] = value;
}

/* `sets` has one for each field. */
static void add_row(const row_layout *layout, const uint64_t *row, value_set *sets)
{
    for (size_t i = 0; i < layout->singles + layout->smooths; i++) {
        add_value(sets++, i < layout->singles ? row[1 + i] : smooth_bin(row[1 + i]));
    }
    const uint64_t *word = row + row_fixed_words(layout);
    sets += layout->vectors;
    for (size_t i = 0; i < layout->multis; i++, word += 1 + *word, sets++) {
        for (size_t member = 1; member <= *word; member++) {
            add_value(sets, word[member]);
        }
    }
}

static muster_status add_blocks(const dataset *data, value_set *sets, u64_array *words,
                                byte_array *scratch, muster_error *error)
{
    const uint64_t blocks = dataset_block_count(data);
    const uint64_t sampled = MIN(blocks, SAMPLED_BLOCKS);
    for (uint64_t i = 0; i < sampled; i++) {
        const uint64_t block = i * blocks / sampled;
        const size_t count = dataset_block_words(data, block);
        TRY(ARRAY_RESERVE(words, count, error));
        TRY(dataset_read_block(data, block, scratch, words->at, error));
        for (size_t at = 0; at < count; at += row_words(words->at + at)) {
            add_row(&data->layout, words->at + at, sets);
        }
    }
    return MUSTER_OK;
}

muster_status dataset_width(const dataset *data, size_t *values, uint64_t *width,
                            muster_error *error)
{
    const row_layout *layout = &data->layout;
    value_set *sets;
    TRY(ALLOCATE(&sets, row_fields(layout), error));
    u64_array words = {0};
    SCOPED(byte_array_free) byte_array scratch = {0};
    const muster_status status = add_blocks(data, sets, &words, &scratch, error);
    *width = 0;
    for (size_t i = 0; i < row_fields(layout); i++) {
        const size_t count = sets[i].count > 0 ? sets[i].count : FULL_VALUES;
        const double share = repeatable_log((double)count) / repeatable_log(FULL_VALUES);
        *width += (uint64_t)(share * FULL_COLUMN_WIDTH + 0.5);
        if (values != NULL) {
            values[i] = count;
        }
    }
    free(words.at);
    free(sets);
    return status;
}
