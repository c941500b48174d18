#include "cache/cache.h"

#include "base/document.h"
#include "base/hash.h"
#include "cache/tensor_files.h"

#include <fnmatch.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define MANIFEST_NAME "segments.json"
#define ENTRY_PATTERN                                                                              \
    "@(" MANIFEST_NAME "|+([a-z])-+([0-9]).rows|*.dictionary|+([0-9]).array|.nfs*)"

/* Less input than this is read in a second or two, which is not worth a copy on disk. */
#define LARGE_ROWS 4000000
#define LARGE_BYTES ((uint64_t)512 << 20)
#define LARGE_ROWS_FOR_WORKERS 200000

/* Unless it is asked for, a cache takes about a quarter of the free disk at most, so that it leaves
 * room for the checkpoints. */
#define USUAL_BYTES_PER_WORD 4
#define FREE_BYTES_PER_KEPT 4

static const document_format FORMAT = {
    .name = "muster-segments", .title = "segments", .version = 1, .max_bytes = (size_t)256 << 20};

static path kept_path(const input_cache *self)
{
    return path_join(self->run, SEGMENTS_DIRECTORY);
}

/* Whether something has the cache's name that Muster did not make. A power cut may leave any of a
 * cache's files empty, so they are known by their names. */
static bool is_users(const char *directory)
{
    struct stat info;
    if (lstat(directory, &info) != 0) {
        return path_exists(directory);
    }
    SCOPED(strings_free) strings names = {0};
    bool is_other = !S_ISDIR(info.st_mode) ||
                    directory_list(directory, &names, &(muster_error){{0}}) != MUSTER_OK;
    for (size_t i = 0; i < names.count; i++) {
        is_other |= fnmatch(ENTRY_PATTERN, names.items[i], FNM_EXTMATCH) != 0;
    }
    return is_other;
}

void cache_open(input_cache *self, const cache_settings *settings, const char *run,
                const input_settings *reading)
{
    self->settings = *settings;
    self->run = run;
    self->threads = reading->threads;
    self->key = settings->flags;
    cache_depend_on(self, MUSTER_VERSION, sizeof MUSTER_VERSION);
    event_record_open(&self->record, reading->events);
}

void cache_depend_on(input_cache *self, const void *data, size_t size)
{
    self->key = XXH3_64bits_withSeed(data, size, self->key);
}

static void publish(input_cache *self, const encoded_input *parts)
{
    segments_publish(&parts->rows->segments, kept_path(self).text);
    segments_publish(&parts->valid_rows->segments, kept_path(self).text);
    self->state = CACHE_KEPT;
}

static muster_status hash_ends(input_cache *self, muster_error *error)
{
    return input_stamp_hash_ends(&self->stamp, self->threads, self->record.outer, &self->ends,
                                 error);
}

static muster_status load_manifest(const input_cache *self, json_t **out, muster_error *error)
{
    const path name = path_join(kept_path(self).text, MANIFEST_NAME);
    path_refresh(name.text);
    return document_load(&FORMAT, name.text, out, error);
}

muster_status cache_read_kept(input_cache *self, const encoded_input *out, muster_error *error)
{
    json_auto_t *manifest = NULL;
    TRY(load_manifest(self, &manifest, error));
    return encoded_input_load(out, kept_path(self).text, manifest, self->threads,
                              self->record.outer, &self->tensors, error);
}

