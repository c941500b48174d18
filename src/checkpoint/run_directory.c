#include "checkpoint/run_directory.h"

#include "checkpoint/checkpoint.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <regex.h>
#include <sys/stat.h>

#define START_BYTES 4096

typedef struct {
    const char *name;
    const char *signature; /* A regular expression for how every release has begun the file. */
    bool is_stream;        /* Muster writes through a link, pipe or device of this name. */
} known_file;

/* Where a file has both a checksum and the name of its format, either is enough, so that a damaged
 * file is still known. */
#define CHECKSUM "\"checksum\": ?\"[0-9a-f]{16}\","
#define FORMAT(name) "\"format\": ?\"" name "\""
#define METRICS_START "{\"time\":\""
#define METRICS_SIGNATURE                                                                          \
    "^\\" METRICS_START "[-0-9T:.]+Z\",\"step\":[0-9]+,(\"event_time\":\"[^\"]*\",)?\"name\":\".*" \
    "\",\"type\":\"(counter|gauge|timer|event)\",\"tags\":\\{"
#define REPORT_SIGNATURE "<link rel=\"icon\" href=\"data:,\">\n<title>Muster</title>"

static const known_file KNOWN_FILES[] = {
    {.name = "run.json", .signature = FORMAT("muster-run")},
    {.name = "party.json", .signature = FORMAT("muster-party")},
    {.name = "tuning.json", .signature = FORMAT("muster-tuning")},
    {.name = "follow.json", .signature = FORMAT("muster-follow") "|^\\{\n  " CHECKSUM},
    {.name = ".old-model.json", .signature = FORMAT("muster-old-model") "|^\\{\n  " CHECKSUM},
    {.name = "model.safetensors",
     .signature = FORMAT("muster-model") "|\\{\"__metadata__\":\\{" CHECKSUM},
    {.name = "metrics.jsonl", .signature = METRICS_SIGNATURE, .is_stream = true},
    {.name = "_metrics.jsonl", .signature = METRICS_SIGNATURE, .is_stream = true},
    {.name = "report.html", .signature = REPORT_SIGNATURE},
    {.name = "_report.html", .signature = REPORT_SIGNATURE},
};

/* Patterns for the other entries of a run, which are not known by their first bytes. */
static const char *const OTHER_ENTRIES[] = {
    CHECKPOINT_DIRECTORY, "run.key",       "secret.key", "segments",
    "model.layers",       "feature-store", ".claim-*"};

static const known_file MANIFEST = {.name = MANIFEST_FILE_NAME,
                                    .signature = FORMAT(MANIFEST_FORMAT)};

typedef enum {
    CONTENT_OTHER,
    CONTENT_BLANK, /* As a crash may leave a file: empty, all zeros, or part of a first sample. */
    CONTENT_SIGNED,
} content_kind;

static muster_status classify(const known_file *known, span start, content_kind *out,
                              muster_error *error)
{
    static const char zeros[START_BYTES];
    regex_t signature;
    if (regcomp(&signature, known->signature, REG_EXTENDED | REG_NOSUB) != 0) {
        return FAIL_MEMORY(error);
    }
    regmatch_t whole = {.rm_eo = (regoff_t)start.size};
    const bool is_signed = regexec(&signature, start.data, 1, &whole, REG_STARTEND) == 0;
    regfree(&signature);
    const bool is_cut =
        known->is_stream && memchr(start.data, '}', start.size) == NULL &&
        memcmp(start.data, METRICS_START, MIN(start.size, strlen(METRICS_START))) == 0;
    const bool is_blank = is_cut || memcmp(start.data, zeros, start.size) == 0;
    *out = is_signed ? CONTENT_SIGNED : is_blank ? CONTENT_BLANK : CONTENT_OTHER;
    return MUSTER_OK;
}

static muster_status examine(const char *directory, const known_file *known, content_kind *out,
                             muster_error *error)
{
    file in;
    char start[START_BYTES + 1] = ""; /* The sanitizers take it for a string. */
    uint64_t size;
    TRY(file_open(&in, path_join(directory, known->name).text, O_RDONLY | O_NONBLOCK, error));
    muster_status status = file_size(&in, &size, error);
    if (status == MUSTER_OK) {
        size = MIN(size, START_BYTES);
        status = file_read_at(&in, 0, start, size, error);
    }
    file_close(&in);
    TRY(status);
    return classify(known, (span){.data = start, .size = size}, out, error);
}

muster_status run_directory_has_format(const char *directory, const char *name, const char *format,
                                       bool *out, muster_error *error)
{
    const path signature = path_format(FORMAT("%s"), format);
    content_kind kind = CONTENT_OTHER;
    const muster_status status =
        examine(directory, &(known_file){.name = name, .signature = signature.text}, &kind, error);
    *out = kind == CONTENT_SIGNED;
    return status;
}

