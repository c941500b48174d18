/* Scores rows with a loaded model. Every way to score goes through it: `predict`, `eval`, Python
 * and muster_model_score(). Any number of threads may score at once. They take no lock and, once
 * warm, allocate nothing.
 *
 * A two-tower model's rows are not completed, since each would repeat a whole history. Its one
 * logit is the score of the row's user and item (score/tower_model.h). */
#ifndef MUSTER_SCORE_ENGINE_H
#define MUSTER_SCORE_ENGINE_H

#include "features/encode.h"
#include "graph/compute.h"
#include "model/model.h"
#include "score/row_columns.h"
#include "score/tower_model.h"

#include <locale.h>

/* The most rows that go through the graph at once. */
#define ENGINE_SLICE_ROWS ((size_t)256)

/* The memory in which one thread scores. Starts as all zeros, and can be reused. */
typedef struct {
    encoded encoded;
    completed_rows completed; /* Those rows with their side tables' cells and their histories. */
    row_list rows;            /* Where each completed row begins. */
    f32_array logits;         /* [rows][heads] */
    slice_workspace slice;
    tower_workspace towers; /* Takes the place of `slice` for a two-tower model. */
    byte_array bins;        /* Takes the place of `slice` for trees. */
} engine_workspace;

/* All borrowed. */
typedef struct {
    const model *model;
    const schema *schema; /* The model's, or a copy with other spellings. */
    const cpu_kernel *kernel;
    encoder_settings encoding;
} engine_settings;

typedef struct {
    const model *model;
    const cpu_kernel *kernel;
    encoder encoder;
    compute_plan plan;
    row_columns columns;
    locale_t c_locale;           /* In which cells are read, whatever the caller's locale is. */
    struct engine_spare *spares; /* For each core, a workspace that no call is using. */
} engine;

/* Close `self` even after a failure. */
MUST_USE muster_status engine_open(engine *self, engine_settings settings, muster_error *error);
void engine_close(engine *self);

/* The logits of each row. */
static inline size_t engine_heads(const engine *self)
{
    return self->plan.layout.has_towers ? 1 : graph_heads(&self->plan.graph);
}

/* The engine's model, which has two towers. */
static inline tower_model engine_towers(const engine *self)
{
    return (tower_model){.model = self->model, .plan = &self->plan, .kernel = self->kernel};
}

/* Gives a whole model's predictions[rows][heads] for its first `heads` heads. `cells` is
 * [rows][fields] as encoder_add_cells() takes them. Any thread may call it, in any locale and
 * floating-point mode. */
MUST_USE muster_status engine_score_cells(const engine *self, const char *const *cells, size_t rows,
                                          size_t heads, float *predictions, muster_error *error);

/* Encodes and completes some of those rows into `work`, from number `first` on. The thread must
 * have the C locale. */
MUST_USE muster_status engine_encode_cells(const engine *self, const char *const *cells,
                                           size_t rows, size_t first, engine_workspace *work,
                                           muster_error *error);

/* Completes and lists the rows in work->encoded, and makes room for their logits. */
MUST_USE muster_status engine_complete_rows(const engine *self, engine_workspace *work,
                                            muster_error *error);

/* Encodes and completes the rows of a chunk that are not bad into `work`, and makes room for their
 * logits. */
MUST_USE muster_status engine_encode_chunk(const engine *self, scan_chunk *chunk,
                                           engine_workspace *work, muster_error *error);

/* Makes the completed rows in `words` those of `work`, and makes room for `heads` logits for
 * each. */
MUST_USE muster_status engine_workspace_list_rows(engine_workspace *work, const u64_array *words,
                                                  size_t heads, muster_error *error);

/* The same, for the heads of this engine's model. */
MUST_USE static inline muster_status engine_list_rows(const engine *self, engine_workspace *work,
                                                      const u64_array *words, muster_error *error)
{
    return engine_workspace_list_rows(work, words, engine_heads(self), error);
}

/* Sets the logits of all the rows of `work`, with a whole model. */
MUST_USE muster_status engine_compute_logits(const engine *self, engine_workspace *work,
                                             muster_error *error);

/* Turns the logits of `work` into predictions[rows][heads] for the first `heads` heads.
 * `predictions` may be those logits. */
void engine_predict(const engine *self, const engine_workspace *work, size_t heads,
                    float *predictions);

/* Runs one slice. Each half of two parties' model scores with this, since the cut crosses between
 * slices. */
MUST_USE muster_status engine_compute_slice(const engine *self, engine_workspace *work,
                                            const slice_job *job, muster_error *error);

void engine_workspace_free(engine_workspace *self);

#endif