/* Fails with MUSTER_INVALID if the cache is of other input. */
static muster_status load(input_cache *self, const encoded_input *out, muster_error *error)
{
    const path directory = kept_path(self);
    json_auto_t *manifest = NULL;
    TRY(load_manifest(self, &manifest, error));
    if (json_hex_at(manifest, "key") != self->key) {
        return FAIL(error, MUSTER_INVALID, "the rows in %s were encoded with other settings",
                    directory.text);
    }
    const bool is_listed_alike = json_hex_at(manifest, "listing") == self->stamp.listing;
    TRY(is_listed_alike ? hash_ends(self, error) : MUSTER_OK);
    if (!is_listed_alike || json_hex_at(manifest, "ends") != self->ends) {
        return FAIL(error, MUSTER_INVALID, "the input files have changed since %s was written",
                    directory.text);
    }
    job_events *events = self->record.outer;
    TRY(encoded_input_load(out, directory.text, manifest, self->threads, events, &self->tensors,
                           error));
    job_events_note(
        events, "using the rows in %s, since the input seems unchanged; --verify-input reads it",
        directory.text);
    event_record_replay(json_object_get(manifest, "events"), events);
    self->is_temporary =
        self->settings.mode != CACHE_ON && json_is_true(json_object_get(manifest, "is_temporary"));
    publish(self, out);
    return MUSTER_OK;
}

muster_status cache_reuse(input_cache *self, const encoded_input *out, muster_error *error)
{
    const path directory = kept_path(self);
    if (self->settings.mode == CACHE_OFF || self->settings.verifies_input ||
        self->stamp.has_stream || !path_exists(directory.text) || is_users(directory.text)) {
        return MUSTER_OK;
    }
    const muster_status status = load(self, out, error);
    if (status == MUSTER_OK || status == MUSTER_STOPPED) {
        return status;
    }
    job_events_say(self->record.outer, status == MUSTER_INVALID ? "note" : "warning",
                   "%s; reading the input again", error->text);
    encoded_input_free(out);
    tensor_files_free(&self->tensors);
    return MUSTER_OK;
}

static bool is_wanted(const input_cache *self, uint64_t rows)
{
    const cache_settings *settings = &self->settings;
    if (settings->mode != CACHE_AUTO) {
        return settings->mode == CACHE_ON;
    }
    const bool is_large = rows >= LARGE_ROWS || self->stamp.bytes >= LARGE_BYTES;
    return settings->has_readers ? is_large || rows >= LARGE_ROWS_FOR_WORKERS
                                 : is_large && !self->stamp.has_stream;
}

static muster_status check_place(const input_cache *self, uint64_t words, muster_error *error)
{
    if (self->stamp.has_stream && !self->settings.has_readers && !self->settings.has_trials) {
        return FAIL(error, MUSTER_INVALID,
                    "a rerun could not tell that a pipe or a table in memory is unchanged");
    }
    if (is_users(kept_path(self).text)) {
        return FAIL(error, MUSTER_INVALID, "%s was not made by Muster", kept_path(self).text);
    }
    struct statvfs disk;
    const uint64_t size = words * USUAL_BYTES_PER_WORD;
    if (self->settings.mode == CACHE_AUTO && statvfs(self->run, &disk) == 0 &&
        disk.f_bavail * disk.f_frsize / FREE_BYTES_PER_KEPT < size) {
        return FAIL(
            error, MUSTER_IO,
            "they would take about %s of the %s that is free (--cache on keeps them anyway)",
            text_size(size).text, text_size(disk.f_bavail * disk.f_frsize).text);
    }
    return MUSTER_OK;
}

static void warn_of_loss(const input_cache *self, const muster_error *cause)
{
    job_events_warn(self->record.outer, "the encoded rows are not kept in %s: %s", self->run,
                    cause->text);
}

muster_status cache_begin(input_cache *self, uint64_t rows, uint64_t row_words, muster_error *error)
{
    const bool is_for_trials = self->settings.has_trials && self->settings.mode != CACHE_OFF;
    if (!is_wanted(self, rows) && !is_for_trials) {
        return MUSTER_OK;
    }
    self->is_temporary = self->stamp.has_stream || !is_wanted(self, rows);
    if (check_place(self, rows * row_words, error) != MUSTER_OK) {
        warn_of_loss(self, error);
        return MUSTER_OK;
    }
    TRY(self->stamp.has_stream ? MUSTER_OK : hash_ends(self, error));
    TRY(self->settings.take_claim(self->settings.context, &self->owner, error));
    self->draft = claim_unique_draft(self->owner, SEGMENTS_DIRECTORY);
    self->state = CACHE_DRAFTED;
    /* Its parents must not be made, since that would bring back a claim that has been evicted. */
    if (mkdir(self->draft.text, 0777) != 0) {
        TRY(claim_explain(self->owner, MUSTER_OK, error));
        error_format_system(error, "create the directory", self->draft.text);
        cache_abandon(self, error);
    }
    return MUSTER_OK;
}

