#include "input/source.h"

#include "listing/signature.h"

#include <errno.h>
#include <iconv.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#define STAGE_BYTES ((size_t)128 << 10)

/* Bytes that one stage has produced and the next has not yet taken. */
typedef struct {
    char data[STAGE_BYTES];
    size_t from;
    size_t to;
} byte_queue;

struct source {
    const input *input;
    file file;                 /* Of an object in S3, it has only the name. */
    const lake_module *module; /* Set for such an object. */
    lake_object *object;
    bool can_seek;   /* It is not a pipe or a terminal. */
    uint64_t offset; /* Of the next byte to read from it, if so. */
    lake_format columnar;
    byte_queue stored;
    uint64_t expanded; /* How many bytes decompression has given. */

    bool is_gzip;
    z_stream gzip;
    ZSTD_DStream *zstd;
    bool inside_frame; /* The stream may not end here. */

    bool converts;
    iconv_t converter;
    byte_queue foreign;
    size_t lines; /* Converted so far. */
    char last;    /* The last byte that was converted. */
};

/* Gives the next `size` bytes of the file or the object, or fewer at the end. */
static muster_status read_stored(source *self, char *data, size_t size, size_t *count,
                                 muster_error *error)
{
    TRY(job_events_check(self->input->settings.events, error));
    TRY(self->object != NULL
            ? self->module->read_object(self->object, self->offset, data, size, count, error)
            : input_read(self->input, &self->file, data, size, count, error));
    self->offset += *count;
    return MUSTER_OK;
}

static muster_status refill_stored(source *self, muster_error *error)
{
    self->stored.from = 0;
    return read_stored(self, self->stored.data, STAGE_BYTES, &self->stored.to, error);
}

static muster_status open_stored(source *self, size_t index, lake_pass *lake, muster_error *error)
{
    const char *name = self->input->paths.items[index];
    if (!lake_is_url(name)) {
        TRY(input_open_file(self->input, index, &self->file, error));
        const off_t position = lseek(self->file.descriptor, 0, SEEK_CUR);
        self->can_seek = position >= 0;
        self->offset = (uint64_t)MAX(position, 0);
        return MUSTER_OK;
    }
    self->can_seek = true;
    self->file.name = path_format("%s", name);
    TRY(lake_pass_prepare(lake, name, error));
    self->module = lake->module;
    return self->module->open_object(lake->session, name, &self->input->files.at[index].version,
                                     &self->object, error);
}

/* Its footer is read first. */
static muster_status check_can_seek(const source *self, muster_error *error)
{
    return self->can_seek
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "%s is Parquet, ORC or Arrow IPC, which cannot be streamed from a pipe; name "
                      "the file itself",
                      self->file.name.text);
}

