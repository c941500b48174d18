/* What one party asks of a join. */
#ifndef MUSTER_JOIN_SETTINGS_H
#define MUSTER_JOIN_SETTINGS_H

#include "join/id_index.h"

/* Pointers are borrowed, and columns are named as the user spells them. */
typedef struct {
    const char *directory; /* The joined directory to write. */
    bool is_fresh;         /* Progress in the directory is dropped, and a join there is replaced. */
    bool is_leader;
    bool is_private;         /* Ids are matched by match_private(), and not by match_plain(). */
    const char *blinded_set; /* The file that a private match keeps for the next join, or NULL. */
    id_index_plan index;     /* A private match takes as much memory again as this allows. */
    int64_t window_ms;       /* The attribution window. Negative without times. */
    double negative_rate;    /* Negative if not given. The follower may leave it to the leader. */
    bool keeps_unjoined;     /* The leader's other rows follow the joined ones. */
    uint64_t seed;           /* Chooses the negatives. */
    const strings *negative_fill; /* COLUMN=VALUE, for the follower's side of a negative. */
    const strings *stats_by;   /* The join rate is reported by these, the first carried columns. */
    double sample_rate;        /* The fraction of the rows that get an event. */
    uint64_t claim_timeout_ms; /* After so long a silence, the directory's owner counts as gone. */
    pool *threads;
    job_events *events;
} join_settings;

static inline const char *join_role(const join_settings *self)
{
    return self->is_leader ? "leader" : "follower";
}

#endif
