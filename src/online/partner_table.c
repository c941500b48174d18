#include "online/partner_table.h"

#include "columns/drift.h"
#include "party/half.h"
#include "score/scorer.h"

/* One thread's current chunk. */
typedef struct {
    engine_workspace work;
    id_reader reader;
    ARRAY(id_hash) ids; /* Of the chunk's rows that have one. */
    u64_array numbers;  /* The number in the input of each of those rows. */
    f32_array cuts;     /* [ids][width] */
} table_chunk;

/* One reading of the rows. */
typedef struct {
    partner_table *table;
    schema spellings; /* As in a scorer. */
    schema layout;
    joined_input joins;
    online_ids id;
    input input;
    engine engine;
    drift drift;               /* Compares the rows with those of training. */
    side_matches matches;      /* How many of the rows the side tables know. */
    ARRAY(table_chunk) chunks; /* One for each thread. */
    u64_array numbers;         /* The number in the input of each of the table's rows. */
} table_reader;

/* Fails with MUSTER_INVALID if the row has no id. A join's negative has only a placeholder. */
static muster_status hash_id(const table_reader *self, scan_chunk *chunk, size_t row,
                             id_reader *scratch, id_hash *out, muster_error *error)
{
    if (self->joins.first_plain == NULL &&
        joined_input_is_negative(&self->joins, chunk->first_row + row)) {
        return MUSTER_INVALID;
    }
    span cells[MAX_ID_COLUMNS];
    for (size_t part = 0; part < self->id.columns.names.count; part++) {
        cells[part] = scan_text(chunk, row, self->engine.encoder.first_extra + part);
    }
    return online_ids_hash(&self->id, scratch, cells, out, error);
}

/* Hashes each row's id. Rows that have none are taken off the workspace's list. */
static muster_status read_ids(const table_reader *self, scan_chunk *chunk, table_chunk *mine,
                              muster_error *error)
{
    row_list *rows = &mine->work.rows;
    mine->ids.count = mine->numbers.count = 0;
    for (size_t row = 0, good = 0; row < chunk->rows.count; row++) {
        if (chunk->rows.at[row].is_bad) {
            continue;
        }
        id_hash hash = {{0}};
        const muster_status status = hash_id(self, chunk, row, &mine->reader, &hash, error);
        TRY(status == MUSTER_INVALID ? MUSTER_OK : status);
        if (status == MUSTER_OK) {
            rows->at[mine->ids.count] = rows->at[good];
            TRY(ARRAY_APPEND(&mine->ids, &hash, 1, error));
            TRY(ARRAY_APPEND(&mine->numbers, &(uint64_t){chunk->first_row + row}, 1, error));
        }
        good++;
    }
    rows->count = mine->ids.count;
    return MUSTER_OK;
}

static muster_status work_on_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    const table_reader *self = context;
    table_chunk *mine = &self->chunks.at[chunk->thread];
    TRY(engine_encode_chunk(&self->engine, chunk, &mine->work, error));
    TRY(read_ids(self, chunk, mine, error));
    const size_t width = self->table->width;
    TRY(ARRAY_RESERVE(&mine->cuts, mine->ids.count * width, error));
    for (size_t at = 0; at < mine->ids.count; at += ENGINE_SLICE_ROWS) {
        const slice_job job = {.kind = SLICE_PARTNER_FORWARD,
                               .rows = mine->work.rows.at + at,
                               .count = MIN(ENGINE_SLICE_ROWS, mine->ids.count - at),
                               .made = mine->cuts.at + at * width};
        TRY(engine_compute_slice(&self->engine, &mine->work, &job, error));
    }
    return MUSTER_OK;
}

static muster_status commit_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    table_reader *self = context;
    partner_table *table = self->table;
    const table_chunk *mine = &self->chunks.at[chunk->thread];
    TRY(drift_observe(&self->drift, chunk, mine->work.encoded.words.at, error));
    side_matches_add(&self->matches, &mine->work.completed.matches);
    TRY(ARRAY_APPEND(&table->ids, mine->ids.at, mine->ids.count, error));
    TRY(ARRAY_APPEND(&self->numbers, mine->numbers.at, mine->ids.count, error));
    return ARRAY_APPEND(&table->cuts, mine->cuts.at, mine->ids.count * table->width, error);
}

muster_status partner_table_index(partner_table *self, muster_error *error)
{
    TRY(ARRAY_RESERVE(&self->order, self->ids.count, error));
    self->order.count = self->ids.count;
    for (size_t i = 0; i < self->ids.count; i++) {
        self->order.at[i] = (sort_pair){.key = self->ids.at[i].words[0], .value = i};
    }
    return sort_pairs(self->order.at, self->order.count, error);
}

