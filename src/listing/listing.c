#include "listing/listing.h"

#include "lake/loader.h"
#include "listing/partition.h"
#include "listing/signature.h"
#include "listing/table_formats.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_DEPTH 16
#define SIGNATURE_BYTES 4096
#define WILDCARDS "*?["

/* A search of one directory. */
typedef struct {
    listing *out;
    size_t start;        /* Where the names of its entries begin in their paths. */
    const char *pattern; /* What they must match, or "". */
    int depth;           /* How many directories were entered on the way to it. */
} search;

/* How a path fits a pattern. */
typedef enum {
    MATCH_NONE,
    MATCH_FOLDER,
    MATCH_FILE
} match;

static bool has_any_extension(span name, const char *const *extensions, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (signature_has_extension(name, extensions[i])) {
            return true;
        }
    }
    return false;
}

/* Users of pandas often add the codec of a file's pages to its name, as in day.parquet.gzip. */
bool listing_is_columnar_name(const char *name)
{
    static const char *const extensions[] = {
        ".parquet",        ".parq",        ".pq",           ".parquet.gzip", ".parquet.gz",
        ".parquet.snappy", ".parquet.zst", ".parquet.zstd", ".orc",          ".arrow",
        ".arrows",         ".feather",     ".ipc"};
    return has_any_extension(span_of(name), extensions, COUNT_OF(extensions));
}

/* Tables of text are named so, or have no extension at all, like Hadoop's part-00000. */
static bool is_text_name(const char *whole)
{
    static const char *const extensions[] = {".csv", ".tsv", ".tab", ".psv", ".txt"};
    const char *entry = basename(whole);
    span name = span_of(entry);
    if (signature_has_extension(name, ".gz") || signature_has_extension(name, ".zst")) {
        name.size = (size_t)(strrchr(entry, '.') - entry);
    }
    return has_any_extension(name, extensions, COUNT_OF(extensions)) ||
           memchr(name.data, '.', name.size) == NULL;
}

bool listing_is_table_name(const char *name)
{
    return is_text_name(name) || listing_is_columnar_name(name);
}

bool listing_passes_over(const char *entry, bool is_directory, rules_version rules)
{
    const bool is_partition =
        is_directory && rules != RULES_1 && partition_is_folder(span_of(entry));
    /* Hadoop marks each folder in S3 with an empty object, such as day=1_$folder$. */
    const bool is_of_system = is_directory ? strcmp(entry, "lost+found") == 0
                                           : signature_has_extension(span_of(entry), "_$folder$");
    return entry[0] == '.' || (entry[0] == '_' && !is_partition) ||
           (is_of_system && rules != RULES_1);
}

/* The path of `name` without any links, or "" if it has none. A folder's ends in a slash. */
static path real_path(const char *name, bool is_folder)
{
    path real;
    if (realpath(name, real.text) == NULL) {
        return (path){{0}};
    }
    return path_format("%s%s", real.text, is_folder && strcmp(real.text, "/") != 0 ? "/" : "");
}

bool listing_resolve(const char *root, const char *name, bool is_folder, path *out)
{
    const path top = real_path(root[0] != '\0' ? root : ".", true);
    const path target = real_path(name, is_folder);
    const size_t shared = MIN(strlen(top.text), strlen(target.text));
    *out = path_format("%s", target.text + shared);
    return shared > 0 && strncmp(top.text, target.text, shared) == 0 &&
           (is_folder || target.text[shared] != '\0');
}

bool listing_is_glob(const char *operand)
{
    return strpbrk(operand, WILDCARDS) != NULL &&
           (lake_is_url(operand) || access(operand, F_OK) != 0);
}

static path first_part(const char *name)
{
    return path_format("%.*s", (int)strcspn(name, "/"), name);
}

static const char *after_first_part(const char *name)
{
    name += strcspn(name, "/");
    return name + strspn(name, "/");
}

static bool starts_with_any_depth(const char *pattern)
{
    return strcmp(first_part(pattern).text, "**") == 0;
}

/* Whether the first part of `name` fits that of `pattern`. With no pattern, any part fits. What a
 * directory passes over fits only a pattern that begins with the same character. */
