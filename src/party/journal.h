/* What a private join keeps across restarts: its secret, and the rounds that are durable. */
#ifndef MUSTER_PARTY_JOURNAL_H
#define MUSTER_PARTY_JOURNAL_H

#include "net/key.h"
#include "party/sorter.h"

typedef enum {
    LIST_OURS,
    LIST_THEIRS,
    LIST_COUNT,
} list_side;

/* Starts as all zeros. */
typedef struct {
    path directory;
    secret_key secret;
    phrase attempt;      /* A random name for the secret, which may cross. */
    phrase peer_attempt; /* That of the peer's secret, which the lists were made with. */
    uint64_t fingerprint;
    uint64_t rounds;
    file lists[LIST_COUNT]; /* The ids of each side, blinded by both, in shuffled order. */
} journal;

/* Goes on from what is in `directory` if that is for the same input, and otherwise starts afresh
 * with a new secret. Close it even after a failure. */
MUST_USE muster_status journal_open(journal *self, const char *directory, uint64_t fingerprint,
                                    muster_error *error);

/* Syncs the lists, and then records `peer_attempt` and `rounds`. */
MUST_USE muster_status journal_save(journal *self, muster_error *error);

void journal_close(journal *self);

/* Deletes the secret in `directory`, if there is one, and with it all use of the rest. */
void journal_forget(const char *directory);

#endif
