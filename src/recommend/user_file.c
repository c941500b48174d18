#include "recommend/user_file.h"

/* The places of the first two wanted columns. The time follows, if the model has one. */
enum {
    USER_COLUMN,
    HISTORY_COLUMN,
};

typedef struct {
    list_writer *to;
    wanted_columns wanted;
    size_t history;           /* Its place in `wanted`, or SCAN_NO_COLUMN. */
    size_t time;              /* Its place in `wanted`, or SCAN_NO_COLUMN. */
    field_hasher time_hasher; /* Set if there is a time. */
    u64_array time_words;     /* What the hasher makes of a time, which is not needed. */
    byte_array name;          /* The current row's user, as it was written. */
    uint64_t given_items;     /* In all the histories. */
    uint64_t unknown_items;   /* Those of them that the model lacks. */
} user_reader;

static void user_reader_free(user_reader *self)
{
    strings_free(&self->wanted.names);
    free(self->time_words.at);
    free(self->name.at);
}

/* Sets *time if the row has one. Where that is allowed, a wrong one marks the row bad. */
static muster_status read_time(user_reader *self, scan_chunk *chunk, size_t row, int64_t *time,
                               muster_error *error)
{
    if (!scan_has_column(chunk, self->time)) {
        return MUSTER_OK;
    }
    cell_reading read;
    self->time_words.count = 0;
    TRY(ARRAY_RESERVE(&self->time_words, 1, error));
    TRY(hasher_encode(&self->time_hasher, scan_text(chunk, row, self->time), chunk->file.style,
                      &self->to->pending.scratch, &self->time_words, &read, error));
    if (read.outcome != CELL_ENCODED) {
        return scan_skip(chunk, row,
                         scan_fail(chunk, row, self->time, error, "%s", read.fault.text), error);
    }
    *time = read.has_time ? read.time : *time;
    return MUSTER_OK;
}

static muster_status read_history(user_reader *self, span cell, muster_error *error)
{
    query_list *pending = &self->to->pending;
    const id_names *items = tower_model_names(self->to->with->of, SIDE_ITEMS);
    const size_t first = pending->keys.count;
    TRY(query_list_add_items(pending, cell, error));
    for (size_t i = first; i < pending->keys.count; i++) {
        self->given_items++;
        self->unknown_items += id_names_find(items, pending->keys.at[i]) == items->count;
    }
    return MUSTER_OK;
}

static muster_status read_row(user_reader *self, scan_chunk *chunk, size_t row, muster_error *error)
{
    int64_t time = ENCODE_NO_TIME;
    TRY(chunk->rows.at[row].is_bad ? MUSTER_OK : read_time(self, chunk, row, &time, error));
    if (chunk->rows.at[row].is_bad) {
        return list_writer_skip(self->to, error);
    }
    const bool has_user = scan_has_column(chunk, USER_COLUMN);
    const span user = has_user ? scan_text(chunk, row, USER_COLUMN) : span_of("");
    const short_text number =
        has_user ? (short_text){0} : text_format("%llu", chunk->first_row + row + 1ULL);
    const span name = has_user ? user : span_of(number.text);
    self->name.count = 0; /* The next cell that is read may overwrite `user`. */
    TRY(ARRAY_APPEND(&self->name, name.data, name.size, error));
    TRY(query_list_add_user(&self->to->pending, user, time, error));
    if (scan_has_column(chunk, self->history)) {
        TRY(read_history(self, scan_text(chunk, row, self->history), error));
    }
    return list_writer_add(self->to, (span){.data = self->name.at, .size = self->name.count},
                           error);
}

/* Reading a row takes far less time than its search, so one thread reads them all. */
static muster_status read_chunk(void *context, scan_chunk *chunk, muster_error *error)
{
    for (size_t row = 0; row < chunk->rows.count; row++) {
        TRY(read_row(context, chunk, row, error));
    }
    return MUSTER_OK;
}

static muster_status commit_nothing(void *context, scan_chunk *chunk, muster_error *error)
{
    return MUSTER_OK;
}

muster_status user_file_read(const input *from, const schema *layout, list_writer *to,
                             scan_totals *totals, muster_error *error)
{
    assert(pool_threads(from->settings.threads) == 1);
    SCOPED(user_reader_free)
    user_reader self = {.to = to,
                        .wanted = {.required = 1, .warns = true},
                        .history = SCAN_NO_COLUMN,
                        .time = SCAN_NO_COLUMN};
    strings *names = &self.wanted.names;
    TRY(strings_add(names, span_of(layout->user), error));
    if (schema_history_field(layout) != NULL) {
        self.history = HISTORY_COLUMN;
        self.wanted.takes_second_for_first = true;
        TRY(strings_add(names, span_of(SCHEMA_HISTORY), error));
    }
    if (layout->time != NULL) {
        self.time = names->count;
        hasher_prepare(&self.time_hasher, layout, schema_find(layout, layout->time));
        TRY(strings_add(names, span_of(layout->time), error));
    }
    const scan_sink sink = {
        .stage = "recommending", .context = &self, .work = read_chunk, .commit = commit_nothing};
    TRY(scan_run(from, &self.wanted, &sink, totals, error));
    scan_report_bad_rows(totals, to->events);
    if (self.unknown_items > 0) {
        job_events_warn(to->events,
                        "%s of the %s items in the histories are unknown to the model; a history "
                        "is a list such as a%sb, oldest first",
                        text_count(self.unknown_items).text, text_count(self.given_items).text,
                        schema_cell_rules(layout).list_separator);
    }
    return MUSTER_OK;
}
