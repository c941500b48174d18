#include "input/table_batches.h"

#include "base/thread.h"

#define PIECE_CELLS ((size_t)256 << 10)
#define USUAL_VALUE_BYTES 8

struct kept_batches {
    ARRAY(arrow_array) held; /* The first batches, as the stream gave them. */
    file rest;               /* The others, as pieces. It is open only if there are any. */
    uint64_t rest_bytes;
};

/* A piece is a copy of some rows. It begins with this, and each column then has a bitmap of the
 * values that are not null, and either its values as they were or offsets and their text. Each of
 * those is padded to 8 bytes. */
typedef struct {
    uint64_t size; /* Of the whole piece, in bytes. */
    int64_t rows;
} piece_head;

/* The arrays that point into a piece. */
typedef struct {
    byte_array bytes;
    arrow_array **children;
    struct {
        arrow_array array;
        const void *buffers[3];
    } columns[];
} piece_arrays;

/* A batch of the stream, which is released under its table's lock. */
typedef struct {
    arrow_array array;
    arrow_table *table;
} streamed_batch;

static bool is_copied_as_text(const arrow_column *column)
{
    return arrow_column_is_list(column) || column->index.kind != ARROW_ABSENT ||
           arrow_column_is_text(column) || column->value.width == 0;
}

/* Appends `size` zeros, and then enough to end on a multiple of 8. */
static muster_status add_zeros(byte_array *out, size_t size, muster_error *error)
{
    const size_t end = round_up(out->count + size, 8);
    TRY(ARRAY_RESERVE(out, end, error));
    memset(out->at + out->count, 0, end - out->count);
    out->count = end;
    return MUSTER_OK;
}

static muster_status copy_column(const table_pass *self, const arrow_array *batch, size_t index,
                                 int64_t first, size_t rows, byte_array *out, muster_error *error)
{
    arrow_column *column = &self->table->columns[index];
    const arrow_array *array = batch->children[index];
    const bool is_text = is_copied_as_text(column);
    const size_t bitmap_at = out->count;
    TRY(add_zeros(out, divide_up(rows, 8), error));
    const size_t offsets_at = out->count;
    TRY(add_zeros(out, is_text ? (rows + 1) * sizeof(int64_t) : 0, error));
    const size_t values_at = out->count;
    for (size_t row = 0; row < rows; row++) {
        const int64_t at = first + (int64_t)row;
        if (column->value.kind != ARROW_NULL && !arrow_is_null(batch, at) &&
            !arrow_is_null(array, batch->offset + at)) {
            ((uint8_t *)out->at)[bitmap_at + row / 8] |= (uint8_t)(1 << row % 8);
            TRY(is_text
                    ? arrow_column_spell(column, array, batch->offset + at, self->rules, out, error)
                    : MUSTER_OK);
        }
        if (is_text) {
            ((uint64_t *)(out->at + offsets_at))[row + 1] = out->count - values_at;
        }
    }
    if (!is_text) {
        const size_t start = (size_t)(array->offset + batch->offset + first) * column->value.width;
        TRY(ARRAY_APPEND(out, (const char *)array->buffers[1] + start, rows * column->value.width,
                         error));
    }
    return add_zeros(out, 0, error);
}

/* Makes `out` the piece of `rows` rows of the batch from `first` on. */
static muster_status make_piece(const table_pass *self, const arrow_array *batch, int64_t first,
                                size_t rows, byte_array *out, muster_error *error)
{
    out->count = 0;
    TRY(add_zeros(out, sizeof(piece_head), error));
    for (size_t i = 0; i < self->table->names.count; i++) {
        TRY(copy_column(self, batch, i, first, rows, out, error));
    }
    *(piece_head *)out->at = (piece_head){.size = out->count, .rows = (int64_t)rows};
    return MUSTER_OK;
}

static void release_piece(arrow_array *array)
{
    piece_arrays *self = array->private_data;
    free(self->bytes.at);
    free(self->children);
    free(self);
}

