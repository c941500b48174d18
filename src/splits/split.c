#include "splits/split.h"

#include "base/lanes.h"

#include <fnmatch.h>

/* Lanes expand each file three times, and one thread in order expands it twice. */
#define LEAST_LANES 4
#define LANE_BYTES ((uint64_t)64 << 20)

muster_status split_choose(const input *whole, uint64_t rows, size_t most, split_list *out,
                           muster_error *error)
{
    const uint64_t least_rows = divide_up(rows, most);
    input_split next = {0};
    for (size_t i = 0; i < whole->marks->count; i++) {
        next.end = whole->marks->at[i];
        if (next.end.row - next.begin.row >= least_rows && next.end.row < rows) {
            TRY(ARRAY_APPEND(out, &next, 1, error));
            next.begin = next.end;
        }
    }
    next.end = (input_mark){.file = whole->paths.count, .row = rows};
    return ARRAY_APPEND(out, &next, 1, error);
}

input split_view(const input *whole, const input_split *which)
{
    input out = *whole;
    out.paths.items += which->begin.file;
    out.files.at += which->begin.file;
    out.paths.count = out.files.count =
        which->end.file - which->begin.file + (which->end.offset > 0);
    out.begin = which->begin;
    out.begin.file = 0;
    out.end_offset = which->end.offset;
    out.marks = NULL;
    return out;
}

/* The events of one split's reading. */
typedef struct {
    job_events events;
    const job_events *outer;
    atomic_bool has_spoken;
    muster_error said; /* The first note or warning. */
} split_events;

static void hear(void *context, const char *kind, const json_t *fields)
{
    split_events *self = context;
    if (strcmp(kind, "progress") != 0 && !atomic_exchange(&self->has_spoken, true)) {
        error_format(&self->said, "%s", json_text_at(fields, "text"));
    }
}

static void pass_on_stop(void *context)
{
    split_events *self = context;
    if (job_events_check(self->outer, &(muster_error){{0}}) != MUSTER_OK) {
        self->events.stop_wanted = true;
    }
}

muster_status split_read(input part, size_t number, split_reader read, void *context,
                         muster_error *error)
{
    split_events heard = {.events = job_events_make(NULL, NULL), .outer = part.settings.events};
    heard.events.tap = hear;
    heard.events.poll = pass_on_stop;
    heard.events.tap_context = heard.events.poll_context = &heard;
    part.settings.events = &heard.events;
    /* Some warnings are given once for each set of notes, and must not be used up here. */
    TRY(type_notes_create(&part.notes, error));
    const muster_status status = read(context, number, &part, error);
    type_notes_free(part.notes);
    TRY(status);
    return heard.has_spoken ? FAIL(error, MUSTER_INVALID, "%s", heard.said.text) : MUSTER_OK;
}

size_t split_count_lanes(const input *whole)
{
    uint64_t bytes = 0;
    uint64_t largest = 1;
    for (size_t i = 0; i < whole->paths.count; i++) {
        if (fnmatch("*.@(gz|zst)", whole->paths.items[i], FNM_EXTMATCH | FNM_CASEFOLD) != 0 ||
            whole->files.at[i].copy >= 0) {
            return 1;
        }
        bytes += whole->files.at[i].size;
        largest = MAX(largest, whole->files.at[i].size);
    }
    const input_settings *settings = &whole->settings;
    const size_t lanes = MIN(MIN(pool_threads(settings->threads), divide_up(bytes, largest)),
                             settings->memory_bytes / LANE_BYTES);
    return lanes >= LEAST_LANES && !settings->skip_bad_rows ? lanes : 1;
}

/* What the lanes share. */
typedef struct {
    const input *whole;
    const split_list *splits;
    const char *stage;
    split_reader read;
    void *context;
    _Atomic uint64_t rows_done; /* In the splits that have been read. */
} reading;

static muster_status read_in_lane(void *context, size_t number, const lane *on, muster_error *error)
{
    reading *self = context;
    const split_list *splits = self->splits;
    input part = split_view(self->whole, &splits->at[number]);
    part.settings.threads = on->threads;
    part.settings.memory_bytes /= on->count;
    TRY(split_read(part, number, self->read, self->context, error));
    self->rows_done += splits->at[number].end.row - splits->at[number].begin.row;
    job_events_progress(self->whole->settings.events, self->stage, self->rows_done,
                        splits->at[splits->count - 1].end.row);
    return MUSTER_OK;
}

muster_status split_read_in_lanes(const input *whole, const split_list *splits, const char *stage,
                                  split_reader read, void *context, muster_error *error)
{
    reading self = {
        .whole = whole, .splits = splits, .stage = stage, .read = read, .context = context};
    const size_t lanes = split_count_lanes(whole);
    return lanes_run(whole->settings.threads,
                     (lane_plan){.lanes = lanes,
                                 .threads = lanes,
                                 .tasks = splits->count,
                                 .run = read_in_lane,
                                 .context = &self},
                     error);
}

/* What the lanes of split_by_files() share. */
typedef struct {
    const wanted_columns *wanted;
    uint64_t *headers; /* [files] The hash of each one's header row, if it has rows. */
} counting;

static muster_status look_at_nothing(void *context, scan_chunk *chunk, muster_error *error)
{
    return MUSTER_OK;
}

static muster_status note_header(void *context, scan_chunk *chunk, muster_error *error)
{
    *(uint64_t *)context = chunk->file.row_hash;
    return MUSTER_OK;
}

static muster_status count_file(void *context, size_t number, const input *part,
                                muster_error *error)
{
    const counting *self = context;
    const scan_sink sink = {.stage = "counting",
                            .context = &self->headers[number],
                            .work = look_at_nothing,
                            .commit = note_header};
    const _Atomic uint64_t no_draw = 0;
    scan_totals totals;
    TRY(scan_run_with(part, self->wanted, &sink, (scan_needs){.highest_draw = &no_draw}, &totals,
                      error));
    part->files.at[0].rows = totals.rows;
    return MUSTER_OK;
}

muster_status split_by_files(const input *whole, const wanted_columns *wanted, split_list *out,
                             muster_error *error)
{
    const size_t files = whole->paths.count;
    AUTO_FREE uint64_t *headers = NULL;
    TRY(ALLOCATE(&headers, files, error));
    for (size_t i = 0; i < files; i++) {
        const input_split one = {.begin = {.file = i}, .end = {.file = i + 1}};
        TRY(ARRAY_APPEND(out, &one, 1, error));
    }
    TRY(split_read_in_lanes(whole, out, "counting", count_file,
                            &(counting){.wanted = wanted, .headers = headers}, error));
    for (size_t i = 0; i < files; i++) {
        if (whole->files.at[i].rows > 0 && headers[i] != headers[0]) {
            return FAIL(error, MUSTER_INVALID, "%s has another header", input_name(whole, i));
        }
        out->at[i].begin.row = i > 0 ? out->at[i - 1].end.row : 0;
        out->at[i].end.row = out->at[i].begin.row + whole->files.at[i].rows;
    }
    for (size_t i = 0; whole->marks != NULL && i < files; i++) {
        TRY(ARRAY_APPEND(whole->marks, &out->at[i].begin, 1, error));
    }
    return MUSTER_OK;
}
