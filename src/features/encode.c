#include "features/encode.h"

#include "features/truth.h"
#include "features/typed_encode.h"

#define SMALL_WORDS ((size_t)1 + HASHER_SMALL_COUNTS)

static muster_status tabulate_smooth_numbers(encoder *self, muster_error *error)
{
    TRY(ALLOCATE(&self->small_words, self->layout.smooths * SMALL_WORDS, error));
    for (size_t i = 0; i < self->layout.smooths; i++) {
        field_hasher *hasher = &self->hashers[self->layout.singles + i];
        uint64_t *words = self->small_words + i * SMALL_WORDS;
        words[0] = SMOOTH_MISSING;
        for (size_t count = 0; count < HASHER_SMALL_COUNTS; count++) {
            words[1 + count] = hasher_number_word(hasher, (double)count);
        }
        hasher->small_words = words;
    }
    return MUSTER_OK;
}

static muster_status prepare_fields(encoder *self, muster_error *error)
{
    const schema *layout = self->schema;
    TRY(ALLOCATE(&self->hashers, layout->fields.count, error));
    for (uint32_t i = 0; i < layout->fields.count; i++) {
        const field *next = &layout->fields.at[i];
        hasher_prepare(&self->hashers[i], layout, next);
        TRY(strings_add(&self->wanted.names, span_of(next->name), error));
        if (!schema_is_optional(layout, next)) {
            continue;
        }
        self->history = next->kind == FIELD_SEQUENCE ? i : self->history;
        if (next->kind == FIELD_SEQUENCE || !self->needs_times) {
            TRY(ARRAY_APPEND(&self->wanted.optional, &i, 1, error));
        }
    }
    return tabulate_smooth_numbers(self, error);
}

muster_status encoder_open(encoder *self, const schema *layout, encoder_settings settings,
                           muster_error *error)
{
    *self = (encoder){.schema = layout,
                      .layout = schema_row_layout(layout),
                      .editor = settings.editor,
                      .needs_times = settings.needs_times,
                      .forgives_text = settings.forgives_text,
                      .wanted = {.warns = true},
                      .first_extra = layout->fields.count,
                      .first_head = SCAN_NO_COLUMN,
                      .weight = SCAN_NO_COLUMN,
                      .history = SCAN_NO_COLUMN};
    strings *names = &self->wanted.names;
    TRY(prepare_fields(self, error));
    for (size_t i = 0; settings.extras != NULL && i < settings.extras->count; i++) {
        TRY(cell_add_name(names, span_of(settings.extras->items[i]), error));
    }
    for (size_t i = 0; settings.scope >= ENCODE_LABELS && i < layout->heads.count; i++) {
        self->first_head = names->count - i;
        self->writes_labels = i > 0 || layout->heads.at[0].rule.loss != LOSS_LOGISTIC;
        TRY(strings_add(names, span_of(layout->heads.at[i].name), error));
    }
    self->wanted.required = names->count;
    if (settings.scope >= ENCODE_WEIGHTS && layout->weight != NULL) {
        self->weight = names->count;
        self->wanted.required += settings.scope == ENCODE_WEIGHTS;
        TRY(strings_add(names, span_of(layout->weight), error));
    }
    return MUSTER_OK;
}

void encoder_close(encoder *self)
{
    strings_free(&self->wanted.names);
    free(self->wanted.optional.at);
    free(self->hashers);
    free(self->small_words);
    *self = (encoder){0};
}

/* Where that is allowed, a wrong weight marks the row bad and is no failure. */
static muster_status read_weight(const encoder *self, scan_chunk *chunk, size_t row, float *out,
                                 muster_error *error)
{
    const span text = scan_text(chunk, row, self->weight);
    const numeral read = number_read(text, chunk->file.style);
    if (read.kind == NUMBER_AMBIGUOUS) {
        return scan_fail_ambiguous(chunk, row, self->weight, error);
    }
    if (read.kind == NUMBER_VALID && read.value >= 0 && read.value <= ENCODE_MAX_WEIGHT) {
        *out = (float)read.value;
        return MUSTER_OK;
    }
    return scan_skip(chunk, row,
                     scan_fail(chunk, row, self->weight, error,
                               "expected a weight from 0 to %g, found \"%s\"", ENCODE_MAX_WEIGHT,
                               text_excerpt(text).text),
                     error);
}

