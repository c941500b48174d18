#include "input/input.h"

#include "input/dialect.h"
#include "lake/loader.h"
#include "listing/join_files.h"
#include "listing/listing.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#define STOP_POLL_MS 50
#define HELD_SHARE 4 /* Tables' batches are held up to this share of the memory for reading. */

static muster_status add_path(input *self, const listed_file *listed, size_t folders_at,
                              muster_error *error)
{
    const char *name = listed->name;
    const input_file added = {.copy = -1,
                              .is_block = join_block_is(name),
                              .size = listed->size,
                              .modified_ns = listed->modified_ns};
    TRY(ARRAY_APPEND(&self->files, &added, 1, error));
    if (arrow_tables_find(self->settings.tables, name) == NULL) {
        TRY(partition_read(&self->files.at[self->paths.count].folders, name, folders_at, error));
    }
    return strings_add(&self->paths, span_of(name), error);
}

/* Every folder from offset `common` on counts, as it would if that directory had been named. */
static muster_status add_listing(input *self, const char *operand, size_t common,
                                 muster_error *error)
{
    const input_settings *settings = &self->settings;
    const listing *known = settings->listed;
    for (size_t i = 0; known != NULL && i < known->files.count; i++) {
        if (strcmp(known->files.at[i].name, operand) == 0) {
            return add_path(self, &known->files.at[i], known->folders_at, error);
        }
    }
    SCOPED(listing_free)
    listing found = {
        .rules = settings->rules, .output = settings->output, .events = settings->events};
    TRY(listing_read(&found, operand, error));
    for (size_t i = 0; i < found.files.count; i++) {
        TRY(add_path(self, &found.files.at[i], MIN(common, found.folders_at), error));
    }
    return found.files.count > 0 ? MUSTER_OK
                                 : FAIL(error, MUSTER_INVALID, "%s", found.why_empty.text);
}

/* In columnar data, a folder's column holds integers if all its values are such, so hour=07 is 7.
 * That is how pandas and pyarrow read it, and so how a model that Python trained knows it. */
static void respell_integer_folders(input *self)
{
    for (size_t i = 0; i < self->shared_folders.count; i++) {
        const char *name = self->shared_folders.items[i];
        bool are_integers = true;
        for (size_t j = 0; are_integers && j < self->files.count; j++) {
            are_integers = partition_holds_integer(&self->files.at[j].folders, name);
        }
        for (size_t j = 0; are_integers && j < self->files.count; j++) {
            partition_respell_integer(&self->files.at[j].folders, name);
        }
    }
}

/* The first file whose folders do not give the column `name`, or the count of files. */
static size_t first_without(const input *self, const char *name)
{
    for (size_t i = 0; i < self->files.count; i++) {
        const partition *folders = &self->files.at[i].folders;
        if (strings_find(&folders->names, name) >= folders->counted) {
            return i;
        }
    }
    return self->files.count;
}

/* The first file's folders hold all that can be shared. Later ones are searched only for a
 * difference to tell of. */
static muster_status find_shared_folders(input *self, muster_error *error)
{
    strings *shared = &self->shared_folders;
    bool has_told = false;
    for (size_t i = 0; i < self->files.count && !has_told; i++) {
        const partition *folders = &self->files.at[i].folders;
        for (size_t j = 0; j < folders->counted; j++) {
            const char *name = folders->names.items[j];
            if (strings_find(shared, name) < shared->count) {
                continue;
            }
            const size_t without = first_without(self, name);
            if (without == self->files.count) {
                TRY(strings_add(shared, span_of(name), error));
            } else if (!has_told) {
                has_told = true;
                job_events_note(self->settings.events,
                                "%s is in a partition folder for column \"%s\" and %s is not, so "
                                "those folders add no column to the input",
                                input_name(self, i), text_excerpt(span_of(name)).text,
                                input_name(self, without));
            }
        }
    }
    return MUSTER_OK;
}

/* The length of the deepest directory that the operands which are paths have in common as they
 * are typed, or SIZE_MAX if only one is a path. */
static size_t common_directory(const strings *operands, const arrow_tables *tables)
{
    const char *first = NULL;
    size_t common = SIZE_MAX;
    for (size_t i = 0; i < operands->count; i++) {
        const char *name = operands->items[i];
        if (strcmp(name, "-") == 0 || arrow_tables_find(tables, name) != NULL) {
            continue;
        }
        if (first != NULL) {
            size_t shared = 0;
            for (size_t at = 0; name[at] != '\0' && name[at] == first[at]; at++) {
                shared = name[at] == '/' ? at + 1 : shared;
            }
            common = MIN(common, shared);
        }
        first = first != NULL ? first : name;
    }
    return common;
}

