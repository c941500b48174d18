#include "runtime/interrupts.h"

#include "base/machine.h"

#include <unistd.h>

#define ASK_EVERY_MS 40

static void poll_caller(void *context)
{
    interrupts *self = context;
    if (clock_ns() < self->next_ns || gettid() != getpid()) {
        return;
    }
    self->next_ns = clock_ns() + ASK_EVERY_MS * NS_PER_MS;
    if (self->ask(self->user)) {
        self->count++;
        self->watcher->stop_wanted = true;
    }
}

void interrupts_attach(interrupts *self, watcher *watch, muster_interrupt ask, void *user)
{
    struct sigaction action;
    sigaction(SIGPIPE, NULL, &action);
    *self = (interrupts){.watcher = watch,
                         .ask = ask,
                         .user = user,
                         .ignores_broken_pipes = action.sa_handler == SIG_IGN};
    watch->poll = ask != NULL ? poll_caller : NULL;
    watch->poll_context = self;
}

static sigset_t only_broken_pipes(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    return set;
}

bool interrupts_hold_broken_pipes(const interrupts *self)
{
    const sigset_t set = only_broken_pipes();
    sigset_t before;
    return !self->ignores_broken_pipes && pthread_sigmask(SIG_BLOCK, &set, &before) == 0 &&
           !sigismember(&before, SIGPIPE);
}

void interrupts_drop_broken_pipes(bool is_needed)
{
    if (is_needed) {
        const sigset_t set = only_broken_pipes();
        sigtimedwait(&set, NULL, &(struct timespec){0});
        pthread_sigmask(SIG_UNBLOCK, &set, NULL);
    }
}
