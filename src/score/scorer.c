#include "score/scorer.h"

#include "party/fallback.h"

muster_status scorer_connect(scorer *self, const link_settings *link, muster_error *error)
{
    return link->address != NULL ? cut_stream_open(&self->cut, link, error) : MUSTER_OK;
}

/* Refuses a half without a peer, and a whole model with one. */
static muster_status check_half(scorer *self, const scorer_settings *settings, muster_error *error)
{
    const bool is_half = self->model->is_half;
    if (is_half != (self->cut.exchange.bridge != NULL)) {
        return FAIL(
            error, MUSTER_INVALID, "%s %s", settings->model_name,
            is_half
                ? "is one half of two parties' model; both run this command, with --key and one of "
                  "--listen and --connect"
                : "is a whole model, and needs no other party; leave out --listen and --connect");
    }
    if (is_half && self->sink.explains) {
        return FAIL(error, MUSTER_INVALID,
                    "--explain needs a whole model, since it leaves out each column in turn");
    }
    if (!scorer_gets_scores(self)) {
        job_events_note(settings->input.events, "only the label holder gets the scores");
        self->sink = (scorer_sink){.scope = ENCODE_FEATURES};
    }
    if (!is_half) {
        return MUSTER_OK;
    }
    TRY(joined_input_require(&self->joins, settings->input.skip_bad_rows, error));
    return cut_stream_prepare(&self->cut, self->model, &self->joins, error);
}

/* For the label holder. `half` is what the half's engine will be opened with. */
static muster_status open_fallback(scorer *self, engine_settings *half, muster_error *error)
{
    if (fallback_is_in(self->model)) {
        return self->joins.unjoined_rows > 0 || self->sink.compares_fallback
                   ? fallback_scorer_open(&self->fallback, half, error)
                   : MUSTER_OK;
    }
    return self->joins.unjoined_rows > 0
               ? FAIL(error, MUSTER_INVALID,
                      "the input has unjoined rows, and %s has no model of the label holder's own "
                      "to score them; train a new model with this release and without "
                      "--no-own-model, or join these rows without --keep-unjoined",
                      self->model->name.text)
               : MUSTER_OK;
}

muster_status scorer_respell(const schema *of, input_settings *reading, schema *spellings,
                             schema *layout, muster_error *error)
{
    TRY(schema_set_spellings(spellings, reading, of, error));
    *layout = *of;
    layout->missing = spellings->missing;
    layout->list_separator = spellings->list_separator;
    schema_direct_input(layout, reading);
    return MUSTER_OK;
}

muster_status scorer_open(scorer *self, const scorer_settings *settings, muster_error *error)
{
    self->sink = settings->sink;
    self->model = settings->loaded != NULL ? settings->loaded : &self->own_model;
    if (settings->loaded == NULL) {
        TRY(model_open_for(&self->own_model, settings->model_name, MODEL_SCORING, error));
    }
    input_settings reading = settings->input;
    TRY(scorer_respell(&self->model->schema, &reading, &self->spellings, &self->layout, error));
    if (settings->positive != NULL) {
        self->layout.positive = (char *)settings->positive;
    }
    if (settings->weight != NULL) {
        TRY(cell_add_name(&self->weight_name, span_of(settings->weight), error));
        self->layout.weight = self->weight_name.items[0];
    }

    const joined_settings joins = {.rules = RULES_LATEST,
                                   .leaves_out_unjoined = !scorer_gets_scores(self)};
    TRY(joined_input_open(&self->joins, &settings->files, joins, error));
    TRY(check_half(self, settings, error));
    engine_settings scoring = {
        .model = self->model,
        .schema = &self->layout,
        .kernel = reading.kernel,
        .encoding = {.scope = self->sink.scope, .extras = self->sink.extras}};
    if (self->sink.scope != ENCODE_FEATURES) {
        TRY(joined_input_editor(&self->joins, &scoring.encoding.editor, error));
    }
    TRY(self->model->is_half ? open_fallback(self, &scoring, error) : MUSTER_OK);
    TRY(input_open(&self->input, &settings->files, reading, error));
    input_leave_out(&self->input, &self->joins.left_out);
    TRY(engine_open(&self->engine, scoring, error));
    TRY(ALLOCATE(&self->chunks.at, pool_threads(reading.threads), error));
    self->chunks.count = pool_threads(reading.threads);
    return MUSTER_OK;
}

