/* Who is in the run, and who has reached its exit barrier. No I/O.
 *
 * A name has at most one entry, so a member that is restarted counts once. An id is never used
 * again, so nothing that an earlier process did under that name can be taken for the new one's. */
#ifndef MUSTER_CLUSTER_ROSTER_H
#define MUSTER_CLUSTER_ROSTER_H

#include "base/array.h"
#include "base/text.h"

#include <stdatomic.h>

#define EXIT_BARRIER_NAME "exit"

/* These numbers are sent. */
typedef enum {
    ROLE_WORKER = 1,
    ROLE_SERVER = 2,
    ROLE_COORDINATOR = 3,
} member_role;

typedef struct {
    uint64_t id; /* From 1, and 0 until it joins. */
    member_role role;
    short_text name;
    bool holds_shards;
    bool has_arrived; /* At the exit barrier. */
} roster_entry;

/* All zeros is an empty roster. */
typedef struct {
    ARRAY(roster_entry *) members; /* Borrowed, in order of joining. */
    uint64_t last_id;
    atomic_bool has_lost_shards; /* A member that held some has left. The owner resets it. */
} roster;

const char *role_name(member_role role);

/* Adds `joining`, whose name must be free, and sets its id. It must stay in place until
 * it leaves. */
MUST_USE muster_status roster_join(roster *self, roster_entry *joining, muster_error *error);

/* An id that is not on the roster is ignored. */
void roster_leave(roster *self, uint64_t id);

/* The member with that id, or NULL. */
roster_entry *roster_find(const roster *self, uint64_t id);

/* The member with that name, or NULL. */
roster_entry *roster_find_name(const roster *self, const char *name);

size_t roster_count(const roster *self, member_role role);

/* Notes a member's arrival at a barrier, if that is the exit barrier of `run_generation`. */
void roster_arrive(roster_entry *member, const char *barrier, uint64_t generation,
                   uint64_t run_generation);

/* How many members have not reached the exit barrier. Lists their names, as far as they fit. */
size_t roster_list_absent(const roster *self, char *names, size_t capacity);

void roster_free(roster *self);

#endif
