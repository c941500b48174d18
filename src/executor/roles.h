/* The members of a training run: workers, which compute slices, and parameter servers. */
#ifndef MUSTER_EXECUTOR_ROLES_H
#define MUSTER_EXECUTOR_ROLES_H

#include "base/pool.h"
#include "cluster/member.h"
#include "kernel/kernel.h"

/* What a member's own flags say that it may use. */
typedef struct {
    const cpu_kernel *kernel;
    bool is_kernel_pinned; /* If not, a worker takes the run's kernel where it can. */
    size_t threads;        /* 0 to take the run's count. */
    uint64_t max_memory;   /* 0 to take the run's limit. */
} role_resources;

typedef struct {
    member_settings member; /* The role supplies the hooks. */
    role_resources resources;
    size_t default_threads; /* For when neither this member nor the run names a count. */
    bool signal_stops_run;  /* If not, a signal only makes this member leave. */
    const char *bind;       /* A server's own --bind, or NULL. */
    const char *advertise;  /* A server's own --advertise, or NULL. */
    bool has_gpu;
    size_t device; /* The GPU's index, modulo the number of visible ones. */
} role_settings;

/* For a worker with a GPU: chooses its device among the visible ones, and its default threads. */
MUST_USE muster_status role_prepare_gpu(role_settings *settings, muster_error *error);

/* Computes slices until the run ends, and returns the run's outcome. */
MUST_USE muster_status role_run_worker(const role_settings *settings, muster_error *error);

/* Holds parameters until the run ends, and returns the run's outcome. */
MUST_USE muster_status role_run_server(const role_settings *settings, muster_error *error);

/* A member's own flag comes first, then the run's, then the default. */
size_t role_threads(const role_settings *settings, const Wire__Welcome *welcome);

/* member_run() with a role's hooks, and with metrics that go to the coordinator. */
MUST_USE muster_status role_run(member_settings settings, const role_hooks *hooks,
                                muster_error *error);

#endif