/* Appends a cell of field number `index` to the row that begins at word `start`. */
static inline muster_status add_cell(const encoder *self, size_t index, span text,
                                     number_style style, size_t start, encoded *out,
                                     cell_reading *read, muster_error *error)
{
    const field_hasher *hasher = &self->hashers[index];
    u64_array *words = &out->words;
    TRY(hasher_encode(hasher, text, style, &out->scratch, words, read, error));
    if (hasher->kind == FIELD_SEQUENCE) {
        words->at[words->count - 1] = words->at[start + hasher->space_word];
    } else if (hasher->is_event_time) {
        out->events.at[out->count].time = read->has_time ? read->time : ENCODE_NO_TIME;
    }
    return MUSTER_OK;
}

static bool makes_events(const encoder *self)
{
    return self->schema->time != NULL || self->history != SCAN_NO_COLUMN;
}

/* Makes room for the words of a row that the fast path does, and begins the row's event. */
static muster_status begin_row(const encoder *self, bool has_history, encoded *out,
                               muster_error *error)
{
    if (makes_events(self)) {
        TRY(ARRAY_RESERVE(&out->events, out->count + 1, error));
        out->events.at[out->count] =
            (row_event){.time = ENCODE_NO_TIME, .has_history = has_history};
    }
    return ARRAY_RESERVE(&out->words, out->words.count + 1 + fast_encode_fields(&self->layout),
                         error);
}

static void count_row(const encoder *self, encoded *out)
{
    out->count++;
    out->events.count = makes_events(self) ? out->count : 0;
}

muster_status encoder_add_cells(const encoder *self, const char *const *cells, encoded *out,
                                muster_error *error)
{
    TRY(begin_row(self, self->history != SCAN_NO_COLUMN && cells[self->history] != NULL, out,
                  error));
    const size_t start = out->words.count++;
    for (size_t i = 0; i < self->first_extra; i++) {
        const char *name = self->schema->fields.at[i].name;
        const span text = span_of(cells[i] != NULL ? cells[i] : "");
        if (text.size > CSV_MAX_CELL) {
            return FAIL(error, MUSTER_INVALID,
                        "column \"%s\": the cell is longer than the limit of %s", name,
                        text_size(CSV_MAX_CELL).text);
        }
        if (text_valid_prefix(text) < text.size) {
            return FAIL(error, MUSTER_INVALID, "column \"%s\": the cell is not UTF-8 text", name);
        }
        cell_reading read;
        TRY(add_cell(self, i, cell_trim(text), STYLE_POINT, start, out, &read, error));
        if (read.outcome != CELL_ENCODED) {
            return FAIL(error, MUSTER_INVALID, "column \"%s\": %s", name, read.fault.text);
        }
    }
    out->words.at[start] = row_header(out->words.count - start, false, 1);
    count_row(self, out);
    return MUSTER_OK;
}

/* Marks the row bad where that is allowed, and otherwise fails. A cell that was encoded is refused
 * because it lacks the time that the row needs. */
static muster_status refuse_cell(const field_hasher *hasher, scan_chunk *chunk, size_t row,
                                 size_t column, const cell_reading *read, muster_error *error)
{
    if (read->outcome == CELL_AMBIGUOUS) {
        return scan_fail_ambiguous(chunk, row, column, error);
    }
    const char *cause = read->outcome == CELL_REFUSED
                            ? read->fault.text
                            : "the time is missing, and with --time every row needs one";
    const char *remedy = hasher->kind == FIELD_VECTOR || hasher->is_event_time
                             ? ""
                             : "; if this column holds categories, train with --categorical, and "
                               "if that means missing, list it in --missing";
    return scan_skip(chunk, row, scan_fail(chunk, row, column, error, "%s%s", cause, remedy),
                     error);
}

/* Where the fast path has put its words, as rows of a header and the fields that it does. While no
 * row is longer than that, those are the encoded rows themselves, which then move only to close the
 * gap of a bad row. */
static u64_array *usual_words(encoded *out)
{
    return out->has_usual_apart ? &out->usual : &out->words;
}

