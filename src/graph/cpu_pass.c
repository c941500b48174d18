#include "graph/cpu_pass.h"

#include <string.h>

#define GROUP_FLOATS ((size_t)16 << 10) /* What a group's features may take of the cache. */
#define LOOKUP_NODE 0
#define LOOKUP_OUTPUTS 2 /* They are the first tensors, and the only ones that are PER_FEATURE. */
/* Fields differ in their work, so a team balances best with several parts for each thread. */
#define BACKWARD_PARTS_PER_THREAD 8
/* With no linear layer, a part of fewer fields would wait for its own additions. */
#define LEAST_PART_FIELDS 4

/* The units of the widest linear layer in the bottom. */
static size_t most_units(const graph *of)
{
    size_t units = 0;
    for (const graph_node *node = of->nodes; node < of->nodes + of->node_count; node++) {
        units = MAX(units, node->op == OP_FIELD_LINEAR ? node->units : 0);
    }
    return units;
}

/* The scratch that the bottom's linear layers need for each feature. */
static size_t strip_width(const graph *of)
{
    return MIN(most_units(of), STRIP_UNITS);
}

/* A group holds at least one field, which may have a feature for each row. */
static size_t group_features(const graph *of, size_t rows, size_t strip)
{
    return MIN(rows * of->fields, MAX(rows, GROUP_FLOATS / (1 + of->dim + strip)));
}

size_t cpu_pass_floats(const graph *of, size_t rows)
{
    const size_t strip = strip_width(of);
    pass_sizes sizes = {.rows = rows, .features = group_features(of, rows, strip)};
    for (size_t i = 0; i < of->sequences; i++) {
        sizes.events[i] = rows * SEQUENCE_MAX_EVENTS;
    }
    const size_t event_numbers = 2 * of->sequences * rows * SEQUENCE_MAX_EVENTS;
    return PASS_ALIGNMENT + pass_floats(of, &sizes) + sizes.features * strip + event_numbers;
}

size_t cpu_pass_thread_floats(const graph *of, size_t rows)
{
    const size_t strip = strip_width(of);
    size_t floats =
        round_up(group_features(of, rows, strip), PASS_ALIGNMENT) * (1 + of->dim + strip);
    for (const graph_node *node = of->nodes; node < of->nodes + of->node_count; node++) {
        floats += node->op == OP_FIELD_LINEAR ? round_up(rows * node->units, PASS_ALIGNMENT) : 0;
    }
    return floats;
}

/* Fills pass.events and sizes->events for the sequences that the graph reads. */
static muster_status list_events(cpu_pass *self, const graph *of, const slice *rows,
                                 pass_sizes *sizes, muster_error *error)
{
    size_t total = 0;
    for (size_t i = 0; i < of->sequences; i++) {
        if (rows->sequences[i].starts.at == NULL) {
            return FAIL(error, MUSTER_DAMAGED,
                        "the model reads a sequence that its rows do not have");
        }
        sizes->events[i] = rows->sequences[i].events.count;
        total += sizes->events[i];
    }
    TRY(ARRAY_RESERVE(&self->event_numbers, 2 * total + 1, error));
    uint32_t *numbers = self->event_numbers.at;
    for (size_t i = 0; i < of->sequences; i++) {
        const slice_sequence *from = &rows->sequences[i];
        uint32_t *event_rows = numbers;
        uint32_t *positions = numbers + sizes->events[i];
        numbers += 2 * sizes->events[i];
        for (uint32_t row = 0; row < rows->rows; row++) {
            const uint32_t end = from->starts.at[row + 1];
            for (uint32_t event = from->starts.at[row]; event < end; event++) {
                event_rows[event] = row;
                positions[event] = MIN(end - 1 - event, SEQUENCE_MAX_EVENTS - 1);
            }
        }
        self->pass.events[i] = (event_list){.starts = from->starts.at,
                                            .items = from->events.at,
                                            .rows = event_rows,
                                            .positions = positions,
                                            .own_items = from->own_items.at};
    }
    return MUSTER_OK;
}

muster_status cpu_pass_begin(cpu_pass *self, const graph *of, const slice *rows, float *values,
                             const cpu_kernel *kernel, muster_error *error)
{
    const size_t strip = strip_width(of);
    const size_t features = group_features(of, rows->rows, strip);
    pass_sizes sizes = {.rows = rows->rows, .features = features};
    TRY(list_events(self, of, rows, &sizes, error));
    const size_t tensor_floats = pass_floats(of, &sizes);
    TRY(ARRAY_RESERVE(&self->memory, PASS_ALIGNMENT + tensor_floats + features * strip, error));
    /* Only a team touches this memory. */
    TRY(ARRAY_RESERVE(&self->lookups, strip > 0 ? rows->places.count * (1 + of->dim) : 0, error));
    self->has_lookups = false;
    float *aligned = self->memory.at + -(uintptr_t)self->memory.at / sizeof(float) % PASS_ALIGNMENT;
    pass_begin(&self->pass, of, &sizes, aligned);
    self->pass.call.kernel = kernel;
    self->pass.call.group = &self->group;
    self->slice = rows;
    self->group_features = features;
    self->group.features.values = values;
    self->group.features.dim = of->dim;
    self->group.strip = aligned + tensor_floats;
    return MUSTER_OK;
}

