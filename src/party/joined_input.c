#include "party/joined_input.h"

#include "cell/timestamp.h"
#include "join/joined.h"
#include "join/search.h"
#include "net/secret.h"

static uint64_t rows_before(const json_t *blocks, size_t index)
{
    uint64_t rows = 0;
    for (size_t i = 0; i < index; i++) {
        rows += json_count_at(json_array_get(blocks, i), "rows");
    }
    return rows;
}

/* Two parties must read the same blocks, so a part of a join has an id of its own. */
static short_text name_part(const join_range *found)
{
    short_text id = text_excerpt(span_of(json_text_at(found->manifest, "join_id")));
    if (found->end_block - found->first_block < joined_shared_blocks(found->manifest)) {
        text_append(id.text, sizeof id.text, ", blocks %zu-%zu", found->first_block,
                    found->end_block - 1);
    }
    return id;
}

/* The first join names the rows. "id_column" is one name, or a list of several. */
static muster_status name_rows(joined_input *self, const json_t *manifest, muster_error *error)
{
    const json_t *id = json_object_get(manifest, "id_column");
    const json_t *identity = json_object_get(manifest, "identity");
    json_t *names = json_array();
    self->id = json_pack("{so sO* sO*}", "columns", names, "normalize",
                         json_object_get(identity, "--normalize"), "missing",
                         json_object_get(manifest, "missing"));
    if (self->id == NULL) {
        return FAIL_MEMORY(error);
    }
    self->id_columns = MAX(json_array_size(id), 1);
    for (size_t i = 0; i < self->id_columns; i++) {
        const char *text = json_string_value(json_is_array(id) ? json_array_get(id, i) : id);
        const span name = span_of(text != NULL ? text : "");
        TRY(strings_add(&self->row_name, name, error));
        TRY(strings_add(&self->own_columns, name, error));
        TRY(json_array_append_new(names, json_string(name.data)) == 0 ? MUSTER_OK
                                                                      : FAIL_MEMORY(error));
    }
    const span time = span_of(json_text_at(identity, "--time"));
    return time.size > 0 ? strings_add(&self->row_name, time, error) : MUSTER_OK;
}

static muster_status add_shared_part(joined_input *self, const join_range *found,
                                     muster_error *error)
{
    const json_t *manifest = found->manifest;
    const json_t *identity = json_object_get(manifest, "identity");
    /* The negatives come after the joined rows. */
    const json_t *blocks = json_object_get(manifest, "blocks");
    const uint64_t skipped = rows_before(blocks, found->first_block);
    const uint64_t rows = rows_before(blocks, found->end_block) - skipped;
    const uint64_t joined = json_count_at(json_object_get(manifest, "report"), "joined");
    const uint64_t joined_here = MIN(rows, joined - MIN(joined, skipped));
    const joined_part part = {
        .first_negative = self->rows + joined_here,
        .first_unjoined = self->rows + rows,
        .end = self->rows + rows,
        .weight = joined_here < rows ? (float)(1 / json_real_at(manifest, "negative_rate")) : 1,
        .rules = joined_rules(manifest)};
    TRY(ARRAY_APPEND(&self->parts, &part, 1, error));
    self->has_negatives |= joined_here < rows;
    self->is_sampled |= part.weight > 1;
    self->rows += rows;
    json_t *join = json_pack("{ss ss sI}", "id", name_part(found).text, "role",
                             json_text_at(identity, "--role"), "rows", (json_int_t)rows);
    return json_array_append_new(self->joins, join) == 0 ? MUSTER_OK : FAIL_MEMORY(error);
}

static muster_status add_unjoined_part(joined_input *self, const join_range *found,
                                       muster_error *error)
{
    const json_t *blocks = json_object_get(found->manifest, "blocks");
    const uint64_t first = self->rows;
    self->rows += rows_before(blocks, found->end_block) - rows_before(blocks, found->first_block);
    self->unjoined_rows += self->rows - first;
    const joined_part part = {.first_negative = self->rows,
                              .first_unjoined = first,
                              .end = self->rows,
                              .weight = 1,
                              .rules = joined_rules(found->manifest)};
    return ARRAY_APPEND(&self->parts, &part, 1, error);
}

static muster_status add_range(joined_input *self, const join_range *found, muster_error *error)
{
    TRY(self->row_name.count == 0 ? name_rows(self, found->manifest, error) : MUSTER_OK);
    if (joined_keeps_unjoined(found->manifest) && !self->keeps_unjoined) {
        self->keeps_unjoined = true;
        TRY(strings_add(&self->own_columns, span_of(JOINED_MARK), error));
    }
    join_range shared = *found;
    join_range unjoined = *found;
    shared.end_block = MIN(found->end_block, joined_shared_blocks(found->manifest));
    unjoined.first_block = MAX(found->first_block, shared.end_block);
    TRY(shared.first_block < shared.end_block ? add_shared_part(self, &shared, error) : MUSTER_OK);
    return unjoined.first_block < unjoined.end_block && !self->settings.leaves_out_unjoined
               ? add_unjoined_part(self, &unjoined, error)
               : MUSTER_OK;
}

muster_status joined_input_open(joined_input *self, const strings *names, joined_settings settings,
                                muster_error *error)
{
    *self = (joined_input){.settings = settings, .joins = json_array()};
    SCOPED(join_search_free) join_search search = {0};
    TRY(join_search_input(&search, names, settings.rules == RULES_1 ? RULES_1 : RULES_LATEST,
                          error));
    for (size_t i = 0; i < search.ranges.count; i++) {
        TRY(add_range(self, &search.ranges.at[i], error));
    }
    self->first_plain = search.first_plain;
    search.first_plain = NULL;
    if (settings.leaves_out_unjoined) {
        self->left_out = search.unjoined_files;
        search.unjoined_files = (strings){0};
    }
    return MUSTER_OK;
}

