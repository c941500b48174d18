#include "feature_store/side_rows.h"

#include "features/encode.h"

/* One row of the file that has an id. */
typedef struct {
    uint64_t start;     /* Of its encoded row in the reader's `words`. */
    uint64_t text_hash; /* Of its cells, which a bin or a float32 may not tell apart. */
    uint64_t number;    /* Among all the input's rows. */
} file_row;

/* The cells of one column of numbers or times that hold other text, and are read as missing. */
typedef struct {
    uint64_t count;
    muster_error first; /* Says where the first is, and what it holds. */
} stray_cells;

typedef struct {
    const side_rows_plan *plan;
    encoder encoder;  /* Its only extra column is the id. */
    encoded *threads; /* Each thread's current chunk. */
    field_hasher id;
    cell_scratch scratch;

    u64_array words;
    ARRAY(file_row) rows;
    pair_array keys;     /* The key of each of `rows`, and its index there. */
    stray_cells *strays; /* One for each field. */
    uint64_t rows_without_id;
    uint64_t conflict; /* The number of the first row that contradicts an earlier one. */
} side_reader;

static muster_status encode_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    side_reader *self = context;
    return encoder_work(&self->encoder, chunk, &self->threads[chunk->thread], error);
}

/* `words` is what row number `row` of the chunk was encoded as. */
static muster_status add_row(side_reader *self, scan_chunk *chunk, size_t row,
                             const uint64_t *words, muster_error *error)
{
    const size_t id_column = self->encoder.first_extra;
    sort_pair key = {.value = self->rows.count};
    TRY(hasher_category_key(&self->id, scan_text(chunk, row, id_column), &self->scratch, &key.key,
                            error));
    if (key.key == self->id.missing_key) {
        self->rows_without_id++;
        return MUSTER_OK;
    }
    if (self->plan->names != NULL) {
        TRY(id_collector_add(self->plan->names, key.key, scan_text(chunk, row, id_column), error));
    }
    file_row added = {.start = self->words.count, .number = chunk->first_row + row};
    for (size_t column = 0; column < id_column; column++) {
        const span text = scan_text(chunk, row, column);
        added.text_hash = XXH3_64bits_withSeed(text.data, text.size, added.text_hash);
    }
    TRY(ARRAY_APPEND(&self->keys, &key, 1, error));
    TRY(ARRAY_APPEND(&self->rows, &added, 1, error));
    return ARRAY_APPEND(&self->words, words, row_words(words), error);
}

static void count_strays(side_reader *self, scan_chunk *chunk)
{
    const encoded *rows = &self->threads[chunk->thread];
    const uint64_t bad_rows = chunk->bad_rows;
    chunk->bad_rows = 0; /* With any, scan_fail() would not look for the line. */
    for (size_t i = 0; i < rows->forgiven.count; i++) {
        const forgiven_cell cell = rows->forgiven.at[i];
        stray_cells *column = &self->strays[cell.field];
        if (!chunk->rows.at[cell.row].is_bad && column->count++ == 0) {
            const muster_status described =
                scan_fail(chunk, cell.row, cell.field, &column->first, "found \"%s\"",
                          text_excerpt(scan_text(chunk, cell.row, cell.field)).text);
            (void)described;
        }
    }
    chunk->bad_rows = bad_rows;
}

static void report_strays(const side_reader *self, job_events *events)
{
    const schema *layout = self->encoder.schema;
    for (size_t i = 0; i < layout->fields.count; i++) {
        const stray_cells *column = &self->strays[i];
        if (column->count > 0) {
            job_events_warn(events,
                            "%s, which is no %s and is read as missing (%s such cell%s in all); if "
                            "the column holds categories, train with --categorical, and if that "
                            "means missing, list it in --missing",
                            column->first.text, field_kind_name(layout->fields.at[i].kind),
                            text_count(column->count).text, column->count == 1 ? "" : "s");
        }
    }
}

static muster_status add_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    side_reader *self = context;
    const uint64_t *words = self->threads[chunk->thread].words.at;
    for (size_t row = 0; row < chunk->rows.count; row++) {
        if (!chunk->rows.at[row].is_bad) {
            TRY(add_row(self, chunk, row, words, error));
            words += row_words(words);
        }
    }
    count_strays(self, chunk);
    /* The words are copied into order, and a sort needs the keys twice. */
    const uint64_t needed = 2 * self->words.count * sizeof(uint64_t) +
                            self->rows.count * (sizeof(file_row) + 2 * sizeof(sort_pair));
    return needed <= self->plan->memory_bytes
               ? MUSTER_OK
               : FAIL(error, MUSTER_NO_MEMORY,
                      "the first %s rows of --%s take %s, which is more memory than is left for "
                      "them; raise --max-memory, or leave columns out with --ignore",
                      text_count(self->rows.count).text, side_name(self->plan->role),
                      text_size(needed).text);
}

