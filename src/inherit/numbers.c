#include "inherit/numbers.h"

#include "columns/bins.h"
#include "features/hasher.h"

/* The keys whose weighted sum a number stands for. The first is its bin's. A smooth number also has
 * those of the knots on either side, and last that of its normal score. */
typedef struct {
    uint64_t keys[SMOOTH_MEMBERS];
    float weights[SMOOTH_MEMBERS];
} number_members;

enum {
    MEMBER_BIN,
    MEMBER_LOWER_KNOT,
    MEMBER_UPPER_KNOT,
    MEMBER_SCORE
};

static number_members members_of(const field_hasher *column, double value)
{
    number_members out = {.keys = {hasher_number_word(column, value)}};
    if (column->field->knots.count > 0) {
        smooth_members(out.keys[0], column->seed, out.keys, out.weights);
    }
    return out;
}

/* Appends an id, whose weights are the sum of the parent's for `count` keys, each times
 * a factor. */
static muster_status add_id(const sorted_ids *learned, uint64_t key, const uint64_t *sources,
                            const float *factors, size_t count, replaced_ids *out,
                            muster_error *error)
{
    float sum[1 + KERNEL_MAX_DIM] = {0};
    for (size_t i = 0; i < count; i++) {
        const float *weights = sorted_ids_find(learned, sources[i]);
        for (size_t k = 0; weights != NULL && k < learned->width; k++) {
            sum[k] += factors[i] * weights[k];
        }
    }
    TRY(ARRAY_APPEND(&out->keys, &key, 1, error));
    return ARRAY_APPEND(&out->weights, sum, learned->width, error);
}

static muster_status add_column(const sorted_ids *learned, const field_hasher *before,
                                const field_hasher *now, replaced_ids *out, muster_error *error)
{
    const field *of = now->field;
    for (size_t bin = 0; bin <= of->edge_count; bin++) {
        const double least = bin > 0 ? of->edges[bin - 1] : nextafter(of->edges[0], -INFINITY);
        TRY(add_id(learned, members_of(now, least).keys[MEMBER_BIN],
                   &members_of(before, least).keys[MEMBER_BIN], &(float){1}, 1, out, error));
    }
    /* Both sums are linear between the new knots, so they are equal everywhere if they are there.
     * The score's key keeps its weights, and the knot makes up for its new factor. */
    for (size_t knot = 0; knot < of->knots.count; knot++) {
        const number_members has = members_of(now, of->knots.values[knot]);
        const size_t own = knot + 1 < of->knots.count ? MEMBER_LOWER_KNOT : MEMBER_UPPER_KNOT;
        number_members had = members_of(before, of->knots.values[knot]);
        had.weights[MEMBER_SCORE] -= has.weights[MEMBER_SCORE];
        for (size_t i = MEMBER_LOWER_KNOT; i < SMOOTH_MEMBERS; i++) {
            had.weights[i] /= has.weights[own];
        }
        TRY(add_id(learned, has.keys[own], had.keys + MEMBER_LOWER_KNOT,
                   had.weights + MEMBER_LOWER_KNOT, SMOOTH_MEMBERS - MEMBER_LOWER_KNOT, out,
                   error));
    }
    return MUSTER_OK;
}

muster_status inherit_numbers(const model *parent, const schema *layout, replaced_ids *out,
                              muster_error *error)
{
    for (const field *now = layout->fields.at; now < layout->fields.at + layout->fields.count;
         now++) {
        const field *before = schema_find(&parent->schema, now->name);
        if (before != NULL && bins_were_split(before, now)) {
            field_hasher old_column;
            field_hasher new_column;
            hasher_prepare(&old_column, &parent->schema, before);
            hasher_prepare(&new_column, layout, now);
            TRY(add_column(&parent->learned, &old_column, &new_column, out, error));
        }
    }
    return MUSTER_OK;
}

void replaced_ids_free(replaced_ids *self)
{
    free(self->keys.at);
    free(self->weights.at);
}
