/* Reads the file of a key or a token, which a person may have pasted into an editor. */
#ifndef MUSTER_NET_SECRET_FILE_H
#define MUSTER_NET_SECRET_FILE_H

#include "base/array.h"
#include "base/text.h"

/* Loads the file into `storage`, and points `text` at what it holds, without a byte order mark or
 * white space at either end. A NUL follows that text. Every failure is MUSTER_INVALID. */
MUST_USE muster_status secret_file_read(const char *name, byte_array *storage, span *text,
                                        muster_error *error);

#endif
