#include "follow/file_source.h"

#include "base/checksum.h"
#include "base/machine.h"
#include "follow/file_name.h"
#include "lake/loader.h"
#include "listing/join_files.h"
#include "listing/partition.h"
#include "listing/table_formats.h"

#include <fcntl.h>

#define STOP_POLL_MS ((uint64_t)10)
#define FIRST_RETRY_MS ((uint64_t)25)
#define MOST_DOUBLINGS 10 /* Of the pause before a retry, which then is 26 s. */
#define MOST_DOUBTFUL_FILES 32

static muster_status wait_for(file_source *self, uint64_t duration_ms, muster_error *error)
{
    for (uint64_t left_ms = duration_ms;; left_ms -= MIN(left_ms, STOP_POLL_MS)) {
        TRY(job_events_check(self->events, error));
        TRY(claim_explain(&self->host->owner, MUSTER_OK, error));
        if (left_ms == 0) {
            return MUSTER_OK;
        }
        clock_sleep_ms(MIN(left_ms, STOP_POLL_MS));
    }
}

/* Waits after the I/O error in `error`, and leaves the directory to be listed again. */
static muster_status wait_to_retry(file_source *self, muster_error *error)
{
    const uint64_t pause_ms = FIRST_RETRY_MS << MIN(self->retries, MOST_DOUBLINGS);
    self->retries++;
    if ((self->retries & (self->retries - 1)) == 0) { /* A long outage fills no log. */
        job_events_warn(self->events, "%s; trying again, for as long as it takes", error->text);
    }
    metric_add(registry_metric(self->events->metrics, METRIC_COUNTER, "input_retries", NULL), 1);
    activity_set(&self->host->activity, "its input to become readable");
    finder_clear(&self->finder);
    return wait_for(self, pause_ms, error);
}

/* Makes the decisions so far durable, and then tells of the files that they set aside. */
static muster_status save(file_source *self, muster_error *error)
{
    if (self->doubts_flags) {
        return MUSTER_OK;
    }
    self->cursor.reading_flags = self->flags;
    TRY(self->defers_saving ? MUSTER_OK : cursor_save(&self->cursor, &self->host->owner, error));
    for (size_t i = 0; i < json_array_size(self->untold); i++) {
        json_t *fields = json_array_get(self->untold, i);
        job_events_warn(self->events, "setting %s aside: %s", json_text_at(fields, "file"),
                        json_text_at(fields, "reason"));
        /* The reason may quote cells, which do not go to the metrics. */
        registry_event(self->events->metrics, "set_aside", NULL,
                       json_pack("{ss}", "file", json_text_at(fields, "file")));
        job_events_event(self->events, "set_aside", json_incref(fields));
    }
    json_array_clear(self->untold);
    registry_set(self->events->metrics, "files_set_aside", NULL, (double)self->cursor.set_aside);
    return MUSTER_OK;
}

static path printable(const char *text)
{
    path out = path_format("%s", text);
    text_make_printable(out.text);
    return out;
}

static muster_status set_aside(file_source *self, const listed_file *listed, const char *reason,
                               muster_error *error)
{
    self->untold = self->untold != NULL ? self->untold : json_array();
    json_t *fields = json_pack("{ss ss}", "file", printable(listed->name).text, "reason",
                               printable(reason).text);
    return json_array_append_new(self->untold, fields) == 0
               ? cursor_decide(&self->cursor, listed, reason, error)
               : FAIL_MEMORY(error);
}

static muster_status name_misplaced(file_source *self, const listed_file *listed,
                                    muster_error *error)
{
    const decision *known = cursor_find(&self->cursor, listed->name);
    if (known != NULL && known->set_aside == NULL) {
        job_events_warn(self->events,
                        "%s has changed since it was learned, and is not learned again; a writer "
                        "must finish a file under a name that begins with . and then rename it",
                        listed->name);
        return cursor_decide(&self->cursor, listed, NULL, error);
    }
    const path reason = path_format("it came late, after %s; files are taken in order of name, so "
                                    "give it a later one to have it learned",
                                    cursor_frontier(&self->cursor));
    return set_aside(self, listed, reason.text, error);
}

static muster_status name_closed_folder(file_source *self, const char *name, muster_error *error)
{
    if (strings_find(&self->closed_folders, name) < self->closed_folders.count) {
        return MUSTER_OK;
    }
    job_events_warn(self->events, "there is no permission to read %s, so %s",
                    followed_directory_path(&self->directory, name).text,
                    finder_waits_for(name) ? "any files with later names will wait for it"
                                           : "it is passed over");
    return strings_add(&self->closed_folders, span_of(name), error);
}

