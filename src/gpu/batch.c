#include "gpu/batch.h"

#include "graph/dropout.h"

#define LEAST_EVENT_GRAIN ((size_t)64)

batch_arrays batch_lay_out(const batch_writer *self, const batch_sizes *room, block_cursor *block)
{
    const row_layout *layout = &self->plan->layout;
    batch_arrays out = {0};
    BLOCK_TAKE(block, out.header, 1);
    BLOCK_TAKE(block, out.row_at, room->rows);
    for (size_t i = 0; i < layout->sequences; i++) {
        BLOCK_TAKE(block, out.starts[i], room->rows + 1);
    }
    if (layout->has_towers) {
        BLOCK_TAKE(block, out.tower_rows, room->rows);
        BLOCK_TAKE(block, out.lineup_rows, room->rows);
        BLOCK_TAKE(block, out.columns,
                   divide_up(room->rows, self->slice_rows) * gpu_slots_for(self->slice_rows));
    }
    BLOCK_TAKE(block, out.words, room->words);
    return out;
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

/* Sets events[sequences] for row number `index`. It gives the row's words, with those of a history
 * that is in the lineup. */
static size_t measure_row(const row_layout *layout, const gpu_batch_job *job, size_t index,
                          uint16_t events[MAX_SEQUENCES])
{
    if (job->numbers != NULL) {
        const row_extent *extent = &job->held->extents[job->numbers[index]];
        memcpy(events, extent->events, sizeof extent->events);
        return extent[1].start - extent->start;
    }
    if (job->lineup != NULL) {
        const lineup_run *runs = job->lineup[index].history;
        events[0] = (uint16_t)(runs[0].count + runs[1].count);
        return row_words(job->rows[index]) + events[0];
    }
    row_count_events(job->rows[index], layout, events);
    return row_words(job->rows[index]);
}

static muster_status measure_lists(batch_writer *self, const gpu_batch_job *job, batch_sizes *out,
                                   muster_error *error)
{
    const row_layout *layout = &self->plan->layout;
    const dropout_draws draws = history_dropout_at(self->plan, job->step, job->trains, 0);
    for (size_t i = 0; i < layout->sequences; i++) {
        TRY(ARRAY_RESERVE(&self->starts[i], job->count + 1, error));
        self->starts[i].at[0] = 0;
    }
    size_t list_words = 0;
    for (size_t row = 0; row < job->count; row++) {
        uint16_t events[MAX_SEQUENCES] = {0};
        list_words += measure_row(layout, job, row, events) - row_fixed_words(layout);
        const bool is_hidden = dropout_hides_history(draws, row);
        for (size_t i = 0; i < layout->sequences; i++) {
            out->events[i] += is_hidden ? 0 : events[i];
            self->starts[i].at[row + 1] = (uint32_t)out->events[i];
        }
    }
    size_t columns = 0; /* At most so many members are an item's columns. */
    for (size_t i = 0; i < layout->sequences; i++) {
        columns += (job->count + out->events[i]) * self->items->most_columns;
        out->events[i] = round_events(out->events[i]);
    }
    if (job->trains) {
        out->members = list_words + columns;
        out->keys = list_words + MIN(columns, self->items->column_keys);
    }
    return MUSTER_OK;
}

muster_status batch_measure(batch_writer *self, const gpu_batch_job *job, batch_sizes *out,
                            muster_error *error)
{
    const row_layout *layout = &self->plan->layout;
    *out = (batch_sizes){.rows = job->count};
    for (size_t i = 0; job->numbers == NULL && i < job->count; i++) {
        out->words += row_words(job->rows[i]);
    }
    return layout->multis + layout->sequences > 0 ? measure_lists(self, job, out, error)
                                                  : MUSTER_OK;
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

/* Fills the part of gpu_lineup.columns for a slice, whose rows have just been read. */
static void write_columns(const batch_writer *self, const lineup_row *rows, uint32_t *slots)
{
    const u32_array *columns = &self->softmax.item_rows;
    const size_t count = gpu_slots_for(self->slice_rows);
    memset(slots, 0, count * sizeof *slots);
    for (const uint32_t *column = columns->at; column < columns->at + columns->count; column++) {
        size_t at = gpu_first_slot(rows[*column].item) & (count - 1);
        while (slots[at] != 0) {
            at = (at + 1) & (count - 1);
        }
        slots[at] = *column + 1;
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
    for (size_t i = 0; i < layout->sequences; i++) {
        memcpy(pinned->starts[i], self->starts[i].at, (job->count + 1) * sizeof(uint32_t));
    }
    if (!layout->has_towers || !job->trains) {
        return MUSTER_OK;
    }
    for (size_t first = 0, index = 0; first < job->count; first += self->slice_rows, index++) {
        const size_t count = MIN(self->slice_rows, job->count - first);
        TRY(write_tower_rows(self, job->rows + first, count, pinned->tower_rows + first, error));
        if (job->lineup != NULL) {
            memcpy(pinned->lineup_rows + first, job->lineup + first, count * sizeof *job->lineup);
            write_columns(self, job->lineup + first,
                          pinned->columns + index * gpu_slots_for(self->slice_rows));
        }
    }
    return MUSTER_OK;
}

void batch_writer_free(batch_writer *self)
{
    for (size_t i = 0; i < MAX_SEQUENCES; i++) {
        free(self->starts[i].at);
    }
    slice_softmax_free(&self->softmax);
}
