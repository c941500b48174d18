/* Starting a thread, and locks that are released wherever a block is left. */
#ifndef MUSTER_BASE_THREAD_H
#define MUSTER_BASE_THREAD_H

#include "base/error.h"

#include <pthread.h>

/* Starts a thread that takes no signals and has the caller's locale. */
MUST_USE muster_status thread_start(pthread_t *thread, void (*body)(void *), void *context,
                                    muster_error *error);

/* Waits on a condition for at most so long. */
void thread_pause(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t duration_ms);

/* Unlocks `lock`, which is held, wherever the enclosing block is left. */
#define UNLOCK_AT_SCOPE_END(lock)                                                                  \
    SCOPED(thread_unlock_scope) __attribute__((unused)) pthread_mutex_t *const scope_lock = (lock)

/* Takes `lock`, and holds it to the end of the enclosing block. */
#define LOCK_SCOPE(lock) UNLOCK_AT_SCOPE_END((pthread_mutex_lock(lock), (lock)))

static inline void thread_unlock_scope(pthread_mutex_t *const *lock)
{
    pthread_mutex_unlock(*lock);
}

/* Unlocks a pthread_rwlock_t, which is held, wherever the enclosing block is left. */
#define RW_UNLOCK_AT_SCOPE_END(lock)                                                               \
    SCOPED(thread_rw_unlock_scope)                                                                 \
    __attribute__((unused)) pthread_rwlock_t *const scope_rw_lock = (lock)

static inline void thread_rw_unlock_scope(pthread_rwlock_t *const *lock)
{
    pthread_rwlock_unlock(*lock);
}

/* Asserts that `lock` is held, for a function whose caller must have taken it. */
void thread_assert_locked(pthread_mutex_t *lock);

#endif
