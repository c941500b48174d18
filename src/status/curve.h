/* A line on a chart, in bounded memory: when it is full, neighbours are averaged. */
#ifndef MUSTER_STATUS_CURVE_H
#define MUSTER_STATUS_CURVE_H

#include "base/json.h"

#define CURVE_MAX_POINTS 512

/* Starts as all zeros. */
typedef struct {
    struct {
        double x; /* The last of those that it stands for. */
        double y;
        uint64_t weight;
    } points[CURVE_MAX_POINTS];
    size_t count;
    unsigned halvings;
} curve;

/* Leaves out a point that is not finite, or not beyond the last. */
void curve_add(curve *self, double x, double y);
void curve_cut_after(curve *self, double x);

/* An array of [x, y]. */
json_t *curve_to_json(const curve *self);

#endif
