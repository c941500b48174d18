#include "join/id_index.h"

#include "base/hash.h"
#include "cell/timestamp.h"
#include "input/scan.h"
#include "join/id_warnings.h"

#include <inttypes.h>

/* One thread's rows from one chunk: each an id_index_row, padded to 8 bytes. */
typedef struct {
    byte_array rows;
    id_reader ids;                 /* Its tally is of the chunk. */
    uint64_t rows_without_id;      /* Those of the chunk that the plan keeps. */
    muster_error first_without_id; /* What is wrong with the first of them. */
} row_maker;

typedef struct {
    XXH3_state_t hash;
    id_index *out;
    const id_index_plan *plan;
    wanted_columns wanted; /* Every named column, then the id's, the time if any, and `carried`. */
    byte_array is_id;      /* For each column, whether it is one of the id's. */
    row_maker *makers;
    uint64_t day_numbers; /* Rows whose time looks like one. */
    id_tally tally;
    uint64_t rows_without_id;
    muster_error first_without_id;
} loader;

static size_t row_bytes(const id_index_row *row)
{
    return sizeof *row + row->id_size + row->carried_size + row->csv_size;
}

/* The blocks are one file format, so a decimal comma becomes a point. Other text stays as it is. */
static muster_status write_cell(scan_chunk *chunk, size_t row, size_t column, byte_array *out,
                                muster_error *error)
{
    const span content = scan_content(chunk, row, column);
    const span text = cell_trim(content);
    const char *point = chunk->file.style != STYLE_POINT ? memchr(text.data, '.', text.size) : NULL;
    const bool may_group = point != NULL && point + 4 == text.data + text.size;
    if (chunk->file.style == STYLE_POINT ||
        (!may_group && memchr(text.data, ',', text.size) == NULL)) {
        return csv_write_cell(out, content, error);
    }
    const numeral read = number_read(text, chunk->file.style);
    if (read.kind == NUMBER_AMBIGUOUS) {
        return scan_fail_ambiguous(chunk, row, column, error);
    }
    const short_text plain = text_real(read.value);
    return csv_write_cell(out, read.kind == NUMBER_VALID ? span_of(plain.text) : content, error);
}

static muster_status write_text(const loader *self, scan_chunk *chunk, size_t row,
                                id_index_row *made, byte_array *out, muster_error *error)
{
    const size_t columns = self->out->columns.count;
    const size_t start = out->count;
    for (size_t i = self->wanted.names.count - self->plan->carried->count;
         i < self->wanted.names.count; i++) {
        const short_text value = text_excerpt(scan_text(chunk, row, i));
        TRY(ARRAY_APPEND(out, value.text, strlen(value.text) + 1, error));
    }
    made->carried_size = (uint32_t)(out->count - start);
    for (size_t i = 0; i < columns; i++) {
        TRY(self->is_id.at[i] ? csv_write_cell(out, scan_content(chunk, row, i), error)
                              : write_cell(chunk, row, i, out, error));
        TRY(ARRAY_APPEND(out, i + 1 < columns ? "," : "\n", 1, error));
    }
    made->csv_size = out->count - start - made->carried_size;
    return MUSTER_OK;
}

/* Gives an empty *id if the row has none, and then either skips the row or counts it. */
static muster_status read_id(const loader *self, scan_chunk *chunk, size_t row, row_maker *mine,
                             span *id, muster_error *error)
{
    mine->ids.rules = chunk->settings->rules;
    const muster_status status =
        id_reader_read(&mine->ids, self->plan->id, chunk, row, self->out->columns.count, id, error);
    if (status != MUSTER_INVALID) {
        return status;
    }
    *id = span_of("");
    if (!self->plan->keeps_rows_without_id) {
        return scan_skip(chunk, row, status, error);
    }
    if (mine->rows_without_id++ == 0) {
        mine->first_without_id = *error;
    }
    return MUSTER_OK;
}

static muster_status make_row(const loader *self, scan_chunk *chunk, size_t row, uint64_t line,
                              row_maker *mine, muster_error *error)
{
    const size_t time_column = self->out->columns.count + self->plan->id->names.count;
    id_index_row made = {.line = line, .file = chunk->file.name};
    if (self->plan->time != NULL &&
        !timestamp_read(scan_text(chunk, row, time_column), &made.time)) {
        return scan_skip(
            chunk, row,
            scan_fail(chunk, row, time_column, error,
                      "expected a time such as 2030-01-31T12:00:00Z or 1896091200, found \"%s\"",
                      text_excerpt(scan_text(chunk, row, time_column)).text),
            error);
    }
    span id;
    TRY(read_id(self, chunk, row, mine, &id, error));
    if (chunk->rows.at[row].is_bad) {
        return MUSTER_OK;
    }
    byte_array *out = &mine->rows;
    const size_t start = out->count;
    made.id_size = (uint32_t)id.size;
    TRY(ARRAY_APPEND(out, (char *)&made, sizeof made, error));
    TRY(ARRAY_APPEND(out, id.data, id.size, error));
    TRY(write_text(self, chunk, row, &made, out, error));
    memcpy(out->at + start, &made, sizeof made);
    TRY(ARRAY_RESERVE(out, round_up(out->count, 8), error));
    out->count = round_up(out->count, 8);
    return MUSTER_OK;
}