/* The label holder's side: makes the logits from the cut that the partner sends. */
static muster_status receive_cut(scorer *self, engine_workspace *work, muster_error *error)
{
    slice_job job = {.kind = SLICE_HOLDER_WHOLE};
    for (size_t at = 0; at < work->rows.count; at += job.count) {
        job.rows = work->rows.at + at;
        job.count = MIN(ENGINE_SLICE_ROWS, work->rows.count - at);
        job.made = work->logits.at + at * engine_heads(&self->engine);
        TRY(cut_stream_take(&self->cut, &job.count, &job.received, error));
        TRY(engine_compute_slice(&self->engine, work, &job, error));
    }
    return MUSTER_OK;
}

/* The partner's side: sends the cut of the chunk's rows that the label holder still needs. */
static muster_status send_cut(scorer *self, const scan_chunk *chunk, engine_workspace *work,
                              muster_error *error)
{
    cut_stream *out = &self->cut;
    while (out->next_row < chunk->first_row + work->rows.count) {
        const size_t at = out->next_row - chunk->first_row;
        slice_job job = {.rows = work->rows.at + at,
                         .count = MIN(ENGINE_SLICE_ROWS, work->rows.count - at),
                         .kind = SLICE_PARTNER_FORWARD};
        TRY(exchange_draft(&out->exchange, job.count, &job.made, error));
        TRY(engine_compute_slice(&self->engine, work, &job, error));
        TRY(cut_stream_send(out, job.count, error));
    }
    return MUSTER_OK;
}

/* Whether the fallback scores the chunk's rows, since the partner does not have them. */
static bool is_unjoined(const scorer *self, const scan_chunk *chunk)
{
    return scorer_has_fallback(self) && joined_input_is_unjoined(&self->joins, chunk->first_row);
}

/* The half reads an unjoined row only for its labels and its place in the output. Its columns'
 * kinds come from the joined rows, so it must not refuse text that the fallback takes. */
static muster_status score_unjoined(const scorer *self, scan_chunk *chunk, scored_chunk *mine,
                                    muster_error *error)
{
    encoder forgiving = self->engine.encoder;
    forgiving.forgives_text = true;
    TRY(encoder_work(&forgiving, chunk, &mine->good.encoded, error));
    TRY(engine_complete_rows(&self->engine, &mine->good, error));
    TRY(fallback_scorer_score(&self->fallback, chunk, &mine->alone, error));
    memcpy(mine->good.logits.at, mine->alone.logits.at,
           mine->good.rows.count * engine_heads(&self->engine) * sizeof(float));
    return MUSTER_OK;
}

static muster_status work_on_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    scorer *self = context;
    scored_chunk *mine = &self->chunks.at[chunk->thread];
    if (is_unjoined(self, chunk)) {
        TRY(score_unjoined(self, chunk, mine, error));
        return self->sink.work != NULL ? self->sink.work(self, chunk, mine, error) : MUSTER_OK;
    }
    TRY(engine_encode_chunk(&self->engine, chunk, &mine->good, error));
    if (scorer_has_fallback(self) && self->sink.compares_fallback) {
        TRY(fallback_scorer_score(&self->fallback, chunk, &mine->alone, error));
    }
    if (self->model->is_half) { /* The cut crosses in order, so a half computes as it commits. */
        return MUSTER_OK;
    }
    TRY(self->sink.needs_no_logits ? MUSTER_OK
                                   : engine_compute_logits(&self->engine, &mine->good, error));
    if (self->sink.explains) {
        TRY(explanation_compute(&mine->explained, &self->engine, &mine->good, error));
    }
    return self->sink.work != NULL ? self->sink.work(self, chunk, mine, error) : MUSTER_OK;
}

