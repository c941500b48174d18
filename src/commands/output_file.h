/* A file that a flag tells a command to write. A regular file is replaced whole or not at all, and
 * never if the command reads it or it belongs to a run or a join. */
#ifndef MUSTER_COMMANDS_OUTPUT_FILE_H
#define MUSTER_COMMANDS_OUTPUT_FILE_H

#include "base/replacement.h"
#include "input/input.h"

/* All borrowed. */
typedef struct {
    const char *flag;           /* Without its hyphens, for messages. */
    const char *name;           /* As the user gave it. */
    const input *const *inputs; /* The rows that the command reads. */
    size_t input_count;
    const char *other_inputs[2]; /* Other files that it reads, such as the model, or NULL. */
    bool may_be_parquet;         /* The command writes Parquet if the name asks for that. */
    job_events *events;          /* Is warned if the name promises another format. */
    bool is_model;               /* It is a model file, and may replace an earlier copy of one. */
} output_settings;

/* Starts as all zeros. */
typedef struct {
    replacement replaced; /* Its target is "" for a pipe or a device. */
    file through;         /* That pipe or device. */
} output_file;

/* Close `self` even after a failure. */
MUST_USE muster_status output_file_open(output_file *self, const output_settings *settings,
                                        muster_error *error);

/* Where the command writes. */
static inline const file *output_file_draft(const output_file *self)
{
    return self->through.is_open ? &self->through : &self->replaced.draft;
}

/* Call it once everything has been written. */
MUST_USE muster_status output_file_commit(output_file *self, muster_error *error);

/* Leaves a regular file as it was, unless it was committed. */
void output_file_close(output_file *self);

#endif
