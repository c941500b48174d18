#include "dataset/row_names.h"

#include "base/bits.h"

/* What a slot of a reader holds. */
typedef struct kept_piece {
    uint64_t id;       /* Of the segments that it is from. */
    piece_place place; /* All zeros if the slot is empty. */
    size_t rows;       /* 0 until the piece has been read. */
    packed_rows content;
    byte_array bytes;
    row_start *starts; /* [PIECE_MAX_ROWS + 1] */
} kept_piece;

muster_status row_names_take(const row_names *self, row_names_cursor *cursor, size_t count,
                             byte_array *out, muster_error *error)
{
    TRY(ARRAY_RESERVE(out, out->count + MIN(count, self->runs.count) * sizeof(row_run), error));
    while (count > 0) {
        if (cursor->rest == 0) {
            assert(cursor->next < self->runs.count);
            cursor->rest = self->runs.at[cursor->next++].rows;
        }
        row_run taken = self->runs.at[cursor->next - 1];
        taken.rows = bits_take(&cursor->rest, &count);
        memcpy(out->at + out->count, &taken, sizeof taken);
        out->count += sizeof taken;
    }
    return MUSTER_OK;
}

static bool holds(const kept_piece *slot, const segment_set *from, piece_place place)
{
    return slot->id == from->label.id && memcmp(&slot->place, &place, sizeof place) == 0;
}

/* Makes the slots that the runs use, and asks for all their pieces at once. Over a network, reading
 * them one after another would take longer than computing the slice. */
static muster_status prepare(row_reader *self, const segment_set *from, const row_run *runs,
                             size_t count, muster_error *error)
{
    for (const row_run *run = runs; run < runs + count; run++) {
        if (run->slot >= ROW_READER_SLOTS || run->rows == 0) {
            return FAIL(error, MUSTER_IO, "a job's list of rows is malformed");
        }
        while (self->slots.count <= run->slot) {
            TRY(ARRAY_APPEND(&self->slots, &(kept_piece){0}, 1, error));
        }
        if (!holds(&self->slots.at[run->slot], from, run->place)) {
            segments_prefetch(from, run->place);
        }
    }
    return MUSTER_OK;
}

static muster_status fill(kept_piece *slot, const segment_set *from, piece_place place,
                          muster_error *error)
{
    slot->rows = 0;
    slot->place = (piece_place){0};
    TRY(slot->starts == NULL ? ALLOCATE(&slot->starts, PIECE_MAX_ROWS + 1, error) : MUSTER_OK);
    TRY(segments_read_piece(from, place, &slot->bytes, &slot->content, error));
    slot->rows = piece_find_rows(&slot->content, from->dictionary, slot->starts);
    slot->id = from->label.id;
    slot->place = place;
    return MUSTER_OK;
}

static muster_status unpack_run(const kept_piece *slot, const segment_set *from, const row_run *run,
                                byte_array *out, muster_error *error)
{
    for (uint64_t rows = run->rows; rows != 0;) {
        /* Adding a set's lowest bit clears its lowest stretch of neighbours. */
        const uint64_t later = rows & (rows + (rows & -rows));
        const size_t first = run->first + bits_lowest(rows);
        const size_t end = first + bits_count(rows ^ later);
        if (end > slot->rows) {
            return segments_fail_damaged(from, run->place, error);
        }
        const packed_rows part = piece_part(&slot->content, slot->starts[first], slot->starts[end]);
        TRY(ARRAY_RESERVE(out, out->count + part.words * sizeof(uint64_t), error));
        piece_unpack(&part, from->dictionary, (uint64_t *)(out->at + out->count));
        out->count += part.words * sizeof(uint64_t);
        rows = later;
    }
    return MUSTER_OK;
}

muster_status row_reader_read(row_reader *self, const segment_set *from, span runs, byte_array *out,
                              muster_error *error)
{
    assert(segments_are_named(from));
    const row_run *first = (const row_run *)runs.data;
    const size_t count = runs.size / sizeof *first;
    TRY(prepare(self, from, first, count, error));
    for (const row_run *run = first; run < first + count; run++) {
        kept_piece *slot = &self->slots.at[run->slot];
        TRY(holds(slot, from, run->place) ? MUSTER_OK : fill(slot, from, run->place, error));
        TRY(unpack_run(slot, from, run, out, error));
    }
    return MUSTER_OK;
}

void row_reader_free(row_reader *self)
{
    for (size_t i = 0; i < self->slots.count; i++) {
        free(self->slots.at[i].bytes.at);
        free(self->slots.at[i].starts);
    }
    free(self->slots.at);
    *self = (row_reader){0};
}
