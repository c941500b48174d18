#include "checkpoint/claim.h"

#include "base/machine.h"
#include "base/replacement.h"
#include "base/thread.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define PREFIX ".claim-"
/* Patterns for fnmatch(). A claim's inner directory is named HOST-PID-TIME. */
#define CLAIM_PATTERN PREFIX "+([0-9])"
#define INNER_PATTERN "*-+([0-9])-+([0-9])"
#define BEAT_MS 250
#define POLL_MS 10
/* The types that statfs(2) gives for SMB, which older kernels' headers lack. */
#define SMB1_MAGIC 0xFF534D42
#define SMB2_MAGIC 0xFE534D42
#define OWNER_BYTES 256 /* Always rewritten in place, so that a full disk cannot stop a beat. */

static path claim_path(const char *run, uint64_t generation)
{
    return path_format("%s/" PREFIX "%" PRIu64, run, generation);
}

static bool matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}

static uint64_t generation_in(const char *name)
{
    return strtoull(name + strlen(PREFIX), NULL, 10);
}

/* Claims that are still being made have a suffix, and do not count. */
static muster_status newest_generation(const char *run, uint64_t *newest, muster_error *error)
{
    strings names = {0};
    path_refresh(run);
    const muster_status status = directory_list(run, &names, error);
    *newest = 0;
    for (size_t i = 0; i < names.count; i++) {
        if (matches(CLAIM_PATTERN, names.items[i])) {
            *newest = MAX(*newest, generation_in(names.items[i]));
        }
    }
    strings_free(&names);
    return status;
}

static path owner_path(const char *run, uint64_t generation)
{
    return path_join(claim_path(run, generation).text, "owner");
}

bool claim_was_taken(const char *run)
{
    uint64_t newest;
    muster_error ignored;
    return newest_generation(run, &newest, &ignored) == MUSTER_OK &&
           path_exists(owner_path(run, newest).text);
}

/* SMB refuses to rename a directory while a file in it is open. A claim is made by such a rename,
 * and a frozen owner is evicted by one. */
static muster_status check_file_system(const char *run, muster_error *error)
{
    struct statfs info;
    const uint32_t type = statfs(run, &info) == 0 ? (uint32_t)info.f_type : 0;
    return type == SMB1_MAGIC || type == SMB2_MAGIC
               ? FAIL(error, MUSTER_INVALID,
                      "%s is on an SMB (CIFS) share, which cannot rename a directory that is in "
                      "use, as Muster must; put --out on a local disk or on NFS",
                      run)
               : MUSTER_OK;
}

/* `beat` counts the heartbeats, and 0 means that the owner has left. */
static muster_status write_owner(const file *out, uint64_t beat, muster_error *error)
{
    json_t *owner = json_pack("{ss si sI}", "host", machine_host().text, "pid", (int)getpid(),
                              "beat", (json_int_t)beat);
    char text[OWNER_BYTES];
    memset(text, ' ', sizeof text);
    json_dumpb(owner, text, sizeof text, JSON_COMPACT);
    json_decref(owner);
    return file_write_at(out, 0, text, sizeof text, error);
}

/* Opens the file each time, since NFS shows other hosts a write only after a close. */
static bool rewrite_owner(const claim *self, uint64_t beat)
{
    SCOPED(file_close) file out = {0};
    muster_error ignored;
    const path name = owner_path(self->run.text, self->generation);
    return path_exists(self->directory.text) &&
           file_open(&out, name.text, O_WRONLY, &ignored) == MUSTER_OK &&
           write_owner(&out, beat, &ignored) == MUSTER_OK;
}

typedef struct {
    bool is_gone;   /* The owner has certainly left or died. */
    uint64_t beat;  /* 0 if it could not be read. */
    short_text who; /* For messages. */
} owner_state;