/* Makes the lookup's outputs those in `lookups`, from feature number `first` on. */
static void point_at_lookups(cpu_pass *self, size_t first)
{
    self->pass.values[0] = self->lookups.at + first;
    self->pass.values[1] =
        self->lookups.at + self->slice->places.count + first * self->pass.graph->dim;
}

/* Makes the group that begins at field `first` the current one, and gives the field after it, which
 * is at most `limit`. */
static size_t take_group(cpu_pass *self, size_t first, size_t limit)
{
    const slice *rows = self->slice;
    const uint32_t *starts = rows->feature_starts.at;
    size_t end = first + 1;
    while (end < limit && starts[end + 1] - starts[first] <= self->group_features) {
        end++;
    }
    field_group *group = &self->group;
    group->first_field = first;
    group->starts = starts + first;
    group->cells = (kernel_cells){.refs = rows->refs.at + first * rows->stride,
                                  .stride = rows->stride,
                                  .fields = end - first,
                                  .rows = rows->rows,
                                  .first = starts[first]};
    group->features.places = rows->places.at + starts[first];
    group->features.count = starts[end] - starts[first];
    return end;
}

/* Gives the current group the outputs of its lookup. */
static void look_up_group(cpu_pass *self)
{
    if (self->is_part) {
        point_at_lookups(self, self->group.starts[0]);
    } else {
        pass_forward_node(&self->pass, LOOKUP_NODE);
    }
}

static void forward_fields(cpu_pass *self)
{
    const graph *of = self->pass.graph;
    for (size_t field = 0; field < of->fields;) {
        field = take_group(self, field, of->fields);
        look_up_group(self);
        for (size_t index = LOOKUP_NODE + 1; index < of->node_count; index++) {
            const op_definition *op = OPS[of->nodes[index].op];
            if (op_is_bottom(op) && !op->reads_items) {
                pass_forward_node(&self->pass, index);
            }
        }
    }
}

static void backward_fields(cpu_pass *self, range fields)
{
    const graph *of = self->pass.graph;
    bool reads_features = false;
    for (const graph_node *node = of->nodes; node < of->nodes + of->node_count; node++) {
        reads_features |= op_is_bottom(OPS[node->op]) && OPS[node->op]->backward_reads_input;
    }
    for (size_t field = fields.begin; field < fields.end;) {
        field = take_group(self, field, fields.end);
        if (reads_features) { /* Each group's lookup has overwritten the one before. */
            look_up_group(self);
        }
        pass_backward(&self->pass, GRAPH_BOTTOM);
    }
}

/* The bottom half of a pass, in parts for its team. */
typedef struct {
    const cpu_pass *whole;
    size_t parts;
} divided_pass;

/* Makes `own` a pass with the tensors of `whole`, but whose groups lie in a thread's own memory.
 * Returns the rest of that memory. */
static float *copy_for_thread(const cpu_pass *whole, size_t thread, cpu_pass *own)
{
    const slice_team *with = whole->pass.call.team;
    const size_t features = round_up(whole->group_features, PASS_ALIGNMENT);
    float *memory = with->scratch + thread * with->scratch_floats;
    *own = *whole;
    own->is_part = true;
    own->pass.call.group = &own->group;
    for (tensor_id id = 0; id < LOOKUP_OUTPUTS; id++) {
        own->pass.gradients[id] = memory;
        memory += features * own->pass.graph->tensors[id].width;
    }
    own->group.strip = memory;
    return memory + features * strip_width(own->pass.graph);
}

static void lookup_part(void *context, size_t index, size_t thread)
{
    const divided_pass *work = context;
    const u32_array *places = &work->whole->slice->places;
    const range features =
        team_share((team_part){.index = index, .count = work->parts}, places->count);
    cpu_pass own;
    copy_for_thread(work->whole, thread, &own);
    own.group.features.places = places->at + features.begin;
    own.group.features.count = features.end - features.begin;
    point_at_lookups(&own, features.begin);
    pass_forward_node(&own.pass, LOOKUP_NODE);
}

