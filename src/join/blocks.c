#include "join/blocks.h"

#include "base/checksum.h"
#include "base/machine.h"
#include "input/csv.h"
#include "join/joined.h"
#include "listing/join_files.h"

#define PENDING_BYTES ((size_t)128 << 10)

/* Puts `cell` last in the line with which `text` ends. */
static muster_status add_cell(byte_array *text, const char *cell, muster_error *error)
{
    text->at[text->count - 1] = ',';
    TRY(ARRAY_APPEND(text, cell, strlen(cell), error));
    return ARRAY_APPEND(text, "\n", 1, error);
}

muster_status block_writer_open(block_writer *self, const char *directory, const strings *columns,
                                bool marks_rows, registry *metrics, muster_error *error)
{
    self->metrics = metrics;
    self->marks_rows = marks_rows;
    self->directory = path_format("%s", directory);
    self->compressor = ZSTD_createCCtx();
    self->written = json_array();
    if (self->compressor == NULL || self->written == NULL) {
        return FAIL_MEMORY(error);
    }
    ZSTD_CCtx_setParameter(self->compressor, ZSTD_c_compressionLevel, 1);
    ZSTD_CCtx_setParameter(self->compressor, ZSTD_c_checksumFlag, 1);
    for (size_t i = 0; i < columns->count; i++) {
        TRY(csv_write_cell(&self->header, span_of(columns->items[i]), error));
        TRY(ARRAY_APPEND(&self->header, i + 1 < columns->count ? "," : "\n", 1, error));
    }
    XXH3_64bits_reset(&self->content);
    return marks_rows ? add_cell(&self->header, JOINED_MARK, error) : MUSTER_OK;
}

static muster_status compress(block_writer *self, ZSTD_EndDirective directive, muster_error *error)
{
    ZSTD_inBuffer in = {.src = self->pending.at, .size = self->pending.count};
    XXH3_64bits_update(&self->content, in.src, in.size);
    self->pending.count = 0;
    for (size_t left = 1; in.pos < in.size || (directive == ZSTD_e_end && left > 0);) {
        char bytes[PENDING_BYTES];
        ZSTD_outBuffer out = {.dst = bytes, .size = sizeof bytes};
        left = ZSTD_compressStream2(self->compressor, &out, &in, directive);
        if (ZSTD_isError(left)) {
            return FAIL_MEMORY(error);
        }
        TRY(file_write(&self->out, bytes, out.pos, error));
    }
    return MUSTER_OK;
}

static muster_status end_block(block_writer *self, muster_error *error)
{
    const size_t index = json_array_size(self->written);
    uint64_t size;
    uint64_t checksum;
    TRY(compress(self, ZSTD_e_end, error));
    TRY(file_size(&self->out, &size, error));
    TRY(checksum_of_file(&self->out, 0, size, &checksum, error));
    TRY(file_finish(&self->out, error));
    registry_set(self->metrics, "join_block_index", NULL, (double)index + 1);
    registry_time(self->metrics, "join_block_seconds", NULL, clock_ns() - self->begun_ns);
    json_t *record =
        json_pack("{ss sI sI ss so*}", "name", join_block_name(index).text, "rows",
                  (json_int_t)self->block_rows, "size", (json_int_t)size, "checksum",
                  text_hex(checksum).text, JOINED_MARK, self->is_unjoined ? json_false() : NULL);
    self->block_rows = 0;
    return json_array_append_new(self->written, record) == 0 ? MUSTER_OK : FAIL_MEMORY(error);
}

muster_status block_writer_add(block_writer *self, span line, muster_error *error)
{
    if (!self->out.is_open) {
        self->begun_ns = clock_ns();
        TRY(file_create(
            &self->out,
            path_join(self->directory.text, join_block_name(json_array_size(self->written)).text)
                .text,
            error));
        TRY(ARRAY_APPEND(&self->pending, self->header.at, self->header.count, error));
    }
    TRY(ARRAY_APPEND(&self->pending, line.data, line.size, error));
    if (self->marks_rows) {
        TRY(add_cell(&self->pending, self->is_unjoined ? "0" : "1", error));
    }
    self->rows++;
    if (++self->block_rows == BLOCK_ROWS) {
        return end_block(self, error);
    }
    return self->pending.count >= PENDING_BYTES ? compress(self, ZSTD_e_continue, error)
                                                : MUSTER_OK;
}

muster_status block_writer_begin_unjoined(block_writer *self, muster_error *error)
{
    TRY(self->out.is_open ? end_block(self, error) : MUSTER_OK);
    self->is_unjoined = true;
    return MUSTER_OK;
}

muster_status block_writer_finish(block_writer *self, uint64_t *content, muster_error *error)
{
    if (self->out.is_open) {
        TRY(end_block(self, error));
    }
    *content = XXH3_64bits_digest(&self->content);
    return MUSTER_OK;
}

void block_writer_close(block_writer *self)
{
    file_close(&self->out);
    ZSTD_freeCCtx(self->compressor);
    json_decref(self->written);
    free(self->header.at);
    free(self->pending.at);
}