static bool part_fits(const listing *self, const char *pattern, const char *name, bool is_folder)
{
    const path part = first_part(name);
    return (pattern[0] == name[0] || !listing_passes_over(part.text, is_folder, self->rules)) &&
           (pattern[0] == '\0' || fnmatch(first_part(pattern).text, part.text, 0) == 0);
}

/* NOLINTNEXTLINE(misc-no-recursion): each call takes a part from the pattern or the name */
static match match_path(const listing *self, const char *pattern, const char *name)
{
    const bool is_folder = strchr(name, '/') != NULL;
    const bool is_any_depth = starts_with_any_depth(pattern);
    const char *rest = after_first_part(pattern);
    const match here = is_any_depth ? match_path(self, rest, name) : MATCH_NONE;
    if (here != MATCH_NONE || !part_fits(self, pattern, name, is_folder)) {
        return here;
    }
    if (is_folder) {
        return match_path(self, is_any_depth ? pattern : rest, after_first_part(name));
    }
    if (pattern[0] == '\0') {
        return MATCH_FOLDER;
    }
    return strchr(pattern, '/') == NULL ? MATCH_FILE : MATCH_NONE;
}

static muster_status add_file(listing *self, const lake_entry *entry, bool is_named,
                              muster_error *error)
{
    TRY(ARRAY_RESERVE(&self->files, self->files.count + 1, error));
    char *name = strdup(entry->url);
    if (name == NULL) {
        return FAIL_MEMORY(error);
    }
    self->files.at[self->files.count++] = (listed_file){
        .name = name, .size = entry->size, .modified_ns = entry->modified_ns, .is_named = is_named};
    return MUSTER_OK;
}

/* A file that cannot be examined is listed all the same, so that reading it gives the error. */
static lake_entry local_entry(const char *name)
{
    struct stat info;
    if (stat(name, &info) != 0) {
        return (lake_entry){.url = name};
    }
    return (lake_entry){.url = name,
                        .is_folder = S_ISDIR(info.st_mode),
                        .size = (uint64_t)info.st_size,
                        .modified_ns = info.st_mtim.tv_sec * 1000000000 + info.st_mtim.tv_nsec};
}

static muster_status search_folder(listing *self, const char *folder, const char *pattern,
                                   int depth, muster_error *error);

/* For a search that sees every file below its directory. */
static muster_status visit_descendant(void *context, const lake_entry *entry, muster_error *error)
{
    const search *self = context;
    const match found = entry->is_folder
                            ? MATCH_NONE
                            : match_path(self->out, self->pattern, entry->url + self->start);
    return found != MATCH_NONE ? add_file(self->out, entry, found == MATCH_FILE, error) : MUSTER_OK;
}

/* For a search that sees only its directory's entries, and so enters no folder in vain. */
/* NOLINTNEXTLINE(misc-no-recursion): each call takes a part from the pattern */
static muster_status visit_child(void *context, const lake_entry *entry, muster_error *error)
{
    const search *self = context;
    if (!entry->is_folder) {
        return visit_descendant(context, entry, error);
    }
    return part_fits(self->out, self->pattern, entry->url + self->start, true)
               ? search_folder(self->out, path_format("%s/", entry->url).text,
                               after_first_part(self->pattern), self->depth + 1, error)
               : MUSTER_OK;
}

/* As in a shell, ** follows no link to a directory. */
static bool may_enter(const search *self, const char *folder)
{
    struct stat info;
    return !listing_passes_over(basename(folder), true, self->out->rules) &&
           (self->pattern[0] == '\0' || (lstat(folder, &info) == 0 && !S_ISLNK(info.st_mode)));
}