muster_status input_open(input *self, const strings *operands, input_settings settings,
                         muster_error *error)
{
    self->settings = settings;
    file_dialect given;
    TRY(dialect_parse(settings.separator, settings.quoting, &given, error));
    TRY(type_notes_create(&self->notes, error));
    const size_t common =
        settings.rules != RULES_1 ? common_directory(operands, settings.tables) : SIZE_MAX;
    for (size_t i = 0; i < operands->count; i++) {
        char *name = operands->items[i];
        const bool is_standard_input = strcmp(name, "-") == 0;
        if (!is_standard_input && arrow_tables_find(settings.tables, name) == NULL) {
            TRY(add_listing(self, name, common, error));
            continue;
        }
        if (is_standard_input && strings_find(&self->paths, name) < self->paths.count) {
            return FAIL(error, MUSTER_INVALID, "standard input (-) can be given only once");
        }
        TRY(add_path(self, &(listed_file){.name = name}, 0, error));
    }
    /* Release 0.1 gave Parquet its folders' columns, though not text. */
    const bool is_columnar =
        self->paths.count > 0 && listing_is_columnar_name(self->paths.items[0]);
    TRY(settings.rules != RULES_1 || is_columnar ? find_shared_folders(self, error) : MUSTER_OK);
    if (is_columnar) {
        respell_integer_folders(self);
    }
    return MUSTER_OK;
}

arrow_declaration input_declare(const input *self, const char *name)
{
    return MAX(arrow_tables_declare(self->settings.tables, name),
               type_notes_declare(self->notes, name));
}

void input_warn_of_fractions(const input *self, const char *name)
{
    type_notes_warn_of_fractions(self->notes, name, self->settings.events);
}

void input_leave_out(input *self, const strings *names)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->paths.count; i++) {
        if (strings_find(names, self->paths.items[i]) < names->count) {
            free(self->paths.items[i]);
            partition_free(&self->files.at[i].folders);
        } else {
            self->paths.items[kept] = self->paths.items[i];
            self->files.at[kept++] = self->files.at[i];
        }
    }
    self->paths.count = self->files.count = kept;
}

uint64_t input_guess_rows(const input *self)
{
    double rows = 0;
    double known_bytes = 0;
    double other_bytes = 0;
    for (size_t i = 0; i < self->files.count; i++) {
        const input_file *next = &self->files.at[i];
        rows += (double)next->rows;
        *(next->rows > 0 ? &known_bytes : &other_bytes) += (double)next->size;
    }
    /* The other files' rows may be longer, so only half of their bytes count. */
    rows += known_bytes > 0 ? rows * other_bytes / 2 / known_bytes : 0;
    return (uint64_t)MIN(rows, 0x1p63);
}

const char *input_name(const input *self, size_t index)
{
    const char *name = self->paths.items[index];
    return strcmp(name, "-") == 0 ? "standard input" : name;
}

input_settings input_settings_of(const input *self, size_t index)
{
    static const strings no_columns = {0};
    input_settings settings = self->settings;
    if (!self->files.at[index].is_block) {
        return settings;
    }
    settings.separator = NULL;
    settings.quoting = "rfc";
    if (settings.rules != RULES_1) {
        settings.encoding = NULL;
        settings.columns = &no_columns;
        settings.decimal = '.';
    }
    return settings;
}

table_pass input_table_pass(const input *self, size_t index)
{
    return (table_pass){.table = input_table(self, index),
                        .kept = self->files.at[index].kept,
                        .rules = self->settings.rules,
                        .events = self->settings.events};
}

muster_status input_open_file(const input *self, size_t index, file *out, muster_error *error)
{
    const char *name = self->paths.items[index];
    int shared = self->files.at[index].copy;
    if (shared >= 0) {
        lseek(shared, 0, SEEK_SET);
    } else if (strcmp(name, "-") == 0) {
        shared = STDIN_FILENO;
    } else {
        /* Without O_NONBLOCK, opening a named pipe would wait where no stop can reach. */
        const bool opened = file_open(out, name, O_RDONLY | O_NONBLOCK, error) == MUSTER_OK;
        return opened ? MUSTER_OK : MUSTER_INVALID;
    }
    out->name = path_format("%s", input_name(self, index));
    out->descriptor = fcntl(shared, F_DUPFD_CLOEXEC, 0);
    out->is_open = out->descriptor >= 0;
    return out->is_open ? MUSTER_OK : FAIL_SYSTEM(error, "read", out->name.text);
}