/* The first row that has this id, or the count of rows. */
static size_t find_row(const partner_table *self, id_hash id)
{
    const sort_pair *pairs = self->order.at;
    size_t low = 0;
    for (size_t high = self->order.count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (pairs[middle].key < id.words[0]) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    for (; low < self->order.count && pairs[low].key == id.words[0]; low++) {
        if (self->ids.at[pairs[low].value].words[1] == id.words[1]) {
            return pairs[low].value;
        }
    }
    return self->ids.count;
}

static const char *name_input(const table_reader *self)
{
    return self->input.paths.count == 1 ? input_name(&self->input, 0) : "the input";
}

static muster_status refuse_repeats(const table_reader *self, muster_error *error)
{
    const partner_table *table = self->table;
    for (size_t i = 1; i < table->order.count; i++) {
        const size_t row = table->order.at[i].value;
        const size_t first = table->order.at[i].key == table->order.at[i - 1].key
                                 ? find_row(table, table->ids.at[row])
                                 : row;
        if (first != row) {
            return FAIL(error, MUSTER_INVALID,
                        "rows %s and %s of %s have the same id in column %s; give --rows with one "
                        "row for each id, or keep the first with --duplicates first",
                        text_count(self->numbers.at[first] + 1).text,
                        text_count(self->numbers.at[row] + 1).text, name_input(self),
                        id_columns_show(&self->id.columns).text);
        }
    }
    return MUSTER_OK;
}

static muster_status open_reader(table_reader *self, const model *half,
                                 const partner_table_settings *settings, muster_error *error)
{
    const joined_settings joins = {.rules = RULES_LATEST, .leaves_out_unjoined = true};
    TRY(joined_input_open(&self->joins, settings->files, joins, error));
    /* A later join may have named its id otherwise than the one that the model learned from. */
    const json_t *joined = self->joins.id != NULL ? self->joins.id : half_joined_on(half);
    TRY(online_ids_choose(&self->id, joined, settings->id, error));
    input_settings reading = settings->input;
    TRY(scorer_respell(&half->schema, &reading, &self->spellings, &self->layout, error));
    reading.is_joined = self->joins.first_plain == NULL;
    TRY(input_open(&self->input, settings->files, reading, error));
    input_leave_out(&self->input, &self->joins.left_out);
    const engine_settings scoring = {
        .model = half,
        .schema = &self->layout,
        .kernel = reading.kernel,
        .encoding = {.scope = ENCODE_FEATURES, .extras = &self->id.columns.names}};
    TRY(engine_open(&self->engine, scoring, error));
    TRY(drift_open(&self->drift, &self->layout,
                   model_drift_baseline(DRIFT_SCORING, &self->layout, half), error));
    TRY(ALLOCATE(&self->chunks.at, pool_threads(reading.threads), error));
    self->chunks.count = pool_threads(reading.threads);
    return MUSTER_OK;
}

static void close_reader(table_reader *self)
{
    for (table_chunk *next = self->chunks.at; self->chunks.count > 0;
         self->chunks.count--, next++) {
        engine_workspace_free(&next->work);
        id_reader_free(&next->reader);
        free(next->ids.at);
        free(next->numbers.at);
        free(next->cuts.at);
    }
    free(self->chunks.at);
    free(self->numbers.at);
    drift_close(&self->drift);
    engine_close(&self->engine);
    input_close(&self->input);
    online_ids_free(&self->id);
    joined_input_free(&self->joins);
    schema_free(&self->spellings);
}

muster_status partner_table_read(partner_table *self, const model *half,
                                 const partner_table_settings *settings, muster_error *error)
{
    *self = (partner_table){.model = half_model_id(half), .width = half_cut_width(half)};
    SCOPED(close_reader) table_reader reading = {.table = self};
    TRY(open_reader(&reading, half, settings, error));
    const scan_sink sink = {
        .stage = "reading", .context = &reading, .work = work_on_chunk, .commit = commit_chunk};
    scan_totals totals = {0};
    TRY(scan_run(&reading.input, &reading.engine.encoder.wanted, &sink, &totals, error));
    scan_report_bad_rows(&totals, settings->input.events);
    drift_report(&reading.drift, settings->input.events);
    feature_store_report(&half->store, &reading.matches, "rows", settings->input.events);
    if (self->ids.count == 0) {
        return FAIL(
            error, MUSTER_INVALID,
            "%s has no row with an id in column %s, so the partner has nothing to answer for",
            name_input(&reading), id_columns_show(&reading.id.columns).text);
    }
    const uint64_t without_id = totals.rows - totals.bad_rows - self->ids.count;
    if (without_id > 0 && !reading.joins.has_negatives) { /* Those have none on purpose. */
        job_events_warn(
            settings->input.events,
            "left out %s row%s whose id in column %s is missing or does not fit --normalize",
            text_count(without_id).text, without_id > 1 ? "s" : "",
            id_columns_show(&reading.id.columns).text);
    }
    TRY(partner_table_index(self, error));
    return settings->keeps_first ? MUSTER_OK : refuse_repeats(&reading, error);
}

muster_status partner_table_answer(const partner_table *self, lookup *asked, size_t allowed,
                                   muster_error *error)
{
    asked->width = self->width;
    TRY(lookup_prepare(asked, error));
    lookup_end_all(asked, OUTCOME_OVER_RATE);
    for (size_t i = 0; i < MIN(allowed, asked->ids.count); i++) {
        const size_t row = find_row(self, asked->ids.at[i]);
        asked->outcomes.at[i] = row < self->ids.count ? OUTCOME_FOUND : OUTCOME_UNKNOWN_ID;
        if (row < self->ids.count) {
            memcpy(asked->cuts.at + i * self->width, self->cuts.at + row * self->width,
                   self->width * sizeof(float));
        }
    }
    return MUSTER_OK;
}

void partner_table_free(partner_table *self)
{
    free(self->ids.at);
    free(self->cuts.at);
    free(self->order.at);
    *self = (partner_table){0};
}
