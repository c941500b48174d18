#include "graph/slice.h"

#include "graph/dropout.h"
#include "graph/event_list.h"

#define LINE_WORDS 8
#define LINE_REFS 16
#define ROWS_AHEAD 24

/* The rows of one slice_build(). Until the keys are counted, a pooled value goes by its number
 * among the pooled values, and a key by its number among the keys that have been seen. */
typedef struct {
    slice *out;
    const row_layout *layout;
    const uint64_t *const *rows;
    dropout_draws history_dropout;
} arrangement;

typedef uint64_t two_words __attribute__((vector_size(16), aligned(8), may_alias));

/* Copies `count` of the rows' words, from number `first` on, to the slice's `columns`. Shuffled
 * rows are scattered over memory, so it asks for later rows as it goes. */
static inline void take_columns(const arrangement *self, size_t first, size_t count)
{
    const size_t rows = self->out->rows;
    const size_t stride = self->out->stride;
    uint64_t *columns = self->out->columns.at;
    size_t row = 0;
    for (; count == LINE_WORDS && row + 2 <= rows; row += 2) {
        __builtin_prefetch(self->rows[MIN(row + ROWS_AHEAD, rows - 2)] + first + count - 1);
        __builtin_prefetch(self->rows[MIN(row + ROWS_AHEAD, rows - 2) + 1] + first + count - 1);
        const uint64_t *one = self->rows[row] + first;
        const uint64_t *other = self->rows[row + 1] + first;
        for (size_t i = 0; i < LINE_WORDS; i += 2) {
            const two_words upper = *(const two_words *)(one + i);
            const two_words lower = *(const two_words *)(other + i);
            *(two_words *)(columns + i * stride + row) = (two_words){upper[0], lower[0]};
            *(two_words *)(columns + (i + 1) * stride + row) = (two_words){upper[1], lower[1]};
        }
    }
    for (; row < rows; row++) {
        __builtin_prefetch(self->rows[MIN(row + ROWS_AHEAD, rows - 1)] + first + count - 1);
        for (size_t i = 0; i < count; i++) {
            columns[i * stride + row] = self->rows[row][first + i];
        }
    }
}

/* While one field is numbered, asks for a share of the cache lines that take_columns() needs next.
 */
static void prefetch_columns(const arrangement *self, size_t word, size_t words)
{
    const size_t rows = self->out->rows;
    const size_t turn = word % LINE_WORDS;
    const size_t next = word - turn + LINE_WORDS;
    const size_t last = MIN(next + LINE_WORDS, words) - 1;
    for (size_t row = rows * turn / LINE_WORDS;
         next < words && row < rows * (turn + 1) / LINE_WORDS; row++) {
        __builtin_prefetch(self->rows[row] + last);
    }
}

/* Each row's word of a single or smooth field. Those must be asked for in order, since it takes a
 * cache line of every row at a time. */
static const uint64_t *column_of(const arrangement *self, size_t field)
{
    const size_t word = 1 + field;
    const size_t words = 1 + self->layout->singles + self->layout->smooths;
    if (word % LINE_WORDS == 0 || field == 0) {
        const size_t first = word / LINE_WORDS * LINE_WORDS;
        take_columns(self, first, MIN(LINE_WORDS, words - first));
    }
    prefetch_columns(self, word, words);
    return self->out->columns.at + word % LINE_WORDS * self->out->stride;
}

static muster_status number_singles(const arrangement *self, muster_error *error)
{
    slice *out = self->out;
    TRY(distinct_reset_columns(&out->seen, out->rows, out->rows * self->layout->singles, error));
    out->feature_starts.at[0] = 0;
    for (size_t field = 0; field < self->layout->singles; field++) {
        distinct_add_column(&out->seen, column_of(self, field), out->rows,
                            out->refs.at + field * out->stride);
        out->feature_starts.at[field + 1] = (uint32_t)out->seen.keys.count;
    }
    return MUSTER_OK;
}

/* Makes a pooled value of the members that have been listed since the last one. */
static muster_status end_pool(slice *self, muster_error *error)
{
    TRY(ARRAY_RESERVE(&self->pool_ends, self->pool_ends.count + 1, error));
    self->pool_ends.at[self->pool_ends.count++] = (uint32_t)self->listed.weights.count;
    return MUSTER_OK;
}

/* Gives each cell of a field its own feature. Row i has the pooled value `first + i * step`. */
static void add_row_features(slice *self, size_t field, size_t first, size_t step)
{
    uint32_t feature = self->feature_starts.at[field];
    for (size_t i = 0; i < self->rows; i++, feature++) {
        self->refs.at[field * self->stride + i] = feature;
        self->places.at[feature] = (uint32_t)(first + i * step);
    }
    self->feature_starts.at[field + 1] = feature;
}

