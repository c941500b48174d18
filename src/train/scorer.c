#include "train/scorer.h"

#include "train/link.h"

#define SLICE_ROWS ((size_t)256)
#define ROWS_TO_PROBE 1000
#define FEWEST_TO_JUDGE 10

static muster_status check_half(scorer *self, muster_error *error)
{
    const options *given = &self->job->options;
    if (self->model.is_half != link_is_wanted(given)) {
        return FAIL(
            error, MUSTER_INVALID, "%s %s", self->job->operands.items[0],
            self->model.is_half
                ? "is one half of two parties' model; both run this command, with --key and one of "
                  "--listen and --connect"
                : "is a whole model, and needs no other party; leave out --listen and --connect");
    }
    if (!scorer_gets_scores(self)) {
        watcher_note(&self->job->watcher, "only the label holder gets the scores");
        self->sink = (scorer_sink){.scope = ENCODE_FEATURES};
    }
    return self->model.is_half
               ? share_stream_propose(&self->shares, &self->model, &self->joins, error)
               : MUSTER_OK;
}

muster_status scorer_open(scorer *self, task *job, scorer_sink sink, muster_error *error)
{
    self->job = job;
    self->sink = sink;
    TRY(link_check_options(&job->options, error));
    if (link_is_wanted(&job->options)) {
        TRY(share_stream_open(&self->shares, job, error));
    }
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

    const strings files = {job->operands.items + 1, job->operands.count - 1};
    TRY(joined_input_read(&self->joins, &files, error));
    TRY(check_half(self, error));
    if (self->sink.scope != ENCODE_FEATURES) {
        TRY(joined_input_editor(&self->joins, &self->editor, error));
    }
    TRY(input_open(&self->input, &files, link_input_settings(job), error));
    TRY(encoder_open(&self->encoder, &self->model.schema, self->sink.scope, self->sink.extras,
                     error));
    TRY(ALLOCATE(&self->probes, self->encoder.layout.singles, error));
    return ALLOCATE(&self->chunks, pool_threads(job->threads), error);
}

static muster_status compute(scorer *self, scored_chunk *mine, const slice_job *job,
                             muster_error *error)
{
    slice_result unused;
    return compute_slice(&mine->computer, &self->plan, self->job->loops, &self->model.params, job,
                         &unused, error);
}

static muster_status score_rows(scorer *self, scan_chunk *chunk, scored_chunk *mine,
                                muster_error *error)
{
    slice_job job = {.part = self->model.is_half ? PART_HEAD : PART_WHOLE};
    for (size_t at = 0; at < mine->rows.count; at += job.count) {
        job.rows = mine->rows.at + at;
        job.count = MIN(SLICE_ROWS, mine->rows.count - at);
        job.made = mine->logits.at + at;
        if (self->model.is_half) {
            TRY(share_stream_take(&self->shares, &job.count, &job.received, error));
        }
        TRY(compute(self, mine, &job, error));
    }
    return self->sink.work != NULL ? self->sink.work(self, chunk, mine, error) : MUSTER_OK;
}

static muster_status share_rows(scorer *self, const scan_chunk *chunk, scored_chunk *mine,
                                muster_error *error)
{
    share_stream *out = &self->shares;
    while (out->next_row < chunk->first_row + mine->rows.count) {
        const size_t at = out->next_row - chunk->first_row;
        slice_job job = {.rows = mine->rows.at + at,
                         .count = MIN(SLICE_ROWS, mine->rows.count - at),
                         .part = PART_SHARE};
        TRY(exchange_draft(&out->exchange, job.count, &job.made, error));
        TRY(compute(self, mine, &job, error));
        TRY(share_stream_send(out, job.count, error));
    }
    return MUSTER_OK;
}

static muster_status work_on_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    scorer *self = context;
    scored_chunk *mine = &self->chunks[chunk->thread];
    TRY(encoder_work(&self->encoder, chunk, &mine->encoded, error));
    TRY(row_editor_apply(&self->editor, chunk, self->encoder.first_extra, &mine->encoded, error));
    const size_t count = mine->encoded.count;
    TRY(ARRAY_RESERVE(&mine->rows, count, error));
    TRY(ARRAY_RESERVE(&mine->logits, count, error));
    const uint64_t *row = mine->encoded.words.at;
    for (mine->rows.count = 0; mine->rows.count < count; row += row_words(row)) {
        mine->rows.at[mine->rows.count++] = row;
    }
    /* Sums cross the link in order, so a half does the rest as it commits. */
    return self->model.is_half ? MUSTER_OK : score_rows(self, chunk, mine, error);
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
    if (!scorer_gets_scores(self)) {
        return share_rows(self, chunk, mine, error);
    }
    if (self->model.is_half) {
        TRY(score_rows(self, chunk, mine, error));
    }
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

static muster_status scan_all(void *context, muster_error *error)
{
    scorer *self = context;
    const scan_sink sink = {"scoring", 0, self, work_on_chunk, commit_chunk};
    TRY(scan_run(&self->input, &self->encoder.wanted, &sink, &self->totals, error));
    return joined_input_check_count(&self->joins, self->totals.rows, error);
}

muster_status scorer_run(scorer *self, muster_error *error)
{
    if (!self->model.is_half) {
        TRY(scan_all(self, error));
    } else if (scorer_gets_scores(self)) {
        TRY(share_stream_greet(&self->shares, error));
        TRY(scan_all(self, error));
    } else {
        TRY(share_stream_serve(&self->shares, (conversation){self, scan_all, NULL}, error));
    }
    scan_report_bad_rows(&self->totals, &self->job->watcher);
    report_unknown_values(self);
    return MUSTER_OK;
}

void scorer_close(scorer *self, muster_status status, json_t *figures)
{
    task *job = self->job;
    job->result =
        json_pack("{sI sI}", "rows", (json_int_t)(self->totals.rows - self->totals.bad_rows),
                  "skipped_rows", (json_int_t)self->totals.bad_rows);
    json_object_update_new(job->result, figures);
    if (status == MUSTER_OK && self->model.is_half) {
        if (scorer_gets_scores(
                self)) { /* Only now, so that the other party stays until the scores are safe. */
            share_stream_finish(&self->shares);
        }
        link_report(job, self->shares.exchange.bridge);
    }
    share_stream_close(&self->shares, status);
    joined_input_free(&self->joins);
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
    if (job->loaded == NULL) {
        model_close(&self->model);
    }
}
