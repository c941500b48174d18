#include "features/encode.h"

#include "features/fast_encode.h"

muster_status encoder_open(encoder *self, const schema *layout, encoder_settings settings,
                           muster_error *error)
{
    const size_t count = layout->fields.count;
    *self = (encoder){.schema = layout,
                      .layout = schema_row_layout(layout),
                      .editor = settings.editor,
                      .wanted = {.warns = true},
                      .first_extra = count,
                      .label = SCAN_NO_COLUMN,
                      .weight = SCAN_NO_COLUMN};
    strings *names = &self->wanted.names;
    TRY(ALLOCATE(&self->hashers, count, error));
    for (size_t i = 0; i < count; i++) {
        hasher_prepare(&self->hashers[i], layout, &layout->fields.at[i]);
        TRY(strings_add(names, span_of(layout->fields.at[i].name), error));
    }
    for (size_t i = 0; settings.extras != NULL && i < settings.extras->count; i++) {
        TRY(cell_add_name(names, span_of(settings.extras->items[i]), error));
    }
    if (settings.scope >= ENCODE_LABELS) {
        self->label = names->count;
        TRY(strings_add(names, span_of(layout->label), error));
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
    free(self->hashers);
    *self = (encoder){0};
}

muster_status encoder_read_label(scan_chunk *chunk, size_t row, size_t column, const char *positive,
                                 cell_label *out, muster_error *error)
{
    const span text = scan_text(chunk, row, column);
    const cell_rules rules = {.version = chunk->settings->rules,
                              .missing = chunk->settings->missing};
    *out = cell_read_label(rules, text, positive);
    if (*out != LABEL_UNKNOWN) {
        return MUSTER_OK;
    }
    const char *remedy = "; for other labels, train with --positive VALUE";
    if (cell_is_missing_under(rules, text)) {
        remedy = text.size > 0 ? ", which means missing; --missing says what does" : "";
    }
    return scan_fail(chunk, row, column, error, "expected a label%s, found \"%s\"%s",
                     positive != NULL ? "" : " of 0/1, -1/1, true/false or yes/no",
                     text_excerpt(text).text, remedy);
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

muster_status encoder_add_cells(const encoder *self, const char *const *cells, encoded *out,
                                muster_error *error)
{
    const size_t start = out->words.count++;
    TRY(ARRAY_RESERVE(&out->words, start + 1 + self->layout.singles, error));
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
        number_kind read;
        TRY(hasher_encode(&self->hashers[i], cell_trim(text), STYLE_POINT, &out->scratch,
                          &out->words, &read, error));
        if (read != NUMBER_VALID) {
            return FAIL(error, MUSTER_INVALID, "column \"%s\": expected a number, found \"%s\"",
                        name, text_excerpt(cell_trim(text)).text);
        }
    }
    out->words.at[start] = row_header(out->words.count - start, false, 1);
    out->count++;
    return MUSTER_OK;
}

/* Marks the row bad where that is allowed, and otherwise fails. */
static muster_status refuse_cell(scan_chunk *chunk, size_t row, size_t column, number_kind read,
                                 muster_error *error)
{
    if (read == NUMBER_AMBIGUOUS) {
        return scan_fail_ambiguous(chunk, row, column, error);
    }
    return scan_skip(
        chunk, row,
        scan_fail(chunk, row, column, error,
                  "expected a number, found \"%s\"; if this column holds categories, "
                  "train with --categorical, and if that means missing, list it in --missing",
                  text_excerpt(scan_text(chunk, row, column)).text),
        error);
}

/* Where the fast path puts its keys, as rows of a head and the single fields. With no multi fields
 * those are the encoded rows themselves, which then move only to close the gap of a bad row. */
static u64_array *usual_keys(const encoder *self, encoded *out)
{
    return self->layout.multis > 0 ? &out->usual : &out->words;
}

/* Appends room for a row's head, and its keys. If it marks the row bad, it appends nothing. */
static muster_status encode_fields(const encoder *self, scan_chunk *chunk, size_t row, encoded *out,
                                   muster_error *error)
{
    const size_t singles = self->layout.singles;
    u64_array *words = &out->words;
    const size_t start = words->count;
    TRY(ARRAY_RESERVE(words, start + 1 + singles, error));
    const uint64_t *usual = usual_keys(self, out)->at + row * (1 + singles) + 1;
    if (words->at + start + 1 != usual) {
        memcpy(words->at + start + 1, usual, singles * sizeof *usual);
    }
    const size_t done = out->has_unusual.at[row] ? 0 : singles;
    words->count += 1 + done;
    for (size_t i = done; i < self->first_extra; i++) {
        if (i < singles && words->at[words->count] != FAST_ENCODE_UNUSUAL) {
            words->count++;
            continue;
        }
        number_kind read;
        TRY(hasher_encode(&self->hashers[i], scan_text(chunk, row, i), chunk->file.style,
                          &out->scratch, words, &read, error));
        if (read != NUMBER_VALID) {
            words->count = start;
            return refuse_cell(chunk, row, i, read, error);
        }
    }
    return MUSTER_OK;
}

static muster_status encode_row(const encoder *self, scan_chunk *chunk, size_t row, encoded *out,
                                muster_error *error)
{
    const bool *is_bad = &chunk->rows.at[row].is_bad;
    cell_label label = LABEL_UNKNOWN;
    float weight = 1;
    if (self->label != SCAN_NO_COLUMN) {
        const muster_status status =
            encoder_read_label(chunk, row, self->label, self->schema->positive, &label, error);
        if (status != MUSTER_OK) {
            return scan_skip(chunk, row, status, error);
        }
    }
    if (self->weight != SCAN_NO_COLUMN && chunk->positions.at[self->weight] != HEADER_ABSENT) {
        TRY(read_weight(self, chunk, row, &weight, error));
    }
    const size_t start = out->words.count;
    if (!*is_bad) {
        TRY(encode_fields(self, chunk, row, out, error));
    }
    if (*is_bad) {
        return MUSTER_OK;
    }
    uint64_t *head = &out->words.at[start];
    *head = row_header(out->words.count - start, label == LABEL_POSITIVE, weight);
    out->count++;
    out->first_with_label[label] = MIN(out->first_with_label[label], row);
    if (self->editor.context != NULL) {
        TRY(self->editor.edit(self->editor.context, chunk, row, self->first_extra, head, error));
    }
    return MUSTER_OK;
}

muster_status encoder_work(const encoder *self, scan_chunk *chunk, encoded *out,
                           muster_error *error)
{
    const size_t rows = chunk->rows.count;
    out->words.count = out->count = 0;
    memset(out->first_with_label, 0xff, sizeof out->first_with_label);
    u64_array *usual = usual_keys(self, out);
    TRY(ARRAY_RESERVE(usual, rows * (1 + self->layout.singles), error));
    TRY(ARRAY_RESERVE(&out->has_unusual, rows, error));
    fast_encode_read(self->hashers, self->layout.singles, chunk, usual->at, out->has_unusual.at);
    for (size_t row = 0; row < rows; row++) {
        if (!chunk->rows.at[row].is_bad) {
            TRY(encode_row(self, chunk, row, out, error));
        }
    }
    return MUSTER_OK;
}

muster_status encoder_commit(encoder *self, scan_chunk *chunk, const encoded *rows,
                             muster_error *error)
{
    /* The row by which both 0 and -1 have been seen. */
    size_t both_at = 0;
    for (cell_label label = LABEL_ZERO; label <= LABEL_MINUS_ONE; label++) {
        const size_t row = rows->first_with_label[label];
        both_at = self->has_seen[label] ? both_at : MAX(both_at, row);
        self->has_seen[label] |= row != SIZE_MAX;
    }
    if (both_at == SIZE_MAX) {
        return MUSTER_OK;
    }
    chunk->bad_rows = 0;
    return scan_fail(chunk, both_at, self->label, error,
                     "the labels include both 0 and -1; if both are negative, train with "
                     "--positive 1");
}

void encoded_free(encoded *self)
{
    free(self->words.at);
    free(self->usual.at);
    free(self->has_unusual.at);
    cell_scratch_free(&self->scratch);
    *self = (encoded){0};
}