static muster_status list_multis(const arrangement *self, muster_error *error)
{
    for (size_t i = 0; self->layout->multis > 0 && i < self->out->rows; i++) {
        const uint64_t *word = self->rows[i] + row_fixed_words(self->layout);
        for (size_t cell = 0; cell < self->layout->multis; cell++, word += 1 + *word) {
            TRY(members_add_keys(&self->out->listed, word + 1, *word, 1, error));
            TRY(end_pool(self->out, error));
        }
    }
    return MUSTER_OK;
}

static muster_status add_smooth_field(const arrangement *self, size_t index, muster_error *error)
{
    slice *out = self->out;
    const size_t field = self->layout->singles + index;
    const uint32_t first = out->feature_starts.at[field];
    const u64_array *numbers = &out->seen_pooled.keys;
    uint32_t *refs = out->refs.at + field * out->stride;
    TRY(distinct_reset_columns(&out->seen_pooled, out->rows, out->rows, error));
    distinct_add_column(&out->seen_pooled, column_of(self, field), out->rows, refs);
    for (size_t i = 0; i < out->rows; i++) {
        refs[i] += first;
    }
    for (size_t i = 0; i < numbers->count; i++) {
        out->places.at[first + i] = (uint32_t)out->pool_ends.count;
        TRY(members_add_numeric(&out->listed, &self->layout->numerics[index], &numbers->at[i], 1,
                                error));
        TRY(end_pool(out, error));
    }
    out->feature_starts.at[field + 1] = first + (uint32_t)numbers->count;
    return MUSTER_OK;
}

static muster_status add_pooled_cells(const arrangement *self, muster_error *error)
{
    slice *out = self->out;
    const row_layout *layout = self->layout;
    TRY(list_multis(self, error));
    for (size_t index = 0; index < layout->smooths; index++) {
        TRY(add_smooth_field(self, index, error));
    }
    size_t field = layout->singles + layout->smooths;
    for (size_t index = 0, word = 1 + field; index < layout->vectors; index++) {
        const numeric_field *vector = &layout->numerics[layout->smooths + index];
        add_row_features(out, field++, out->pool_ends.count, 1);
        for (size_t i = 0; i < out->rows; i++) {
            TRY(members_add_numeric(&out->listed, vector, self->rows[i] + word, 1, error));
            TRY(end_pool(out, error));
        }
        word += numeric_field_words(vector);
    }
    for (size_t index = 0; index < layout->multis; index++) {
        add_row_features(out, field++, index, layout->multis);
    }
    return MUSTER_OK;
}

/* A bound on the keys that the rows' sequences have together. */
static size_t most_sequence_keys(const arrangement *self)
{
    size_t words = 0;
    for (size_t i = 0; i < self->out->rows; i++) {
        words += row_words(self->rows[i]) - row_fixed_words(self->layout);
    }
    return words;
}

/* Gives each distinct item a pooled value, or lists it as a key. */
static muster_status add_item_values(const arrangement *self, muster_error *error)
{
    slice *out = self->out;
    const u64_array *items = &out->seen_pooled.keys;
    if (self->layout->has_towers && self->layout->items == NULL) {
        out->item_keys.end += items->count;
        return ARRAY_APPEND(&out->seen.keys, items->at, items->count, error);
    }
    for (size_t i = 0; i < items->count; i++) {
        TRY(members_add_item(&out->listed, self->layout->items, items->at[i], error));
        TRY(end_pool(out, error));
    }
    return MUSTER_OK;
}

/* Numbers the items of every sequence, and gives each distinct one a value. */
static muster_status add_items(const arrangement *self, muster_error *error)
{
    slice *out = self->out;
    const row_layout *layout = self->layout;
    const size_t most_keys = most_sequence_keys(self);
    /* With room for twice as many, few keys collide. */
    TRY(distinct_reset(&out->seen_pooled, 2 * most_keys, error));
    for (slice_sequence *at = out->sequences; at < out->sequences + layout->sequences; at++) {
        TRY(ARRAY_RESERVE(&at->starts, out->rows + 1, error));
        TRY(ARRAY_RESERVE(&at->events, most_keys, error));
        TRY(ARRAY_RESERVE(&at->own_items, out->rows, error));
        at->starts.at[0] = 0;
        at->events.count = 0;
    }
    for (size_t i = 0; i < out->rows; i++) {
        const bool drops = dropout_hides_history(self->history_dropout, i);
        const uint64_t *word = row_sequences(self->rows[i], layout);
        for (size_t index = 0; index < layout->sequences; index++, word += 1 + *word) {
            slice_sequence *at = &out->sequences[index];
            const size_t events = drops ? 0 : *word - 1;
            distinct_add(&out->seen_pooled, word + *word - events, events + 1,
                         at->events.at + at->events.count);
            at->events.count += events;
            at->own_items.at[i] = at->events.at[at->events.count];
            at->starts.at[i + 1] = (uint32_t)at->events.count;
        }
    }
    return add_item_values(self, error);
}

