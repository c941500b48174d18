/* The public functions of a loaded model, over score/engine.h. */
#include "api/model.h"

#include "api/job.h"
#include "score/explanation.h"

static muster_status load(muster_model *self, const char *name, muster_error *error)
{
    TRY(model_open_for(&self->file, name, MODEL_SCORING, error));
    if (self->file.is_half) {
        return FAIL(error, MUSTER_INVALID,
                    "%s is one party's half of a model, and cannot score rows alone; run `muster "
                    "predict` at both parties, with --listen at one and --connect at the other",
                    self->file.name.text);
    }
    const schema *layout = &self->file.schema;
    const cpu_kernel *kernel;
    TRY(kernel_choose(NULL, &kernel, error));
    TRY(ALLOCATE(&self->columns, layout->fields.count, error));
    for (size_t i = 0; i < layout->fields.count; i++) {
        const field *of = &layout->fields.at[i];
        self->columns[i] = (muster_column_info){.name = of->name,
                                                .kind = field_kind_name(of->kind),
                                                .takes_brackets = layout->rules >= RULES_2,
                                                .is_optional = schema_is_optional(layout, of)};
    }
    for (size_t i = 0; i < self->file.outputs.count; i++) {
        self->outputs[i] = (muster_output_info){
            .name = self->file.outputs.items[i],
            .column = layout->is_retrieval ? layout->item : layout->heads.at[i].name,
            .is_probability = self->file.heads[i].loss == LOSS_LOGISTIC};
    }
    TRY(engine_open(&self->engine,
                    (engine_settings){.model = &self->file, .schema = layout, .kernel = kernel},
                    error));
    return layout->is_retrieval ? model_prepare_recommending(self, error) : MUSTER_OK;
}

muster_status muster_model_open(const char *name, muster_model **out, muster_error *error)
{
    error = OR_UNREAD(error);
    *out = NULL;
    if (name == NULL || name[0] == '\0') {
        return FAIL(error, MUSTER_INVALID, "a path is empty");
    }
    muster_model *self;
    TRY(ALLOCATE(&self, 1, error));
    const locale_t c_locale = newlocale(LC_ALL_MASK, "C", NULL);
    const locale_t callers = uselocale(c_locale);
    const muster_status status = load(self, name, error);
    uselocale(callers);
    freelocale(c_locale);
    if (status != MUSTER_OK) {
        muster_model_free(self);
        return status;
    }
    *out = self;
    return MUSTER_OK;
}

size_t muster_model_column_count(const muster_model *self)
{
    return self->file.schema.fields.count;
}

const muster_column_info *muster_model_column_at(const muster_model *self, size_t index)
{
    return index < muster_model_column_count(self) ? &self->columns[index] : NULL;
}

size_t muster_model_find_column(const muster_model *self, const char *name)
{
    const schema *layout = &self->file.schema;
    strings spelled = {0};
    muster_error unread;
    const bool is_name =
        name != NULL && cell_add_name(&spelled, span_of(name), &unread) == MUSTER_OK;
    const field *found = is_name ? schema_find(layout, spelled.items[0]) : NULL;
    strings_free(&spelled);
    return found != NULL ? (size_t)(found - layout->fields.at) : MUSTER_NO_COLUMN;
}

size_t muster_model_output_count(const muster_model *self)
{
    return self->file.outputs.count;
}

const muster_output_info *muster_model_output_at(const muster_model *self, size_t index)
{
    return index < muster_model_output_count(self) ? &self->outputs[index] : NULL;
}

const char *muster_model_explained_column(const muster_model *self, size_t index)
{
    const strings *names = &self->engine.columns.names;
    return index < names->count ? names->items[index] : NULL;
}

/* Writes the first `heads` outputs of each row. */
static muster_status score(const muster_model *self, const char *const *cells, size_t rows,
                           size_t heads, float *outputs, muster_error *error)
{
    muster_error unread; /* Not cleared, since that would show in the time of one row. */
    error = error != NULL ? error : &unread;
    if (rows > 0 && (cells == NULL || outputs == NULL)) {
        return FAIL(error, MUSTER_INVALID, "the cells or the probabilities are NULL");
    }
    return engine_score_cells(&self->engine, cells, rows, heads, outputs, error);
}

muster_status muster_model_score(const muster_model *self, const char *const *cells, size_t rows,
                                 float *probabilities, muster_error *error)
{
    return score(self, cells, rows, 1, probabilities, error);
}

muster_status muster_model_score_all(const muster_model *self, const char *const *cells,
                                     size_t rows, float *outputs, muster_error *error)
{
    return score(self, cells, rows, muster_model_output_count(self), outputs, error);
}

muster_status muster_model_explain(const muster_model *self, const char *const *cells, size_t rows,
                                   float *contributions, muster_error *error)
{
    error = OR_UNREAD(error);
    if (rows > 0 && (cells == NULL || contributions == NULL)) {
        return FAIL(error, MUSTER_INVALID, "the cells or the contributions are NULL");
    }
    return explanation_of_cells(&self->engine, cells, rows, contributions, error);
}

muster_status muster_model_job(const muster_model *self, muster_job **out, muster_error *error)
{
    return muster_model_command(self, "predict", out, error);
}

muster_status muster_model_command(const muster_model *self, const char *name, muster_job **out,
                                   muster_error *error)
{
    static const char *const takers[] = {"predict", "eval", "recommend", "inspect", "export"};
    const strings known = {.items = (char **)takers, .count = COUNT_OF(takers)};
    if (name == NULL || strings_find(&known, name) == known.count) {
        *out = NULL;
        return FAIL(
            OR_UNREAD(error), MUSTER_INVALID,
            "a loaded model can be given only to predict, eval, recommend, inspect and export");
    }
    TRY(muster_job_create(name, out, error));
    (*out)->cmd.loaded = &self->file;
    const muster_status status = muster_job_add(*out, self->file.name.text, error);
    if (status != MUSTER_OK) {
        muster_job_free(*out);
        *out = NULL;
    }
    return status;
}

/* One of a job's lists, which count only once it has succeeded. */
static const float *collected(const muster_job *job, const f32_array *list, size_t *count)
{
    *count = job->result != NULL ? list->count : 0;
    return job->result != NULL ? list->at : NULL;
}

const float *muster_job_probabilities(const muster_job *job, size_t *count)
{
    const command *cmd = &job->cmd;
    return collected(job, cmd->probabilities.count > 0 ? &cmd->probabilities : &cmd->outputs,
                     count);
}

const float *muster_job_outputs(const muster_job *job, size_t *count)
{
    return collected(job, &job->cmd.outputs, count);
}

const float *muster_job_contributions(const muster_job *job, size_t *count)
{
    return collected(job, &job->cmd.contributions, count);
}

void muster_model_free(muster_model *self)
{
    if (self == NULL) {
        return;
    }
    free(self->names[SIDE_USERS]);
    free(self->names[SIDE_ITEMS]);
    recommender_close(&self->recommender);
    free(self->columns);
    engine_close(&self->engine);
    model_close(&self->file);
    free(self);
}