/* Makes a batch of `piece`, which it takes. */
static muster_status open_piece(const arrow_table *table, byte_array *piece, shared_batch **out,
                                muster_error *error)
{
    const size_t count = table->names.count;
    AUTO_FREE arrow_column *types = NULL;
    TRY(ALLOCATE(&types, count, error));
    piece_arrays *made = calloc(1, sizeof *made + count * sizeof *made->columns);
    if (made == NULL || ALLOCATE(&made->children, count, error) != MUSTER_OK) {
        free(made);
        return FAIL_MEMORY(error);
    }
    made->bytes = *piece;
    *piece = (byte_array){0};
    const int64_t rows = ((const piece_head *)made->bytes.at)->rows;
    const char *at = made->bytes.at + sizeof(piece_head);
    for (size_t i = 0; i < count; i++) {
        const void **buffers = made->columns[i].buffers;
        types[i] = table->columns[i];
        buffers[0] = at;
        buffers[1] = at += round_up(divide_up((size_t)rows, 8), 8);
        size_t size = (size_t)rows * types[i].value.width;
        if (is_copied_as_text(&types[i])) {
            types[i].list = types[i].index = (arrow_type){0};
            types[i].value = (arrow_type){.kind = ARROW_TEXT, .width = sizeof(int64_t)};
            size = arrow_unsigned_at(at, sizeof(int64_t), rows);
            buffers[2] = at += (size_t)(rows + 1) * sizeof(int64_t);
        }
        at += round_up(size, 8);
        made->children[i] = &made->columns[i].array;
        *made->children[i] =
            (arrow_array){.length = rows, .null_count = -1, .n_buffers = 3, .buffers = buffers};
    }
    arrow_array whole = {.length = rows,
                         .n_children = (int64_t)count,
                         .children = made->children,
                         .release = release_piece,
                         .private_data = made};
    return batch_create(&whole, types, NULL, out, error);
}

static void release_array(arrow_array *array)
{
    if (array->release != NULL) {
        array->release(array);
    }
}

static void release_streamed(arrow_array *array)
{
    AUTO_FREE streamed_batch *self = array->private_data;
    LOCK_SCOPE(&self->table->lock);
    release_array(&self->array);
}

static void release_nothing(arrow_array *array)
{
}

/* Leaves `out` empty after the last batch. The caller releases it even after a failure. */
static muster_status read_stream(table_pass *self, arrow_array *out, muster_error *error)
{
    arrow_table *table = self->table;
    if (self->taken++ == 0 && table->is_begun) {
        return FAIL(error, MUSTER_INVALID, "%s can be read only once", table->name.text);
    }
    table->is_begun = true;
    TRY(job_events_check(self->events, error));
    AUTO_FREE streamed_batch *next = NULL;
    TRY(ALLOCATE(&next, 1, error));
    {
        LOCK_SCOPE(&table->lock);
        const int cause = table->stream.get_next(&table->stream, &next->array);
        if (cause != 0) {
            return arrow_stream_fail(&table->stream, table->name.text, cause, error);
        }
        if (next->array.release == NULL) {
            arrow_stream_release(&table->stream);
            /* The cause of a stop may also have ended it, which must not pass for all the data. */
            return job_events_check(self->events, error);
        }
    }
    self->rows += (uint64_t)next->array.length;
    next->table = table;
    *out = next->array;
    out->release = release_streamed;
    out->private_data = next;
    next = NULL;
    return batch_check(out, table->columns, table->names.count, table->name.text, error);
}

static muster_status read_piece(table_pass *self, shared_batch **out, muster_error *error)
{
    piece_head head;
    SCOPED(byte_array_free) byte_array piece = {0};
    TRY(file_read_at(&self->kept->rest, self->offset, &head, sizeof head, error));
    TRY(ARRAY_RESERVE(&piece, head.size, error));
    TRY(file_read_at(&self->kept->rest, self->offset, piece.at, head.size, error));
    self->offset += head.size;
    return open_piece(self->table, &piece, out, error);
}

