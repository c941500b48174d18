/* A trained model, loaded once, that scores rows in this process. Its probabilities are those of
 * `muster predict`, bit for bit.
 *
 *     muster_model *model;
 *     muster_model_open("run", &model, &error);
 *     const char *cells[] = {"Oslo", "12.5", "u17"}; // In the order of muster_model_column_at().
 *     muster_model_score(model, cells, 1, &probability, &error);
 *     muster_model_free(model);
 *
 * Any number of threads may use one model at once. */
#ifndef MUSTER_MODEL_H
#define MUSTER_MODEL_H

#include <muster/muster.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MUSTER_NO_COLUMN ((size_t)-1)

/* A column that the model reads. Owned by the model; later releases may append fields. */
typedef struct {
    const char *name; /* In lower case, with underscores for spaces and hyphens. */
    const char *kind; /* "category", "number", "multi", "time", "vector" or "sequence". */
    /* Whether a list may be written ["a","b"], with a backslash before each quote and backslash in
     * a value, whatever the model's list separator. A model of release 0.1 takes only a|b. */
    bool takes_brackets;
    /* Whether files may lack the column, as they may the time and the history. For a history, a
     * NULL cell stands for the user's stored one, and "" for an empty one. */
    bool is_optional;
} muster_column_info;

/* A number that the model gives for each row. Owned by the model; later releases may
 * append fields. */
typedef struct {
    const char *name;    /* Its column in `muster predict`, such as "probability". */
    const char *column;  /* The column that it predicts. */
    bool is_probability; /* True for a label, and false for a target or a two-tower score. */
} muster_output_info;

typedef struct muster_model muster_model;

/* `name` is a run directory or a model file. The model is copied into memory, so the file may be
 * changed or removed afterwards. One party's half of a two-party model is MUSTER_INVALID. On
 * success the caller owns *out. On failure it is NULL. */
MUSTER_API MUSTER_MUST_USE muster_status muster_model_open(const char *name, muster_model **out,
                                                           muster_error *error);

MUSTER_API size_t muster_model_column_count(const muster_model *self);

/* NULL past the last. The order is the model's own, not that of the training data. */
MUSTER_API const muster_column_info *muster_model_column_at(const muster_model *self, size_t index);

/* The index of the column that a header would call `name`, or MUSTER_NO_COLUMN. */
MUSTER_API size_t muster_model_find_column(const muster_model *self, const char *name);

/* One for each label and then each target of the model, in the order in which they were given. A
 * two-tower model has one, "score", and muster/recommend.h has its other calls. */
MUSTER_API size_t muster_model_output_count(const muster_model *self);

/* NULL past the last. */
MUSTER_API const muster_output_info *muster_model_output_at(const muster_model *self, size_t index);

/* Writes one number for each row, on the calling thread: the model's first output, which for a
 * model of one label is its probability. `cells` holds one row after another, each of
 * muster_model_column_count() texts: UTF-8, unquoted, with a decimal point, and NULL or "" where a
 * value is missing. A cell that cannot be read fails the call, and the message names it. */
MUSTER_API MUSTER_MUST_USE muster_status muster_model_score(const muster_model *self,
                                                            const char *const *cells, size_t rows,
                                                            float *probabilities,
                                                            muster_error *error);

/* As muster_model_score(), but writes muster_model_output_count() numbers for each row, one row
 * after another. */
MUSTER_API MUSTER_MUST_USE muster_status muster_model_score_all(const muster_model *self,
                                                                const char *const *cells,
                                                                size_t rows, float *outputs,
                                                                muster_error *error);

/* Creates a "predict" job that has this model as its RUN and keeps its probabilities in memory. Add
 * files or tables, set input and machine options, and run it. Free it before the model. */
MUSTER_API MUSTER_MUST_USE muster_status muster_model_job(const muster_model *self,
                                                          muster_job **out, muster_error *error);

/* As muster_model_job(), for the command `name`: "predict", "eval", "recommend", "inspect" or
 * "export". Only "serve" needs the model's files, since it follows them. */
MUSTER_API MUSTER_MUST_USE muster_status muster_model_command(const muster_model *self,
                                                              const char *name, muster_job **out,
                                                              muster_error *error);

/* After a "predict" job of a model has succeeded: the first output of each row in input order, and
 * NaN for a row that "skip-bad-rows" left out. Valid until the job is freed. Otherwise NULL, with a
 * count of 0.
 */
MUSTER_API const float *muster_job_probabilities(const muster_job *job, size_t *count);

/* As muster_job_probabilities(), but with all the outputs of each row, one row after another.
 * *count is the number of floats. */
MUSTER_API const float *muster_job_outputs(const muster_job *job, size_t *count);

/* The name of a column that explanations have a contribution for, or NULL past the last. They are
 * the model's own columns and those of its side tables. */
MUSTER_API const char *muster_model_explained_column(const muster_model *self, size_t index);

/* As muster_job_outputs(), for a job that had the option "explain" set to any count. For each row
 * and each output it has the contribution of every explained column, and then the baseline. */
MUSTER_API const float *muster_job_contributions(const muster_job *job, size_t *count);

/* Writes those numbers for rows that are given as muster_model_score() takes them, on the calling
 * thread. */
MUSTER_API MUSTER_MUST_USE muster_status muster_model_explain(const muster_model *self,
                                                              const char *const *cells, size_t rows,
                                                              float *contributions,
                                                              muster_error *error);

/* Consumes `self`, which no other thread may be using. Accepts NULL. */
MUSTER_API void muster_model_free(muster_model *self);

#ifdef __cplusplus
}
#endif

#endif
