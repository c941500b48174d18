#include "follow/directory.h"

#include "follow/file_name.h"
#include "lake/loader.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_DEPTH 16

/* One walk. */
typedef struct {
    const followed_directory *directory;
    const char *after;
    walk_visitor visitor;
} walk;

/* What matters of one folder's entries. Starts as all zeros, but for the first two fields. */
typedef struct {
    const walk *walk;
    const char *name; /* Below the root: "", or it ends in a slash. */
    listing tables;   /* On a disk, they have yet to be examined. */
    strings folders;  /* Each ends in a slash. */
    bool has_marker;
} folder;

static void folder_free(folder *self)
{
    listing_free(&self->tables);
    strings_free(&self->folders);
}

static muster_status keep_entry(void *context, const lake_entry *entry, muster_error *error)
{
    *(lake_entry *)context = *entry;
    return MUSTER_OK;
}

/* Sets out->url to NULL if nothing has that name, and otherwise to no name that lasts. */
static muster_status find_entry(const followed_directory *self, const char *name, lake_entry *out,
                                muster_error *error)
{
    *out = (lake_entry){0};
    if (self->lake != NULL) {
        const lake_visitor visitor = {.context = out, .visit = keep_entry};
        return self->lake->list(name, LAKE_LIST_ITSELF, visitor, error);
    }
    struct stat info;
    if (stat(name, &info) != 0) {
        return errno == ENOENT || errno == ELOOP ? MUSTER_OK : FAIL_SYSTEM(error, "examine", name);
    }
    if (S_ISREG(info.st_mode) || S_ISDIR(info.st_mode)) { /* A pipe could not be read again. */
        *out = (lake_entry){.url = name,
                            .is_folder = S_ISDIR(info.st_mode),
                            .size = (uint64_t)info.st_size,
                            .modified_ns = info.st_mtim.tv_sec * 1000000000 + info.st_mtim.tv_nsec};
    }
    return MUSTER_OK;
}

muster_status followed_directory_open(followed_directory *self, const char *name,
                                      const char *marker, const char *output, muster_error *error)
{
    const bool has_slash = name[0] != '\0' && name[strlen(name) - 1] == '/';
    *self = (followed_directory){.root = path_format("%s%s", name, has_slash ? "" : "/"),
                                 .marker = marker,
                                 .output = output};
    TRY(listing_check_scheme(name, error));
    TRY(lake_is_url(name) ? lake_load(name, &self->lake, error) : MUSTER_OK);
    if (listing_is_glob(name)) {
        return FAIL(error, MUSTER_INVALID, "--follow takes a directory, and %s is a glob", name);
    }
    lake_entry found;
    const bool is_file =
        find_entry(self, name, &found, error) == MUSTER_OK && found.url != NULL && !found.is_folder;
    if (is_file || name[0] == '\0' || strcmp(name, "-") == 0) {
        return FAIL(error, MUSTER_INVALID,
                    "--follow takes the directory in which files arrive, and \"%s\" is not one",
                    name);
    }
    return path_is_same(name, output)
               ? FAIL(error, MUSTER_INVALID, "--out cannot be the directory that is followed")
               : MUSTER_OK;
}

/* In S3, a prefix that has no object yet is the same as an empty one. */
muster_status followed_directory_check(const followed_directory *self, muster_error *error)
{
    lake_entry found;
    TRY(find_entry(self, self->root.text, &found, error));
    return found.url != NULL || self->lake != NULL
               ? MUSTER_OK
               : FAIL(error, MUSTER_IO, "cannot read %s: there is no such directory",
                      self->root.text);
}

muster_status followed_directory_examine(const followed_directory *self, listed_file *listed,
                                         bool *exists, muster_error *error)
{
    lake_entry found;
    TRY(find_entry(self, followed_directory_path(self, listed->name).text, &found, error));
    *exists = found.url != NULL && !found.is_folder;
    if (!*exists) {
        return followed_directory_check(self, error);
    }
    /* S3 tells an object's time less exactly here than in a listing, so that one stays if
     * it can. */
    if (self->lake == NULL || listed->size != found.size) {
        listed->size = found.size;
        listed->modified_ns = found.modified_ns;
    }
    return MUSTER_OK;
}

/* Whether a folder may hold a name that is after `after`. */
static bool may_reach(const char *name, const char *after)
{
    return file_name_is_after(name, after) || strncmp(name, after, strlen(name)) == 0;
}

