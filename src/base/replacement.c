#include "base/replacement.h"

#include "base/checksum.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define DRAFT_PREFIX ".muster-draft-"
#define ACCESS_LIST "system.posix_acl_access"
#define MAX_LINKS 40 /* The kernel's own limit. */

/* The directory of `name`, with a final slash. */
static path directory_of(const char *name)
{
    const char *slash = strrchr(name, '/');
    return slash != NULL ? path_format("%.*s", (int)(slash - name) + 1, name) : path_format("./");
}

muster_status replacement_resolve(const char *name, path *out, muster_error *error)
{
    /* realpath() alone would fail at a link whose file does not exist yet. */
    path next = path_format("%s", name);
    for (int links = 0; links < MAX_LINKS; links++) {
        path directory;
        if (realpath(directory_of(next.text).text, directory.text) == NULL) {
            return FAIL_SYSTEM(error, "create", name);
        }
        *out = path_join(directory.text, basename(next.text));
        path link = {{0}};
        if (readlink(out->text, link.text, sizeof link.text - 1) < 0) {
            return MUSTER_OK;
        }
        next = link.text[0] == '/' ? link : path_join(directory.text, link.text);
    }
    errno = ELOOP;
    return FAIL_SYSTEM(error, "create", name);
}

/* The name of one of the target's drafts: a number, then a checksum of it and the target's name. */
static path draft_name_of(const replacement *self, uint64_t number)
{
    const short_text digits = text_hex(number);
    const span parts[] = {span_of(digits.text), span_of(basename(self->target.text))};
    return path_format("%s" DRAFT_PREFIX "%s-%s", directory_of(self->target.text).text, digits.text,
                       text_hex(checksum_of(parts, COUNT_OF(parts))).text);
}

/* Removes the target's drafts that no process has locked. */
static void remove_abandoned_drafts(const replacement *self)
{
    DIR *directory = opendir(directory_of(self->target.text).text);
    if (directory == NULL) {
        return;
    }
    for (const struct dirent *entry; (entry = readdir(directory)) != NULL;) {
        if (strncmp(entry->d_name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)) != 0) {
            continue;
        }
        const uint64_t number = strtoull(entry->d_name + strlen(DRAFT_PREFIX), NULL, 16);
        const path name = draft_name_of(self, number);
        const int draft = strcmp(entry->d_name, basename(name.text)) == 0
                              ? open(name.text, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
                              : -1;
        if (draft >= 0) {
            const bool is_abandoned = flock(draft, LOCK_SH | LOCK_NB) == 0;
            close(draft); /* First, since NFS renames an open file in place of removing it. */
            if (is_abandoned) {
                unlink(name.text);
            }
        }
    }
    closedir(directory);
}

/* Chooses a name for the draft that no file has. */
static muster_status choose_name(const replacement *self, path *out, muster_error *error)
{
    uint64_t number;
    if (getrandom(&number, sizeof number, 0) != sizeof number) {
        return FAIL_SYSTEM(error, "name a draft of", self->target.text);
    }
    *out = draft_name_of(self, number);
    return MUSTER_OK;
}

static muster_status create_draft(replacement *self, mode_t mode, muster_error *error)
{
    file *draft = &self->draft;
    draft->name = self->target;
    /* A file with no name can be given one only through /proc. */
    draft->descriptor = path_exists("/proc/self/fd") ? open(directory_of(self->target.text).text,
                                                            O_TMPFILE | O_RDWR | O_CLOEXEC, mode)
                                                     : -1;
    if (draft->descriptor < 0) {
        path name;
        TRY(choose_name(self, &name, error));
        draft->descriptor = open(name.text, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
        if (draft->descriptor < 0) {
            return FAIL_SYSTEM(error, "create a file in the directory of", self->target.text);
        }
        self->draft_name = name;
    }
    draft->is_open = true;
    /* Where locks fail, they fail for remove_abandoned_drafts() too, which then removes nothing. */
    flock(draft->descriptor, LOCK_EX);
    return MUSTER_OK;
}

muster_status replacement_open(replacement *self, const char *target, muster_error *error)
{
    self->target = path_format("%s", target);
    struct stat old;
    const bool exists = stat(target, &old) == 0;
    if (!exists && errno != ENOENT) {
        return FAIL_SYSTEM(error, "create", target);
    }
    if (exists && (old.st_mode & 0222) == 0) {
        return FAIL(error, MUSTER_IO, "cannot replace %s: it is read-only", target);
    }
    if (exists && faccessat(AT_FDCWD, target, W_OK, AT_EACCESS) != 0) {
        return FAIL_SYSTEM(error, "replace", target);
    }
    remove_abandoned_drafts(self);
    return create_draft(self, exists ? old.st_mode & 0600 : 0666, error);
}

/* Gives the draft the target's access list, or none, in place of what it inherits. */
static bool copy_access_list(const char *target, int draft)
{
    char list[XATTR_SIZE_MAX];
    const ssize_t size = getxattr(target, ACCESS_LIST, list, sizeof list);
    if (size > 0) {
        return fsetxattr(draft, ACCESS_LIST, list, (size_t)size, 0) == 0;
    }
    return fremovexattr(draft, ACCESS_LIST) == 0 || errno == ENODATA || errno == ENOTSUP;
}

/* A step that fails leaves the draft more private than the target, so none is an error. */
static void copy_permissions(const char *target, int draft)
{
    struct stat old;
    if (stat(target, &old) != 0) {
        return;
    }
    const bool has_group =
        fchown(draft, old.st_uid, old.st_gid) == 0 || fchown(draft, (uid_t)-1, old.st_gid) == 0;
    mode_t mode = old.st_mode & 0777;
    if (!has_group || !copy_access_list(target, draft)) {
        /* The group's rights would go to other people. Both classes get only what both had. */
        const mode_t shared = mode & mode >> 3 & 07;
        mode = (mode & 0700) | shared << 3 | shared;
    }
    fchmod(draft, mode);
}

void replacement_keep_permissions(const char *draft, const char *target)
{
    const int opened = path_exists(target) ? open(draft, O_RDONLY | O_CLOEXEC) : -1;
    if (opened >= 0) {
        copy_permissions(target, opened);
        close(opened);
    }
}

/* Gives a draft that has no name the name `name`. */
static bool link_draft(const replacement *self, const char *name)
{
    return linkat(AT_FDCWD, path_format("/proc/self/fd/%d", self->draft.descriptor).text, AT_FDCWD,
                  name, AT_SYMLINK_FOLLOW) == 0;
}

muster_status replacement_commit(replacement *self, muster_error *error)
{
    copy_permissions(self->target.text, self->draft.descriptor);
    TRY(file_sync(&self->draft, error));
    if (self->draft_name.text[0] == '\0') {
        if (link_draft(self, self->target.text)) {
            return directory_sync(directory_of(self->target.text).text, error);
        }
        /* A link cannot replace a file, so the draft needs a name to be renamed from. */
        path name;
        TRY(choose_name(self, &name, error));
        if (!link_draft(self, name.text)) {
            return FAIL_SYSTEM(error, "commit", self->target.text);
        }
        self->draft_name = name;
    }
    return file_commit(self->draft_name.text, self->target.text, error);
}

void replacement_close(replacement *self)
{
    file_close(&self->draft);
    if (self->draft_name.text[0] != '\0') {
        unlink(self->draft_name.text);
    }
}