/* What the module's `list` does for S3. `folder` is "" or ends in a slash. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH */
static muster_status list_local(search *self, const char *folder, bool descends, int depth,
                                muster_error *error)
{
    if (depth > MAX_DEPTH) {
        return FAIL(error, MUSTER_INVALID, "directories nest more than %d deep at %s", MAX_DEPTH,
                    folder);
    }
    SCOPED(strings_free) strings names = {0};
    TRY(directory_list(folder[0] != '\0' ? folder : ".", &names, error));
    for (size_t i = 0; i < names.count; i++) {
        const path inner = path_format("%s%s", folder, names.items[i]);
        const lake_entry entry = local_entry(inner.text);
        const char *output = self->out->output;
        if (entry.is_folder && output != NULL && path_is_same(inner.text, output)) {
            continue;
        }
        if (!descends || !entry.is_folder) {
            TRY(visit_child(self, &entry, error));
        } else if (may_enter(self, inner.text)) {
            TRY(list_local(self, path_format("%s/", inner.text).text, true, depth + 1, error));
        }
    }
    return MUSTER_OK;
}

/* Adds the files below `folder`, which is "" or ends in a slash, that match `pattern`. */
/* NOLINTNEXTLINE(misc-no-recursion): each call takes a part from the pattern */
static muster_status search_folder(listing *self, const char *folder, const char *pattern,
                                   int depth, muster_error *error)
{
    search work = {.out = self, .start = strlen(folder), .pattern = pattern, .depth = depth};
    const bool descends = pattern[0] == '\0' || starts_with_any_depth(pattern);
    if (!lake_is_url(folder)) {
        return list_local(&work, folder, descends, depth, error);
    }
    const lake_module *module;
    TRY(lake_load(folder, &module, error));
    const lake_visitor visitor = {.context = &work,
                                  .visit = descends ? visit_descendant : visit_child};
    return module->list(folder, descends ? LAKE_LIST_ALL : LAKE_LIST_CHILDREN, visitor, error);
}

/* Reads a regular file's first bytes into `buffer`. Gives none if that fails. */
static span read_local_start(const char *name, char buffer[SIGNATURE_BYTES])
{
    ssize_t size = 0;
    struct stat info;
    file opened;
    muster_error ignored;
    if (stat(name, &info) == 0 && S_ISREG(info.st_mode) &&
        file_open(&opened, name, O_RDONLY, &ignored) == MUSTER_OK) {
        size = read(opened.descriptor, buffer, SIGNATURE_BYTES);
        file_close(&opened);
    }
    return (span){buffer, size > 0 ? (size_t)size : 0};
}

/* Whether the first bytes of a file or an object are those of a columnar format. */
static muster_status begins_as_columnar(const char *name, bool *out, muster_error *error)
{
    char buffer[SIGNATURE_BYTES] = {0};
    span start = {.data = buffer};
    if (lake_is_url(name)) {
        SCOPED(lake_pass_close) lake_pass pass = {0};
        TRY(lake_pass_prepare(&pass, name, error));
        lake_object *object;
        TRY(pass.module->open_object(pass.session, name, &(uint64_t){0}, &object, error));
        const muster_status status =
            pass.module->read_object(object, 0, buffer, sizeof buffer, &start.size, error);
        pass.module->close_object(object);
        TRY(status);
    } else {
        start = read_local_start(name, buffer);
    }
    *out = signature_columnar(name, start) != LAKE_NOT_COLUMNAR;
    return MUSTER_OK;
}

/* Says that a file in a directory is not read, and names its format if it is an archive. */
static void note_left_out(listing *self, const char *name, muster_error *last_archive)
{
    char start[SIGNATURE_BYTES] = {0};
    const span bytes = read_local_start(name, start);
    muster_error cause;
    if (listing_is_columnar_name(name)) {
        job_events_note(self->events,
                        "left out %s: its directory also holds text tables; to read it, name it "
                        "with a glob such as '**/*%s'",
                        name, strrchr(name, '.'));
    } else if (is_text_name(name)) {
        job_events_note(self->events, "left out %s: it is empty", name);
    } else if (signature_is_gzip(bytes) || signature_is_zstd(bytes) ||
               signature_check(name, bytes, &cause) == MUSTER_OK) {
        job_events_note(self->events, "left out %s: it is not named like a table", name);
    } else {
        *last_archive = cause;
        job_events_note(self->events, "left out a file: %s", cause.text);
    }
}

static int by_whole_name(const void *one, const void *other)
{
    return strcmp(((const listed_file *)one)->name, ((const listed_file *)other)->name);
}

