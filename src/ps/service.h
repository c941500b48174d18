/* A parameter server's answers to requests. It knows nothing of sockets.
 *
 * Any number of threads may ask at once. Pulls, and the pushes and confirmations of an exact step,
 * change no parameter and run side by side, as do calls on different tables of a program. Every
 * other request has the store to itself, and a step or a load then uses the pool. A snapshot is
 * written by one more thread, beside all of these. */
#ifndef MUSTER_PS_SERVICE_H
#define MUSTER_PS_SERVICE_H

#include "base/background.h"
#include "checkpoint/shards.h"
#include "ps/arrivals.h"
#include "ps/ps.pb-c.h"
#include "ps/step_log.h"

/* Pointers are borrowed until service_close(). */
typedef struct {
    const char *run; /* The run's directory, which holds its checkpoints. */
    const cpu_kernel *kernel;
    pool *threads;
    uint64_t max_bytes; /* For each table, unless the assignment has its own limit. */
} service_settings;

/* The writing of the store's snapshot. */
typedef struct {
    bool may_start;                    /* A snapshot has been taken, and its writing not started. */
    background thread;                 /* While it is started, it alone changes the rest. */
    path directory;                    /* What `job` points to. */
    layer_job job;                     /* What it writes. */
    write_progress progress;           /* How far it has got. */
    shard_record records[SHARD_COUNT]; /* What it has written. */
} service_write;

typedef struct {
    service_settings settings;
    pthread_rwlock_t lock;  /* Guards the rest. */
    uint64_t assignment_id; /* 0 while it holds nothing, so that it never serves empty shards. */
    uint64_t newest_assignment; /* The latest that it was asked to open, even if that failed. */
    bool applies_on_arrival;    /* Each push is a whole step, as in async mode. */
    bool is_halted;             /* Confirmations no longer count. */
    muster_status failure; /* Of a step that could not be applied, which ended the assignment. */
    muster_error failure_text; /* Why that failed. */
    arrivals arrivals;
    step_log log;
    /* For each slice of this step: whether the store has kept the entries that its pull found. */
    atomic_bool has_kept_pull[STORE_MAX_SLICES];
    store store;
    service_write write;
} service;

/* One thread's last answer, and the memory that it uses again. It starts as all zeros. */
typedef struct {
    byte_array payload;
    uint64_t ids;           /* As in a Reply. */
    bool is_writing;        /* As in a Reply. */
    uint64_t written_bytes; /* As in a Reply. */
    uint64_t step;          /* As in a Reply. */
    bool is_early;          /* It was refused for now. Ask again after the next step. */
    bool completes_step;    /* Call service_end_step() once the reply is on its way. */
    bool has_applied;       /* It took the store to the next step, or failed to. */
    gradients incoming; /* A copy of the last push, or arrays that the store gave back for it. */
} service_reply;

void service_reply_free(service_reply *self);

/* Makes a service that holds nothing. `self` must not move. */
void service_init(service *self, const service_settings *settings);

/* A request for another assignment or step is MUSTER_LOST, and changes nothing. */
MUST_USE muster_status service_answer(service *self, const Wire__Request *request, span payload,
                                      service_reply *reply, muster_error *error);

/* Applies the step if all its slices are confirmed. Every later request is told of a failure. */
void service_end_step(service *self);

/* Gives up a write that is under way. Accepts a service of all zeros. */
void service_close(service *self);

#endif