muster_status input_read(const input *self, const file *from, char *data, size_t size,
                         size_t *count, muster_error *error)
{
    for (*count = 0; *count < size;) {
        TRY(job_events_check(self->settings.events, error));
        struct pollfd readable = {.fd = from->descriptor, .events = POLLIN};
        if (poll(&readable, 1, STOP_POLL_MS) <= 0) {
            continue;
        }
        const ssize_t got = read(from->descriptor, data + *count, size - *count);
        if (got == 0) {
            break;
        }
        if (got < 0 && errno != EINTR && errno != EAGAIN) {
            return FAIL_SYSTEM(error, "read", from->name.text);
        }
        *count += got > 0 ? (size_t)got : 0;
    }
    /* Ctrl-C also ends the pipe's writer, and that must not pass for the end of the data. */
    return job_events_check(self->settings.events, error);
}

/* Copies the opened file of number `index`. */
static muster_status copy_file(input *self, size_t index, const file *from, const char *directory,
                               muster_error *error)
{
    file copy;
    TRY(file_scratch(&copy, directory, error));
    self->files.at[index].copy = copy.descriptor;
    char block[1 << 16];
    for (size_t count = sizeof block; count == sizeof block;) {
        TRY(input_read(self, from, block, sizeof block, &count, error));
        TRY(file_write(&copy, block, count, error));
    }
    return MUSTER_OK;
}

/* Copies or keeps file number `index` if it is a pipe or a table. */
static muster_status make_copy(input *self, size_t index, const char *directory, uint64_t *room,
                               muster_error *error)
{
    const char *name = self->paths.items[index];
    table_pass pass = input_table_pass(self, index);
    if (pass.table != NULL && pass.kept == NULL) {
        TRY(table_pass_keep(&pass, room, directory, &self->files.at[index].kept, error));
        self->files.at[index].rows = pass.rows;
    }
    struct stat info;
    if (pass.table != NULL || lake_is_url(name) ||
        (strcmp(name, "-") != 0 && stat(name, &info) == 0 && S_ISREG(info.st_mode))) {
        return MUSTER_OK;
    }
    SCOPED(file_close) file from = {0};
    TRY(input_open_file(self, index, &from, error));
    return copy_file(self, index, &from, directory, error);
}

static void borrow_copy(const input_copies *copies, const char *name, input_file *out)
{
    for (size_t i = 0; copies != NULL && i < copies->count; i++) {
        if (strcmp(copies->at[i].name.text, name) == 0) {
            out->copy = copies->at[i].copy;
            out->kept = copies->at[i].kept;
            out->rows = copies->at[i].rows;
            out->is_lent = true;
        }
    }
}

muster_status input_make_rereadable(input *self, const char *directory, muster_error *error)
{
    uint64_t room = self->settings.memory_bytes / HELD_SHARE;
    input_copies *copies = self->settings.copies;
    for (size_t i = 0; i < self->paths.count; i++) {
        input_file *next = &self->files.at[i];
        borrow_copy(copies, self->paths.items[i], next);
        if (next->is_lent) {
            continue;
        }
        TRY(make_copy(self, i, directory, &room, error));
        if (copies != NULL && (next->copy >= 0 || next->kept != NULL)) {
            const input_copy made = {.name = path_format("%s", self->paths.items[i]),
                                     .copy = next->copy,
                                     .kept = next->kept,
                                     .rows = next->rows};
            TRY(ARRAY_APPEND(copies, &made, 1, error));
            next->is_lent = true;
        }
    }
    return MUSTER_OK;
}

static void free_copy(int copy, kept_batches *kept)
{
    if (copy >= 0) {
        close(copy);
    }
    kept_batches_free(kept);
}

void input_copies_free(input_copies *self)
{
    for (size_t i = 0; i < self->count; i++) {
        free_copy(self->at[i].copy, self->at[i].kept);
    }
    free(self->at);
    *self = (input_copies){0};
}

void input_close(input *self)
{
    for (size_t i = 0; i < self->files.count; i++) {
        if (!self->files.at[i].is_lent) {
            free_copy(self->files.at[i].copy, self->files.at[i].kept);
        }
        partition_free(&self->files.at[i].folders);
    }
    free(self->files.at);
    strings_free(&self->paths);
    strings_free(&self->shared_folders);
    type_notes_free(self->notes);
    free(self->marks != NULL ? self->marks->at : NULL);
    free(self->marks);
    *self = (input){0};
}
