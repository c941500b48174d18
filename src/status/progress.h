/* How far a job is, how fast it goes, and how long it has stood still. Time is an argument. */
#ifndef MUSTER_STATUS_PROGRESS_H
#define MUSTER_STATUS_PROGRESS_H

#include "base/json.h"
#include "base/text.h"

/* One stage of a job, such as reading or training. */
typedef struct {
    short_text name;
    uint64_t done;
    uint64_t total;      /* 0 if it is not known. */
    uint64_t first_done; /* `done` in the stage's first event. */
    uint64_t first_ns;   /* The time of that event. */
} progress_stage;

typedef struct {
    progress_stage stage;
    progress_stage before; /* Kept so that training has its rate again after a validation. */
    uint64_t moved_ns;     /* When the job last advanced. */
    uint64_t rows;         /* Of all stages. */
} progress;

/* The progress of a job that begins now. */
static inline progress progress_make(uint64_t now_ns)
{
    return (progress){.moved_ns = now_ns};
}

/* Takes an event that job_events_progress() sent. */
void progress_update(progress *self, const json_t *event, uint64_t now_ns);

/* `stage`, `done`, `total`, `idle_seconds`, and `seconds_left`, which may be null. */
json_t *progress_to_json(const progress *self, uint64_t now_ns);

#endif