static bool is_signed(const char *directory, const known_file *known)
{
    content_kind kind;
    muster_error ignored;
    return examine(directory, known, &kind, &ignored) == MUSTER_OK && kind == CONTENT_SIGNED;
}

bool run_directory_is_run(const char *run)
{
    bool has_proof = claim_was_taken(run);
    for (size_t i = 0; !has_proof && i < COUNT_OF(KNOWN_FILES); i++) {
        has_proof = is_signed(run, &KNOWN_FILES[i]);
    }
    u64_array steps = {0};
    muster_error ignored;
    if (!has_proof && checkpoint_list(run, &steps, &ignored) == MUSTER_OK) {
        for (size_t i = 0; !has_proof && i < steps.count; i++) {
            has_proof =
                is_signed(path_join(run, checkpoint_name(steps.at[i]).text).text, &MANIFEST);
        }
    }
    free(steps.at);
    return has_proof;
}

bool run_directory_uses_name(const char *name)
{
    bool is_used = false;
    for (size_t i = 0; i < COUNT_OF(KNOWN_FILES); i++) {
        is_used |= strcmp(KNOWN_FILES[i].name, name) == 0;
    }
    for (size_t i = 0; i < COUNT_OF(OTHER_ENTRIES); i++) {
        is_used |= fnmatch(OTHER_ENTRIES[i], name, 0) == 0;
    }
    return is_used;
}

static muster_status fail_users(const char *name, const char *what, muster_error *error)
{
    return FAIL(error, MUSTER_INVALID,
                "%s %s, and the run needs that name; move it away, or choose another --out", name,
                what);
}

muster_status run_directory_check_file(const char *run, const char *name, muster_error *error)
{
    const known_file *known = KNOWN_FILES;
    while (strcmp(known->name, name) != 0) {
        known++;
        assert(known < KNOWN_FILES + COUNT_OF(KNOWN_FILES));
    }
    const path place = path_join(run, name);
    struct stat entry;
    struct stat target;
    if (lstat(place.text, &entry) != 0) {
        return path_exists(place.text) ? FAIL_SYSTEM(error, "examine", place.text) : MUSTER_OK;
    }
    if (known->is_stream && (stat(place.text, &target) != 0 || !S_ISREG(target.st_mode) ||
                             (S_ISLNK(entry.st_mode) && target.st_size == 0))) {
        return MUSTER_OK; /* It holds nothing that could be lost. */
    }
    if (!known->is_stream && !S_ISREG(entry.st_mode)) {
        return fail_users(place.text,
                          S_ISLNK(entry.st_mode) ? "is a link that Muster did not make"
                                                 : "was not made by Muster",
                          error);
    }
    content_kind kind;
    TRY(examine(run, known, &kind, error));
    return kind == CONTENT_SIGNED || (kind == CONTENT_BLANK && run_directory_is_run(run))
               ? MUSTER_OK
               : fail_users(place.text, "was not written by Muster", error);
}

static muster_status check_checkpoints(const char *run, bool is_fresh, muster_error *error)
{
    const path directory = path_join(run, CHECKPOINT_DIRECTORY);
    struct stat info;
    if (lstat(directory.text, &info) == 0 && !path_is_directory(directory.text)) {
        return S_ISLNK(info.st_mode) && stat(directory.text, &info) != 0
                   ? FAIL_SYSTEM(error, "follow the link", directory.text)
                   : fail_users(directory.text, "is not a directory", error);
    }
    u64_array steps = {0};
    muster_status status = checkpoint_list(run, &steps, error);
    if (status == MUSTER_OK && steps.count > 0 && !run_directory_is_run(run)) {
        const path first = path_join(run, checkpoint_name(steps.at[0]).text);
        status = checkpoint_check_removable(run, steps.at[0], error) == MUSTER_IO
                     ? MUSTER_IO
                     : fail_users(first.text, "was not made by Muster", error);
    }
    for (size_t i = 0; is_fresh && status == MUSTER_OK && i < steps.count; i++) {
        status = checkpoint_check_removable(run, steps.at[i], error);
    }
    free(steps.at);
    return status;
}

muster_status run_directory_check(const char *run, bool is_fresh, muster_error *error)
{
    path_refresh(path_join(run, CHECKPOINT_DIRECTORY).text);
    TRY(run_directory_check_file(run, "run.json", error));
    TRY(run_directory_check_file(run, "metrics.jsonl", error));
    TRY(run_directory_check_file(run, "report.html", error));
    return check_checkpoints(run, is_fresh, error);
}