/* Every part of a forward pass reads every feature, so a team first looks them all up once. */
static void look_up_together(cpu_pass *self, const slice_team *with)
{
    if (!self->has_lookups) {
        team_run(with, with->size, lookup_part,
                 &(divided_pass){.whole = self, .parts = with->size});
    }
    self->has_lookups = true;
}

/* Sets the part's own columns of a layer's output to those of `from`, or to zero if it is NULL. */
static void set_columns(const cpu_pass *part, const graph_node *layer, float *to, const float *from)
{
    const range columns = field_group_columns(&part->group, layer->ordinal, layer->units);
    const size_t size = (columns.end - columns.begin) * sizeof *to;
    for (size_t row = 0, at = columns.begin; row < part->slice->rows; row++, at += layer->units) {
        if (from != NULL) {
            memcpy(to + at, from + at, size);
        } else {
            memset(to + at, 0, size);
        }
    }
}

/* Every group adds to every row of a layer's output. If threads did that side by side, each core
 * would keep prefetching the others' cache lines. So a part sums in its own memory. */
static void forward_part(void *context, size_t index, size_t thread)
{
    const divided_pass *work = context;
    const graph *of = work->whole->pass.graph;
    cpu_pass own;
    float *memory = copy_for_thread(work->whole, thread, &own);
    own.group.part = (team_part){.index = index, .count = work->parts};
    for (const graph_node *node = of->nodes; node < of->nodes + of->node_count; node++) {
        if (node->op == OP_FIELD_LINEAR) {
            own.pass.values[node->outputs[0]] = memory;
            set_columns(&own, node, memory, NULL);
            memory += round_up(own.slice->rows * node->units, PASS_ALIGNMENT);
        }
    }
    forward_fields(&own);
    for (const graph_node *node = of->nodes; node < of->nodes + of->node_count; node++) {
        if (node->op == OP_FIELD_LINEAR) {
            const tensor_id y = node->outputs[0];
            set_columns(&own, node, work->whole->pass.values[y], own.pass.values[y]);
        }
    }
}

static void backward_part(void *context, size_t index, size_t thread)
{
    const divided_pass *work = context;
    const size_t fields = work->whole->pass.graph->fields;
    cpu_pass own;
    copy_for_thread(work->whole, thread, &own);
    backward_fields(&own,
                    (range){fields * index / work->parts, fields * (index + 1) / work->parts});
}

void cpu_pass_forward_bottom(cpu_pass *self)
{
    const graph *of = self->pass.graph;
    /* Every part reads every feature. With no linear layer, that takes as long as the work. */
    const slice_team *with = most_units(of) > 0 ? self->pass.call.team : NULL;
    for (tensor_id id = 0; id < of->tensor_count; id++) {
        const op_definition *op = tensor_producer(of, id);
        if (op->sums_fields && (with == NULL || op != &FIELD_LINEAR)) {
            memset(self->pass.values[id], 0,
                   self->slice->rows * of->tensors[id].width * sizeof(float));
        }
    }
    if (with != NULL) {
        look_up_together(self, with);
        /* Every part goes through every cell, so more parts than these would gain nothing. */
        const size_t most = MAX(STRIP_UNITS, most_units(of)) / TEAM_GRAIN;
        divided_pass work = {.whole = self, .parts = MIN(with->size, most)};
        team_run(with, work.parts, forward_part, &work);
    } else {
        forward_fields(self);
    }
    pass_forward(&self->pass, GRAPH_ITEMS);
}

/* Into how many parts the team divides the bottom's backward pass. */
static size_t backward_parts(const graph *of, const slice_team *with)
{
    if (with == NULL || of->dim == 0) {
        return 1;
    }
    return MIN(most_units(of) > 0 ? of->fields : of->fields / LEAST_PART_FIELDS,
               BACKWARD_PARTS_PER_THREAD * with->size);
}

void cpu_pass_backward_bottom(cpu_pass *self)
{
    const size_t fields = self->pass.graph->fields;
    const slice_team *with = self->pass.call.team;
    divided_pass work = {.whole = self, .parts = backward_parts(self->pass.graph, with)};
    if (work.parts > 1) {
        if (most_units(self->pass.graph) > 0) { /* Only those layers read the features again. */
            look_up_together(self, with);
        }
        team_run(with, work.parts, backward_part, &work);
    } else {
        backward_fields(self, (range){0, fields});
    }
    pass_backward(&self->pass, GRAPH_ITEMS);
}

void cpu_pass_free(cpu_pass *self)
{
    free(self->memory.at);
    free(self->event_numbers.at);
    free(self->lookups.at);
    self->memory = self->lookups = (f32_array){0};
    self->event_numbers = (u32_array){0};
}
