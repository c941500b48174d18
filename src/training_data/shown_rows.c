#include "training_data/shown_rows.h"

#include "base/hash.h"
#include "cluster/wire.h"
#include "features/truth.h"

/* Of one label in one file. The coordinator lists only a few of them. */
#define MOST_SPELLINGS 256

/* Sets *is_new if the row is its file's first with some spelling of a label whose positive values
 * are named. Any other label has few spellings, and all are known. */
static muster_status find_new_spelling(row_recorder *self, scan_chunk *chunk, size_t row,
                                       const size_t *columns, bool *is_new, muster_error *error)
{
    for (size_t head = 0; head < self->layout->heads.count; head++) {
        u64_array *seen = &self->spellings[head];
        if (columns[head] == SCAN_NO_COLUMN || seen->count == MOST_SPELLINGS) {
            continue;
        }
        const span text = scan_text(chunk, row, columns[head]);
        const uint64_t hash = XXH3_64bits(text.data, text.size);
        size_t at = 0;
        while (at < seen->count && seen->at[at] != hash) {
            at++;
        }
        *is_new |= at == seen->count;
        TRY(at == seen->count ? ARRAY_APPEND(seen, &hash, 1, error) : MUSTER_OK);
    }
    return MUSTER_OK;
}

static muster_status write_row(row_recorder *self, scan_chunk *chunk, size_t row,
                               const uint64_t *words, muster_error *error)
{
    self->cells.count = self->sizes.count = 0;
    for (size_t column = 0; column < chunk->positions.count; column++) {
        const size_t before = self->cells.count;
        if (scan_has_column(chunk, column)) {
            const span text = scan_text(chunk, row, column);
            TRY(ARRAY_APPEND(&self->cells, text.data, text.size, error));
            TRY(ARRAY_APPEND(&self->cells, &(char){','}, 1, error));
        }
        TRY(ARRAY_APPEND(&self->sizes, &(uint32_t){(uint32_t)(self->cells.count - before)}, 1,
                         error));
    }
    Wire__ShownRow shown = WIRE__SHOWN_ROW__INIT;
    shown.number = chunk->first_row + row;
    shown.file = (uint32_t)self->file;
    shown.style = chunk->file.style;
    shown.words = wire_data(words, row_words(words) * sizeof *words);
    shown.cells = wire_bytes(&self->cells);
    shown.n_sizes = self->sizes.count;
    shown.sizes = self->sizes.at;
    Wire__SplitSummary summary = WIRE__SPLIT_SUMMARY__INIT;
    summary.n_rows = 1;
    summary.rows = &(Wire__ShownRow *){&shown};
    TRY(message_pack(&self->message, &summary.base, error));
    return file_write(self->out, self->message.at, self->message.count, error);
}

muster_status row_recorder_observe(void *recorder, scan_chunk *chunk, const encoded *rows,
                                   muster_error *error)
{
    row_recorder *self = recorder;
    const schema *layout = self->layout;
    const bool is_new_file = self->file != chunk->read.file;
    self->file = chunk->read.file;
    size_t columns[MAX_HEADS];
    for (size_t head = 0; head < layout->heads.count; head++) {
        self->spellings[head].count = is_new_file ? 0 : self->spellings[head].count;
        columns[head] = truth_positives(layout, head).count > 0
                            ? strings_find(&chunk->wanted->names, layout->heads.at[head].name)
                            : SCAN_NO_COLUMN;
    }
    const uint64_t *words = rows->words.at;
    for (size_t row = 0; row < chunk->rows.count; row++, words += row_words(words)) {
        bool is_shown = self->wanted_count > 0 && *self->wanted == chunk->first_row + row;
        if (is_shown) {
            self->wanted++;
            self->wanted_count--;
        }
        TRY(find_new_spelling(self, chunk, row, columns, &is_shown, error));
        TRY(is_shown ? write_row(self, chunk, row, words, error) : MUSTER_OK);
    }
    return MUSTER_OK;
}

void row_recorder_free(row_recorder *self)
{
    for (size_t head = 0; head < MAX_HEADS; head++) {
        free(self->spellings[head].at);
    }
    free(self->cells.at);
    free(self->sizes.at);
    free(self->message.at);
}

/* Makes `out` a chunk of that one row, whose cells have no quotes. */
static muster_status make_chunk(const Wire__ShownRow *shown, scan_chunk *out, muster_error *error)
{
    byte_array *text = &out->read.text;
    u32_array *bounds = &out->table.bounds;
    text->count = bounds->count = out->positions.count = out->rows.count = 0;
    TRY(ARRAY_APPEND(text, (const char *)shown->cells.data, shown->cells.len, error));
    TRY(ARRAY_APPEND(text, (char[CSV_SLACK]){0}, CSV_SLACK, error));
    TRY(ARRAY_APPEND(bounds, &(uint32_t){UINT32_MAX}, 1, error));
    uint64_t end = 0;
    for (size_t column = 0; column < shown->n_sizes; column++) {
        const bool is_there = shown->sizes[column] > 0;
        const uint32_t position = is_there ? (uint32_t)bounds->count - 1 : HEADER_ABSENT;
        end += shown->sizes[column];
        TRY(ARRAY_APPEND(&out->positions, &position, 1, error));
        TRY(ARRAY_APPEND(bounds, &(uint32_t){(uint32_t)end - 1}, is_there, error));
    }
    out->table.text = text->at;
    out->first_row = shown->number;
    out->file.style = (number_style)shown->style;
    return end == shown->cells.len ? ARRAY_APPEND(&out->rows, &(scan_row){0}, 1, error)
                                   : FAIL(error, MUSTER_DAMAGED, "a split's cells are malformed");
}

muster_status shown_rows_replay(const Wire__SplitSummary *summary, const input *from,
                                const encoder *encoding, const dataset_plan *plan,
                                muster_error *error)
{
    SCOPED(chunk_free)
    scan_chunk chunk = {.settings = &from->settings, .wanted = &encoding->wanted};
    for (size_t i = 0; i < summary->n_rows; i++) {
        const Wire__ShownRow *shown = summary->rows[i];
        const encoded row = {.words = {.at = (uint64_t *)shown->words.data,
                                       .count = shown->words.len / sizeof(uint64_t)},
                             .count = 1};
        if (shown->file >= from->paths.count || shown->n_sizes != encoding->wanted.names.count ||
            row.words.count == 0 ||
            !row_is_whole(row.words.at, row.words.count, &encoding->layout)) {
            return FAIL(error, MUSTER_DAMAGED, "a split's row is malformed");
        }
        TRY(make_chunk(shown, &chunk, error));
        chunk.file.name = input_name(from, shown->file);
        TRY(plan->observe(plan->observer, &chunk, &row, error));
    }
    return MUSTER_OK;
}
