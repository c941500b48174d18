#include "input/reader.h"

#define ITEM_BYTES 36 /* For a cell or a list's value: its bounds, its key and their copies. */
#define QUOTE_BYTES 6
#define SPARE (1 + CSV_SLACK) /* For a last newline, and what the splitter reads past it. */

static void warn_of_header(reader *self)
{
    const header *top = &self->header;
    job_events *events = self->input->settings.events;
    if (top->rows_above > 0) {
        job_events_warn(
            events,
            "%s: left out %zu full row%s above the header on line %zu; if there is data "
            "there, move the header to the top",
            top->format.name, top->rows_above, top->rows_above == 1 ? "" : "s", top->format.lines);
    }
    if (top->contradicted != NULL && !self->has_warned_of_folder) {
        self->has_warned_of_folder = true;
        job_events_warn(
            events,
            "%s: its column \"%s\" and its folder of that name disagree; the file's cells "
            "are read",
            top->format.name, text_excerpt(span_of(top->contradicted)).text);
    }
}

/* Warns once of the columns that the present file is the first to have. */
static muster_status warn_of_later_columns(reader *self, muster_error *error)
{
    const header *top = &self->header;
    if (self->first_file == NULL && top->names.count > 0) {
        self->first_file = top->format.name;
        self->seen_columns = json_object();
    }
    char added[400] = "";
    for (size_t i = 0; i < top->names.count; i++) {
        const char *name = top->names.items[i];
        if (name[0] != '\0' && json_object_get(self->seen_columns, name) == NULL) {
            text_append(added, sizeof added, added[0] != '\0' ? ", \"%s\"" : "\"%s\"",
                        text_excerpt(span_of(name)).text);
        }
        if (json_object_set_new_nocheck(self->seen_columns, name, json_true()) != 0) {
            return FAIL_MEMORY(error);
        }
    }
    if (added[0] != '\0' && top->format.name != self->first_file) {
        job_events_warn(self->input->settings.events,
                        "column %s of %s is not read, because %s comes first and lacks it", added,
                        top->format.name, self->first_file);
    }
    return MUSTER_OK;
}

static void end_columnar(reader *self)
{
    columnar_close(self->columnar);
    self->columnar = NULL;
}

static muster_status open_file(reader *self, size_t index, muster_error *error)
{
    self->ahead.count = 0;
    self->source_ended = true;
    if (input_table(self->input, index) != NULL) {
        return columnar_open_table(self->input, index, self->wanted, &self->header, &self->columnar,
                                   error);
    }
    TRY(source_open(self->input, index, &self->lake, &self->source, error));
    lake_file bytes = source_columnar(self->source);
    if (bytes.format != LAKE_NOT_COLUMNAR) {
        TRY(lake_pass_prepare(&self->lake, bytes.name, error));
        bytes.session = self->lake.session;
        return columnar_open(self->lake.module, &bytes, self->input, index, self->wanted,
                             &self->header, &self->columnar, error);
    }
    TRY(ARRAY_RESERVE(&self->ahead, HEADER_MAX_BYTES + SPARE, error));
    TRY(source_read(self->source, &self->ahead, HEADER_MAX_BYTES, &self->source_ended, error));
    memset(self->ahead.at + self->ahead.count, 0, SPARE);
    return header_read(&self->header, &self->ahead, self->source_ended, self->input, index,
                       self->wanted, error);
}

/* Once a file's header has been read: leaves out what lies before or after a split. */
static muster_status keep_to_split(reader *self, muster_error *error)
{
    const input *from = self->input;
    const uint64_t begin = self->next_file == 1 ? from->begin.offset : 0;
    const uint64_t end = self->next_file == from->paths.count ? from->end_offset : 0;
    self->unread = UINT64_MAX;
    if ((begin == 0 && end == 0) || self->header.names.count == 0) {
        return MUSTER_OK;
    }
    uint64_t offset;
    if (source_tell(self->source, &offset) < 0 || offset > (begin > 0 ? begin : end)) {
        return FAIL(error, MUSTER_INVALID, "%s has changed", self->header.format.name);
    }
    if (begin > 0) {
        TRY(source_skip(self->source, begin - offset, error));
        self->ahead_from = self->ahead.count;
        self->at_first_row = false;
    }
    self->unread = end > 0 ? end - MAX(begin, offset) : UINT64_MAX;
    self->source_ended |= self->unread == 0;
    return MUSTER_OK;
}

muster_status reader_next_file(reader *self, muster_error *error)
{
    const input_settings *settings = &self->input->settings;
    const uint64_t budget =
        self->largest_budget > 0 ? self->largest_budget : settings->memory_bytes;
    self->lake.memory_bytes = budget - MIN(budget, READER_USUAL_COST);
    header_free(&self->header);
    while (self->header.names.count == 0 && self->next_file < self->input->paths.count) {
        end_columnar(self);
        source_close(self->source);
        self->source = NULL;
        TRY(open_file(self, self->next_file++, error));
    }
    if (self->wanted->warns) {
        warn_of_header(self);
    }
    self->ahead_from = self->header.names.count > 0 ? self->header.size : self->ahead.count;
    self->at_first_row = true;
    TRY(keep_to_split(self, error));
    return self->wanted->warns_of_later_columns ? warn_of_later_columns(self, error) : MUSTER_OK;
}