static owner_state read_owner(const char *run, uint64_t generation)
{
    owner_state seen = {.who = {"an unknown process"}};
    file in;
    muster_error ignored;
    if (file_open(&in, owner_path(run, generation).text, O_RDONLY, &ignored) != MUSTER_OK) {
        seen.is_gone = !path_exists(owner_path(run, generation).text);
        return seen;
    }
    const bool is_unlocked = flock(in.descriptor, LOCK_SH | LOCK_NB) == 0;
    json_t *owner = json_loadfd(in.descriptor, 0, NULL);
    file_close(&in);
    if (owner == NULL) { /* Caught in mid-write, or emptied by a power cut. */
        seen.is_gone = is_unlocked;
        return seen;
    }
    const char *host = json_text_at(owner, "host");
    seen.beat = json_count_at(owner, "beat");
    /* Many shared file systems keep locks to one host, so a free lock proves nothing elsewhere. */
    seen.is_gone = seen.beat == 0 || (is_unlocked && strcmp(host, machine_host().text) == 0);
    seen.who = text_format("process %" PRIu64 " on %s", json_count_at(owner, "pid"), host);
    json_decref(owner);
    return seen;
}

static muster_status fail_busy(const char *run, const char *who, muster_error *error)
{
    return FAIL(error, MUSTER_BUSY,
                "%s is in use by another run (%s); stop that one, or choose another --out", run,
                who);
}

muster_status claim_probe(const char *run, uint64_t timeout_ms, job_events *events,
                          uint64_t *generation, muster_error *error)
{
    TRY(newest_generation(run, generation, error));
    TRY(check_file_system(run, error));
    uint64_t first_beat = 0;
    const uint64_t start_ns = clock_ns();
    for (bool has_said = false;; clock_sleep_ms(POLL_MS)) {
        const owner_state seen = read_owner(run, *generation);
        const uint64_t waited_ms = (clock_ns() - start_ns) / NS_PER_MS;
        if (seen.is_gone) {
            return MUSTER_OK;
        }
        first_beat = first_beat == 0 ? seen.beat : first_beat;
        if (seen.beat > first_beat) {
            return fail_busy(run, seen.who.text, error);
        }
        if (waited_ms >= MAX(timeout_ms, (uint64_t)4 * BEAT_MS)) {
            job_events_warn(events, "taking %s over from %s, which is silent", run, seen.who.text);
            return MUSTER_OK;
        }
        if (!has_said && waited_ms >= (uint64_t)3 * BEAT_MS) {
            has_said = true;
            job_events_note(events,
                            "waiting up to %g s for a sign of life from %s, which last ran in %s",
                            (double)timeout_ms / 1000, seen.who.text, run);
        }
        TRY(job_events_check(events, error));
    }
}

static bool is_evicted(const claim *self)
{
    path_refresh(self->directory.text);
    return !path_exists(self->directory.text);
}

static void beat(void *context)
{
    claim *self = context;
    LOCK_SCOPE(&self->lock);
    for (uint64_t count = 2; !self->should_end; count++) {
        thread_pause(&self->wake, &self->lock, BEAT_MS);
        if (!self->should_end && !rewrite_owner(self, count)) {
            self->is_lost = is_evicted(self);
        }
    }
}

static muster_status start_heartbeat(claim *self, muster_error *error)
{
    pthread_cond_init(&self->wake, NULL);
    pthread_mutex_init(&self->lock, NULL);
    TRY(thread_start(&self->heartbeat_thread, beat, self, error));
    self->has_heartbeat_thread = true;
    return MUSTER_OK;
}

/* The claim appears whole, with its owner already locked. A directory cannot be renamed over one
 * that has anything in it, which is what makes it exclusive. */
static muster_status create(claim *self, const char *draft, const char *inner, muster_error *error)
{
    if (mkdir(draft, 0777) != 0 || mkdir(path_join(draft, inner).text, 0777) != 0) {
        return FAIL_SYSTEM(error, "write in", self->run.text);
    }
    TRY(file_create(&self->owner, path_join(draft, "owner").text, error));
    flock(self->owner.descriptor, LOCK_EX | LOCK_NB);
    TRY(write_owner(&self->owner, 1, error));
    return file_commit(draft, claim_path(self->run.text, self->generation).text, error);
}