/* Appends room for a row's header, and its fields. If it marks the row bad, it appends nothing. */
static muster_status encode_fields(const encoder *self, scan_chunk *chunk, size_t row, encoded *out,
                                   muster_error *error)
{
    const size_t fast = fast_encode_fields(&self->layout);
    u64_array *words = &out->words;
    const size_t start = words->count;
    TRY(begin_row(self, scan_has_column(chunk, self->history), out, error));
    const uint64_t *usual = usual_words(out)->at + row * (1 + fast) + 1;
    if (words->at + start + 1 != usual) {
        memcpy(words->at + start + 1, usual, fast * sizeof *usual);
    }
    const size_t done = out->has_unusual.at[row] ? 0 : fast;
    words->count += 1 + done;
    for (size_t i = done; i < self->first_extra; i++) {
        if (i < fast && words->at[words->count] != FAST_ENCODE_UNUSUAL) {
            words->count++;
            continue;
        }
        const field_hasher *hasher = &self->hashers[i];
        const span text = scan_has_column(chunk, i) ? scan_text(chunk, row, i) : span_of("");
        cell_reading read;
        const size_t cell_start = words->count;
        TRY(add_cell(self, i, text, chunk->file.style, start, out, &read, error));
        if (read.outcome == CELL_REFUSED && self->forgives_text && hasher->kind != FIELD_VECTOR) {
            const forgiven_cell cell = {.row = row, .field = i};
            TRY(ARRAY_APPEND(&out->forgiven, &cell, 1, error));
            words->count = cell_start;
            TRY(add_cell(self, i, span_of(""), chunk->file.style, start, out, &read, error));
        }
        if (read.outcome != CELL_ENCODED ||
            (hasher->is_event_time && self->needs_times && !read.has_time)) {
            words->count = start;
            return refuse_cell(hasher, chunk, row, i, &read, error);
        }
    }
    return MUSTER_OK;
}

/* Appends the section of labels. */
static muster_status add_truths(const encoder *self, const scan_chunk *chunk, const truth *truths,
                                encoded *out, muster_error *error)
{
    if (!out->has_usual_apart) { /* This row is the first that would overwrite the next. */
        out->usual.count = 0;
        TRY(ARRAY_APPEND(&out->usual, out->words.at,
                         chunk->rows.count * (1 + fast_encode_fields(&self->layout)), error));
        out->has_usual_apart = true;
    }
    float values[MAX_HEADS] = {0};
    for (size_t i = 0; i < self->layout.heads; i++) {
        values[i] = truths[i].value;
    }
    uint64_t words[MAX_HEADS / 2];
    memcpy(words, values, sizeof words);
    return ARRAY_APPEND(&out->words, words, row_float_words(self->layout.heads), error);
}

/* The usual case, one label that is a bare 0 or 1, is worth not calling truth_read_row() for. This
 * puts such a label in place of each row's header, and otherwise a number above 1. Rows that need
 * no label get 0. */
static void read_bare_labels(const encoder *self, const scan_chunk *chunk, uint64_t *headers)
{
    const size_t stride = 1 + fast_encode_fields(&self->layout);
    const bool has_heads = self->first_head != SCAN_NO_COLUMN;
    const bool may_be_bare =
        has_heads && !self->writes_labels && truth_positives(self->schema, 0).count == 0;
    if (may_be_bare && scan_is_columnar(chunk)) {
        batch_run_read_bits(&chunk->read.rows, self->first_head, headers, stride);
        return;
    }
    for (size_t row = 0; row < chunk->rows.count; row++, headers += stride) {
        const span raw = may_be_bare && !chunk->rows.at[row].is_bad
                             ? scan_raw(chunk, row, self->first_head)
                             : (span){0};
        *headers = raw.size == 1 ? (uint64_t)(raw.data[0] - '0') : has_heads ? UINT64_MAX : 0;
    }
}

/* Does the rows from `row` on that lack only their headers, and returns the number of the first row
 * that needs encode_row(). */
static size_t finish_usual_rows(const encoder *self, const scan_chunk *chunk, size_t row,
                                encoded *out)
{
    if (out->has_usual_apart || out->count != row || makes_events(self) ||
        scan_has_column(chunk, self->weight) || self->editor.context != NULL) {
        return row;
    }
    const size_t stride = 1 + fast_encode_fields(&self->layout);
    size_t firsts[] = {SIZE_MAX, SIZE_MAX}; /* The first row with each label. */
    for (uint64_t *first_word = out->words.at + row * stride;
         row < chunk->rows.count && *first_word <= 1 && !out->has_unusual.at[row] &&
         !chunk->rows.at[row].is_bad;
         row++, first_word += stride) {
        firsts[*first_word] = MIN(firsts[*first_word], row);
        *first_word = row_header(stride, *first_word, 1);
    }
    if (self->first_head != SCAN_NO_COLUMN) {
        size_t *seen = out->first_with_label[0];
        seen[LABEL_ZERO] = MIN(seen[LABEL_ZERO], firsts[0]);
        seen[LABEL_POSITIVE] = MIN(seen[LABEL_POSITIVE], firsts[1]);
    }
    out->count = row;
    out->words.count = row * stride;
    return row;
}