static muster_status make_rows(void *context, scan_chunk *chunk, muster_error *error)
{
    const loader *self = context;
    row_maker *mine = &self->makers[chunk->thread];
    const char *counted_to = chunk->table.text;
    uint64_t line = chunk->first_line;
    mine->ids.tally = (id_tally){0};
    mine->rows.count = mine->rows_without_id = 0;
    for (size_t row = 0; row < chunk->rows.count; row++) {
        const uint32_t first_cell = chunk->rows.at[row].first_cell;
        if (scan_is_columnar(chunk)) {
            line = chunk->first_line + first_cell;
        } else {
            const char *start = csv_raw(&chunk->table, first_cell, 1).data;
            line +=
                header_count_lines(&chunk->file, (span){counted_to, (size_t)(start - counted_to)});
            counted_to = start;
        }
        if (!chunk->rows.at[row].is_bad) {
            TRY(make_row(self, chunk, row, line, mine, error));
        }
    }
    return MUSTER_OK;
}

static muster_status add_rows(void *context, scan_chunk *chunk, muster_error *error)
{
    loader *self = context;
    const row_maker *mine = &self->makers[chunk->thread];
    const byte_array *rows = &mine->rows;
    id_tally_merge(&self->tally, &mine->ids.tally);
    if (self->rows_without_id == 0 && mine->rows_without_id > 0) {
        self->first_without_id = mine->first_without_id;
    }
    self->rows_without_id += mine->rows_without_id;
    for (size_t at = 0; at < rows->count; self->out->rows_read++) {
        const id_index_row *row = (const id_index_row *)(rows->at + at);
        const bool has_id = row->id_size > 0;
        const span hashed = has_id ? id_index_row_id(row) : id_index_row_csv(row);
        const XXH128_hash_t hash = XXH3_128bits(hashed.data, hashed.size);
        XXH3_64bits_update(&self->hash, id_index_row_csv(row).data, row->csv_size);
        /* A row that lacks an id is marked, since --missing decides that and the cells do not. */
        XXH3_64bits_update(&self->hash, "", !has_id);
        TRY(sorter_add(has_id ? &self->out->sorter : &self->out->without_id,
                       (wide_key){.high = hash.high64, .low = hash.low64},
                       (span){rows->at + at, row_bytes(row)}, error));
        self->day_numbers += timestamp_is_like_day_number(row->time);
        at += round_up(row_bytes(row), 8);
    }
    return MUSTER_OK;
}

static muster_status list_columns(loader *self, const input *from, muster_error *error)
{
    const id_index_plan *plan = self->plan;
    strings *columns = &self->out->columns;
    strings *wanted = &self->wanted.names;
    const strings *id_names = &plan->id->names;
    const wanted_columns id = {.names = *id_names, .required = id_names->count};
    SCOPED(reader_close) reader first_file = {.input = from, .wanted = &id};
    TRY(reader_next_file(&first_file, error));
    if (first_file.header.names.count == 0) {
        return FAIL(error, MUSTER_INVALID, "%s is empty", input_name(from, 0));
    }
    for (size_t i = 0; i < first_file.header.names.count; i++) {
        const span name = span_of(first_file.header.names.items[i]);
        if (name.size > 0) {
            TRY(strings_add(columns, name, error));
            TRY(strings_add(wanted, name, error));
            const char is_id = (char)(strings_find(id_names, name.data) < id_names->count);
            TRY(ARRAY_APPEND(&self->is_id, &is_id, 1, error));
            XXH3_64bits_update(&self->hash, name.data, name.size + 1);
        }
    }
    for (size_t i = 0; i < id_names->count; i++) {
        TRY(strings_add(wanted, span_of(id_names->items[i]), error));
    }
    self->out->id_column = strings_find(columns, id_names->items[0]);
    if (plan->time != NULL) {
        TRY(cell_add_name(wanted, span_of(plan->time), error));
    }
    for (size_t i = 0; i < plan->carried->count; i++) {
        TRY(cell_add_name(wanted, span_of(plan->carried->items[i]), error));
    }
    self->wanted.required = wanted->count;
    self->wanted.warns = self->wanted.warns_of_later_columns = true;
    return MUSTER_OK;
}