static muster_status scan_file(side_reader *self, const scan_sink *sink, scan_totals *totals,
                               muster_error *error)
{
    const scan_needs needs = {.costs = {.splits_lists = schema_has_lists(self->encoder.schema)}};
    return scan_run_with(self->plan->from, &self->encoder.wanted, sink, needs, totals, error);
}

static muster_status refuse_if_conflict(void *context, scan_chunk *chunk, muster_error *error)
{
    const side_reader *self = context;
    const size_t row = self->conflict - chunk->first_row;
    if (row >= chunk->rows.count) {
        return MUSTER_OK;
    }
    const size_t id_column = self->encoder.first_extra;
    chunk->bad_rows = 0; /* With any, scan_fail() would not look for the line. */
    return scan_fail(chunk, row, id_column, error,
                     "an earlier row has the id \"%s\" too, with other cells; --%s needs one row "
                     "for each id",
                     text_excerpt(scan_text(chunk, row, id_column)).text,
                     side_name(self->plan->role));
}

/* The keys are sorted, and equal ones are in file order. Finding a line takes another pass. */
static muster_status check_repeats(side_reader *self, muster_error *error)
{
    self->conflict = UINT64_MAX;
    for (size_t i = 1; i < self->keys.count; i++) {
        const sort_pair *key = &self->keys.at[i];
        const file_row *row = &self->rows.at[key->value];
        if (key->key == key[-1].key && row->text_hash != self->rows.at[key[-1].value].text_hash) {
            self->conflict = MIN(self->conflict, row->number);
        }
    }
    if (self->conflict == UINT64_MAX) {
        return MUSTER_OK;
    }
    self->encoder.wanted.warns = false;
    const scan_sink sink = {
        .stage = "reading", .context = self, .work = encode_chunk, .commit = refuse_if_conflict};
    scan_totals totals;
    TRY(scan_file(self, &sink, &totals, error));
    return FAIL(error, MUSTER_INVALID, "%s changed while it was read",
                input_name(self->plan->from, 0));
}

static muster_status read_file(side_reader *self, const schema *layout, muster_error *error)
{
    const side_rows_plan *plan = self->plan;
    const char *id = side_id_column(plan->main, plan->role);
    const strings extras = {.items = (char **)&id, .count = 1};
    TRY(ALLOCATE(&self->strays, layout->fields.count, error));
    hasher_prepare(&self->id, plan->main, schema_find(plan->main, id));
    TRY(encoder_open(
        &self->encoder, layout,
        (encoder_settings){.scope = ENCODE_FEATURES, .extras = &extras, .forgives_text = true},
        error));
    const scan_sink sink = {
        .stage = "reading", .context = self, .work = encode_chunk, .commit = add_chunk};
    scan_totals totals;
    TRY(scan_file(self, &sink, &totals, error));
    job_events *events = plan->from->settings.events;
    scan_report_bad_rows(&totals, events);
    report_strays(self, events);
    if (self->rows_without_id > 0) {
        job_events_warn(events,
                        "--%s has %s row%s with no id in column \"%s\", which no row can find",
                        side_name(plan->role), text_count(self->rows_without_id).text,
                        self->rows_without_id == 1 ? "" : "s", id);
    }
    TRY(sort_pairs(self->keys.at, self->keys.count, error));
    return check_repeats(self, error);
}

/* Keys come in ascending order. Of several rows with one key, the first is kept. */
static muster_status append_row(side_data *out, uint64_t key, const uint64_t *row,
                                muster_error *error)
{
    if (out->own_keys.count > 0 && out->own_keys.at[out->own_keys.count - 1] == key) {
        return MUSTER_OK;
    }
    const uint64_t start = out->own_words.count;
    TRY(ARRAY_APPEND(&out->own_keys, &key, 1, error));
    TRY(ARRAY_APPEND(&out->own_starts, &start, 1, error));
    return ARRAY_APPEND(&out->own_words, row, row_words(row), error);
}

/* Sets cells[field] to where each cell of a side table's row begins, and one more to its end. */
static void find_cells(const schema *layout, const uint64_t *row, const uint64_t **cells)
{
    cells[0] = row + 1;
    for (size_t i = 0; i < layout->fields.count; i++) {
        const field *of = &layout->fields.at[i];
        cells[i + 1] = cells[i] + (field_section(of) == SECTION_MULTIS
                                       ? 1 + *cells[i]
                                       : MAX(1, row_float_words(of->vector.length)));
    }
}