/* `own_name` is the last part of the entry's path. */
static muster_status add_entry(folder *self, const char *own_name, const lake_entry *entry,
                               muster_error *error)
{
    const walk *work = self->walk;
    const char *marker = work->directory->marker;
    if (!entry->is_folder && marker != NULL && strcmp(own_name, marker) == 0) {
        self->has_marker = true;
        return MUSTER_OK;
    }
    if (listing_passes_over(own_name, entry->is_folder, RULES_LATEST)) {
        return MUSTER_OK;
    }
    const path name = path_format("%s%s%s", self->name, own_name, entry->is_folder ? "/" : "");
    if (entry->is_folder) {
        return may_reach(name.text, work->after)
                   ? strings_add(&self->folders, span_of(name.text), error)
                   : MUSTER_OK;
    }
    if (!file_name_is_after(name.text, work->after) || !listing_is_table_name(own_name)) {
        return MUSTER_OK;
    }
    const listed_file added = {.size = entry->size, .modified_ns = entry->modified_ns};
    TRY(ARRAY_APPEND(&self->tables.files, &added, 1, error));
    return file_name_set(&self->tables.files.at[self->tables.files.count - 1].name, name.text,
                         error);
}

static muster_status add_object(void *context, const lake_entry *entry, muster_error *error)
{
    return add_entry(context, basename(entry->url), entry, error);
}

static void close_stream(DIR **stream)
{
    if (*stream != NULL) {
        closedir(*stream);
    }
}

/* Whether a walk enters or visits what has this path below the root. A folder's ends in a slash. */
static bool is_walked(const char *name)
{
    for (size_t size; *name != '\0'; name += size + 1) {
        size = strcspn(name, "/");
        const path part = path_format("%.*s", (int)size, name);
        const bool is_folder = name[size] == '/';
        if (listing_passes_over(part.text, is_folder, RULES_LATEST)) {
            return false;
        }
        if (!is_folder) {
            return listing_is_table_name(part.text);
        }
    }
    return true;
}

/* Whether `name` is a symbolic link to something that a walk also finds under its own name, as
 * `latest` often is, or to a folder above the root. Its files would be learned twice. */
static bool is_second_name(const followed_directory *top, const char *name, bool is_folder)
{
    struct stat info;
    path below;
    return lstat(name, &info) == 0 && S_ISLNK(info.st_mode) &&
           listing_resolve(top->root.text, name, is_folder, &below) && is_walked(below.text);
}

static muster_status list_disk(folder *self, const char *whole, muster_error *error)
{
    SCOPED(close_stream) DIR *stream = opendir(whole);
    if (stream == NULL) { /* Whoever deletes consumed files may delete their folders too. */
        return errno == ENOENT && self->name[0] != '\0' ? MUSTER_OK
                                                        : FAIL_SYSTEM(error, "list", whole);
    }
    for (;;) {
        errno = 0;
        const struct dirent *next = readdir(stream);
        if (next == NULL) {
            return errno == 0 ? MUSTER_OK : FAIL_SYSTEM(error, "list", whole);
        }
        lake_entry entry = {.is_folder = next->d_type == DT_DIR};
        if (next->d_type == DT_LNK || next->d_type == DT_UNKNOWN) {
            const path name = path_format("%s%s", whole, next->d_name);
            TRY(find_entry(self->walk->directory, name.text, &entry, error));
            if (is_second_name(self->walk->directory, name.text, entry.is_folder)) {
                continue;
            }
        }
        TRY(add_entry(self, next->d_name, &entry, error));
    }
}

/* `is_marked` says that a folder above this one has the marker. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH */
static muster_status walk_folder(const walk *work, const char *name, bool is_marked, int depth,
                                 muster_error *error)
{
    const followed_directory *top = work->directory;
    const path whole = followed_directory_path(top, name);
    if (top->lake == NULL && path_is_same(whole.text, top->output)) {
        return MUSTER_OK;
    }
    if (depth > MAX_DEPTH) {
        return FAIL(error, MUSTER_INVALID, "directories nest more than %d deep at %s", MAX_DEPTH,
                    whole.text);
    }
    if (top->lake == NULL && depth > 0 && access(whole.text, R_OK | X_OK) != 0 && errno == EACCES) {
        return work->visitor.closed_folder(work->visitor.context, name, error);
    }
    SCOPED(folder_free) folder found = {.walk = work, .name = name};
    const lake_visitor visitor = {.context = &found, .visit = add_object};
    TRY(top->lake != NULL ? top->lake->list(whole.text, LAKE_LIST_CHILDREN, visitor, error)
                          : list_disk(&found, whole.text, error));
    const bool counts = top->marker == NULL || is_marked || found.has_marker;
    for (size_t i = 0; i < found.tables.files.count; i++) {
        listed_file *next = &found.tables.files.at[i];
        bool exists = true;
        TRY(top->lake == NULL ? followed_directory_examine(top, next, &exists, error) : MUSTER_OK);
        TRY(exists ? work->visitor.table(work->visitor.context, next, counts, error) : MUSTER_OK);
    }
    /* A marker in the root is left by the first job, and says nothing of later jobs' folders. */
    for (size_t i = 0; i < found.folders.count; i++) {
        TRY(walk_folder(work, found.folders.items[i], counts && depth > 0, depth + 1, error));
    }
    return MUSTER_OK;
}

muster_status followed_directory_walk(const followed_directory *self, const char *after,
                                      walk_visitor visitor, muster_error *error)
{
    const walk work = {.directory = self, .after = after, .visitor = visitor};
    return walk_folder(&work, "", false, 0, error);
}
