/* Keeps what reading the input has to say, such as the table of columns and every warning, so that
 * a run that does not read it can say the same. */
#ifndef MUSTER_CACHE_EVENT_RECORD_H
#define MUSTER_CACHE_EVENT_RECORD_H

#include "base/job_events.h"

/* All zeros can be freed. It must not move once it is open. */
typedef struct {
    job_events events;    /* For the reading. All is passed on to `outer`, whose stop it obeys. */
    job_events *outer;    /* Borrowed. */
    pthread_mutex_t lock; /* Guards `kept`. */
    json_t *kept;         /* [kind, fields] for each event but those of progress. */
} event_record;

void event_record_open(event_record *self, job_events *outer);

/* Sends the events that another record has kept. */
void event_record_replay(const json_t *kept, job_events *to);

void event_record_free(event_record *self);

#endif
