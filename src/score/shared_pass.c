#include "score/shared_pass.h"

/* Whether the nodes that work on fields write this tensor for the top half to read. */
static bool is_bottom_output(const graph *of, tensor_id id)
{
    return of->tensors[id].axis == PER_ROW && tensor_producer(of, id)->input_axis == PER_FEATURE;
}

/* Looks up the values of `rows`, and makes room for a pass over them, as compute_slice()
 * does. `scales` has one for each field of `layout`. */
static muster_status begin_slice(const engine *with, slice_workspace *work,
                                 const row_layout *layout, const float *scales,
                                 const uint64_t *const *rows, size_t count, muster_error *error)
{
    const graph *of = &with->plan.graph;
    params *weights = (params *)&with->model->params; /* Pulling from a model changes nothing. */
    f32_array *values = &work->gradients.sparse;
    const dropout_draws no_dropout = {.rate = 0};
    key_list *keys = &work->gradients.list;
    TRY(slice_build(&work->slice, layout, no_dropout, rows, count, keys, error));
    TRY(ARRAY_RESERVE(values, slice_value_count(&work->slice) * (1 + of->dim), error));
    TRY(cpu_pass_begin(&work->cpu, of, &work->slice, values->at, with->kernel, error));
    TRY(weights->pull(weights, (slice_tag){0}, keys, values->at, &work->cpu.pass.dense, error));
    slice_pool(&work->slice, with->kernel, values->at, 1 + of->dim);
    slice_weigh_fields(&work->slice, of->has_field_scales ? scales : NULL, values->at, 1 + of->dim);
    work->cpu.pass.call.dropout = no_dropout;
    return MUSTER_OK;
}

/* Adds the slice's field number `index`, which is the graph's `number`, to the bottom's outputs. */
static void forward_field(cpu_pass *self, size_t index, size_t number)
{
    const slice *rows = self->slice;
    const uint32_t *starts = rows->feature_starts.at + index;
    field_group *group = &self->group;
    group->first_field = number;
    group->starts = starts;
    group->cells = (kernel_cells){.refs = rows->refs.at + index * rows->stride,
                                  .stride = rows->stride,
                                  .fields = 1,
                                  .rows = rows->rows,
                                  .first = starts[0]};
    group->features.places = rows->places.at + starts[0];
    group->features.count = starts[1] - starts[0];
    pass_forward(&self->pass, GRAPH_BOTTOM);
}

/* Sets `layout`, `fields` and `scales`. Up to the first sequence, a column's number is
 * its field's. */
static muster_status list_own_fields(shared_pass *self, const engine *with, muster_error *error)
{
    const row_layout *whole = &with->plan.layout;
    row_layout *own = &self->layout;
    *own = (row_layout){.sequences = whole->sequences, .items = whole->items};
    size_t *const counts[] = {[SECTION_SINGLES] = &own->singles,
                              [SECTION_SMOOTHS] = &own->smooths,
                              [SECTION_VECTORS] = &own->vectors,
                              [SECTION_MULTIS] = &own->multis};
    const size_t first_sequence = with->columns.all.count - whole->sequences;
    self->fields.count = self->numerics.count = 0;
    for (uint32_t number = 0; number < row_fields(whole); number++) {
        if (number < first_sequence && self->is_shared.at[number]) {
            continue;
        }
        if (with->plan.graph.has_field_scales) {
            self->scales[self->fields.count] = with->plan.graph.field_scales[number];
        }
        TRY(ARRAY_APPEND(&self->fields, &number, 1, error));
        if (number >= first_sequence) {
            continue;
        }
        const row_column *column = &with->columns.all.at[number];
        const row_section section = field_section(column->field);
        ++*counts[section];
        own->vector_words += section == SECTION_VECTORS ? column->words : 0;
        if (section == SECTION_SMOOTHS || section == SECTION_VECTORS) {
            TRY(ARRAY_APPEND(&self->numerics, &whole->numerics[number - whole->singles], 1, error));
        }
    }
    own->numerics = self->numerics.at;
    return MUSTER_OK;
}

muster_status shared_pass_begin(shared_pass *self, const engine *with, engine_workspace *work,
                                const uint64_t *row, muster_error *error)
{
    const graph *of = &with->plan.graph;
    cpu_pass *cpu = &work->slice.cpu;
    TRY(list_own_fields(self, with, error));
    TRY(begin_slice(with, &work->slice, &with->plan.layout, of->field_scales, &row, 1, error));
    for (tensor_id id = 0; id < of->tensor_count; id++) {
        if (is_bottom_output(of, id)) {
            memset(cpu->pass.values[id], 0, of->tensors[id].width * sizeof(float));
        }
    }
    for (size_t number = 0; number < with->columns.all.count; number++) {
        if (self->is_shared.at[number]) {
            forward_field(cpu, number, number);
        }
    }
    self->shares.count = 0;
    for (tensor_id id = 0; id < of->tensor_count; id++) {
        if (is_bottom_output(of, id)) {
            TRY(ARRAY_APPEND(&self->shares, cpu->pass.values[id], of->tensors[id].width, error));
        }
    }
    return MUSTER_OK;
}

/* Sets `words` to the rows of `whole` without their shared cells. */
static muster_status drop_shared_cells(shared_pass *self, const row_columns *columns,
                                       const u64_array *whole, muster_error *error)
{
    TRY(ARRAY_RESERVE(&self->words, whole->count, error));
    uint64_t *to = self->words.at;
    for (const uint64_t *from = whole->at; from < whole->at + whole->count;) {
        uint64_t *row = to++;
        from++;
        for (size_t i = 0; i < columns->all.count; i++) {
            const size_t words = columns->all.at[i].words;
            const uint64_t *end = from + (words > 0 ? words : 1 + *from);
            for (; !self->is_shared.at[i] && from < end; from++) {
                *to++ = *from;
            }
            from = end;
        }
        *row = row_header((size_t)(to - row), false, 1);
    }
    self->words.count = (size_t)(to - self->words.at);
    return MUSTER_OK;
}

muster_status shared_pass_compute(shared_pass *self, const engine *with, engine_workspace *work,
                                  const u64_array *words, muster_error *error)
{
    const graph *of = &with->plan.graph;
    cpu_pass *cpu = &work->slice.cpu;
    TRY(drop_shared_cells(self, &with->columns, words, error));
    TRY(engine_list_rows(with, work, &self->words, error));
    const size_t rows = work->rows.count;
    TRY(begin_slice(with, &work->slice, &self->layout, self->scales, work->rows.at, rows, error));
    const float *share = self->shares.at;
    for (tensor_id id = 0; id < of->tensor_count; id++) {
        const size_t width = is_bottom_output(of, id) ? of->tensors[id].width : 0;
        for (size_t row = 0; width > 0 && row < rows; row++) {
            memcpy(cpu->pass.values[id] + row * width, share, width * sizeof *share);
        }
        share += width;
    }
    for (size_t i = 0; i < self->fields.count; i++) {
        forward_field(cpu, i, self->fields.at[i]);
    }
    pass_forward(&cpu->pass, GRAPH_ITEMS);
    pass_forward(&cpu->pass, GRAPH_TOP);
    memcpy(work->logits.at, cpu->pass.values[of->logit], rows * graph_heads(of) * sizeof(float));
    return MUSTER_OK;
}

void shared_pass_free(shared_pass *self)
{
    free(self->is_shared.at);
    free(self->numerics.at);
    free(self->fields.at);
    free(self->shares.at);
    free(self->words.at);
}
