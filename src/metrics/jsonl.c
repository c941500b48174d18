#include "metrics/jsonl.h"

#include "base/machine.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* The length of the whole lines up to the first that is past `step`. */
static off_t length_to_keep(FILE *in, uint64_t step)
{
    char *line = NULL;
    size_t capacity = 0;
    off_t kept = 0;
    for (ssize_t size; (size = getline(&line, &capacity, in)) > 0; kept += size) {
        json_t *sample = json_loadb(line, (size_t)size, 0, NULL);
        const bool stays =
            sample != NULL && line[size - 1] == '\n' && json_count_at(sample, "step") <= step;
        json_decref(sample);
        if (!stays) {
            break;
        }
    }
    free(line);
    return kept;
}

muster_status jsonl_open(file *out, const char *name, uint64_t step, muster_error *error)
{
    TRY(file_open(out, name, O_WRONLY | O_CREAT | O_APPEND, error));
    struct stat facts;
    if (fstat(out->descriptor, &facts) == 0 && !S_ISREG(facts.st_mode)) {
        return MUSTER_OK; /* A device or a pipe has no past, and reading one might never end. */
    }
    FILE *in = fopen(name, "re");
    if (in == NULL) {
        return FAIL_SYSTEM(error, "read", name);
    }
    const off_t kept = length_to_keep(in, step);
    fclose(in);
    return ftruncate(out->descriptor, kept) == 0 ? MUSTER_OK : FAIL_SYSTEM(error, "trim", name);
}

static int append_text(const char *text, size_t size, void *lines)
{
    muster_error ignored;
    return ARRAY_APPEND((byte_array *)lines, text, size, &ignored) == MUSTER_OK ? 0 : -1;
}

muster_status jsonl_write(const file *out, registry *from, uint64_t step, muster_error *error)
{
    const phrase now = clock_utc();
    json_t *samples = registry_collect(from);
    byte_array lines = {0};
    int failures = 0;
    for (size_t i = 0; i < json_array_size(samples); i++) {
        json_t *line = json_pack("{ss sI}", "time", now.text, "step", (json_int_t)step);
        failures |= json_object_update(line, json_array_get(samples, i));
        failures |=
            json_dump_callback(line, append_text, &lines, JSON_COMPACT | JSON_REAL_PRECISION(12));
        failures |= append_text("\n", 1, &lines);
        json_decref(line);
    }
    const muster_status status =
        failures == 0 ? file_write(out, lines.at, lines.count, error) : FAIL_MEMORY(error);
    json_decref(samples);
    free(lines.at);
    return status;
}
