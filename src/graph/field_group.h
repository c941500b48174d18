/* A few neighbouring fields of a slice. On a CPU the bottom of a graph runs once for each group, so
 * that its per-feature tensors stay in the cache. No sum's order depends on the grouping. */
#ifndef MUSTER_GRAPH_FIELD_GROUP_H
#define MUSTER_GRAPH_FIELD_GROUP_H

#include "graph/team.h"
#include "kernel/kernel.h"

/* field_linear works on so many of its units at a time, for the same reason. */
#define STRIP_UNITS ((size_t)64)

typedef struct field_group {
    size_t first_field;
    kernel_cells cells;       /* The group's fields, and which feature each of their cells holds. */
    const uint32_t *starts;   /* [cells.fields + 1] each field's first feature in the slice */
    kernel_features features; /* Where the values of the group's features are. */
    float *strip;             /* [features][at most STRIP_UNITS] scratch */
    team_part part;           /* Of each output, what a forward pass computes. */
} field_group;

/* The columns that a forward pass computes of the field_linear node with this ordinal. Dividing by
 * columns repeats no product. Layers that are too narrow to divide go to the parts in turn. */
static inline range field_group_columns(const field_group *self, size_t ordinal, size_t units)
{
    team_part part = self->part;
    part.index = (part.index + ordinal) % MAX(part.count, 1);
    return team_share(part, units);
}

#endif