muster_status source_open(const input *from, size_t index, lake_pass *lake, source **out,
                          muster_error *error)
{
    TRY(ALLOCATE(out, 1, error));
    source *self = *out;
    self->input = from;
    const char *encoding = input_settings_of(from, index).encoding;
    if (encoding != NULL) {
        self->converter = iconv_open("UTF-8", encoding);
        self->converts = (intptr_t)self->converter != -1;
        if (!self->converts) {
            return FAIL(error, MUSTER_INVALID, "--encoding %s is not one that `iconv -l` lists",
                        encoding);
        }
    }
    TRY(open_stored(self, index, lake, error));
    TRY(refill_stored(self, error));
    const span start = {self->stored.data, self->stored.to};
    if (signature_is_gzip(start)) {
        self->is_gzip = inflateInit2(&self->gzip, 16 + MAX_WBITS) == Z_OK;
        return self->is_gzip ? MUSTER_OK : FAIL_MEMORY(error);
    }
    if (signature_is_zstd(start)) {
        self->zstd = ZSTD_createDStream();
        if (self->zstd == NULL) {
            return FAIL_MEMORY(error);
        }
        /* The reader counts the window against its own limit on memory. */
        ZSTD_DCtx_setParameter(self->zstd, ZSTD_d_windowLogMax,
                               ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
        return MUSTER_OK;
    }
    self->columnar = signature_columnar(self->file.name.text, start);
    return self->columnar != LAKE_NOT_COLUMNAR
               ? check_can_seek(self, error)
               : signature_check(self->file.name.text, start, error);
}

lake_file source_columnar(const source *self)
{
    return (lake_file){.name = self->file.name.text,
                       .format = self->columnar,
                       .object = self->object,
                       .descriptor = self->file.descriptor};
}

/* Decompresses from `stored` into `out`. Returns what is wrong, or NULL. */
static const char *expand_gzip(source *self, ZSTD_outBuffer *out)
{
    z_stream *stream = &self->gzip;
    stream->next_in = (Bytef *)self->stored.data + self->stored.from;
    stream->avail_in = (uInt)(self->stored.to - self->stored.from);
    stream->next_out = (Bytef *)out->dst + out->pos;
    stream->avail_out = (uInt)(out->size - out->pos);
    const int result = inflate(stream, Z_NO_FLUSH);
    self->stored.from = self->stored.to - stream->avail_in;
    out->pos = out->size - stream->avail_out;
    self->inside_frame = result != Z_STREAM_END;
    if (result == Z_STREAM_END) {
        inflateReset(stream); /* Another member may follow. */
    } else if (result != Z_OK && result != Z_BUF_ERROR) {
        return stream->msg != NULL ? stream->msg : zError(result);
    }
    return NULL;
}

/* Decompresses as expand_gzip() does. */
static const char *expand_zstd(source *self, ZSTD_outBuffer *out)
{
    ZSTD_inBuffer in = {
        .src = self->stored.data, .size = self->stored.to, .pos = self->stored.from};
    const size_t result = ZSTD_decompressStream(self->zstd, out, &in);
    self->stored.from = in.pos;
    self->inside_frame = result != 0;
    return ZSTD_isError(result) ? ZSTD_getErrorName(result) : NULL;
}

static muster_status read_compressed(source *self, ZSTD_outBuffer *out, muster_error *error)
{
    while (out->pos < out->size) {
        if (self->stored.from == self->stored.to) {
            TRY(refill_stored(self, error));
        }
        const bool at_end = self->stored.to == 0;
        if (at_end && !self->inside_frame) {
            break;
        }
        const size_t before = out->pos;
        const char *fault = self->is_gzip ? expand_gzip(self, out) : expand_zstd(self, out);
        if (fault == NULL && at_end && self->inside_frame && out->pos == before) {
            fault = "it is cut short";
        }
        if (fault != NULL) {
            return FAIL(error, MUSTER_INVALID, "%s is a damaged %s file: %s", self->file.name.text,
                        self->is_gzip ? "gzip" : "zstd", fault);
        }
    }
    return MUSTER_OK;
}

/* Gives `size` bytes, or fewer at the end. */
static muster_status read_plain(source *self, char *data, size_t size, size_t *count,
                                muster_error *error)
{
    if (self->is_gzip || self->zstd != NULL) {
        ZSTD_outBuffer out = {.dst = data, .size = size};
        TRY(read_compressed(self, &out, error));
        const bool is_start = self->expanded == 0;
        *count = out.pos;
        self->expanded += out.pos;
        return is_start ? signature_check(self->file.name.text, (span){data, out.pos}, error)
                        : MUSTER_OK;
    }
    const size_t held = MIN(size, self->stored.to - self->stored.from);
    memcpy(data, self->stored.data + self->stored.from, held);
    self->stored.from += held;
    *count = 0;
    /* A short first read was the end, and a terminal would wait again if asked. */
    if (self->stored.to == STAGE_BYTES) {
        TRY(read_stored(self, data + held, size - held, count, error));
    }
    *count += held;
    return MUSTER_OK;
}

/* Appends the conversion of `*in`, or with NULL whatever iconv still holds. Returns errno or 0. */
static int convert(source *self, char **in, size_t *left, byte_array *text, size_t *room)
{
    char *out = text->at + text->count;
    const int cause = iconv(self->converter, in, left, &out, room) == SIZE_MAX ? errno : 0;
    for (; text->at + text->count < out; text->count++) {
        const char byte = text->at[text->count];
        self->lines += byte == '\r' || (byte == '\n' && self->last != '\r');
        self->last = byte;
    }
    return cause;
}

static muster_status read_converted(source *self, byte_array *text, size_t room, bool *ended,
                                    muster_error *error)
{
    byte_queue *foreign = &self->foreign;
    for (;;) {
        char *in = foreign->data + foreign->from;
        size_t left = foreign->to - foreign->from;
        const int cause = convert(self, &in, &left, text, &room);
        foreign->from = foreign->to - left;
        if (cause == E2BIG) {
            return MUSTER_OK;
        }
        size_t count = 0;
        if (cause != EILSEQ) {
            memmove(foreign->data, in, left);
            TRY(read_plain(self, foreign->data + left, STAGE_BYTES - left, &count, error));
            foreign->from = 0;
            foreign->to = left + count;
        }
        if (count == 0 && left > 0) {
            return FAIL(error, MUSTER_INVALID,
                        "%s, line %zu: this is not %s text; check --encoding", self->file.name.text,
                        self->lines + 1, self->input->settings.encoding);
        }
        if (count == 0) { /* Some encodings hold a letter back in case an accent follows. */
            *ended = convert(self, NULL, NULL, text, &room) == 0;
            return MUSTER_OK;
        }
    }
}

muster_status source_read(source *self, byte_array *text, size_t size, bool *ended,
                          muster_error *error)
{
    *ended = false;
    if (self->converts) {
        return read_converted(self, text, size, ended, error);
    }
    size_t count;
    TRY(read_plain(self, text->at + text->count, size, &count, error));
    text->count += count;
    *ended = count < size;
    return MUSTER_OK;
}

int source_tell(const source *self, uint64_t *offset)
{
    const bool is_plain = self->file.is_open && !self->is_gzip && self->zstd == NULL &&
                          !self->converts && self->stored.from == STAGE_BYTES;
    *offset = self->offset;
    return is_plain && self->can_seek ? self->file.descriptor : -1;
}

muster_status source_skip(source *self, size_t size, muster_error *error)
{
    self->offset += size;
    return lseek(self->file.descriptor, (off_t)size, SEEK_CUR) >= 0
               ? MUSTER_OK
               : FAIL_SYSTEM(error, "read", self->file.name.text);
}

uint64_t source_window_bytes(const source *self)
{
    /* The window is allocated whole, but takes memory only as text fills it. */
    return self->zstd != NULL ? MIN(ZSTD_sizeof_DStream(self->zstd), self->expanded) : 0;
}

void source_close(source *self)
{
    if (self == NULL) {
        return;
    }
    if (self->is_gzip) {
        inflateEnd(&self->gzip);
    }
    if (self->converts) {
        iconv_close(self->converter);
    }
    ZSTD_freeDStream(self->zstd);
    if (self->object != NULL) {
        self->module->close_object(self->object);
    }
    file_close(&self->file);
    free(self);
}
