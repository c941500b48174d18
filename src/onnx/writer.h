/* Writes a graph as an ONNX file. If it is too large for one, its weights go to a second file. */
#ifndef MUSTER_ONNX_WRITER_H
#define MUSTER_ONNX_WRITER_H

#include "base/file.h"
#include "onnx/builder.h"

/* Readers of protocol buffers refuse a message of 2 GiB. This leaves them a margin. */
#define ONNX_MAX_BYTES ((uint64_t)2000000000)

/* All borrowed. */
typedef struct {
    const char *description; /* The model's doc_string. */
    const file *out;         /* Where the graph is written. */
    /* The path that `out` will have, or NULL if it is a pipe or a device. */
    const char *target;
    uint64_t max_bytes; /* The most that `out` may hold. Only tests lower it from ONNX_MAX_BYTES. */
} onnx_file;

/* Sets `data_file` to the path of the second file, or to "" if none is needed. That file is
 * TARGET.CHECKSUM.data and is complete before the graph is written. Since other weights get another
 * name, no graph is ever found with the weights of a different export. */
MUST_USE muster_status onnx_write(onnx_builder *b, const onnx_file *to, path *data_file,
                                  muster_error *error);

#endif
