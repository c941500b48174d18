/* The last step of exporting a two-tower model: it gives the file its catalogue, which is the
 * items' vectors and, if there are many, their index. The bytes do not depend on the threads. */
#ifndef MUSTER_RECOMMEND_CATALOGUE_EXPORT_H
#define MUSTER_RECOMMEND_CATALOGUE_EXPORT_H

#include "base/job_events.h"
#include "base/pool.h"
#include "kernel/kernel.h"
#include "model/model_format.h"

/* All borrowed. */
typedef struct {
    const char *draft; /* A finished model file that has no catalogue. It is written again. */
    json_t *metadata;  /* What model_writer_open() was given for it. */
    const cpu_kernel *kernel;
    pool *threads;
    job_events *events; /* Is told what an index finds and costs. */
} catalogue_request;

/* The memory that catalogue_export() takes for a draft with these ids, extra tensors and items,
 * apart from each thread's pass through a tower. */
uint64_t catalogue_export_bytes(const graph *of, uint64_t ids, const tensor_list *extras,
                                size_t items);

MUST_USE muster_status catalogue_export(const catalogue_request *request, muster_error *error);

#endif
