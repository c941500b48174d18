/* Tells a file's format by its first bytes: text, a columnar one, or one that is not read. */
#ifndef MUSTER_LISTING_SIGNATURE_H
#define MUSTER_LISTING_SIGNATURE_H

#include "base/text.h"
#include "lake/module.h"

/* Whether `start` begins a stream of gzip, which Muster reads. */
bool signature_is_gzip(span start);

/* Whether `start` begins a stream of zstd, which Muster reads. */
bool signature_is_zstd(span start);

/* Whether a file's name has something before `extension`, which may be in any letter case. */
bool signature_has_extension(span name, const char *extension);

/* The columnar format, if any, of the file called `name` whose first bytes are `start`. */
lake_format signature_columnar(const char *name, span start);

/* Fails with the format's name and what to do, if `start` shows a format other than text. `start`
 * is the first bytes of the file called `name`, after any decompression. */
MUST_USE muster_status signature_check(const char *name, span start, muster_error *error);

#endif
