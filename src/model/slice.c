#include "model/slice.h"

#include <math.h>

#define ROWS_AHEAD 6

/* Shuffled rows are scattered over memory. */
static void prefetch_row(const uint64_t *row, row_layout layout)
{
    for (size_t word = 0; word < layout.singles + 8; word += 8) {
        __builtin_prefetch(row + MIN(word, layout.singles));
    }
}

static size_t count_members(row_layout layout, const uint64_t *const *rows, size_t count)
{
    size_t members = 0;
    for (size_t i = 0; layout.multis > 0 && i < count; i++) {
        members += row_words(rows[i]) - 1 - layout.singles - layout.multis;
    }
    return members;
}

static void number_keys(slice *self, row_layout layout, const uint64_t *const *rows)
{
    const size_t fields = layout.singles + layout.multis;
    self->members.count = self->pool_ends.count = 0;
    for (size_t i = 0; i < self->rows; i++) {
        prefetch_row(rows[MIN(i + ROWS_AHEAD, self->rows - 1)], layout);
        const uint64_t *word = rows[i];
        self->heads.at[i] = *word++;
        distinct_add(&self->seen, word, layout.singles, self->refs.at + i * fields);
        word += layout.singles;
        for (size_t cell = 0; cell < layout.multis; cell++, word += 1 + *word) {
            distinct_add(&self->seen, word + 1, *word, self->members.at + self->members.count);
            self->members.count += *word;
            self->pool_ends.at[self->pool_ends.count++] = (uint32_t)self->members.count;
        }
    }
    self->key_count = self->seen.keys.count;
}

/* Sets places[n] to where key number n goes. */
static void group_by_shard(slice *self, key_list *out)
{
    const uint64_t *keys = self->seen.keys.at;
    const size_t count = self->key_count;
    uint32_t next[SHARD_COUNT] = {0};
    for (size_t i = 0; i < count; i++) {
        self->places.at[i] = next[shard_of(keys[i])]++;
    }
    out->starts[0] = 0;
    for (size_t shard = 0; shard < SHARD_COUNT; shard++) {
        out->starts[shard + 1] = out->starts[shard] + next[shard];
    }
    for (size_t i = 0; i < count; i++) {
        self->places.at[i] += out->starts[shard_of(keys[i])];
        out->keys.at[self->places.at[i]] = keys[i];
    }
    out->keys.count = count;
}

static void renumber(uint32_t *restrict numbers, size_t count, const uint32_t *restrict places)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        numbers[i] = places[numbers[i]];
    }
}

muster_status slice_build(slice *self, row_layout layout, const uint64_t *const *rows, size_t count,
                          key_list *keys, muster_error *error)
{
    const size_t fields = layout.singles + layout.multis;
    const size_t members = count_members(layout, rows, count);
    self->rows = count;
    TRY(distinct_reset(&self->seen, count * layout.singles + members, error));
    TRY(ARRAY_RESERVE(&self->heads, count, error));
    TRY(ARRAY_RESERVE(&self->refs, count * fields, error));
    TRY(ARRAY_RESERVE(&self->members, members, error));
    TRY(ARRAY_RESERVE(&self->pool_ends, count * layout.multis, error));
    number_keys(self, layout, rows);

    TRY(ARRAY_RESERVE(&self->places, self->key_count, error));
    TRY(ARRAY_RESERVE(&keys->keys, self->key_count, error));
    group_by_shard(self, keys);
    renumber(self->members.at, members, self->places.at);
    uint32_t next_pool = (uint32_t)self->key_count;
    for (size_t i = 0; i < count; i++) {
        uint32_t *refs = self->refs.at + i * fields;
        renumber(refs, layout.singles, self->places.at);
        for (size_t cell = layout.singles; cell < fields; cell++) {
            refs[cell] = next_pool++;
        }
    }
    return MUSTER_OK;
}

static void add_scaled(float *restrict to, const float *restrict from, float scale, size_t width)
{
    for (size_t k = 0; k < width; k++) {
        to[k] += scale * from[k];
    }
}

void slice_pool(const slice *self, float *values, size_t width)
{
    float *pooled = values + self->key_count * width;
    for (size_t cell = 0, at = 0; cell < self->pool_ends.count; cell++, pooled += width) {
        const float scale = 1 / sqrtf((float)(self->pool_ends.at[cell] - at));
        memset(pooled, 0, width * sizeof *pooled);
        for (; at < self->pool_ends.at[cell]; at++) {
            add_scaled(pooled, values + self->members.at[at] * width, scale, width);
        }
    }
}

void slice_unpool(const slice *self, float *value_gradients, size_t width)
{
    const float *pooled = value_gradients + self->key_count * width;
    for (size_t cell = 0, at = 0; cell < self->pool_ends.count; cell++, pooled += width) {
        const float scale = 1 / sqrtf((float)(self->pool_ends.at[cell] - at));
        for (; at < self->pool_ends.at[cell]; at++) {
            add_scaled(value_gradients + self->members.at[at] * width, pooled, scale, width);
        }
    }
}

void slice_free(slice *self)
{
    free(self->heads.at);
    free(self->refs.at);
    free(self->members.at);
    free(self->pool_ends.at);
    free(self->places.at);
    distinct_free(&self->seen);
    *self = (slice){0};
}
