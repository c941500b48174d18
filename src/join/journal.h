/* What a private join keeps across restarts: its secret, and the rounds that are durable. */
#ifndef MUSTER_JOIN_JOURNAL_H
#define MUSTER_JOIN_JOURNAL_H

#include "base/job_events.h"
#include "base/sorter.h"
#include "net/key.h"

typedef enum {
    LIST_OURS,
    LIST_THEIRS,
    LIST_COUNT,
} list_side;

/* The ids of one side, blinded by both, in shuffled order. Each is a wide_key. */
typedef struct {
    file file;
    uint64_t count;    /* How many ids, from the first on, were saved. */
    uint64_t checksum; /* Of the ids that were saved. */
} journal_list;

/* Starts as all zeros. */
typedef struct {
    path directory;
    secret_key secret;
    short_text attempt;      /* A random name for the secret, which may cross. */
    short_text peer_attempt; /* That of the peer's secret, which the lists were made with. */
    uint64_t fingerprint;    /* Of the input that the lists were made from. */
    uint64_t rounds;         /* How many are complete. */
    journal_list lists[LIST_COUNT];
} journal;

/* Goes on from what is in `directory` if that is for the same input, and otherwise starts afresh
 * with a new secret. So it does after damage, with a warning, but a file that cannot be read is an
 * error. Close it even after a failure. */
MUST_USE muster_status journal_open(journal *self, const char *directory, uint64_t fingerprint,
                                    job_events *events, muster_error *error);

/* Syncs the lists, and then records `peer_attempt`, `rounds`, and a checksum of the first `counts`
 * ids of each list. */
MUST_USE muster_status journal_save(journal *self, const uint64_t counts[LIST_COUNT],
                                    muster_error *error);

/* Closes the lists, and wipes the secret from memory. */
void journal_close(journal *self);

/* Deletes the journal in `directory`, if there is one. */
void journal_forget(const char *directory);

/* Whether a journal has a file called `name`. */
bool journal_owns_name(const char *name);

/* Whether the names in a directory include those of a whole journal. */
bool journal_is_among(const strings *names);

#endif