static bool file_is_over(const reader *self)
{
    return self->columnar == NULL && (self->source == NULL || self->source_ended) &&
           self->ahead_from == self->ahead.count;
}

/* Adds about `size` bytes to `text`: first those read ahead, then straight from the file. */
static muster_status extend(reader *self, byte_array *text, size_t size, muster_error *error)
{
    TRY(ARRAY_RESERVE(text, text->count + size + SPARE, error));
    const size_t held = MIN(size, self->ahead.count - self->ahead_from);
    TRY(ARRAY_APPEND(text, self->ahead.at + self->ahead_from, held, error));
    self->ahead_from += held;
    if (held < size && !self->source_ended) {
        const size_t wanted = MIN(size - held, self->unread);
        TRY(source_read(self->source, text, wanted, &self->source_ended, error));
        self->unread -= wanted;
        self->source_ended |= self->unread == 0;
    }
    memset(text->at + text->count, 0, SPARE);
    return MUSTER_OK;
}

static size_t held_bytes(const reader *self)
{
    return self->ahead.count - self->ahead_from;
}

reader_stride reader_next_stride(const reader *self)
{
    reader_stride out = {.descriptor = -1,
                         .file = self->next_file - 1,
                         .newline = self->header.format.dialect.newline};
    if (self->source != NULL && !self->source_ended && held_bytes(self) <= READER_SHORT_ROW_BYTES &&
        self->unread > READER_STRIDE_BYTES) {
        out.descriptor = source_tell(self->source, &out.offset);
    }
    return out;
}

uint64_t reader_next_offset(const reader *self)
{
    const reader_stride next = reader_next_stride(self);
    const uint64_t offset = next.descriptor >= 0 ? next.offset - held_bytes(self) : 0;
    return offset >= HEADER_MAX_BYTES ? offset : 0;
}

/* Gives a chunk its first text: the guess that it holds if that is right, and else what is read. */
static muster_status begin_chunk(reader *self, reader_chunk *out, muster_error *error)
{
    const reader_guess guess = out->guess;
    const size_t held = held_bytes(self);
    const size_t size =
        held <= READER_SHORT_ROW_BYTES ? held + READER_STRIDE_BYTES : READER_CHUNK_BYTES;
    out->guess.size = 0;
    const reader_stride next =
        guess.size == size ? reader_next_stride(self) : (reader_stride){.descriptor = -1};
    if (next.descriptor < 0 || next.file != guess.file || next.offset != guess.offset + held) {
        return extend(self, &out->text, size, error);
    }
    TRY(source_skip(self->source, READER_STRIDE_BYTES, error));
    self->unread -= READER_STRIDE_BYTES;
    self->ahead_from = self->ahead.count;
    out->text.count = size;
    return extend(self, &out->text, 0, error);
}

/* Returns the bytes from `size` on, which begin a row, to be the start of the next chunk. */
static muster_status put_back(reader *self, byte_array *text, size_t size, muster_error *error)
{
    const size_t rest = text->count - size;
    text->count = size;
    if (self->ahead_from < self->ahead.count) { /* They all came from there, and still are. */
        self->ahead_from -= rest;
        return MUSTER_OK;
    }
    self->ahead.count = self->ahead_from = 0;
    return ARRAY_APPEND(&self->ahead, text->at + size, rest, error);
}

/* Cuts `text` down to its whole rows, spelled for the splitter, unless no row ends in it. */
static muster_status keep_whole_rows(reader *self, byte_array *text, bool *has_rows,
                                     muster_error *error)
{
    const file_format *format = &self->header.format;
    const bool is_last = file_is_over(self);
    if (is_last && text->count > 0 && text->at[text->count - 1] != format->dialect.newline) {
        text->at[text->count++] = format->dialect.newline;
    }
    span rows = {text->at, text->count};
    size_t size;
    TRY(dialect_whole_rows(&format->written, &rows, is_last, &self->rewritten, &size, error));
    *has_rows = is_last || size > 0;
    if (*has_rows) {
        TRY(put_back(self, text, size, error));
    }
    if (*has_rows && rows.data != text->at) {
        text->count = 0;
        TRY(ARRAY_APPEND(text, rows.data, rows.size + CSV_SLACK, error));
        text->count -= CSV_SLACK;
    }
    return MUSTER_OK;
}

/* Any mark may separate the values of a list. One outside ASCII is known by its first byte. */
static uint64_t count_marks(span text)
{
    uint64_t marks = 0;
    for (size_t i = 0; i < text.size; i++) {
        const uint8_t byte = (uint8_t)text.data[i];
        const bool is_letter = (uint8_t)((byte | ' ') - 'a') < 26;
        const bool is_digit = (uint8_t)(byte - '0') < 10;
        marks += !(is_letter | is_digit | ((byte & 0xc0) == 0x80));
    }
    return marks;
}

