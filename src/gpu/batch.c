#include "gpu/batch.h"

#define LEAST_EVENT_GRAIN ((size_t)64)

size_t batch_levels(const row_layout *of)
{
    if (row_history_fields(of) > 0) {
        return GPU_POOL_LEVELS;
    }
    return of->multis + of->sequences > 0 ? GPU_POOL_LEVELS - 1 : 0;
}

batch_arrays batch_lay_out(const row_layout *layout, const batch_sizes *room, block_cursor *block)
{
    batch_arrays out = {0};
    BLOCK_TAKE(block, out.header, 1);
    BLOCK_TAKE(block, out.row_at, room->rows);
    BLOCK_TAKE(block, out.keys, room->keys);
    BLOCK_TAKE(block, out.pool_ends, room->values);
    BLOCK_TAKE(block, out.members, room->members);
    BLOCK_TAKE(block, out.weights, room->members);
    BLOCK_TAKE(block, out.refs, room->rows * batch_listed_fields(layout));
    for (size_t i = 0; i < layout->sequences; i++) {
        BLOCK_TAKE(block, out.sequences[i].starts, room->rows + 1);
        BLOCK_TAKE(block, out.sequences[i].items, room->events[i]);
        BLOCK_TAKE(block, out.sequences[i].rows, room->events[i]);
        BLOCK_TAKE(block, out.sequences[i].own_items, room->rows);
    }
    BLOCK_TAKE(block, out.tower_rows, layout->has_towers ? room->rows : 0);
    BLOCK_TAKE(block, out.words, room->words);
    return out;
}

void batch_list_values(const slice *of, uint32_t *out)
{
    for (size_t row = 0; row < of->rows; row++) {
        for (size_t i = 0; i < of->fields; i++) {
            *out++ = of->places.at[of->refs.at[i * of->stride + row]];
        }
    }
}

static bool raise_size(size_t *room, size_t needed, size_t spare)
{
    const bool is_short = needed > *room;
    *room = is_short ? needed + spare : *room;
    return is_short;
}

bool batch_sizes_raise(batch_sizes *room, const batch_sizes *needed)
{
    bool was_short = raise_size(&room->rows, needed->rows, 0);
    was_short |= raise_size(&room->words, needed->words, needed->words / 4);
    was_short |= raise_size(&room->keys, needed->keys, needed->keys / 4);
    was_short |= raise_size(&room->values, needed->values, needed->values / 4);
    was_short |= raise_size(&room->members, needed->members, needed->members / 4);
    for (size_t i = 0; i < MAX_SEQUENCES; i++) {
        was_short |= raise_size(&room->events[i], needed->events[i], needed->events[i] / 4);
    }
    return was_short;
}

/* Rounds up by at most a quarter, so that a run meets few shapes. A product's bits depend on its
 * shape, so this must depend on the batch alone. */
static size_t round_events(size_t count)
{
    size_t grain = LEAST_EVENT_GRAIN;
    while (8 * grain <= count) {
        grain *= 2;
    }
    return round_up(MAX(count, 1), grain);
}

muster_status batch_list(batch_writer *self, const gpu_batch_job *job, batch_sizes *out,
                         muster_error *error)
{
    const row_layout *layout = &self->plan->layout;
    *out = (batch_sizes){.rows = job->count};
    for (size_t i = 0; job->numbers == NULL && i < job->count; i++) {
        out->words += row_words(job->rows[i]);
    }
    if (batch_levels(layout) == 0) {
        return MUSTER_OK;
    }
    row_layout lists_only = *layout; /* It passes over the other cells, as if they were a vector. */
    lists_only.vector_words = row_fixed_words(layout) - 1;
    lists_only.singles = lists_only.smooths = lists_only.vectors = 0;
    TRY(slice_build(&self->listed, &lists_only,
                    history_dropout_at(self->plan, job->step, job->trains, 0), job->rows,
                    job->count, &self->keys, error));
    out->keys = self->listed.key_count;
    out->values = slice_value_count(&self->listed);
    out->members = self->listed.members.count;
    for (size_t i = 0; i < layout->sequences; i++) {
        out->events[i] = round_events(self->listed.sequences[i].events.count);
    }
    return MUSTER_OK;
}

