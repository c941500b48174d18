/* Lets a language's signal handlers run while the main thread waits in C, and keeps
 * the library's own writes from raising a signal. */
#ifndef MUSTER_RUNTIME_INTERRUPTS_H
#define MUSTER_RUNTIME_INTERRUPTS_H

#include "base/watcher.h"

#include <muster/run.h>

#include <signal.h>

/* It must not move. */
typedef struct {
    watcher *watcher;
    muster_interrupt ask;
    void *user;
    _Atomic uint64_t next_ns;
    _Atomic uint64_t count;
    bool ignores_broken_pipes;
} interrupts;

/* From now on the main thread's checks of `watch` also ask `ask`, which may be NULL. */
void interrupts_attach(interrupts *self, watcher *watch, muster_interrupt ask, void *user);

/* Around writes to sockets on one of the caller's threads. The first returns whether the second is
 * needed, which drops any SIGPIPE that they raised. */
bool interrupts_hold_broken_pipes(const interrupts *self);
void interrupts_drop_broken_pipes(bool is_needed);

#endif