static muster_status commit_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    scorer *self = context;
    scored_chunk *mine = &self->chunks.at[chunk->thread];
    TRY(encoder_commit(&self->engine.encoder, chunk, &mine->good.encoded, error));
    if (!is_unjoined(self, chunk)) { /* A half's profiles are of joined rows. */
        TRY(drift_observe(&self->drift, chunk, mine->good.encoded.words.at, error));
    }
    side_matches_add(&self->matches, &mine->good.completed.matches);
    if (self->sink.scope != ENCODE_FEATURES) {
        label_spellings_observe(&self->labels, &self->layout, chunk);
    }
    if (!scorer_gets_scores(self)) {
        return send_cut(self, chunk, &mine->good, error);
    }
    if (self->model->is_half && !is_unjoined(self, chunk)) {
        TRY(receive_cut(self, &mine->good, error));
        TRY(self->sink.work != NULL ? self->sink.work(self, chunk, mine, error) : MUSTER_OK);
    }
    return self->sink.commit(self, chunk, mine, error);
}

static muster_status scan_all(void *context, muster_error *error)
{
    scorer *self = context;
    drift_close(&self->drift); /* The partner begins again after a lost link. */
    self->matches = (side_matches){0};
    TRY(drift_open(&self->drift, &self->layout,
                   model_drift_baseline(DRIFT_SCORING, &self->layout, self->model), error));
    const scan_sink sink = {
        .stage = "scoring", .context = self, .work = work_on_chunk, .commit = commit_chunk};
    TRY(scan_run(&self->input, &self->engine.encoder.wanted, &sink, &self->totals, error));
    return joined_input_check_count(&self->joins, self->totals.rows, error);
}

muster_status scorer_run(scorer *self, muster_error *error)
{
    if (!scorer_gets_scores(self)) {
        TRY(cut_stream_serve(&self->cut, scan_all, self, error));
    } else {
        TRY(self->model->is_half ? cut_stream_start(&self->cut, error) : MUSTER_OK);
        TRY(scan_all(self, error));
    }
    job_events *events = self->input.settings.events;
    scan_report_bad_rows(&self->totals, events);
    drift_report(&self->drift, events);
    feature_store_report(&self->model->store, &self->matches, "rows", events);
    label_spellings_report(&self->labels, &self->layout, events);
    return MUSTER_OK;
}

json_t *scorer_close(scorer *self, muster_status status, json_t *figures)
{
    json_t *result =
        json_pack("{sI sI}", "rows", (json_int_t)(self->totals.rows - self->totals.bad_rows),
                  "skipped_rows", (json_int_t)self->totals.bad_rows);
    json_object_update_new(result, figures);
    if (status == MUSTER_OK && self->model->is_half) {
        /* The label holder finishes only now, so that the partner stays until the scores
         * are safe. */
        if (scorer_gets_scores(self)) {
            cut_stream_finish(&self->cut);
        }
        if (scorer_gets_scores(self) && self->joins.keeps_unjoined) {
            json_object_set_new(result, "unjoined_rows",
                                json_integer((json_int_t)self->joins.unjoined_rows));
        }
        link_add_figures(self->cut.exchange.bridge, result);
    }
    cut_stream_close(&self->cut, status);
    joined_input_free(&self->joins);
    for (size_t i = 0; i < self->chunks.count; i++) {
        engine_workspace_free(&self->chunks.at[i].good);
        engine_workspace_free(&self->chunks.at[i].alone);
        explanation_free(&self->chunks.at[i].explained);
        free(self->chunks.at[i].text.at);
    }
    free(self->chunks.at);
    drift_close(&self->drift);
    engine_close(&self->engine);
    fallback_scorer_close(&self->fallback);
    input_close(&self->input);
    schema_free(&self->spellings);
    strings_free(&self->weight_name);
    model_close(&self->own_model);
    return result;
}
