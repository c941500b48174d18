#include "net/sigpipe.h"

#include <signal.h>
#include <stddef.h>

sigpipe sigpipe_find(void)
{
    struct sigaction action;
    sigaction(SIGPIPE, NULL, &action);
    return (sigpipe){.is_ignored = action.sa_handler == SIG_IGN};
}

static sigset_t only_broken_pipes(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPIPE);
    return set;
}

bool sigpipe_hold(sigpipe treatment)
{
    const sigset_t set = only_broken_pipes();
    sigset_t before;
    return !treatment.is_ignored && pthread_sigmask(SIG_BLOCK, &set, &before) == 0 &&
           !sigismember(&before, SIGPIPE);
}

void sigpipe_drop(bool is_needed)
{
    if (is_needed) {
        const sigset_t set = only_broken_pipes();
        sigtimedwait(&set, NULL, &(struct timespec){0});
        pthread_sigmask(SIG_UNBLOCK, &set, NULL);
    }
}
