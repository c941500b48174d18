/* A pass over the training rows that makes the log of each user's events. It must end before any
 * row gets its history, since the input may be in any order. */
#ifndef MUSTER_FEATURE_STORE_EVENT_INPUT_H
#define MUSTER_FEATURE_STORE_EVENT_INPUT_H

#include "feature_store/feature_store.h"

/* Everything is borrowed. */
typedef struct {
    /* Those with which the rows will be loaded, so that the same rows are found to be bad. */
    encoder_settings encoding;
    const feature_store *earlier; /* That of the model of --init-from, or NULL. */
    uint64_t expected_rows;       /* For reports of progress. */
    uint64_t sorting_bytes;       /* The memory for sorting. */
    uint64_t borrowed_bytes;      /* The part of that which the input's own memory gives up. */
    event_storage storage;        /* Where the log may keep its events. */
    bool warns_if_empty; /* The input is the whole log, so without events no row has a history. */
} event_input_plan;

/* Fills the event log of the prepared `store`. A row is an event if it has a user and an item and,
 * where the first head is a label, if that is at least 0.5. A retrieval model's store also gets its
 * names and its items' popularity, and keeps its events in memory whatever `storage` says. */
MUST_USE muster_status event_input_read(feature_store *store, const input *from,
                                        const event_input_plan *plan, muster_error *error);

#endif
