/* A parameter server: a listener and a service, on threads of their own. */
#ifndef MUSTER_PS_SERVER_H
#define MUSTER_PS_SERVER_H

#include "base/job_events.h"
#include "kernel/kernel.h"
#include "net/address.h"
#include "net/key.h"

typedef struct ps_server ps_server;

/* Pointers are borrowed until ps_server_stop(). */
typedef struct {
    const char *run; /* The run's directory, which holds its checkpoints. */
    const secret_key *key;
    endpoint bind;
    const cpu_kernel *kernel;
    size_t threads;     /* So many answer requests, and so many apply a step or load shards. */
    uint64_t max_bytes; /* For each table. */
    job_events *events;
} ps_server_settings;

/* If *out is set, stop it even after a failure. */
MUST_USE muster_status ps_server_start(const ps_server_settings *settings, ps_server **out,
                                       muster_error *error);

/* Its address, with an empty host if it listens on every address. */
endpoint ps_server_address(const ps_server *self);

/* Whether it has ever been given shards. Safe from any thread. */
bool ps_server_is_in_use(const ps_server *self);

/* Finishes the requests that it is answering. Consumes `self`. Accepts NULL. */
void ps_server_stop(ps_server *self);

#endif