int listing_compare(const char *one, const char *other)
{
    const uint8_t *a = (const uint8_t *)one;
    const uint8_t *b = (const uint8_t *)other;
    for (; *a != '\0' && *a == *b; a++, b++) {
    }
    return (*a == '/' ? 1 : 2 * *a) - (*b == '/' ? 1 : 2 * *b);
}

static int by_each_part(const void *one, const void *other)
{
    return listing_compare(((const listed_file *)one)->name, ((const listed_file *)other)->name);
}

/* Whether the files are to be read as text. Beside files that are named as columnar, an empty file
 * is only a marker. Those with no extension may then be columnar too, since Hive and Athena write
 * theirs so, and the bytes of the first by name decide. */
static muster_status holds_text(const listing *self, bool *out, muster_error *error)
{
    bool has_columnar = false;
    bool has_text = false;
    bool has_sure_text = false;
    const char *first_bare = NULL;
    for (size_t i = 0; i < self->files.count; i++) {
        const listed_file *next = &self->files.at[i];
        has_columnar |= listing_is_columnar_name(next->name);
        has_text |= is_text_name(next->name);
        if (next->size == 0 || !is_text_name(next->name)) {
            continue;
        }
        if (strchr(basename(next->name), '.') != NULL) {
            has_sure_text = true;
        } else if (first_bare == NULL || strcmp(next->name, first_bare) < 0) {
            first_bare = next->name;
        }
    }
    if (!has_columnar || has_sure_text || self->rules == RULES_1) {
        *out = has_text;
        return MUSTER_OK;
    }
    bool is_columnar = true;
    TRY(first_bare != NULL ? begins_as_columnar(first_bare, &is_columnar, error) : MUSTER_OK);
    *out = !is_columnar;
    return MUSTER_OK;
}

/* Keeps the tables among what directories held, and sorts all. Where there is text, columnar files
 * are left out, since they are often its copies. The order of rows decides a model's bytes, so each
 * kind keeps the order that release 0.1 gave it. */
static muster_status choose_tables(listing *self, muster_error *last_archive, muster_error *error)
{
    bool has_text;
    TRY(holds_text(self, &has_text, error));
    if (self->files.count > 0) {
        qsort(self->files.at, self->files.count, sizeof *self->files.at,
              has_text ? by_each_part : by_whole_name);
    }
    size_t kept = 0;
    for (size_t i = 0; i < self->files.count; i++) {
        const listed_file next = self->files.at[i];
        const bool is_table = is_text_name(next.name)
                                  ? has_text || next.size > 0
                                  : !has_text && listing_is_columnar_name(next.name);
        if (next.is_named || is_table) {
            self->files.at[kept++] = next;
        } else {
            note_left_out(self, next.name, last_archive);
            free(next.name);
        }
    }
    self->files.count = kept;
    return MUSTER_OK;
}

/* In S3 each look at a folder costs requests, so only the first file's folders get one. */
static void warn_of_table_formats(const listing *self)
{
    const char *previous = NULL;
    for (size_t i = 0; i < self->files.count; i++) {
        const char *name = self->files.at[i].name;
        if (listing_is_columnar_name(name)) {
            if (table_formats_warn(name, previous, self->events) || lake_is_url(name)) {
                return;
            }
            previous = name;
        }
    }
}

/* Whether a file is one that `sorted` also has under its own name, as one behind `latest` is. */
static bool is_second_name(const listed_file *sorted, size_t count, const char *folder,
                           const char *name)
{
    path below;
    if (!listing_resolve(folder, name, false, &below)) {
        return false;
    }
    path own = path_format("%s%s", folder, below.text);
    return strcmp(own.text, name) != 0 && bsearch(&(listed_file){.name = own.text}, sorted, count,
                                                  sizeof *sorted, by_whole_name) != NULL;
}

