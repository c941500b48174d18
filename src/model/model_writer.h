/* Writes a model file, piece by piece and from many threads. */
#ifndef MUSTER_MODEL_MODEL_WRITER_H
#define MUSTER_MODEL_MODEL_WRITER_H

#include "base/pool.h"
#include "forest/bins.h"
#include "model/model_format.h"
#include "table/entry.h"

/* Starts as all zeros. */
typedef struct {
    file file;
    model_layout layout;
    uint64_t header_end;
    pool *threads;     /* The caller may set it, for model_writer_seal() to use. */
    uint64_t checksum; /* Of the file, once it is sealed. */
} model_writer;

/* Creates the file and writes its header and `extras`, which may be NULL. Each member of `metadata`
 * is stored as its JSON text. They decide the format, as model_version_of() says, and format 1 has
 * no extras. With a `name` of NULL, the caller has opened `file`, and sees to its size. */
MUST_USE muster_status model_writer_open(model_writer *self, const char *name, const graph *of,
                                         uint64_t ids, const tensor_list *extras, json_t *metadata,
                                         muster_error *error);

/* Writes `count` ids from number `first` on. Keys must ascend over the whole file. Refuses a weight
 * that is not finite. If `mass` is not 0, each id gets its average at that
 * mass (table/average.h). */
MUST_USE muster_status model_writer_ids(const model_writer *self, const entry_rules *rules,
                                        double mass, uint64_t first, const entry *const *entries,
                                        size_t count, muster_error *error);

/* Call it once a shard's ids have been written. Now and then it starts the disk on all so far. */
void model_writer_end_shard(const model_writer *self, size_t shard);

/* Writes all the ids at once, from the `tensors` of sorted_ids that have the optimizer's state. */
MUST_USE muster_status model_writer_id_tensors(const model_writer *self, const void *tensors,
                                               muster_error *error);

/* Writes all the ids of a forest. Each has its code as its weight, and zeros as its state. */
MUST_USE muster_status model_writer_codes(const model_writer *self, const binning *ids,
                                          muster_error *error);

/* Writes `count` dense weights from number `first` on. Refuses one that is not finite. */
MUST_USE muster_status model_writer_dense(const model_writer *self, size_t first,
                                          const float *weights, size_t count, muster_error *error);

/* Adds the checksum, and starts the disk on the file. It is then whole, but not durable. */
MUST_USE muster_status model_writer_seal(model_writer *self, muster_error *error);

/* Seals, syncs and closes. */
MUST_USE muster_status model_writer_finish(model_writer *self, muster_error *error);

/* Closes the file of a writer that has not been finished. */
static inline void model_writer_close(model_writer *self)
{
    file_close(&self->file);
}

#endif
