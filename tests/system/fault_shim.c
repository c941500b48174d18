/* Loaded with LD_PRELOAD, numbers the calls that change a directory and disturbs a chosen one.
 *
 *   FAULT_DIRECTORY  only calls on paths that begin with this count
 *   FAULT_LOG        gets a line for each: its name, a tab, and its path (a rename's target)
 *   FAULT_FIRST      the number of the first call to disturb, from 1
 *   FAULT_LAST       and of the last
 *   FAULT_SIGNAL     sent to the process after such a call
 *   FAULT_ERRNO      with which such a call fails instead
 *   FAULT_HANGS      if it is set, the thread never returns from such a call
 *   FAULT_CALL       if it is set, only calls of this name count
 *   FAULT_EXCEPT     if it is set, calls on paths that hold this text do not count
 *   FAULT_HOLD       a file: while it exists, each write of shards waits
 *   FAULT_FULL       a file: while it exists, calls that need space fail with ENOSPC, and give
 *                    it a size of 1
 *   FAULT_IN_TURN    if it is 1, no call begins before that of another thread has had its signal
 *
 * Heartbeats, metrics and the entries that a snapshot spills come by the clock and do not count, so
 * numbers repeat from run to run. Only the first sync of a model of 1 MiB or more comes from a
 * thread of its own. With FAULT_DIRECTORY=socket: and FAULT_CALL=writev, what counts is each
 * request that a worker makes of a server. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

typedef struct {
    int signal;
    int error;
    bool hangs;
} fault;

static atomic_long calls;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool has_turn;

static const char *text_of(const char *name)
{
    const char *text = getenv(name);
    return text != NULL ? text : "";
}

static long setting(const char *name)
{
    return strtol(text_of(name), NULL, 10);
}

static void record(const char *call, const char *path)
{
    char line[PATH_MAX + 16];
    const int size = snprintf(line, sizeof line, "%s\t%s\n", call, path);
    const int log = open(text_of("FAULT_LOG"), O_WRONLY | O_CREAT | O_APPEND, 0666);
    syscall(SYS_write, log, line, size);
    syscall(SYS_close, log);
}

static fault on_path(const char *call, const char *path)
{
    const char *directory = text_of("FAULT_DIRECTORY");
    const char *name = strrchr(path, '/');
    const bool is_by_the_clock =
        name != NULL && (strcmp(name, "/owner") == 0 || strstr(name, "metrics.jsonl") != NULL);
    if (strncmp(path, directory, strlen(directory)) != 0 ||
        (gettid() != getpid() && is_by_the_clock)) {
        return (fault){0};
    }
    const bool needs_space = strstr(call, "write") != NULL || strcmp(call, "mkdir") == 0;
    if (needs_space && truncate(text_of("FAULT_FULL"), 1) == 0) {
        return (fault){.error = ENOSPC};
    }
    while (strcmp(call, "pwrite") == 0 && strstr(path, ".bin") != NULL &&
           access(text_of("FAULT_HOLD"), F_OK) == 0) {
        usleep(1000);
    }
    const char *only = text_of("FAULT_CALL");
    const char *except = text_of("FAULT_EXCEPT");
    if ((only[0] != '\0' && strcmp(call, only) != 0) ||
        (except[0] != '\0' && strstr(path, except) != NULL) ||
        (strstr(path, "/.claim-") != NULL && strstr(path, "/.scratch-") != NULL)) {
        return (fault){0};
    }
    has_turn = setting("FAULT_IN_TURN") == 1 && pthread_mutex_lock(&turn) == 0;
    record(call, path);
    const long number = ++calls;
    return number >= setting("FAULT_FIRST") && number <= setting("FAULT_LAST")
               ? (fault){.signal = (int)setting("FAULT_SIGNAL"),
                         .error = (int)setting("FAULT_ERRNO"),
                         .hangs = setting("FAULT_HANGS") != 0}
               : (fault){0};
}

static fault on_descriptor(const char *call, int descriptor)
{
    char path[32];
    char target[PATH_MAX] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return readlink(path, target, sizeof target - 1) > 0 ? on_path(call, target) : (fault){0};
}

static long finish(fault planned, long result)
{
    if (planned.signal != 0) {
        /* A thread that writes a checkpoint takes no signals, unless they cannot be blocked. */
        const bool acts_at_once = planned.signal == SIGKILL || planned.signal == SIGSTOP;
        (void)(acts_at_once ? raise(planned.signal) : kill(getpid(), planned.signal));
    }
    if (has_turn) {
        has_turn = false;
        pthread_mutex_unlock(&turn);
    }
    while (planned.hangs) {
        pause();
    }
    errno = planned.error != 0 ? planned.error : errno;
    return planned.error != 0 ? -1 : result;
}

#define CALL(planned, ...) finish(planned, (planned).error != 0 ? -1 : syscall(__VA_ARGS__))

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved. */
ssize_t writev(int descriptor, const struct iovec *parts, int count)
{
    const fault planned = gettid() != getpid() ? on_descriptor("writev", descriptor) : (fault){0};
    return CALL(planned, SYS_writev, descriptor, parts, count);
}

ssize_t write(int descriptor, const void *data, size_t size)
{
    const fault planned = on_descriptor("write", descriptor);
    return CALL(planned, SYS_write, descriptor, data, size);
}

ssize_t pwrite64(int descriptor, const void *data, size_t size, off64_t offset)
{
    const fault planned = on_descriptor("pwrite", descriptor);
    return CALL(planned, SYS_pwrite64, descriptor, data, size, offset);
}

ssize_t pwrite(int descriptor, const void *data, size_t size, off_t offset)
{
    return pwrite64(descriptor, data, size, offset);
}

int fsync(int descriptor)
{
    const fault planned = on_descriptor("fsync", descriptor);
    return (int)CALL(planned, SYS_fsync, descriptor);
}

/* As in the kernel, a close that fails has still closed, and only a writer's can fail. */
int close(int descriptor)
{
    const bool has_written = (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY;
    const fault planned = has_written ? on_descriptor("close", descriptor) : (fault){0};
    return (int)finish(planned, syscall(SYS_close, descriptor));
}

int rename(const char *from, const char *to)
{
    const fault planned = on_path("rename", to);
    return (int)CALL(planned, SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}

int link(const char *from, const char *to)
{
    const fault planned = on_path("link", to);
    return (int)CALL(planned, SYS_linkat, AT_FDCWD, from, AT_FDCWD, to, 0);
}

int mkdir(const char *path, mode_t mode)
{
    const fault planned = access(path, F_OK) != 0 ? on_path("mkdir", path) : (fault){0};
    return (int)CALL(planned, SYS_mkdirat, AT_FDCWD, path, mode);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
