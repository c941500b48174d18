#include "train/joined_input.h"

#include "party/joined.h"
#include "party/moment.h"
#include "party/secret.h"

static muster_status add_join(joined_input *self, const json_t *manifest, muster_error *error)
{
    const json_t *identity = json_object_get(manifest, "identity");
    const json_t *report = json_object_get(manifest, "report");
    const span id = span_of(json_text_at(manifest, "id_column"));
    const span time = span_of(json_text_at(identity, "--time"));

    if (self->row_name.count == 0) {
        TRY(strings_add(&self->row_name, id, error));
        TRY(time.size > 0 ? strings_add(&self->row_name, time, error) : MUSTER_OK);
    }
    const uint64_t rows = json_count_at(report, "rows");
    if (json_count_at(report, "negatives") > 0) { /* They come after the joined rows. */
        const negatives added = {self->rows + json_count_at(report, "joined"), self->rows + rows,
                                 (float)(1 / json_real_at(manifest, "negative_rate"))};
        self->is_sampled |= added.weight > 1;
        TRY(ARRAY_APPEND(&self->negatives, &added, 1, error));
    }
    self->rows += rows;
    json_t *join = json_pack("{ss ss sI}", "id", json_text_at(manifest, "join_id"), "role",
                             json_text_at(identity, "--role"), "rows", (json_int_t)rows);
    return json_array_append_new(self->joins, join) == 0 ? MUSTER_OK : FAIL_MEMORY(error);
}

static muster_status read_one(joined_input *self, const char *name, muster_error *error)
{
    json_t *manifest;
    TRY(joined_read(name, &manifest, error));
    if (manifest == NULL && path_exists(path_join(name, JOINED_WORK).text)) {
        return FAIL(error, MUSTER_INVALID, "the join in %s has not finished; run it again", name);
    }
    if (manifest == NULL) {
        self->first_plain = self->first_plain != NULL ? self->first_plain : name;
        return MUSTER_OK;
    }
    const muster_status status = add_join(self, manifest, error);
    json_decref(manifest);
    return status;
}

muster_status joined_input_read(joined_input *self, const strings *names, muster_error *error)
{
    self->joins = json_array();
    for (size_t i = 0; i < names->count; i++) {
        TRY(read_one(self, names->items[i], error));
    }
    return MUSTER_OK;
}

/* The draw depends on the row as a join reads it, and on nothing about the run, so every epoch and
 * every run with this secret shows the other party the same label. Another chance draws anew: with
 * one draw for both, the rows on which two runs differ would show their true labels. */
static muster_status flip_label(const joined_input *self, scan_chunk *chunk, size_t row,
                                size_t first_column, uint64_t *head, muster_error *error)
{
    const uint64_t threshold = (uint64_t)ldexp(self->flip, 64);
    int64_t facts[] = {(int64_t)threshold, row_label(head), 0};
    if (self->row_name.count > 1 &&
        !moment_read(scan_text(chunk, row, first_column + 1), &facts[2])) {
        return scan_fail(chunk, row, first_column + 1, error, "expected a time");
    }
    span parts[] = {{(const char *)facts, sizeof facts}, scan_text(chunk, row, first_column)};
    byte_array scratch = {0};
    const muster_status status = cell_category(&parts[1], &scratch, error);
    if (status == MUSTER_OK &&
        secret_hash(self->secret, "flip", parts, COUNT_OF(parts)) < threshold) {
        row_flip(head);
    }
    free(scratch.at);
    return status;
}

static muster_status edit(const void *context, scan_chunk *chunk, size_t row, size_t first_column,
                          uint64_t *head, muster_error *error)
{
    const joined_input *self = context;
    const uint64_t number = chunk->first_row + row;
    for (size_t i = 0; i < self->negatives.count; i++) {
        const negatives *sample = &self->negatives.at[i];
        if (number >= sample->begin && number < sample->end) {
            *head = row_head(row_words(head), row_label(head), row_weight(head) * sample->weight);
        }
    }
    return self->flip > 0 ? flip_label(self, chunk, row, first_column, head, error) : MUSTER_OK;
}

muster_status joined_input_editor(const joined_input *self, row_editor *out, muster_error *error)
{
    if (self->flip > 0 && self->negatives.count > 0) {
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
    *out = (row_editor){self->flip > 0 ? &self->row_name : NULL, self,
                        self->flip > 0 || self->is_sampled ? edit : NULL};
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
    return skips_bad_rows
               ? FAIL(error, MUSTER_INVALID,
                      "--skip-bad-rows would put the two parties' rows out of line; mend "
                      "the rows and join again")
               : MUSTER_OK;
}

muster_status joined_input_check_count(const joined_input *self, uint64_t rows, muster_error *error)
{
    return self->first_plain != NULL || json_array_size(self->joins) == 0 || rows == self->rows
               ? MUSTER_OK
               : FAIL(error, MUSTER_INVALID,
                      "the join made %s rows, and its directory now has %s; remove any other files "
                      "from it",
                      text_count(self->rows).text, text_count(rows).text);
}

void joined_input_free(joined_input *self)
{
    json_decref(self->joins);

    strings_free(&self->row_name);
    free(self->negatives.at);
    *self = (joined_input){0};
}
