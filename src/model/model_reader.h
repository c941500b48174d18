/* One pass over one model file. The checksum is of the very bytes that are kept, so a file that is
 * overwritten meanwhile gives the old content, the new one or an error. */
#ifndef MUSTER_MODEL_MODEL_READER_H
#define MUSTER_MODEL_MODEL_READER_H

#include "base/hash.h"
#include "model/sorted_ids.h"

/* Starts as all zeros. */
typedef struct {
    XXH3_state_t hash; /* Of the bytes so far. */
    file from;         /* Its name is set even if it is not open. */
    const char *bytes; /* The whole file, in place of `from`, or NULL. */
    uint64_t size;     /* Of the file, when it was opened. */
    uint64_t offset;   /* Of the next byte to read. */
    json_t *stored;    /* The header's metadata, in which every value is a string. */
    json_t *tensors;   /* The rest of the header. */
    uint64_t checksum; /* What the header says that the hash comes to. */
    long version;      /* Of the file's format. */
} model_reader;

/* Opens a file and reads its header. One that cannot be opened, or has a later format, is
 * MUSTER_INVALID. Close `self` even after a failure. */
MUST_USE muster_status model_reader_open(model_reader *self, const char *name, muster_error *error);

/* The same for the bytes of a file, which it borrows. Messages call it `name`. */
MUST_USE muster_status model_reader_open_bytes(model_reader *self, span bytes, const char *name,
                                               muster_error *error);

/* The JSON value that the metadata holds under `key`, or NULL. The caller owns it. */
json_t *model_reader_parse(const model_reader *self, const char *key);

/* Fails unless the tensors of `layout` fill the rest of the file. It comes before any is read. */
MUST_USE muster_status model_reader_check_size(const model_reader *self, const model_layout *layout,
                                               muster_error *error);

/* Reads the next `size` bytes, into `out` unless that is NULL. */
MUST_USE muster_status model_reader_take(model_reader *self, void *out, uint64_t size,
                                         muster_error *error);

/* Reads the tensors of `count` ids, which come next, and makes no index. */
MUST_USE muster_status model_reader_take_ids(model_reader *self, const graph *of, uint64_t count,
                                             bool keeps_state, sorted_ids *out,
                                             muster_error *error);

/* Reads the dense weights, which come next, into aligned memory that the caller frees. */
MUST_USE muster_status model_reader_take_dense(model_reader *self, const graph *of, float **out,
                                               muster_error *error);

/* Reads past the rest, and is MUSTER_DAMAGED unless the file matches its checksum. */
MUST_USE muster_status model_reader_finish(model_reader *self, muster_error *error);

/* Gives `status` back. If that is MUSTER_DAMAGED, the message then names the file. */
MUST_USE muster_status model_reader_explain(const model_reader *self, muster_status status,
                                            muster_error *error);

void model_reader_close(model_reader *self);

#endif
