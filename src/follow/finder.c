#include "follow/finder.h"

#include "base/machine.h"
#include "follow/file_name.h"

#define MOST_WAITING ((size_t)4096)
#define DISK_PAUSE_MS 5
#define S3_PAUSE_MS 1000 /* Each listing is paid for. */
/* A pause is at least so many times as long as the walk that it follows. */
#define PAUSE_PER_WALK 10
/* Only a walk of the whole directory finds late files, and its cost grows with the files that are
 * not deleted. The time until the next is so many times its own. */
#define PAUSE_PER_FULL_WALK 50

typedef struct {
    finder *out;
    const cursor *decided;
    char *highest; /* The last name that the first walk found to be new, or NULL. */
} search;

static void search_free(search *self)
{
    free(self->highest);
}

static int by_name(const void *one, const void *other)
{
    return listing_compare(((const listed_file *)one)->name, ((const listed_file *)other)->name);
}

static int by_time(const void *one, const void *other)
{
    const int64_t a = ((const listed_file *)one)->modified_ns;
    const int64_t b = ((const listed_file *)other)->modified_ns;
    return a != b ? (a > b) - (a < b) : by_name(one, other);
}

/* Sorts a list and keeps its first MOST_WAITING. Returns how many it has dropped. */
static size_t keep_first(listing *list, int (*compare)(const void *, const void *))
{
    const size_t count = list->files.count;
    if (count > 0) {
        qsort(list->files.at, count, sizeof *list->files.at, compare);
    }
    while (list->files.count > MOST_WAITING) {
        free(list->files.at[--list->files.count].name);
    }
    return count - list->files.count;
}

static muster_status add_file(listing *list, const listed_file *listed, muster_error *error)
{
    const listed_file added = {.size = listed->size, .modified_ns = listed->modified_ns};
    TRY(ARRAY_APPEND(&list->files, &added, 1, error));
    return file_name_set(&list->files.at[list->files.count - 1].name, listed->name, error);
}

static muster_status find_highest(void *context, const listed_file *listed, bool counts,
                                  muster_error *error)
{
    search *self = context;
    const bool is_higher = counts && file_name_is_after(listed->name, self->highest) &&
                           cursor_classify(self->decided, listed) == FILE_NEW;
    return is_higher ? file_name_set(&self->highest, listed->name, error) : MUSTER_OK;
}

static muster_status note_folder(void *context, const char *name, muster_error *error)
{
    const search *self = context;
    const char *frontier = cursor_frontier(self->decided);
    strings *closed = &self->out->closed;
    const bool is_ahead =
        file_name_is_after(name, frontier) || strncmp(name, frontier, strlen(name)) == 0;
    return is_ahead && strings_find(closed, name) == closed->count
               ? strings_add(closed, span_of(name), error)
               : MUSTER_OK;
}

/* Drops the waiting files that come after a closed folder, since they would make its files late. */
static muster_status hold_back(finder *self, const followed_directory *directory,
                               muster_error *error)
{
    listing *waiting = &self->waiting;
    for (size_t i = 0; i < self->closed.count && waiting->files.count > 0; i++) {
        const char *folder = self->closed.items[i];
        while (finder_waits_for(folder) && waiting->files.count > 0 &&
               file_name_is_after(waiting->files.at[waiting->files.count - 1].name, folder)) {
            free(waiting->files.at[--waiting->files.count].name);
            self->unlisted++;
        }
        if (waiting->files.count == 0) {
            return FAIL(error, MUSTER_IO, "later files wait for %s, which may not be read",
                        followed_directory_path(directory, folder).text);
        }
    }
    return MUSTER_OK;
}

static muster_status sort_file(void *context, const listed_file *listed, bool counts,
                               muster_error *error)
{
    const search *self = context;
    finder *out = self->out;
    const file_standing standing = cursor_classify(self->decided, listed);
    if (standing == FILE_NEW && !counts) {
        const bool is_first =
            out->unmarked == NULL || file_name_is_after(out->unmarked, listed->name);
        return is_first ? file_name_set(&out->unmarked, listed->name, error) : MUSTER_OK;
    }
    if (standing == FILE_NEW && !file_name_is_after(listed->name, self->highest)) {
        out->unlisted +=
            out->waiting.files.count == 2 * MOST_WAITING ? keep_first(&out->waiting, by_name) : 0;
        return add_file(&out->waiting, listed, error);
    }
    if (counts && (standing == FILE_LATE || standing == FILE_CHANGED)) {
        if (out->misplaced.files.count == 2 * MOST_WAITING) {
            keep_first(&out->misplaced, by_time);
        }
        return add_file(&out->misplaced, listed, error);
    }
    return MUSTER_OK;
}

/* A walk may miss a file that arrives during it, and yet see the next. So the first walk only finds
 * how far the files go. All that arrived before the last of them are there for the second. */
muster_status finder_look(finder *self, const followed_directory *directory, const cursor *decided,
                          muster_error *error)
{
    finder_clear(self);
    SCOPED(search_free) search work = {.out = self, .decided = decided};
    const char *frontier = cursor_frontier(decided);
    const uint64_t start_ns = clock_ns();
    walk_visitor visitor = {.table = find_highest, .closed_folder = note_folder, .context = &work};
    TRY(followed_directory_walk(directory, frontier, visitor, error));
    const uint64_t second_ns = clock_ns();
    const uint64_t least_ms = directory->lake != NULL ? S3_PAUSE_MS : DISK_PAUSE_MS;
    self->pause_ms = MAX(least_ms, PAUSE_PER_WALK * (second_ns - start_ns) / NS_PER_MS);
    const bool is_full = second_ns >= self->full_ns;
    if (work.highest == NULL && !is_full) {
        return MUSTER_OK;
    }
    visitor.table = sort_file;
    const muster_status status =
        followed_directory_walk(directory, is_full ? NULL : frontier, visitor, error);
    if (status != MUSTER_OK) {
        finder_clear(self); /* To take some of the files would make the others late. */
        return status;
    }
    if (is_full) {
        self->full_ns = clock_ns() + PAUSE_PER_FULL_WALK * (clock_ns() - second_ns);
    }
    self->stale_ms = clock_ms() + 2 * self->pause_ms; /* That look took two walks. */
    self->unlisted += keep_first(&self->waiting, by_name);
    keep_first(&self->misplaced, by_time);
    return hold_back(self, directory, error);
}

void finder_clear(finder *self)
{
    listing_free(&self->waiting);
    listing_free(&self->misplaced);
    free(self->unmarked);
    strings_free(&self->closed);
    *self = (finder){.full_ns = self->full_ns, .pause_ms = self->pause_ms};
}