/* The part that holds a row, or NULL if a directory has more rows than its manifest says. */
static const joined_part *part_at(const joined_input *self, uint64_t row)
{
    size_t low = 0;
    for (size_t high = self->parts.count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        if (self->parts.at[middle].end <= row) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low < self->parts.count ? &self->parts.at[low] : NULL;
}

bool joined_input_is_unjoined(const joined_input *self, uint64_t row)
{
    const joined_part *part = part_at(self, row);
    return part != NULL && row >= part->first_unjoined;
}

bool joined_input_is_negative(const joined_input *self, uint64_t row)
{
    const joined_part *part = part_at(self, row);
    return part != NULL && row >= part->first_negative && row < part->first_unjoined;
}

/* The draw depends on the row as a join reads it, and on nothing about the run, so every epoch and
 * every run with this secret shows the other party the same label. Another chance draws anew: with
 * one draw for both, the rows on which two runs differ would show their true labels. */
static muster_status flip_label(const joined_input *self, rules_version rules, scan_chunk *chunk,
                                size_t row, size_t first_column, uint64_t *head,
                                muster_error *error)
{
    if (*head & ROW_HAS_LABELS_BIT) {
        return scan_fail(chunk, row, SCAN_NO_COLUMN, error,
                         ": --label-epsilon protects only labels of 0 and 1, and cannot protect a "
                         "probability, a target or several labels");
    }
    const uint64_t threshold = (uint64_t)ldexp(self->settings.flip, 64);
    int64_t inputs[] = {(int64_t)threshold, row_label(head), 0};
    const size_t time_column = first_column + self->id_columns;
    if (self->row_name.count > self->id_columns &&
        !timestamp_read(scan_text(chunk, row, time_column), &inputs[2])) {
        return scan_fail(chunk, row, time_column, error, "expected a time");
    }
    SCOPED(byte_array_free) byte_array scratch = {0};
    SCOPED(byte_array_free) byte_array id = {0}; /* Its cells, with a NUL between them. */
    for (size_t column = first_column; column < time_column; column++) {
        span cell = scan_text(chunk, row, column);
        TRY(cell_spell((cell_rules){.version = rules}, &cell, &scratch, error));
        TRY(ARRAY_APPEND(&id, "", column > first_column, error));
        TRY(ARRAY_APPEND(&id, cell.data, cell.size, error));
    }
    const span parts[] = {{(const char *)inputs, sizeof inputs}, {id.at, id.count}};
    if (secret_hash(self->settings.secret, "flip", parts, COUNT_OF(parts)) < threshold) {
        row_flip(head);
    }
    return MUSTER_OK;
}

static muster_status edit(const void *context, scan_chunk *chunk, size_t row, size_t first_column,
                          uint64_t *head, muster_error *error)
{
    const joined_input *self = context;
    const uint64_t number = chunk->first_row + row;
    const joined_part *part = part_at(self, number);
    if (part == NULL) { /* joined_input_check_count() will refuse the input. */
        return MUSTER_OK;
    }
    if (number >= part->first_negative) {
        *head = row_header(row_words(head), row_label(head), row_weight(head) * part->weight) |
                (*head & ROW_HAS_LABELS_BIT);
    }
    return self->settings.flip > 0
               ? flip_label(self, part->rules, chunk, row, first_column, head, error)
               : MUSTER_OK;
}

muster_status joined_input_editor(const joined_input *self, row_editor *out, muster_error *error)
{
    if (self->settings.flip > 0 && self->has_negatives) {
        return FAIL(
            error, MUSTER_INVALID,
            "--label-epsilon cannot protect a join with --negatives: both parties know which "
            "rows had no match, and that gives their labels away");
    }
    if (self->is_sampled && self->first_plain != NULL) {
        return FAIL(
            error, MUSTER_INVALID,
            "a join with sampled --negatives can be read only with other joins, and %s is none",
            self->first_plain);
    }
    *out = (row_editor){.columns = self->settings.flip > 0 ? &self->row_name : NULL,
                        .context = self->settings.flip > 0 || self->is_sampled ? self : NULL,
                        .edit = edit};
    return MUSTER_OK;
}

muster_status joined_input_require(const joined_input *self, bool skips_bad_rows,
                                   muster_error *error)
{
    if (self->first_plain != NULL) {
        return FAIL(error, MUSTER_INVALID,
                    path_exists(self->first_plain) ? "%s is not a joined directory; two parties "
                                                     "first line up their rows with `muster join`"
                                                   : "%s does not exist",
                    self->first_plain);
    }
    if (self->keeps_unjoined && json_array_size(self->joins) == 0) {
        return FAIL(error, MUSTER_INVALID,
                    "the input is only blocks of unjoined rows, which the other party does not "
                    "have; name the joined directory");
    }
    return skips_bad_rows
               ? FAIL(error, MUSTER_INVALID,
                      "--skip-bad-rows would put the two parties' rows out of line; mend "
                      "the rows and join again")
               : MUSTER_OK;
}

muster_status joined_input_check_count(const joined_input *self, uint64_t rows, muster_error *error)
{
    return self->first_plain != NULL || self->parts.count == 0 || rows == self->rows
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "the join made %s rows, and its directory now has %s; remove any other files "
                      "from it",
                      text_count(self->rows).text, text_count(rows).text);
}

void joined_input_free(joined_input *self)
{
    json_decref(self->joins);
    json_decref(self->id);
    free(self->first_plain);
    strings_free(&self->row_name);
    strings_free(&self->own_columns);
    strings_free(&self->left_out);
    free(self->parts.at);
    *self = (joined_input){0};
}
