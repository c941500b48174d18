/* Muster's runtime, for programs of your own: ranks and barriers, a job farm, tables on parameter
 * servers, checkpoints and metrics. docs/runtime.md is the manual.
 *
 *     muster_run *run;
 *     muster_run_join(NULL, &run, &error);
 *     work(muster_run_rank(run), muster_run_size(run));
 *     muster_run_barrier(run, "worked", 0, &error);
 *     muster_run_finish(run, NULL, &error);
 *     muster_run_free(run);
 *
 * Rank 0 is the chief. Calls from several threads take turns, but stops, metrics, tables and the
 * chief's side of the farm do not wait for a barrier or for each other. A rank's first change to a
 * table does take a turn, unless a barrier or a checkpoint came before it. Once the run has failed,
 * every call gives its status and reason. `error` may be NULL. In a struct of options, set `size`
 * to its sizeof, and leave zero what should have its default. */
#ifndef MUSTER_RUN_H
#define MUSTER_RUN_H

#include <muster/muster.h>

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MUSTER_MAX_NAME 200                /* Bytes of UTF-8, in any name. */
#define MUSTER_MAX_BYTES ((size_t)1 << 30) /* In a setting, model, job, result or rank's state. */
#define MUSTER_NO_RANK (-1)                /* That of a worker that `muster worker` added. */
#define MUSTER_ANY_JOB UINT64_C(0)

/* Bytes that the caller owns, aligned as malloc()'s are. A NUL follows them. */
typedef struct {
    void *data;
    size_t size;
} muster_bytes;

/* Leaves `bytes` all zeros, which it also accepts. */
MUSTER_API void muster_bytes_free(muster_bytes *bytes);

/* Asked about twenty times a second while the main thread waits. True asks for a stop. */
typedef bool (*muster_interrupt)(void *user);

/* ---- The run ---- */

typedef struct muster_run muster_run;

typedef struct {
    size_t size;
    /* Such as {"out=run", "timeout=5s", "fresh", NULL}: the flags of `muster run` and `muster
     * worker`. Those commands' own, which come through the environment, win. */
    const char *const *flags;
    /* Without one, `muster run` prints the notes and warnings. A run calls it on a thread of its
     * own, where it may use the run but not free it. The finish waits until it has heard all. */
    muster_listener listener;
    muster_interrupt interrupt;
    void *user;
} muster_run_options;

/* Waits until the chief and the servers are there. `options` may be NULL. On success the caller
 * owns *out. On failure it is NULL. */
MUSTER_API MUSTER_MUST_USE muster_status muster_run_join(const muster_run_options *options,
                                                         muster_run **out, muster_error *error);

MUSTER_API int muster_run_rank(const muster_run *run);
MUSTER_API int muster_run_size(const muster_run *run);
MUSTER_API bool muster_run_has_gpu(const muster_run *run);

/* The chief publishes a setting, once for each name. The others wait for it. */
MUSTER_API MUSTER_MUST_USE muster_status muster_run_publish(muster_run *run, const char *name,
                                                            const void *data, size_t size,
                                                            muster_error *error);
MUSTER_API MUSTER_MUST_USE muster_status muster_run_setting(muster_run *run, const char *name,
                                                            muster_bytes *out, muster_error *error);

/* Waits until every rank is at a barrier of this name. MUSTER_TIMEOUT names those that are not, and
 * the call may then be repeated. A timeout of 0 is --start-timeout. */
MUSTER_API MUSTER_MUST_USE muster_status muster_run_barrier(muster_run *run, const char *name,
                                                            uint64_t timeout_ms,
                                                            muster_error *error);

/* Holds the caller until every rank has finished, and gives the run's outcome. A `failure` other
 * than NULL fails the run at once, with MUSTER_FAILED; from a worker it only ends that worker. */
MUSTER_API MUSTER_MUST_USE muster_status muster_run_finish(muster_run *run, const char *failure,
                                                           muster_error *error);

/* Makes barriers, settings and the farm MUSTER_STOPPED, at every rank. Tables and checkpoints still
 * work. An added worker only leaves. Returns at once. Safe from any thread and a signal handler. */
MUSTER_API void muster_run_stop(muster_run *run);

/* Whether the run has been stopped or has failed, for a loop that waits for nothing. */
MUSTER_API MUSTER_MUST_USE muster_status muster_run_check(muster_run *run, muster_error *error);

/* Consumes `run` and its tables, which no other thread may be using. Without an earlier finish,
 * this is one that failed. Accepts NULL. */
MUSTER_API void muster_run_free(muster_run *run);

/* ---- The job farm ---- */

typedef struct {
    size_t size;
    const char *name;    /* For messages. */
    bool needs_gpu;      /* Only a GPU worker gets it. */
    uint32_t tries;      /* It fails once it has cost so many workers (5). */
    uint64_t timeout_ms; /* A worker that takes longer is replaced, which is one try (none). */
} muster_farm_options;

typedef struct {
    uint64_t id;
    uint64_t version;
    muster_bytes bytes;
} muster_farm_result;

typedef struct {
    uint64_t id;
    const char *name;
    const void *data; /* Aligned to 8 bytes, as the model is. */
    size_t size;
} muster_farm_job;

/* Owned by the library; later releases may append fields. */
typedef struct {
    uint64_t version; /* Of the model that all these jobs need; 0 before the first. */
    bool is_new_model;
    const void *model;
    size_t model_size;
    const muster_farm_job *jobs;
    size_t count;
} muster_farm_batch;

/* For the chief. A job is made with the model that was published last before it was submitted.
 * Versions and ids count from 1. `version`, `options` and `id` may be NULL. */
