/* Shows a job's events on standard error, and its result on standard output. */
#ifndef MUSTER_CLI_DISPLAY_H
#define MUSTER_CLI_DISPLAY_H

#include <stdbool.h>

/* Starts as {.is_terminal = ...}. */
typedef struct {
    bool is_terminal; /* If so, progress is a bar that redraws itself; if not, a line now and then.
                       */
    bool has_bar;
    bool has_table_head;
    char stage[32];
    double stage_start_s;
    double stage_start_rows;
    double last_line_s;
} display;

/* A muster_listener whose `user` is a display. */
void display_event(void *user, const char *kind, const char *json);

/* Takes the bar off the screen. */
void display_clear(display *self);

void display_result(const char *json);

#endif