void cache_abandon(input_cache *self, const muster_error *cause)
{
    warn_of_loss(self, cause);
    path_remove(self->draft.text);
    self->state = CACHE_UNUSED;
}

static muster_status write_manifest(const input_cache *self, const encoded_input *from,
                                    muster_error *error)
{
    json_auto_t *manifest =
        json_pack("{ss ss ss sb sO}", "key", text_hex(self->key).text, "listing",
                  text_hex(self->stamp.listing).text, "ends", text_hex(self->ends).text,
                  "is_temporary", self->is_temporary, "events", self->record.kept);
    TRY(manifest != NULL ? encoded_input_save(from, self->draft.text, manifest, error)
                         : FAIL_MEMORY(error));
    return document_save(&FORMAT, path_join(self->draft.text, MANIFEST_NAME).text,
                         json_incref(manifest), error);
}

static muster_status commit(input_cache *self, const encoded_input *from, muster_error *error)
{
    const bool needs_manifest = !self->stamp.has_stream || self->settings.has_trials;
    TRY(needs_manifest ? write_manifest(self, from, error) : MUSTER_OK);
    TRY(claim_commit(self->owner, self->draft.text, SEGMENTS_DIRECTORY, error));
    publish(self, from);
    job_events_note(
        self->record.outer, "keeping %s of encoded rows in %s, %s",
        text_size(from->rows->bytes + from->valid_rows->bytes).text, kept_path(self).text,
        !self->is_temporary ? "so that a rerun need not read the input; they may be deleted, and "
                              "--cache off keeps none"
                            : "for the workers to read, until the run ends");
    return MUSTER_OK;
}

muster_status cache_settle(input_cache *self, const claim *owner, const encoded_input *from,
                           muster_error *error)
{
    const path directory = kept_path(self);
    self->owner = owner;
    if (self->state != CACHE_KEPT && path_exists(directory.text) && !is_users(directory.text)) {
        TRY(claim_explain(owner, claim_remove(owner, SEGMENTS_DIRECTORY, error), error));
        if (self->state == CACHE_UNUSED) {
            job_events_note(self->record.outer, "removed the encoded rows in %s", directory.text);
        }
    }
    if (self->state != CACHE_DRAFTED) {
        return MUSTER_OK;
    }
    const muster_status status = claim_explain(owner, commit(self, from, error), error);
    if (status != MUSTER_OK && status != MUSTER_BUSY) {
        cache_abandon(self, error);
    }
    return status == MUSTER_BUSY ? status : MUSTER_OK;
}

uint64_t cache_resident_bytes(const input_cache *self)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < self->tensors.count; i++) {
        bytes += self->tensors.at[i].data != NULL ? tensor_bytes(&self->tensors.at[i]) : 0;
    }
    return bytes;
}

void cache_close(input_cache *self)
{
    if (self->state == CACHE_DRAFTED) {
        path_remove(self->draft.text);
    } else if (self->state == CACHE_KEPT && self->is_temporary && self->owner != NULL) {
        const muster_status status =
            claim_remove(self->owner, SEGMENTS_DIRECTORY, &(muster_error){{0}});
        (void)status; /* The next run removes what is left. */
    }
    tensor_files_free(&self->tensors);
    input_stamp_free(&self->stamp);
    event_record_free(&self->record);
    self->state = CACHE_UNUSED;
}
