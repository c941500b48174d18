/* Keeps the library's own writes from raising SIGPIPE in the caller's threads. */
#ifndef MUSTER_NET_SIGPIPE_H
#define MUSTER_NET_SIGPIPE_H

#include <stdbool.h>

typedef struct {
    bool is_ignored;
} sigpipe;

/* How this process treats the signal now. */
sigpipe sigpipe_find(void);

/* Around writes to sockets. The first returns whether the second is needed, which drops any SIGPIPE
 * that they raised. */
bool sigpipe_hold(sigpipe treatment);
void sigpipe_drop(bool is_needed);

#endif
