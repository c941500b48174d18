#include "base/thread.h"

#include "base/array.h"
#include "base/machine.h"

#include <errno.h>
#include <locale.h>
#include <signal.h>

typedef struct {
    void (*body)(void *);
    void *context;
    locale_t locale;
} thread_plan;

static void *thread_main(void *context)
{
    const thread_plan plan = *(thread_plan *)context;
    free(context);
    uselocale(plan.locale);
    plan.body(plan.context);
    return NULL;
}

muster_status thread_start(pthread_t *thread, void (*body)(void *), void *context,
                           muster_error *error)
{
    thread_plan *plan;
    TRY(ALLOCATE(&plan, 1, error));
    *plan = (thread_plan){.body = body, .context = context, .locale = uselocale(NULL)};
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int cause = pthread_create(thread, NULL, thread_main, plan);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause != 0) {
        free(plan);
        errno = cause;
        return FAIL_SYSTEM(error, "start", "a thread");
    }
    return MUSTER_OK;
}

void thread_pause(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t duration_ms)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const uint64_t later_ns = (uint64_t)now.tv_nsec + duration_ms * NS_PER_MS;
    const struct timespec until = {.tv_sec = now.tv_sec + (time_t)(later_ns / NS_PER_SECOND),
                                   .tv_nsec = (long)(later_ns % NS_PER_SECOND)};
    pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until);
}

void thread_assert_locked(pthread_mutex_t *lock)
{
    const int result = pthread_mutex_trylock(lock);
    assert(result != 0);
}
