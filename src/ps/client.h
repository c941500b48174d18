/* One thread's links to the parameter servers. Each call asks all of them at once, and waits.
 * It is MUSTER_LOST if a server cannot be reached, or is not at that assignment and step. */
#ifndef MUSTER_PS_CLIENT_H
#define MUSTER_PS_CLIENT_H

#include "checkpoint/checkpoint.h"
#include "net/channel.h"
#include "net/event_loop.h"
#include "ps/ps.pb-c.h"
#include "ps/step_log.h"

/* Who holds the parameters in one assignment. The shards are divided evenly, in this order. */
typedef struct {
    uint64_t assignment_id;
    size_t width;       /* Of the model's table. */
    size_t dense_count; /* The model's dense weights. */
    size_t count;       /* Of servers. */
    endpoint addresses[SHARD_COUNT];
    short_text names[SHARD_COUNT];
} ps_team;

typedef struct {
    const secret_key *key;
    uint64_t timeout_ms; /* For each call. */
    /* Is called now and then during a wait, which ends with any failure that it returns. */
    muster_status (*check)(void *context, muster_error *error);
    /* May be NULL. Is called once a pull has been sent, for work that fills the wait. */
    void (*while_pulling)(void *context);
    void *context; /* For both. */
} ps_client_settings;

typedef struct ps_client ps_client;

/* The connection to one server. */
typedef struct {
    ps_client *client;
    channel *channel; /* NULL until it is needed. */
    bool is_awaited;  /* A request has been sent, and not answered. */
    span into[2];     /* The caller's memory that the reply's payload is written to. */
} ps_link;

struct ps_client {
    uint64_t timeout_ms;
    muster_status (*check)(void *context, muster_error *error);
    void (*while_pulling)(void *context);
    void *context;
    channel_rules rules;
    event_loop loop;
    ps_team team;
    ps_link links[SHARD_COUNT];
    size_t awaited;         /* Links that are awaited. */
    uint64_t ids;           /* The sum of the replies' counts of entries. */
    uint64_t written_bytes; /* The sum of the replies' counts of bytes. */
    const ps_link *writing; /* One whose reply said that its server is still writing, or NULL. */
    bool met_silence;       /* A server did not answer a handshake. The owner resets it. */
    bool has_timed_out;     /* A server did not answer the last call in time. */
    bool pulls_wait;        /* The owner sets this to have a pull wait for its step to come. */
    uint64_t waited_ns; /* The longest that a server has made a pull wait. The owner resets it. */
    uint64_t servers_step; /* The step of a server that refused the last call for its step, or 0. */
    muster_status status;  /* The first failure of the call in progress. */
    muster_error error;    /* Why it failed. */
};

/* `self` must not move. Close it even after a failure. */
MUST_USE muster_status ps_client_init(ps_client *self, const ps_client_settings *settings,
                                      muster_error *error);
void ps_client_close(ps_client *self);

/* Copies `team`. Links are made when they are first needed, and again after a failure. */
void ps_client_use(ps_client *self, const ps_team *team);

/* Gives each server its shards of a model: from the checkpoint at *from_step, or if that is NULL
 * empty, with `first_dense`. If plan->max_bytes is 0, each server has its own limit. */
MUST_USE muster_status ps_client_assign(ps_client *self, const store_plan *plan,
                                        uint64_t expected_ids, bool applies_on_arrival,
                                        const uint64_t *from_step, const float *first_dense,
                                        muster_error *error);

/* Ends a step of so many slices, and counts the entries that the servers then have. */
MUST_USE muster_status ps_client_apply(ps_client *self, uint64_t step, size_t slices, aging now,
                                       uint64_t *ids, muster_error *error);

/* Has every server reach `step`, as one of them is known to have done. */
MUST_USE muster_status ps_client_catch_up(ps_client *self, uint64_t step, muster_error *error);

/* Asks how far the servers have got, and gives the progress of the one that is furthest behind. */
MUST_USE muster_status ps_client_progress(ps_client *self, step_progress *out, muster_error *error);

/* Has the servers apply no more steps, brings them all to the same one, and sets *step to that. */
MUST_USE muster_status ps_client_halt(ps_client *self, uint64_t *step, muster_error *error);

/* Waits until the steps before `end_step` are applied, and gives the records of the last `count`,
 * each for all servers together. */
MUST_USE muster_status ps_client_records(ps_client *self, uint64_t end_step, size_t count,
                                         step_record *out, muster_error *error);

/* Has each server take a snapshot, and adds up their sizes. The directory is within the run's. */
MUST_USE muster_status ps_client_snapshot(ps_client *self, uint64_t step,
                                          const char *spill_directory, snapshot_sizes *out,
                                          muster_error *error);

/* Has each server write its snapshot in job->directory, within the run's, and fills `records`. The
 * timeout is for the time in which none of them gets any further. */
MUST_USE muster_status ps_client_write(ps_client *self, const layer_job *job, shard_record *records,
                                       muster_error *error);

/* A slice's pull and push, as in params.h. The pull's `dense` may be NULL. */
MUST_USE muster_status ps_client_pull(ps_client *self, slice_tag tag, const key_list *list,
                                      float *values, float *dense, muster_error *error);
MUST_USE muster_status ps_client_push(ps_client *self, slice_tag tag, const gradients *pushed,
                                      muster_error *error);

/* Tells the servers that all of them have the slice's push (step_log.h). */
MUST_USE muster_status ps_client_confirm(ps_client *self, slice_tag tag,
                                         const slice_outcome *outcome, muster_error *error);

/* Gives each server its shards of a program's tables: from the checkpoint at `step`, unless 0. */
MUST_USE muster_status ps_client_assign_tables(ps_client *self, uint64_t step, muster_error *error);

/* Items that are grouped by shard: those of shard s are from starts[s] to starts[s + 1]. With no
 * `starts`, every server has the one item. */
typedef struct {
    const void *items;
    size_t item_size;
    const size_t *starts;
} ps_items;

/* Sends each server its part of `sent`, and writes its reply over its part of `received`. */
MUST_USE muster_status ps_client_call(ps_client *self, Wire__TableCall *call, uint64_t round,
                                      const ps_items sent[2], ps_items received,
                                      muster_error *error);

#endif