muster_status table_pass_next(table_pass *self, const shared_batch *earlier, shared_batch **out,
                              muster_error *error)
{
    *out = NULL;
    SCOPED(release_array) arrow_array next = {0};
    if (self->kept == NULL) {
        TRY(read_stream(self, &next, error));
    } else if (self->taken < self->kept->held.count) {
        next = self->kept->held.at[self->taken++];
        next.release = release_nothing;
    } else if (self->offset < self->kept->rest_bytes) {
        return read_piece(self, out, error);
    }
    if (next.release == NULL) {
        return MUSTER_OK;
    }
    if (next.null_count == 0 || next.buffers[0] == NULL || next.length == 0) {
        return batch_create(&next, self->table->columns, earlier, out, error);
    }
    /* Whole rows may be null. In a copy, their cells are. */
    SCOPED(byte_array_free) byte_array piece = {0};
    TRY(make_piece(self, &next, 0, (size_t)next.length, &piece, error));
    return open_piece(self->table, &piece, out, error);
}

/* About how much memory `batch` takes beyond `earlier`. That of a column which cannot be read is
 * unknown, so it counts as too much. */
static uint64_t added_bytes(const arrow_table *table, const arrow_array *batch,
                            const arrow_array *earlier)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < table->names.count; i++) {
        const arrow_column *column = &table->columns[i];
        const arrow_array *array = batch->children[i];
        if (column->fault[0] != '\0') {
            return UINT64_MAX;
        }
        bytes +=
            sizeof *array + (uint64_t)batch->length * USUAL_VALUE_BYTES +
            (batch->length > 0 ? arrow_column_extent(column, array, batch->offset, batch->length)
                               : 0);
        const arrow_array *entries = arrow_column_is_list(column) ? NULL : array->dictionary;
        if (entries != NULL && entries->length > 0 &&
            !arrow_is_same_array(entries, earlier->children[i]->dictionary)) {
            const arrow_column plain = {.value = column->value};
            bytes += (uint64_t)entries->length * USUAL_VALUE_BYTES +
                     arrow_column_extent(&plain, entries, 0, entries->length);
        }
    }
    return bytes;
}

static muster_status write_pieces(const table_pass *self, const arrow_array *batch,
                                  kept_batches *to, muster_error *error)
{
    SCOPED(byte_array_free) byte_array piece = {0};
    const size_t most = divide_up(PIECE_CELLS, self->table->names.count);
    for (int64_t first = 0; first < batch->length; first += (int64_t)most) {
        TRY(job_events_check(self->events, error));
        TRY(make_piece(self, batch, first, MIN(most, (size_t)(batch->length - first)), &piece,
                       error));
        TRY(file_write(&to->rest, piece.at, piece.count, error));
        to->rest_bytes += piece.count;
    }
    return MUSTER_OK;
}

muster_status table_pass_keep(table_pass *self, uint64_t *room, const char *directory,
                              kept_batches **out, muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    kept_batches *kept = *out;
    for (;;) {
        SCOPED(release_array) arrow_array next = {0};
        TRY(read_stream(self, &next, error));
        if (next.release == NULL) {
            return MUSTER_OK;
        }
        const size_t count = kept->held.count;
        const uint64_t bytes =
            count > 0 ? added_bytes(self->table, &next, &kept->held.at[count - 1]) : 0;
        if (!kept->rest.is_open && bytes <= *room) {
            TRY(ARRAY_APPEND(&kept->held, &next, 1, error));
            next.release = NULL;
            *room -= bytes;
            continue;
        }
        TRY(kept->rest.is_open ? MUSTER_OK : file_scratch(&kept->rest, directory, error));
        TRY(write_pieces(self, &next, kept, error));
    }
}

void kept_batches_free(kept_batches *self)
{
    if (self == NULL) {
        return;
    }
    for (size_t i = 0; i < self->held.count; i++) {
        release_array(&self->held.at[i]);
    }
    free(self->held.at);
    file_close(&self->rest);
    free(self);
}
