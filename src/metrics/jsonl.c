/* The sink that keeps a run's samples in a file, one JSON object a line. */
#include "metrics/sink.h"

#include "base/replacement.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define STEP_KEY "\"step\":"
#define EVENT_TYPE "\"type\":\"event\""

typedef struct {
    sink sink;
    path name;
    file out;
    byte_array lines;
    bool has_begun; /* Before the first rewind, lines of step 0 are another run's. */
} jsonl;

/* Appends the line to `carried`, as one of `step`, if it outlives a rewind to that step. */
static void carry_back(const char *line, uint64_t step, byte_array *carried)
{
    json_auto_t *sample = strstr(line, EVENT_TYPE) != NULL ? json_loads(line, 0, NULL) : NULL;
    if (sample_outlives_rewind(sample, step)) {
        json_object_set_new(sample, "step", json_integer((json_int_t)step));
        sample_append_line(carried, sample);
    }
}

/* The length of the whole lines up to the first that is past `step`. The later ones that must stay
 * go to `carried`, as lines of that step. A day's file has millions, so most are not parsed: the
 * step comes before any text of a user's. */
static off_t length_to_keep(FILE *in, uint64_t step, byte_array *carried)
{
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    off_t kept = 0;
    bool is_past = false;
    for (ssize_t size; (size = getline(&line, &capacity, in)) > 0;) {
        const char *key = strstr(line, STEP_KEY);
        if (key == NULL || strcmp(line + size - 2, "}\n") != 0) {
            break;
        }
        is_past = is_past || strtoull(key + strlen(STEP_KEY), NULL, 10) > step;
        if (is_past) {
            carry_back(line, step, carried);
        } else {
            kept += size;
        }
    }
    return kept;
}

/* Whether the file's earlier lines are this run's. */
static bool keeps_past(const jsonl *self, uint64_t step)
{
    return step > 0 || self->has_begun;
}

/* Removes the lines after `step`. A device or a pipe is left alone: reading one might never end. */
static muster_status trim(jsonl *self, uint64_t step, muster_error *error)
{
    file *out = &self->out;
    struct stat info;
    if (fstat(out->descriptor, &info) == 0 && !S_ISREG(info.st_mode)) {
        return MUSTER_OK;
    }
    FILE *in = fdopen(fcntl(out->descriptor, F_DUPFD_CLOEXEC, 0), "r");
    if (in == NULL) {
        return FAIL_SYSTEM(error, "read", out->name.text);
    }
    self->lines.count = 0;
    const off_t kept = keeps_past(self, step) && fseek(in, 0, SEEK_SET) == 0
                           ? length_to_keep(in, step, &self->lines)
                           : 0;
    fclose(in);
    return ftruncate(out->descriptor, kept) == 0 && lseek(out->descriptor, kept, SEEK_SET) == kept
               ? file_write(out, self->lines.at, self->lines.count, error)
               : FAIL_SYSTEM(error, "trim", out->name.text);
}

static muster_status copy_past(const char *name, const file *to, muster_error *error)
{
    SCOPED(file_close) file from = {0};
    TRY(file_open(&from, name, O_RDONLY, error));
    ssize_t copied;
    do {
        copied = sendfile(to->descriptor, from.descriptor, NULL, (size_t)1 << 30);
    } while (copied > 0);
    return copied == 0 ? MUSTER_OK : FAIL_SYSTEM(error, "copy", name);
}

/* Each process writes to a copy of its own, which it renames into place out of its claim's
 * directory, `guard`. So one that was replaced while frozen can spoil nothing when it wakes. If the
 * name is a link or a device, that is the user's, and is written through. */
static muster_status take_over(jsonl *self, const char *guard, uint64_t step, muster_error *error)
{
    struct stat info;
    const bool exists = lstat(self->name.text, &info) == 0;
    if (guard[0] == '\0' || (exists && !S_ISREG(info.st_mode))) {
        return file_open(&self->out, self->name.text, O_RDWR | O_CREAT, error);
    }
    const path draft = path_join(guard, self->sink.name);
    TRY(file_create(&self->out, draft.text, error));
    replacement_keep_permissions(draft.text, self->name.text);
    self->out.name = self->name;
    if (exists && keeps_past(self, step)) {
        TRY(copy_past(self->name.text, &self->out, error));
    }
    return rename(draft.text, self->name.text) == 0
               ? MUSTER_OK
               : FAIL_SYSTEM(error, "replace", self->name.text);
}

static muster_status reopen(sink *base, const run_identity *run, uint64_t step, muster_error *error)
{
    jsonl *self = (jsonl *)base;
    muster_status status =
        self->out.is_open ? MUSTER_OK : take_over(self, run->guard.text, step, error);
    if (status == MUSTER_OK) {
        status = trim(self, step, error);
    }
    if (status != MUSTER_OK) {
        file_close(&self->out);
    }
    self->has_begun = self->has_begun || status == MUSTER_OK;
    return status;
}

static muster_status append(sink *base, delivery *given, muster_error *error)
{
    jsonl *self = (jsonl *)base;
    if (!self->out.is_open) {
        delivery_give_up(given);
        return MUSTER_OK;
    }
    self->lines.count = 0;
    for (size_t i = 0; i < json_array_size(given->samples); i++) {
        given->lost += !sample_append_line(&self->lines, json_array_get(given->samples, i));
    }
    const muster_status status = file_write(&self->out, self->lines.at, self->lines.count, error);
    if (status != MUSTER_OK) { /* The last line may be cut short, and nothing may follow that. */
        file_close(&self->out);
        delivery_give_up(given);
    }
    json_array_clear(given->samples);
    return status;
}

static void release(sink *base)
{
    jsonl *self = (jsonl *)base;
    file_close(&self->out);
    free(self->lines.at);
    free(self);
}

muster_status jsonl_create(const char *name, sink **out, muster_error *error)
{
    jsonl *self;
    TRY(ALLOCATE(&self, 1, error));
    self->sink = (sink){.writes_files = true, .rewind = reopen, .write = append, .free = release};
    snprintf(self->sink.name, sizeof self->sink.name, "%s", basename(name));
    self->name = path_format("%s", name);
    *out = &self->sink;
    return MUSTER_OK;
}
