/* Shows a job's events on standard error, and its result on standard output. */
#ifndef MUSTER_CLI_DISPLAY_H
#define MUSTER_CLI_DISPLAY_H

#include <stdbool.h>

/* All zeros is a display that writes a line of progress now and then. */
typedef struct {
    bool is_terminal;        /* Progress is a bar that redraws itself. */
    bool has_bar;            /* That bar is on the screen. */
    bool has_table_header;   /* The header of the table of epochs has been written. */
    char stage[32];          /* The name of the stage whose progress was last reported. */
    double stage_start_s;    /* When its first report came. */
    double stage_start_rows; /* The rows that were done then. */
    double last_rows;        /* Those of its last report. Fewer mean that it has begun again. */
    double last_line_s;      /* When progress or an epoch was last shown. */
} display;

/* A muster_listener whose `user` is a display. */
void display_event(void *user, const char *kind, const char *json);

/* Takes the bar off the screen. */
void display_clear(display *self);

void display_result(const char *json);

#endif
