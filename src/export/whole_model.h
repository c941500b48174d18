/* Writes the parameters of a checkpoint, or of a store in memory, as one model file. Each thread
 * works on one shard at a time. */
#ifndef MUSTER_EXPORT_WHOLE_MODEL_H
#define MUSTER_EXPORT_WHOLE_MODEL_H

#include "base/pool.h"
#include "checkpoint/manifest.h"
#include "model/model_format.h"
#include "table/store.h"

/* What a model is made from. Everything is borrowed. */
typedef struct {
    const manifest *from;      /* The checkpoint. */
    const store *held;         /* If not NULL, whole_model_write() reads this in place of `from`. */
    const store_plan *plan;    /* Of the stores that wrote it. */
    const graph *graph;        /* The model's. */
    const tensor_list *extras; /* Go into the file as they are. */
    pool *threads;             /* NULL to work on the calling thread. */
} model_origin;

/* Everything is borrowed. */
typedef struct {
    const model_origin *origin;
    const char *name;      /* Of the file to create. */
    json_t *metadata;      /* As model_writer_open() takes it. */
    uint64_t expire_after; /* Ids that so many runs have left idle are dropped. Or UINT64_MAX. */
    bool is_followed;      /* The entries do not count idle runs, so every id gets 0. */
    /* May be NULL. Runs once the file is written, while the disk takes it. The origin's threads are
     * free by then. Its failure is the write's. */
    muster_status (*while_syncing)(void *context, muster_error *error);
    void *context; /* The first argument of that. */
} whole_model_request;

/* Describes a file that has been written. */
typedef struct {
    uint64_t ids;      /* How many it has rows for. */
    uint64_t checksum; /* The one in its header. */
    uint64_t bytes;    /* Its size. */
} written_model;

/* The file is synced on return. */
MUST_USE muster_status whole_model_write(const whole_model_request *request, written_model *out,
                                         muster_error *error);

#endif
