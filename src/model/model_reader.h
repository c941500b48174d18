/* One pass over one model file. The checksum is of the very bytes that are kept, so a file that is
 * overwritten meanwhile gives the old content, the new one or an error. */
#ifndef MUSTER_MODEL_MODEL_READER_H
#define MUSTER_MODEL_MODEL_READER_H

#include "base/hash.h"
#include "model/sorted_ids.h"

/* What a model is opened for, which decides how much of it is kept. All of it is checked. */
typedef enum {
    MODEL_INSPECTING, /* The metadata, schema, shape and number of ids. */
    MODEL_SCORING,    /* Also the keys, the weights and the extra tensors. */
    MODEL_TRAINING,   /* Also the optimizer's state. */
} model_use;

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

/* Where a file's tensors go. The caller frees all four, even after a failure. */
typedef struct {
    sorted_ids *ids;     /* Gets no index. */
    float **dense;       /* Aligned on a cache line. */
    tensor_list *extras; /* Lists the file's other tensors already, and gets their data. */
    pages *extra_memory; /* Holds that data. */
} tensor_places;

/* Reads all the tensors of a file of `count` ids. `use` is not MODEL_INSPECTING. */
MUST_USE muster_status model_reader_take_tensors(model_reader *self, const graph *of,
                                                 uint64_t count, model_use use, tensor_places out,
                                                 muster_error *error);

/* Reads past the rest, and is MUSTER_DAMAGED unless the file matches its checksum. */
MUST_USE muster_status model_reader_finish(model_reader *self, muster_error *error);

/* Gives `status` back. If that is MUSTER_DAMAGED, the message then names the file. */
MUST_USE muster_status model_reader_explain(const model_reader *self, muster_status status,
                                            muster_error *error);

void model_reader_close(model_reader *self);

#endif