static muster_status look(file_source *self, muster_error *error)
{
    const finder *found = &self->finder;
    TRY(finder_look(&self->finder, &self->directory, &self->cursor, error));
    registry_set(self->events->metrics, "files_waiting", NULL, (double)finder_backlog(found));
    for (size_t i = 0; i < found->closed.count; i++) {
        TRY(name_closed_folder(self, found->closed.items[i], error));
    }
    for (size_t i = 0; i < found->misplaced.files.count; i++) {
        TRY(name_misplaced(self, &found->misplaced.files.at[i], error));
    }
    return MUSTER_OK;
}

static muster_status fail_doubtful(const file_source *self, muster_error *error)
{
    const size_t others = self->doubtful_files - 1;
    return others == 0 ? FAIL(error, MUSTER_INVALID, "%s", self->first_fault.text)
                       : FAIL(error, MUSTER_INVALID, "%s. %zu more file%s could not be used either",
                              self->first_fault.text, others, others == 1 ? "" : "s");
}

/* For when nothing is waiting. */
static muster_status idle(file_source *self, muster_error *error)
{
    if (self->doubts_flags && self->doubtful_files > 0) {
        return fail_doubtful(self, error);
    }
    if (self->doubts_flags) {
        self->doubts_flags = false;
        TRY(save(self, error));
    }
    self->retries = 0;
    if (!self->has_waited) {
        self->has_waited = true;
        const char *marker = self->directory.marker;
        job_events_note(self->events, "waiting for files in %s%s%s", self->directory.root.text,
                        marker != NULL ? ", in folders that hold " : "",
                        marker != NULL ? marker : "");
    }
    activity_set(&self->host->activity, "the next file");
    return wait_for(self, self->finder.pause_ms, error);
}

static muster_status set_file(file_source *self, const listed_file *next, muster_error *error)
{
    self->file.size = next->size;
    self->file.modified_ns = next->modified_ns;
    return file_name_set(&self->file.name, next->name, error);
}

static muster_status wait_for_new_file(file_source *self, muster_error *error)
{
    finder *found = &self->finder;
    if (clock_ms() >= found->stale_ms) {
        finder_clear(found);
    }
    while (found->next == found->waiting.files.count) {
        const muster_status status = look(self, error);
        if (status != MUSTER_OK) {
            TRY(status == MUSTER_IO ? wait_to_retry(self, error) : status);
            continue;
        }
        TRY(found->misplaced.files.count > 0 ? save(self, error) : MUSTER_OK);
        TRY(found->waiting.files.count == 0 ? idle(self, error) : MUSTER_OK);
    }
    return set_file(self, &found->waiting.files.at[found->next++], error);
}

/* Reads a file's bytes. The readers of rows give a file that does not open the status of a bad
 * one, and so does Arrow with a fault of the disk. */
static muster_status check_readable(const char *name, muster_error *error)
{
    SCOPED(file_close) file in = {0};
    uint64_t size;
    uint64_t checksum;
    TRY(file_open(&in, name, O_RDONLY | O_NONBLOCK, error));
    TRY(file_size(&in, &size, error));
    return checksum_of_file(&in, 0, size, &checksum, error) == MUSTER_OK ? MUSTER_OK : MUSTER_IO;
}

typedef enum {
    ATTEMPT_READ,
    ATTEMPT_GONE,   /* There is no such file. */
    ATTEMPT_FAULTY, /* It seems to be bad, and `error` says why. */
} attempt_outcome;

