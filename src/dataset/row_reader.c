#include "dataset/row_reader.h"

#define NO_BLOCK UINT64_MAX

/* A piece that has been read and checked. */
typedef struct {
    byte_array bytes;                     /* As they are stored. */
    packed_rows content;                  /* It borrows from `bytes`. */
    row_start starts[PIECE_MAX_ROWS + 1]; /* Of its rows, and one for the end. */
} kept_piece;

/* What a slot of a reader holds. */
typedef struct kept_block {
    uint64_t number;          /* Or NO_BLOCK. */
    uint64_t prefetched;      /* The block that was last asked for, or NO_BLOCK. */
    ARRAY(kept_piece) pieces; /* The block's, and any that an earlier block has left. */
} kept_block;

/* The slot of a block is the number of its stretch, since a shuffled window has one block of each.
 * Rows that are not shuffled never return to a block, so one slot does for them. */
static uint64_t blocks_per_slot(const order *of)
{
    return of->shuffles ? order_window_count(of->set.data) : UINT64_MAX;
}

/* Makes the slots that the rows use, and asks for all their blocks at once. Over a network, reading
 * them one after another would take longer than computing the slice. */
static muster_status prefetch(row_reader *self, muster_error *error)
{
    const order *rows = &self->order;
    const dataset *data = rows->set.data;
    const uint64_t per_slot = blocks_per_slot(rows);
    for (size_t i = 0; i < rows->batch.count; i++) {
        const uint64_t block = rows->numbers.at[i] / DATASET_BLOCK_ROWS;
        while (self->slots.count <= block / per_slot) {
            const kept_block empty = {.number = NO_BLOCK, .prefetched = NO_BLOCK};
            TRY(ARRAY_APPEND(&self->slots, &empty, 1, error));
        }
        kept_block *slot = &self->slots.at[block / per_slot];
        if (slot->number != block && slot->prefetched != block) {
            slot->prefetched = block;
            for (uint64_t piece = data->block_pieces.at[block];
                 piece < data->block_pieces.at[block + 1]; piece++) {
                segments_prefetch(&data->segments, data->pieces.at[piece].place);
            }
        }
    }
    return MUSTER_OK;
}

static muster_status fetch(kept_block *slot, const dataset *data, uint64_t block,
                           muster_error *error)
{
    const piece_entry *entries = data->pieces.at + data->block_pieces.at[block];
    const size_t count = data->block_pieces.at[block + 1] - data->block_pieces.at[block];
    slot->number = NO_BLOCK;
    while (slot->pieces.count < count) {
        TRY(ARRAY_APPEND(&slot->pieces, &(kept_piece){0}, 1, error));
    }
    for (size_t i = 0; i < count; i++) {
        kept_piece *piece = &slot->pieces.at[i];
        TRY(segments_read_piece(&data->segments, entries[i].place, &piece->bytes, &piece->content,
                                error));
        if (piece_find_rows(&piece->content, data->segments.dictionary, piece->starts) !=
            entries[i].rows) {
            return segments_fail_damaged(&data->segments, entries[i].place, error);
        }
    }
    slot->number = block;
    return MUSTER_OK;
}

/* Appends the row numbers[0], which is in `slot`, and those of the next `most` that follow it in
 * its piece. Sets *count to how many that makes. */
static muster_status unpack_run(const kept_block *slot, const row_set *set, const uint64_t *numbers,
                                size_t most, u64_array *out, size_t *count, muster_error *error)
{
    const dataset *data = set->data;
    const piece_entry *entry = data->pieces.at + data->block_pieces.at[slot->number];
    const kept_piece *piece = slot->pieces.at;
    size_t first = numbers[0] % DATASET_BLOCK_ROWS;
    for (; first >= entry->rows; piece++) {
        first -= entry++->rows;
    }
    size_t rows = 1;
    while (rows < MIN(most, entry->rows - first) && numbers[rows] == numbers[0] + rows) {
        rows++;
    }
    const packed_rows run =
        piece_part(&piece->content, piece->starts[first], piece->starts[first + rows]);
    TRY(ARRAY_RESERVE(out, out->count + run.words, error));
    uint64_t *row = out->at + out->count;
    piece_unpack(&run, data->segments.dictionary, row);
    out->count += run.words;
    for (size_t i = 0; set->part != COUNTS_WHOLE && i < rows; i++, row += row_words(row)) {
        row_set_weigh(set, numbers[i], row);
    }
    *count = rows;
    return MUSTER_OK;
}

muster_status row_reader_read(row_reader *self, uint64_t epoch, uint64_t position, size_t count,
                              u64_array *out, muster_error *error)
{
    order *rows = &self->order;
    TRY(order_seek(rows, epoch, position, error));
    TRY(order_next(rows, count, error));
    TRY(prefetch(self, error));
    const uint64_t per_slot = blocks_per_slot(rows);
    for (size_t done = 0, added; done < rows->batch.count; done += added) {
        const uint64_t block = rows->numbers.at[done] / DATASET_BLOCK_ROWS;
        kept_block *slot = &self->slots.at[block / per_slot];
        TRY(slot->number == block ? MUSTER_OK : fetch(slot, rows->set.data, block, error));
        TRY(unpack_run(slot, &rows->set, rows->numbers.at + done, rows->batch.count - done, out,
                       &added, error));
    }
    return MUSTER_OK;
}

void row_reader_free(row_reader *self)
{
    for (size_t i = 0; i < self->slots.count; i++) {
        kept_block *slot = &self->slots.at[i];
        for (size_t piece = 0; piece < slot->pieces.count; piece++) {
            free(slot->pieces.at[piece].bytes.at);
        }
        free(slot->pieces.at);
    }
    free(self->slots.at);
    order_free(&self->order);
    *self = (row_reader){0};
}
