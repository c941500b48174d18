/* The parameters on the servers, as one of a worker's threads sees them. */
#ifndef MUSTER_PS_REMOTE_H
#define MUSTER_PS_REMOTE_H

#include "ps/client.h"

/* One copy of the dense weights. */
typedef struct {
    f32_array weights;
    uint64_t assignment_id; /* 0 if they are of no particular step. */
    uint64_t step;
    bool trains;        /* A slice that scores pulls the average of the weights. */
    bool is_on_its_way; /* The first thread to hold it is still fetching it. */
    size_t readers;     /* Threads that hold it. */
} dense_copy;

/* Lets a process's threads fetch each step's dense weights once. There is a copy for each thread,
 * because a slow one may still be reading an earlier step's. */
typedef struct {
    pthread_mutex_t lock;   /* Guards all of each copy but its weights. */
    pthread_cond_t fetched; /* A copy is no longer on its way. */
    dense_copy *copies;
    size_t count;
} dense_cache;

MUST_USE muster_status dense_cache_open(dense_cache *self, size_t threads, muster_error *error);
void dense_cache_close(dense_cache *self);

typedef struct {
    params params;
    ps_client client;
    dense_cache *cache;
    bool is_exact; /* If not, the dense weights change at any time, and each pull fetches them. */
    dense_copy *held; /* The copy that its last pull pointed at. */
} remote;

/* `self` must not move. Close its client even after a failure. */
MUST_USE muster_status remote_open(remote *self, dense_cache *cache,
                                   const ps_client_settings *settings, muster_error *error);

/* Turns to the servers of another assignment. */
void remote_use(remote *self, const ps_team *team, bool is_exact);

#endif
