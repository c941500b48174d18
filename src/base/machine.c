#include "base/machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>
#include <uv.h>

/* libuv 1.44 does not read these. */
uint64_t machine_group_limit(const char *root, const char *name)
{
    uint64_t lowest = UINT64_MAX;
    char line[1024] = "";
    char text[2 * sizeof line];
    snprintf(text, sizeof text, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(text, "re");
    if (groups == NULL) {
        return lowest;
    }
    bool is_found = false;
    while (!is_found && fgets(line, sizeof line, groups) != NULL) {
        is_found = strncmp(line, "0::", 3) == 0;
    }
    fclose(groups);
    for (char *end = is_found ? strchr(line, '\n') : NULL; end != NULL; end = strrchr(line, '/')) {
        *end = '\0';
        snprintf(text, sizeof text, "%s/sys/fs/cgroup%s/%s", root, line + 3, name);
        FILE *limit = fopen(text, "re");
        if (limit != NULL) {
            char *rest = text;
            const uint64_t amount = fgets(text, 64, limit) != NULL ? strtoull(text, &rest, 10) : 0;
            const uint64_t period = strtoull(rest, NULL, 10);
            lowest = amount > 0 ? MIN(lowest, (amount - 1) / MAX(period, 1) + 1) : lowest;
            fclose(limit);
        }
    }
    return lowest;
}

size_t machine_cores(void)
{
    const uint64_t quota = machine_group_limit("", "cpu.max");
    const size_t cores = uv_available_parallelism();
    return MIN(cores, quota);
}

uint64_t machine_memory(void)
{
    struct rlimit space = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &space);
    const uint64_t limits[] = {uv_get_constrained_memory(), machine_group_limit("", "memory.max"),
                               space.rlim_cur};
    uint64_t bytes = uv_get_total_memory();
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        bytes = limits[i] > 0 ? MIN(bytes, limits[i]) : bytes;
    }
    return bytes;
}

phrase machine_host(void)
{
    phrase out = {{0}};
    gethostname(out.text, sizeof out.text - 1);
    text_make_printable(out.text);
    return out;
}

uint64_t clock_ns(void)
{
    return uv_hrtime();
}

void clock_sleep_ms(uint64_t duration_ms)
{
    uv_sleep((unsigned)duration_ms);
}

int64_t clock_microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

phrase clock_spell(int64_t microseconds)
{
    const int64_t fraction = (microseconds % 1000000 + 1000000) % 1000000;
    const time_t seconds = (microseconds - fraction) / 1000000;
    struct tm parts;
    phrase out;
    strftime(out.text, sizeof out.text, "%04Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    text_append(out.text, sizeof out.text, ".%03dZ", (int)(fraction / 1000));
    return out;
}

phrase clock_utc(void)
{
    return clock_spell(clock_microseconds());
}
