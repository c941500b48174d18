#include "join/id_index.h"

#include "base/hash.h"
#include "cell/timestamp.h"
#include "input/scan.h"
#include "join/id_warnings.h"

#include <inttypes.h>

/* One thread's rows from one chunk: each an id_index_row, padded to 8 bytes. */
typedef struct {
    byte_array rows;
    byte_array scratch;
    exponent_tally exponents; /* Of the chunk's ids. */
    uint64_t expanded_ids;    /* The chunk's part of the id index's count. */
} row_maker;

typedef struct {
    XXH3_state_t hash;
    id_index *out;
    const id_index_plan *plan;
    wanted_columns wanted; /* Every named column, then the id, the time if any, and `carried`. */
    row_maker *makers;
    uint64_t day_numbers; /* Rows whose time looks like one. */
    id_warnings warnings;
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
        TRY(i == self->out->id_column ? csv_write_cell(out, scan_content(chunk, row, i), error)
                                      : write_cell(chunk, row, i, out, error));
        TRY(ARRAY_APPEND(out, i + 1 < columns ? "," : "\n", 1, error));
    }
    made->csv_size = out->count - start - made->carried_size;
    return MUSTER_OK;
}

/* Gives the spelling under which the id is matched, which is empty if the id is missing. */
static muster_status spell_id(const input_settings *settings, span *id, row_maker *mine,
                              muster_error *error)
{
    span expanded = *id;
    if (settings->rules >= RULES_2 && exponent_may_be_used(*id)) {
        TRY(exponent_expand(&expanded, &mine->scratch, error));
    }
    mine->expanded_ids += expanded.data != id->data;
    exponent_count(&mine->exponents, *id);
    const cell_rules rules = {.version = settings->rules, .missing = settings->missing};
    return cell_spell(rules, id, &mine->scratch, error);
}

static muster_status fail_missing_id(scan_chunk *chunk, size_t row, size_t column,
                                     muster_error *error)
{
    const short_text cell = text_excerpt(scan_text(chunk, row, column));
    return cell.text[0] == '\0'
               ? scan_fail(chunk, row, column, error, "the id is missing")
               : scan_fail(chunk, row, column, error,
                           "the id is missing: \"%s\" stands for no value, unless --missing lists "
                           "other spellings",
                           cell.text);
}

static muster_status make_row(const loader *self, scan_chunk *chunk, size_t row, uint64_t line,
                              row_maker *mine, muster_error *error)
{
    const size_t id_column = self->out->columns.count;
    id_index_row made = {.line = line, .file = chunk->file.name};
    if (self->plan->time != NULL &&
        !timestamp_read(scan_text(chunk, row, id_column + 1), &made.time)) {
        return scan_skip(
            chunk, row,
            scan_fail(chunk, row, id_column + 1, error,
                      "expected a time such as 2030-01-31T12:00:00Z or 1896091200, found \"%s\"",
                      text_excerpt(scan_text(chunk, row, id_column + 1)).text),
            error);
    }
    span id = scan_text(chunk, row, id_column);
    TRY(spell_id(chunk->settings, &id, mine, error));
    if (id.size == 0) {
        return scan_skip(chunk, row, fail_missing_id(chunk, row, id_column, error), error);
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
    *mine = (row_maker){.rows = mine->rows, .scratch = mine->scratch};
    mine->rows.count = 0;
    for (size_t row = 0; row < chunk->rows.count; row++) {
        const char *start = csv_raw(&chunk->table, chunk->rows.at[row].first_cell, 1).data;
        line += header_count_lines(&chunk->file, (span){counted_to, (size_t)(start - counted_to)});
        counted_to = start;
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
    exponent_merge(&self->warnings.exponents, &mine->exponents);
    self->out->expanded_ids += mine->expanded_ids;
    for (size_t at = 0; at < rows->count; self->out->rows_read++) {
        const id_index_row *row = (const id_index_row *)(rows->at + at);
        const XXH128_hash_t hash = XXH3_128bits(row->text, row->id_size);
        XXH3_64bits_update(&self->hash, id_index_row_csv(row).data, row->csv_size);
        TRY(sorter_add(&self->out->sorter, (wide_key){.high = hash.high64, .low = hash.low64},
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
    SCOPED(strings_free) strings id_name = {0};
    TRY(cell_add_name(&id_name, span_of(plan->id), error));
    const wanted_columns id = {.names = id_name, .required = 1};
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
            XXH3_64bits_update(&self->hash, name.data, name.size + 1);
        }
    }
    TRY(cell_add_name(wanted, span_of(plan->id), error));
    self->out->id_column = strings_find(columns, wanted->items[columns->count]);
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
    self->out->skipped_rows = totals.bad_rows;
    self->out->fingerprint = XXH3_64bits_digest(&self->hash);
    return self->out->rows_read > 0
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
static muster_status count_ids(id_index *self, id_warnings *warnings, job_events *events,
                               muster_error *error)
{
    const sorter *rows = &self->sorter;
    id_spread spread = id_spread_make(self->rows_read);
    muster_status refusal = MUSTER_OK;
    for (;; self->ids++) {
        TRY(sorter_next(&self->sorter, error));
        if (rows->group.count == 0) {
            id_warnings_report(warnings, self->columns.items[self->id_column], events);
            id_spread_report(&spread, "rows", self->columns.items[self->id_column], events);
            return refusal;
        }
        const span id = id_index_row_id((const id_index_row *)rows->group.at[0]->bytes);
        id_warnings_add(warnings, id);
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
    self->sorter = sorter_make(plan->directory, plan->max_bytes);
    loader work = {.out = self, .plan = plan};
    const size_t threads = pool_threads(from->settings.threads);
    TRY(ALLOCATE(&work.makers, threads, error));
    const muster_status status = load(&work, from, error);
    for (size_t i = 0; i < threads; i++) {
        free(work.makers[i].rows.at);
        free(work.makers[i].scratch.at);
    }
    free(work.makers);
    strings_free(&work.wanted.names);
    return status == MUSTER_OK ? count_ids(self, &work.warnings, from->settings.events, error)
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
    free(self->rows.at);
}
