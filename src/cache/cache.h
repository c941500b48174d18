/* The encoded input that a run keeps in its directory, for workers to read and for a rerun to use
 * in place of the input.
 *
 * It is only ever a copy. It is used whole or not at all, no byte of it is used unchecked, and a
 * run that cannot write it or use it reads its input and gives the same model. So it is not synced.
 * It is drafted in the run's claim, and takes the place of an older one only once the run has been
 * accepted. */
#ifndef MUSTER_CACHE_CACHE_H
#define MUSTER_CACHE_CACHE_H

#include "cache/encoded_input.h"
#include "cache/event_record.h"
#include "checkpoint/claim.h"
#include "input/stamp.h"

typedef enum {
    CACHE_OFF,
    CACHE_AUTO, /* Only a large input is kept. */
    CACHE_ON,
} cache_mode;

/* All zeros keeps nothing. */
typedef struct {
    cache_mode mode;
    bool verifies_input; /* The input is read even if it seems to be what was kept. */
    bool has_readers;    /* Workers would read their own rows from it. */
    bool has_trials;     /* Workers would run trials on it, however small it is. */
    uint64_t flags;      /* A hash of the flags that say how the input is read. */
    /* Takes the run's claim, unless it has been taken, and points *out at it. */
    muster_status (*take_claim)(void *context, const claim **out, muster_error *error);
    void *context; /* The first argument of `take_claim`. */
} cache_settings;

typedef enum {
    CACHE_UNUSED,  /* The run has its rows to itself. */
    CACHE_DRAFTED, /* Its segments are in `draft`. */
    CACHE_KEPT,    /* They are in the run's directory. */
} cache_state;

/* Starts as all zeros, and must not move once it is open. */
typedef struct {
    cache_settings settings;
    const char *run;
    pool *threads;
    event_record record; /* The input is read with its `events`. */
    input_stamp stamp;   /* The caller adds every file that the run reads. */
    uint64_t key;        /* A hash of all else that the rows depend on. */
    uint64_t ends;       /* Of the stamp's files, once there is a draft. */
    cache_state state;
    bool is_temporary;   /* It is kept only for the workers, until the run ends. */
    const claim *owner;  /* NULL until there is a draft, or the run is accepted. */
    path draft;          /* A directory. */
    tensor_list tensors; /* What a feature store that was kept borrows from. */
} input_cache;

/* Borrows `run`, and the threads and events of `reading`. */
void cache_open(input_cache *self, const cache_settings *settings, const char *run,
                const input_settings *reading);

/* Adds to what the rows depend on. */
void cache_depend_on(input_cache *self, const void *data, size_t size);

/* If the run's directory has this very input, fills the parts of `out`, which are all zeros, says
 * again what reading it said, and sets the state to CACHE_KEPT. */
MUST_USE muster_status cache_reuse(input_cache *self, const encoded_input *out,
                                   muster_error *error);

/* For a worker: fills the parts of `out`, which are all zeros, with what the coordinator has kept.
 * The state stays CACHE_UNUSED. */
MUST_USE muster_status cache_read_kept(input_cache *self, const encoded_input *out,
                                       muster_error *error);

/* Once the input is known to have about so many rows, of at least `row_words` each: begins a draft
 * if they are to be kept. */
MUST_USE muster_status cache_begin(input_cache *self, uint64_t rows, uint64_t row_words,
                                   muster_error *error);

/* Gives the draft up, and warns of `cause`. Segments that are open can still be read. */
void cache_abandon(input_cache *self, const muster_error *cause);

/* Once the run is accepted and has its claim: commits a draft of `from`, or removes what an earlier
 * run kept if this one does not use it. Later calls do nothing. */
MUST_USE muster_status cache_settle(input_cache *self, const claim *owner,
                                    const encoded_input *from, muster_error *error);

/* The memory that it owns. */
uint64_t cache_resident_bytes(const input_cache *self);

/* Removes a draft, and what no rerun could use. Call it before the claim is released. */
void cache_close(input_cache *self);

#endif
