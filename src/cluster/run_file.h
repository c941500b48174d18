/* RUN/run.json and RUN/run.key, by which others find a run's coordinator and prove that
 * they may. */
#ifndef MUSTER_CLUSTER_RUN_FILE_H
#define MUSTER_CLUSTER_RUN_FILE_H

#include "checkpoint/claim.h"
#include "net/address.h"
#include "net/key.h"

#define RUN_FILE_NAME "run.json"
#define RUN_KEY_NAME "run.key"

typedef enum {
    RUN_RUNNING, /* Or it was, when its coordinator was killed. */
    RUN_FINISHED,
    RUN_STOPPED,
    RUN_FAILED,
} run_state;

typedef struct {
    short_text id;
    uint64_t generation;
    run_state state;
    uint64_t step; /* At the end. */
    endpoint address;
    short_text host;
    uint64_t pid;
    short_text job; /* MUSTER_JOB_ID of the coordinator, or empty. */
} run_record;

const char *run_state_name(run_state state);

/* A file that is missing, unreadable or not whole is MUSTER_DAMAGED, and one of a later format
 * MUSTER_INVALID. Sees what another host has just written. */
MUST_USE muster_status run_file_read(const char *run, run_record *out, muster_error *error);
MUST_USE muster_status run_file_write(const claim *owner, const run_record *record,
                                      muster_error *error);

/* Reads the run's key, making it first if there is none. It outlasts resumes and --fresh, so that
 * copies of it on other machines stay good. */
MUST_USE muster_status run_key_provide(const claim *owner, secret_key *out, muster_error *error);

#endif
