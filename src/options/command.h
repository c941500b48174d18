/* What every command works with. */
#ifndef MUSTER_OPTIONS_COMMAND_H
#define MUSTER_OPTIONS_COMMAND_H

#include "base/machine.h"
#include "input/input.h"
#include "options/options.h"
#include "recommend/collected_lists.h"
#include "train/memory.h"

#include <malloc.h>

#define RETURNED_BLOCK_BYTES (1 << 20)

typedef struct {
    options options;      /* As the user gave them. No command changes them. */
    strings operands;     /* The arguments that are not flags. */
    arrow_tables tables;  /* Operands and options name them as they would files. */
    input_copies *copies; /* Borrowed while a command may read a pipe or a table twice, or NULL. */
    const struct model *loaded; /* Borrowed: what the first operand names, already open. Or NULL. */
    strings flags;              /* The options that were set, as --NAME=VALUE. */
    const char *program;        /* Borrowed: the name or path of the muster command. */
    job_events events;
    int output; /* A borrowed descriptor for the CSV of `predict` and `recommend`, or -1. */

    const cpu_kernel *kernel; /* Set before the command starts. */
    bool keeps_blank_rows;    /* Set before the command starts, as in input_settings. */
    cpu_kernel renamed;       /* What `kernel` points to when GPUs compute the layers. */
    memory_settings memory;   /* Set before the command starts. */
    pool *threads;            /* NULL until command_start_threads(). */
    json_t *result;           /* Set by a command that succeeds. */

    /* Set by command_collect(). */
    f32_array outputs;       /* [rows][heads] */
    f32_array probabilities; /* [rows] the first head's outputs, if there are several heads */
    f32_array contributions; /* With --explain, as in score/explanation.h. */

    collected_lists lists; /* Set by command_recommend() with a loaded model. */
} command;

/* The first step of a command that reads or computes, so it also prepares the allocator. */
MUST_USE static inline muster_status command_start_threads(command *self, muster_error *error)
{
    /* By default glibc keeps freed blocks of up to 32 MiB for each thread, which no plan could
     * allow for. Setting either threshold stops it from raising them. */
    if (self->options.max_memory != UNSET) {
        mallopt(M_MMAP_THRESHOLD, RETURNED_BLOCK_BYTES);
        mallopt(M_TRIM_THRESHOLD, RETURNED_BLOCK_BYTES);
    }
    return pool_create(option_or(self->options.threads, MIN(machine_cores(), POOL_MAX_THREADS)),
                       &self->threads, error);
}

static inline input_settings command_input_settings(command *self)
{
    const options *given = &self->options;
    const char mark = option_is(given->decimal, "comma") ? ',' : '.';
    return (input_settings){
        .encoding = given->encoding,
        .separator = given->separator,
        .quoting = given->quoting,
        .columns = &given->columns,
        .decimal = (char)(given->decimal != NULL ? mark : 0),
        .rules = RULES_LATEST,
        .missing = &given->missing,
        .list_separator = given->list_separator,
        .skip_bad_rows = given->skip_bad_rows,
        .keeps_blank_rows = self->keeps_blank_rows,
        .is_joined = options_have_link(given),
        .memory_bytes = self->memory.reading_bytes,
        .kernel = self->kernel,
        .threads = self->threads,
        .events = &self->events,
        .tables = &self->tables,
        .copies = self->copies,
    };
}

#endif