static void write_rows(const gpu_batch_job *job, const batch_arrays *pinned,
                       const batch_arrays *on_device)
{
    for (size_t i = 0; job->numbers != NULL && i < job->count; i++) {
        pinned->row_at[i] = held_rows_at(job->held, job->numbers[i]);
    }
    for (size_t i = 0, at = 0; job->numbers == NULL && i < job->count; i++) {
        const size_t words = row_words(job->rows[i]);
        memcpy(pinned->words + at, job->rows[i], words * sizeof(uint64_t));
        pinned->row_at[i] = on_device->words + at;
        at += words;
    }
}

/* An array that has never had an item may be NULL. */
static void copy_items(void *to, const void *from, size_t count, size_t item_size)
{
    if (count > 0) {
        memcpy(to, from, count * item_size);
    }
}

static void write_sequence(const slice_sequence *from, size_t rows, const batch_sequence *to)
{
    to->starts[0] = 0;
    copy_items(to->items, from->events.at, from->events.count, sizeof(uint32_t));
    copy_items(to->own_items, from->own_items.at, rows, sizeof(uint32_t));
    for (uint32_t row = 0; row < rows; row++) {
        to->starts[row + 1] = from->starts.at[row + 1];
        for (uint32_t event = from->starts.at[row]; event < from->starts.at[row + 1]; event++) {
            to->rows[event] = row;
        }
    }
}

static void write_lists(const batch_writer *self, const batch_arrays *to)
{
    const slice *from = &self->listed;
    to->header->level_ends[0] = (uint32_t)from->key_count;
    to->header->level_ends[1] = (uint32_t)from->items.end;
    to->header->level_ends[2] = (uint32_t)slice_value_count(from);
    copy_items(to->keys, self->keys.keys.at, from->key_count, sizeof(uint64_t));
    copy_items(to->pool_ends, from->pool_ends.at, from->pool_ends.count, sizeof(uint32_t));
    copy_items(to->members, from->members.at, from->members.count, sizeof(uint32_t));
    copy_items(to->weights, from->listed.weights.at, from->members.count, sizeof(float));
    batch_list_values(from, to->refs);
    for (size_t i = 0; i < self->plan->layout.sequences; i++) {
        write_sequence(&from->sequences[i], from->rows, &to->sequences[i]);
    }
}

/* For the `count` rows of one slice. */
static muster_status write_tower_rows(batch_writer *self, const uint64_t *const *rows, size_t count,
                                      gpu_tower_row *to, muster_error *error)
{
    const slice_softmax *read = &self->softmax;
    const softmax_job job = {.layout = &self->plan->layout, .rows = rows, .count = count};
    TRY(slice_softmax_read(&self->softmax, &job, error));
    for (size_t row = 0; row < count; row++) {
        const uint32_t candidate = read->targets.at[row];
        const uint32_t column = read->item_rows.at[candidate];
        to[row] = (gpu_tower_row){.target = column,
                                  .candidate = column == row ? candidate : GPU_NONE,
                                  .log_chance = read->log_chances.at[candidate]};
    }
    for (size_t user = 0; user < read->user_rows.count; user++) {
        const uint32_t first = read->user_rows.at[user];
        to[first].user_rows = read->user_rows.at[user + 1] - first;
        to[first].mask_word = (uint32_t)(slice_softmax_mask(&job, first) - rows[first]);
    }
    return MUSTER_OK;
}

muster_status batch_write(batch_writer *self, const gpu_batch_job *job, const batch_arrays *pinned,
                          const batch_arrays *on_device, muster_error *error)
{
    const row_layout *layout = &self->plan->layout;
    write_rows(job, pinned, on_device);
    if (batch_levels(layout) > 0) {
        write_lists(self, pinned);
    }
    for (size_t first = 0; layout->has_towers && job->trains && first < job->count;
         first += self->slice_rows) {
        TRY(write_tower_rows(self, job->rows + first, MIN(self->slice_rows, job->count - first),
                             pinned->tower_rows + first, error));
    }
    return MUSTER_OK;
}

void batch_writer_free(batch_writer *self)
{
    slice_free(&self->listed);
    free(self->keys.keys.at);
    slice_softmax_free(&self->softmax);
}
