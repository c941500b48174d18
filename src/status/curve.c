#include "status/curve.h"

static void absorb(curve *self, size_t index, double x, double y, uint64_t weight)
{
    const uint64_t total = self->points[index].weight += weight;
    self->points[index].x = x;
    self->points[index].y += (y - self->points[index].y) * (double)weight / (double)total;
}

static void halve(curve *self)
{
    self->count /= 2;
    self->halvings++;
    for (size_t i = 0; i < self->count; i++) {
        const size_t next = 2 * i + 1;
        self->points[i] = self->points[2 * i];
        absorb(self, i, self->points[next].x, self->points[next].y, self->points[next].weight);
    }
}

void curve_add(curve *self, double x, double y)
{
    const bool is_empty = self->count == 0;
    if (!isfinite(y) || (!is_empty && x <= self->points[self->count - 1].x)) {
        return;
    }
    if (!is_empty && self->points[self->count - 1].weight < UINT64_C(1) << self->halvings) {
        absorb(self, self->count - 1, x, y, 1);
        return;
    }
    if (self->count == CURVE_MAX_POINTS) {
        halve(self);
    }
    self->points[self->count].x = x;
    self->points[self->count].y = y;
    self->points[self->count++].weight = 1;
}

void curve_cut_after(curve *self, double x)
{
    while (self->count > 0 && self->points[self->count - 1].x > x) {
        self->count--;
    }
}

json_t *curve_to_json(const curve *self)
{
    json_t *points = json_array();
    for (size_t i = 0; i < self->count; i++) {
        json_array_append_new(points, json_pack("[ff]", self->points[i].x, self->points[i].y));
    }
    return points;
}
