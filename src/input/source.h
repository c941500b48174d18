/* One input file or object in S3 as UTF-8 bytes: decompressed if it is gzip or zstd, converted if
 * asked. */
#ifndef MUSTER_INPUT_SOURCE_H
#define MUSTER_INPUT_SOURCE_H

#include "input/input.h"
#include "lake/loader.h"

typedef struct source source;

/* Borrows `from`, and `lake` for an object. Close *out even after a failure. */
MUST_USE muster_status source_open(const input *from, size_t index, lake_pass *lake, source **out,
                                   muster_error *error);

/* The file as the Arrow module takes it, but for the session. If its `format` is columnar, it has
 * no text to read. */
lake_file source_columnar(const source *self);

/* Appends about `size` bytes to `text`, whose capacity must allow it, or sets *ended. */
MUST_USE muster_status source_read(source *self, byte_array *text, size_t size, bool *ended,
                                   muster_error *error);

/* If the rest of the text is just the bytes of a file that can be read at any offset, returns that
 * file's descriptor and sets *offset to where the rest begins. Otherwise returns -1. */
int source_tell(const source *self, uint64_t *offset);

/* Passes over `size` bytes of such a file. */
MUST_USE muster_status source_skip(source *self, size_t size, muster_error *error);

/* The memory that decompression has come to use, which is mostly zstd's window. */
uint64_t source_window_bytes(const source *self);

/* Accepts NULL. */
void source_close(source *self);

#endif