/* Sets places[n] to where key number n goes. */
static void group_by_shard(const u64_array *keys, uint32_t *restrict places, key_list *out)
{
    const uint64_t *restrict from = keys->at;
    uint64_t *restrict to = out->keys.at;
    const size_t count = keys->count;
    uint32_t next[SHARD_COUNT] = {0};
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(to + i, 1); /* The second loop writes there out of order. */
        places[i] = next[shard_of(from[i])]++;
    }
    out->starts[0] = 0;
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        out->starts[shard + 1] = out->starts[shard] + next[shard];
    }
    for (size_t i = 0; i < count; i++) {
        places[i] += out->starts[shard_of(from[i])];
        to[places[i]] = from[i];
    }
    out->keys.count = count;
}

/* Lists the distinct keys, and gives each single feature and each member its value. */
static muster_status place_keys(slice *self, key_list *keys, muster_error *error)
{
    const size_t singles = self->item_keys.begin;
    const size_t members = self->listed.keys.count;
    const u64_array *member_keys = &self->seen_members.keys;
    TRY(distinct_reset(&self->seen_members, members, error));
    TRY(ARRAY_RESERVE(&self->members, members, error));
    distinct_add(&self->seen_members, self->listed.keys.at, members, self->members.at);
    TRY(ARRAY_APPEND(&self->seen.keys, member_keys->at, member_keys->count, error));
    self->key_count = self->seen.keys.count;
    TRY(ARRAY_RESERVE(&self->key_places, MAX(1, self->key_count), error));
    TRY(ARRAY_RESERVE(&keys->keys, self->key_count, error));
    group_by_shard(&self->seen.keys, self->key_places.at, keys);
    memcpy(self->places.at, self->key_places.at, singles * sizeof *self->places.at);
    for (size_t i = 0; i < members; i++) {
        self->members.at[i] = self->key_places.at[self->item_keys.end + self->members.at[i]];
    }
    self->members.count = members;
    return MUSTER_OK;
}

/* Pools the last `most` events of each row, to `scale` times their mean. */
static muster_status add_history_field(slice *self, const slice_sequence *of, size_t field,
                                       size_t most, float scale, muster_error *error)
{
    f32_array *weights = &self->listed.weights;
    add_row_features(self, field, self->pool_ends.count, 1);
    TRY(ARRAY_RESERVE(weights, weights->count + of->events.count, error));
    TRY(ARRAY_RESERVE(&self->members, weights->count + of->events.count, error));
    for (size_t i = 0; i < self->rows; i++) {
        const size_t end = of->starts.at[i + 1];
        const size_t count = MIN(most, end - of->starts.at[i]);
        const float weight = scale / (float)MAX(count, 1);
        for (size_t event = end - count; event < end; event++) {
            self->members.at[self->members.count++] = of->events.at[event];
            weights->at[weights->count++] = weight;
        }
        TRY(end_pool(self, error));
    }
    return MUSTER_OK;
}

static void add_to_each(uint32_t *numbers, size_t count, size_t added)
{
    for (size_t i = 0; i < count; i++) {
        numbers[i] += (uint32_t)added;
    }
}

/* Replaces the numbers of `count` items by their values. */
static void place_items(const slice *self, uint32_t *items, size_t count)
{
    if (self->item_keys.end == self->item_keys.begin) {
        add_to_each(items, count, self->items.begin);
        return;
    }
    const uint32_t *places = self->key_places.at + self->item_keys.begin;
    for (size_t i = 0; i < count; i++) {
        items[i] = places[items[i]];
    }
}

static muster_status add_histories(const arrangement *self, muster_error *error)
{
    slice *out = self->out;
    size_t field = row_fields(self->layout) - row_history_fields(self->layout);
    for (slice_sequence *at = out->sequences; at < out->sequences + self->layout->sequences; at++) {
        place_items(out, at->events.at, at->events.count);
        place_items(out, at->own_items.at, out->rows);
        if (!self->layout->has_towers) {
            TRY(add_history_field(out, at, field++, SEQUENCE_MAX_EVENTS, 1, error));
            TRY(add_history_field(out, at, field++, 1, LATEST_WEIGHT, error));
        }
    }
    return MUSTER_OK;
}