/* Gives the earlier table's rows the columns of a new one. Those that they lack are missing. */
typedef struct {
    const schema *from;
    const uint64_t **cells;   /* Of the earlier row, from find_cells(). */
    const uint64_t **missing; /* Of the new table's missing row. */
    size_t *origins;          /* For each new field, its number in `from`, or SIZE_MAX. */
    size_t count;             /* Of the new fields. */
    u64_array row;            /* The last one that was made. */
} row_converter;

static void row_converter_free(row_converter *self)
{
    free(self->cells);
    free(self->missing);
    free(self->origins);
    free(self->row.at);
}

static muster_status row_converter_open(row_converter *self, const schema *from,
                                        const side_data *to, muster_error *error)
{
    *self = (row_converter){.from = from, .count = to->schema.fields.count};
    TRY(ALLOCATE(&self->cells, from->fields.count + 1, error));
    TRY(ALLOCATE(&self->missing, self->count + 1, error));
    TRY(ALLOCATE(&self->origins, self->count, error));
    find_cells(&to->schema, to->missing_row.at, self->missing);
    for (size_t i = 0; i < self->count; i++) {
        const field *found = schema_find(from, to->schema.fields.at[i].name);
        self->origins[i] = found != NULL ? (size_t)(found - from->fields.at) : SIZE_MAX;
    }
    return MUSTER_OK;
}

static muster_status convert_row(row_converter *self, const uint64_t *row, muster_error *error)
{
    find_cells(self->from, row, self->cells);
    self->row.count = 0;
    TRY(ARRAY_APPEND(&self->row, row, 1, error));
    for (size_t i = 0; i < self->count; i++) {
        const size_t origin = self->origins[i];
        const uint64_t *const *cell = origin != SIZE_MAX ? &self->cells[origin] : &self->missing[i];
        TRY(ARRAY_APPEND(&self->row, cell[0], (size_t)(cell[1] - cell[0]), error));
    }
    self->row.at[0] = row_header(self->row.count, false, row_weight(row));
    return MUSTER_OK;
}

/* Merges the file's rows and the earlier ones. */
static muster_status fill_table(const side_reader *self, side_data *out, muster_error *error)
{
    const side_table *earlier = &self->plan->earlier->table;
    SCOPED(row_converter_free) row_converter converter = {0};
    TRY(row_converter_open(&converter, &self->plan->earlier->schema, out, error));
    const uint64_t earlier_words = earlier->count > 0 ? earlier->starts[earlier->count] : 0;
    TRY(ARRAY_RESERVE(&out->own_keys, self->keys.count + earlier->count, error));
    TRY(ARRAY_RESERVE(&out->own_words, self->words.count + earlier_words, error));
    for (size_t read = 0, kept = 0; read < self->keys.count || kept < earlier->count;) {
        if (read < self->keys.count &&
            (kept == earlier->count || self->keys.at[read].key <= earlier->keys[kept])) {
            const sort_pair next = self->keys.at[read++];
            TRY(append_row(out, next.key, self->words.at + self->rows.at[next.value].start, error));
        } else {
            TRY(convert_row(&converter, earlier->words + earlier->starts[kept], error));
            TRY(append_row(out, earlier->keys[kept++], converter.row.at, error));
        }
    }
    const uint64_t end = out->own_words.count;
    TRY(ARRAY_APPEND(&out->own_starts, &end, 1, error));
    out->table.count = out->own_keys.count;
    out->table.keys = out->own_keys.at;
    out->table.starts = out->own_starts.at;
    out->table.words = out->own_words.at;
    return MUSTER_OK;
}

muster_status side_rows_read(side_data *out, const side_rows_plan *plan, muster_error *error)
{
    side_reader self = {.plan = plan};
    const size_t threads = plan->from != NULL ? pool_threads(plan->from->settings.threads) : 0;
    TRY(ALLOCATE(&self.threads, threads, error));
    muster_status status = plan->from != NULL ? read_file(&self, &out->schema, error) : MUSTER_OK;
    if (status == MUSTER_OK) {
        status = fill_table(&self, out, error);
    }
    for (size_t i = 0; i < threads; i++) {
        encoded_free(&self.threads[i]);
    }
    free(self.threads);
    encoder_close(&self.encoder);
    cell_scratch_free(&self.scratch);
    free(self.words.at);
    free(self.rows.at);
    free(self.keys.at);
    free(self.strays);
    return status;
}