static muster_status attempt(file_source *self, file_reader read, void *context,
                             attempt_outcome *out, muster_error *error)
{
    bool exists;
    *out = ATTEMPT_GONE;
    TRY(followed_directory_examine(&self->directory, &self->file, &exists, error));
    if (!exists) {
        return MUSTER_OK;
    }
    path whole = followed_directory_path(&self->directory, self->file.name);
    if (listing_is_columnar_name(whole.text)) { /* A missing module is no fault of the file's. */
        const lake_module *module;
        TRY(lake_load(whole.text, &module, error));
        if (!self->has_checked_format) {
            self->has_checked_format = true;
            table_formats_warn(whole.text, NULL, self->events);
        }
    }
    if (join_block_is(whole.text)) { /* Its rows' weights depend on the whole join. */
        *out = ATTEMPT_FAULTY;
        error_format(error, "%s is a block of a join, which --follow does not read", whole.text);
        return MUSTER_OK;
    }
    listed_file one = self->file;
    one.name = whole.text;
    const listing found = {.files = {.at = &one, .count = 1},
                           .folders_at = partition_start(self->directory.root.text, true)};
    activity_set(&self->host->activity, "its input to be read");
    const muster_status status = read(context, &found, error);
    *out = status == MUSTER_OK ? ATTEMPT_READ : ATTEMPT_FAULTY;
    if (status != MUSTER_INVALID && status != MUSTER_DAMAGED) {
        return status;
    }
    return self->directory.lake == NULL ? check_readable(whole.text, error) : MUSTER_OK;
}

/* Deals with a file that seems to be bad, for the cause in `error`. */
static muster_status handle_fault(file_source *self, bool was_taken, muster_error *error)
{
    const muster_error fault = *error;
    if (strcmp(fault.text, self->last_fault.text) != 0) {
        self->last_fault = fault;
        self->finder.next -= !was_taken;
        return wait_for(self, FIRST_RETRY_MS, error);
    }
    self->last_fault = (muster_error){{0}};
    const decision *earlier = cursor_find(&self->cursor, self->file.name);
    if (self->doubts_flags && (earlier == NULL || earlier->set_aside == NULL)) {
        self->first_fault = self->doubtful_files++ == 0 ? fault : self->first_fault;
        TRY(self->doubtful_files < MOST_DOUBTFUL_FILES ? MUSTER_OK : fail_doubtful(self, error));
    }
    TRY(set_aside(self, &self->file, fault.text, error));
    return save(self, error);
}

void file_source_begin(file_source *self, uint64_t flags, bool has_learned)
{
    cursor *decided = &self->cursor;
    self->flags = flags;
    self->doubts_flags =
        flags != decided->reading_flags || (decided->taken != NULL && !has_learned);
    if (flags != decided->reading_flags) {
        cursor_reconsider(decided);
    }
}

muster_status file_source_next(file_source *self, const char *learned, file_reader read,
                               void *context, muster_error *error)
{
    for (;;) {
        TRY(job_events_check(self->events, error));
        const decision *taken = cursor_taken_after(&self->cursor, learned);
        TRY(taken != NULL ? set_file(self, &taken->file, error) : wait_for_new_file(self, error));
        attempt_outcome outcome;
        const muster_status status = attempt(self, read, context, &outcome, error);
        if (status != MUSTER_OK) {
            TRY(status == MUSTER_IO ? wait_to_retry(self, error) : status);
        } else if (outcome == ATTEMPT_FAULTY) {
            TRY(handle_fault(self, taken != NULL, error));
        } else if (outcome == ATTEMPT_READ) {
            self->retries = 0;
            self->last_fault = (muster_error){{0}};
            return MUSTER_OK;
        } else if (taken != NULL) {
            TRY(set_aside(self, &self->file, "it was deleted before it had been learned", error));
            TRY(save(self, error));
        }
    }
}

muster_status file_source_take(file_source *self, muster_error *error)
{
    finder *found = &self->finder;
    self->doubts_flags = false;
    TRY(cursor_decide(&self->cursor, &self->file, NULL, error));
    TRY(save(self, error));
    if (found->unmarked != NULL && file_name_is_after(self->file.name, found->unmarked)) {
        job_events_warn(self->events,
                        "going on to %s, though the folder of %s has no %s yet; its files will be "
                        "late",
                        self->file.name, found->unmarked, self->directory.marker);
        TRY(file_name_set(&found->unmarked, NULL, error));
    }
    registry_set(self->events->metrics, "files_waiting", NULL, (double)finder_backlog(found));
    return MUSTER_OK;
}

muster_status file_source_consume(file_source *self, const char *name, uint64_t files,
                                  muster_error *error)
{
    const cursor *decided = &self->cursor;
    if (decided->consumed_files == files && !file_name_is_after(name, decided->consumed)) {
        return MUSTER_OK;
    }
    TRY(cursor_consume(&self->cursor, name, files, error));
    return save(self, error);
}

void file_source_free(file_source *self)
{
    cursor_free(&self->cursor);
    finder_clear(&self->finder);
    free(self->file.name);
    json_decref(self->untold);
    strings_free(&self->closed_folders);
}