muster_status slice_build(slice *self, const row_layout *layout, dropout_draws history_dropout,
                          const uint64_t *const *rows, size_t count, key_list *keys,
                          muster_error *error)
{
    const arrangement work = {
        .out = self, .layout = layout, .rows = rows, .history_dropout = history_dropout};
    const size_t fields = row_fields(layout);
    self->rows = count;
    self->fields = fields;
    /* An odd number of cache lines, so that a row's cells do not crowd into one set. */
    self->stride = count < LINE_REFS ? count : (divide_up(count, LINE_REFS) | 1) * LINE_REFS;
    self->listed.keys.count = self->listed.weights.count = self->pool_ends.count = 0;
    TRY(ARRAY_RESERVE(&self->refs, fields * self->stride, error));
    TRY(ARRAY_RESERVE(&self->places, MAX(1, fields * count), error));
    TRY(ARRAY_RESERVE(&self->feature_starts, fields + 1, error));
    TRY(ARRAY_RESERVE(&self->columns, LINE_WORDS * self->stride, error));
    TRY(number_singles(&work, error));
    TRY(add_pooled_cells(&work, error));
    const size_t first_item = self->pool_ends.count;
    self->item_keys = (range){self->seen.keys.count, self->seen.keys.count};
    TRY(layout->sequences > 0 ? add_items(&work, error) : MUSTER_OK);
    TRY(place_keys(self, keys, error));
    self->items = (range){self->key_count + first_item, slice_value_count(self)};
    TRY(add_histories(&work, error));

    const size_t first_pooled = self->feature_starts.at[layout->singles];
    self->places.count = self->feature_starts.at[fields];
    add_to_each(self->places.at + first_pooled, self->places.count - first_pooled, self->key_count);
    return MUSTER_OK;
}

/* The pooled values from number `begin` up to `end`, counted among all values. */
static kernel_pools pools_between(const slice *self, size_t begin, size_t end)
{
    const size_t first = begin - self->key_count;
    return (kernel_pools){.first_value = begin,
                          .count = end - begin,
                          .start = first > 0 ? self->pool_ends.at[first - 1] : 0,
                          .ends = self->pool_ends.at + first,
                          .members = self->members.at,
                          .weights = self->listed.weights.at};
}

void slice_pool(const slice *self, const cpu_kernel *kernel, float *values, size_t width)
{
    if (self->pool_ends.count > 0) {
        kernel->pool(pools_between(self, self->key_count, slice_value_count(self)), values, width);
    }
}

void slice_weigh_fields(const slice *self, const float *scales, float *values, size_t width)
{
    const uint32_t *starts = self->feature_starts.at;
    for (size_t field = 0; scales != NULL && field < self->fields; field++) {
        const float scale = scales[field];
        for (size_t feature = starts[field]; scale != 1 && feature < starts[field + 1]; feature++) {
            float *value = values + self->places.at[feature] * width;
            for (size_t k = 0; k < width; k++) {
                value[k] *= scale;
            }
        }
    }
    for (size_t value = self->items.end; width > 1 && value < slice_value_count(self); value++) {
        values[value * width] = 0;
    }
}

void slice_clear_items(const slice *self, float *value_gradients, size_t width)
{
    memset(value_gradients + self->items.begin * width, 0,
           (self->items.end - self->items.begin) * width * sizeof(float));
    for (size_t i = self->item_keys.begin; i < self->item_keys.end; i++) {
        memset(value_gradients + self->key_places.at[i] * width, 0, width * sizeof(float));
    }
}

void slice_unpool(const slice *self, const cpu_kernel *kernel, float *value_gradients, size_t width)
{
    if (self->pool_ends.count == 0) {
        return;
    }
    for (size_t i = self->key_count - self->seen_members.keys.count; i < self->key_count; i++) {
        memset(value_gradients + self->key_places.at[i] * width, 0, width * sizeof(float));
    }
    /* The histories come first, since their members are the items. */
    kernel->unpool(pools_between(self, self->items.end, slice_value_count(self)), value_gradients,
                   width);
    kernel->unpool(pools_between(self, self->key_count, self->items.end), value_gradients, width);
}

void slice_free(slice *self)
{
    free(self->refs.at);
    free(self->columns.at);
    free(self->feature_starts.at);
    free(self->places.at);
    for (size_t i = 0; i < MAX_SEQUENCES; i++) {
        free(self->sequences[i].starts.at);
        free(self->sequences[i].events.at);
        free(self->sequences[i].own_items.at);
    }
    member_list_free(&self->listed);
    free(self->members.at);
    free(self->pool_ends.at);
    free(self->key_places.at);
    distinct_free(&self->seen);
    distinct_free(&self->seen_pooled);
    distinct_free(&self->seen_members);
    *self = (slice){0};
}