/* Whether a user made this, though it is named like a claim. A power cut may empty a real one. */
static bool is_users(const char *directory)
{
    struct stat info;
    if (lstat(directory, &info) == 0 && !S_ISDIR(info.st_mode)) {
        return true;
    }
    strings names = {0};
    muster_error ignored;
    bool has_claim_entry =
        directory_list(directory, &names, &ignored) != MUSTER_OK || names.count == 0;
    for (size_t i = 0; i < names.count; i++) {
        has_claim_entry |=
            strcmp(names.items[i], "owner") == 0 || matches(INNER_PATTERN, names.items[i]);
    }
    strings_free(&names);
    return !has_claim_entry;
}

static muster_status evict_others(const claim *self, muster_error *error)
{
    SCOPED(strings_free) strings names = {0};
    TRY(directory_list(self->run.text, &names, error));
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        const bool is_superseded = matches(CLAIM_PATTERN, name)
                                       ? generation_in(name) < self->generation
                                       : matches(CLAIM_PATTERN "-" INNER_PATTERN, name) &&
                                             generation_in(name) <= self->generation;
        if (is_superseded && !is_users(path_join(self->run.text, name).text)) {
            TRY(claim_remove(self, name, error));
        }
    }
    return MUSTER_OK;
}

muster_status claim_take(claim *self, const char *run, uint64_t probed, muster_error *error)
{
    TRY(check_file_system(run, error));
    self->run = path_format("%s", run);
    self->generation = probed + 1;
    const path outer = claim_path(run, self->generation);
    const path inner = path_format("%s-%d-%" PRIu64, machine_host().text, getpid(), clock_ns());
    const path draft = path_format("%s-%s", outer.text, inner.text);
    self->directory = path_join(outer.text, inner.text);
    const muster_status status = create(self, draft.text, inner.text, error);
    path_remove(draft.text);

    /* The claim may be ours despite a failure, if only its sync failed. */
    const bool is_ours = path_exists(self->directory.text);
    uint64_t newest;
    muster_error unlisted;
    if (newest_generation(run, &newest, &unlisted) == MUSTER_OK && newest > probed + is_ours) {
        return fail_busy(run, read_owner(run, newest).who.text, error);
    }
    TRY(status);
    TRY(start_heartbeat(self, error));
    return evict_others(self, error);
}

path claim_draft(const claim *self, const char *name)
{
    const path draft = path_join(self->directory.text, name);
    path_remove(draft.text);
    return draft;
}

path claim_unique_draft(const claim *self, const char *name)
{
    static _Atomic uint64_t drafts; /* No other process makes names in this claim. */
    return path_format("%s/%s-%" PRIu64, self->directory.text, name, ++drafts);
}

muster_status claim_explain(const claim *self, muster_status status, muster_error *error)
{
    if (self->is_lost || (status != MUSTER_OK && is_evicted(self))) {
        return FAIL(error, MUSTER_BUSY,
                    "%s was taken over by a newer run, or removed; this one commits nothing more",
                    self->run.text);
    }
    return status;
}

muster_status claim_commit(const claim *self, const char *draft, const char *name,
                           muster_error *error)
{
    const path target = path_join(self->run.text, name);
    replacement_keep_permissions(draft, target.text);
    return file_commit(draft, target.text, error);
}

muster_status claim_remove(const claim *self, const char *name, muster_error *error)
{
    const path target = path_join(self->run.text, name);
    /* On NFS, an earlier one cannot go while a file in it is open. */
    const path removed = claim_unique_draft(self, "removed");
    if (rename(target.text, removed.text) != 0) {
        const muster_status status = FAIL_SYSTEM(error, "remove", target.text);
        return path_exists(target.text) ? status : MUSTER_OK;
    }
    path_remove(removed.text);
    return MUSTER_OK;
}

void claim_release(claim *self)
{
    if (self->has_heartbeat_thread) {
        pthread_mutex_lock(&self->lock);
        self->should_end = true;
        pthread_cond_signal(&self->wake);
        pthread_mutex_unlock(&self->lock);
        pthread_join(self->heartbeat_thread, NULL);
        rewrite_owner(self, 0);
    }
    self->has_heartbeat_thread = false;
    file_close(&self->owner);
}
