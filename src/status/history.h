/* What the page shows of a run's past, drawn from its samples, in bounded memory.
 *
 * Loss and AUC go by step, and are cut back when the run is. Throughput and its marks go by running
 * time, which leaves out the pauses between processes; that time was spent, so they stay. A
 * process that resumes has the marks since its checkpoint, but not the throughput. */
#ifndef MUSTER_STATUS_HISTORY_H
#define MUSTER_STATUS_HISTORY_H

#include "base/json.h"

#define CURVE_MAX_POINTS 512

/* A line on a chart. When it is full, neighbours are averaged. Starts as all zeros. */
typedef struct {
    struct {
        double x; /* That of the last point that was averaged into this one. */
        double y;
        uint64_t weight; /* How many points were averaged into this one. */
    } points[CURVE_MAX_POINTS];
    size_t count;
    unsigned halvings; /* How often neighbours have been averaged. */
} curve;

/* Leaves out a point that is not finite, or not beyond the last. */
void curve_add(curve *self, double x, double y);
void curve_cut_after(curve *self, double x);

#define HISTORY_STEP_CURVES 6
#define HISTORY_LATEST UINT64_MAX

typedef struct {
    curve by_step[HISTORY_STEP_CURVES];
    curve throughput;
    json_t *messages;
    json_t *checkpoints;
    json_t *plots;      /* Of the last few best validations. */
    json_t *importance; /* Of the last few ends of the run. */
    json_t *spent;      /* Seconds, by what they went on. */
    double origin;      /* The time that running time counts from. */
    double latest;      /* In running time. */
} history;

void history_init(history *self);
void history_add(history *self, const json_t *sample);
void history_rewind(history *self, uint64_t step);

/* Replaces the history with that of the lines of a metrics.jsonl that going back to `step` leaves,
 * as far as they can be read. */
void history_load(history *self, const char *name, uint64_t step);

/* Its "plots" and "importance" are those of `best_step`. While that is not known it is
 * HISTORY_LATEST, and they are those of the latest best validation. */
json_t *history_to_json(const history *self, uint64_t best_step);
void history_free(history *self);

#endif
