#include "serve/follower.h"

#include "base/machine.h"

#include <malloc.h>
#include <sys/stat.h>

#define POLLS_PER_REFRESH 200 /* NFS shows another host's new file only after path_refresh(). */
#define SETTLING_MS 50 /* A file that has changed more lately may be in the middle of a copy. */
#define RETRY_MS 5000

static uint64_t nanoseconds_of(struct timespec time)
{
    return (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

static file_version find_version(const char *run)
{
    struct stat info;
    if (stat(path_is_directory(run) ? path_join(run, MODEL_FILE_NAME).text : run, &info) != 0) {
        return (file_version){0};
    }
    return (file_version){.device = info.st_dev,
                          .inode = info.st_ino,
                          .links = info.st_nlink,
                          .size = (uint64_t)info.st_size,
                          .modified_ns = nanoseconds_of(info.st_mtim),
                          .changed_ns = nanoseconds_of(info.st_ctim)};
}

static bool is_same(file_version one, file_version other)
{
    return memcmp(&one, &other, sizeof one) == 0;
}

muster_status follower_start(follower *self, muster_error *error)
{
    served_model *first;
    self->seen = self->tried = find_version(self->run);
    TRY(served_model_open(self->run, NULL, self->kernel, &first, error));
    current_model_replace(self->current, first);
    return request_contract_open(&self->contract, &first->file, error);
}

/* Consumes `next`. It may be the model that is being served, whose deltas have been merged. */
static muster_status take(follower *self, served_model *next, muster_error *error)
{
    const short_text old_id = self->current->model->id;
    const muster_status status = request_contract_check(&self->contract, &next->file, error);
    if (status != MUSTER_OK) {
        error_format(error,
                     "the new model %s would break this server's clients, since %s. To serve it, "
                     "start a new server",
                     next->id.text, error->text);
    }
    if (status != MUSTER_OK) {
        served_model_free(next);
        return status;
    }
    current_model_replace(self->current, next);
    if (strcmp(next->id.text, old_id.text) == 0) {
        return MUSTER_OK;
    }
    self->replacements++;
    job_events_note(self->events, "now serving model %s, in place of %s", next->id.text,
                    old_id.text);
    return MUSTER_OK;
}

static void read_new_file(follower *self)
{
    const bool is_retry = is_same(self->seen, self->tried);
    self->tried = self->seen;
    self->retry_ms = 0;
    served_model *next;
    muster_error error;
    muster_status status =
        served_model_open(self->run, self->current->model, self->kernel, &next, &error);
    if (status == MUSTER_OK) {
        status = take(self, next, &error);
    } else if (status !=
               MUSTER_DAMAGED) { /* The disk, the memory or the descriptors may recover. */
        self->retry_ms = clock_ms() + RETRY_MS;
    }
    if (status != MUSTER_OK && !is_retry) {
        self->refusals++;
        job_events_warn(self->events, "still serving model %s: %s", self->current->model->id.text,
                        error.text);
    }
    malloc_trim(0); /* The allocator would keep much of the model that was freed. */
}

void follower_poll(follower *self)
{
    if (self->polls++ % POLLS_PER_REFRESH == 0) {
        path_refresh(self->run);
    }
    const file_version before = self->seen;
    self->seen = find_version(self->run);
    self->seen_ms = is_same(self->seen, before) ? self->seen_ms : clock_ms();
    const bool is_due =
        !is_same(self->seen, self->tried) || (self->retry_ms != 0 && clock_ms() >= self->retry_ms);
    /* A followed run gives each file a second name, among its layers, once that file is whole. */
    const bool is_settled = self->seen.links > 1 || clock_ms() >= self->seen_ms + SETTLING_MS;
    /* A run has no model for as long as `train --fresh` takes. */
    if (is_due && is_settled && !is_same(self->seen, (file_version){0})) {
        read_new_file(self);
    }
}

void follower_free(follower *self)
{
    request_contract_free(&self->contract);
}
