/* What every command works with. */
#ifndef MUSTER_TRAIN_TASK_H
#define MUSTER_TRAIN_TASK_H

#include "data/input.h"
#include "train/options.h"

typedef struct {
    options options;
    strings operands;
    watcher watcher;
    int output; /* A borrowed descriptor, or -1. */

    const kernel *loops; /* These two are set before the command starts. */
    pool *threads;
    json_t *result; /* Set by a command that succeeds. */
} task;

static inline input_settings task_input_settings(task *self)
{
    const options *given = &self->options;
    const char mark = given->decimal != NULL && strcmp(given->decimal, "comma") == 0 ? ',' : '.';
    return (input_settings){
        .encoding = given->encoding,
        .columns = &given->columns,
        .decimal = (char)(given->decimal != NULL ? mark : 0),
        .skip_bad_rows = given->skip_bad_rows,
        .kernel = self->loops,
        .threads = self->threads,
        .watcher = &self->watcher,
    };
}

#endif