static muster_status encode_row(const encoder *self, scan_chunk *chunk, size_t row, encoded *out,
                                muster_error *error)
{
    const bool *is_bad = &chunk->rows.at[row].is_bad;
    const size_t heads = self->first_head != SCAN_NO_COLUMN ? self->layout.heads : 0;
    truth truths[MAX_HEADS];
    const uint64_t bare = usual_words(out)->at[row * (1 + fast_encode_fields(&self->layout))];
    truths[0] =
        (truth){.value = bare == 1 ? 1 : 0, .label = bare == 1 ? LABEL_POSITIVE : LABEL_ZERO};
    float weight = 1;
    if (bare > 1) {
        TRY(truth_read_row(self->schema, chunk, row, self->first_head, truths, error));
    }
    if (!*is_bad && scan_has_column(chunk, self->weight)) {
        TRY(read_weight(self, chunk, row, &weight, error));
    }
    const size_t start = out->words.count;
    if (!*is_bad) {
        TRY(encode_fields(self, chunk, row, out, error));
    }
    if (*is_bad) {
        return MUSTER_OK;
    }
    const float first = truths[0].value;
    const bool has_labels =
        self->writes_labels || (truths[0].label == LABEL_UNKNOWN && first != 0 && first != 1);
    if (has_labels) {
        TRY(add_truths(self, chunk, truths, out, error));
    }
    const bool is_positive =
        heads > 0 && self->schema->heads.at[0].rule.loss == LOSS_LOGISTIC && first >= 0.5f;
    uint64_t *first_word = &out->words.at[start];
    *first_word = row_header(out->words.count - start, is_positive, weight) |
                  (has_labels ? ROW_HAS_LABELS_BIT : 0);
    count_row(self, out);
    for (size_t i = 0; i < heads; i++) {
        size_t *first_row = &out->first_with_label[i][truths[i].label];
        *first_row = MIN(*first_row, row);
    }
    if (self->editor.context != NULL) {
        TRY(self->editor.edit(self->editor.context, chunk, row, self->first_extra, first_word,
                              error));
    }
    return MUSTER_OK;
}

muster_status encoder_work(const encoder *self, scan_chunk *chunk, encoded *out,
                           muster_error *error)
{
    const size_t rows = chunk->rows.count;
    out->forgiven.count = 0;
    const size_t fast = fast_encode_fields(&self->layout);
    out->words.count = out->count = out->events.count = 0;
    out->has_usual_apart = self->writes_labels || fast < self->first_extra;
    memset(out->first_with_label, 0xff, sizeof out->first_with_label);
    u64_array *usual = usual_words(out);
    TRY(ARRAY_RESERVE(usual, rows * (1 + fast), error));
    TRY(ARRAY_RESERVE(&out->has_unusual, rows, error));
    if (scan_is_columnar(chunk)) {
        TRY(typed_encode_read(self->hashers, &self->layout, chunk, &out->scratch, usual->at,
                              out->has_unusual.at, error));
    } else {
        fast_encode_read(self->hashers, &self->layout, chunk, usual->at, out->has_unusual.at);
    }
    read_bare_labels(self, chunk, usual->at);
    for (size_t row = 0; (row = finish_usual_rows(self, chunk, row, out)) < rows; row++) {
        if (!chunk->rows.at[row].is_bad) {
            TRY(encode_row(self, chunk, row, out, error));
        }
    }
    return MUSTER_OK;
}

muster_status encoder_commit(encoder *self, scan_chunk *chunk, const encoded *rows,
                             muster_error *error)
{
    size_t first_row = SIZE_MAX; /* The first row by which some head has had both 0 and -1. */
    size_t first_head = 0;
    for (size_t head = 0; head < self->layout.heads; head++) {
        size_t both_at = 0;
        for (cell_label label = LABEL_ZERO; label <= LABEL_MINUS_ONE; label++) {
            const size_t row = rows->first_with_label[head][label];
            both_at = self->has_seen[head][label] ? both_at : MAX(both_at, row);
            self->has_seen[head][label] |= row != SIZE_MAX;
        }
        first_head = both_at < first_row ? head : first_head;
        first_row = MIN(first_row, both_at);
    }
    if (first_row == SIZE_MAX) {
        return MUSTER_OK;
    }
    chunk->bad_rows = 0;
    return scan_fail(chunk, first_row, self->first_head + first_head, error,
                     "the labels include both 0 and -1; if both are negative, train with %s",
                     self->layout.heads > 1 ? "--positives COL=1" : "--positive 1");
}

void encoded_free(encoded *self)
{
    free(self->words.at);
    free(self->events.at);
    free(self->usual.at);
    free(self->forgiven.at);
    free(self->has_unusual.at);
    cell_scratch_free(&self->scratch);
    *self = (encoded){0};
}