/* About how much memory it takes to split and encode `text`. */
static uint64_t cost_of(const reader *self, span text)
{
    const file_format *format = &self->header.format;
    const bool rewrites = dialect_needs_rewriting(&format->written, text);
    const char separator =
        (char)(rewrites ? format->written.separator[0] : format->dialect.separator);
    const uint64_t items = self->costs.splits_lists ? count_marks(text)
                                                    : csv_count(text, separator) +
                                                          csv_count(text, format->dialect.newline);
    const size_t copies = 1 + self->costs.copies + (rewrites ? 2 : 0);
    /* Half a copy more allows for the text that is read past the row, and for a cell's scratch. */
    return text.size * copies + text.size / 2 + items * ITEM_BYTES +
           csv_count(text, '"') * QUOTE_BYTES;
}

/* Gives no text only if the file turns out to be over, or if the rows cost the caller too much. */
static muster_status cut_chunk(reader *self, reader_budget budget, reader_chunk *out,
                               muster_error *error)
{
    byte_array *text = &out->text;
    out->is_first = self->at_first_row;
    const uint64_t window = budget.is_largest ? source_window_bytes(self->source) : 0;
    uint64_t cost = READER_USUAL_COST;
    bool has_rows = false;
    while (!has_rows && !out->is_too_costly && text->count <= CSV_MAX_ROW) {
        const size_t before = text->count;
        const size_t room = CSV_MAX_ROW + 8 - before;
        TRY(before == 0
                ? begin_chunk(self, out, error)
                : extend(self, text, MIN(room, MAX(READER_CHUNK_BYTES, before / 8)), error));
        if (before > 0) {
            cost += cost_of(self, (span){text->at + before, text->count - before});
        }
        out->is_too_costly = before > 0 && window + cost > budget.bytes;
        if (!out->is_too_costly) {
            TRY(keep_whole_rows(self, text, &has_rows, error));
        }
    }
    if (out->is_too_costly) {
        return budget.is_largest ? MUSTER_OK : put_back(self, text, 0, error);
    }
    self->at_first_row = false;
    out->is_overlong = !has_rows;
    if (budget.is_largest) {
        self->most_cost = MAX(self->most_cost, cost);
    }
    return MUSTER_OK;
}

static muster_status cut_columnar(reader *self, reader_chunk *out, muster_error *error)
{
    out->awaits_decoding = self->shares_decoding && self->lake.session != NULL &&
                           columnar_needs_batch(self->columnar) &&
                           self->lake.module->can_decode_ahead(self->lake.session);
    if (out->awaits_decoding) {
        return MUSTER_OK;
    }
    bool ended;
    TRY(columnar_next(self->columnar, MAX(self->sparseness, 1), &out->rows, &ended, error));
    out->is_first = self->at_first_row;
    self->at_first_row &= out->rows.batch == NULL;
    if (ended) {
        end_columnar(self);
    }
    return MUSTER_OK;
}

static muster_status check_window(const reader *self, muster_error *error)
{
    const uint64_t window = self->source != NULL ? source_window_bytes(self->source) : 0;
    if (window == 0 || window + MAX(self->most_cost, READER_USUAL_COST) <= self->largest_budget) {
        return MUSTER_OK;
    }
    return FAIL(error, MUSTER_NO_MEMORY,
                "%s needs more memory than the %s that is left for reading it, since zstd keeps a "
                "window of its text; raise --max-memory, or compress it without --long and at a "
                "lower level",
                self->header.format.name, text_size(self->largest_budget).text);
}

/* Moves to the next file, and has the objects in S3 that follow it fetched meanwhile. */
static muster_status advance(reader *self, muster_error *error)
{
    TRY(reader_next_file(self, error));
    const input *from = self->input;
    size_t *next = &self->next_expected;
    for (*next = MAX(*next, self->next_file); *next < from->paths.count; ++*next) {
        const char *name = from->paths.items[*next];
        if (!lake_is_url(name)) {
            break;
        }
        TRY(lake_pass_prepare(&self->lake, name, error));
        if (!self->lake.module->expect_object(self->lake.session, name,
                                              from->files.at[*next].size)) {
            break;
        }
    }
    return MUSTER_OK;
}

muster_status reader_next(reader *self, reader_budget budget, reader_chunk *out,
                          muster_error *error)
{
    out->text.count = 0;
    batch_drop(&out->rows.batch);
    out->is_first = out->is_overlong = out->is_too_costly = out->awaits_decoding = false;
    while (reader_chunk_is_empty(out) && !out->is_too_costly && !out->awaits_decoding) {
        if (file_is_over(self) && self->next_file == self->input->paths.count) {
            break;
        }
        TRY(file_is_over(self)       ? advance(self, error)
            : self->columnar != NULL ? cut_columnar(self, out, error)
                                     : cut_chunk(self, budget, out, error));
    }
    out->file = self->next_file - 1;
    return check_window(self, error);
}

void reader_close(reader *self)
{
    end_columnar(self);
    source_close(self->source);
    lake_pass_close(&self->lake);
    header_free(&self->header);
    json_decref(self->seen_columns);
    free(self->ahead.at);
    free(self->rewritten.at);
}