static muster_status load(loader *self, const input *from, muster_error *error)
{
    XXH3_64bits_reset(&self->hash);
    TRY(list_columns(self, from, error));

    scan_totals totals;
    TRY(scan_run(
        from, &self->wanted,
        &(scan_sink){.stage = "reading", .context = self, .work = make_rows, .commit = add_rows},
        &totals, error));
    scan_report_bad_rows(&totals, from->settings.events);
    if (self->day_numbers > 0 && self->day_numbers == self->out->rows_read) {
        job_events_warn(from->settings.events,
                        "the times in %s are read as seconds since 1970, but look like a "
                        "spreadsheet's day numbers; if they are, save them as 2030-01-31 12:00:00",
                        self->plan->time);
    }
    if (self->rows_without_id > 0) {
        job_events_warn(
            from->settings.events,
            "%s row%s no id that can be matched, and will be among the unjoined ones, such as %s",
            text_count(self->rows_without_id).text, self->rows_without_id == 1 ? " has" : "s have",
            self->first_without_id.text);
    }
    self->out->skipped_rows = totals.bad_rows;
    self->out->expanded_ids = self->tally.expanded;
    self->out->fingerprint = XXH3_64bits_digest(&self->hash);
    return self->out->rows_read > self->rows_without_id
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID, "%s has no rows to join", input_name(from, 0));
}

static muster_status fail_duplicate(const sorter *rows, muster_error *error)
{
    const id_index_row *first = (const id_index_row *)rows->group.at[0]->bytes;
    const id_index_row *second = (const id_index_row *)rows->group.at[1]->bytes;
    return FAIL(error, MUSTER_INVALID,
                "%s, line %" PRIu64 ": the id \"%s\" is a duplicate of that in %s, line %" PRIu64
                "; keep each id's first row with --duplicates first, or join events with --time",
                second->file, second->line, text_excerpt(id_index_row_id(second)).text, first->file,
                first->line);
}

/* Goes on past a duplicate that is refused, since a warning about the ids may name its cause. */
static muster_status count_ids(id_index *self, const id_tally *tally, job_events *events,
                               muster_error *error)
{
    const sorter *rows = &self->sorter;
    id_spread spread = id_spread_make(self->rows_read);
    id_warnings warnings = {.columns = self->id, .tally = tally};
    muster_status refusal = MUSTER_OK;
    for (;; self->ids++) {
        TRY(sorter_next(&self->sorter, error));
        if (rows->group.count == 0) {
            id_warnings_report(&warnings, events);
            id_spread_report(&spread, "rows", id_columns_show(self->id).text, events);
            return refusal;
        }
        const span id = id_index_row_id((const id_index_row *)rows->group.at[0]->bytes);
        id_warnings_add(&warnings, id);
        id_spread_add(&spread, id, rows->group.count);
        if (rows->group.count > 1 && self->repeats == REPEATS_REFUSED && refusal == MUSTER_OK) {
            refusal = fail_duplicate(rows, error);
        }
    }
}

muster_status id_index_read(id_index *self, const input *from, const id_index_plan *plan,
                            muster_error *error)
{
    self->repeats = plan->repeats;
    self->rules = from->settings.rules;
    self->id = plan->id;
    const uint64_t aside_bytes = plan->keeps_rows_without_id ? plan->max_bytes / 4 : 0;
    self->sorter = sorter_make(plan->directory, plan->max_bytes - aside_bytes);
    self->without_id = sorter_make(plan->directory, aside_bytes);
    loader work = {.out = self, .plan = plan};
    const size_t threads = pool_threads(from->settings.threads);
    TRY(ALLOCATE(&work.makers, threads, error));
    const muster_status status = load(&work, from, error);
    for (size_t i = 0; i < threads; i++) {
        free(work.makers[i].rows.at);
        id_reader_free(&work.makers[i].ids);
    }
    free(work.makers);
    free(work.is_id.at);
    strings_free(&work.wanted.names);
    return status == MUSTER_OK ? count_ids(self, &work.tally, from->settings.events, error)
                               : status;
}

void id_index_rewind(id_index *self)
{
    sorter_rewind(&self->sorter);
    self->number = UINT64_MAX;
}

static int by_time(const void *one, const void *other)
{
    const id_index_row *a = *(const id_index_row *const *)one;
    const id_index_row *b = *(const id_index_row *const *)other;
    if (a->time != b->time) {
        return a->time < b->time ? -1 : 1;
    }
    const int by_text =
        memcmp(id_index_row_csv(a).data, id_index_row_csv(b).data, MIN(a->csv_size, b->csv_size));
    return by_text != 0 ? by_text : (a->csv_size > b->csv_size) - (a->csv_size < b->csv_size);
}

muster_status id_index_next(id_index *self, muster_error *error)
{
    const sorter *rows = &self->sorter;
    TRY(sorter_next(&self->sorter, error));
    assert(rows->group.count > 0);
    self->key = rows->group.at[0]->key;
    self->number++;
    const size_t count = self->repeats == REPEATS_TIMED ? rows->group.count : 1;
    TRY(ARRAY_RESERVE(&self->rows, count, error));
    for (self->rows.count = 0; self->rows.count < count; self->rows.count++) {
        self->rows.at[self->rows.count] =
            (const id_index_row *)rows->group.at[self->rows.count]->bytes;
    }
    if (count > 1) {
        qsort(self->rows.at, count, sizeof(const id_index_row *), by_time);
    }
    return MUSTER_OK;
}

void id_index_free(id_index *self)
{
    strings_free(&self->columns);
    sorter_free(&self->sorter);
    sorter_free(&self->without_id);
    free(self->rows.at);
}
