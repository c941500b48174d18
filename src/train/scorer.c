#include "train/scorer.h"

#include "train/joined_input.h"

#define SLICE_ROWS ((size_t)256)
#define ROWS_TO_PROBE 1000
#define FEWEST_TO_JUDGE 10

muster_status scorer_open(scorer *self, task *job, scorer_sink sink, muster_error *error)
{
    self->job = job;
    self->sink = sink;
    TRY(task_start_threads(job, error));
    char *positive = job->options.positive;
    if (job->loaded != NULL) { /* A copy that owns nothing. */
        self->model = *job->loaded;
        self->model.schema.positive = positive != NULL ? positive : job->loaded->schema.positive;
    } else {
        TRY(model_open(&self->model, job->operands.items[0], error));
        TRY(schema_set_roles(&self->model.schema, NULL, positive, NULL, error));
    }
    self->plan.shape = self->model.shape;
    TRY(joined_input_check(job, false, error));
    const strings files = {job->operands.items + 1, job->operands.count - 1};
    TRY(input_open(&self->input, &files, task_input_settings(job), error));
    TRY(encoder_open(&self->encoder, &self->model.schema, sink.scope, sink.extras, error));
    TRY(ALLOCATE(&self->probes, self->encoder.layout.singles, error));
    return ALLOCATE(&self->chunks, pool_threads(job->threads), error);
}

static muster_status score_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    scorer *self = context;
    scored_chunk *mine = &self->chunks[chunk->thread];
    TRY(encoder_work(&self->encoder, chunk, &mine->encoded, error));
    const size_t count = mine->encoded.count;
    TRY(ARRAY_RESERVE(&mine->rows, count, error));
    TRY(ARRAY_RESERVE(&mine->logits, count, error));
    const uint64_t *row = mine->encoded.words.at;
    for (mine->rows.count = 0; mine->rows.count < count; row += row_words(row)) {
        mine->rows.at[mine->rows.count++] = row;
    }
    for (size_t at = 0; at < count; at += SLICE_ROWS) {
        const slice_job job = {.rows = mine->rows.at + at,
                               .count = MIN(SLICE_ROWS, count - at),
                               .made = mine->logits.at + at};
        slice_result unused;
        TRY(compute_slice(&mine->computer, &self->plan, self->job->loops, &self->model.params, &job,
                          &unused, error));
    }
    return self->sink.work != NULL ? self->sink.work(self, chunk, mine, error) : MUSTER_OK;
}

static void probe(scorer *self, const row_list *rows)
{
    for (size_t i = 0; i < rows->count && self->rows_probed < ROWS_TO_PROBE;
         i++, self->rows_probed++) {
        for (size_t column = 0; column < self->encoder.layout.singles; column++) {
            const uint64_t key = rows->at[i][1 + column];
            if (key != encoder_missing_key(&self->encoder, column)) {
                self->probes[column].present++;
                self->probes[column].known += model_has(&self->model, key);
            }
        }
    }
}

static muster_status commit_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    scorer *self = context;
    scored_chunk *mine = &self->chunks[chunk->thread];
    TRY(encoder_commit(&self->encoder, chunk, &mine->encoded, error));
    probe(self, &mine->rows);
    return self->sink.commit(self, chunk, mine, error);
}

/* New ids are normal. A column of hardly anything else is usually spelled another way. */
static void report_unknown_values(const scorer *self)
{
    watcher *watch = &self->job->watcher;
    char list[400] = "";
    for (size_t column = 0; column < self->encoder.layout.singles; column++) {
        const field *of = &self->model.schema.fields.at[column];
        const uint32_t present = self->probes[column].present;
        const uint32_t known = self->probes[column].known;
        if (present >= FEWEST_TO_JUDGE && known * 5 < present) {
            watcher_warn(
                watch,
                "column \"%s\": the model does not know %u of the first %u values, and they "
                "count for nothing; are they spelled as in training, letter case too?",
                of->name, present - known, present);
        } else if (known < present && of->kind == FIELD_CATEGORY) {
            text_append(list, sizeof list, "%s%u in %s", list[0] != '\0' ? ", " : "",
                        present - known, text_excerpt(span_of(of->name)).text);
        }
    }
    if (list[0] != '\0') {
        watcher_note(
            watch, "values new to the model count for nothing; the first %s rows have %s%s",
            text_count(self->rows_probed).text, list, strlen(list) + 1 == sizeof list ? "..." : "");
    }
}

muster_status scorer_run(scorer *self, muster_error *error)
{
    const scan_sink sink = {"scoring", 0, self, score_chunk, commit_chunk};
    TRY(scan_run(&self->input, &self->encoder.wanted, &sink, &self->totals, error));
    scan_report_bad_rows(&self->totals, &self->job->watcher);
    report_unknown_values(self);
    return MUSTER_OK;
}

void scorer_close(scorer *self)
{
    for (size_t i = 0; self->chunks != NULL && i < pool_threads(self->job->threads); i++) {
        encoded_free(&self->chunks[i].encoded);
        computer_free(&self->chunks[i].computer);
        free(self->chunks[i].rows.at);
        free(self->chunks[i].logits.at);
        free(self->chunks[i].text.at);
    }
    free(self->chunks);
    free(self->probes);
    encoder_close(&self->encoder);
    input_close(&self->input);
    if (self->job == NULL || self->job->loaded == NULL) {
        model_close(&self->model);
    }
}
