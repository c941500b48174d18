/* The parameter servers that hold a run's shards, as its coordinator directs them.
 *
 * Two fences keep a process that was frozen from doing harm when it wakes. Each forming of the team
 * is an assignment with a higher id than any before it, and a server refuses the requests of any
 * other. Each save goes to a directory of the claim whose name is never used again. */
#ifndef MUSTER_COORDINATOR_SERVER_TEAM_H
#define MUSTER_COORDINATOR_SERVER_TEAM_H

#include "coordinator/coordinator.h"
#include "ps/client.h"
#include "ps/server.h"

typedef struct {
    job_events *events;
    size_t most_servers; /* Any more that have joined are spares. */
    uint64_t timeout_ms;
    uint64_t start_timeout_ms;
    size_t width;       /* Floats that a pull gives for each key; 0 for a program. */
    size_t dense_count; /* Dense weights; 0 for a program. */

    /* With no server to choose, the coordinator starts one in its own process. */
    struct {
        short_text name; /* For messages. */
        const cpu_kernel *kernel;
        size_t threads;
        uint64_t max_bytes;
        bool replaces_lost; /* It starts even if servers were wanted, and all that came are lost. */
    } own_server;
} server_team_settings;

/* All zeros is a team that is closed. An open one must not move. */
typedef struct {
    server_team_settings settings;
    coordinator *host;
    ps_team assignment; /* For workers. An empty host in an address is the coordinator's. */
    ps_client client;   /* The coordinator's own links to the servers. */
    ps_client writer;   /* Those of whichever thread has the servers write a snapshot. */
    uint64_t times_formed;
    bool stop_ends_calls; /* While the caller has this set, a stop ends the client's waits. */
    ps_server *own_server;
} server_team;

/* `host` must have its directory. Close the team even after a failure. */
MUST_USE muster_status server_team_open(server_team *self, coordinator *host,
                                        const server_team_settings *settings, muster_error *error);

/* Waits for the members, and makes a new assignment of the servers present. The caller then has the
 * client load their shards. */
MUST_USE muster_status server_team_form(server_team *self, const control_server_quorum *wanted,
                                        muster_error *error);

/* Has the servers, which are at `step`, take a snapshot. They may then go on, while any one thread
 * gives it to checkpoint_write(). The team is not formed again or closed until that returns. */
MUST_USE muster_status server_team_snapshot(server_team *self, uint64_t step, snapshot_source *out,
                                            muster_error *error);

void server_team_close(server_team *self);

#endif
