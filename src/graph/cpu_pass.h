/* A graph's pass over one slice on a CPU. It owns the tensors' memory, and runs the bottom
 * half a group of fields at a time. The top half needs only pass_forward() and pass_backward().
 * If the owner sets pass.call.team, both halves share their work with that team. */
#ifndef MUSTER_GRAPH_CPU_PASS_H
#define MUSTER_GRAPH_CPU_PASS_H

#include "graph/field_group.h"
#include "graph/pass.h"
#include "graph/slice.h"

/* Starts as all zeros, and can be reused. */
typedef struct {
    graph_pass pass;
    const slice *slice;      /* Borrowed. */
    size_t group_features;   /* The most features that a group may have. */
    field_group group;       /* The one that is being computed. */
    f32_array memory;        /* Of the tensors. */
    u32_array event_numbers; /* The rows and positions in pass.events. */
    f32_array lookups; /* For a team, the lookup's outputs: [features][1], then [features][dim]. */
    bool has_lookups;  /* `lookups` has been filled for this slice. */
    bool is_part;      /* It is one thread's copy of a team's pass, and reads `lookups`. */
} cpu_pass;

/* The most floats that a pass over so many rows takes, apart from the slice's values. */
size_t cpu_pass_floats(const graph *of, size_t rows);

/* The floats that each thread of a team needs of its own, for a pass over so many rows. */
size_t cpu_pass_thread_floats(const graph *of, size_t rows);

/* Makes room for a pass over `rows`. `values` is [slice_value_count()][1 + dim], and must be filled
 * and pooled before the bottom runs. */
MUST_USE muster_status cpu_pass_begin(cpu_pass *self, const graph *of, const slice *rows,
                                      float *values, const cpu_kernel *kernel, muster_error *error);

/* From the values to the tensors that the top reads. */
void cpu_pass_forward_bottom(cpu_pass *self);

/* From the gradients of those tensors to the gradients of the values, which replace the values. It
 * needs nothing from cpu_pass_forward_bottom(), so another process may have run that. */
void cpu_pass_backward_bottom(cpu_pass *self);

void cpu_pass_free(cpu_pass *self);

#endif