MUSTER_API MUSTER_MUST_USE muster_status muster_farm_publish(muster_run *run, const void *model,
                                                             size_t size, uint64_t *version,
                                                             muster_error *error);
MUSTER_API MUSTER_MUST_USE muster_status muster_farm_submit(muster_run *run, const void *data,
                                                            size_t size,
                                                            const muster_farm_options *options,
                                                            uint64_t *id, muster_error *error);

/* Waits for a job's one result, or with MUSTER_ANY_JOB the first to come. A job that failed is
 * MUSTER_FAILED, and has out->id set. A timeout of 0 lasts for as long as there are workers. */
MUSTER_API MUSTER_MUST_USE muster_status muster_farm_collect(muster_run *run, uint64_t id,
                                                             uint64_t timeout_ms,
                                                             muster_farm_result *out,
                                                             muster_error *error);

/* For a worker. Waits for up to `most` jobs, or with 0 for about 5 ms of work. *out lasts until the
 * next call, and is NULL once the chief finishes. Each job then needs an answer or a failure. */
MUSTER_API MUSTER_MUST_USE muster_status muster_farm_take(muster_run *run, size_t most,
                                                          const muster_farm_batch **out,
                                                          muster_error *error);
MUSTER_API MUSTER_MUST_USE muster_status muster_farm_answer(muster_run *run, uint64_t id,
                                                            const void *data, size_t size,
                                                            muster_error *error);
MUSTER_API MUSTER_MUST_USE muster_status muster_farm_fail(muster_run *run, uint64_t id,
                                                          const char *why, muster_error *error);

/* ---- Tables ---- */

#define MUSTER_MAX_DIM 256

typedef struct muster_table muster_table;

/* The numbers are ABI. */
typedef enum {
    MUSTER_ADAGRAD = 0,
    MUSTER_SGD = 1,
    MUSTER_ADAM = 2,
    MUSTER_FTRL = 3,
} muster_optimizer;

typedef struct {
    size_t size;
    size_t dim;    /* A sparse table has a row of so many floats for any 64-bit id. */
    size_t length; /* A dense one is so many floats. Give one of the two. */
    muster_optimizer optimizer;
    float learning_rate; /* (0.05; 0.001 for Adam) */
    float accumulator;   /* The first sum of squares, for Adagrad and FTRL (0.1). */
    float l1;            /* For FTRL with a `dim` of 1. */
    float l2;
    float init_scale; /* The deviation of first values, which depend on seed, name and id alone. */
    uint64_t seed;
    /* Pushes wait for the next barrier or checkpoint, and are added up in order of rank. So the
     * table's bytes do not depend on timing. */
    bool is_exact;
} muster_table_options;

/* Creates the table or finds it, with the same options. It lasts as long as `run`. */
MUSTER_API MUSTER_MUST_USE muster_status muster_table_open(muster_run *run, const char *name,
                                                           const muster_table_options *options,
                                                           muster_table **out, muster_error *error);

/* Each moves [count][dim] floats. For a dense table `ids` is NULL, and `count` is its length. A
 * pull creates no row. A push adds up the gradients of an id that repeats, and takes one step. */
MUSTER_API MUSTER_MUST_USE muster_status muster_table_pull(muster_table *table, const uint64_t *ids,
                                                           size_t count, float *values,
                                                           muster_error *error);
MUSTER_API MUSTER_MUST_USE muster_status muster_table_push(muster_table *table, const uint64_t *ids,
                                                           size_t count, const float *pushed,
                                                           muster_error *error);
/* Replaces values at once, and starts their optimizer afresh. */
MUSTER_API MUSTER_MUST_USE muster_status muster_table_set(muster_table *table, const uint64_t *ids,
                                                          size_t count, const float *values,
                                                          muster_error *error);

/* The uint64_t ids that a sparse table has rows for, ascending. */
MUSTER_API MUSTER_MUST_USE muster_status muster_table_ids(muster_table *table, muster_bytes *out,
                                                          muster_error *error);

/* ---- Checkpoints ---- */

/* Every rank that takes no jobs calls this with one `step`, above the last. It saves all tables and
 * each rank's `state`, whole or not at all. After a stop it saves, and is then MUSTER_STOPPED. */
MUSTER_API MUSTER_MUST_USE muster_status muster_checkpoint_save(muster_run *run, uint64_t step,
                                                                const void *state, size_t size,
                                                                muster_error *error);

/* The checkpoint that the run resumed from, whose tables are already in place, and this rank's
 * state in it. With none, *step is 0. */
MUSTER_API MUSTER_MUST_USE muster_status muster_checkpoint_load(muster_run *run, uint64_t *step,
                                                                muster_bytes *state,
                                                                muster_error *error);

/* ---- Metrics ---- */

/* These never wait or fail. `tags` alternates keys and values and ends in NULL, or is NULL. */
MUSTER_API void muster_metric_add(muster_run *run, const char *name, const char *const *tags,
                                  uint64_t amount);
MUSTER_API void muster_metric_set(muster_run *run, const char *name, const char *const *tags,
                                  double value);
MUSTER_API void muster_metric_time(muster_run *run, const char *name, const char *const *tags,
                                   double seconds);
/* `fields` is a JSON object. */
MUSTER_API void muster_metric_event(muster_run *run, const char *name, const char *const *tags,
                                    const char *fields);
/* The chief's call sets the step that samples and `muster status` show. */
MUSTER_API void muster_metric_step(muster_run *run, uint64_t step);

/* After a finish that succeeded, a JSON array of all processes' metrics, merged. Otherwise NULL. */
MUSTER_API const char *muster_run_metrics(const muster_run *run);

#ifdef __cplusplus
}
#endif

#endif
