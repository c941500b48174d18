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
    while (count > 0) {
        const row_run *runs = self->runs.at + cursor->next;
        size_t whole = 0;
        for (; cursor->taken == 0 && count > 0 && runs[whole].count <= count; whole++) {
            count -= runs[whole].count;
        }
        TRY(ARRAY_APPEND(out, (const char *)runs, whole * sizeof *runs, error));
        cursor->next += whole;
        if (count > 0) {
            assert(cursor->next < self->runs.count);
            row_run part = runs[whole];
            part.first += (uint8_t)cursor->taken;
            part.count = (uint8_t)MIN(part.count - cursor->taken, count);
            TRY(ARRAY_APPEND(out, (const char *)&part, sizeof part, error));
            count -= part.count;
            cursor->taken = (cursor->taken + part.count) % runs[whole].count;
            cursor->next += cursor->taken == 0;
        }
    }
    return MUSTER_OK;
}

static piece_place place_of(const row_run *run)
{
    return (piece_place){.offset = run->position & bits_below(ROW_RUN_OFFSET_BITS),
                         .bytes = run->bytes,
                         .segment = (uint32_t)(run->position >> ROW_RUN_OFFSET_BITS)};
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
        if (run->slot >= ROW_READER_SLOTS || run->count == 0) {
            return FAIL(error, MUSTER_IO, "a job's list of rows is malformed");
        }
        while (self->slots.count <= run->slot) {
            TRY(ARRAY_APPEND(&self->slots, &(kept_piece){0}, 1, error));
        }
        if (!holds(&self->slots.at[run->slot], from, place_of(run))) {
            segments_prefetch(from, place_of(run));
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
    const size_t end = (size_t)run->first + run->count;
    if (end > slot->rows) {
        return segments_fail_damaged(from, place_of(run), error);
    }
    const packed_rows part =
        piece_part(&slot->content, slot->starts[run->first], slot->starts[end]);
    TRY(ARRAY_RESERVE(out, out->count + part.words * sizeof(uint64_t), error));
    piece_unpack(&part, from->dictionary, (uint64_t *)(out->at + out->count));
    out->count += part.words * sizeof(uint64_t);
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
        TRY(holds(slot, from, place_of(run)) ? MUSTER_OK : fill(slot, from, place_of(run), error));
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
