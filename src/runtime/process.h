/* One process of a user's program, in a session of its own, whose output is passed on line by line
 * behind a label. It dies with the thread that started it, which libuv's children cannot be made
 * to. */
#ifndef MUSTER_RUNTIME_PROCESS_H
#define MUSTER_RUNTIME_PROCESS_H

#include "base/array.h"
#include "base/text.h"

#include <sys/types.h>

typedef struct {
    int from; /* -1 once it has closed. */
    int to;
    byte_array partial;
} process_output;

/* Starts as all zeros. */
typedef struct {
    pid_t pid; /* 0 while there is none. */
    phrase label;
    process_output outputs[2];
} process;

typedef struct {
    const strings *words;
    const strings *variables; /* NAME=VALUE sets one, and NAME removes it. The first counts. */
    phrase label;
    bool keeps_input;
    int outputs[2]; /* Where its standard output and error go; -1 for nowhere. */
} process_plan;

typedef struct {
    int code; /* 128 + the signal, if one killed it. */
    int signal;
} process_end;

/* A program that cannot be run is MUSTER_INVALID. */
MUST_USE muster_status process_start(process *self, const process_plan *plan, muster_error *error);

/* Passes on what it has written to one of its outputs, without waiting for more. */
void process_relay(process *self, size_t output);

/* To it, and to all that it has started. */
void process_signal(const process *self, int number);

/* Whether it has ended. If so, passes on its last words, and if it failed kills what it left. */
bool process_reap(process *self, process_end *out);

#endif