/* Leaves out the files that were reached through a link and are listed without it too. */
static muster_status drop_second_names(listing *self, const char *folder, muster_error *error)
{
    const size_t count = self->files.count;
    AUTO_FREE listed_file *sorted = NULL;
    TRY(ALLOCATE(&sorted, count, error));
    for (size_t i = 0; i < count; i++) {
        sorted[i] = self->files.at[i];
    }
    qsort(sorted, count, sizeof *sorted, by_whole_name);
    size_t kept = 0; /* The others gather behind these, since `sorted` needs their names. */
    for (size_t i = 0; i < count; i++) {
        const listed_file next = self->files.at[i];
        if (!is_second_name(sorted, count, folder, next.name)) {
            self->files.at[i] = self->files.at[kept];
            self->files.at[kept++] = next;
        }
    }
    if (kept < count) {
        job_events_note(self->events,
                        "left out %zu file%s behind symbolic links, such as %s: the same are read "
                        "under their own names",
                        count - kept, count - kept == 1 ? "" : "s", self->files.at[kept].name);
    }
    while (self->files.count > kept) {
        free(self->files.at[--self->files.count].name);
    }
    return MUSTER_OK;
}

static muster_status read_folder(listing *self, const char *operand, const char *folder,
                                 const char *pattern, muster_error *error)
{
    self->folders_at = partition_start(folder, true);
    TRY(search_folder(self, folder, pattern, 0, error));
    muster_error last_archive = {{0}};
    TRY(choose_tables(self, &last_archive, error));
    warn_of_table_formats(self);
    /* A run that release 0.1 began has read such files twice, and must go on doing so. */
    TRY(self->rules != RULES_1 && !lake_is_url(folder) ? drop_second_names(self, folder, error)
                                                       : MUSTER_OK);
    error_format(&self->why_empty, "%s %s%s%s", operand,
                 pattern[0] != '\0' ? "matches no table"
                                    : "holds no .csv, .tsv, .txt, .parquet, .orc or .arrow file",
                 last_archive.text[0] != '\0' ? "; " : "", last_archive.text);
    return MUSTER_OK;
}

static muster_status read_glob(listing *self, const char *operand, muster_error *error)
{
    const char *slash = memrchr(operand, '/', strcspn(operand, WILDCARDS "\\"));
    const char *pattern = slash != NULL ? slash + 1 : operand;
    const path folder = path_format("%.*s", (int)(pattern - operand), operand);
    return read_folder(self, operand, folder.text, pattern, error);
}

static muster_status read_entry(void *context, const lake_entry *entry, muster_error *error)
{
    listing *self = context;
    if (!entry->is_folder) {
        self->folders_at = partition_start(entry->url, false);
        return add_file(self, entry, true, error);
    }
    const bool has_slash = entry->url[strlen(entry->url) - 1] == '/';
    return read_folder(self, entry->url, path_format("%s%s", entry->url, has_slash ? "" : "/").text,
                       "", error);
}

muster_status listing_check_scheme(const char *operand, muster_error *error)
{
    const size_t scheme = strcspn(operand, ":/");
    if (strncmp(operand + scheme, "://", 3) != 0 || lake_is_url(operand) ||
        path_is_directory(first_part(operand).text)) {
        return MUSTER_OK;
    }
    return FAIL(error, MUSTER_INVALID,
                "cannot read %s: Muster reads local paths and s3:// URLs, and no other URLs",
                operand);
}

muster_status listing_read(listing *self, const char *operand, muster_error *error)
{
    TRY(listing_check_scheme(operand, error));
    if (listing_is_glob(operand)) {
        return read_glob(self, operand, error);
    }
    if (lake_is_url(operand)) { /* An empty prefix and a missing one are the same there. */
        const lake_module *module;
        TRY(lake_load(operand, &module, error));
        error_format(&self->why_empty, "cannot read %s: there is no such bucket, object or folder",
                     operand);
        return module->list(operand, LAKE_LIST_ITSELF,
                            (lake_visitor){.context = self, .visit = read_entry}, error);
    }
    if (access(operand, R_OK) != 0) {
        error_format_system(error, "read", operand);
        return MUSTER_INVALID;
    }
    const lake_entry entry = local_entry(operand);
    return read_entry(self, &entry, error);
}

void listing_free(listing *self)
{
    for (size_t i = 0; i < self->files.count; i++) {
        free(self->files.at[i].name);
    }
    free(self->files.at);
}
